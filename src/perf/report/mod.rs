//! The result of a run. These types are the JSON that `keelmq bench --json` prints and that
//! `--compare` reads back, so a field keeps its name and meaning; new ones need a default.

pub(super) mod chart;
pub(super) mod html;
mod index;
mod index_rows;
mod latency;
pub(super) mod markup;
mod section;
mod spikes;
pub(super) mod table;
mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::html::html;
pub use self::index::{Indexing, LookupCost, LookupRound, Lookups, ReadCounts, Tiers};
pub use self::latency::Latency;
pub use self::table::table;
pub use self::text::{aligned, grouped, micros, printable, significant};
use super::Workload;
pub use super::host::{Disk, Host};
use crate::base::text_file;
use crate::trace::Spike;

/// Raised only when a field changes its meaning or goes away.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub format_version: u32,
    pub keelmq_version: String,
    /// The run's name beside others.
    pub label: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub workload: Workload,
    /// How many times larger the batches would be uncompressed. Absent without compression.
    pub compression_ratio: Option<f64>,
    /// Absent when consumers were measured alone.
    pub produce: Option<Produced>,
    /// Absent without consumers.
    pub consume: Option<Consumed>,
    pub restart: Option<Restart>,
    pub compaction: Option<Compaction>,
    /// Absent unless a keelmq has indexed what was produced.
    pub indexing: Option<Indexing>,
    pub lookups: Option<Lookups>,
    /// Absent without workers.
    pub queue: Option<Worked>,
    pub neighbour: Option<NeighbourLoad>,
    pub broker: BrokerUse,
    /// Absent unless the broker is a keelmq.
    #[serde(default)]
    pub stages: Option<StageTimes>,
    pub generator: GeneratorUse,
    /// The machine that the generator ran on.
    pub host: Host,
    /// Reasons to read the figures with care.
    pub warnings: Vec<String>,
    pub timeline: Vec<Sample>,
    /// In the order of their times.
    #[serde(default)]
    pub spikes: Vec<Spike>,
}

/// What succeeded within the measured time. Bytes are those of values, before compression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throughput {
    pub messages: u64,
    pub messages_per_s: f64,
    pub bytes_per_s: f64,
    pub requests_per_s: f64,
    /// The measured time.
    #[serde(default)]
    pub time_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Produced {
    #[serde(flatten)]
    pub throughput: Throughput,
    /// From a request's intended send time to its acknowledgement.
    pub ack_latency: Option<Latency>,
    /// Requests that the broker refused, the warm-up included.
    pub failed_requests: u64,
    /// The same, by Kafka's name for the error.
    pub errors: BTreeMap<String, u64>,
    /// Messages of an open loop that were due, but found no room before the run ended.
    pub unsent_messages: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consumed {
    #[serde(flatten)]
    pub throughput: Throughput,
    /// From a batch's intended send time until a consumer has it. Absent for preloaded data.
    pub end_to_end_latency: Option<Latency>,
    /// From a fetch to its reply. Only for preloaded data, where a fetch never waits for messages.
    pub fetch_latency: Option<Latency>,
    /// Messages compared with what was written, the warm-up included.
    pub verified_messages: u64,
    /// The records that fetches returned in the measured time, with their framing.
    #[serde(default)]
    pub fetched_bytes: u64,
    /// What the broker read from storage meanwhile.
    pub disk_read_bytes: Option<u64>,
}

/// What the members of a share group have accepted, from their first message to the last confirmation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worked {
    #[serde(flatten)]
    pub throughput: Throughput,
    /// From a delayed message's time until a worker has it.
    pub lateness: Option<Latency>,
    pub broker_cpu_us_per_message: Option<f64>,
}

/// What the broker answered for the workload's neighbour in the measured time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NeighbourLoad {
    pub requests_per_s: f64,
    /// Of the values that it produced, before compression.
    pub bytes_per_s: f64,
}

/// A start on the data that SIGKILL left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    /// From the spawn until the reply to a fetch of the first message.
    pub time_s: f64,
    /// What the broker read from storage before that fetch.
    pub disk_read_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    /// From the last acknowledgement until only the last value of each key was left.
    pub time_s: f64,
    pub removed_messages: u64,
}

/// Where produces spent their time by the broker's own clock, those of other clients included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageTimes {
    pub queue: Option<Latency>,
    pub write: Option<Latency>,
    pub sync: Option<Latency>,
    pub reply: Option<Latency>,
}

