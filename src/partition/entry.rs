//! What a log stores for a partition.

use crate::format::batch::{BatchHeader, TermSources};
use crate::format::time::Arrival;
use crate::format::transaction::Verdict;

/// A batch that has its offsets, without its records. A partition's state depends on nothing else.
#[derive(Clone, Copy)]
pub struct LogEntry {
    pub header: BatchHeader,
    pub traits: TermSources,
    /// Set if the batch is the marker that ends a transaction.
    pub verdict: Option<Verdict>,
    pub arrival: Arrival,
}
