//! One partition of a log: what its frames add up to, and who is waiting for more.

use std::collections::BTreeSet;

use super::index::Index;
use super::producers::Producers;
use crate::base::ids::{LogId, Ticket};
use crate::base::position::LogPosition;
use crate::format::batch::{BatchHeader, Traits};
use crate::format::checkpoint::{self, Marks, Totals};

/// How far an async partition may run ahead of its durable end. This reserves those offsets without
/// a write: after a crash, recovery skips as many, so no offset that anyone saw is used again.
pub const UNSYNCED_OFFSETS: i32 = 1 << 20;

pub struct Partition {
    pub number: u32,
    pub index: Index,
    pub producers: Producers,
    pub durable: Totals,
    pub marks: Marks,
    /// Of the batches that the key index has been told of.
    pub shown_marks: Marks,
    pub watchers: BTreeSet<Ticket>,
    /// What its log has been charged for it.
    pub counted_bytes: usize,
}

impl Partition {
    /// One that has no batches after `base`.
    pub fn starting_at(log: LogId, number: u32, base: Totals) -> Self {
        let marks = Marks { keys: base.next_offset, headers: base.next_offset };
        Self::new(Index::starting_at(log, number, base), Producers::default(), marks)
    }

    pub fn restore(log: LogId, saved: checkpoint::Partition) -> Self {
        Self::new(Index::restore(log, &saved), Producers(saved.producers), saved.marks)
    }

    fn new(index: Index, producers: Producers, marks: Marks) -> Self {
        let (number, durable) = (index.partition(), index.totals());
        Self {
            number,
            index,
            producers,
            durable,
            marks,
            shown_marks: marks,
            watchers: BTreeSet::new(),
            counted_bytes: 0,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.index.memory_bytes() + self.producers.memory_bytes()
    }

    pub fn snapshot(&self) -> checkpoint::Partition {
        checkpoint::Partition {
            producers: self.producers.0.clone(),
            marks: self.marks,
            ..self.index.snapshot()
        }
    }

    /// Adds a batch, both when it is appended and when recovery finds it again.
    pub fn apply(
        &mut self,
        header: &BatchHeader,
        traits: Traits,
        position: LogPosition,
        now_ms: i64,
    ) {
        self.index.push(header, position, now_ms);
        self.producers.record(header, now_ms);
        self.marks.raise(traits, self.index.totals().next_offset);
    }
}

/// Where partition `number` is among a log's partitions.
pub fn slot_of(partitions: &[Partition], number: u32) -> Option<usize> {
    partitions.binary_search_by_key(&number, |partition| partition.number).ok()
}
