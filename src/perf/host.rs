//! What Linux says about the machine and about a process on it. Anything that cannot be read is
//! left out: a report without the disk's model is still a report.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, sysconf};
use serde::{Deserialize, Serialize};

use crate::io::device;

use crate::io::Driver;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub kernel: Option<String>,
    pub cpu_model: Option<String>,
    pub cpu_count: Option<u64>,
    pub cpu_governor: Option<String>,
    pub memory_bytes: Option<u64>,
    /// Where the broker's data lay, when that is known.
    pub disk: Option<Disk>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub device: String,
    pub filesystem: String,
    pub model: Option<String>,
    pub write_cache: Option<String>,
}

/// Describes this machine and, if given one, the disk under `data_dir`.
pub fn describe(data_dir: Option<&Path>) -> Host {
    Host {
        kernel: read("/proc/sys/kernel/osrelease"),
        cpu_model: field("/proc/cpuinfo", "model name"),
        cpu_count: constant(SysconfVar::_NPROCESSORS_ONLN),
        cpu_governor: read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        memory_bytes: kib_field("/proc/meminfo", "MemTotal"),
        disk: data_dir.and_then(disk),
    }
}

/// The device, the file system and the options of the mount that holds `dir`.
pub fn mount(dir: &Path) -> Option<[String; 3]> {
    let dir = dir.canonicalize().ok()?;
    let mounts = read("/proc/self/mounts")?;
    // Of the mounts above the directory the deepest holds it, and of equals the latest.
    let (_, fields) = mounts
        .lines()
        .filter_map(|line| {
            let mut words = line.split(' ');
            let (device, mount_point) = (words.next()?, words.next()?.replace("\\040", " "));
            Some((mount_point, [device, words.next()?, words.next()?]))
        })
        .filter(|(mount_point, _)| dir.starts_with(mount_point))
        .max_by_key(|(mount_point, _)| mount_point.len())?;
    Some(fields.map(str::to_owned))
}

fn disk(dir: &Path) -> Option<Disk> {
    let [device, filesystem, _] = mount(dir)?;
    let model = device::attribute(dir, "device/model");
    Some(Disk {
        device,
        filesystem,
        model,
        write_cache: device::attribute(dir, "queue/write_cache"),
    })
}

/// How many discards the device under `dir` has completed.
pub fn discards(dir: &Path) -> Option<u64> {
    device::attribute(dir, "stat")?.split_whitespace().nth(11)?.parse().ok()
}

/// User and system time that all threads of a process have used, io_uring's workers and the disk
/// threads included.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    let stat = read(format!("/proc/{pid}/stat"))?;
    // The command's name comes first, and may itself hold spaces and parentheses.
    let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
    let ticks = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()?;
    Some(Duration::from_micros(ticks * 1_000_000 / constant(SysconfVar::CLK_TCK)?))
}

/// The CPU time of the calling thread.
pub fn thread_cpu() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

/// What a process has had read from storage since it started, past the page cache or into it.
pub fn disk_read_bytes(pid: u32) -> Option<u64> {
    field(&format!("/proc/{pid}/io"), "read_bytes")?.parse().ok()
}

/// The most memory that a process has had resident since it started.
pub fn peak_rss_bytes(pid: u32) -> Option<u64> {
    kib_field(&format!("/proc/{pid}/status"), "VmHWM")
}

/// The sum of a figure over some processes, unless there are none or one of them lacks it.
pub fn total(pids: &[u32], figure: fn(u32) -> Option<u64>) -> Option<u64> {
    pids.first().and_then(|_| pids.iter().copied().map(figure).sum())
}

/// The CPUs that any of some processes may run on, in order.
pub fn cpus_of(pids: &[u32]) -> Vec<usize> {
    let cpus: BTreeSet<_> = pids.iter().copied().filter_map(allowed_cpus).flatten().collect();
    cpus.into_iter().collect()
}

/// The CPUs that a process's main thread may run on.
fn allowed_cpus(pid: u32) -> Option<Vec<usize>> {
    crate::base::cpus::parse_list(&field(&format!("/proc/{pid}/status"), "Cpus_allowed_list")?).ok()
}

/// The driver that a running keelmq uses. Any other program has none.
pub fn driver_of(pid: u32) -> Option<&'static str> {
    let entries = |name| {
        let entries = std::fs::read_dir(format!("/proc/{pid}/{name}")).ok()?;
        Some(entries.flatten().map(|entry| entry.path()))
    };
    entries("task")?.find(|task| read(task.join("comm")).is_some_and(|name| name == "shard-0"))?;
    let is_ring = |target: std::path::PathBuf| target == Path::new("anon_inode:[io_uring]");
    let has_ring = entries("fd")?.any(|fd| fd.read_link().is_ok_and(is_ring));
    Some(if has_ring { Driver::Uring } else { Driver::Epoll }.name())
}

/// Space that an ordinary user may still fill on the file system of `dir`.
pub fn free_bytes(dir: &Path) -> std::io::Result<u64> {
    let stats = nix::sys::statvfs::statvfs(dir)?;
    // Some file systems, such as ramfs, report no size.
    let blocks = if stats.blocks() == 0 { u64::MAX } else { stats.blocks_available() };
    Ok(blocks.saturating_mul(stats.fragment_size()))
}

/// Raises the limit on open files as far as it goes, and returns it. A thousand connections
/// exceed the usual soft limit.
pub fn raise_open_file_limit() -> Option<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    Some(setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

fn constant(name: SysconfVar) -> Option<u64> {
    sysconf(name).ok()??.try_into().ok().filter(|&value| value > 0)
}

pub fn read(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = read(path)?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

fn kib_field(path: &str, name: &str) -> Option<u64> {
    Some(field(path, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use nix::time::ClockId;

    use super::*;

    #[test]
    fn cpu_time_agrees_with_the_process_clock() {
        let clock = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap());
        while clock() < Duration::from_millis(100) {}
        let (before, read, after) = (clock(), cpu_time(std::process::id()).unwrap(), clock());
        // User and system time are each rounded down to a tick, and other threads' time may lag.
        assert!(before / 2 <= read && read <= after, "{before:?} {read:?} {after:?}");
    }
}
