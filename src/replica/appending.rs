//! Appends a producer's batch, and decides when it may be acknowledged.
//!
//! An async log starts its commit after half of `flush.ms`.

use std::time::Duration;

use super::Replica;
use super::commit::Uncommitted;
use super::pending::PendingAppend;
use super::request::{Answer, Answers, Append, Appended, Durability};
use crate::base::ids::Ticket;
use crate::base::position::Offset;
use crate::base::time::{Moment, Now};
use crate::cache::Cache;
use crate::format::batch::{BatchHeader, Terms};
use crate::format::segment::UNSYNCED_OFFSETS;
use crate::partition::{LogEntry, LogError, Placeholder, Prepared, Stamp};
use crate::replica::Replication;
use crate::storage::IndexWriter;
use crate::trace::AppendPath;

impl Replica {
    /// Whether the batch alone needs more offsets than a crash makes the partition skip.
    #[inline]
    pub fn has_too_many_records(&self, header: &BatchHeader) -> bool {
        self.spec.is_async() && header.record_count > UNSYNCED_OFFSETS
    }

    /// Whether the batch has to wait for its log's group, or for the disk: for a sync, because it would use offsets that are
    /// not reserved, or for the partition's index files to catch up. If so, it requests the sync.
    #[inline]
    pub fn must_wait(&mut self, slot: usize, Append { header, uses_reserve, .. }: &Append) -> bool {
        if self.replication().is_some_and(|it| it.delays_append(*uses_reserve)) {
            return !self.has_failed();
        }
        let (partition, committed) = (self.partition(slot), self.slots[slot].committed);
        let ahead = partition.end() - committed.next_offset;
        let outruns = self.spec.is_async()
            && ahead > 0
            && ahead + i64::from(header.record_count) > UNSYNCED_OFFSETS.into();
        let must_wait = !self.has_failed() && (outruns || IndexWriter::lags(partition));
        if must_wait {
            self.log.request_sync();
        }
        must_wait
    }

    /// Returns whether the batch is new to the log. Its answer comes now, or once it is durable enough.
    #[inline]
    pub fn append(
        &mut self,
        slot: usize,
        PendingAppend { ticket, append, arrived, .. }: PendingAppend,
        now: Now,
        cache: &mut Cache,
        answers: &mut Answers,
    ) -> Result<bool, LogError> {
        if self.has_failed() {
            return Err(if self.replication.is_some() {
                LogError::NotLeader
            } else {
                LogError::Storage
            });
        }
        let is_append_time = self.spec.stamps_append_time && !self.spec.is_hidden(slot);
        let stamp =
            Stamp { leader_epoch: self.spec.leader_epoch(), unix_ms: now.unix_ms, is_append_time };
        let partition = &mut self.slots[slot].partition;
        let prepared = match &mut self.replication {
            None => partition.prepare(append.header, &append.body, append.terms.traits, stamp),
            Some(it) => it.prepare(
                slot,
                partition,
                &append,
                stamp,
                append.durability != Durability::Written,
            ),
        };
        let Append { header, body, terms, durability, is_over_quota, .. } = append;
        let (base_offset, max_timestamp, is_new) = match prepared? {
            Prepared::New(_) if is_over_quota => return Err(LogError::OverQuota),
            Prepared::New(entry) => {
                self.store(slot, &entry, &body, terms, now, cache);
                (Offset(entry.header.base_offset), entry.header.max_timestamp, true)
            }
            Prepared::Duplicate(first) => (first.base_offset, first.max_timestamp, false),
            // The marker that it repeats may have yet to be committed.
            Prepared::Unneeded if self.replication.is_some() => {
                (self.partition(slot).end(), -1, false)
            }
            Prepared::Unneeded => {
                answers.push((ticket, Ok(Answer::Unneeded)));
                return Ok(false);
            }
        };
        self.log.time_batch(arrived, now.moment);
        if let Some(within) = self.spec.flush_within {
            // Half of the time is for the sync itself.
            self.flush_at.get_or_insert(now.moment + within / 2);
            self.slots[slot].wake_watchers(answers);
        }
        let append_time_ms = is_append_time.then_some(max_timestamp);
        let path = AppendPath::default();
        let appended = Appended { base_offset, append_time_ms, start: self.start(slot), path };
        match self.required_durability(&header, durability, now.moment) {
            // A duplicate waits for the end of the log too, which its original lies before.
            Some(durability) => self.ack_at_end(durability, ticket, appended, answers),
            None => {
                let path = AppendPath::admitted(arrived, now.moment);
                answers.push((ticket, Ok(Answer::Appended(Appended { path, ..appended }))))
            }
        }
        Ok(is_new)
    }

