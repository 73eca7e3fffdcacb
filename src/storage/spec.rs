//! What a topic's settings ask of one of its logs.

use std::sync::Arc;
use std::time::Duration;

use crate::base::ids::{LeaderEpoch, LogId, ReplicaId};
use crate::base::leadership::Leadership;
use crate::format::batch::Rule;
use crate::format::cluster::Assignment;
use crate::format::consensus::Consensus;
use crate::format::manifest::leader_epoch_after;
use crate::format::queue::{is_hidden, slot_among};

/// What a log is, as its topic defines it.
#[derive(Clone, Debug)]
pub struct LogSpec {
    pub id: LogId,
    /// For messages to the operator.
    pub topic: String,
    /// In ascending order, apart from the [hidden](crate::format::queue) ones.
    pub partitions: Vec<u32>,
    /// How many restores and recoveries its topic has had.
    pub losses: u16,
    /// A segment is sealed once it has reached this size.
    pub segment_bytes: u64,
    pub max_batch_bytes: usize,
    pub stamps_append_time: bool,
    /// Set for an async topic: appends are answered and visible at once, and synced within this.
    pub flush_within: Option<Duration>,
    pub lifecycle: Lifecycle,
    pub index: Rule,
    /// Set on a member of a cluster.
    pub replica: Option<Arc<ReplicaSpec>>,
}

/// What the cluster's metadata asks of a log's replica on this node.
#[derive(Clone, Debug)]
pub struct ReplicaSpec {
    pub id: ReplicaId,
    /// The voters that the log is to have, and which version of its placement that is.
    pub assignment: Assignment,
    /// Those that are to have a copy and no vote.
    pub learners: Vec<ReplicaId>,
    pub min_in_sync: usize,
    pub is_metadata: bool,
    pub leadership: Arc<Leadership>,
}

impl LogSpec {
    /// Where a partition is among the log's partitions.
    pub fn slot(&self, partition: u32) -> Option<usize> {
        slot_among(&self.partitions, partition)
    }

    /// Whether a slot has the state of share groups, and no messages.
    #[inline]
    pub fn is_hidden(&self, slot: usize) -> bool {
        is_hidden(self.partitions[slot])
    }

    /// What each new batch gets on a single node.
    pub fn leader_epoch(&self) -> i32 {
        leader_epoch_after(self.losses)
    }

    /// The Raft state of a log that starts here, with its first replicas.
    pub fn founding_consensus(&self) -> Option<Box<Consensus>> {
        let ReplicaSpec { id, assignment, .. } = &**self.replica.as_ref()?;
        let epoch = LeaderEpoch(self.leader_epoch() as u32 + 1);
        Some(Consensus::founding(*id, assignment.replicas.clone(), epoch).into())
    }

    pub fn is_async(&self) -> bool {
        self.flush_within.is_some()
    }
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
    /// What is not in uploaded segments goes into the backup.
    pub is_backed_up: bool,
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
    /// Keys decide nothing, and neither do the three above: only a retain set removes records.
    pub retains_by_set: bool,
}
