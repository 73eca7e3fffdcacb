//! What the operator chose, and what follows from it on this machine.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{Scheme, ServerError, cgroup};
use crate::auth::tls::Files;
use crate::base::cpus;
use crate::base::limits::{
    CODE_BYTES, HANDSHAKE_BYTES, Limits, MIN_SHARD_BYTES, PEERS_BYTES, PROCESS_BYTES, TIER_BYTES,
};
use crate::base::units::{MIB, format_bytes};
use crate::cluster::port::{self, PeerFiles};
use crate::format::metadata::GivenSettings;
use crate::io::DriverChoice;
use crate::io::bucket::Address;
use crate::kafka::Creation;
use crate::net::handshake;

const DEFAULT_SHARD_BYTES: usize = 256 * MIB;
const MAX_SHARDS: usize = 1024;
/// Descriptors that are neither Kafka connections nor logs' files.
const PROCESS_DESCRIPTORS: usize = 57 + crate::http::MAX_CONNECTIONS;
const TIER_DESCRIPTORS: usize = 2 * crate::io::bucket::MAX_AT_ONCE;
/// For each shard: its links to and from 15 other nodes, and the files of copies.
const PEER_DESCRIPTORS: usize = 15 * 4 + 8;
const SHARD_DESCRIPTORS: usize = 4 + crate::mail::ADMIN_SLOTS;

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listeners: Vec<Listener>,
    pub http: HttpConfig,
    pub cpus: Option<Vec<usize>>,
    pub memory_bytes: Option<u64>,
    pub disk_reserve_bytes: Option<u64>,
    pub security: SecurityConfig,
    pub io: DriverChoice,
    pub busy_poll: Duration,
    pub connections_max_idle: Option<Duration>,
    pub creation: Creation,
    /// The defaults of topics and the like, by Kafka's names for a broker's settings. They have been checked.
    pub settings: GivenSettings,
    pub tier: Option<TierConfig>,
    /// Set for a member of a cluster.
    pub peers: Option<PeerConfig>,
}

#[derive(Clone, Debug)]
pub struct PeerConfig {
    pub address: SocketAddr,
    pub advertise: Option<(String, u16)>,
    /// Where an empty directory asks to be let in.
    pub join: Vec<(String, u16)>,
    pub rack: Option<String>,
    pub rebuild_after: Option<Duration>,
    pub trusts_stored_access: bool,
    pub tls: Option<PeerFiles>,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub scheme: Scheme,
    pub address: SocketAddr,
    pub advertise: Option<(String, u16)>,
}

#[derive(Clone, Debug)]
pub struct HttpConfig {
    pub address: SocketAddr,
    pub is_https: bool,
    /// Otherwise the broker runs without HTTP if it cannot have that address.
    pub is_required: bool,
    /// Further names that a request may give as its host.
    pub hosts: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct SecurityConfig {
    pub tls: Option<Files>,
    pub admins: Vec<String>,
    /// The first administrator's.
    pub admin_password_file: Option<PathBuf>,
    pub allows_anonymous: bool,
}

#[derive(Clone, Debug)]
pub struct TierConfig {
    pub address: Address,
    /// It may ask the cloud's metadata service for keys.
    pub uses_instance_credentials: bool,
    pub restores: bool,
    pub interval: Duration,
}

pub struct Resources {
    /// One for each shard.
    pub cpus: Vec<usize>,
    pub memory_bytes: usize,
    /// The part of it that no shard gets.
    pub process_bytes: usize,
    pub limits: Limits,
}

impl Config {
    pub(super) fn has_listener(&self, is_such: impl Fn(Scheme) -> bool) -> bool {
        self.listeners.iter().any(|listener| is_such(listener.scheme))
    }

    pub(super) fn is_guarded(&self) -> bool {
        self.has_listener(Scheme::authenticates)
    }

    pub(super) fn has_tls(&self) -> bool {
        self.http.is_https || self.has_listener(|it| it.tls.is_some())
    }

    /// Checks the configuration, and divides the machine among the shards.
    pub(super) fn resources(&self) -> Result<Resources, ServerError> {
        let refuse = |reason: String| Err(ServerError::Config(reason));
        let allowed = cpus::allowed();
        let cpus = self.cpus.clone().unwrap_or_else(|| cgroup::default_cpus(&allowed));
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
        let cgroup_bytes = cgroup::memory_limit_bytes("/".as_ref());
        let has_handshakes =
            usize::from(self.has_listener(|it| !it.is_plain()) || self.http.is_https);
        let process_bytes = PROCESS_BYTES
            + has_handshakes * HANDSHAKE_BYTES
            + self.tier.as_ref().map_or(0, |_| TIER_BYTES)
            + self.peers.as_ref().map_or(0, |_| PEERS_BYTES);
        let memory_bytes =
            choose_memory(self.memory_bytes, process_bytes, shards, machine_bytes, cgroup_bytes)
                .map_err(ServerError::Config)?;
        let own_descriptors = PROCESS_DESCRIPTORS
            + 2 * self.listeners.len()
            + has_handshakes * (handshake::MAX_PENDING + handshake::MAX_DELAYED)
            + self.tier.as_ref().map_or(0, |_| TIER_DESCRIPTORS)
            + self.peers.as_ref().map_or(0, |_| port::MAX_PENDING + shards * PEER_DESCRIPTORS);
        let descriptors = (raise_descriptor_limit().saturating_sub(own_descriptors) / shards)
            .saturating_sub(SHARD_DESCRIPTORS);
        let limits = Limits {
            shards,
            max_idle: self.connections_max_idle,
            code_bytes: Some(CODE_BYTES),
            ..Limits::new((memory_bytes - process_bytes) / shards, descriptors)
        };
        let limits = self
            .tier
            .as_ref()
            .map_or(limits, |it| Limits { backup_interval: it.interval, ..limits.with_tier() });
        let limits =
            if self.has_listener(|it| it.tls.is_some()) { limits.with_tls() } else { limits };
        let limits = if self.peers.is_some() { limits.with_peers() } else { limits };
        if limits.connections == 0 {
            return refuse(format!(
                "the limit on open files is too low for {shards} shard(s); raise it with ulimit -n"
            ));
        }
        Ok(Resources { cpus, memory_bytes, process_bytes, limits })
    }

