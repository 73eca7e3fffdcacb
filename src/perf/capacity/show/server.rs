//! A test's report in words and rows.

use super::super::report::{Level, Pattern, Report, Search, Sustained, Trial};
use super::{Table, counted, latency, percent, shards, span};
use crate::base::units::format_bytes;
use crate::perf::report::table::HOST_FACTS;
use crate::perf::report::{grouped, significant};

/// What was tested: a directory, or a running cluster's address.
pub fn subject(report: &Report) -> &str {
    let address = report.cluster.as_ref().and_then(|cluster| cluster.address.as_ref());
    report.dir.as_ref().or(address).map_or("", String::as_str)
}

/// The answer, in a sentence or a few.
pub fn summary(report: &Report) -> Vec<String> {
    let goal = &report.settings.goal;
    let (size, target) = (format_bytes(goal.size_bytes.into()), latency(Some(goal.p99_us)));
    let is_bound = report.doubt_of_rate().is_some();
    let capacity = report.best().map(|best| match best.max_rate_per_s {
        Some(rate) => format!(
            "Capacity: {} synced messages of {size} a second{}, with a p99 within {target}, on {}.",
            bounded(rate, is_bound),
            readers(report).map_or(String::new(), |readers| format!(" beside {readers}")),
            place(report, best),
        ),
        None if is_bound => {
            format!("Capacity: not known, since no rate had a p99 within {target}.")
        }
        None => format!("Capacity: no rate had a p99 within {target}."),
    });
    let doubt = report.inconclusive.as_ref().map(|doubt| {
        format!("Inconclusive: {}, so the server may carry more than is shown.", doubt.reason)
    });
    let acceptance = report.acceptance.as_ref().map(|acceptance| {
        let word = match (acceptance.passed, acceptance.inconclusive) {
            (true, _) => "Passed",
            (false, true) => "Not proven",
            (false, false) => "Failed",
        };
        format!("{word}: {}.", acceptance.reason)
    });
    let stop = report.error.as_ref().map(|error| format!("Stopped early: {error}."));
    let (drift, node_down) = (report.sustained.as_ref().map(drift), node_down(report));
    [capacity, drift, node_down, doubt, stop, acceptance].into_iter().flatten().collect()
}

fn bounded(rate_per_s: u64, is_lower_bound: bool) -> String {
    format!("{}{}", if is_lower_bound { "at least " } else { "" }, grouped(rate_per_s as f64))
}

fn readers(report: &Report) -> Option<String> {
    let goal = &report.settings.goal;
    let kinds = [(goal.consumers, "consumer"), (goal.cold_readers, "cold reader")].into_iter();
    let words = kinds.filter(|it| it.0 > 0).map(|(count, noun)| counted(count as usize, noun));
    words.reduce(|a, b| format!("{a} and {b}"))
}

/// What a search ran on.
pub fn place(report: &Report, search: &Search) -> String {
    let Some(cluster) = &report.cluster else { return shards(search.shards) };
    let nodes = counted(cluster.nodes as usize, "node");
    let nodes = match search.nodes_down.len() {
        0 => nodes,
        down => format!("{} of {nodes}", (cluster.nodes as usize).saturating_sub(down)),
    };
    match cluster.spawned || report.settings.shards.len() > 1 {
        true => format!("{nodes} with {} each", shards(search.shards)),
        false => nodes,
    }
}

fn node_down(report: &Report) -> Option<String> {
    let search = report.node_down.as_ref()?;
    let nodes = Vec::from_iter(search.nodes_down.iter().map(i32::to_string)).join(" and ");
    let Some(rate) = search.max_rate_per_s else {
        return Some(format!("With node {nodes} down: no rate met the target."));
    };
    // The ratio of two lower bounds says nothing.
    let is_certain = search.inconclusive.is_none() && report.doubt_of_rate().is_none();
    let against = report.max_rate_per_s.map_or(String::new(), |all_up| match is_certain {
        true => format!(", or {} of the rate with all up", percent(rate as f64 / all_up as f64)),
        false => {
            format!(", against {} with all up", bounded(all_up, report.doubt_of_rate().is_some()))
        }
    });
    let rate = bounded(rate, search.inconclusive.is_some());
    Some(format!("With node {nodes} down: {rate} a second{against}."))
}

fn drift(run: &Sustained) -> String {
    let level = |at: Level| format!("{}/s at {}", grouped(at.achieved_per_s), latency(at.p99_us));
    format!(
        "Sustained: {}/s {} for {}, over {} written. {} of {} intervals missed. Rate and p99 went \
         from {} to {}.",
        grouped(run.rate_per_s as f64),
        if run.held { "held" } else { "did not hold" },
        span(run.duration_s),
        format_bytes(run.written_bytes),
        run.missed_intervals,
        run.intervals.len(),
        level(run.start),
        level(run.end),
    )
}

/// Each search's bottleneck: a heading, and the evidence.
pub fn bottlenecks(report: &Report) -> impl Iterator<Item = (String, &str)> {
    report.all_searches().filter_map(|search| {
        let bottleneck = search.bottleneck.as_ref()?;
        let heading =
            format!("Bottleneck on {}: {}", place(report, search), bottleneck.kind.name());
        Some((heading, bottleneck.evidence.as_str()))
    })
}

