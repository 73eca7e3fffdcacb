//! How many nodes a load needs, and what runs out first, from the reports of tests.
//!
//! The load is spread evenly, so the weakest of the tested nodes decides. What no report has
//! measured is either assumed, and then said, or a reason to refuse.

mod check;
mod node;
mod sources;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use self::check::{Check, CheckedRun, Outcome, Pair, check};
use self::node::{Load, Node};
pub use self::node::{Resource, Use};
use self::sources::Sources;
pub use self::sources::Unused;
use super::USUAL_REPLICAS;
use super::report::{FORMAT_VERSION, Goal};
use super::saved::SavedFile;
use crate::perf::report::micros;

const MOST_NODES: u32 = 1000;
/// The largest cluster that keelmq's own tests have covered.
const TESTED_NODES: u32 = 50;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Demand {
    pub rate_per_s: u64,
    /// Without them, those of the first report.
    pub size_bytes: Option<u32>,
    pub batch: Option<u32>,
    pub retention_s: f64,
    pub consumers: Option<u32>,
    pub cold_readers: Option<u32>,
    pub replicas: u16,
    /// The share of each resource to leave unused.
    pub headroom: f64,
    /// Of each node. Without them, what the reports say.
    pub disk_size_bytes: Option<u64>,
    pub network_bytes_per_s: Option<f64>,
}

/// The JSON of `--sizing`.
#[derive(Debug, Serialize)]
pub struct Sizing {
    pub format_version: u32,
    /// With every default filled in.
    pub demand: Demand,
    /// The report of the weakest node, its count of shards, and the target that it was tested with.
    pub node_report: String,
    pub shards: usize,
    pub p99_us: u64,
    /// The report is only a lower bound, so fewer nodes may do.
    pub inconclusive: bool,
    pub all_up: Plan,
    /// Absent with fewer than three replicas, which have no majority without one.
    pub one_down: Option<Plan>,
    pub assumptions: Vec<String>,
    /// Reasons to trust the answer less.
    pub warnings: Vec<String>,
    pub unused: Vec<Unused>,
}

#[derive(Debug, Serialize)]
pub struct Plan {
    /// How many to have, any that is down included.
    pub nodes: u32,
    pub first_limit: Resource,
    /// Of each node that is up.
    pub resources: Vec<Use>,
}

pub fn size(files: &[SavedFile], demand: Demand) -> Result<Sizing, String> {
    let mut sources = Sources::sort(files);
    let tested = sources.nodes.first().ok_or_else(|| sources.refusal())?.1.settings.goal;
    let size_bytes = demand.size_bytes.unwrap_or(tested.size_bytes);
    let same_size =
        sources.nodes.iter().map(|it| it.1.settings.goal).find(|it| it.size_bytes == size_bytes);
    let goal = Goal {
        size_bytes,
        batch: demand
            .batch
            .or(same_size.map(|it| it.batch))
            .unwrap_or(Goal::usual_batch(size_bytes)),
        consumers: demand.consumers.unwrap_or(tested.consumers),
        cold_readers: demand.cold_readers.unwrap_or(tested.cold_readers),
        ..tested
    };
    let mut models = sources.models(goal, None)?;
    let network = sources.network.filter(|_| demand.network_bytes_per_s.is_none());
    for node in &mut models {
        node.disk_bytes = demand.disk_size_bytes.map(|bytes| bytes as f64).or(node.disk_bytes);
        node.network_bytes_per_s =
            demand.network_bytes_per_s.or(network.map(|(_, it)| it.network.bytes_per_s()));
    }
    let weakness = |node: &Node| fullest(&uses(node, &demand, demand.replicas.into())).1;
    let node = models.iter().max_by(|a, b| weakness(a).total_cmp(&weakness(b)));
    let node = node.expect("there is a model, or the sources have refused");
    let all_up = plan(node, &demand, demand.replicas.into(), 0)?;
    let one_down = (demand.replicas >= USUAL_REPLICAS)
        .then(|| plan(node, &demand, all_up.nodes, 1))
        .transpose()?;

    let p99_us = node.report.settings.goal.p99_us;
    let nodes = one_down.as_ref().unwrap_or(&all_up).nodes;
    let round_trip_us = sources.network.map(|(_, it)| it.network.idle_round_trip.p99_us);
    let warnings = [
        node.disk_bytes.is_none().then(|| "Disk space is not judged; give --disk-size.".into()),
        node.network_bytes_per_s.is_none().then(|| {
            "The network is not judged; add a report of --peer, or give --network.".to_owned()
        }),
        network.filter(|(_, it)| it.inconclusive.is_some()).map(|(name, _)| {
            format!(
                "The bandwidth in the report {name} is only a lower bound, because its test ran out of CPU."
            )
        }),
        round_trip_us.filter(|&us| demand.replicas > 1 && us > p99_us / 2).map(|us| {
            let time = micros(us as f64);
            format!("A round trip takes {time} at p99, so replicas may miss the latency target.")
        }),
        (nodes > TESTED_NODES).then(|| {
            format!(
                "No cluster of more than {TESTED_NODES} nodes has been tried, even in simulation."
            )
        }),
    ];
    let general = [
        "Partitions, leaders and readers are spread evenly over equal nodes.",
        "Messages are neither compressed nor tiered, and connections have no TLS.",
        "A cluster's p99 also holds a round trip and a follower's sync, so check it with --broker.",
    ];
    let general = general.into_iter().take(if demand.replicas > 1 { 3 } else { 2 });
    Ok(Sizing {
        format_version: FORMAT_VERSION,
        demand: Demand {
            size_bytes: Some(goal.size_bytes),
            batch: Some(goal.batch),
            consumers: Some(goal.consumers),
            cold_readers: Some(goal.cold_readers),
            disk_size_bytes: node.disk_bytes.map(|bytes| bytes as u64),
            network_bytes_per_s: node.network_bytes_per_s,
            ..demand
        },
        node_report: node.name.into(),
        shards: node.search.shards,
        p99_us,
        inconclusive: node.search.inconclusive.is_some(),
        all_up,
        one_down,
        assumptions: (node.assumptions(demand.replicas).into_iter())
            .chain(general.map(String::from))
            .collect(),
        warnings: doubts(node)
            .chain(models.iter().filter_map(drift))
            .chain(warnings.into_iter().flatten())
            .collect(),
        unused: sources.unused,
    })
}

