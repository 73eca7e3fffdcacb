//! One partition of a log: what its frames add up to, and who is waiting for more.

use std::collections::BTreeSet;

use super::index::Index;
use super::producers::Producers;
use crate::base::ids::{LogId, Ticket};
use crate::base::position::LogPosition;
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::{self, Totals};

/// How far an async partition may run ahead of its durable end. This reserves those offsets without
/// a write: after a crash, recovery skips as many, so no offset that anyone saw is used again.
pub const UNSYNCED_OFFSETS: i32 = 1 << 20;

pub struct Partition {
    pub number: u32,
    pub index: Index,
    pub producers: Producers,
    pub durable: Totals,
    pub watchers: BTreeSet<Ticket>,
}

impl Partition {
    pub fn empty(log: LogId, number: u32) -> Self {
        Self::restore(log, checkpoint::Partition { number, ..Default::default() })
    }

    pub fn restore(log: LogId, mut saved: checkpoint::Partition) -> Self {
        Self {
            number: saved.number,
            index: Index::restore(log, &mut saved),
            producers: Producers(saved.producers),
            durable: saved.totals,
            watchers: BTreeSet::new(),
        }
    }

    pub fn snapshot(&self) -> checkpoint::Partition {
        checkpoint::Partition { producers: self.producers.0.clone(), ..self.index.snapshot() }
    }

    /// Adds a batch, both when it is appended and when recovery finds it again.
    pub fn apply(&mut self, header: &BatchHeader, position: LogPosition, now_ms: i64) {
        self.index.push(header, position);
        self.producers.record(header, now_ms);
    }
}

/// Where partition `number` is among a log's partitions.
pub fn slot_of(partitions: &[Partition], number: u32) -> Option<usize> {
    partitions.binary_search_by_key(&number, |partition| partition.number).ok()
}
