//! Ticks, and sleep.
//!
//! Only a group that is awake is ticked. A leader puts its group to sleep once every follower that it can reach
//! has all that is committed. From then on the links' pings stand in for its heartbeats: a packet for the group
//! wakes it, and so does any change in the state of a member's node. A follower that wakes to find its leader's node
//! down does not wait out its timer, which has stood still.
//!
//! A group sleeps after 300 ms without work. A node is down after 500 ms of silence, or when its
//! link ends. That wakes its groups 64 at a time, starting with those of coordinators and waiting
//! clients. Replicas stand for election 100 ms apart in the order of their placement, so no vote is
//! split.

use std::mem::take;
use std::time::Duration;

use super::follower::Follower;
use super::peers::Peers;
use super::state::{Context, Local, PATIENCE_TICKS, Replication};
use crate::base::ids::ReplicaId;
use crate::consensus::ELECTION_TICKS;
use crate::format::peer::{LogPacket, NodeState, Packet, RaftBody, RaftMessage};

pub const TICK: Duration = Duration::from_millis(50);
/// A leader that has had nothing to do for so many ticks goes to sleep.
const IDLE_TICKS: usize = 6;

impl Replication {
    pub fn tick(&mut self, local: &mut Local, context: &mut Context) {
        if !self.is_awake() {
            return;
        } else if let Some(recovery) = self.due_recovery() {
            return self.recover(recovery, local, context);
        }
        self.abstaining_ticks = self.abstaining_ticks.saturating_sub(1);
        self.tick_group(local, context);
        self.tick_leader(local, context);
        self.make_way(local, context);
        if self.leader.is_some() {
            return self.consider_sleep(local, context);
        }
        self.leaderless_ticks += usize::from(self.group.leader().is_none());
        // Without a majority there is nothing to try until a node comes back.
        if self.leaderless_ticks >= PATIENCE_TICKS.max(ELECTION_TICKS)
            && !self.reaches_quorum(context.peers)
        {
            self.sleep();
        }
    }

    /// For a change in the state of a member's node or of this one, and for a log that has just been opened.
    pub fn wake(&mut self, local: &mut Local, context: &mut Context) {
        #[cfg(test)]
        if crate::base::planted::Bug::SleepsThroughFailure.is_planted()
            && self.is_asleep
            && self.leader.is_none()
            && self.group.leader().is_some()
        {
            return;
        }
        if self.silence.is_some() {
            return;
        }
        self.rouse();
        let followers = self.leader.iter().flat_map(|it| &it.followers).map(|it| it.id);
        for lost in Vec::from_iter(followers.filter(|&it| !self.reaches(it, context.peers))) {
            self.group.on_unreachable(lost);
        }
        // Nobody else could win a group's first election any sooner, or any election where it is the only voter.
        let is_new = self.entries().last() == 1 && self.rank() == 0;
        let is_lost = match self.group.leader() {
            Some(leader) => !self.reaches(leader, context.peers),
            None => {
                (is_new || self.members().have_quorum(|it| it == self.spec.id))
                    && self.group.is_follower()
            }
        };
        if is_lost && self.leader.is_none() {
            self.give_up_leader(local, context);
        }
    }

    /// For a client's request: that must not wait for the group's turn among all that are to be woken.
    #[inline]
    pub fn check_leader(&mut self, local: &mut Local, context: &mut Context) {
        if self.leader.is_none()
            && self.group.leader().is_some_and(|it| !self.reaches(it, context.peers))
        {
            self.wake(local, context);
        }
    }

    /// Another replica's ballot is not turned down for the sake of a leader that is known to be gone.
    pub(super) fn doubt_leader(&mut self, peers: &Peers) {
        if self.leader.is_none() && self.group.leader().is_some_and(|it| !self.reaches(it, peers)) {
            self.rouse();
            self.group.give_up_leader(self.rank(), self.rank().min(1));
        }
    }

    pub(super) fn give_up_leader(&mut self, local: &mut Local, context: &mut Context) {
        let (lost, rank) = (self.group.leader(), self.rank());
        let may_stand = |&&id: &&ReplicaId| {
            Some(id) != lost
                && self.members().voters.contains(&id)
                && context.peers.state(id.node) == Some(NodeState::Running)
        };
        let others = self.spec.assignment.replicas.iter().take(rank).filter(may_stand).count();
        self.group.give_up_leader(rank, others);
        self.tick_group(local, context);
    }

    #[inline]
    pub(super) fn rouse(&mut self) {
        if take(&mut self.is_asleep) {
            self.group.restart_timer();
            self.leader.iter_mut().for_each(|it| it.idle.1 = 0);
        }
    }

    pub(super) fn sleep(&mut self) {
        self.is_asleep = true;
        self.shrink();
    }

    /// A leader has to have all of its entries synced when it is elected, which a sole voter is at once.
    pub(super) fn may_stand(&self, local: &Local, context: &Context) -> bool {
        self.due_recovery().is_none()
            && self.abstaining_ticks == 0
            && context.peers.own_state() != NodeState::Leaving
            && self.reaches_quorum(context.peers)
            && (!self.members().have_quorum(|it| it == self.spec.id)
                || self.group.synced() == self.entries().last())
            && self.vote_end <= local.log.synced()
    }

    /// Whether a leader has to stay awake.
    pub(super) fn has_work(&self, peers: &Peers) -> bool {
        let Some(leader) = &self.leader else { return false };
        let last = self.entries().last();
        let lags = |it: &Follower| {
            let progress = self.group.progress(it.id);
            self.reaches(it.id, peers)
                && (it.in_sync.is_none() || progress.matched.min(progress.committed) < last)
        };
        !self.entries().pending().is_empty()
            || !self.reads.is_empty()
            || leader.handover.is_some()
            || leader.holds_segments
            || leader.followers.iter().any(lags)
            || !self.reaches_quorum(peers)
            || self.successor(peers).is_some()
            || self.next_members().is_some()
    }

    fn tick_group(&mut self, local: &mut Local, context: &mut Context) {
        if self.leader.is_some() || (context.has_memory && self.may_stand(local, context)) {
            self.group.tick(self.rank());
        } else {
            self.group.tick_without_standing();
        }
        self.store(0, &[], local, context)
            .expect("only another node's entries can be out of order");
        self.follow_role(local, context);
    }

    fn consider_sleep(&mut self, local: &Local, context: &mut Context) {
        let (has_work, last) = (self.has_work(context.peers), self.entries().last());
        let Some(leader) = &mut self.leader else { return };
        leader.idle = (last, if has_work || leader.idle.0 != last { 0 } else { leader.idle.1 + 1 });
        if leader.idle.1 < IDLE_TICKS {
            return;
        }
        // This tick's heartbeats are dropped, since their answers would wake it.
        self.group.messages().for_each(drop);
        for follower in &leader.followers {
            let body = RaftBody::Sleep {
                committed: self.group.progress(follower.id).matched.min(leader.visible),
            };
            let message =
                RaftMessage { from: self.spec.id, to: follower.id, epoch: leader.epoch, body };
            context.peers.send(
                follower.id.node,
                &Packet::Log(local.log.id(), LogPacket::Raft(message, Vec::new())),
            );
        }
        self.sleep();
    }

    pub(super) fn reaches_quorum(&self, peers: &Peers) -> bool {
        self.members().have_quorum(|it| self.reaches(it, peers))
    }

    /// Its place in the line of those that stand for election.
    pub(super) fn rank(&self) -> usize {
        let replicas = &self.spec.assignment.replicas;
        replicas.iter().position(|&it| it == self.spec.id).unwrap_or(replicas.len())
    }
}
