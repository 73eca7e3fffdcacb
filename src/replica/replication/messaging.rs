//! Drives a group: it takes the peers' packets, follows changes of role, and sends what is due.

use std::mem::{discriminant, replace, take};
use std::ops::Range;
use std::sync::Arc;

use super::leader::Leader;
use super::peers::Peers;
use super::state::{Context, Local, ReplicaEvent, Replication, Silence};
use super::storing::{self, Received};
use crate::base::ids::NodeId;
use crate::base::position::LogPosition;
use crate::consensus::Outgoing;
use crate::format::consensus::RaftEntry;
use crate::format::peer::{LogPacket, Packet, PeerError, RaftBody, RaftMessage, Run};
use crate::partition::{LogError, Proposed};
use crate::storage::{ReplicaSpec, Standing};

impl Replication {
    /// Moves everything on that can be. Call it after any change to the replica.
    pub fn poll(&mut self, local: &mut Local, context: &mut Context) {
        self.dismiss_rack_readers(local, context);
        self.answer_elections(context.answers);
        if let Some(silence) = self.silence {
            if silence == Silence::Retired && !replace(&mut self.has_reported, true) {
                context.events.push((local.log.id(), ReplicaEvent::Retired(self.spec.id)));
            }
            return;
        }
        if take(&mut self.has_unreported_damage) {
            context.events.push((local.log.id(), ReplicaEvent::Damaged(self.spec.id)));
        }
        self.group.propose();
        self.note_synced(local);
        let limit = self.review_followers(local, context);
        if let Err(error) = self.apply(limit, local, context) {
            return self.distrust(error, local, context);
        }
        if self.leader.as_ref().is_some_and(|it| it.announced.is_none()) {
            self.review_followers(local, context);
        }
        self.confirm_reads(context.answers);
        self.change_members(local, context);
        self.hand_over(context.peers);
        if self.is_asleep && (self.due_recovery().is_some() || self.has_work(context.peers)) {
            self.rouse();
        }
        self.send_messages(local, context);
        self.send_entries(local, context);
        self.time_election(local, context);
    }

    /// Takes a packet from the node `from`. An error is that node's, and has changed nothing here.
    pub fn receive(
        &mut self,
        from: NodeId,
        packet: &LogPacket,
        payload: &[u8],
        local: &mut Local,
        context: &mut Context,
    ) -> Result<(), PeerError> {
        let log = local.log.id();
        match (packet, self.silence) {
            _ if !self.counts(Some(context.peers.own_state())) => {}
            (LogPacket::Raft(message, _), _) if message.from.node != from => {
                return Err(PeerError::Contents);
            }
            (LogPacket::Raft(message, _), _) if message.to != self.spec.id => {}
            (LogPacket::Raft(message, runs), None) => {
                self.step(*message, runs, payload, local, context)?
            }
            (
                LogPacket::Raft(
                    RaftMessage {
                        body: RaftBody::Heartbeat { .. } | RaftBody::Append { .. }, ..
                    },
                    _,
                ),
                Some(Silence::Vacant),
            ) => {
                context.peers.send(from, &Packet::Log(log, LogPacket::NeedsCopy(self.spec.id)));
            }
            (_, Some(_)) | (LogPacket::Leads { .. }, _) => {}
            (LogPacket::WhoLeads, None) => match self.announcement(log) {
                Some(packet) => {
                    context.peers.send(from, &packet);
                    self.rouse();
                }
                None => self.wake(local, context),
            },
            (&LogPacket::Resigned(epoch), None) => {
                if self.group.epoch() == epoch
                    && self.group.leader().is_some_and(|it| it.node == from)
                {
                    self.rouse();
                    self.give_up_leader(local, context);
                }
            }
            (&LogPacket::NeedsCopy(replica), None) if replica.node == from => {
                self.request_copy(replica, log, context)
            }
            (LogPacket::NeedsCopy(_), None) => return Err(PeerError::Contents),
        }
        Ok(())
    }

