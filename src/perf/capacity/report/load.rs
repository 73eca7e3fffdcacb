//! The part of a report that tells of loads: searches, sustained runs, and their trials.

use serde::{Deserialize, Serialize};

/// The search for the highest rate with one count of shards.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    pub shards: usize,
    pub cpus: Cpus,
    #[serde(default)]
    pub nodes_down: Vec<i32>,
    /// Absent if no rate met the target.
    pub max_rate_per_s: Option<u64>,
    /// The worse of the passing trials' at that rate.
    pub p99_us: Option<u64>,
    /// Absent if no rate failed.
    pub bottleneck: Option<Bottleneck>,
    /// Why the rate is only a lower bound.
    pub inconclusive: Option<Doubt>,
    /// At the highest rate. Absent if the brokers' processes are not known.
    pub cpu_costs: Option<CpuCosts>,
    pub trials: Vec<Trial>,
}

impl Search {
    /// The passing trials at the highest rate.
    pub fn best_trials(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|it| it.passed && Some(it.rate_per_s) == self.max_rate_per_s)
    }

    /// The mean of a figure of those trials.
    pub fn at_best(&self, figure: impl Fn(&Trial) -> Option<f64>) -> Option<f64> {
        let figures = Vec::from_iter(self.best_trials().filter_map(figure));
        (!figures.is_empty()).then(|| figures.iter().sum::<f64>() / figures.len() as f64)
    }

    pub fn cpu_us_per_message(&self) -> Option<f64> {
        self.at_best(Trial::cpu_us_per_message)
    }
}

/// Why a result may not be the server's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub cause: Cause,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Generator,
    OtherLoad,
    /// That of a later release.
    #[serde(other)]
    Unknown,
}

/// The brokers' CPU time for each message produced, over all nodes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CpuCosts {
    pub produce_us: f64,
    /// What one consumer adds. Absent if the mix had none.
    pub consumer_us: Option<f64>,
    pub cold_reader_us: Option<f64>,
}

/// One thread ran on each. The shards' are empty if they are on other machines.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cpus {
    pub shards: Vec<usize>,
    pub generator: Vec<usize>,
}

impl Cpus {
    pub fn are_shared(&self) -> bool {
        self.generator.iter().any(|cpu| self.shards.contains(cpu))
    }
}

/// One rate, offered in an open loop. Latency runs from the intended send time to the ack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    pub rate_per_s: u64,
    pub duration_s: f64,
    pub passed: bool,
    pub achieved_per_s: f64,
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
    pub max_us: Option<u64>,
    pub consumers: Option<TailReads>,
    pub cold_readers: Option<ColdReads>,
    /// What its topics took on disk, over all replicas. For a running cluster it is reckoned.
    pub written_bytes: u64,
    pub disk_read_bytes_per_s: Option<f64>,
    /// 1.0 is one core kept busy.
    pub broker_cpu_cores: Option<f64>,
    pub generator_busiest_thread_cpu: f64,
    pub generator_lag_p99_us: Option<u64>,
    pub generator_limited: bool,
    /// What other programs and the hypervisor took meanwhile.
    pub other_load_cores: Option<f64>,
    /// The election or the refusals that spoiled it. It then has no other figures.
    pub disruption: Option<String>,
    #[serde(default)]
    pub spike_causes: Vec<super::SpikeCause>,
}

impl Trial {
    /// The rate of the producers, or of the readers if those were slower.
    pub fn carried_per_s(&self) -> f64 {
        let tail = self.consumers.map(|reads| reads.achieved_per_s);
        let cold = self.cold_readers.map(|reads| reads.achieved_per_s);
        tail.into_iter().chain(cold).fold(self.achieved_per_s, f64::min)
    }

    /// Absent too if the time was too short for the kernel to count any.
    pub fn cpu_us_per_message(&self) -> Option<f64> {
        let cores = self.broker_cpu_cores.filter(|&it| it > 0.0 && self.achieved_per_s > 0.0)?;
        Some(cores * 1e6 / self.achieved_per_s)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TailReads {
    /// The mean over the consumers.
    pub achieved_per_s: f64,
    pub end_to_end_p99_us: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ColdReads {
    /// That of the slowest reader.
    pub achieved_per_s: f64,
    pub fetch_p99_us: Option<u64>,
    pub generator_cpu_cores: f64,
}

/// What stopped the lowest rate that failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bottleneck {
    pub kind: Limit,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    DiskBandwidth,
    DiskReads,
    SyncLatency,
    BrokerCpu,
    Generator,
    SharedCpus,
    LatencySpikes,
    Elections,
    /// A running cluster fell behind, and what its nodes use cannot be seen.
    Cluster,
    /// That of a later release.
    #[serde(other)]
    Unknown,
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::DiskBandwidth => "disk bandwidth",
            Self::SyncLatency => "sync latency",
            Self::BrokerCpu => "broker CPU",
            Self::Generator => "load generator",
            Self::SharedCpus => "shared CPUs",
            Self::LatencySpikes => "latency spikes",
            Self::DiskReads => "disk reads",
            Self::Elections => "elections",
            Self::Cluster => "the cluster",
            Self::Unknown => "unknown",
        }
    }
}

/// One rate, held for a long time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sustained {
    pub shards: usize,
    pub rate_per_s: u64,
    pub duration_s: f64,
    pub written_bytes: u64,
    pub missed_intervals: usize,
    pub held: bool,
    /// Why the server may not be to blame if it did not hold.
    pub inconclusive: Option<Doubt>,
    /// The first and the last tenth of the intervals.
    pub start: Level,
    pub end: Level,
    pub intervals: Vec<Interval>,
}

/// The medians of some intervals.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub achieved_per_s: f64,
    pub p99_us: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    /// When it ended, counted from the start of the sustained run.
    pub time_s: f64,
    #[serde(flatten)]
    pub trial: Trial,
}
