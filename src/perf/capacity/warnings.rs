//! What hurts a broker on this system, and what makes a test's figures doubtful. Each warning has
//! a code that lasts, and a remedy.

use super::doubt::is_busy;
use super::report::{Limit, Report, Warning};
use super::system::Facts;
use crate::base::units::format_bytes;
use crate::io::{Backend, Caching, Refusal};
use crate::perf::report::Host;
use crate::perf::report::{grouped, significant};

const LEAST_OPEN_FILES: u64 = 16_384;
const LEAST_LISTEN_BACKLOG: u64 = 1024;
/// A broker gives a shard 256 MiB, if that is at most a quarter of the memory.
const LEAST_MEMORY_PER_CPU_BYTES: u64 = 1 << 30;
/// Cold readers that get less than this share of their bytes from the disk are not cold.
const COLD_SHARE: f64 = 0.5;
const NETWORK_FILESYSTEMS: [&str; 7] = ["nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "virtiofs"];

#[derive(Default)]
struct Warnings(Vec<Warning>);

impl Warnings {
    fn add(&mut self, code: &'static str, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Warning { code: code.into(), message: message.into(), remedy: remedy.into() });
    }
}

/// What keeps a broker, or a test that uses `space_bytes`, from running at all.
pub fn blockers(facts: &Facts, space_bytes: u64) -> Vec<Warning> {
    let mut found = Warnings::default();
    if let Some(Err(reason)) = &facts.backend {
        found.add(
            "no_driver",
            reason,
            "without KEELMQ_IO, the broker takes what the system allows",
        );
    }
    if let Some(bytes) = facts.file_size_limit_bytes.filter(|&bytes| bytes < space_bytes) {
        let message = format!("files may not grow beyond {}", format_bytes(bytes));
        found.add("file_size_limit", message, "lift the limit with `ulimit -f unlimited`");
    }
    found.0
}

/// What would hurt a broker in production.
pub fn of_system(facts: &Facts, host: &Host) -> Vec<Warning> {
    let mut found = Warnings::default();
    if let Some(Ok(backend)) = &facts.backend {
        check_backend(backend, &mut found);
    }
    check_disk(facts, host, &mut found);
    if let Some(governor) = host.cpu_governor.as_ref().filter(|name| *name != "performance") {
        let message = format!("the CPU governor is {governor}, so an idle core answers slowly");
        found.add("cpu_governor", message, "run `cpupower frequency-set -g performance`");
    }
    let cpus = facts.cpu_count;
    if let Some(cores) = facts.cpu_quota_cores.filter(|&cores| cores < cpus as f64) {
        let cores = significant(cores);
        let message = format!("the cgroup pauses the process beyond {cores} of its {cpus} CPUs");
        found.add("cpu_quota", message, "give it whole CPUs with a cpuset, and no quota");
    }
    let memory_bytes = [facts.memory_limit_bytes, host.memory_bytes].into_iter().flatten().min();
    if let Some(bytes) = memory_bytes.filter(|&b| b < LEAST_MEMORY_PER_CPU_BYTES * cpus as u64) {
        let message = format!("{} of memory is little for {cpus} shard(s)", format_bytes(bytes));
        found.add("low_memory", message, "allow 1 GiB a shard, or size it with `serve --memory`");
    }
    if let Some(limit) = facts.open_file_limit.filter(|&limit| limit < LEAST_OPEN_FILES) {
        let message =
            format!("connections and logs may have only {} files open", grouped(limit as f64));
        let remedy = format!("raise `ulimit -Hn`, or LimitNOFILE, to {LEAST_OPEN_FILES} or more");
        found.add("open_file_limit", message, remedy);
    }
    if let Some(limit) = facts.listen_backlog_limit.filter(|&limit| limit < LEAST_LISTEN_BACKLOG) {
        let message = format!("only {limit} connections may wait to be accepted");
        found.add("listen_backlog", message, "set the sysctl net.core.somaxconn to 4096");
    }
    found.0
}

fn check_backend(backend: &Backend, found: &mut Warnings) {
    if let Some(Refusal { cause, remedy }) = &backend.refusal {
        let message = format!("the broker uses epoll instead of io_uring, because {cause}");
        found.add("io_uring_blocked", message, remedy);
    }
    if backend.caching == Caching::Buffered {
        let message = "the file system refuses O_DIRECT, so the broker uses buffered I/O";
        found.add(
            "no_direct_io",
            message,
            "name a directory on one that takes it, such as ext4 or XFS",
        );
    }
}

fn check_disk(facts: &Facts, host: &Host, found: &mut Warnings) {
    let Some(disk) = &host.disk else { return };
    let filesystem = disk.filesystem.as_str();
    if ["tmpfs", "ramfs"].contains(&filesystem) {
        let message = format!("{filesystem} lies in memory, where a sync makes nothing durable");
        found.add("memory_filesystem", message, "name a directory on a disk");
    }
    if NETWORK_FILESYSTEMS.contains(&filesystem) || filesystem.starts_with("fuse") {
        let message =
            format!("on {filesystem} a sync is a round trip, and only as safe as its server");
        found.add("remote_filesystem", message, "use ext4 or XFS on a block device");
    }
    if has_option(facts, &["nobarrier", "barrier=0", "volatile", "fsync=volatile"]) {
        let message = "the file system is mounted so that a sync does not flush the disk's cache";
        found.add("no_barriers", message, "mount it without nobarrier or volatile");
    }
    if disk.write_cache.as_deref() == Some("write back") {
        found.add(
            "volatile_write_cache",
            "the disk has a volatile write cache, so every sync waits for a flush, and data is \
             safe only if the device obeys it",
            "prefer a drive with power-loss protection",
        );
    }
}

fn has_option(facts: &Facts, names: &[&str]) -> bool {
    facts.mount_options.split(',').any(|option| names.contains(&option))
}

/// Reasons to read this test's figures with care.
pub fn of_test(report: &Report, facts: &Facts) -> Vec<Warning> {
    let mut found = Warnings::default();
    for search in &report.searches {
        let with = format!("with {} shard(s)", search.shards);
        if search.cpus.are_shared() {
            let message = format!("{with}, the generator shared the shards' CPUs");
            found.add("shared_cpus", message, "expect more when clients run elsewhere");
        }
        if search.bottleneck.as_ref().is_some_and(|limit| limit.kind == Limit::Generator) {
            let message =
                format!("{with}, the generator was the limit, so the broker may carry more");
            found.add("generator_limit", message, "leave it more idle CPUs, or raise --batch");
        }
    }
    check_mix(report, &mut found);
    let mut trials = report.searches.iter().flat_map(|search| &search.trials);
    if trials.any(|trial| trial.passed && trial.duration_s < report.settings.trial_s / 2.0) {
        let space = format_bytes(report.settings.space_bytes);
        found.add(
            "short_trials",
            format!("trials were cut short to fit in {space}"),
            "raise --space",
        );
    }
    if report.settings.duration_s.is_some() && report.sustained.is_none() && report.error.is_none()
    {
        let message = "the sustained run was left out, because the search missed the goal";
        found.add("sustained_run_skipped", message, "relax --p99 or --require-rate");
    }
    if report.sustained.is_some()
        && has_option(facts, &["discard", "discard=async", "discard=sync"])
    {
        found.add(
            "online_discard",
            "the file system discards deleted blocks, which keeps an SSD fresher than a full one",
            "raise --space towards the size of the disk",
        );
    }
    if let Some(cores) = facts.other_load_cores.filter(|&it| is_busy(it, facts.cpu_count)) {
        let message = format!("other programs or the hypervisor took {cores:.1} of the CPUs");
        found.add("busy_machine", message, "test again when the machine is idle");
    }
    if facts.is_debug_build {
        found.add("debug_build", "this is a debug build", "measure with `cargo build --release`");
    }
    found.0
}

fn check_mix(report: &Report, found: &mut Warnings) {
    if report.cluster.as_ref().is_some_and(|cluster| cluster.spawned) {
        let message =
            "the nodes shared this machine's CPUs and disk, and had no network between them";
        found.add("shared_machine", message, "measure a real cluster with --broker");
    }
    if let Some(node) = report.searches.iter().find_map(|search| search.nodes_down.first()) {
        let message = format!("node {node} was down, so the rate is not the whole cluster's");
        found.add("node_down", message, "start it, and test again");
    }
    let goal = &report.settings.goal;
    let disk_share = report.best().filter(|_| goal.cold_readers > 0).and_then(|best| {
        let bytes = f64::from(goal.cold_readers) * goal.stored_bytes();
        best.at_best(|trial| Some(trial.disk_read_bytes_per_s? / (trial.achieved_per_s * bytes)))
    });
    if let Some(share) = disk_share.filter(|&share| share < COLD_SHARE) {
        let message = format!("the cold readers got only {:.0}% from the disk", share * 100.0);
        found.add("warm_backlog", message, "raise --backlog above the brokers' memory");
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{report, sustained};
    use super::super::report::ClusterFacts;
    use super::*;
    use crate::io::Driver;

    type Change = fn(&mut Facts, &mut Report);

    fn warnings(change: impl Fn(&mut Facts, &mut Report)) -> Vec<Warning> {
        let (mut facts, mut report) = (Facts { cpu_count: 4, ..Facts::default() }, report());
        change(&mut facts, &mut report);
        [blockers(&facts, 1 << 30), of_system(&facts, &report.host), of_test(&report, &facts)]
            .concat()
    }

    fn epoll(facts: &mut Facts, caching: Caching, cause: Option<&str>) {
        let refusal = cause.map(|it| Refusal { cause: it.into(), remedy: String::new() });
        facts.backend = Some(Ok(Backend {
            driver: Driver::Epoll,
            caching,
            has_durable_writes: false,
            refusal,
        }));
    }

    fn disk(report: &mut Report) -> &mut crate::perf::report::Disk {
        report.host.disk.as_mut().unwrap()
    }

    #[test]
    fn a_sound_server_gets_no_warning() {
        let found = warnings(|facts, _| {
            facts.mount_options = "rw,barrier=1,discard".into();
            facts.cpu_quota_cores = Some(4.0);
            facts.other_load_cores = Some(0.1);
            facts.memory_limit_bytes = Some(4 << 30);
            facts.open_file_limit = Some(524_288);
            facts.listen_backlog_limit = Some(4096);
        });
        assert!(found.is_empty(), "{found:?}");
    }

    #[test]
    fn each_fault_raises_its_own_warning_and_no_other() {
        let faults: [(&str, Change); 23] = [
            ("no_driver", |f, _| f.backend = Some(Err("it is blocked".into()))),
            ("io_uring_blocked", |f, _| epoll(f, Caching::Direct, Some("it is blocked"))),
            ("no_direct_io", |f, _| epoll(f, Caching::Buffered, None)),
            ("file_size_limit", |f, _| f.file_size_limit_bytes = Some(1 << 20)),
            ("memory_filesystem", |_, r| disk(r).filesystem = "tmpfs".into()),
            ("remote_filesystem", |_, r| disk(r).filesystem = "fuse.sshfs".into()),
            ("no_barriers", |f, _| f.mount_options = "rw,nobarrier".into()),
            ("volatile_write_cache", |_, r| disk(r).write_cache = Some("write back".into())),
            ("cpu_governor", |_, r| r.host.cpu_governor = Some("powersave".into())),
            ("cpu_quota", |f, _| f.cpu_quota_cores = Some(1.5)),
            ("low_memory", |f, _| f.memory_limit_bytes = Some(1 << 30)),
            ("open_file_limit", |f, _| f.open_file_limit = Some(4096)),
            ("listen_backlog", |f, _| f.listen_backlog_limit = Some(128)),
            ("shared_cpus", |_, r| r.searches[0].cpus.generator = vec![0]),
            ("generator_limit", |_, r| {
                r.searches[0].bottleneck.as_mut().unwrap().kind = Limit::Generator;
            }),
            ("short_trials", |_, r| r.settings.trial_s = 10.0),
            ("sustained_run_skipped", |_, r| r.settings.duration_s = Some(60.0)),
            ("online_discard", |f, r| {
                (f.mount_options, r.sustained) = ("discard".into(), Some(sustained(1, 1)));
            }),
            ("shared_machine", |_, r| {
                r.cluster = Some(ClusterFacts { spawned: true, ..ClusterFacts::default() });
            }),
            ("node_down", |_, r| r.searches[0].nodes_down = vec![2]),
            ("warm_backlog", |_, r| {
                r.settings.goal.cold_readers = 1;
                r.searches[0].trials[1].disk_read_bytes_per_s = Some(1e6);
            }),
            ("busy_machine", |f, _| f.other_load_cores = Some(0.5)),
            ("debug_build", |f, _| f.is_debug_build = true),
        ];
        for (code, fault) in faults {
            assert_eq!(warnings(fault).into_iter().map(|w| w.code).collect::<Vec<_>>(), [code]);
        }
    }
}
