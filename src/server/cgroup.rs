//! The limits that control groups, v1 or v2, put on this process's memory and CPU time.
//!
//! Each is the lowest of the process's group and those above it. `root` is `/`, except in tests.
//! Whatever cannot be read is taken to set no limit.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub fn memory_limit_bytes(root: &Path) -> Option<usize> {
    let files = |group: PathBuf| ["memory.max", "memory.limit_in_bytes"].map(|it| group.join(it));
    // Without a limit, v2 says "max" and v1 gives a huge number.
    let files = groups(root, "memory").into_iter().flat_map(files);
    files.filter_map(|file| read(&file)?.trim().parse().ok()).min()
}

/// How many cores' worth of time the process may use.
pub fn cpu_quota_cores(root: &Path) -> Option<f64> {
    let cores = |group: PathBuf| {
        let file = |name| read(&group.join(name));
        let old = || Some(file("cpu.cfs_quota_us")? + " " + &file("cpu.cfs_period_us")?);
        let text = file("cpu.max").or_else(old)?;
        // Without a quota, v2 says "max" and v1 says -1.
        let mut times =
            text.split_whitespace().map(|it| it.parse().ok().filter(|&us: &u64| us > 0));
        Some(times.next()?? as f64 / times.next()?? as f64)
    };
    groups(root, "cpu").into_iter().filter_map(cores).reduce(f64::min)
}

/// For how long the quotas have kept the process from running so far, summed over the CPUs.
pub fn throttled(root: &Path) -> Duration {
    let of_line = |line: &str| match line.split_once(' ')? {
        ("throttled_usec", us) => us.parse().ok().map(Duration::from_micros),
        ("throttled_time", ns) => ns.parse().ok().map(Duration::from_nanos),
        _ => None,
    };
    groups(root, "cpu")
        .iter()
        .filter_map(|it| read(&it.join("cpu.stat"))?.lines().find_map(of_line))
        .sum()
}

/// The CPUs for a shard each, out of those that the affinity mask and the cpuset allow.
pub fn default_cpus(allowed: &[usize]) -> Vec<usize> {
    within_quota(allowed, cpu_quota_cores("/".as_ref()), nix::sched::sched_getcpu().unwrap_or(0))
}

/// More shards than the quota has cores would spend it early in each period, and then all be paused.
/// They start at the CPU where the scheduler has put the process, or all the containers of a host
/// would crowd onto its first CPUs.
fn within_quota(allowed: &[usize], quota_cores: Option<f64>, current: usize) -> Vec<usize> {
    let count = quota_cores.map_or(usize::MAX, |cores| cores.ceil() as usize).min(allowed.len());
    let first = allowed.iter().position(|&cpu| cpu == current).unwrap_or(0);
    allowed[first.min(allowed.len() - count)..][..count].to_vec()
}

/// The directories of the process's group and of those above it, wherever `controller` may be.
fn groups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let [groups, mounts] = ["proc/self/cgroup", "proc/self/mountinfo"]
        .map(|file| read(&root.join(file)).unwrap_or_default());
    let in_mount = |mount| groups_in_mount(root, mount, controller, &groups);
    mounts.lines().filter_map(in_mount).flatten().collect()
}

/// `mount` is a line of `mountinfo`.
fn groups_in_mount(
    root: &Path,
    mount: &str,
    controller: &str,
    groups: &str,
) -> Option<Vec<PathBuf>> {
    let (place, file_system) = mount.split_once(" - ")?;
    let controller = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => "",
        ["cgroup", _, options] if lists(options, controller) => controller,
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller).then_some(group)
    })?;
    // A container often has only its own part of the hierarchy mounted.
    let mut paths = place.split(' ').skip(3).map(unescape);
    let (top, mount_point) = (paths.next()?, paths.next()?);
    let mount_point = root.join(mount_point.trim_start_matches('/'));
    let groups = Path::new(group).strip_prefix(top).ok()?.ancestors();
    Some(groups.map(|group| mount_point.join(group)).collect())
}

fn lists(list: &str, item: &str) -> bool {
    list.split(',').any(|listed| listed == item)
}

fn unescape(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\134", r"\")
}

fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

    fn machine(groups: &str, mounts: &str, files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let proc = [("proc/self/cgroup", groups), ("proc/self/mountinfo", mounts)];
        for (path, text) in proc.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<usize> {
        memory_limit_bytes(machine(groups, mounts, files).path())
    }

    #[test]
    fn the_lowest_cpu_quota_counts_in_either_version() {
        let files = [
            ("cg/a/cpu.max", "150000 100000\n"),
            ("cg/a/b/cpu.max", "max 100000\n"),
            ("cg/a/b/c/cpu.max", "100000 50000\n"),
            ("cg/free/cpu.max", "max 100000\n"),
            ("v1/cpu.cfs_quota_us", "-1\n"),
            ("v1/cpu.cfs_period_us", "100000\n"),
            ("v1/job/cpu.cfs_quota_us", "25000\n"),
            ("v1/job/cpu.cfs_period_us", "100000\n"),
        ];
        let mounts = format!("{V2}31 20 0:27 / /v1 rw - cgroup cgroup rw,cpu,cpuacct\n");
        let quota = |groups| cpu_quota_cores(machine(groups, &mounts, &files).path());
        assert_eq!(quota("0::/a/b/c\n"), Some(1.5));
        assert_eq!(quota("3:cpuset:/\n2:cpu,cpuacct:/job\n0::/\n"), Some(0.25));
        assert_eq!(quota("3:cpuset:/job\n2:cpu,cpuacct:/\n0::/free\n"), None);
    }

    #[test]
    fn the_time_throttled_is_read_in_either_version() {
        let files = [
            ("cg/a/cpu.stat", "usage_usec 9\nnr_throttled 2\nthrottled_usec 7000\n"),
            ("v1/cpu.stat", "nr_periods 3\nthrottled_time 5000000\n"),
        ];
        let mounts = format!("{V2}31 20 0:27 / /v1 rw - cgroup cgroup rw,cpu\n");
        let ms = |groups| throttled(machine(groups, &mounts, &files).path()).as_millis();
        assert_eq!([ms("0::/a/b\n"), ms("2:cpu:/\n0::/\n"), ms("0::/\n")], [7, 5, 0]);
    }

    #[test]
    fn there_is_a_shard_for_each_core_of_the_quota_or_part_of_one() {
        let allowed = [2, 3, 6, 7];
        assert_eq!(within_quota(&allowed, None, 6), allowed);
        assert_eq!(within_quota(&allowed, Some(64.0), 6), allowed);
        assert_eq!(within_quota(&allowed, Some(0.1), 6), [6]);
        assert_eq!(within_quota(&allowed, Some(2.0), 3), [3, 6]);
        assert_eq!(within_quota(&allowed, Some(2.5), 7), [3, 6, 7]);
    }

    #[test]
    fn the_lowest_limit_up_the_hierarchy_counts() {
        let files = [
            ("cg/memory.max", "900\n"),
            ("cg/a/memory.max", "500\n"),
            ("cg/a/b/memory.max", "max\n"),
            ("cg/a/b/c/memory.max", "700\n"),
            ("cg/other/memory.max", "100\n"),
        ];
        assert_eq!(limit("0::/a/b/c\n", V2, &files), Some(500));
        assert_eq!(limit("0::/\n", V2, &files), Some(900));
    }

    #[test]
    fn version_1_is_read_beside_version_2_and_where_only_a_part_is_mounted() {
        let mounts = format!(
            "{V2}31 20 0:27 / /cpu rw - cgroup cgroup rw,cpu\n\
             32 20 0:28 /box\\134x2d1 /my\\040memory rw - cgroup cgroup rw,memory\n"
        );
        let files = [
            ("my memory/memory.limit_in_bytes", "300\n"),
            ("my memory/job/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(limit("5:cpu:/\n4:memory:/box\\x2d1/job\n0::/\n", &mounts, &files), Some(300));
    }

    #[test]
    fn there_is_no_limit_unless_one_can_be_read() {
        assert_eq!(limit("0::/a\n", V2, &[("cg/a/memory.max", "max\n")]), None);
        assert_eq!(limit("0::/a\n", V2, &[]), None);
        assert_eq!(limit("", "nonsense", &[]), None);
    }
}