/// The broker, and what it used. The figures need its process ids, and a cluster's are their sums.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokerUse {
    /// `io_uring` or `epoll`, if it is keelmq.
    pub driver: Option<String>,
    pub address: String,
    /// Such as `ssl` or `sasl_ssl, SCRAM-SHA-256`.
    pub security: Option<String>,
    /// Whether the benchmark started it.
    pub spawned: bool,
    /// The brokers that it listed when the topics were created.
    pub nodes: Option<usize>,
    /// Those of them that led a partition of the run.
    pub leading_nodes: Option<usize>,
    /// The fewest that any partition of the run had.
    pub replicas: Option<usize>,
    pub cpus: Option<Vec<usize>>,
    /// Of each node.
    pub memory_limit_bytes: Option<u64>,
    /// CPU time over measured time: 1.0 is one core kept busy.
    pub cpu_cores: Option<f64>,
    /// The same for each process, in the order in which they were started or named.
    #[serde(default)]
    pub cpu_cores_by_process: Vec<f64>,
    /// Per message produced, or per message consumed when consumers were measured alone.
    pub cpu_us_per_message: Option<f64>,
    /// Of either process, after a restart.
    pub peak_rss_bytes: Option<u64>,
    /// What its data directory took at the end.
    pub disk_bytes: Option<u64>,
    /// What that grew by since before the topics were created, for each topic.
    pub disk_bytes_per_topic: Option<u64>,
    /// How much of its files the kernel held in memory: at the end, or at a restart if that is more.
    pub page_cache_bytes: Option<u64>,
    /// The same for all that its cgroup is charged with, if only it and the benchmark are in that.
    pub cgroup_page_cache_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeneratorUse {
    /// One thread ran on each, and one more if consumers scanned beside producers.
    pub cpus: Vec<usize>,
    /// The share of a core that the busiest thread used.
    pub busiest_thread_cpu: f64,
    /// How late the generator itself came to the sends of an open loop.
    pub schedule_lag_p99_us: Option<u64>,
    /// Whether the figures may show the generator's limit and not the broker's.
    pub limited: bool,
}

/// One interval of the measured time. A percentile is absent when nothing completed in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// When the interval ended, counted from the end of the warm-up.
    pub time_s: f64,
    pub produced_per_s: f64,
    pub consumed_per_s: f64,
    pub ack_p99_us: Option<u64>,
    pub end_to_end_p99_us: Option<u64>,
    pub fetch_p99_us: Option<u64>,
    /// What the broker's data directory took. Some samples lack it if there are many files.
    pub disk_bytes: Option<u64>,
}

/// Why a saved report could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {0:?}: {1}")]
    Io(PathBuf, std::io::Error),
    #[error("{0:?} is not the output of `keelmq bench --json`: {1}")]
    Malformed(PathBuf, serde_json::Error),
    #[error("{0:?} has report format {1}, and this keelmq reads up to {FORMAT_VERSION}")]
    Newer(PathBuf, u64),
}

impl Report {
    /// Reads a report that was saved as JSON.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let malformed = |error| ReadError::Malformed(path.to_owned(), error);
        let text = std::fs::File::open(path).and_then(|mut file| text_file::decode(&mut file));
        let text = text.map_err(|error| ReadError::Io(path.to_owned(), error))?;
        let json: serde_json::Value = serde_json::from_str(&text).map_err(malformed)?;
        match json["format_version"].as_u64() {
            Some(version) if version > FORMAT_VERSION.into() => {
                Err(ReadError::Newer(path.to_owned(), version))
            }
            _ => serde_json::from_value(json).map_err(malformed),
        }
    }

    pub fn ack_latency(&self) -> Option<&Latency> {
        self.produce.as_ref()?.ack_latency.as_ref()
    }

    pub fn end_to_end_latency(&self) -> Option<&Latency> {
        self.consume.as_ref()?.end_to_end_latency.as_ref()
    }

    pub fn fetch_latency(&self) -> Option<&Latency> {
        self.consume.as_ref()?.fetch_latency.as_ref()
    }
}

/// A latency that a report may hold, for the table and the plots to treat all alike.
struct LatencyKind {
    title: &'static str,
    overall: fn(&Report) -> Option<&Latency>,
    p99_us: fn(&Sample) -> Option<u64>,
}

const LATENCIES: [LatencyKind; 3] = [
    LatencyKind { title: "Ack latency", overall: Report::ack_latency, p99_us: |s| s.ack_p99_us },
    LatencyKind {
        title: "End-to-end latency",
        overall: Report::end_to_end_latency,
        p99_us: |s| s.end_to_end_p99_us,
    },
    LatencyKind {
        title: "Fetch latency",
        overall: Report::fetch_latency,
        p99_us: |s| s.fetch_p99_us,
    },
];
