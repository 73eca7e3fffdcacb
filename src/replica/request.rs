//! What can be asked of a partition, and what it answers.

use std::sync::Arc;

use roaring::RoaringTreemap;

use crate::base::budget::Permit;
use crate::base::ids::{LogFile, Ticket};
use crate::base::position::Offset;
use crate::format::batch::{BatchHeader, HEADER_BYTES, Terms};
use crate::format::checkpoint::Producer;
use crate::io::Slice;
use crate::partition::LogError;
use crate::trace::AppendPath;

pub type Answers = Vec<(Ticket, Result<Answer, LogError>)>;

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
    /// The same, and also on an async topic.
    AlwaysSynced,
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
    /// It is refused, unless it repeats a batch that is stored.
    pub is_over_quota: bool,
    /// In a cluster, the number of the transaction that its coordinator lets it begin here, or else 0.
    pub grant: u32,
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
            is_over_quota: false,
            grant: 0,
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
    /// Keeps the place in the sequence of an idempotent batch that has been refused as too large,
    /// since its producer may
    /// send it again in pieces. Answers [`Answer::Unneeded`], in order with the appends.
    ReserveSequence(BatchHeader),
    /// Answers [`Answer::Appended`], with the end of the partition as it is now, once that is synced.
    Sync,
    /// Answers [`Answer::Passed`] once readers see every record that has been acknowledged so far. It
    /// is of the whole log, whichever partition is named.
    Barrier,
    Query(ReadRequest),
    /// A [`ReadRequest::Probe`] by a consumer that is to read in its own rack. If this node `is_in_rack`, a
    /// follower answers too.
    RackProbe {
        offset: Offset,
        isolation: Isolation,
        is_in_rack: bool,
    },
    /// Answers [`Answer::Grown`] once there are records at or after this offset. A fetch session's watch does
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
    /// Answers with this error, once it is known that the replica which has found it is still the leader.
    Refuse(LogError),
    /// Has another replica lead, if one can. Answers [`Answer::Unneeded`] at once.
    HandOver,
    /// Has the preferred replica lead. Answers [`Answer::Unneeded`] once it does.
    Elect,
    /// Has this replica of the metadata go on alone, unless it reaches a majority. Answers [`Answer::Unneeded`] at once.
    Recover,
}

/// For whom records are read. Each kind has its own memory, since a reply holds that until it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// It gets all that there is, which is little.
    Tail,
    Backlog,
    /// It reads a backlog, at a pace that is not known yet. While others like it hold much, it gets one part
    /// in `divisor` of what it asks for.
    New {
        divisor: u16,
    },
    /// It is known to take long over its replies.
    Slow,
}

/// A request that only reads, and may have to wait for the disk.
#[derive(Clone, Copy, Debug)]
pub enum ReadRequest {
    /// Answers [`Answer::Backlog`]: what there is to read from this offset on.
    Probe(Offset, Isolation),
    /// Answers [`Answer::Records`]: whole batches up to the limit, and at least one. They may be
    /// fewer, or none, when memory is short or they have just been moved.
    Read { offset: Offset, limit_bytes: usize, isolation: Isolation },
    /// Like [`Self::Read`], without the batches that have no records.
    Fetch { offset: Offset, limit_bytes: usize, isolation: Isolation, reader: Reader },
    /// Answers [`Answer::Placement`].
    Placement,
    /// Answers [`Answer::Found`].
    Seek(Seek, Isolation),
    /// Answers [`Answer::Block`]. It is of the whole log, whichever partition is named.
    Block(BlockRead),
    /// Answers [`Answer::Bytes`]: a copy of so many bytes of a file, or of as many as it has. It is of the whole log.
    Bytes { file: LogFile, at: u32, bytes: u32 },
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
    Bytes(Slice, Permit),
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
    pub path: AppendPath,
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
