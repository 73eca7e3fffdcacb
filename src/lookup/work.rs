//! The kinds of job that a log's index needs, and what each yields.

use std::collections::BTreeSet;

use super::catalog::IndexFile;
use super::mend::Mended;
use crate::base::ids::Serial;

/// The kinds of job. A shard runs one of each at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Write,
    Load,
    Mend,
    Sort,
    Merge,
    Transfer,
    Remove,
}

pub const WORKS: [Work; 7] =
    [Work::Write, Work::Load, Work::Mend, Work::Sort, Work::Merge, Work::Transfer, Work::Remove];

pub enum Outcome {
    Written {
        is_sealed: bool,
    },
    Loaded(Vec<IndexFile>),
    Mended(Mended),
    /// With the bytes that it took.
    Compacted(IndexFile, u64),
    Listed(BTreeSet<Serial>),
    Sent(Serial),
    Sketched(IndexFile),
    Deleted(Vec<Serial>),
    Removed,
}
