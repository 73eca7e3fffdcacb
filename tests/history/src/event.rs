//! What a history is made of. In a file, each event is one line of JSON, such as
//! `{"event": "ack", "id": 7, "offset": 41}`.
//!
//! Events are in the order of real time. A request is written down before it is sent and a reply after
//! it has come, however long after. A crash is written down after the broker has gone, and before it is
//! started again.

use serde::{Deserialize, Serialize};

/// An event's place in its history, from 0.
pub type Moment = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case", deny_unknown_fields)]
pub enum Event {
    /// A topic has been created. No name is used twice.
    Topic(Topic),
    /// A topic is about to be deleted, and so owes nothing any more.
    Delete {
        topic: String,
    },

    /// A record is about to be sent. Only an idempotent producer sends one more than once.
    Send(Record),
    Ack {
        id: u64,
        offset: i64,
    },
    /// A transaction is about to be committed. One that never gets this far is aborted.
    Commit {
        transaction: u64,
    },
    Committed {
        transaction: u64,
    },

    /// A consumer went from one position in a partition to another.
    Poll(Poll),
    /// A poll from a partition's start to its end, while nothing is written and no transaction is open.
    Scan(Poll),
    /// The key index gave these for a key, and said that there are no more.
    Lookup {
        since: Moment,
        topic: String,
        key: u32,
        found: Vec<(i32, Seen)>,
    },

    /// DeleteRecords is about to be sent.
    Trim {
        topic: String,
        partition: i32,
        before: i64,
    },
    /// A partition was said to start here. The broker's clock has never been past `unix_ms`.
    Start {
        since: Moment,
        topic: String,
        partition: i32,
        offset: i64,
        unix_ms: i64,
    },

    /// ListOffsets said that a partition ends here, whatever transactions are open.
    End {
        since: Moment,
        topic: String,
        partition: i32,
        offset: i64,
    },

    /// A group's offset is about to be committed, or to be staged in a transaction.
    Mark {
        id: u64,
        place: Bookmark,
        offset: i64,
        transaction: Option<u64>,
    },
    Marked {
        id: u64,
    },
    /// OffsetFetch gave this, or -1 for none.
    Recall {
        since: Moment,
        place: Bookmark,
        offset: i64,
    },

    /// A share group has been set up. It reads one topic from the start.
    Queue(Queue),
    Deliver(Delivery),
    /// A worker is about to answer for records that it was given. It does so once for each delivery.
    Answer {
        id: u64,
        worker: u64,
        answers: Vec<(u64, Answer)>,
    },
    /// The reply, from the session in which the worker got those records.
    Answered {
        id: u64,
        is_taken: bool,
    },
    /// The group was said to have no unfinished message. Nothing is written after this, and the scans follow.
    Drained {
        group: String,
        dead_letters: Vec<Seen>,
    },

    /// A copy of the bucket, taken at some earlier moment, has been restored and scanned. It has to have all that was
    /// acknowledged before `since`. It comes after all other reads.
    Restored {
        since: Moment,
        scans: Vec<Poll>,
        /// What the restored share groups gave, before the scans.
        #[serde(default)]
        queues: Vec<Drain>,
    },

    Crash {
        loses: Loss,
    },
    /// The broker has recovered, and serves.
    Up,
    /// The faults are over. After this, each partition has to acknowledge a new record and be scanned.
    Calm,
    /// The most of something that the broker held.
    Usage {
        what: String,
        used: u64,
        limit: u64,
    },
    /// Something that no broker may do: not start, stall, or give an error that has no cause.
    Failure {
        what: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Topic {
    pub topic: String,
    pub partitions: i32,
    pub is_async: bool,
    pub is_compacted: bool,
    /// Each replica compacts in its own time, so a replaced record may be gone at one read and back at the next.
    pub is_replicated: bool,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// Like no other's. The record carries it, so that its readers can name it.
    pub id: u64,
    pub topic: String,
    pub partition: i32,
    pub key: u32,
    /// Any checksum of its key and value that its readers compute in the same way.
    pub digest: u32,
    /// No less than it adds to its partition's size, with a batch's header and a marker of its own.
    pub bytes: u64,
    /// By the broker's clock, it arrived no earlier than this. Its own timestamp may be any.
    pub unix_ms: i64,
    pub acks: Acks,
    #[serde(default)]
    pub is_tombstone: bool,
    #[serde(default)]
    pub transaction: Option<u64>,
    /// No share group may give it out before this.
    #[serde(default)]
    pub due_unix_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub group: String,
    pub topic: String,
    pub is_read_committed: bool,
    pub lock_ms: u64,
    /// Without dead letters it has to be out of reach, because a delivery may be lost on its way.
    pub delivery_limit: u16,
    pub has_dead_letters: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    pub since: Moment,
    pub group: String,
    /// One session of one member.
    pub worker: u64,
    pub partition: i32,
    /// Each with its delivery count.
    pub records: Vec<(Seen, u16)>,
    /// When it was asked for and when it came, by a clock that never jumps.
    pub steady_ms: [u64; 2],
    /// No broker's clock has been past this.
    pub unix_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Accept,
    Release,
    Reject,
}

/// All that a share group had left, and then its dead letters.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    pub group: String,
    pub delivered: Vec<Seen>,
    pub dead_letters: Vec<Seen>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acks {
    One,
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Poll {
    /// How many events there were when this was asked for. The same goes for any other `since`.
    pub since: Moment,
    pub topic: String,
    pub partition: i32,
    pub is_read_committed: bool,
    pub from: i64,
    pub next: i64,
    pub records: Vec<Seen>,
}

/// A record as it was read: its offset, its id and its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seen(pub i64, pub u64, pub u32);

/// A group, a topic and a partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bookmark(pub String, pub String, pub i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// It was stopped, and exited 0.
    Nothing,
    /// `kill -9`.
    Memory,
    /// A power cut, or any end after a failed write or sync.
    Unsynced,
}
