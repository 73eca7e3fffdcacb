//! The engine of a cluster's member: it gives the replicas their peers' packets and their ticks, and wakes them.

use std::mem::take;
use std::time::Duration;

use super::Engine;
use super::groups::{Groups, Inbound};
use super::replicas::Queue;
use crate::base::ids::{FileId, LogId, NodeId, ReplicaId};
use crate::base::time::{Moment, Now, earliest};
use crate::format::metadata::is_internal;
use crate::format::peer::{Ballot, LogPacket, PeerError, RaftBody, RaftMessage};
use crate::replica::{
    Context, Local, Original, Peers, Replica, ReplicaEvent, Replication, Silence, TICK,
};

/// Each election takes a page of memory and a sync on every replica. So when a node is lost, its groups are woken
/// so many at a time.
const WAKES_AT_ONCE: usize = 64;
const WAKE_INTERVAL: Duration = Duration::from_millis(5);

/// All that the journal and the checkpoints held at one time.
#[derive(Clone, Copy)]
pub struct JournalMark {
    position: u64,
    run: u64,
}

impl Engine {
    /// Call it before any log is opened.
    pub fn join_cluster(&mut self) {
        self.groups = Some(Groups::new(&self.limits).into());
    }

    pub fn peers(&mut self) -> &mut Peers {
        &mut self.groups().peers
    }

    pub fn take_replica_events(&mut self) -> Vec<(LogId, ReplicaEvent)> {
        take(&mut self.groups().events)
    }

    pub fn take_peer_faults(&mut self) -> Vec<(NodeId, PeerError)> {
        take(&mut self.groups().faults)
    }

    /// Packets that store nothing do not wait behind those that do.
    pub fn receive(&mut self, inbound: Inbound, now: Now) {
        match inbound.packet {
            _ if self.is_closing => {}
            LogPacket::Raft(
                RaftMessage {
                    body:
                        RaftBody::Append { .. }
                        | RaftBody::Ballot { kind: Ballot::Election | Ballot::Handover, .. },
                    ..
                },
                _,
            ) => self.groups().inbound.push_back(inbound),
            _ => self.deliver(inbound, now),
        }
    }

    /// Wakes the groups that have a member on `node`, or all if that is `None`. Those that clients wait for go first.
    pub fn wake_groups(&mut self, node: Option<NodeId>) {
        self.replicas.queue_all(Queue::Waking, |replica| {
            let replication =
                replica.replication().filter(|it| node.is_none_or(|node| it.involves(node)))?;
            Some(replication.is_awake() || is_internal(&replica.spec().topic))
        });
    }

    /// Tells a node that has just been connected to which logs this shard leads.
    pub fn announce_leaders(&mut self, node: NodeId) {
        let Some(groups) = &mut self.groups else { return };
        let packets = self.replicas.iter().filter_map(|it| it.replication()?.announcement(it.id()));
        packets.for_each(|packet| groups.peers.send(node, &packet));
    }

    /// Whether every log that could be handed over has been. It visits them all.
    pub fn has_handed_over(&self) -> bool {
        let Some(groups) = &self.groups else { return true };
        !self
            .replicas
            .iter()
            .filter_map(Replica::replication)
            .any(|it| it.delays_stop(&groups.peers))
    }

    /// Has a log's part in its group take a step. `None` if the log is not here.
    pub fn step_group<T>(
        &mut self,
        log: LogId,
        now: Now,
        step: impl FnOnce(&mut Replication, &mut Local, &mut Context) -> T,
    ) -> Option<T> {
        self.with_group(log, now, |replica, context| replica.replicate_with(context, step))?
    }

    /// Whether the disk takes what a leader sends of a log. The broker's own logs may use all of its reserve.
    pub fn has_room_for(&mut self, log: LogId, now: Moment) -> bool {
        self.disk.has_room_for_peers(now)
            || self.replicas.get(log).is_some_and(|it| is_internal(&it.spec().topic))
    }

    pub fn is_short_of_space(&mut self, now: Moment) -> bool {
        self.disk.is_short_of_space(now)
    }

    pub fn logs(&self) -> Vec<LogId> {
        self.replicas.iter().map(Replica::id).collect()
    }

    /// The partitions that this shard leads, each with a producer below `first_id` that has a transaction open there.
    pub fn open_transactions(&self, first_id: i64) -> Vec<(LogId, u32, i64)> {
        let led =
            self.replicas.iter().filter(|it| it.replication().is_some_and(Replication::is_leader));
        let partitions = led.flat_map(|replica| replica.partitions().map(|it| (replica.id(), it)));
        let open = partitions.flat_map(|(log, it)| {
            it.transactional_producers().map(move |id| (log, it.number(), id))
        });
        open.filter(|it| it.2 < first_id).collect()
    }

    /// For damage that no reader has met.
    pub fn report_damage(&mut self, file: FileId, at: u64) {
        let (path, consequence) = (self.layout().file(file), self.replicas.note_damage(file));
        let topic = self.replicas.get(file.log).map_or("", |it| &it.spec().topic);
        tracing::error!(
            "{path:?} of topic {topic} is damaged or cannot be read at byte {at}; {consequence}"
        );
    }

    pub fn begin_copy(&mut self, log: LogId, follower: ReplicaId) -> Option<Original> {
        self.replicas.change(log)?.begin_copy(follower, &mut self.cache)
    }

    /// For a log that has been dropped, and is to come back with other files. It may once [`Self::is_past`] the mark.
    pub fn forget_log(&mut self, log: LogId) -> JournalMark {
        self.replicas.purge(log);
        self.cache.purge(log);
        JournalMark { position: self.journal.live().end, run: self.checkpointer.request_run() }
    }

