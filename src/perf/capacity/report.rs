//! The result of a test. These types are the JSON that `keelmq capacity --json` prints, so a field
//! keeps its name and meaning.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::Settings;
pub use super::settings::Goal;
use crate::perf::report::Host;

/// Raised only when a field changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub format_version: u32,
    pub keelmq_version: &'static str,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub dir: String,
    pub settings: Choices,
    pub host: Host,
    /// `io_uring` or `epoll`, for the probes and the brokers alike. Absent if none could run.
    pub driver: Option<&'static str>,
    /// `direct` or `buffered`, likewise.
    pub file_io: Option<&'static str>,
    /// The highest of the searches' rates.
    pub max_rate_per_s: Option<u64>,
    /// Absent unless a rate was required.
    pub acceptance: Option<Acceptance>,
    /// Why the test stopped early. The rest is what it had measured by then.
    pub error: Option<String>,
    pub warnings: Vec<Warning>,
    pub peak_space_bytes: u64,
    pub disk: Vec<Probe>,
    pub searches: Vec<Search>,
    pub sustained: Option<Sustained>,
}

impl Report {
    pub(super) fn begin(settings: &Settings, space_bytes: u64, host: Host) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            keelmq_version: env!("CARGO_PKG_VERSION"),
            started_at: format!("{:.0}", jiff::Timestamp::now()),
            dir: settings.dir.display().to_string(),
            settings: Choices {
                goal: settings.goal,
                shards: settings.shard_counts.clone(),
                trial_s: settings.trial.as_secs_f64(),
                duration_s: settings.sustain.map(|duration| duration.as_secs_f64()),
                space_bytes,
            },
            host,
            driver: None,
            file_io: None,
            max_rate_per_s: None,
            acceptance: None,
            error: None,
            warnings: Vec::new(),
            peak_space_bytes: 0,
            disk: Vec::new(),
            searches: Vec::new(),
            sustained: None,
        }
    }

    /// The search with the highest rate and, of equals, the fewest shards.
    pub(super) fn best(&self) -> Option<&Search> {
        self.searches.iter().rev().max_by_key(|search| search.max_rate_per_s)
    }
}

/// The settings, with every default filled in.
#[derive(Clone, Debug, Serialize)]
pub struct Choices {
    #[serde(flatten)]
    pub goal: Goal,
    pub shards: Vec<usize>,
    pub trial_s: f64,
    pub duration_s: Option<f64>,
    pub space_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Acceptance {
    pub passed: bool,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    /// A stable code for programs. The sentences may be reworded.
    pub code: &'static str,
    pub message: String,
    pub remedy: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.remedy)
    }
}

/// Commits, one after another, of `depth` writes of `block_bytes` and a sync.
#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    pub block_bytes: u64,
    pub depth: u32,
    pub commits: u64,
    pub commits_per_s: f64,
    pub bytes_per_s: f64,
    /// The writes and the sync together.
    pub commit: Percentiles,
    pub sync: Percentiles,
}

impl Probe {
    pub(super) fn commit_bytes(&self) -> u64 {
        self.block_bytes * u64::from(self.depth)
    }
}

/// The most bytes a second that any probe made durable.
pub fn bandwidth(probes: &[Probe]) -> f64 {
    probes.iter().map(|probe| probe.bytes_per_s).fold(0.0, f64::max)
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub p50_us: u64,
    pub p99_us: u64,
    pub max_us: u64,
}

impl Percentiles {
    pub(super) fn of(histogram: &Histogram<u64>) -> Self {
        let at = |percentile| histogram.value_at_percentile(percentile);
        Self { p50_us: at(50.0), p99_us: at(99.0), max_us: histogram.max() }
    }
}

/// The search for the highest rate with one count of shards.
#[derive(Clone, Debug, Serialize)]
pub struct Search {
    pub shards: usize,
    pub cpus: Cpus,
    /// Absent if no rate met the target.
    pub max_rate_per_s: Option<u64>,
    /// The worse of the passing trials' at that rate.
    pub p99_us: Option<u64>,
    /// Absent if no rate failed.
    pub bottleneck: Option<Bottleneck>,
    pub trials: Vec<Trial>,
}

/// One thread ran on each.
#[derive(Clone, Debug, Serialize)]
pub struct Cpus {
    pub shards: Vec<usize>,
    pub generator: Vec<usize>,
}

impl Cpus {
    pub(super) fn are_shared(&self) -> bool {
        self.generator.iter().any(|cpu| self.shards.contains(cpu))
    }
}

/// One rate, offered in an open loop. Latency runs from the intended send time to the ack.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    pub rate_per_s: u64,
    pub duration_s: f64,
    pub passed: bool,
    pub achieved_per_s: f64,
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
    pub max_us: Option<u64>,
    /// What its topic took on disk.
    pub written_bytes: u64,
    /// 1.0 is one core kept busy.
    pub broker_cpu_cores: Option<f64>,
    pub generator_busiest_thread_cpu: f64,
    pub generator_lag_p99_us: Option<u64>,
    pub generator_limited: bool,
}

/// What stopped the lowest rate that failed.
#[derive(Clone, Debug, Serialize)]
pub struct Bottleneck {
    pub kind: Limit,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    DiskBandwidth,
    SyncLatency,
    BrokerCpu,
    Generator,
    SharedCpus,
    LatencySpikes,
}

impl Limit {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::DiskBandwidth => "disk bandwidth",
            Self::SyncLatency => "sync latency",
            Self::BrokerCpu => "broker CPU",
            Self::Generator => "load generator",
            Self::SharedCpus => "shared CPUs",
            Self::LatencySpikes => "latency spikes",
        }
    }
}

/// One rate, held for a long time.
#[derive(Clone, Debug, Serialize)]
pub struct Sustained {
    pub shards: usize,
    pub rate_per_s: u64,
    pub duration_s: f64,
    pub written_bytes: u64,
    pub missed_intervals: usize,
    pub held: bool,
    /// The first and the last tenth of the intervals.
    pub start: Level,
    pub end: Level,
    pub intervals: Vec<Interval>,
}

/// The medians of some intervals.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Level {
    pub achieved_per_s: f64,
    pub p99_us: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Interval {
    /// When it ended, counted from the start of the sustained run.
    pub time_s: f64,
    #[serde(flatten)]
    pub trial: Trial,
}
