//! A sizing, and its check against a real run, in words and rows.

use super::super::sizing::{Check, CheckedRun, Outcome, Pair, Plan, Resource, Sizing, Unused};
use super::page::Page;
use super::{Table, counted, latency, percent, shards, span};
use crate::base::units::format_bytes;
use crate::perf::report::{grouped, significant};

pub fn sizing(sizing: &Sizing) -> Page {
    let Sizing { demand, all_up, one_down, .. } = sizing;
    let subject = format!(
        "{} messages of {} a second, kept for {} on {}, with {} and {}",
        grouped(demand.rate_per_s as f64),
        format_bytes(demand.size_bytes.unwrap_or(0).into()),
        span(demand.retention_s),
        counted(demand.replicas.into(), "replica"),
        counted(demand.consumers.unwrap_or(0) as usize, "consumer"),
        counted(demand.cold_readers.unwrap_or(0) as usize, "cold reader"),
    );
    let bound = if sizing.inconclusive { "at most " } else { "" };
    let nodes = |plan: &Plan| format!("{bound}{}", counted(plan.nodes as usize, "node"));
    let first = one_down.as_ref().unwrap_or(all_up).first_limit;
    let summary = vec![
        format!("Load: {subject}."),
        format!(
            "Node: as in the report {}, with {}, a p99 within {} and {} of headroom.",
            sizing.node_report,
            shards(sizing.shards),
            latency(Some(sizing.p99_us)),
            percent(demand.headroom),
        ),
        match one_down {
            Some(plan) => {
                format!("Answer: {}, or {} so that one may be down.", nodes(all_up), nodes(plan))
            }
            None => {
                format!("Answer: {}. For one to be down, it takes three replicas.", nodes(all_up))
            }
        },
        match first {
            Resource::TestedRate => "What runs out first is the tested rate: no resource is full, \
                but no higher rate was shown to meet the latency target."
                .to_owned(),
            _ => format!("What runs out first is {}.", first.name()),
        },
    ];
    let plans = [(Some(all_up), "all up"), (one_down.as_ref(), "one of them down")];
    Page {
        subject,
        summary,
        tables: plans.into_iter().filter_map(|(plan, state)| uses(plan?, state)).collect(),
        lists: vec![
            ("Assumptions", sizing.assumptions.clone()),
            ("Warnings", sizing.warnings.clone()),
            ("Left out", unused(&sizing.unused)),
        ],
        plots: String::new(),
    }
}

fn uses(plan: &Plan, state: &str) -> Option<Table> {
    let rows = plan.resources.iter().map(|it| {
        let amount = |amount: f64| match it.resource {
            Resource::Cpu if amount == 1.0 => "1 core".into(),
            Resource::Cpu => format!("{} cores", significant(amount)),
            Resource::DiskSpace => format_bytes(amount as u64),
            Resource::TestedRate => format!("{}/s", grouped(amount)),
            _ => format!("{} MB/s", significant(amount / 1e6)),
        };
        [
            it.resource.name().into(),
            amount(it.needed),
            it.available.map_or("not known".into(), amount),
            it.share.map_or("-".into(), percent),
        ]
    });
    let title = format!("Each of {}, {state}", counted(plan.nodes as usize, "node"));
    Table::new(title, ["resource", "needed", "available", "use"], rows)
}

fn unused(reports: &[Unused]) -> Vec<String> {
    reports.iter().map(|it| format!("{}: {}.", it.name, it.reason)).collect()
}

pub fn check(check: &Check) -> Page {
    let (run, headroom) = (&check.run_report, percent(check.headroom));
    let finding = match check.outcome {
        Outcome::Held => {
            format!("Held: the run {run} carried the predicted rate, less {headroom} of headroom.")
        }
        Outcome::Missed => format!(
            "Missed: the run {run} fell short of the predicted rate by more than the headroom of {headroom}."
        ),
        Outcome::Inconclusive => format!(
            "Inconclusive: the run {run} fell short of the predicted rate, but the generator or other load \
             decided that."
        ),
    };
    Page {
        subject: format!("{run}, as predicted from {}", check.node_report),
        summary: vec![finding],
        tables: check.runs.iter().filter_map(prediction).collect(),
        lists: vec![
            ("Assumptions", check.assumptions.clone()),
            ("Left out", unused(&check.unused)),
        ],
        plots: String::new(),
    }
}

fn prediction(run: &CheckedRun) -> Option<Table> {
    let row = |name: &str, pair: Pair, unit: f64, bound: &str| {
        let measured = pair.measured.filter(|_| pair.predicted > 0.0)?;
        Some([
            name.into(),
            significant(pair.predicted / unit),
            format!("{bound}{}", significant(measured / unit)),
            significant(measured / pair.predicted),
        ])
    };
    let bound = if run.inconclusive { "at least " } else { "" };
    let rows = [
        row("highest messages/s", run.max_rate_per_s, 1.0, bound),
        row("cores at the measured rate", run.cpu_cores, 1.0, ""),
        row("MB/s read from disk", run.disk_read_bytes_per_s, 1e6, ""),
    ];
    let state = if run.nodes_down > 0 { "With a node down" } else { "With all nodes up" };
    let title = format!("{state}, where {} should run out first", run.first_limit.name());
    Table::new(title, ["", "predicted", "measured", "ratio"], rows.into_iter().flatten())
}