    fn step(
        &mut self,
        message: RaftMessage,
        runs: &[Run],
        payload: &[u8],
        local: &mut Local,
        context: &mut Context,
    ) -> Result<(), PeerError> {
        let (mut first, mut received) = (0, Vec::new());
        let is_current = message.epoch >= self.group.epoch();
        match message.body {
            RaftBody::Append { previous: (index, epoch), .. } => {
                (first, received) = (
                    index + 1,
                    storing::parse(local.log.id(), runs, payload, epoch..=message.epoch)
                        .ok_or(PeerError::Entries)?,
                );
                // The leader has learned of a new partition first, and sends this again.
                let is_unknown = |it: &Received| match it.entry {
                    RaftEntry::Batch { partition, .. } => local.spec.slot(partition).is_none(),
                    _ => false,
                };
                received.truncate(received.iter().position(is_unknown).unwrap_or(usize::MAX));
            }
            // A leader names only entries that this replica has confirmed.
            RaftBody::Heartbeat { committed, .. } | RaftBody::Sleep { committed }
                if is_current && committed > self.entries().last() =>
            {
                tracing::error!(
                    "log {} of topic {} lacks entries that it has confirmed, as if it came from a backup; it takes no part until it has been replaced",
                    local.log.id(),
                    local.spec.topic
                );
                self.fall_silent(Silence::Retired, local, context);
                return Ok(());
            }
            RaftBody::Ballot { .. } => self.doubt_leader(context.peers),
            RaftBody::TakeOver if !self.may_stand(local, context) => return Ok(()),
            RaftBody::Appended { .. } | RaftBody::HeartbeatAnswer { .. } if is_current => {
                let follower = self.leader.as_mut().and_then(|it| it.follower(message.from));
                follower
                    .into_iter()
                    .for_each(|it| it.heard = Some(context.peers.generation(it.id.node)));
            }
            _ => {}
        }
        self.rouse();
        let lacked = self.lacks_next_entry(message.from);
        self.group.step(message, received.iter().map(|it| &it.entry));
        if lacked && !self.lacks_next_entry(message.from) {
            self.leader.iter_mut().for_each(|it| it.awaited_last = Some(message.from.node));
        }
        if let Err(error) = self.store(first, &received, local, context) {
            self.distrust(error, local, context);
            return Ok(());
        }
        self.follow_role(local, context);
        if matches!(message.body, RaftBody::Sleep { .. })
            && is_current
            && self.reaches(message.from, context.peers)
        {
            // Its answer would wake the leader.
            self.send_messages_except(
                |body| matches!(body, RaftBody::HeartbeatAnswer { .. }),
                local,
                context,
            );
            self.sleep();
        }
        Ok(())
    }

    /// Acts on an election that it has won or lost, and tells the node who leads.
    pub(super) fn follow_role(&mut self, local: &mut Local, context: &mut Context) {
        let epoch = self.group.epoch();
        if let Some(deposed) =
            self.leader.take_if(|it| it.epoch != epoch || !self.group.is_leader())
        {
            self.resign(&deposed, local, context);
        }
        if self.group.is_leader() && self.leader.is_none() {
            let mut leader = Leader::new(epoch, self.entries().last());
            leader.follow_members(self.spec.id, self.entries());
            self.leader = Some(leader.into());
            context.events.push((local.log.id(), ReplicaEvent::Elected));
        }
        let followed = self.group.leader().map(|it| (epoch, it.node));
        match (replace(&mut self.followed, followed), followed) {
            (before, Some((epoch, node))) if before != followed => {
                self.spec.leadership.follow(epoch, node);
                self.leaderless_ticks = 0;
            }
            (Some((epoch, _)), None) => self.spec.leadership.lose(epoch),
            _ => {}
        }
    }

    /// Its pending entries may yet be committed by another leader, or be cut.
    fn resign(&mut self, deposed: &Leader, local: &mut Local, context: &mut Context) {
        #[cfg(test)]
        if crate::base::planted::Bug::DeposedAck.is_planted() {
            local.commit.advance_to(local.log.end(), |_| None, context.answers);
        }
        local.commit.refuse_all(LogError::Deposed, context.answers);
        context.answers.extend(deposed.trims.iter().map(|it| (it.1, Err(LogError::NotLeader))));
        local.slots.iter_mut().for_each(|slot| slot.wake_watchers(context.answers));
        self.recount_proposed(local);
        // The next leader's rounds count from 1 again.
        self.reads.iter_mut().for_each(|(round, _)| *round = 1);
        _ = self.group.confirmed_round();
        context.peers.broadcast(&Packet::Log(local.log.id(), LogPacket::Resigned(deposed.epoch)));
        if deposed.holds_segments {
            context.events.push((local.log.id(), ReplicaEvent::Released));
        }
    }

    pub fn fall_silent(&mut self, silence: Silence, local: &mut Local, context: &mut Context) {
        if self.silence.is_none() && self.group.unstored().is_empty() {
            self.group.step_down();
        }
        if let Some(deposed) = self.leader.take() {
            self.spec.leadership.lose(deposed.epoch);
            self.resign(&deposed, local, context);
        }
        self.silence = Some(silence);
        self.unsent.clear();
        self.refuse_reads(context.answers);
    }

