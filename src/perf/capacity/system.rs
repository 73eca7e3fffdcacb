//! Finds out what the system allows. What cannot be read is left out, and raises no warning.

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
