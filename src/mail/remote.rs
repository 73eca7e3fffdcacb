//! Tasks for another node of the cluster. They and their outcomes cross the links in the postcard encoding.
//!
//! A call may be lost, and may be carried out although its caller has given up. So each can be repeated safely.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::task::{Outcome, Task, TypedTask};
use crate::base::ids::{LogId, NodeId, ShardId, TopicId, TopicPartition};
use crate::base::typed::{Typed, Unpack};
use crate::format::transaction::{Participant, Producer, Verdict};
use crate::io::Slice;

#[derive(Debug, Serialize, Deserialize)]
pub enum RemoteTask {
    /// For a transaction's coordinator. It answers with the transaction's number, or its error.
    Grant { id: String, producer: Producer, to: Participant, enlists: bool },
    /// For a transaction's participant. It answers whether the marker is committed.
    Mark { to: Participant, producer: Producer, verdict: Verdict, number: u32 },
    /// For a replica of these partitions, which share a log. It answers with their ends.
    Ends { topic: TopicId, partitions: Vec<i32> },
    /// For a group's coordinator. It answers with the group's settings after the change, or its error.
    AlterTiming {
        group: String,
        heartbeat_ms: Option<Option<u32>>,
        session_ms: Option<Option<u32>>,
        only_validates: bool,
    },
    /// For the metadata's leader. It answers with the progress of its group, if it still leads.
    Quorum,
    /// For any node. It answers with what its shard of this number holds, and whether it has further shards.
    Holdings(u16),
    /// For the node that is to take the metadata's log over.
    RecoverMetadata,
    /// For a log's leader. It answers whether the preferred replica has taken over.
    Elect { topic: TopicId, partition: i32 },
    /// For a replica of the log. It answers with what that holds.
    Totals(LogId),
    /// For the coordinator of this partition of the groups' topic. It answers with a part of its groups, or its
    /// error. The range is that of a scan.
    ScanGroups {
        partition: u32,
        first: String,
        from: Option<TopicPartition>,
        has_offsets: bool,
        is_single: bool,
    },
    /// For the coordinator of this partition of the groups' topic. It answers with the groups that have timings, or its error.
    TimedGroups(u32),
    /// For the coordinator of this partition of the transactions' topic. It answers whether it has done so.
    HoldCommits { partition: u32, hold: u64, releases: bool },
    /// For the same. It answers once it has aborted the producer's transaction, or with its error.
    AbortTransaction { partition: u32, producer: Producer },
    /// For the same. It answers with its oldest open transactions, or its error.
    OpenTransactions(u32),
    /// For a replica of these partitions, which share a log. It answers with where each starts and ends.
    Bounds { topic: TopicId, partitions: Vec<i32> },
    /// For any node. It answers with a survey of its shard of this number.
    Survey(u16),
    /// For the leader of the backup. It answers with its status, if it still leads.
    BackupStatus,
    /// For the leader of the order's logs. It answers with its progress.
    BackUp(super::backup::Order),
    /// For the leader of these logs. It answers with a part of the page, or its error.
    Find { topic: TopicId, logs: Vec<LogId>, query: crate::lookup::Query },
    /// For the leader of the log. It answers with the group's queues there, unless they are not loaded.
    Queues { topic: TopicId, log: LogId, group: String },
    /// For the leader of a dead-letter topic's partition. It answers once the batch is durable, or with its error.
    DeadLetters { topic: TopicId, partition: u32, batch: bytes::Bytes },
}

/// The outcome of [`Task::remote`], which is `None` if the node has not answered.
pub struct Remote<T>(pub Option<T>);

impl Task {
    /// It goes out on a link of the shard `from`. The node may be this one, which need not be in a cluster.
    pub fn remote<T>(from: ShardId, node: NodeId, task: &RemoteTask) -> TypedTask<Remote<T>> {
        Typed::new(Self::Remote(from, node, encode(task)))
    }
}

impl<T: DeserializeOwned> Unpack<Outcome> for Remote<T> {
    fn unpack(outcome: Outcome) -> Option<Self> {
        let Outcome::Remote(reply) = outcome else { return None };
        Some(Self(reply.and_then(|it| postcard::from_bytes(&it).ok())))
    }
}

pub fn encode(message: &impl Serialize) -> Slice {
    Slice::copy_of(&postcard::to_stdvec(message).expect("plain data"))
}