    /// Whether no recovery would replay, and no checkpoint would save, what was there at the mark.
    pub fn is_past(&mut self, mark: &mut JournalMark) -> bool {
        if !self.checkpointer.has_ended_run(mark.run) {
            return false;
        }
        let is_past = self.journal.live().start >= mark.position;
        if !is_past && self.is_healthy() && self.journal.position() >= mark.position {
            // The round that was in flight is not part of that run.
            mark.run = self.checkpointer.request_run();
        }
        is_past
    }

    #[inline]
    pub(super) fn with_group<T>(
        &mut self,
        log: LogId,
        now: Now,
        act: impl FnOnce(&mut Replica, &mut Context) -> T,
    ) -> Option<T> {
        let context = &mut self.groups.as_mut()?.context(
            &self.memory,
            &mut self.cache,
            &mut self.answers,
            now,
        );
        Some(act(self.replicas.change(log)?, context))
    }

    #[inline]
    pub(super) fn poll_groups(&mut self, now: Now) {
        if self.groups.is_some() {
            for log in self.peers().take_unblocked() {
                self.replicas.change(log);
            }
            self.open_returned_logs();
            self.admit_inbound(now);
            self.tick_groups(now);
            self.wake_next_groups(now);
        }
    }

    pub(super) fn groups_deadline(&self) -> Option<Moment> {
        let groups = self.groups.as_ref()?;
        let has_memory = self.memory.admits_followers(&self.cache);
        let has_work = groups.unticked > 0
            || groups.peers.has_unblocked()
            || (has_memory && !groups.inbound.is_empty());
        earliest([
            has_work.then(Moment::default),
            (self.replicas.len(Queue::Awake) > 0).then_some(groups.tick_at),
            (self.replicas.len(Queue::Waking) > 0 && has_memory).then_some(groups.wake_at),
        ])
    }

    pub(super) fn silence_groups(&mut self, now: Now) {
        let Some(groups) = &mut self.groups else { return };
        groups.inbound.clear();
        let context = &mut groups.context(&self.memory, &mut self.cache, &mut self.answers, now);
        self.replicas.change_all(|replica, _| {
            replica.replicate_with(context, |it, local, context| {
                it.fall_silent(Silence::Stopped, local, context)
            });
        });
    }

    fn admit_inbound(&mut self, now: Now) {
        while !self.groups().inbound.is_empty()
            && self.memory.admits_followers(&self.cache)
            && self.groups().take_step()
        {
            let mut inbound = self.groups().inbound.pop_front().expect("it is not empty");
            let bytes = inbound.payload.as_ref().map_or(0, |it| it.len());
            // A follower gets its entries again when there is room.
            if bytes > 0
                && !self.has_room_for(inbound.log, now.moment)
                && let LogPacket::Raft(_, runs) = &mut inbound.packet
                && runs.iter().any(|run| run.clock.is_some())
            {
                continue;
            }
            self.deliver(inbound, now);
            if bytes < self.limits.direct_bytes {
                self.rounds.pacer.note_append(bytes, now.moment);
            }
            self.checkpointer.note_append(bytes, now.moment);
            self.disk.spend(bytes);
            self.queries.note_append(bytes, now.moment);
        }
    }

    fn deliver(&mut self, Inbound { from, log, packet, payload }: Inbound, now: Now) {
        let payload = payload.as_deref().unwrap_or_default();
        if let Some(Err(error)) = self.step_group(log, now, |it, local, context| {
            it.receive(from, &packet, payload, local, context)
        }) {
            self.groups().faults.push((from, error));
        }
    }

    /// After a pause of the process there is one tick, not many: the peers have not been heard meanwhile either.
    fn tick_groups(&mut self, now: Now) {
        let (awake, groups) = (self.replicas.len(Queue::Awake), self.groups());
        if groups.unticked == 0 && groups.tick_at <= now.moment {
            (groups.tick_at, groups.unticked) = (now.moment + TICK, awake);
        }
        while self.groups().unticked > 0 && self.groups().take_step() {
            self.groups().unticked -= 1;
            if let Some(log) = self.replicas.pop(Queue::Awake).map(Replica::id) {
                self.step_group(log, now, Replication::tick);
            }
        }
    }

    fn wake_next_groups(&mut self, now: Now) {
        if self.replicas.len(Queue::Waking) == 0 || now.moment < self.groups().wake_at {
            return;
        }
        let mut woken = 0;
        while woken < WAKES_AT_ONCE
            && self.memory.admits_followers(&self.cache)
            && let Some(log) = self.replicas.pop(Queue::Waking).map(Replica::id)
        {
            self.step_group(log, now, Replication::wake);
            woken += 1;
        }
        self.groups().wake_at = now.moment + WAKE_INTERVAL * woken as u32 / WAKES_AT_ONCE as u32;
    }

    fn groups(&mut self) -> &mut Groups {
        self.groups.as_mut().expect("only a member of a cluster has peers")
    }
}

#[cfg(test)]
impl Engine {
    pub fn trace_replicas(&self) {
        let (waiting, tails) =
            (self.replicas.len(Queue::Waiting), self.memory.usage(&self.cache)[0]);
        tracing::debug!(
            "{waiting} logs have appends waiting; tails {tails:?}; journal {:?}; checkpoint {:?}",
            self.journal_usage(),
            self.checkpointer.step()
        );
        for it in self.replicas.iter() {
            tracing::debug!("{} {}: {:?}", it.spec().topic, it.id(), it.replication());
            let log = it.log();
            tracing::debug!(
                "synced to {:?} of {:?}; has pages {}, failed {}",
                log.synced(),
                log.end(),
                log.has_pages(),
                log.has_failed()
            );
        }
    }
}
