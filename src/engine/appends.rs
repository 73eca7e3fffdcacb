//! Lets appends into their replicas, as memory and the disk allow.
//!
//! An append that cannot be taken waits in its replica's queue, and so do the later ones for that
//! replica. Other replicas go on, unless it waits for something that they all need.

use super::Engine;
use super::replicas::Queue;
use crate::base::ids::LogId;
use crate::base::time::Now;
use crate::format::queue::is_hidden;
use crate::partition::{LogError, Placeholder};
use crate::replica::{Answer, Append, PendingAppend, Replica, Request};
use crate::storage::FreeSpace;

/// Whether an append that is not refused can be taken now.
enum AppendDecision {
    Append,
    /// It waits for memory, or for a measurement of the disk's free space.
    AwaitsShard,
    /// It was too large, and has left its placeholder.
    HeldPlace,
}

impl Engine {
    pub(super) fn produce(
        &mut self,
        log: LogId,
        pending: PendingAppend,
        now: Now,
    ) -> Result<(), LogError> {
        let has_waiting = self.replicas.len(Queue::Waiting) > 0
            && self.replicas.get(log).is_some_and(Replica::has_waiting);
        let is_first = !self.is_congested && !has_waiting;
        let waiting = if is_first { self.try_append(log, pending, now)? } else { Some(pending) };
        if let Some(pending) = waiting {
            let (replica, mut places) =
                self.replicas.change_queued(log).ok_or(LogError::UnknownPartition)?;
            replica.wait_last(pending);
            places.push(Queue::Waiting);
        }
        Ok(())
    }

    /// The replicas that have waiting appends take turns, with one append each.
    pub(super) fn admit_waiting(&mut self, now: Now) {
        self.is_congested = false;
        // How many replicas in a row have had to go on waiting.
        let mut stuck = 0;
        while !self.is_congested
            && stuck < self.replicas.len(Queue::Waiting)
            && let Some(log) = self.replicas.pop(Queue::Waiting).map(Replica::id)
        {
            let Some(pending) = self.replicas.change(log).and_then(Replica::pop_waiting) else {
                continue;
            };
            let ticket = pending.ticket;
            let waiting = self.try_append(log, pending, now).unwrap_or_else(|error| {
                self.answers.push((ticket, Err(error)));
                None
            });
            stuck = if waiting.is_some() { stuck + 1 } else { 0 };
            let (replica, mut places) =
                self.replicas.change_queued(log).expect("an append drops no replica");
            waiting.into_iter().for_each(|pending| replica.wait_first(pending));
            if self.is_congested {
                places.push_front(Queue::Waiting)
            } else {
                places.push(Queue::Waiting)
            }
        }
    }

    /// Gives the append back if it has to wait.
    #[inline(always)]
    fn try_append(
        &mut self,
        log: LogId,
        pending: PendingAppend,
        now: Now,
    ) -> Result<Option<PendingAppend>, LogError> {
        match self.admit(log, &pending, now)? {
            AppendDecision::Append => return self.append(log, pending, now),
            AppendDecision::HeldPlace => self.answers.push((pending.ticket, Ok(Answer::Unneeded))),
            AppendDecision::AwaitsShard => {
                self.is_congested = true;
                return Ok(Some(pending));
            }
        }
        Ok(None)
    }

    #[inline]
    fn admit(
        &mut self,
        log: LogId,
        pending: &PendingAppend,
        now: Now,
    ) -> Result<AppendDecision, LogError> {
        if pending.is_too_large {
            self.hold_place(log, pending, Placeholder::Expiring, now)?;
            return Ok(AppendDecision::HeldPlace);
        }
        let Append { header, uses_reserve, .. } = &pending.append;
        match if *uses_reserve { FreeSpace::Enough } else { self.disk.room(now.moment) } {
            FreeSpace::Lacking => {
                self.hold_place(log, pending, Placeholder::Lasting, now)?;
                return Err(LogError::DiskFull);
            }
            FreeSpace::Enough if self.memory.admits_appends(&self.cache) => {}
            FreeSpace::Enough | FreeSpace::Unknown => return Ok(AppendDecision::AwaitsShard),
        }
        if self.memory.is_short_of_producers(now.moment)
            && self.is_from_new_producer(log, pending, now)
        {
            self.memory.admit_producer(now.moment)?;
            // The batch before it may have been refused. Its producer starts again from its oldest.
            if header.base_sequence != 0 {
                self.hold_place(log, pending, Placeholder::Lasting, now)?;
                return Err(LogError::TooManyProducers);
            }
        }
        Ok(AppendDecision::Append)
    }

    /// Gives the append back if it has to wait for its own log.
    #[inline]
    fn append(
        &mut self,
        log: LogId,
        pending: PendingAppend,
        now: Now,
    ) -> Result<Option<PendingAppend>, LogError> {
        let (replica, slot) = self.replicas.change_partition(log, pending.partition)?;
        let Append { header, uses_reserve: is_own, .. } = pending.append;
        if replica.has_too_many_records(&header) {
            self.hold_place(log, &pending, Placeholder::Expiring, now)?;
            return Err(LogError::TooManyRecords);
        } else if replica.must_wait(slot, &pending.append) {
            return Ok(Some(pending));
        }
        let (bytes, producers_before) =
            (header.total_bytes(), replica.partition(slot).producer_count());
        let PendingAppend { ticket, partition, .. } = pending;
        let is_new = match replica.append(slot, pending, now, &mut self.cache, &mut self.answers) {
            // A producer does not get over this error, and a later leader may have the batches that are missing here.
            Err(error @ LogError::OutOfOrderSequence) if self.groups.is_some() => {
                self.submit(ticket, log, partition, Request::Refuse(error), now);
                return Ok(None);
            }
            appended => appended?,
        };
        if is_new && !is_own {
            self.tally.produced.add(header.record_count as u64, bytes);
            replica.traffic_mut().produced.add(header.record_count as u64, bytes);
        }
        if bytes < self.limits.direct_bytes && !replica.spec().is_async() {
            self.rounds.pacer.note_append(bytes, now.moment);
        }
        self.memory.note_append(replica, slot, producers_before);
        self.checkpointer.note_append(bytes, now.moment);
        self.disk.spend(bytes);
        // Workers would otherwise slow their own reads, by acknowledging them.
        if !is_hidden(partition) {
            self.queries.note_append(bytes, now.moment);
        }
        Ok(None)
    }

    /// Keeps the place of a batch that is refused, and that its producer may send again.
    fn hold_place(
        &mut self,
        log: LogId,
        pending: &PendingAppend,
        placeholder: Placeholder,
        now: Now,
    ) -> Result<(), LogError> {
        if self.is_from_new_producer(log, pending, now) {
            self.memory.admit_producer(now.moment)?;
        }
        let (replica, slot) = self.replicas.change_partition(log, pending.partition)?;
        let producers_before = replica.partition(slot).producer_count();
        replica.hold_place(slot, &pending.append.header, placeholder, now);
        self.memory.note_append(replica, slot, producers_before);
        Ok(())
    }

    /// The broker's own writers are few, and are never refused.
    fn is_from_new_producer(&self, log: LogId, pending: &PendingAppend, now: Now) -> bool {
        let Append { header, uses_reserve, .. } = &pending.append;
        let is_new = |(replica, slot): (&Replica, usize)| {
            !replica.partition(slot).knows_producer(header.producer_id, now.unix_ms)
        };
        header.producer_id >= 0
            && !uses_reserve
            && self.replicas.partition(log, pending.partition).is_ok_and(is_new)
    }
}
