//! The kinds of job that a log's index needs, and what each yields.

use std::collections::{BTreeMap, BTreeSet};

use super::backfill::Backfilled;
use super::catalog::IndexFile;
use crate::base::ids::Serial;
use crate::format::keys::Header;

/// The kinds of job. A shard runs one of each at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Write,
    Load,
    Backfill,
    Sort,
    Merge,
    Transfer,
    Remove,
}

pub const ALL_WORK: [Work; 7] = [
    Work::Write,
    Work::Load,
    Work::Backfill,
    Work::Sort,
    Work::Merge,
    Work::Transfer,
    Work::Remove,
];

/// The files that the bucket has.
pub struct Listing {
    pub serials: BTreeSet<Serial>,
    /// For a replicated log: those that the index does not have.
    pub others: Option<BTreeMap<Serial, Header>>,
}

pub enum Outcome {
    Written {
        is_sealed: bool,
    },
    Loaded(Vec<IndexFile>),
    Backfilled(Backfilled),
    /// The new file, and how many bytes were written for it.
    Compacted(IndexFile, u64),
    Listed(Listing),
    Sent(Serial),
    StubMade(IndexFile),
    Deleted(Vec<Serial>),
    Removed,
}
