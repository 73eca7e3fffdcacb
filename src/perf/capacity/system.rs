//! Finds out what the system allows. What cannot be read is left out, and raises no warning.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::resource::{RLIM_INFINITY, Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::{SysconfVar, sysconf};

use super::scratch::Scratch;
use crate::base::cpus;
use crate::io::{Backend, DriverChoice};
use crate::perf::host;
use crate::server::cgroup;

#[derive(Debug, Default)]
pub struct Facts {
    /// What a broker would use, or why it would not start. `None` if that could not be tried.
    pub backend: Option<Result<Backend, String>>,
    pub mount_options: String,
    pub cpu_count: usize,
    /// The cgroup's share of CPU time, in cores.
    pub cpu_quota_cores: Option<f64>,
    pub memory_limit_bytes: Option<u64>,
    /// The hard limit, to which a broker raises its own.
    pub open_file_limit: Option<u64>,
    pub file_size_limit_bytes: Option<u64>,
    pub listen_backlog_limit: Option<u64>,
    pub is_debug_build: bool,
    /// What others took of the CPUs, which is known only after the test.
    pub other_load_cores: Option<f64>,
}

pub fn inspect(scratch: &Scratch, shards: usize) -> Facts {
    let cpus = cpus::allowed();
    let file_size_limit_bytes = getrlimit(Resource::RLIMIT_FSIZE)
        .ok()
        .map(|(soft, _)| soft)
        .filter(|&bytes| bytes != RLIM_INFINITY);
    // The brokers that the test starts inherit the environment.
    let choose = || {
        Backend::choose(DriverChoice::from_environment()?, scratch.path(), shards)
            .map_err(|error| error.to_string())
    };
    Facts {
        open_file_limit: host::raise_open_file_limit(),
        // Choosing writes a block, and writing past that limit would kill the process.
        backend: file_size_limit_bytes.is_none_or(|it| it >= scratch.space_bytes).then(choose),
        mount_options: host::mount(scratch.path()).map(|[.., options]| options).unwrap_or_default(),
        cpu_count: cpus.len(),
        cpu_quota_cores: cgroup::cpu_quota_cores("/".as_ref()),
        memory_limit_bytes: cgroup::memory_limit_bytes("/".as_ref()).map(|it| it as u64),
        file_size_limit_bytes,
        listen_backlog_limit: host::read("/proc/sys/net/core/somaxconn")
            .and_then(|s| s.parse().ok()),
        is_debug_build: cfg!(debug_assertions),
        other_load_cores: None,
    }
}

/// Runs `work`, and gives the cores that others used meanwhile, if it ran long enough to tell.
/// Whatever `work` starts, it has to reap.
pub fn watch_others<T>(cpus: &[usize], work: impl FnOnce() -> T) -> (T, Option<f64>) {
    let (since, before_s) = (Instant::now(), others_time_s(cpus, &[]));
    let outcome = work();
    (outcome, cores_used(since, before_s, others_time_s(cpus, &[])))
}

/// What all but the test and the brokers under test had used of some CPUs at one time.
pub struct OtherLoad {
    cpus: Vec<usize>,
    broker_pids: Vec<u32>,
    since: Instant,
    time_s: Option<f64>,
}

impl OtherLoad {
    /// Without the brokers' processes it reads nothing: they may be on this machine nonetheless,
    /// and if they are not, other load matters only by making the generator late.
    pub fn read(cpus: &[usize], broker_pids: Vec<u32>) -> Self {
        let time_s = others_time_s(cpus, &broker_pids).filter(|_| !broker_pids.is_empty());
        Self { cpus: cpus.into(), broker_pids, since: Instant::now(), time_s }
    }

    pub fn cores_since(&self) -> Option<f64> {
        cores_used(self.since, self.time_s, others_time_s(&self.cpus, &self.broker_pids))
    }
}

fn cores_used(since: Instant, before_s: Option<f64>, after_s: Option<f64>) -> Option<f64> {
    let time = Some(since.elapsed()).filter(|&time| time >= Duration::from_secs(1))?;
    Some((after_s? - before_s?).max(0.0) / time.as_secs_f64())
}

/// The user time of all but this process, its reaped children and `pids`, and what a hypervisor
/// stole. Kernel time is left out, because much of what is done for the test is charged to nobody.
fn others_time_s(cpus: &[usize], pids: &[u32]) -> Option<f64> {
    const USER_NICE_AND_STEAL: [usize; 3] = [1, 2, 8];
    let user_ticks = |pid| {
        // The command's name comes first, and may itself hold spaces and parentheses.
        let stat = host::read(format!("/proc/{pid}/stat"))?;
        stat.rsplit_once(") ")?.1.split(' ').nth(11)?.parse::<f64>().ok()
    };
    let ticks = cpu_ticks(cpus, &USER_NICE_AND_STEAL)? as f64
        - pids.iter().map(user_ticks).sum::<Option<f64>>()?;
    let user_us = |who| Some(getrusage(who).ok()?.user_time().num_microseconds());
    let own_us = user_us(UsageWho::RUSAGE_SELF)? + user_us(UsageWho::RUSAGE_CHILDREN)?;
    Some(ticks / sysconf(SysconfVar::CLK_TCK).ok()?? as f64 - own_us as f64 / 1e6)
}

/// The sum of some `columns` of `/proc/stat` over some CPUs.
pub fn cpu_ticks(cpus: &[usize], columns: &[usize]) -> Option<u64> {
    let mut ticks = 0;
    for line in host::read("/proc/stat")?.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let cpu = words[0].strip_prefix("cpu").and_then(|number| number.parse().ok());
        if cpu.is_some_and(|cpu| cpus.contains(&cpu)) {
            for &column in columns {
                ticks += words.get(column)?.parse::<u64>().ok()?;
            }
        }
    }
    Some(ticks)
}

/// The size of the file system under `dir`.
pub fn size_bytes(dir: &Path) -> Option<u64> {
    let stats = nix::sys::statvfs::statvfs(dir).ok()?;
    // The blocks that are kept for root are of no use to a broker.
    let kept = stats.blocks_free().saturating_sub(stats.blocks_available());
    let bytes = stats.blocks().saturating_sub(kept).saturating_mul(stats.fragment_size());
    (bytes > 0).then_some(bytes)
}

/// The nominal speed of the interface that has `ip`. Loopback and most virtual ones have none.
pub fn link_bytes_per_s(ip: IpAddr) -> Option<f64> {
    let interface = nix::ifaddrs::getifaddrs().ok()?.find(|interface| {
        interface.address.is_some_and(|address| {
            let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
            v4.or(address.as_sockaddr_in6().map(|it| it.ip().into())) == Some(ip)
        })
    })?;
    let speed = host::read(format!("/sys/class/net/{}/speed", interface.interface_name))?;
    speed.parse().ok().filter(|&megabits| megabits > 0.0).map(|megabits: f64| megabits * 1e6 / 8.0)
}
