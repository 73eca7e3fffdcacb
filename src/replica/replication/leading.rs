//! A leader's own duties: it admits appends, knows who is in sync, changes the members, and hands over.

use std::mem::{replace, take};

use super::follower::Follower;
use super::leader::Leader;
use super::members;
use super::peers::Peers;
use super::state::{Context, Local, ReplicaEvent, Replication, Service};
use crate::base::ids::{LogId, ReplicaId, Ticket};
use crate::base::leadership;
use crate::format::batch::BatchHeader;
use crate::format::consensus::{Members, RaftEntry};
use crate::format::peer::{LogPacket, NodeState, Packet};
use crate::partition::{LogEntry, LogError, Partition, Placeholder, Prepared, Stamp};
use crate::replica::{Answer, Answers, Append};

/// Appends wait beyond so many entries that are not committed.
const MAX_PENDING: usize = 8192;
/// A leader whose sync has been due for so many ticks hands over to a follower that is ahead of it.
const STALL_TICKS: usize = 10;
/// The preferred leader gets its log back once it has been in sync for so many.
const SETTLED_TICKS: usize = 60;
/// A handover is given up after so many, and the next waits for as long as a follower takes to settle.
const HANDOVER_TICKS: usize = 10;

impl Replication {
    /// Whether an append has to wait, for a leader or for the followers. The broker's `own` writers have read
    /// the log in this leader's epoch, so theirs must not outlast that.
    #[inline]
    pub fn delays_append(&self, is_own: bool) -> bool {
        match (self.service(), &self.leader) {
            (Service::Here, Some(leader)) => {
                leader.handover.is_some()
                    || self.group.is_handing_over()
                    || self.entries().pending().len() >= MAX_PENDING
            }
            (Service::Soon, leader) => !is_own || leader.is_some(),
            _ => false,
        }
    }

    /// Decides on a batch as [`Partition::prepare`] does. `needs_all` for `acks=all`.
    #[inline]
    pub fn prepare(
        &mut self,
        slot: usize,
        partition: &mut Partition,
        append: &Append,
        stamp: Stamp,
        needs_all: bool,
    ) -> Result<Prepared, LogError> {
        let leader = self
            .leader
            .as_ref()
            .filter(|it| it.is_ready(self.group.entries()))
            .ok_or(LogError::NotLeader)?;
        let (header, proposed) = (append.header, &mut self.proposed[slot]);
        // Its earlier batches may be on their way to a former leader, and come here later.
        let overtakes = header.base_sequence > 0
            && !self.group.entries().may_have_forgotten(header.producer_id)
            && !partition.has_seen_producer(proposed, header.producer_id);
        #[cfg(test)]
        let overtakes = overtakes && !crate::base::planted::Bug::AnyFirstSequence.is_planted();
        if overtakes {
            // The place lapses, since those batches may have gone to a topic that has been deleted.
            let first = BatchHeader { base_sequence: 0, ..header };
            partition.hold_place_after(proposed, &first, Placeholder::Expiring, stamp.unix_ms);
            return Err(LogError::AwaitsFirstBatch);
        } else if needs_all && leader.lacks_replicas {
            partition.hold_place_after(proposed, &header, Placeholder::Lasting, stamp.unix_ms);
            return Err(LogError::TooFewReplicas);
        }
        let stamp = Stamp { leader_epoch: leader.epoch.0 as i32, ..stamp };
        let prepared = partition.prepare_after(
            Some(proposed),
            header,
            &append.body,
            append.terms.traits,
            stamp,
        )?;
        match prepared {
            Prepared::New(entry) if header.is_transactional() => {
                self.check_number(slot, partition, entry, append.grant)
            }
            prepared => Ok(prepared),
        }
    }

    /// Whether a batch of this producer may join its transaction without a grant.
    pub fn has_open_transaction(
        &self,
        slot: usize,
        partition: &Partition,
        producer_id: i64,
    ) -> bool {
        partition.has_open_transaction(&self.proposed[slot], producer_id)
    }

    /// A marker or a grant may arrive after any delay. It counts only if its transaction has not ended here.
    fn check_number(
        &self,
        slot: usize,
        partition: &Partition,
        entry: LogEntry,
        grant: u32,
    ) -> Result<Prepared, LogError> {
        let id = entry.header.producer_id;
        let ended = self.proposed[slot].ended(id).max(self.entries().ended(partition.number(), id));
        #[cfg(test)]
        let ended =
            if crate::base::planted::Bug::UnnumberedMarkers.is_planted() { 0 } else { ended };
        match entry.verdict {
            Some(_) if entry.number <= ended => Ok(Prepared::Unneeded),
            None if grant <= ended && !self.has_open_transaction(slot, partition, id) => {
                Err(LogError::TransactionEnded)
            }
            _ => Ok(Prepared::New(entry)),
        }
    }

    /// Keeps the place of a refused batch, if this is the leader and the batch could be the producer's next.
    pub fn hold_place(
        &mut self,
        slot: usize,
        partition: &mut Partition,
        header: &BatchHeader,
        kind: Placeholder,
        now_ms: i64,
    ) {
        let proposed = &mut self.proposed[slot];
        let is_known = self.group.entries().may_have_forgotten(header.producer_id)
            || partition.has_seen_producer(proposed, header.producer_id);
        if self.leader.as_ref().is_some_and(|it| it.is_ready(self.group.entries()))
            && (is_known || header.base_sequence == 0)
        {
            partition.hold_place_after(proposed, header, kind, now_ms);
        }
    }

