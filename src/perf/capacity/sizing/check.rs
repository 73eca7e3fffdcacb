//! Checks a sizing against a real run: predicts from some reports what another has measured.

use serde::Serialize;

use super::super::report::{FORMAT_VERSION, Search};
use super::super::saved::{Saved, SavedFile};
use super::node::{Load, Node, Resource};
use super::sources::{Sources, Unused};

/// The JSON of `--check`.
#[derive(Debug, Serialize)]
pub struct Check {
    pub format_version: u32,
    /// The report that the prediction rests on, and that of the run.
    pub node_report: String,
    pub run_report: String,
    pub headroom: f64,
    /// The worst of the runs'.
    pub outcome: Outcome,
    /// With all nodes up, and then with one down if the run has that.
    pub runs: Vec<CheckedRun>,
    pub assumptions: Vec<String>,
    pub unused: Vec<Unused>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The run carried what a sizing would have given it: the prediction, less the headroom.
    Held,
    /// It carried less, but the generator or other load decided that.
    Inconclusive,
    Missed,
}

#[derive(Debug, Serialize)]
pub struct CheckedRun {
    pub nodes_down: usize,
    pub outcome: Outcome,
    /// The measured rate is only a lower bound.
    pub inconclusive: bool,
    /// What the prediction expects to run out.
    pub first_limit: Resource,
    pub max_rate_per_s: Pair,
    /// Of all nodes, at the measured rate. The same goes for the reads.
    pub cpu_cores: Pair,
    pub disk_read_bytes_per_s: Pair,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Pair {
    pub predicted: f64,
    pub measured: Option<f64>,
}

/// `network_bytes_per_s` overrides what the reports say of the network.
pub fn check(
    files: &[SavedFile],
    run: &SavedFile,
    headroom: f64,
    network_bytes_per_s: Option<f64>,
) -> Result<Check, String> {
    let unfit = |reason: &str| format!("{} cannot check a sizing: {reason}", run.name);
    let Saved::Test(report) = run.finished().map_err(|it| unfit(&it.reason))? else {
        return Err(unfit("it is a network's report"));
    };
    let best = report.best().ok_or_else(|| unfit("it has no search"))?;
    let place = |file: &SavedFile| file.path.canonicalize().unwrap_or(file.path.clone());
    if files.iter().any(|file| place(file) == place(run)) {
        return Err(unfit("it is among the reports that the prediction rests on"));
    }
    let mut sources = Sources::sort(files);
    let mut models = sources.models(report.settings.goal, Some(best.shards))?;
    if let Some(node) =
        models.iter().find(|it| it.report.settings.goal.p99_us != report.settings.goal.p99_us)
    {
        return Err(unfit(&format!("it has another --p99 than {}", node.name)));
    }
    // The test's own nodes share the CPUs and the disk of one machine, which so bears every copy.
    let running = report.cluster.as_ref().filter(|cluster| !cluster.spawned);
    let measured_network = sources.network.map(|(_, it)| it.network.bytes_per_s());
    for node in &mut models {
        node.disk_bytes = None;
        node.network_bytes_per_s = running.and(network_bytes_per_s.or(measured_network));
    }

    let checked = |node: &Node, search: &Search| {
        let nodes_down = search.nodes_down.len();
        let machines = running.map_or(1.0, |it| (f64::from(it.nodes) - nodes_down as f64).max(1.0));
        let copies = report.copies(search);
        let uses = node.uses(Load { led_per_s: 1.0 / machines, copies, retention_s: 0.0 });
        let (first_limit, share) = super::fullest(&uses);
        let (predicted, measured) = (1.0 / share, search.max_rate_per_s.unwrap_or(0) as f64);
        let read_bytes = node.goal.stored_bytes() * f64::from(node.goal.cold_readers);
        CheckedRun {
            nodes_down,
            outcome: match &search.inconclusive {
                _ if measured >= predicted * (1.0 - headroom) => Outcome::Held,
                Some(_) => Outcome::Inconclusive,
                None => Outcome::Missed,
            },
            inconclusive: search.inconclusive.is_some(),
            first_limit,
            max_rate_per_s: Pair { predicted, measured: Some(measured) },
            cpu_cores: Pair {
                predicted: measured * node.cpu_us(copies) / 1e6,
                measured: search.at_best(|trial| trial.broker_cpu_cores),
            },
            disk_read_bytes_per_s: Pair {
                predicted: measured * read_bytes,
                measured: search.at_best(|trial| trial.disk_read_bytes_per_s),
            },
        }
    };
    let rate = |node: &Node| checked(node, best).max_rate_per_s.predicted;
    let node = models.iter().min_by(|a, b| rate(a).total_cmp(&rate(b)));
    let node = node.expect("there is a model, or the sources have refused");
    let runs =
        Vec::from_iter([best].into_iter().chain(&report.node_down).map(|it| checked(node, it)));
    let replicas = report.cluster.as_ref().map_or(1, |cluster| cluster.replicas);
    Ok(Check {
        format_version: FORMAT_VERSION,
        node_report: node.name.into(),
        run_report: run.name.clone(),
        headroom,
        outcome: runs.iter().map(|run| run.outcome).fold(Outcome::Held, Ord::max),
        runs,
        assumptions: node.assumptions(replicas).into_iter().chain(super::doubts(node)).collect(),
        unused: sources.unused,
    })
}
