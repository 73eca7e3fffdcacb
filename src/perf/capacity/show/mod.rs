//! A report in words and rows. The terminal and the web page show the same ones, and each makes
//! the text safe for itself.

mod html;
mod terminal;

pub use self::html::html;
pub use self::terminal::terminal;
use super::report::{Level, Report, Search, Sustained, Trial};
use crate::base::units::format_bytes;
use crate::perf::report::table::HOST_FACTS;
use crate::perf::report::{grouped, micros, significant};

/// The first row holds the headings, and each row's first cell names it.
struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Nothing, if there are no rows.
    fn new<const COLUMNS: usize>(
        title: impl Into<String>,
        headings: [&str; COLUMNS],
        rows: impl Iterator<Item = [String; COLUMNS]>,
    ) -> Option<Self> {
        let rows: Vec<_> =
            [headings.map(String::from)].into_iter().chain(rows).map(Vec::from).collect();
        (rows.len() > 1).then(|| Self { title: title.into(), rows })
    }
}

/// The answer, in a sentence or a few.
fn summary(report: &Report) -> Vec<String> {
    let goal = &report.settings.goal;
    let (size, target) = (format_bytes(goal.size_bytes.into()), latency(Some(goal.p99_us)));
    let capacity = report.best().map(|best| match best.max_rate_per_s {
        Some(rate) => format!(
            "Capacity: {} synced messages of {size} a second, with a p99 within {target}, on {}.",
            grouped(rate as f64),
            shards(best.shards),
        ),
        None => format!("Capacity: no rate had a p99 within {target}."),
    });
    let acceptance = report.acceptance.as_ref().map(|acceptance| {
        format!("{}: {}.", if acceptance.passed { "Passed" } else { "Failed" }, acceptance.reason)
    });
    let stop = report.error.as_ref().map(|error| format!("Stopped early: {error}."));
    [capacity, report.sustained.as_ref().map(drift), stop, acceptance]
        .into_iter()
        .flatten()
        .collect()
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
fn bottlenecks(report: &Report) -> impl Iterator<Item = (String, &str)> {
    report.searches.iter().filter_map(|search| {
        let bottleneck = search.bottleneck.as_ref()?;
        let heading =
            format!("Bottleneck on {}: {}", shards(search.shards), bottleneck.kind.name());
        Some((heading, bottleneck.evidence.as_str()))
    })
}

/// Each warning, but for those that the error spells out already.
fn warnings(report: &Report) -> impl Iterator<Item = String> {
    let error = report.error.as_deref().unwrap_or_default();
    report.warnings.iter().map(ToString::to_string).filter(move |text| !error.contains(text))
}

fn setup(report: &Report) -> Vec<(&'static str, String)> {
    let host = HOST_FACTS.iter().filter_map(|(name, fact)| Some((*name, fact(&report.host)?)));
    let (peak, space) = (report.peak_space_bytes, report.settings.space_bytes);
    let own = [
        ("directory", report.dir.clone()),
        ("space used", format!("{} of {} allowed", format_bytes(peak), format_bytes(space))),
        ("started", format!("{}, keelmq {}", report.started_at, report.keelmq_version)),
    ];
    let io = report.driver.zip(report.file_io);
    host.chain(io.map(|(driver, files)| ("driver", format!("{driver}, {files} I/O"))))
        .chain(own)
        .collect()
}

fn disk(report: &Report) -> Option<Table> {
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
        format!("Disk: commits of {} writes and one fdatasync", report.file_io?),
        headings,
        rows,
    )
}

fn rates(report: &Report) -> Option<Table> {
    let goal = &report.settings.goal;
    let megabytes = |rate: u64| significant(rate as f64 * f64::from(goal.size_bytes) / 1e6);
    let rows = report.searches.iter().map(|search| {
        [
            search.shards.to_string(),
            search.max_rate_per_s.map_or("none".into(), |rate| grouped(rate as f64)),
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

fn trials(search: &Search) -> Option<Table> {
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let rows = search.trials.iter().map(|trial| {
        [
            grouped(trial.rate_per_s as f64),
            grouped(trial.achieved_per_s),
            latency(trial.p99_us),
            trial.broker_cpu_cores.map_or("-".into(), percent),
            percent(trial.generator_busiest_thread_cpu),
            outcome(trial).into(),
        ]
    });
    let headings = ["offered/s", "carried/s", "p99", "broker CPU", "generator", "result"];
    Table::new(format!("Trials on {}, in order", shards(search.shards)), headings, rows)
}

/// A trial in one line.
pub fn line(trial: &Trial) -> String {
    let (offered, carried) = (grouped(trial.rate_per_s as f64), grouped(trial.achieved_per_s));
    let (p99, outcome) = (latency(trial.p99_us), outcome(trial));
    format!("offered {offered:>9}/s, carried {carried:>9}/s, p99 {p99:>7}: {outcome}")
}

fn outcome(trial: &Trial) -> &'static str {
    if trial.passed { "passed" } else { "missed" }
}

pub fn shards(count: usize) -> String {
    format!("{count} shard{}", if count == 1 { "" } else { "s" })
}

/// Seconds, in the unit that suits them.
pub fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{} s", significant(seconds)),
        120.0..7200.0 => format!("{} min", significant(seconds / 60.0)),
        _ => format!("{} h", significant(seconds / 3600.0)),
    }
}

fn latency(us: Option<u64>) -> String {
    us.map_or("-".into(), |us| micros(us as f64))
}
