//! What the operator chose, and what follows from it on this machine.

use std::net::SocketAddr;
use std::path::PathBuf;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::ServerError;
use crate::base::cpus;
use crate::base::limits::{Limits, MIN_SHARD_BYTES, PROCESS_BYTES};
use crate::base::units::{MIB, format_bytes};

const DEFAULT_SHARD_BYTES: usize = 256 * MIB;
const MAX_SHARDS: usize = 1024;
/// Descriptors that are neither connections nor logs' files.
const PROCESS_DESCRIPTORS: usize = 32;
const SHARD_DESCRIPTORS: usize = 4;

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub advertise: Option<(String, u16)>,
    pub cpus: Option<Vec<usize>>,
    pub memory_bytes: Option<u64>,
    pub allow_anonymous: bool,
}

pub struct Resources {
    /// One for each shard.
    pub cpus: Vec<usize>,
    pub memory_bytes: usize,
    pub limits: Limits,
}

impl Config {
    /// Checks the configuration, and divides the machine among the shards.
    pub(super) fn resources(&self) -> Result<Resources, ServerError> {
        let refuse = |reason: String| Err(ServerError::Config(reason));
        if !self.listen.ip().to_canonical().is_loopback() && !self.allow_anonymous {
            return refuse(format!(
                "anyone who can reach {} could read and delete every topic; add --allow-anonymous to accept that",
                self.listen
            ));
        }
        let allowed = cpus::allowed();
        let cpus = self.cpus.clone().unwrap_or_else(|| allowed.clone());
        if let Some(cpu) = cpus.iter().find(|cpu| !allowed.contains(cpu)) {
            return refuse(format!(
                "this process may not run on CPU {cpu}; choose --cpus from {allowed:?}"
            ));
        }
        let shards = cpus.len();
        if !(1..=MAX_SHARDS).contains(&shards) {
            return refuse(format!("--cpus must name 1 to {MAX_SHARDS} CPUs"));
        }
        let machine_bytes =
            nix::sys::sysinfo::sysinfo().map_or(usize::MAX, |info| info.ram_total() as usize);
        let min_bytes = PROCESS_BYTES + shards * MIN_SHARD_BYTES;
        let default_bytes = (shards * DEFAULT_SHARD_BYTES).min(machine_bytes / 4).max(min_bytes);
        let memory_bytes = self.memory_bytes.map_or(default_bytes, |bytes| bytes as usize);
        if !(min_bytes..=machine_bytes).contains(&memory_bytes) {
            let [min, max] = [min_bytes, machine_bytes].map(|bytes| format_bytes(bytes as u64));
            return refuse(format!(
                "--memory must be at least {min} for {shards} shard(s), and at most the machine's {max}"
            ));
        }
        let descriptors = (raise_descriptor_limit().saturating_sub(PROCESS_DESCRIPTORS) / shards)
            .saturating_sub(SHARD_DESCRIPTORS);
        let limits = Limits::new((memory_bytes - PROCESS_BYTES) / shards, descriptors);
        if limits.connections == 0 {
            return refuse(format!(
                "the limit on open files is too low for {shards} shard(s); raise it with ulimit -n"
            ));
        }
        Ok(Resources { cpus, memory_bytes, limits })
    }

    /// The host and port that clients are told to use, given the address that was bound.
    pub(super) fn advertised(&self, bound: SocketAddr) -> Result<(String, u16), ServerError> {
        match &self.advertise {
            Some(address) => Ok(address.clone()),
            None if !bound.ip().is_unspecified() => Ok((bound.ip().to_string(), bound.port())),
            None => {
                let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
                let nameless = || {
                    ServerError::Config(
                        "this machine has no name to give to clients; set --advertise".into(),
                    )
                };
                Ok((name.ok_or_else(nameless)?, bound.port()))
            }
        }
    }
}

/// Raises the soft limit on open files as far as is allowed, and returns it.
fn raise_descriptor_limit() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard) as usize
}
