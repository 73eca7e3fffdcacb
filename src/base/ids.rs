//! Identities. Each kind has its own type, so that two cannot be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Names a topic for as long as it exists; a new topic of the same name gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub Uuid);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: TopicId,
    pub index: i32,
}

/// Names a log and its directory. Checksums cover it and clients never learn it, so no message
/// can be crafted to pass for a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId(pub Uuid);

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Counts the starts of a data directory. Recovery raises it durably before it writes anything.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Epoch(pub u32);

impl Epoch {
    /// Producer ids never repeat, without a write: an epoch, which is durable, is in their high bits.
    pub fn first_producer_id(self) -> i64 {
        i64::from(self.0) << 40
    }
}

/// A member of a cluster, and its id as Kafka's clients know it. They count from 1, and none is given twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u16);

impl NodeId {
    /// A single node, and the founder of a cluster.
    pub const FIRST: Self = Self(1);
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One copy of a log. A copy that has lost what it stored comes back as another incarnation, so that
/// it cannot break a promise that it has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReplicaId {
    pub node: NodeId,
    pub incarnation: u32,
}

/// Raft's term. Clients know it as the leader epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LeaderEpoch(pub u32);

/// Who writes a log's objects. No two are the same, and a successor is greater. It is zero in format 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Uploader {
    /// A single node's start, or that in which a cluster was founded.
    pub epoch: Epoch,
    /// That of the log's leader, or zero on a single node.
    pub leader_epoch: LeaderEpoch,
}

impl From<Epoch> for Uploader {
    fn from(epoch: Epoch) -> Self {
        Self { epoch, leader_epoch: LeaderEpoch(0) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId(pub u16);

impl ShardId {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// The arrays of a partition's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Column {
    Offsets,
    Batches,
    Aborts,
}

/// The state of a file of the key index, which is also the directory that it lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KeyFileState {
    Writing,
    Compacted,
    /// Its items are in the bucket. What leads to them is here.
    Uploaded,
}

impl KeyFileState {
    pub const ALL: [Self; 3] = [Self::Writing, Self::Compacted, Self::Uploaded];
}

/// Names a file of the key index. None is ever given out twice in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial {
    pub epoch: Epoch,
    pub number: u32,
    /// The member of a cluster that has made the file. Each counts its epochs by itself.
    pub node: Option<NodeId>,
}

/// A file in a log's directory, or an object of the log's in the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LogFile {
    Segment(u32),
    Pack(u32),
    /// Packs in the bucket.
    Object {
        number: u32,
        owner: Uploader,
    },
    /// The local copy of the footer of an object of format 1.
    Footer(u32),
    /// That of a later object, whose packs are in chains.
    ChainFooter(u32),
    /// A directory of those.
    FooterGroup(u32),
    Index {
        partition: u32,
        column: Column,
        chunk: u32,
    },
    Keys(KeyFileState, Serial),
    KeysObject(Serial),
    /// Of a rewrite in progress.
    Scratch(u32),
    Manifest,
    /// Of an embedded list or map.
    LiveSet,
    LiveSetCopy,
    Checkpoint {
        slot: u8,
    },
}

impl LogFile {
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Object { .. } | Self::KeysObject(_))
    }
}

/// A file of any log. Files of one log sort together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub log: LogId,
    pub file: LogFile,
}

impl LogId {
    pub fn file(self, file: LogFile) -> FileId {
        FileId { log: self, file }
    }

    pub fn segment(self, number: u32) -> FileId {
        self.file(LogFile::Segment(number))
    }
}

/// Where a log is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogAddress {
    pub shard: ShardId,
    pub log: LogId,
}

/// Where a partition is.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub shard: ShardId,
    pub log: LogId,
    pub partition: u32,
}

impl Route {
    pub fn address(self) -> LogAddress {
        LogAddress { shard: self.shard, log: self.log }
    }
}

impl LogAddress {
    pub fn route(self, partition: u32) -> Route {
        Route { shard: self.shard, log: self.log, partition }
    }
}

/// Who on a shard waits for a task's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requester {
    /// A client's request.
    Call(u32),
    /// The protocol, for a watch that outlives its request.
    SessionWatch,
    /// A coordinator, for a task on its own log. The number is that of its internal topic.
    CoordinatorLog(u8),
    /// A coordinator's state machine, for a task elsewhere, such as at a transaction's participant.
    Coordinator(u8),
    /// The shard's queues, for a task on their own logs or elsewhere.
    Queues,
    Lookup,
    Service,
    /// Replication, for the bytes that another node lacks.
    Replication,
    Scrub,
    Backup,
    /// The first shard's side of the metadata group.
    MetadataGroup,
    /// The transactional writes that wait for their grants.
    Grants,
    /// Another node, or this one by the same way.
    Peer,
    /// The outcome is dropped.
    Nobody,
}

/// The return address of a task: one part of one round of a requester on some shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub shard: ShardId,
    pub requester: Requester,
    /// Never repeats soon for one requester, so a late answer is known for what it is.
    pub round: u32,
    pub part: u32,
}
