//! What can be asked of a partition, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use roaring::RoaringTreemap;

use crate::base::budget::Permit;
use crate::base::ids::{LogFile, LogId};
use crate::base::position::Offset;
use crate::format::batch::{BatchHeader, HEADER_BYTES, Rule, Terms};
use crate::format::checkpoint::Producer;
use crate::io::Slice;

/// What a log is, as its topic defines it.
#[derive(Clone, Debug)]
pub struct LogSpec {
    pub id: LogId,
    /// For messages to the operator.
    pub topic: String,
    /// In ascending order.
    pub partitions: Vec<u32>,
    /// Each new batch gets it.
    pub leader_epoch: i32,
    /// A segment is sealed once it has reached this size.
    pub segment_bytes: u64,
    pub max_batch_bytes: usize,
    pub stamps_append_time: bool,
    /// Set for an async topic: appends are answered and visible at once, and synced within this.
    pub flush_within: Option<Duration>,
    pub lifecycle: Lifecycle,
    pub index: Rule,
}

/// What becomes of a log's old records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifecycle {
    /// A segment is sealed this long after its first batch.
    pub segment_ms: i64,
    /// A batch goes this long after it arrived.
    pub retention_ms: Option<i64>,
    /// A batch goes once those after it in its partition are this large.
    pub retention_bytes: Option<u64>,
    pub compaction: Option<Compaction>,
    /// Never set together with compaction.
    pub tiering: Option<Tiering>,
}

/// Sealed segments are uploaded. Each leaves the local disk once it is past one of these limits, or
/// that is nearly full.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tiering {
    pub local_ms: Option<i64>,
    /// For each partition, on average.
    pub local_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Compaction {
    /// It starts once this share of the bytes in packs and sealed segments is in the segments.
    pub dirty_ratio: f64,
    /// A tombstone goes this long after compaction first saw it.
    pub tombstone_ms: i64,
    /// A segment is left alone until this long after its last batch arrived.
    pub min_lag_ms: i64,
    /// Keys decide nothing, and neither do the three above: only a [`RetainSet`] removes records.
    pub retains_by_set: bool,
}

/// Of the records before an offset, those that are still needed.
#[derive(Clone, Debug)]
pub struct RetainSet {
    pub before: Offset,
    pub keeps: Arc<RoaringTreemap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    /// The partition ends before its first open transaction, and a read names the aborted ones.
    Committed,
}

/// When an append is acknowledged, unless the topic is async or its producer is idempotent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// It survives the process.
    Written,
    /// It survives a power cut.
    Synced,
}

#[derive(Debug)]
pub struct Append {
    /// Validated.
    pub header: BatchHeader,
    pub body: Slice,
    pub terms: Terms,
    pub durability: Durability,
    /// It is taken even below the disk's reserve, because consumers cannot go on without it.
    pub uses_reserve: bool,
}

