//! What a run offers, to which broker, and from which CPUs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Spawn, Workload};
use crate::client::Security;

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
}

#[derive(Clone, Debug)]
pub enum Target {
    /// A keelmq started for this run, with its scratch files under `dir`.
    Own { spawn: Spawn, dir: PathBuf },
    /// A running broker. If it is on this machine, its process gives its CPU time and memory, and a
    /// directory on its disk lets the run stop before that disk is full.
    Outside { address: String, pid: Option<u32>, dir: Option<PathBuf> },
}

impl Target {
    pub(super) fn dir(&self) -> Option<&Path> {
        match self {
            Self::Own { dir, .. } => Some(dir),
            Self::Outside { dir, .. } => dir.as_deref(),
        }
    }
}
