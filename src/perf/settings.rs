//! What a run offers, to which broker, and from which CPUs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Spawn, Workload};
use crate::client::Security;

/// The replicas of a topic that names no replication factor, where there are enough nodes.
const USUAL_REPLICAS: i16 = 3;

/// Everything that decides a run.
#[derive(Clone, Debug)]
pub struct Settings {
    pub workload: Workload,
    /// The report's name beside others.
    pub label: String,
    pub target: Target,
    /// Used for an outside broker. A broker that the run starts supplies its own.
    pub security: Security,
    /// The generator runs a thread on each of these, or on as many as it has connections.
    pub cpus: Vec<usize>,
    /// How long the broker may take over anything.
    pub timeout: Duration,
    /// The wait that counts as a spike. Without it, that follows the usual latency.
    pub spike_threshold: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Target {
    /// A keelmq started for this run, or a cluster of so many `nodes`, with scratch files under `dir`.
    Own { spawn: Spawn, nodes: u16, dir: PathBuf },
    /// A running broker or cluster. If it is on this machine, its processes give its CPU time and
    /// memory, and a directory on its disk lets the run stop before that disk is full.
    Outside { address: String, pids: Vec<u32>, dir: Option<PathBuf> },
}

impl Settings {
    /// How many copies of each message may land on the disk of [`Target::dir`].
    pub(super) fn local_copies(&self) -> u64 {
        let local_nodes = match &self.target {
            Target::Own { nodes, .. } => u64::from(*nodes),
            Target::Outside { pids, .. } => pids.len().max(1) as u64,
        };
        let factor = self.workload.replication_factor.unwrap_or(USUAL_REPLICAS);
        local_nodes.min(factor as u64)
    }
}

impl Target {
    pub(super) fn dir(&self) -> Option<&Path> {
        match self {
            Self::Own { dir, .. } => Some(dir),
            Self::Outside { dir, .. } => dir.as_deref(),
        }
    }
}
