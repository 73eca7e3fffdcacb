//! Made-up measurements of a sound server, for the unit tests to vary.

use std::time::Duration;

use super::report::*;
use super::saved::{Saved, SavedFile};
use super::{Settings, Subject, search, verdict};
use crate::perf::report::{Disk, Host};

pub const GOAL: Goal = Goal {
    p99_us: 5000,
    required_rate_per_s: None,
    size_bytes: 1024,
    batch: 16,
    producers: None,
    partitions: None,
    consumers: 0,
    cold_readers: 0,
    backlog_bytes: None,
};

pub fn trial(rate_per_s: u64, achieved_per_s: f64, p99_us: u64) -> Trial {
    let trial = Trial {
        rate_per_s,
        duration_s: 1.5,
        achieved_per_s,
        p50_us: Some(p99_us / 2),
        p99_us: Some(p99_us),
        max_us: Some(p99_us * 2),
        written_bytes: 1 << 30,
        broker_cpu_cores: Some(0.95),
        generator_busiest_thread_cpu: 0.3,
        generator_lag_p99_us: Some(100),
        ..Trial::default()
    };
    Trial { passed: search::passes(&trial, &GOAL), ..trial }
}

pub fn with_readers(trial: Trial, tail_per_s: f64, cold_per_s: f64) -> Trial {
    let tail = TailReads { achieved_per_s: tail_per_s, end_to_end_p99_us: Some(4000) };
    let cold =
        ColdReads { achieved_per_s: cold_per_s, fetch_p99_us: None, generator_cpu_cores: 0.1 };
    Trial { consumers: Some(tail), cold_readers: Some(cold), ..trial }
}

pub fn doubt() -> Doubt {
    Doubt { cause: Cause::OtherLoad, reason: "the machine was busy".into() }
}

/// A report as if it had been read from the file `NAME.json`.
pub fn saved(name: &str, report: Report) -> SavedFile {
    let content = Ok(Saved::Test(report.into()));
    SavedFile { name: name.into(), path: format!("{name}.json").into(), content }
}

/// Its bandwidth is about 400,000 of [`GOAL`]'s messages a second.
pub fn disk() -> Vec<Probe> {
    let probe = |(block_bytes, depth, bytes_per_s, p99_us): (u64, u32, f64, u64)| {
        let commit = Percentiles { p50_us: p99_us / 2, p99_us, max_us: p99_us };
        let commits_per_s = bytes_per_s / block_bytes as f64 / f64::from(depth);
        Probe { block_bytes, depth, commits: 100, commits_per_s, bytes_per_s, commit, sync: commit }
    };
    [(4096, 1, 20e6, 400), (65_536, 1, 200e6, 600), (1 << 20, 16, 420e6, 60_000)].map(probe).into()
}

/// A run on a disk that slows to half after `good` of its intervals.
pub fn sustained(intervals: usize, good: usize) -> Sustained {
    let interval = |at| Interval {
        time_s: 60.0 * (at + 1) as f64,
        trial: match at < good {
            true => trial(160_000, 160_000.0, 2000),
            false => trial(160_000, 80_000.0, 900_000),
        },
    };
    Sustained::of(1, 160_000, (0..intervals).map(interval).collect()).unwrap()
}

/// One shard, which carries 200,000 messages a second.
pub fn report() -> Report {
    let settings = Settings {
        subject: Subject::Own { dir: "/data".into(), program: "keelmq".into(), nodes: 1 },
        replicas: None,
        node_down: None,
        goal: GOAL,
        cpus: vec![0, 1],
        shard_counts: vec![1],
        trial: Duration::from_millis(1500),
        sustain: None,
        space_bytes: None,
    };
    let host = Host {
        kernel: None,
        cpu_model: None,
        cpu_count: Some(2),
        cpu_governor: Some("performance".into()),
        memory_bytes: Some(64 << 30),
        disk: Some(Disk {
            device: "/dev/nvme0n1".into(),
            filesystem: "xfs".into(),
            model: None,
            write_cache: Some("write through".into()),
        }),
    };
    let cpus = Cpus { shards: vec![0], generator: vec![1] };
    let trials = vec![trial(300_000, 220_000.0, 400_000), trial(200_000, 200_000.0, 3000)];
    let (max_rate_per_s, p99_us) = (Some(200_000), Some(3000));
    let mut search = Search { shards: 1, cpus, max_rate_per_s, p99_us, trials, ..<_>::default() };
    let reads = ReadProbe {
        pattern: Pattern::Sequential,
        block_bytes: 1 << 20,
        depth: 4,
        reads: 1000,
        reads_per_s: 950.0,
        bytes_per_s: 1e9,
        latency: Percentiles { p50_us: 4000, p99_us: 6000, max_us: 9000 },
    };
    let report = Report {
        max_rate_per_s,
        verdict: Some(Verdict::Conclusive),
        driver: Some("io_uring".into()),
        file_io: Some("direct".into()),
        disk_size_bytes: Some(4_000_000_000_000),
        disk: disk(),
        disk_reads: vec![reads],
        ..Report::begin(&settings, 1 << 30, host)
    };
    search.bottleneck = Some(verdict::bottleneck(&search.trials[0], &search, &report));
    Report { searches: vec![search], ..report }
}
