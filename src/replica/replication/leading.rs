//! A leader's watch over its followers: who is in sync, what may be shown, and which members are next.

use std::mem::replace;

use super::members;
use super::state::{Context, Local, ReplicaEvent, Replication, Service};
use crate::base::ids::{LogId, ReplicaId};
use crate::base::leadership;
use crate::format::consensus::{Members, RaftEntry};
use crate::format::peer::{LogPacket, Packet};
use crate::partition::LogError;

impl Replication {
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

    pub(super) fn tick_leader(&mut self, local: &Local, context: &mut Context) {
        let holds_segments =
            self.needed_segment().is_some_and(|it| it < local.log.checkpointed_segment());
        let Some(leader) = &mut self.leader else { return };
        for follower in &mut leader.followers {
            follower.tick(self.group.progress(follower.id).matched);
        }
        leader.tick_handover(local.log.synced(), self.entries_end);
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
