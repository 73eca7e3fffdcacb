//! The offsets that damage has cost a partition, and the transactions whose markers were among them.

use std::ops::{Range, RangeInclusive};

use crate::base::position::Offset;
use crate::format::batch::BatchHeader;
use crate::format::transaction::{Producer, Verdict};

/// The offsets that a partition lacks between two of its batches.
pub struct Gap {
    pub slot: usize,
    pub offsets: Range<Offset>,
    /// The numbers of the holes that its batches may have been in. It is filled in the first.
    pub holes: Range<usize>,
    /// To be written again, at its first offsets.
    pub markers: Vec<(TransactionSpan, Verdict)>,
}

/// A transaction's batches in one partition, so far.
#[derive(Clone)]
pub struct TransactionSpan {
    pub producer: Producer,
    pub offsets: Range<Offset>,
    pub segments: RangeInclusive<u32>,
    pub unix_ms: i64,
}

impl TransactionSpan {
    pub fn has(&self, header: &BatchHeader) -> bool {
        header.producer_id == self.producer.id
            && header.is_transactional()
            && self.offsets.contains(&Offset(header.base_offset))
    }
}