    /// Answers with the partition's present end, once that is committed.
    pub fn sync(
        &mut self,
        slot: usize,
        ticket: Ticket,
        answers: &mut Answers,
    ) -> Result<(), LogError> {
        if self.has_failed() {
            return Err(LogError::Storage);
        }
        let base_offset = match self.replication() {
            Some(replication) if !replication.is_leader() => return Err(LogError::NotLeader),
            Some(replication) => replication.proposed_end(slot),
            None => self.partition(slot).end(),
        };
        let start = self.start(slot);
        let end =
            Appended { base_offset, append_time_ms: None, start, path: AppendPath::default() };
        self.ack_at_end(Durability::Synced, ticket, end, answers);
        Ok(())
    }

    /// Keeps the place of a refused batch in its producer's sequence.
    pub fn hold_place(&mut self, slot: usize, header: &BatchHeader, kind: Placeholder, now: Now) {
        let partition = &mut self.slots[slot].partition;
        match &mut self.replication {
            Some(replication) => replication.hold_place(slot, partition, header, kind, now.unix_ms),
            None => partition.hold_place(header, kind, now.unix_ms),
        }
    }

    /// When the timer of an async log is due, if it has appended since that last fired.
    pub fn flush_at(&self) -> Option<Moment> {
        self.flush_at
    }

    pub fn on_flush_timer(&mut self) {
        self.flush_at = None;
        self.log.request_sync();
    }

    fn store(
        &mut self,
        slot: usize,
        entry: &LogEntry,
        body: &[u8],
        terms: Terms,
        now: Now,
        cache: &mut Cache,
    ) {
        let partition = &mut self.slots[slot].partition;
        let position = self.log.append(partition.number(), entry, body, now, cache);
        let end = self.log.end();
        if let Some(replication) = &mut self.replication {
            replication.store_own(slot, entry, position..end, partition);
        } else {
            partition.apply(entry, position);
            self.commit.push(Uncommitted { end, appended: now, slot, totals: partition.totals() });
        }
        self.feed.push(slot, &entry.header, end, terms, self.footprint.terms());
        self.last_append = now.moment;
    }

    /// `None` if the batch is acknowledged at once.
    fn required_durability(
        &self,
        header: &BatchHeader,
        requested: Durability,
        now: Moment,
    ) -> Option<Durability> {
        let lag =
            self.commit.oldest_uncommitted().map_or(Duration::ZERO, |oldest| now - oldest.moment);
        match self.spec.flush_within {
            // Either is answered at the commit, but only `acks=all` minds `min.insync.replicas`.
            _ if self.replication.is_some() => Some(requested),
            // Whoever is told of it may go on to commit the transaction, or to forget its decision.
            _ if header.is_transactional() => Some(Durability::Synced),
            _ if requested == Durability::AlwaysSynced => Some(Durability::Synced),
            // A power cut would leave no gap, so the producer's next batch would be out of order.
            None if header.producer_id >= 0 => Some(Durability::Synced),
            None => Some(requested),
            // The disk is behind. Slowing the producers keeps what a crash can lose to `flush.ms`.
            Some(within) => (lag >= within).then_some(Durability::Synced),
        }
    }

    #[inline]
    fn ack_at_end(
        &mut self,
        durability: Durability,
        ticket: Ticket,
        appended: Appended,
        answers: &mut Answers,
    ) {
        self.log.request_sync();
        // Frames that are no entries are never committed.
        let last = |it: &Replication| {
            it.entries().pending().back().map_or(self.commit.position(), |it| it.frame.end)
        };
        let end = self.replication().map_or(self.log.end(), last);
        self.commit.ack_at(end, durability, ticket, appended, answers);
    }
}
