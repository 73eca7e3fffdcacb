//! What a capacity test measures, and where.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::client::Security;

/// What a Kafka producer gathers in one batch by default.
const USUAL_BATCH_BYTES: u32 = 16 << 10;
/// The most that a record's framing takes.
pub const RECORD_BYTES: u32 = 16;

/// Everything that decides a test.
#[derive(Clone, Debug)]
pub struct Settings {
    pub subject: Subject,
    pub goal: Goal,
    /// The CPUs that shards and generator divide.
    pub cpus: Vec<usize>,
    /// One search for each, ascending. None is zero, or exceeds the CPUs of a broker that the test starts.
    pub shard_counts: Vec<usize>,
    /// The measured time of one trial. The disk's probes take half of it each.
    pub trial: Duration,
    pub sustain: Option<Duration>,
    /// The most disk space to use at once. Without it, the test chooses.
    pub space_bytes: Option<u64>,
    /// Without it, three, or one on each node if there are fewer.
    pub replicas: Option<u16>,
    /// Asks for another search with one node down, and says how long to wait for an operator to stop one.
    pub node_down: Option<Duration>,
}

/// The brokers under test.
#[derive(Clone, Debug)]
pub enum Subject {
    /// So many `nodes` of `program` on loopback, with scratch files under `dir`.
    Own { dir: PathBuf, program: PathBuf, nodes: u16 },
    /// A broker or cluster that somebody else runs. Its `pids` are known if it is on this machine.
    Running { address: String, security: Security, pids: Vec<u32> },
}

/// The messages and their readers, and what is asked of the broker that takes them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Goal {
    pub p99_us: u64,
    pub required_rate_per_s: Option<u64>,
    pub size_bytes: u32,
    pub batch: u32,
    /// Connections that produce. Without it, they follow from the shards.
    pub producers: Option<u32>,
    /// Likewise.
    pub partitions: Option<u32>,
    /// Each reads every message as it arrives.
    #[serde(default)]
    pub consumers: u32,
    /// Each reads old messages, as fast as new ones arrive.
    #[serde(default)]
    pub cold_readers: u32,
    /// The old messages. Without it, their amount follows from the shards.
    pub backlog_bytes: Option<u64>,
}

impl Goal {
    /// How many messages of a size a producer sends together, unless it is told.
    pub fn usual_batch(size_bytes: u32) -> u32 {
        (USUAL_BATCH_BYTES / size_bytes.max(RECORD_BYTES)).max(1)
    }

    /// About what a message takes on disk, with its framing and its share of its batch's.
    pub(super) fn stored_bytes(&self) -> f64 {
        f64::from(self.size_bytes) + 12.0 + 128.0 / f64::from(self.batch)
    }

    pub(super) fn has_readers(&self) -> bool {
        self.consumers > 0 || self.cold_readers > 0
    }
}
