//! What share groups store. The metadata has their settings and the topics that they read. Their progress is in two
//! *hidden* partitions of each of such a topic's logs, so it shares the log's commits, replicas and backup.
//!
//! - The *state* partition has [`Record`]s: a [`Snapshot`] of each queue, and the [`Change`]s since. A batch's timestamp
//!   is the offset of the last whole set of snapshots, from which a load has to read.
//! - The *delay* partition has the delayed messages that do not fit in memory. A [`Run`] of them is sorted by time, and
//!   lies in consecutive batches of [`CHUNK_ENTRIES`] each.
//!
//! Neither has keys, so compaction keeps all of their records.
//!
//! A hidden partition's number is an ordinary partition's with bit 27 set for the state, or bit 28
//! for the delays. A share group's members are records of the topic `#groups`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::envelope::FormatError;
use super::validation::{FAR, Validate, is_time};
use crate::base::position::Offset;

pub const CHUNK_ENTRIES: usize = if cfg!(test) { 8 } else { 256 };
const STATE_BIT: u32 = 1 << 27;
const DELAY_BIT: u32 = 1 << 28;

/// The numbers of a log's state partition and its delay partition. They follow the `anchor` among its partitions.
pub fn hidden_partitions(anchor: u32) -> [u32; 2] {
    [anchor | STATE_BIT, anchor | DELAY_BIT]
}

#[inline]
pub fn is_hidden(partition: u32) -> bool {
    partition >= STATE_BIT
}

/// Where a partition is among those of its log. Their order lets a log gain partitions only at the end.
#[inline]
pub fn slot_among(partitions: &[u32], partition: u32) -> Option<usize> {
    let rank = |&number: &u32| number.rotate_left(STATE_BIT.leading_zeros() + 1);
    partitions.binary_search_by_key(&rank(&partition), rank).ok()
}

/// Tells a group's progress in a partition from that of other groups, and from its own before a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueId(pub u32);

/// What the metadata has of a topic that a share group has ever read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicQueues {
    /// For each log, the partition that was its last when it gained the hidden ones.
    pub anchors: Vec<u32>,
    pub groups: BTreeMap<String, Subscription>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: QueueId,
    /// So many partitions are older than the subscription. The group reads the others from their start.
    pub older_partitions: u32,
    /// The partitions whose start offset an operator has set.
    pub resets: BTreeMap<u32, (QueueId, Offset)>,
}

impl Subscription {
    pub fn id_in(&self, partition: u32) -> QueueId {
        self.resets.get(&partition).map_or(self.id, |it| it.0)
    }
}

/// The names of the headers that a dead letter gains begin with this.
pub const DEAD_LETTER_HEADERS: &str = "__dlq.errors.";

/// A share group's settings. They may be there before the group is, and they outlast it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupSettings {
    pub group: String,
    /// Without any, the entry is gone.
    pub given: BTreeMap<String, String>,
    /// Dead letters are read and written with the rights of whoever has named their topic.
    pub dead_letter_user: Option<(String, Option<IpAddr>)>,
}

/// A record of the state partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub partition: u32,
    pub queue: QueueId,
    pub entry: Entry,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Snapshot(Snapshot),
    Changes(Vec<Change>),
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let record: Self = postcard::from_bytes(bytes).map_err(|_| FormatError::Contents)?;
        let is_valid = match &record.entry {
            Entry::Snapshot(snapshot) => snapshot.is_valid(),
            Entry::Changes(changes) => changes.iter().all(Validate::is_valid),
        };
        is_valid.then_some(record).ok_or(FormatError::Contents)
    }
}

pub fn encode_chunk(entries: &[Delayed]) -> Vec<u8> {
    postcard::to_stdvec(entries).expect("plain data")
}

pub fn decode_chunk(bytes: &[u8]) -> Result<Vec<Delayed>, FormatError> {
    let entries: Vec<Delayed> = postcard::from_bytes(bytes).map_err(|_| FormatError::Contents)?;
    let is_valid = (1..=CHUNK_ENTRIES).contains(&entries.len())
        && entries.is_sorted()
        && entries.iter().all(Validate::is_valid);
    is_valid.then_some(entries).ok_or(FormatError::Contents)
}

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
    /// The partition now starts after every delayed message.
    DelayedDeleted,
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
    /// The greatest time and the greatest offset of all messages that have been delayed.
    pub latest_delay: Option<(i64, Offset)>,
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
            Self::DelayedDeleted => true,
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
            && self.latest_delay.is_none_or(|it| is_time(it.0) && it.1.is_valid())
            && [accepted, dead_lettered, rejected, exhausted].iter().all(|&it| it < FAR)
    }
}
