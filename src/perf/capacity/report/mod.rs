//! The result of a test. These types are the JSON that `keelmq capacity --json` prints, so a field
//! keeps its name and meaning, and a new one needs a default.
//!
//! `peak_space_bytes` is the most that the scratch directory held at the end of a probe or a trial.
//! For a running cluster it is reckoned from the messages, as `written_bytes` is.

mod load;
mod spikes;

use std::fmt;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

pub use self::load::{
    Bottleneck, Cause, ColdReads, CpuCosts, Cpus, Doubt, Interval, Level, Limit, Search, Sustained,
    TailReads, Trial,
};
pub use self::spikes::SpikeCause;
pub use super::settings::Goal;
use super::settings::{Settings, Subject};
use crate::perf::report::Host;

/// Raised only when a field changes its meaning or goes away.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format_version: u32,
    pub keelmq_version: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub hostname: Option<String>,
    /// Absent for a running cluster.
    pub dir: Option<String>,
    pub settings: Choices,
    /// The machine that the command ran on.
    pub host: Host,
    /// The size of the file system under `dir`.
    pub disk_size_bytes: Option<u64>,
    /// Absent for a single broker of the test's own.
    pub cluster: Option<ClusterFacts>,
    /// `io_uring` or `epoll`, for the probes and the brokers alike. Absent if none could run.
    pub driver: Option<String>,
    /// `direct` or `buffered`, likewise.
    pub file_io: Option<String>,
    /// The highest of the searches' rates.
    pub max_rate_per_s: Option<u64>,
    /// Absent if the test did not finish.
    pub verdict: Option<Verdict>,
    pub inconclusive: Option<Doubt>,
    /// Absent unless a rate was required.
    pub acceptance: Option<Acceptance>,
    /// Why the test stopped early. The rest is what it had measured by then.
    pub error: Option<String>,
    pub warnings: Vec<Warning>,
    pub peak_space_bytes: u64,
    pub disk: Vec<Probe>,
    #[serde(default)]
    pub disk_reads: Vec<ReadProbe>,
    pub searches: Vec<Search>,
    pub sustained: Option<Sustained>,
    /// The best search again, with one node down.
    pub node_down: Option<Search>,
}

impl Report {
    pub fn begin(settings: &Settings, space_bytes: u64, host: Host) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            keelmq_version: env!("CARGO_PKG_VERSION").into(),
            started_at: format!("{:.0}", jiff::Timestamp::now()),
            hostname: hostname(),
            dir: match &settings.subject {
                Subject::Own { dir, .. } => Some(dir.display().to_string()),
                Subject::Running { .. } => None,
            },
            settings: Choices {
                goal: settings.goal,
                shards: settings.shard_counts.clone(),
                trial_s: settings.trial.as_secs_f64(),
                duration_s: settings.sustain.map(|duration| duration.as_secs_f64()),
                space_bytes,
            },
            host,
            disk_size_bytes: None,
            cluster: None,
            verdict: None,
            inconclusive: None,
            disk_reads: Vec::new(),
            node_down: None,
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
    pub fn best(&self) -> Option<&Search> {
        self.searches.iter().rev().max_by_key(|search| search.max_rate_per_s)
    }

    /// Why the highest rate is only a lower bound. More shards than the best search's might have
    /// carried more, but for what was in doubt about theirs.
    pub fn doubt_of_rate(&self) -> Option<&Doubt> {
        let best = self.best()?;
        let larger = self.searches.iter().filter(|search| search.shards > best.shards);
        [best].into_iter().chain(larger).find_map(|search| search.inconclusive.as_ref())
    }

    /// Every search, that with a node down last.
    pub fn all_searches(&self) -> impl Iterator<Item = &Search> {
        self.searches.iter().chain(&self.node_down)
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        let intervals = self.sustained.iter().flat_map(|run| &run.intervals);
        self.all_searches().flat_map(|it| &it.trials).chain(intervals.map(|it| &it.trial))
    }

    /// How many copies of each message were written during a search.
    pub fn copies(&self, search: &Search) -> f64 {
        self.cluster.as_ref().map_or(1.0, |cluster| {
            let up = f64::from(cluster.nodes) - search.nodes_down.len() as f64;
            f64::from(cluster.replicas).min(up).max(1.0)
        })
    }

    pub fn has_warning(&self, code: &str) -> bool {
        self.warnings.iter().any(|warning| warning.code == code)
    }
}

pub fn hostname() -> Option<String> {
    nix::unistd::gethostname().ok()?.into_string().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Conclusive,
    /// The generator or other load decided the result, so a rate is only a lower bound.
    Inconclusive,
}

impl Verdict {
    pub fn of(doubt: Option<&Doubt>) -> Self {
        if doubt.is_some() { Self::Inconclusive } else { Self::Conclusive }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterFacts {
    /// Whether the test started it, on loopback.
    pub spawned: bool,
    /// Whether the generator ran on the machine of a node.
    pub on_this_machine: bool,
    pub address: Option<String>,
    /// Such as `sasl_ssl, SCRAM-SHA-256`.
    pub security: Option<String>,
    /// Those that are down included.
    pub nodes: u32,
    pub replicas: u16,
    /// The nominal speed, each way, of the interface by which the generator reached it.
    pub generator_link_bytes_per_s: Option<f64>,
}

/// The settings, with every default filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choices {
    #[serde(flatten)]
    pub goal: Goal,
    pub shards: Vec<usize>,
    pub trial_s: f64,
    pub duration_s: Option<f64>,
    pub space_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub passed: bool,
    /// The rate was missed, but the server may not be to blame.
    #[serde(default)]
    pub inconclusive: bool,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Warning {
    /// A stable code for programs. The sentences may be reworded.
    pub code: String,
    pub message: String,
    pub remedy: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.remedy)
    }
}

/// Commits, one after another, of `depth` writes of `block_bytes` and a sync.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    pub fn commit_bytes(&self) -> u64 {
        self.block_bytes.saturating_mul(self.depth.into())
    }
}

/// The most bytes a second that any probe made durable.
pub fn bandwidth(probes: &[Probe]) -> f64 {
    probes.iter().map(|probe| probe.bytes_per_s).fold(0.0, f64::max)
}

/// Reads of `block_bytes`, with `depth` of them always in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadProbe {
    pub pattern: Pattern,
    pub block_bytes: u64,
    pub depth: u32,
    pub reads: u64,
    pub reads_per_s: f64,
    pub bytes_per_s: f64,
    pub latency: Percentiles,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    Sequential,
    Random,
}

/// The most bytes a second that any probe read.
pub fn read_bandwidth(probes: &[ReadProbe]) -> Option<f64> {
    probes.iter().map(|probe| probe.bytes_per_s).reduce(f64::max)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50_us: u64,
    pub p99_us: u64,
    pub max_us: u64,
}

impl Percentiles {
    pub fn of(histogram: &Histogram<u64>) -> Self {
        let at = |percentile| histogram.value_at_percentile(percentile);
        Self { p50_us: at(50.0), p99_us: at(99.0), max_us: histogram.max() }
    }
}
