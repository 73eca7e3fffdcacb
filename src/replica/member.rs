//! A replica of a cluster's log, as the engine drives it. Each call lends its [`Replication`] the rest of it.

use super::Replica;
use super::pending::Deferred;
use super::replication::{Context, Local, Original, Replication, Service};
use super::request::{Backlog, ReadRequest, Request};
use crate::base::ids::{LeaderEpoch, ReplicaId, Ticket};
use crate::base::position::{LogPosition, Offset};
use crate::cache::Cache;
use crate::format::checkpoint::Checkpoint;
use crate::partition::{LogError, Partition};
use crate::replica::Silence;

impl Replica {
    /// `None` on a single node.
    #[inline]
    pub fn replication(&self) -> Option<&Replication> {
        self.replication.as_deref()
    }

    /// Has the replica's part in its group take a step. Does nothing on a single node.
    #[inline]
    pub fn replicate<T>(
        &mut self,
        step: impl FnOnce(&mut Replication, &mut Local) -> T,
    ) -> Option<T> {
        let Self { replication, spec, log, slots, commit, feed, footprint, .. } = self;
        let local = &mut Local { spec, log, slots, commit, feed, terms: footprint.terms() };
        Some(step(replication.as_deref_mut()?, local))
    }

    /// Like [`Self::replicate`], for a step that may store entries or depose a leader.
    #[inline]
    pub fn replicate_with<T>(
        &mut self,
        context: &mut Context,
        step: impl FnOnce(&mut Replication, &mut Local, &mut Context) -> T,
    ) -> Option<T> {
        let (end, was_leader) = (self.log.end(), self.replication()?.is_leader());
        let result = self.replicate(|replication, local| {
            // A log that has failed must take no entry, since it would never give those pages back.
            if local.log.has_failed() && !replication.is_silent() {
                replication.fall_silent(Silence::Stopped, local, context);
            }
            step(replication, local, context)
        });
        if self.log.end() != end {
            self.last_append = context.now.moment;
        }
        if was_leader && !self.replication()?.is_leader() {
            self.refuse_own_appends(context.answers);
        }
        result
    }

    /// Gives the request back if this replica may answer it now.
    pub fn admit_read(
        &mut self,
        ticket: Ticket,
        partition: u32,
        request: Request,
    ) -> Result<Option<Request>, LogError> {
        let needs_confirmation = match request {
            Request::Query(ReadRequest::Probe(offset, _)) => {
                offset > self.partition(self.slot(partition)?).end()
            }
            Request::Watch(_) => false,
            _ => true,
        };
        let read = Deferred { ticket, partition, request, until: LogPosition::default() };
        match &mut self.replication {
            Some(replication) => replication.admit(read, needs_confirmation),
            None => Ok(Some(read.request)),
        }
    }

    /// What a follower answers to a probe beyond its end. The consumer may have come from the leader.
    pub fn backlog_beyond_end(&self, slot: usize, offset: Offset) -> Result<Backlog, LogError> {
        let is_pending = self.replication().is_some_and(|it| offset <= it.proposed_end(slot));
        is_pending.then(|| self.empty_backlog(slot)).ok_or(LogError::NotLeader)
    }

    /// Whether a transactional batch has to be granted first. One that is refused anyway need not.
    pub fn needs_grant(&self, partition: u32, producer_id: i64) -> bool {
        let (Ok(slot), Some(replication)) = (self.slot(partition), self.replication()) else {
            return false;
        };
        match replication.service() {
            Service::Here => {
                !replication.has_open_transaction(slot, self.partition(slot), producer_id)
            }
            service => service == Service::Soon,
        }
    }

    /// Whether an append would be refused, because another node leads.
    pub fn is_led_elsewhere(&self) -> bool {
        self.replication().is_some_and(|it| it.service() == Service::Elsewhere)
    }

    /// The epoch in which it serves as the leader, which is zero on a single node. `None` for a follower.
    pub fn leads_in(&self) -> Option<LeaderEpoch> {
        self.replication().map_or(Some(LeaderEpoch(0)), Replication::serving_epoch)
    }

    /// Replicas seal their segments at different places, so one that has sealed none may have another's objects.
    pub fn may_have_objects(&self) -> bool {
        self.log.end().segment() > 0
            || self.log.manifest().next_pack > 0
            || self.replication().is_some_and(|it| !it.entries().uploaded().is_empty())
    }

    pub fn awaits_upload(&self) -> bool {
        self.replication().is_some_and(Replication::awaits_upload)
    }

    /// The segments before this one are sealed, and neither a recovery nor a follower has to read them again.
    pub fn settled_segment(&self) -> u32 {
        let needed = self.replication().and_then(Replication::needed_segment);
        self.log.checkpointed_segment().min(needed.unwrap_or(u32::MAX))
    }

    /// Notes what the replica holds now, for a follower that is to get a copy of it.
    pub fn begin_copy(&mut self, follower: ReplicaId, cache: &mut Cache) -> Option<Original> {
        self.replication().filter(|it| it.is_leader() && !self.has_failed())?;
        self.log.pad(cache);
        let consensus = self.replication.as_mut()?.begin_copy(follower, self.log.end())?;
        (0..self.slots.len()).for_each(|slot| self.spill_index(slot, 1));
        let checkpoint = Checkpoint {
            sequence: 0,
            partitions: self.partitions().map(Partition::snapshot).collect(),
            consensus: Some(consensus.into()),
            ..self.log.next_checkpoint()
        };
        Some(Original { checkpoint, manifest: self.log.manifest().clone() })
    }
}
