//! What the comparison takes from one report: what was asked, what was measured, and on what.

use super::super::network;
use super::super::report::{Cause, Pattern, Report, bandwidth, read_bandwidth};
use super::super::saved::Saved;
use crate::base::units::format_bytes;
use crate::perf::report::{Host, grouped, micros, significant};

pub struct Figure {
    /// Its key in the JSON.
    pub name: &'static str,
    pub heading: &'static str,
    pub format: fn(f64) -> String,
    pub more_is_better: bool,
    /// The least spread to assume, as a share of the median. Runs on one machine differ by about this.
    pub noise: f64,
}

const fn rate(name: &'static str, heading: &'static str, format: fn(f64) -> String) -> Figure {
    Figure { name, heading, format, more_is_better: true, noise: 0.05 }
}

const fn time(name: &'static str, heading: &'static str, noise: f64) -> Figure {
    Figure { name, heading, format: micros, more_is_better: false, noise }
}

fn megabytes(bytes: f64) -> String {
    significant(bytes / 1e6)
}

/// A figure, and where a report of type `R` has it.
type Source<R> = (Figure, fn(&R) -> Option<f64>);

/// The figures from this one on come from the probes of the disk.
const FIRST_OF_DISK: usize = 4;
static OF_TEST: [Source<Report>; 9] = [
    (rate("max_rate_per_s", "messages/s", grouped), |it| {
        Some(it.max_rate_per_s.unwrap_or(0) as f64)
    }),
    (rate("node_down_rate_per_s", "with a node down", grouped), |it| {
        Some(it.node_down.as_ref()?.max_rate_per_s.unwrap_or(0) as f64)
    }),
    (rate("sustained_end_per_s", "sustained, at the end", grouped), |it| {
        Some(it.sustained.as_ref()?.end.achieved_per_s)
    }),
    (time("cpu_us_per_message", "CPU a message", 0.1), |it| it.best()?.cpu_us_per_message()),
    (rate("disk_write_bytes_per_s", "write MB/s", megabytes), |it| {
        it.disk.first().map(|_| bandwidth(&it.disk))
    }),
    (time("commit_p50_us", "commit p50", 0.1), |it| Some(it.disk.first()?.commit.p50_us as f64)),
    (time("commit_p99_us", "commit p99", 0.3), |it| Some(it.disk.first()?.commit.p99_us as f64)),
    (rate("disk_read_bytes_per_s", "read MB/s", megabytes), |it| read_bandwidth(&it.disk_reads)),
    (rate("random_reads_per_s", "random reads/s", grouped), |it| {
        let random = it.disk_reads.iter().filter(|probe| probe.pattern == Pattern::Random);
        random.map(|probe| probe.reads_per_s).reduce(f64::max)
    }),
];

static OF_NETWORK: [Source<network::Report>; 4] = [
    (rate("send_bytes_per_s", "send MB/s", megabytes), |it| Some(it.network.send.bytes_per_s)),
    (rate("receive_bytes_per_s", "receive MB/s", megabytes), |it| {
        Some(it.network.receive.bytes_per_s)
    }),
    (time("idle_round_trip_p50_us", "idle round trip", 0.2), |it| {
        Some(it.network.idle_round_trip.p50_us as f64)
    }),
    (time("loaded_round_trip_p99_us", "loaded p99", 0.3), |it| {
        Some(it.network.loaded_p99_us() as f64)
    }),
];

pub fn all_figures() -> impl Iterator<Item = &'static Figure> {
    OF_TEST.iter().map(|it| &it.0).chain(OF_NETWORK.iter().map(|it| &it.0))
}