    /// Only a fault in the leader's own code gets this far.
    fn distrust(&mut self, error: PeerError, local: &mut Local, context: &mut Context) {
        tracing::error!(
            "log {} of topic {} stops following its leader until the next start: {error}",
            local.log.id(),
            local.spec.topic
        );
        self.fall_silent(Silence::Stopped, local, context);
    }

    /// Takes new settings and a new assignment.
    pub fn alter(&mut self, spec: Arc<ReplicaSpec>, local: &mut Local, context: &mut Context) {
        if spec.id != self.spec.id && !self.has_remains && spec.assignment.is_founded_by(spec.id) {
            // The controller has stored this state already.
            let consensus = *local.spec.founding_consensus().expect("it is a member's log");
            return *self = Self::new(spec, Standing { consensus, has_amnesia: false }, local);
        } else if spec.id != self.spec.id && self.silence != Some(Silence::Replaced) {
            self.fall_silent(Silence::Vacant, local, context);
        }
        let added = local.slots.iter().skip(self.proposed.len());
        self.proposed.extend(added.map(|it| Proposed::new(it.partition.end())));
        self.leader.iter_mut().for_each(|it| it.announced = None);
        self.spec = spec;
    }

    #[inline]
    pub(super) fn send_messages(&mut self, local: &Local, context: &mut Context) {
        self.send_messages_except(|_| false, local, context);
    }

    fn send_messages_except(
        &mut self,
        drops: impl Fn(RaftBody) -> bool,
        local: &Local,
        context: &mut Context,
    ) {
        let (log, synced) = (local.log.id(), local.log.synced());
        while let Some(replica) = self.group.next_needing_copy() {
            self.request_copy(replica, log, context);
        }
        let send = |peers: &mut Peers, it: RaftMessage| {
            peers.send(it.to.node, &Packet::Log(log, LogPacket::Raft(it, Vec::new())))
        };
        if self.group.has_messages() {
            for Outgoing { mut message, entries } in
                self.group.messages().filter(|it| !drops(it.message.body))
            {
                let promised = match &mut message.body {
                    RaftBody::Append { .. } => {
                        self.queue_append(message, entries);
                        continue;
                    }
                    RaftBody::Heartbeat { committed, .. } => {
                        *committed =
                            self.leader.as_ref().map_or(0, |it| it.visible.min(*committed));
                        self.vote_end
                    }
                    #[cfg(test)]
                    RaftBody::Appended { .. }
                        if crate::base::planted::Bug::UnsyncedConfirmation.is_planted() =>
                    {
                        self.vote_end
                    }
                    RaftBody::Appended { refused: None, .. } => self.vote_end.max(self.entries_end),
                    _ => self.vote_end,
                };
                if promised <= synced {
                    send(context.peers, message);
                } else {
                    self.hold(promised, message);
                }
            }
        }
        while let Some((_, message)) = self.unsent.pop_front_if(|it| it.0 <= synced) {
            let is_superseded = self
                .unsent
                .front()
                .is_some_and(|(end, next)| *end <= synced && supersedes(next, &message));
            if !is_superseded {
                send(context.peers, message);
            }
        }
    }

    /// While the disk stalls, the same messages come again and again. The latest of each kind will do.
    fn hold(&mut self, promised: LogPosition, message: RaftMessage) {
        let is_like = |it: &RaftMessage| {
            it.to == message.to && discriminant(&it.body) == discriminant(&message.body)
        };
        let same = self
            .unsent
            .iter_mut()
            .rev()
            .take_while(|it| it.0 == promised)
            .find(|it| is_like(&it.1));
        match same {
            Some((_, held)) if supersedes(held, &message) => {}
            Some((_, held)) => *held = message,
            None => self.unsent.push_back((promised, message)),
        }
    }

    fn queue_append(&mut self, message: RaftMessage, mut entries: Range<u64>) {
        if self.group.progress(message.to).is_probed {
            // It is likely to be refused, and one entry tells as much as many.
            entries.end = entries.end.min(entries.start + 1);
        }
        let leader = self.leader.as_mut().filter(|it| it.epoch == message.epoch);
        leader
            .and_then(|it| it.follower(message.to))
            .into_iter()
            .for_each(|it| it.queue(entries.clone()));
    }
}

/// Whether `later` confirms all that `earlier` does.
fn supersedes(later: &RaftMessage, earlier: &RaftMessage) -> bool {
    let confirmed = |it: &RaftMessage| match it.body {
        RaftBody::Appended { index, refused: None, .. } => Some(index),
        _ => None,
    };
    (later.to, later.epoch) == (earlier.to, earlier.epoch)
        && confirmed(earlier).is_some()
        && confirmed(later) >= confirmed(earlier)
}
