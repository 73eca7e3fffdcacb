//! One partition of a log: what its frames add up to, and who is waiting for more.

use std::collections::BTreeSet;

use super::index::Index;
use super::producers::Producers;
use super::transactions::Transactions;
use crate::base::ids::{LogId, Ticket};
use crate::base::position::LogPosition;
use crate::format::batch::{BatchHeader, Traits};
use crate::format::checkpoint::{self, Marks, Totals};
use crate::format::manifest;
use crate::format::time::Arrival;
use crate::format::transaction::Verdict;

/// How far an async partition may run ahead of its durable end. This reserves those offsets without
/// a write: after a crash, recovery skips as many, so no offset that anyone saw is used again.
pub const UNSYNCED_OFFSETS: i32 = 1 << 20;

pub struct Partition {
    pub number: u32,
    pub index: Index,
    pub producers: Producers,
    pub transactions: Transactions,
    pub durable: Totals,
    pub marks: Marks,
    /// Of the batches that the key index has been told of.
    pub shown_marks: Marks,
    pub watchers: BTreeSet<Ticket>,
    /// What its log has been charged for it.
    pub counted_bytes: usize,
}

impl Partition {
    /// One that has no batches after its base.
    pub fn starting_at(log: LogId, number: u32, kept: &manifest::Partition) -> Self {
        let marks = Marks { keys: kept.base.next_offset, headers: kept.base.next_offset };
        Self::new(Index::starting_at(log, number, kept), Producers::default(), marks)
    }

    pub fn restore(log: LogId, saved: checkpoint::Partition) -> Self {
        let partition =
            Self::new(Index::restore(log, &saved), Producers(saved.producers), saved.marks);
        Self { transactions: Transactions::restore(saved.transactions), ..partition }
    }

    fn new(index: Index, producers: Producers, marks: Marks) -> Self {
        let (number, durable) = (index.partition(), index.totals());
        Self {
            number,
            index,
            producers,
            transactions: Transactions::default(),
            durable,
            marks,
            shown_marks: marks,
            watchers: BTreeSet::new(),
            counted_bytes: 0,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.index.memory_bytes()
            + self.producers.memory_bytes()
            + self.transactions.memory_bytes()
    }

    pub fn snapshot(&self) -> checkpoint::Partition {
        checkpoint::Partition {
            producers: self.producers.0.clone(),
            transactions: self.transactions.open().collect(),
            marks: self.marks,
            ..self.index.snapshot()
        }
    }

    /// Adds a batch, both when it is appended and when recovery finds it again.
    pub fn apply(
        &mut self,
        header: &BatchHeader,
        traits: Traits,
        verdict: Option<Verdict>,
        position: LogPosition,
        arrival: Arrival,
    ) {
        if header.is_transactional()
            && let Some(abort) = self.transactions.apply(header, verdict, self.index.totals())
        {
            self.index.push_abort(abort);
        }
        self.index.push(header, position, arrival);
        if verdict.is_none() {
            self.producers.record(header, arrival.unix_ms());
        }
        self.marks.raise(traits, self.index.totals().next_offset);
    }
}

/// Where partition `number` is among a log's partitions.
pub fn slot_of(partitions: &[Partition], number: u32) -> Option<usize> {
    partitions.binary_search_by_key(&number, |partition| partition.number).ok()
}
