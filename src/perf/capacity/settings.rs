//! What a capacity test measures, and where.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

/// Everything that decides a test.
#[derive(Clone, Debug)]
pub struct Settings {
    pub dir: PathBuf,
    /// The keelmq executable.
    pub program: PathBuf,
    pub goal: Goal,
    /// The CPUs that shards and generator divide.
    pub cpus: Vec<usize>,
    /// One search for each, ascending. None is zero or exceeds the CPUs.
    pub shard_counts: Vec<usize>,
    /// The measured time of one trial. The disk's probes take half of it each.
    pub trial: Duration,
    pub sustain: Option<Duration>,
    /// The most disk space to use at once. Without it, the test chooses.
    pub space_bytes: Option<u64>,
}

/// The messages, and what is asked of the broker that takes them.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goal {
    pub p99_us: u64,
    pub required_rate_per_s: Option<u64>,
    pub size_bytes: u32,
    pub batch: u32,
}

impl Goal {
    /// About what a message takes on disk, with its framing and its share of its batch's.
    pub(super) fn stored_bytes(&self) -> f64 {
        f64::from(self.size_bytes) + 12.0 + 128.0 / f64::from(self.batch)
    }
}
