//! Finds out what the system allows. What cannot be read is left out, and raises no warning.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::resource::{RLIM_INFINITY, Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::{SysconfVar, sysconf};

use super::scratch::Scratch;
use super::{Error, disk};
use crate::base::cpus;
use crate::io::DirectBuffer;
use crate::perf::host;

#[derive(Debug, Default)]
pub struct Facts {
    /// Why a shard's ring cannot be set up.
    pub uring_error: Option<io::Error>,
    pub refuses_direct_io: bool,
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

pub fn inspect(scratch: &Scratch) -> Result<Facts, Error> {
    let cpus = cpus::allowed();
    let file_size_limit_bytes = getrlimit(Resource::RLIMIT_FSIZE)
        .ok()
        .map(|(soft, _)| soft)
        .filter(|&bytes| bytes != RLIM_INFINITY);
    let memory_limits = [cgroup("", "memory.max"), cgroup("memory", "memory.limit_in_bytes")];
    Ok(Facts {
        open_file_limit: host::raise_open_file_limit(),
        uring_error: disk::ring(&cpus).err(),
        // Writing past that limit would kill the process.
        refuses_direct_io: file_size_limit_bytes.is_none_or(|bytes| bytes >= scratch.space_bytes)
            && refuses_direct_io(&scratch.path().join("direct"))?,
        mount_options: host::mount(scratch.path()).map(|[.., options]| options).unwrap_or_default(),
        cpu_count: cpus.len(),
        cpu_quota_cores: cpu_quota_cores(),
        memory_limit_bytes: memory_limits.iter().flatten().filter_map(|s| s.parse().ok()).min(),
        file_size_limit_bytes,
        listen_backlog_limit: host::read("/proc/sys/net/core/somaxconn")
            .and_then(|s| s.parse().ok()),
        is_debug_build: cfg!(debug_assertions),
        other_load_cores: None,
    })
}

/// Runs `work`, and gives the cores that others used meanwhile, if it ran long enough to tell.
pub fn watch_others<T>(cpus: &[usize], work: impl FnOnce() -> T) -> (T, Option<f64>) {
    let (since, before_s) = (Instant::now(), others_time_s(cpus));
    let outcome = work();
    let used_s = others_time_s(cpus).zip(before_s).map(|(after_s, before_s)| after_s - before_s);
    let time = Some(since.elapsed()).filter(|&time| time >= Duration::from_secs(1));
    (outcome, used_s.zip(time).map(|(used_s, time)| used_s / time.as_secs_f64()))
}

/// The user time of all but this process and its reaped children, and what a hypervisor stole.
/// Kernel time is left out, because much of what is done for the test is charged to nobody.
fn others_time_s(cpus: &[usize]) -> Option<f64> {
    const USER_NICE_AND_STEAL: [usize; 3] = [1, 2, 8];
    let mut ticks = 0;
    for line in host::read("/proc/stat")?.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let cpu = words[0].strip_prefix("cpu").and_then(|number| number.parse().ok());
        if cpu.is_some_and(|cpu| cpus.contains(&cpu)) {
            for column in USER_NICE_AND_STEAL {
                ticks += words.get(column)?.parse::<u64>().ok()?;
            }
        }
    }
    let user_us = |who| Some(getrusage(who).ok()?.user_time().num_microseconds());
    let own_us = user_us(UsageWho::RUSAGE_SELF)? + user_us(UsageWho::RUSAGE_CHILDREN)?;
    Some(ticks as f64 / sysconf(SysconfVar::CLK_TCK).ok()?? as f64 - own_us as f64 / 1e6)
}

/// Asks without a ring, so that the answer is known where io_uring is blocked too.
fn refuses_direct_io(path: &Path) -> Result<bool, Error> {
    let file = File::options().write(true).create_new(true).custom_flags(libc::O_DIRECT).open(path);
    match file.and_then(|file| file.write_all_at(&DirectBuffer::padded(&[0]), 0)) {
        Ok(()) => Ok(false),
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(true),
        Err(error) => Err(Error::disk("write", path)(error)),
    }
}

/// No quota is written `max` in version 2, and `-1` in version 1.
fn cpu_quota_cores() -> Option<f64> {
    let cores = |quota: &str, period: &str| {
        Some(quota.parse::<u64>().ok()? as f64 / period.parse::<u64>().ok()? as f64)
    };
    let (quotas, periods) = (cgroup("cpu", "cpu.cfs_quota_us"), cgroup("cpu", "cpu.cfs_period_us"));
    let old = quotas.iter().zip(&periods).filter_map(|(quota, period)| cores(quota, period));
    let new = cgroup("", "cpu.max").into_iter().filter_map(|line| {
        let (quota, period) = line.split_once(' ')?;
        cores(quota, period)
    });
    old.chain(new).reduce(f64::min)
}

/// A setting of this process's cgroup and of each above it. Version 2 has no name for `controller`.
fn cgroup(controller: &str, setting: &str) -> Vec<String> {
    let groups = host::read("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
    });
    let root = Path::new("/sys/fs/cgroup").join(controller);
    let levels = own.into_iter().flat_map(Path::ancestors);
    levels.filter_map(|level| host::read(root.join(level).join(setting))).collect()
}
