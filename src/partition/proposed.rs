//! What the entries that are in a replicated log, and not yet committed, add to a partition.
//!
//! Such entries may be cut again, so they are not applied: no index or reader ever has to undo anything.
//! A leader decides on the next batch as if they were, and drops all this when it steps down.

use std::collections::BTreeMap;

use super::producers::Producers;
use crate::base::position::Offset;
use crate::format::batch::BatchHeader;
use crate::format::consensus::LogEntry;

pub struct Proposed {
    end: Offset,
    /// Those that have an entry here, as they are after it.
    pub(super) producers: Producers,
    /// For each producer with a transactional entry here, the offset of its last, and whether that is a marker.
    transactions: BTreeMap<i64, (i64, bool)>,
    /// The number in each producer's last marker here.
    ended: BTreeMap<i64, u32>,
}

impl Proposed {
    pub fn new(end: Offset) -> Self {
        Self {
            end,
            producers: Producers::default(),
            transactions: BTreeMap::new(),
            ended: BTreeMap::new(),
        }
    }

    /// The offset that the next entry gets.
    #[inline]
    pub fn end(&self) -> Offset {
        self.end
    }

    /// Adds an entry that another node has prepared. Only its offsets matter.
    #[inline]
    pub fn follow(&mut self, header: &BatchHeader) {
        self.end = header.offsets().end;
    }

    #[inline]
    pub(super) fn add(&mut self, entry: &LogEntry, applied: &Producers) {
        let header = &entry.header;
        self.follow(header);
        if header.producer_id >= 0 && entry.verdict.is_none() {
            self.producers.borrow_from(applied, header.producer_id);
            self.producers.record(header, entry.arrival.unix_ms());
        }
        if header.is_transactional() {
            self.transactions
                .insert(header.producer_id, (header.base_offset, entry.verdict.is_some()));
            self.ended.extend(entry.verdict.map(|_| (header.producer_id, entry.number)));
        }
    }

    /// Drops what an entry that has been applied was the last reason for.
    #[inline]
    pub(super) fn settle(&mut self, LogEntry { header, .. }: &LogEntry, applied: &mut Producers) {
        if header.producer_id < 0 {
            return;
        }
        self.producers.return_to(applied, header);
        if self
            .transactions
            .get(&header.producer_id)
            .is_some_and(|last| last.0 == header.base_offset)
        {
            self.transactions.remove(&header.producer_id);
            self.ended.remove(&header.producer_id);
        }
    }

    /// The number of the producer's last transaction that an entry here ends, or 0.
    pub fn ended(&self, producer_id: i64) -> u32 {
        self.ended.get(&producer_id).copied().unwrap_or(0)
    }

    /// `None` if no entry here has a say in that.
    pub(super) fn has_open_transaction(&self, producer_id: i64) -> Option<bool> {
        self.transactions.get(&producer_id).map(|&(_, is_marker)| !is_marker)
    }
}
