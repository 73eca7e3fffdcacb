//! When a leader gives its log to another replica, and to which.

use std::mem::take;

use super::follower::Follower;
use super::leader::Leader;
use super::peers::Peers;
use super::state::{Context, Local, Replication, Service};
use crate::base::ids::Ticket;
use crate::base::position::LogPosition;
use crate::format::peer::NodeState;
use crate::partition::LogError;
use crate::replica::{Answer, Answers};

/// A leader whose sync has been due for so many ticks hands over to a follower that is ahead of it.
const STALL_TICKS: usize = 10;
/// The preferred leader gets its log back once it has been in sync for so many.
const SETTLED_TICKS: usize = 60;
/// A handover is given up after so many, and the next waits for as long as a follower takes to settle.
const HANDOVER_TICKS: usize = 10;

impl Leader {
    /// `synced` and `entries_end` are of its own log.
    pub fn tick_handover(&mut self, synced: LogPosition, entries_end: LogPosition) {
        let is_stuck = synced == self.stall.0 && synced < entries_end;
        self.stall = (synced, if is_stuck { self.stall.1 + 1 } else { 0 });
        self.pause_ticks = self.pause_ticks.saturating_sub(1);
        self.handover.iter_mut().for_each(|it| it.1 += 1);
        if self.handover.take_if(|it| it.1 >= HANDOVER_TICKS).is_some() {
            self.pause_ticks = SETTLED_TICKS;
        }
    }
}

impl Replication {
    /// The voter in sync that should lead in this one's place, now or once it has settled.
    pub(super) fn successor(&self, peers: &Peers) -> Option<&Follower> {
        let leader = self.leader.as_ref()?;
        let (assignment, voters) = (&self.spec.assignment, &self.members().voters);
        // One that is on its way out will do only for a leader that cannot go on.
        let replicas = if self.cannot_go_on(leader, peers) {
            &assignment.replicas[..]
        } else {
            assignment.wanted()
        };
        let can_lead = |it: &&Follower| {
            voters.contains(&it.id) && peers.state(it.id.node) == Some(NodeState::Running)
        };
        let candidates = replicas
            .iter()
            .filter_map(|&id| leader.followers.iter().find(|it| it.id == id))
            .filter(can_lead);
        if leader.stall.1 >= STALL_TICKS {
            let matched = |it: &&Follower| self.group.progress(it.id).matched;
            return candidates.filter(|it| matched(it) > self.group.synced()).max_by_key(matched);
        }
        let mut in_sync = candidates.filter(|it| it.in_sync.is_some());
        if self.must_hand_over(leader, peers) {
            // The first of those that have all that is committed, or else the one that lacks least.
            return in_sync.min_by_key(|it| {
                self.group.committed().saturating_sub(self.group.progress(it.id).matched)
            });
        }
        in_sync.next().filter(|it| it.id == replicas[0] && !self.spec.is_metadata)
    }

    fn must_hand_over(&self, leader: &Leader, peers: &Peers) -> bool {
        self.cannot_go_on(leader, peers) || !self.spec.assignment.wanted().contains(&self.spec.id)
    }

    fn cannot_go_on(&self, leader: &Leader, peers: &Peers) -> bool {
        let can_be_replaced_now = || {
            self.spec.assignment.is_settled
                && leader.followers.iter().all(|it| it.in_sync.is_some())
        };
        peers.own_state() == NodeState::Leaving
            || leader.stall.1 >= STALL_TICKS
            || leader.has_unreadable
            || (self.has_damage && can_be_replaced_now())
    }

    /// A handover first lets the pending entries commit, so that no client is left in doubt of its batch.
    pub(super) fn hand_over(&mut self, peers: &Peers) {
        let Some(leader) = &self.leader else { return };
        let is_due = |it: &&Follower| {
            let is_leaving = peers.own_state() == NodeState::Leaving;
            // A follower's catching up would start again, perhaps from a replica that cannot read what it lacks.
            let is_behind = |it: &Follower| it.in_sync.is_none() && self.reaches(it.id, peers);
            (is_leaving || leader.pause_ticks == 0)
                && (self.must_hand_over(leader, peers) || it.in_sync >= Some(SETTLED_TICKS))
                && (self.cannot_go_on(leader, peers) || !leader.followers.iter().any(is_behind))
        };
        let Some((to, ticks)) =
            leader.handover.or_else(|| Some((self.successor(peers).filter(is_due)?.id, 0)))
        else {
            return;
        };
        if !self.group.is_handing_over()
            && (self.entries().pending().is_empty() || leader.stall.1 >= STALL_TICKS)
        {
            self.group.hand_over(to);
        }
        self.leader.iter_mut().for_each(|leader| leader.handover = Some((to, ticks)));
    }

    /// A leader that cannot read what its followers lack has nobody to hand over to, and commits nothing. If they
    /// are a majority, they have all that is committed.
    pub(super) fn make_way(&mut self, local: &mut Local, context: &mut Context) {
        let is_stuck =
            |it: &Leader| it.has_unreadable && it.followers.iter().all(|it| it.in_sync.is_none());
        if self.leader.as_deref().is_some_and(is_stuck)
            && self
                .members()
                .have_quorum(|it| it != self.spec.id && self.reaches(it, context.peers))
        {
            self.abstaining_ticks = SETTLED_TICKS;
            self.group.step_down();
            self.follow_role(local, context);
        }
    }

    /// Hands over to the preferred replica without waiting for it to settle, if it is in sync.
    pub fn elect_preferred(&mut self, ticket: Ticket, peers: &Peers) {
        let preferred = self.spec.assignment.replicas[0];
        if self.successor(peers).is_some_and(|it| it.id == preferred) {
            self.leader.iter_mut().for_each(|it| _ = it.handover.get_or_insert((preferred, 0)));
        }
        self.elections.push(ticket);
    }

    #[inline]
    pub(super) fn answer_elections(&mut self, answers: &mut Answers) {
        if self.elections.is_empty() {
            return;
        }
        let is_elected = self.group.leader() == Some(self.spec.assignment.replicas[0]);
        let is_open = match &self.leader {
            Some(leader) => leader.handover.is_some(),
            None => self.service() == Service::Soon,
        };
        if is_elected || !is_open {
            let answer = || is_elected.then_some(Answer::Unneeded).ok_or(LogError::NotLeader);
            answers.extend(take(&mut self.elections).into_iter().map(|it| (it, answer())));
        }
    }

    /// Whether a node that is about to stop should wait for this replica.
    pub fn delays_stop(&self, peers: &Peers) -> bool {
        match &self.leader {
            Some(leader) => {
                let may_follow = |it: &Follower| {
                    peers.state(it.id.node) == Some(NodeState::Running) && it.heard.is_some()
                };
                !self.entries().pending().is_empty() || leader.followers.iter().any(may_follow)
            }
            // Its clients are yet to be told who has taken over.
            None => self.service() == Service::Soon && self.leaderless_ticks < 2,
        }
    }
}