/// Names with their values, in words.
pub type Words = Vec<(&'static str, String)>;

pub struct Profile {
    pub hostname: Option<String>,
    /// Reports are comparable only if all of these are equal.
    pub settings: Words,
    pub figures: Vec<(&'static str, f64)>,
    /// What may explain a difference. A fact that a report lacks is left out.
    pub facts: Words,
    pub warnings: Vec<String>,
    pub doubt: Option<String>,
    /// The doubt is only of the generator, which has no part in the probes of the disk.
    has_certain_disk: bool,
}

impl Profile {
    pub fn of(saved: &Saved) -> Self {
        match saved {
            Saved::Test(report) => Self::of_test(report),
            Saved::Network(report) => Self::of_network(report),
        }
    }

    /// Whether its value of that figure is more than a bound.
    pub fn is_certain(&self, figure: &Figure) -> bool {
        let is_of_disk = || OF_TEST[FIRST_OF_DISK..].iter().any(|it| it.0.name == figure.name);
        self.doubt.is_none() || (self.has_certain_disk && is_of_disk())
    }

    fn of_test(report: &Report) -> Self {
        let (goal, cluster) = (&report.settings.goal, report.cluster.as_ref());
        let or_usual = |value: Option<String>| value.unwrap_or("the default".into());
        let shards = Vec::from_iter(report.settings.shards.iter().map(usize::to_string));
        let subject = cluster.map_or("one node".into(), |it| {
            let place = if it.spawned { "on loopback" } else { "running" };
            format!("{} nodes {place} with {} replicas", it.nodes, it.replicas)
        });
        let down = report.searches.iter().map(|search| search.nodes_down.len()).max();
        let settings = vec![
            ("test", subject),
            ("nodes down", down.unwrap_or(0).to_string()),
            ("security", cluster.and_then(|it| it.security.clone()).unwrap_or("none".into())),
            ("--size", format!("{} B", goal.size_bytes)),
            ("--batch", goal.batch.to_string()),
            ("--p99", micros(goal.p99_us as f64)),
            ("--producers", or_usual(goal.producers.map(|it| it.to_string()))),
            ("--partitions", or_usual(goal.partitions.map(|it| it.to_string()))),
            ("--consumers", goal.consumers.to_string()),
            ("--cold-readers", goal.cold_readers.to_string()),
            ("--backlog", or_usual(goal.backlog_bytes.map(format_bytes))),
            ("--shards", shards.join(",")),
            ("--trial", micros(report.settings.trial_s * 1e6)),
            ("build", if report.has_warning("debug_build") { "debug" } else { "release" }.into()),
        ];
        let own = [
            ("disk size", report.disk_size_bytes.map(rough_size)),
            ("driver", report.driver.clone()),
            (
                "sustained run",
                report
                    .sustained
                    .as_ref()
                    .map(|it| if it.held { "held" } else { "not held" }.into()),
            ),
            ("file I/O", report.file_io.clone()),
        ];
        Self {
            hostname: report.hostname.clone(),
            settings,
            figures: figures(&OF_TEST, report),
            facts: facts(&report.host, &report.keelmq_version, own),
            warnings: report.warnings.iter().map(|warning| warning.code.clone()).collect(),
            doubt: report.inconclusive.as_ref().map(|doubt| doubt.reason.clone()),
            has_certain_disk: report
                .inconclusive
                .as_ref()
                .is_some_and(|it| matches!(it.cause, Cause::Generator)),
        }
    }

    fn of_network(report: &network::Report) -> Self {
        let network = &report.network;
        let link = network.link_bytes_per_s.map(|bytes| format!("{} MB/s", megabytes(bytes)));
        Self {
            hostname: report.hostname.clone(),
            settings: vec![("test", "network".into()), ("--trial", micros(network.trial_s * 1e6))],
            figures: figures(&OF_NETWORK, report),
            facts: facts(&report.host, &report.keelmq_version, [("link", link)]),
            warnings: Vec::new(),
            doubt: report.inconclusive.as_ref().map(|doubt| doubt.reason.clone()),
            has_certain_disk: false,
        }
    }
}

fn figures<R>(sources: &[Source<R>], report: &R) -> Vec<(&'static str, f64)> {
    sources.iter().filter_map(|(figure, value)| Some((figure.name, value(report)?))).collect()
}

fn facts<const COUNT: usize>(
    host: &Host,
    version: &str,
    own: [(&'static str, Option<String>); COUNT],
) -> Words {
    let disk = host.disk.as_ref();
    let shared = [
        ("processor", host.cpu_model.clone()),
        ("CPUs", host.cpu_count.map(|count| count.to_string())),
        ("governor", host.cpu_governor.clone()),
        ("memory", host.memory_bytes.map(rough_size)),
        ("kernel", host.kernel.clone()),
        ("file system", disk.map(|disk| disk.filesystem.clone())),
        ("disk model", disk.and_then(|disk| disk.model.clone())),
        ("write cache", disk.and_then(|disk| disk.write_cache.clone())),
        ("keelmq", Some(version.to_owned())),
    ];
    shared.into_iter().chain(own).filter_map(|(name, value)| Some((name, value?))).collect()
}

/// To the GiB, because equal machines differ by what their firmware keeps.
fn rough_size(bytes: u64) -> String {
    format_bytes(bytes.saturating_add(1 << 29) >> 30 << 30)
}
