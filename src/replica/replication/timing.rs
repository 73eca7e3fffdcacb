//! What a replica tells the flight recorder: whom a commit has waited for, and how long an election has taken.

use super::state::{Context, Local, ReplicaEvent, Replication, Service};
use crate::base::ids::{LeaderEpoch, ReplicaId};

impl Replication {
    /// Whether this is the leader, and that follower has not confirmed the entry that is next to be acknowledged.
    #[inline]
    pub(super) fn lacks_next_entry(&self, follower: ReplicaId) -> bool {
        self.leader
            .as_ref()
            .is_some_and(|leader| leader.followers.iter().any(|it| it.id == follower))
            && self.group.progress(follower).matched <= self.entries().applied()
    }

    #[inline]
    pub(super) fn time_election(&mut self, local: &Local, context: &mut Context) {
        let is_handing_over = self.leader.as_ref().is_some_and(|it| it.handover.is_some());
        let leader =
            self.group.leader().filter(|_| !is_handing_over && self.service() != Service::Soon);
        let (timer, epoch, now) =
            (&mut self.election_timer, self.group.epoch(), context.now.moment);
        let Some(leader) = leader else {
            timer.since.get_or_insert(now);
            return;
        };
        let (since, before) =
            (timer.since.take().unwrap_or(now), std::mem::replace(&mut timer.epoch, epoch));
        // The first leader that it hears of after its start is no news.
        if before < epoch && before > LeaderEpoch(0) {
            context
                .events
                .push((local.log.id(), ReplicaEvent::LeaderChanged { since, leader: leader.node }));
        }
    }
}