impl Append {
    /// For a batch that the broker has built, and that clients wait for. Nobody looks it up, so the log
    /// need not know whether it has keys.
    pub fn own(batch: &[u8]) -> Self {
        let header = BatchHeader::parse(batch).expect("it has just been built");
        let body = Slice::copy_of(&batch[HEADER_BYTES..]);
        Self {
            header,
            body,
            terms: Terms::default(),
            durability: Durability::Synced,
            uses_reserve: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    Earliest,
    Latest,
    /// The first record at or after this time.
    Time {
        unix_ms: i64,
    },
    /// The first record that has the greatest time.
    MaxTime,
    /// The first record on local disk.
    EarliestLocal,
    /// The last record in the bucket.
    LatestUploaded,
}

#[derive(Debug)]
pub enum Request {
    /// Answers [`Answer::Appended`], or [`Answer::Unneeded`] for a marker that would end nothing.
    Append(Append),
    /// Keeps the turn of an idempotent batch that has been refused as too large, since its producer may
    /// send it again in pieces. Answers [`Answer::Unneeded`], in order with the appends.
    KeepTurn(BatchHeader),
    /// Answers [`Answer::Appended`], with the end of the partition as it is now, once that is synced.
    Sync,
    /// Answers [`Answer::Passed`] once readers see every record that has been acknowledged so far. It
    /// is of the whole log, whichever partition is named.
    Barrier,
    Query(Question),
    /// Answers [`Answer::Grown`] once there are records at or after this offset. A standing watch does
    /// not wait for the sync of a record that has been acknowledged.
    Watch(Offset),
    /// Withdraws the watch that had the same ticket. It has no answer.
    Unwatch,
    /// Removes the records before an offset, or all. Answers [`Answer::Start`] once that is durable.
    Trim(Option<Offset>),
    /// Has a log of one partition compacted once, by the latest retain set that it has been given by then.
    /// Answers [`Answer::Unneeded`] at once.
    Retain(RetainSet),
    /// Answers [`Answer::Producers`].
    Producers,
}

/// A request that only reads, and may have to wait for the disk.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// Answers [`Answer::Backlog`]: what there is to read from this offset on.
    Probe(Offset, Isolation),
    /// Answers [`Answer::Records`]: whole batches up to the limit, and at least one. They may be
    /// fewer, or none, when memory is short or they have just been moved.
    Read { offset: Offset, limit_bytes: usize, isolation: Isolation },
    /// Like [`Self::Read`], without the batches that have no records.
    Fetch { offset: Offset, limit_bytes: usize, isolation: Isolation },
    /// Answers [`Answer::Placement`].
    Placement,
    /// Answers [`Answer::Found`].
    Seek(Seek, Isolation),
    /// Answers [`Answer::Block`]. It is of the whole log, whichever partition is named.
    Block(BlockRead),
}

/// Reads through the cache from a file that a layer above keeps in the log's directory.
#[derive(Clone, Copy, Debug)]
pub struct BlockRead {
    pub file: LogFile,
    pub number: u64,
    /// How many blocks of the file are written, never to change.
    pub file_blocks: u64,
    /// Other readers are likely to want it too, so it is kept like a page near the tail.
    pub is_shared: bool,
}

#[derive(Debug)]
pub enum Answer {
    Appended(Appended),
    Unneeded,
    Backlog(Backlog),
    Placement(Placement),
    Records(Records),
    /// An offset and its record's time, which is -1 for either end of the partition.
    Found(Option<(Offset, i64)>),
    Block(Slice),
    Grown,
    Passed,
    Start(Offset),
    /// The idempotent ones by id, each with where its open transaction begins.
    Producers(Vec<(i64, Producer, Option<Offset>)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub append_time_ms: Option<i64>,
    /// Of the partition.
    pub start: Offset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub start: Offset,
    /// The offset after the last visible record.
    pub end: Offset,
    /// Where the first open transaction begins, or else the end.
    pub stable: Offset,
    pub bytes: u64,
    /// Of the first batch that has records, or 0.
    pub first_batch_bytes: usize,
    /// A [`Request::Barrier`] would wait, and the partition may then end later.
    pub has_acknowledged_unsynced: bool,
}

/// Where a partition's batches lie. Those that are in both places count in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Placement {
    pub local_bytes: u64,
    pub remote_bytes: u64,
    /// What is to be uploaded and has not been.
    pub lag_bytes: u64,
    pub lag_offsets: u64,
}

#[derive(Debug)]
pub struct Records {
    pub slices: Vec<Slice>,
    pub bytes: usize,
    /// Without the markers of transactions.
    pub messages: u64,
    /// The producer id and the first offset of each aborted transaction among them, by that offset.
    pub aborted: Vec<(i64, Offset)>,
    /// For the memory that the slices pin.
    pub permit: Permit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("the partition does not exist")]
    UnknownPartition,
    #[error("the offset is outside the partition")]
    OffsetOutOfRange,
    #[error("the batch's sequence number does not follow its producer's last one")]
    OutOfOrderSequence,
    #[error("an earlier batch of the producer was too large, and may be sent again in pieces")]
    AwaitsPieces,
    #[error("the producer has a newer epoch")]
    StaleProducerEpoch,
    #[error(
        "a batch for an async topic may hold at most {} records",
        super::partition::UNSYNCED_OFFSETS
    )]
    TooManyRecords,
    #[error(
        "idempotent producers have used up their memory, so new ones have to wait; raise the broker's --memory"
    )]
    TooManyProducers,
    #[error("the partition's storage has failed; the broker's log names the file")]
    Storage,
    #[error("a file is missing or cut short")]
    Lost,
    #[error("the object store does not answer for now; the broker's log has the cause")]
    Remote,
    #[error("the broker's disk is full; writing resumes when retention or a deletion makes room")]
    DiskFull,
    #[error("the broker is stopping")]
    Stopping,
}
