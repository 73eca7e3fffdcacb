//! A follower that serves the consumers of its rack. It shows only what is committed, as a leader does.

use super::peers::Peers;
use super::state::{Context, Local, Replication};

impl Replication {
    /// Whether this is a follower that has all but the latest commits. Any other sends consumers back to the leader.
    pub fn may_serve_as_follower(&self, peers: &Peers) -> bool {
        let known = self.spec.leadership.get();
        self.silence.is_none()
            && self.leader.is_none()
            && self.group.leader().is_some_and(|it| self.reaches(it, peers))
            && known.epoch == self.group.epoch()
            && u32::from(known.in_sync) >> self.rank() & 1 == 1
    }

    /// Some consumer reads from a follower of this group, which must not have to wait for a heartbeat.
    pub fn note_rack_reader(&mut self) {
        self.has_rack_readers = true;
        self.group.tell_commits();
    }

    /// A fetch session would otherwise wait for records that do not come here.
    #[inline]
    pub(super) fn dismiss_rack_readers(&mut self, local: &mut Local, context: &mut Context) {
        if self.has_rack_readers
            && self.leader.is_none()
            && !self.may_serve_as_follower(context.peers)
        {
            self.has_rack_readers = false;
            local.slots.iter_mut().for_each(|slot| slot.wake_watchers(context.answers));
        }
    }
}
