//! What a share group stores about one partition, in two hidden partitions of that partition's own log.
//!
//! The first has a [`Snapshot`] and the [`Change`]s since. The second has the delayed messages that do not fit in memory:
//! a [`Run`] is sorted by time, and lies in consecutive records of [`CHUNK_ENTRIES`] each.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::validation::{FAR, Validate, is_time};
use crate::base::position::Offset;

pub const CHUNK_ENTRIES: usize = 256;

/// Why a message is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    Rejected,
    Exhausted,
}

/// Why a message is never delivered again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Accepted,
    /// The offset has no message: it is a marker, aborted or compacted away.
    Skipped,
    /// The partition's start has passed it.
    Deleted,
    /// Its copy in the dead-letter topic is durable.
    DeadLettered,
    /// The group has no dead-letter topic.
    Dropped(Failure),
}

/// Messages that are neither finished nor delayed. Who holds them is not stored, so after a crash nobody does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfinished {
    pub offsets: Range<Offset>,
    pub deliveries: u16,
    /// They wait for their copy in the dead-letter topic.
    pub failure: Option<Failure>,
}

/// A message that waits for its `deliver-at` or its back-off. The first to be due sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Delayed {
    pub due_unix_ms: i64,
    pub offset: Offset,
    pub deliveries: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// It also identifies the run.
    pub first_chunk: Offset,
    pub entries: u32,
    /// So many have come due.
    pub taken: u32,
    /// None of the others is due sooner.
    pub earliest_unix_ms: i64,
    /// Of all its messages, also those that are taken.
    pub lowest_offset: Offset,
}

/// One that names an offset beyond the group's position moves the position there. Those in between are then ready.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Finished(Range<Offset>, Outcome),
    Returned(Unfinished),
    Delayed(Delayed),
    /// With the first chunk of its run, if it was in one.
    Due(Delayed, Option<Offset>),
    /// All delayed messages that were in memory are now a run that starts at this chunk.
    Spilled(Offset),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub accepted: u64,
    pub dead_lettered: u64,
    pub rejected: u64,
    pub exhausted: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The group has not looked at this offset or any later one.
    pub position: Offset,
    pub unfinished: Vec<Unfinished>,
    pub delayed: Vec<Delayed>,
    pub runs: Vec<Run>,
    pub totals: Totals,
}

fn is_range(offsets: &Range<Offset>) -> bool {
    offsets.start.is_valid() && offsets.end.is_valid() && offsets.start < offsets.end
}

impl Validate for Delayed {
    fn is_valid(&self) -> bool {
        is_time(self.due_unix_ms) && self.offset.is_valid()
    }
}

impl Validate for Run {
    fn is_valid(&self) -> bool {
        self.first_chunk.is_valid()
            && self.taken < self.entries
            && is_time(self.earliest_unix_ms)
            && self.lowest_offset.is_valid()
    }
}

impl Validate for Change {
    fn is_valid(&self) -> bool {
        match self {
            Self::Finished(offsets, _) | Self::Returned(Unfinished { offsets, .. }) => {
                is_range(offsets)
            }
            Self::Delayed(delayed) | Self::Due(delayed, _) => delayed.is_valid(),
            Self::Spilled(first_chunk) => first_chunk.is_valid(),
        }
    }
}

impl Validate for Snapshot {
    fn is_valid(&self) -> bool {
        let Totals { accepted, dead_lettered, rejected, exhausted } = self.totals;
        self.position.is_valid()
            && self.unfinished.iter().all(|it| is_range(&it.offsets))
            && self.unfinished.is_sorted_by(|a, b| a.offsets.end <= b.offsets.start)
            && self.unfinished.last().is_none_or(|it| it.offsets.end <= self.position)
            && self.delayed.iter().all(Validate::is_valid)
            && self.runs.iter().all(Validate::is_valid)
            && [accepted, dead_lettered, rejected, exhausted].iter().all(|&it| it < FAR)
    }
}