/// Each warning, but for those that the error spells out already.
pub fn warnings(report: &Report) -> impl Iterator<Item = String> {
    let error = report.error.as_deref().unwrap_or_default();
    report.warnings.iter().map(ToString::to_string).filter(move |text| !error.contains(text))
}

pub fn setup(report: &Report) -> Vec<(&'static str, String)> {
    let host = HOST_FACTS.iter().filter_map(|(name, fact)| Some((*name, fact(&report.host)?)));
    let (peak, space) = (report.peak_space_bytes, report.settings.space_bytes);
    let cluster = report.cluster.as_ref().map(|it| {
        let nodes = counted(it.nodes as usize, "node");
        let words =
            [Some(nodes), Some(counted(it.replicas.into(), "replica")), it.security.clone()];
        let place = it.address.as_deref().unwrap_or("loopback");
        (
            "cluster",
            format!("{} at {place}", Vec::from_iter(words.into_iter().flatten()).join(", ")),
        )
    });
    let own = [
        ("space used", format!("{} of {} allowed", format_bytes(peak), format_bytes(space))),
        ("started", format!("{}, keelmq {}", report.started_at, report.keelmq_version)),
    ];
    let io = report.driver.as_ref().zip(report.file_io.as_ref());
    host.chain(io.map(|(driver, files)| ("driver", format!("{driver}, {files} I/O"))))
        .chain(report.dir.clone().map(|dir| ("directory", dir)))
        .chain(cluster)
        .chain(own)
        .collect()
}

pub fn disk(report: &Report) -> Option<Table> {
    let rows = report.disk.iter().map(|probe| {
        [
            format!("{} × {}", format_bytes(probe.block_bytes), probe.depth),
            grouped(probe.commits_per_s),
            significant(probe.bytes_per_s / 1e6),
            latency(Some(probe.commit.p50_us)),
            latency(Some(probe.commit.p99_us)),
            latency(Some(probe.sync.p50_us)),
            latency(Some(probe.sync.p99_us)),
        ]
    });
    let headings = ["block × depth", "commits/s", "MB/s", "p50", "p99", "sync p50", "sync p99"];
    Table::new(
        format!("Disk: commits of {} writes and one fdatasync", report.file_io.as_ref()?),
        headings,
        rows,
    )
}

pub fn disk_reads(report: &Report) -> Option<Table> {
    let rows = report.disk_reads.iter().map(|probe| {
        let pattern = if probe.pattern == Pattern::Random { "random" } else { "sequential" };
        [
            format!("{pattern}, {} × {}", format_bytes(probe.block_bytes), probe.depth),
            grouped(probe.reads_per_s),
            significant(probe.bytes_per_s / 1e6),
            latency(Some(probe.latency.p50_us)),
            latency(Some(probe.latency.p99_us)),
        ]
    });
    Table::new("Disk: reads", ["block × depth", "reads/s", "MB/s", "p50", "p99"], rows)
}

pub fn rates(report: &Report) -> Option<Table> {
    let goal = &report.settings.goal;
    let megabytes = |rate: u64| significant(rate as f64 * f64::from(goal.size_bytes) / 1e6);
    let rows = report.all_searches().map(|search| {
        let down = if search.nodes_down.is_empty() { "" } else { ", a node down" };
        let is_bound = search.inconclusive.is_some();
        [
            format!("{}{down}", search.shards),
            search.max_rate_per_s.map_or("none".into(), |rate| bounded(rate, is_bound)),
            search.max_rate_per_s.map_or("-".into(), megabytes),
            latency(search.p99_us),
            search.bottleneck.as_ref().map_or("not reached", |limit| limit.kind.name()).into(),
        ]
    });
    let (size, target) = (format_bytes(goal.size_bytes.into()), latency(Some(goal.p99_us)));
    let title =
        format!("Broker: batches of {} × {size}, acks=all, p99 within {target}", goal.batch);
    Table::new(title, ["shards", "messages/s", "MB/s", "p99", "bottleneck"], rows)
}

pub fn trials(report: &Report, search: &Search) -> Option<Table> {
    let rows = search.trials.iter().map(|trial| {
        [
            grouped(trial.rate_per_s as f64),
            grouped(trial.achieved_per_s),
            trial.consumers.map_or("-".into(), |reads| grouped(reads.achieved_per_s)),
            trial.cold_readers.map_or("-".into(), |reads| grouped(reads.achieved_per_s)),
            latency(trial.p99_us),
            trial.broker_cpu_cores.map_or("-".into(), percent),
            percent(trial.generator_busiest_thread_cpu),
            trial.spike_causes.first().map_or("-".into(), |it| it.cause.to_string()),
            outcome(trial).into(),
        ]
    });
    let headings = [
        "offered/s",
        "carried/s",
        "consumer",
        "cold reader",
        "p99",
        "broker CPU",
        "generator",
        "spikes",
        "result",
    ];
    Table::new(format!("Trials on {}, in order", place(report, search)), headings, rows)
}

/// A trial in one line.
pub fn line(trial: &Trial) -> String {
    let (offered, carried) = (grouped(trial.rate_per_s as f64), grouped(trial.carried_per_s()));
    let (p99, outcome) = (latency(trial.p99_us), outcome(trial));
    format!("offered {offered:>9}/s, carried {carried:>9}/s, p99 {p99:>7}: {outcome}")
}

fn outcome(trial: &Trial) -> &'static str {
    match trial.passed {
        true => "passed",
        false if trial.disruption.is_some() => "disrupted",
        false => "missed",
    }
}