    /// The names by which HTTP may be asked for, given those that are advertised.
    pub(super) fn http_hosts(&self, advertised: &[(String, u16)]) -> Vec<String> {
        let given = advertised.iter().map(|(host, _)| host).chain(&self.http.hosts);
        given.cloned().chain(machine_name()).map(|name| name.to_lowercase()).collect()
    }
}

impl Listener {
    /// The host and port that clients are told to use, given the address that was bound.
    pub(super) fn advertised(&self, bound: SocketAddr) -> Result<(String, u16), ServerError> {
        advertised(&self.advertise, bound, "--advertise")
    }
}

impl PeerConfig {
    pub(super) fn advertised(&self, bound: SocketAddr) -> Result<(String, u16), ServerError> {
        advertised(&self.advertise, bound, "--peer-advertise")
    }
}

fn advertised(
    given: &Option<(String, u16)>,
    bound: SocketAddr,
    flag: &str,
) -> Result<(String, u16), ServerError> {
    match given {
        Some(address) => Ok(address.clone()),
        None if !bound.ip().to_canonical().is_unspecified() => {
            Ok((bound.ip().to_string(), bound.port()))
        }
        None => machine_name().map(|name| (name, bound.port())).ok_or_else(|| {
            ServerError::Config(format!("this machine has no name to give out; set {flag}"))
        }),
    }
}

fn machine_name() -> Option<String> {
    nix::unistd::gethostname().ok()?.into_string().ok().filter(|name| !name.is_empty())
}

/// The default exceeds a quarter of what there is only where the shards cannot run on less.
fn choose_memory(
    asked_bytes: Option<u64>,
    process_bytes: usize,
    shards: usize,
    machine_bytes: usize,
    cgroup_bytes: Option<usize>,
) -> Result<usize, String> {
    let (max_bytes, owner) = match cgroup_bytes {
        Some(bytes) if bytes < machine_bytes => (bytes, "cgroup"),
        _ => (machine_bytes, "machine"),
    };
    let min_bytes = process_bytes + shards * MIN_SHARD_BYTES;
    let default_bytes = (shards * DEFAULT_SHARD_BYTES).min(max_bytes / 4).max(min_bytes);
    let memory_bytes = asked_bytes.map_or(default_bytes, |bytes| bytes as usize);
    let [min, max] = [min_bytes, max_bytes].map(|bytes| format_bytes(bytes as u64));
    if min_bytes > max_bytes {
        Err(format!(
            "{shards} shard(s) need {min} of memory, but the {owner} has {max}; give it more, or choose fewer --cpus"
        ))
    } else if !(min_bytes..=max_bytes).contains(&memory_bytes) {
        Err(format!(
            "--memory must be at least {min} for {shards} shard(s), and at most the {owner}'s {max}"
        ))
    } else {
        Ok(memory_bytes)
    }
}

/// Raises the soft limit on open files as far as is allowed, and returns it.
fn raise_descriptor_limit() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_memory_is_at_most_a_quarter_of_the_machines_and_of_the_cgroups() {
        let default_mib = |machine_mib, cgroup_mib: Option<usize>| {
            choose_memory(
                None,
                PROCESS_BYTES,
                2,
                machine_mib * MIB,
                cgroup_mib.map(|mib| mib * MIB),
            )
            .unwrap()
                / MIB
        };
        assert_eq!(default_mib(8192, None), 512);
        assert_eq!(default_mib(8192, Some(400)), 100);
        assert_eq!(default_mib(1024, Some(8192)), 256);
        assert_eq!(default_mib(8192, Some(64)), 40, "two shards need this much");
    }

    #[test]
    fn more_memory_than_the_cgroup_allows_is_refused() {
        let choose = |asked, shards| {
            choose_memory(asked, PROCESS_BYTES, shards, 8192 * MIB, Some(128 * MIB))
        };
        assert_eq!(choose(Some(128 << 20), 1), Ok(128 * MIB));
        assert!(choose(Some(129 << 20), 1).unwrap_err().contains("at most the cgroup's"));
        assert!(choose(None, 8).unwrap_err().contains("fewer --cpus"));
    }
}
