//! One partition: what its entries add up to, and the rules for the next one.

use super::array::Array;
use super::error::LogError;
use super::index::{COLUMNS, Index};
use super::producers::{Placeholder, Producers};
use super::proposed::Proposed;
use super::transactions::Transactions;
use crate::base::ids::{Column, LogId};
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::{BatchHeader, TermSources};
use crate::format::checkpoint::{
    self, {Marks, Producer, ProducerBatch, Totals},
};
use crate::format::consensus::LogEntry;
use crate::format::manifest;
use crate::format::time::Arrival;

/// What the leader writes into a new batch, beside its offset.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub leader_epoch: i32,
    pub unix_ms: i64,
    /// `unix_ms` replaces the producer's timestamps.
    pub is_append_time: bool,
}

/// What is to become of a batch that is not refused.
pub enum Prepared {
    New(LogEntry),
    /// It is a retry of this batch.
    Duplicate(ProducerBatch),
    /// It is a marker that would end no transaction.
    Unneeded,
}

pub struct Partition {
    index: Index,
    producers: Producers,
    transactions: Transactions,
    marks: Marks,
}

impl Partition {
    /// A partition that has no batches after its base.
    pub fn starting_at(log: LogId, number: u32, kept: &manifest::Partition) -> Self {
        Self {
            index: Index::starting_at(log, number, kept),
            producers: Producers::default(),
            transactions: Transactions::default(),
            marks: Marks { keys: kept.base.next_offset, headers: kept.base.next_offset },
        }
    }

    /// A partition for each of `numbers`, as it was saved, or else empty. Both lists are in ascending order.
    pub fn restore_all(
        log: LogId,
        numbers: &[u32],
        saved: Vec<checkpoint::Partition>,
    ) -> Vec<Self> {
        let mut saved = saved.into_iter().peekable();
        let restore = |&number: &u32| match saved.next_if(|partition| partition.number == number) {
            Some(saved) => Self {
                index: Index::restore(log, &saved),
                producers: Producers::restore(saved.producers),
                transactions: Transactions::restore(saved.transactions),
                marks: saved.marks,
            },
            None => Self::starting_at(log, number, &Default::default()),
        };
        numbers.iter().map(restore).collect()
    }

    pub fn snapshot(&self) -> checkpoint::Partition {
        checkpoint::Partition {
            producers: self.producers.all().clone(),
            transactions: self.transactions.open().collect(),
            marks: self.marks,
            ..self.index.snapshot()
        }
    }

    /// Decides whether a validated batch is to be appended, and gives it the next offsets if so.
    #[inline]
    pub fn prepare(
        &self,
        header: BatchHeader,
        body: &[u8],
        traits: TermSources,
        stamp: Stamp,
    ) -> Result<Prepared, LogError> {
        self.prepare_after(None, header, body, traits, stamp)
    }

    /// Like [`Self::prepare`], for a batch that is to follow the `proposed` ones.
    #[inline]
    pub fn prepare_after(
        &self,
        proposed: Option<&Proposed>,
        mut header: BatchHeader,
        body: &[u8],
        traits: TermSources,
        stamp: Stamp,
    ) -> Result<Prepared, LogError> {
        let id = header.producer_id;
        let producers = proposed
            .map(|it| &it.producers)
            .filter(|it| it.all().contains_key(&id))
            .unwrap_or(&self.producers);
        if header.is_control() {
            // Markers are sent again after a crash, and to partitions that were never written to.
            // In a cluster their numbers decide, and the first is always stored.
            if proposed.is_none() && self.transactions.first_of(id).is_none() {
                return Ok(Prepared::Unneeded);
            }
        } else if let Some(original) =
            producers.check(&header, self.index.last_gap(), stamp.unix_ms)?
        {
            return Ok(Prepared::Duplicate(original));
        }
        let end = proposed.map_or(self.end(), Proposed::end);
        (header.base_offset, header.leader_epoch) = (end.0, stamp.leader_epoch);
        if stamp.is_append_time {
            header.stamp_append_time(stamp.unix_ms, body);
        }
        Ok(Prepared::New(LogEntry::new(header, body, traits, Arrival::at(stamp.unix_ms))))
    }

    /// Adds an entry that the leader has prepared to the `proposed` ones.
    #[inline]
    pub fn propose(&self, proposed: &mut Proposed, entry: &LogEntry) {
        proposed.add(entry, &self.producers);
    }

    /// Like [`Self::apply`], for the first of the `proposed` entries.
    #[inline]
    pub fn apply_proposed(
        &mut self,
        proposed: &mut Proposed,
        entry: &LogEntry,
        position: LogPosition,
    ) {
        self.apply(entry, position);
        proposed.settle(entry, &mut self.producers);
    }

