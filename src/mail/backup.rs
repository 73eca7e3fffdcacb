//! What the node that makes the backup asks of each node, and what they answer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::ids::{Epoch, LeaderEpoch, LogId};
use crate::base::position::Offset;
use crate::format::backup::{Bounds, Key, Object, ObjectId};
use crate::format::time::Arrival;

/// A shard's logs at one moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    /// Of its node.
    pub shards: u16,
    pub unix_ms: i64,
    pub logs: Vec<SurveyedLog>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SurveyedLog {
    pub id: LogId,
    /// The latest that the replica has heard of.
    pub epoch: LeaderEpoch,
    /// `None` unless the replica leads.
    pub state: Option<LogState>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogState {
    /// Any so many of its members include a majority of the voters.
    pub quorum: usize,
    /// The bucket's inventory agrees with the replica's manifest.
    pub is_published: bool,
    pub is_tiered: bool,
    /// Set for a compacted log. It changes with each compaction.
    pub generation: Option<u32>,
    /// The age and the time of the oldest record that `acks=1` has acknowledged, and that lies beyond its partition's end for lack
    /// of a sync. Neither follows from the other, since the clock may have been set meanwhile.
    pub unsynced: Option<(Duration, i64)>,
    pub partitions: Vec<PartitionState>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PartitionState {
    pub number: u32,
    pub bounds: Bounds,
    /// Where its first open transaction begins, or else its end.
    pub stable: Offset,
    /// Compaction has touched nothing from here on.
    pub compacted: Offset,
    /// About what it has from the floor on.
    pub bytes: u64,
}

/// Has a node write one object. Without parts it only asks how that is going.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub object: ObjectId,
    /// In a cluster, the start of the node that it is for. A later start would write the object again, and differently.
    pub start: Option<Epoch>,
    /// No restore point waits for it, so it runs beside the others.
    pub is_background: bool,
    pub arrival: Arrival,
    /// In the order of their keys.
    pub parts: Vec<Part>,
}

/// What becomes an extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub key: Key,
    pub from: Offset,
    pub bounds: Bounds,
    pub stable: Offset,
    pub is_full: bool,
    pub generation: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    Running,
    Done(Written),
    Failed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    pub object: Object,
    /// The bounds and the bytes of each part's extent, or why it has none.
    pub extents: Vec<Result<(Bounds, u64), String>>,
}

/// What the leader of the backup knows of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub interval_ms: u64,
    /// All that was acknowledged longer ago than this is in the bucket.
    pub age_ms: u64,
    /// False until the bucket has been compared with the logs. It may then lack older things too.
    pub is_age_known: bool,
    /// Of the restore point, which stays as it is while nothing changes.
    pub point_unix_ms: Option<i64>,
    pub objects: usize,
    pub bytes: u64,
    /// Why the last round has failed.
    pub problem: Option<String>,
}
