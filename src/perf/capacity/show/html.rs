//! A report as a page that needs nothing else. Every string passes through [`escaped`].

use std::fmt::Write;

use super::super::report::{Report, Sustained};
use super::{Table, server};
use crate::perf::report::chart::{Axis, Scale, Series, figure};
use crate::perf::report::html::{LATENCY, RATE, TIME, page};
use crate::perf::report::markup::{escaped, run_class};
use crate::perf::report::significant;

const PLOT_POINTS: usize = 400;
/// The grey of the style sheet, for what was asked beside what was measured.
const ASKED: usize = 7;

pub fn html(report: &Report) -> String {
    let mut body = format!("<p class=\"about\">{}</p>\n", escaped(server::subject(report)));
    for sentence in server::summary(report) {
        let _ = writeln!(body, "<p><strong>{}</strong></p>", escaped(&sentence));
    }
    for (heading, evidence) in server::bottlenecks(report) {
        let _ = writeln!(body, "<p><strong>{heading}.</strong> {}</p>", escaped(evidence));
    }
    for warning in server::warnings(report) {
        let text = escaped(&warning);
        let _ = writeln!(body, r#"<p class="warning run1">Warning: {text}.</p>"#);
    }
    let drift = report.sustained.iter().map(|run| drift(run, report.settings.goal.p99_us));
    let plots: String = drift.chain([searches(report), disk(report)]).collect();

    let setup = server::setup(report).into_iter().map(|(name, value)| vec![name.into(), value]);
    let setup = Table { title: "Server".into(), rows: [vec![]].into_iter().chain(setup).collect() };
    let tables =
        [server::rates(report), Some(setup), server::disk(report), server::disk_reads(report)];
    let trials = report.all_searches().map(|search| server::trials(report, search));
    let tables: String =
        tables.into_iter().chain(trials).flatten().map(|it| tabulate(&it)).collect();
    let _ = write!(
        body,
        "<div class=\"plots\">\n{plots}</div>\n<div class=\"tables\">\n{tables}</div>\n"
    );
    page("keelmq capacity", &escaped(server::subject(report)), &body)
}

fn drift(run: &Sustained, target_us: u64) -> String {
    let (unit_s, axis): (f64, fn() -> Axis) = match run.duration_s {
        ..300.0 => (1.0, || TIME),
        300.0..18_000.0 => (60.0, || Axis(Scale::Linear, |n| format!("{} min", significant(n)))),
        _ => (3600.0, || Axis(Scale::Linear, |n| format!("{} h", significant(n)))),
    };
    let points = run.thinned(PLOT_POINTS);
    let rates = points.iter().map(|(time_s, level)| (time_s / unit_s, level.achieved_per_s));
    let p99s = points.iter().filter_map(|(time_s, at)| Some((time_s / unit_s, at.p99_us? as f64)));
    let end = run.duration_s / unit_s;
    let rates = [
        level("offered", run.rate_per_s as f64, end),
        Series { run: 0, label: "carried", points: rates.collect() },
    ];
    let p99s = [
        level("target", target_us as f64, end),
        Series { run: 0, label: "p99", points: p99s.collect() },
    ];
    keyed("Sustained: messages a second", axis(), RATE, &rates)
        + &keyed("Sustained: p99", axis(), LATENCY, &p99s)
}

/// Every trial's p99 against its rate. The line of a rate that was tried twice runs through both.
fn searches(report: &Report) -> String {
    let labels: Vec<_> =
        report.all_searches().map(|search| server::place(report, search)).collect();
    let mut series = Vec::new();
    for (run, (search, label)) in report.all_searches().zip(&labels).enumerate() {
        let mut points: Vec<_> = (search.trials.iter())
            .filter_map(|trial| Some((trial.rate_per_s as f64, trial.p99_us? as f64)))
            .collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        series.push(Series { run, label, points });
    }
    let end = series.iter().flat_map(|line| &line.points).map(|point| point.0).reduce(f64::max);
    series.extend(end.map(|end| level("target", report.settings.goal.p99_us as f64, end)));
    keyed("Search: p99 by offered messages a second", RATE, LATENCY, &series)
}

fn disk(report: &Report) -> String {
    let mut depths: Vec<_> = report.disk.iter().map(|probe| probe.depth).collect();
    depths.sort_unstable();
    depths.dedup();
    let labels: Vec<_> = depths.iter().map(|depth| format!("depth {depth}")).collect();
    let series = depths.iter().zip(&labels).enumerate().map(|(run, (&depth, label))| {
        let probes = report.disk.iter().filter(|probe| probe.depth == depth);
        let points = probes.map(|probe| (probe.block_bytes as f64, probe.bytes_per_s / 1e6));
        Series { run, label, points: points.collect() }
    });
    let size = Axis(Scale::Logarithmic, |bytes| format!("{}B", RATE.1(bytes)));
    let bandwidth = Axis(Scale::Linear, significant);
    keyed("Disk: synced MB/s by block size", size, bandwidth, &series.collect::<Vec<_>>())
}

/// A level line from zero to `end`.
pub fn level(label: &str, value: f64, end: f64) -> Series<'_> {
    Series { run: ASKED, label, points: vec![(0.0, value), (end, value)] }
}

/// A figure with a legend of its own, because a colour means something else in each.
pub fn keyed(title: &str, x_axis: Axis, y_axis: Axis, series: &[Series]) -> String {
    let key = |line: &Series| {
        format!(r#"<span class="key {}">{}</span>"#, run_class(line.run), escaped(line.label))
    };
    let legend = series.iter().map(key).collect::<Vec<_>>().join("&emsp;");
    match figure(title, x_axis, y_axis, series) {
        figure if figure.is_empty() => figure,
        figure => format!("<div>{figure}{legend}</div>\n"),
    }
}

pub fn tabulate(Table { title, rows }: &Table) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(1);
    let title = escaped(title);
    let mut out =
        format!("<table>\n<tr class=\"section\"><th colspan=\"{columns}\">{title}</th></tr>\n");
    for (number, row) in rows.iter().enumerate() {
        let Some((name, cells)) = row.split_first() else { continue };
        let tag = if number == 0 { "th" } else { "td" };
        let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell)));
        let (name, cells) = (escaped(name), cells.collect::<String>());
        let _ = writeln!(out, r#"<tr><th scope="row">{name}</th>{cells}</tr>"#);
    }
    out + "</table>\n"
}

#[cfg(test)]
mod tests {
    use super::super::super::examples::{report, sustained};
    use super::*;

    #[test]
    fn a_page_plots_the_drift_and_keeps_text_as_text() {
        let (dir, error) = (Some("<script>".into()), Some("<script>".into()));
        let page = html(&Report { dir, error, sustained: Some(sustained(5000, 70)), ..report() });
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
        assert_eq!(page.matches("<svg").count(), 4);
        assert!(page.matches("<circle").count() < 3 * PLOT_POINTS);
    }

    #[test]
    fn a_test_that_measured_nothing_has_no_plots() {
        let page = html(&Report { disk: Vec::new(), searches: Vec::new(), ..report() });
        assert!(page.contains("/dev/nvme0n1") && !page.contains("<svg"));
    }
}