/// The fewest nodes, from `least` on, that keep the headroom while so many of them are `down`.
fn plan(node: &Node, demand: &Demand, least: u32, down: u32) -> Result<Plan, String> {
    let plan = |nodes: u32| {
        let resources = uses(node, demand, nodes - down);
        let (first_limit, share) = fullest(&resources);
        (share <= 1.0 - demand.headroom).then_some(Plan { nodes, first_limit, resources })
    };
    (least..=MOST_NODES).find_map(plan).ok_or_else(|| {
        let (limit, _) = fullest(&uses(node, demand, MOST_NODES));
        format!("{MOST_NODES} nodes like {} would still run out of {}", node.name, limit.name())
    })
}

/// Those of each node, while so many are `up`. A node holds at most one copy of a message.
fn uses(node: &Node, demand: &Demand, up: u32) -> Vec<Use> {
    node.uses(Load {
        led_per_s: demand.rate_per_s as f64 / f64::from(up),
        copies: up.min(demand.replicas.into()).into(),
        retention_s: demand.retention_s,
    })
}

/// The resource of which the largest share is used, and that share.
fn fullest(uses: &[Use]) -> (Resource, f64) {
    let shares = uses.iter().filter_map(|it| Some((it.resource, it.share?)));
    shares.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a node's CPU is always known")
}

/// What is wrong with the report that a model rests on.
fn doubts(node: &Node) -> impl Iterator<Item = String> {
    const MISLEADING: [&str; 5] =
        ["debug_build", "memory_filesystem", "no_barriers", "short_trials", "warm_backlog"];
    let (name, report) = (node.name, node.report);
    let doubt = node.search.inconclusive.as_ref().map(|it| {
        format!("The report {name} is inconclusive, because {}. A node may carry more.", it.reason)
    });
    let warnings = report.warnings.iter().filter(|it| MISLEADING.contains(&it.code.as_str()));
    doubt.into_iter().chain(warnings.map(move |it| format!("In the report {name}, {it}.")))
}

fn drift(Node { name, report, .. }: &Node) -> Option<String> {
    let has_drifted = report.sustained.as_ref().is_some_and(|run| !run.held);
    has_drifted.then(|| format!("The sustained run in the report {name} did not hold, so a node may carry less for long."))
}

impl Resource {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::DiskBandwidth => "disk bandwidth",
            Self::DiskReads => "disk reads",
            Self::DiskSpace => "disk space",
            Self::Network => "network",
            Self::TestedRate => "the tested rate",
        }
    }
}