    /// Notes who is in sync, tells the cluster of a change, and returns the last entry that may be applied.
    pub(super) fn review_followers(&mut self, local: &mut Local, context: &mut Context) -> u64 {
        let Some(mut leader) = self.leader.take() else { return u64::MAX };
        let (committed, last, voters) =
            (self.group.committed(), self.entries().last(), &self.members().voters);
        for follower in &mut leader.followers {
            let is_there = self.reaches(follower.id, context.peers)
                && follower.heard == Some(context.peers.generation(follower.id.node));
            follower.review(is_there, self.group.progress(follower.id).matched, committed, last);
        }
        let is_in_sync = |id: &ReplicaId| {
            voters.contains(id)
                && (*id == self.spec.id
                    || leader.followers.iter().any(|it| it.id == *id && it.in_sync.is_some()))
        };
        let replicas = self.spec.assignment.replicas.iter().enumerate();
        // Operators go by this, so a new voter counts only once it knows that it could take over.
        let outgoing = &self.members().outgoing;
        let is_settled = |id: &ReplicaId| {
            *id == self.spec.id
                || ((outgoing.is_empty() || outgoing.contains(id))
                    && self.group.progress(*id).committed >= leader.members_entry)
        };
        let in_sync = replicas
            .fold(0, |bits, (at, id)| bits | u16::from(is_in_sync(id) && is_settled(id)) << at);

        // As in Kafka, a topic needs no more replicas in sync than it has.
        let needed = self.spec.min_in_sync.min(self.spec.assignment.wanted().len());
        let (mut visible, mut lacks_replicas) = (committed, false);
        if needed > voters.len() / 2 + 1 {
            let synced = voters
                .iter()
                .filter(|it| is_in_sync(it))
                .map(|&id| self.group.progress(id).matched);
            let mut synced = Vec::from_iter(synced);
            synced.sort_unstable_by(|a, b| b.cmp(a));
            match synced.get(needed - 1) {
                Some(&enough) => visible = visible.min(enough),
                None => lacks_replicas = true,
            }
        }
        if lacks_replicas {
            local.commit.refuse_synced(LogError::TooFewReplicasAfterAppend, context.answers);
        }
        (leader.visible, leader.lacks_replicas) = (leader.visible.max(visible), lacks_replicas);
        let is_ready = leader.is_ready(self.entries());
        let (visible, has_changed) =
            (leader.visible, is_ready && leader.announced.replace(in_sync) != Some(in_sync));
        let assignment = &self.spec.assignment;
        if !assignment.is_settled
            && is_ready
            && leader.reported != assignment.version
            && assignment.count_in_sync(in_sync) == assignment.wanted().len()
            && members::are_settled(self.members(), assignment)
        {
            leader.reported = assignment.version;
            context.events.push((local.log.id(), ReplicaEvent::Settled(assignment.version)));
        }
        self.leader = Some(leader);
        if let Some(packet) = self.announcement(local.log.id()).filter(|_| has_changed) {
            let (epoch, node) = (self.group.epoch(), Some(self.spec.id.node));
            self.spec.leadership.announce(leadership::Leader { epoch, node, in_sync });
            context.peers.broadcast(&packet);
        }
        visible
    }

    /// What this replica tells the other nodes, if it leads.
    pub fn announcement(&self, log: LogId) -> Option<Packet> {
        let leader = self.leader.as_ref()?;
        Some(Packet::Log(log, LogPacket::Leads { epoch: leader.epoch, in_sync: leader.announced? }))
    }

    /// The change of the members that is due next.
    pub(super) fn next_members(&self) -> Option<Members> {
        let followers = &self.leader.as_ref()?.followers;
        members::next_step(self.members(), &self.spec, |id| {
            followers.iter().any(|it| it.id == id && it.in_sync.is_some())
        })
    }

    pub(super) fn change_members(&mut self, local: &mut Local, context: &mut Context) {
        if self.service() == Service::Here
            && self.group.may_change_members()
            && self.due_recovery().is_none()
            && context.has_memory
            && let Some(next) = self.next_members()
        {
            self.store_control(RaftEntry::Members(self.group.epoch(), next.into()), local, context);
            self.group.propose();
        }
    }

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

    pub(super) fn tick_leader(&mut self, local: &Local, context: &mut Context) {
        let holds_segments =
            self.needed_segment().is_some_and(|it| it < local.log.checkpointed_segment());
        let Some(leader) = &mut self.leader else { return };
        for follower in &mut leader.followers {
            follower.tick(self.group.progress(follower.id).matched);
        }
        let synced = local.log.synced();
        let is_stuck = synced == leader.stall.0 && synced < self.entries_end;
        leader.stall = (synced, if is_stuck { leader.stall.1 + 1 } else { 0 });
        leader.pause_ticks = leader.pause_ticks.saturating_sub(1);
        leader.handover.iter_mut().for_each(|it| it.1 += 1);
        if leader.handover.take_if(|it| it.1 >= HANDOVER_TICKS).is_some() {
            leader.pause_ticks = SETTLED_TICKS;
        }
        if replace(&mut leader.holds_segments, holds_segments) && !holds_segments {
            context.events.push((local.log.id(), ReplicaEvent::Released));
        }
    }

    /// The first segment that a follower has yet to be sent entries from.
    pub fn needed_segment(&self) -> Option<u32> {
        let needed = self
            .leader
            .as_ref()?
            .followers
            .iter()
            .filter_map(|it| it.needs(self.group.progress(it.id).matched));
        let lacking =
            needed.filter(|&index| index <= self.entries().applied() || self.is_being_copied());
        lacking
            .filter_map(|index| self.entries().anchor_for(index))
            .map(|it| it.position.segment())
            .min()
    }
}