    /// Like [`Self::hold_place`], behind the `proposed` entries.
    pub fn hold_place_after(
        &mut self,
        proposed: &mut Proposed,
        header: &BatchHeader,
        placeholder: Placeholder,
        now_ms: i64,
    ) {
        let (end, is_proposed) =
            (proposed.end(), proposed.producers.all().contains_key(&header.producer_id));
        let producers = if is_proposed { &mut proposed.producers } else { &mut self.producers };
        producers.expect(header, placeholder, self.index.last_gap(), end, now_ms);
    }

    pub fn has_open_transaction(&self, proposed: &Proposed, producer_id: i64) -> bool {
        proposed
            .has_open_transaction(producer_id)
            .unwrap_or_else(|| self.transactions.first_of(producer_id).is_some())
    }

    /// Whether it has a trace of the producer, however old.
    pub fn has_seen_producer(&self, proposed: &Proposed, producer_id: i64) -> bool {
        [&proposed.producers, &self.producers].iter().any(|it| it.all().contains_key(&producer_id))
    }

    /// Adds the next entry, whose frame starts at `position`.
    pub fn apply(&mut self, entry: &LogEntry, position: LogPosition) {
        let &LogEntry { ref header, traits, verdict, arrival, .. } = entry;
        if header.is_transactional()
            && let Some(abort) = self.transactions.apply(header, verdict, self.totals())
        {
            self.index.push_abort(abort);
        }
        self.index.push(header, position, arrival);
        if verdict.is_none() {
            self.producers.record(header, arrival.unix_ms());
        }
        self.marks.raise(traits, self.end());
    }

    /// Forgets the transactions whose markers lie before `end`, which is committed.
    pub fn on_committed(&mut self, end: Offset) {
        self.transactions.settle(end);
    }

    /// Keeps a producer's later batches from overtaking one that was refused and may come again. A
    /// placeholder is no entry: only the leader needs it, and only while those batches are in flight.
    pub fn hold_place(&mut self, header: &BatchHeader, placeholder: Placeholder, now_ms: i64) {
        self.producers.expect(header, placeholder, self.index.last_gap(), self.end(), now_ms);
    }

    /// Forgets the producers that were last seen at or before `unix_ms`.
    /// Returns their ids.
    pub fn forget_producers(&mut self, unix_ms: i64) -> Vec<i64> {
        self.producers.forget_until(unix_ms)
    }

    pub fn number(&self) -> u32 {
        self.index.partition()
    }

    /// Of all entries, whether they are committed or not.
    pub fn totals(&self) -> Totals {
        self.index.totals()
    }

    /// The offset that the next entry gets.
    pub fn end(&self) -> Offset {
        self.totals().next_offset
    }

    pub fn marks(&self) -> Marks {
        self.marks
    }

    /// The part of `visible` that precedes every transaction whose marker is not in it.
    pub fn stable(&self, visible: Totals) -> Totals {
        self.transactions.stable(visible)
    }

    pub fn knows_producer(&self, producer_id: i64, now_ms: i64) -> bool {
        self.producers.get(producer_id, now_ms).is_some()
    }

    /// The ids of those that have a transaction open.
    pub fn transactional_producers(&self) -> impl Iterator<Item = i64> {
        self.transactions.open().map(|it| it.producer_id)
    }

    pub fn producer_count(&self) -> usize {
        self.producers.all().len()
    }

    /// When each of the producers was last seen.
    pub fn producers_seen_unix_ms(&self) -> impl Iterator<Item = i64> {
        self.producers.all().values().map(|producer| producer.seen_unix_ms)
    }

    /// The producers by id, each with the first offset of its open transaction.
    pub fn describe_producers(&self) -> Vec<(i64, Producer, Option<Offset>)> {
        let producers = self.producers.all().iter();
        producers.map(|(&id, it)| (id, it.clone(), self.transactions.first_of(id))).collect()
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// For storage, which moves an array's full blocks from memory to its files.
    pub fn array_mut(&mut self, column: Column) -> &mut Array {
        self.index.array_mut(column)
    }

    /// Encodes the index's items in memory more tightly, where that is worth the time.
    pub fn shrink(&mut self) {
        for column in COLUMNS {
            if self.index.array(column).is_loose() {
                self.index.array_mut(column).shrink();
            }
        }
    }

    /// What it holds on the heap.
    pub fn memory_bytes(&self) -> usize {
        self.index.memory_bytes() + self.producers.memory_bytes() + self.transactions.memory_bytes()
    }
}
