//! One or more runs as a page that needs nothing else: no script, font or file from elsewhere.
//! Every string from a report passes through [`escaped`].

use std::fmt::Write;

use super::chart::{Axis, Scale, Series, figure, marked_figure};
use super::markup::{escaped, run_class};
use super::section::Section;
use super::text::{micros, significant};
use super::{LATENCIES, Report, Sample};
use super::{spikes, table};

pub const TIME: Axis = Axis(Scale::Linear, |seconds| format!("{} s", significant(seconds)));
/// Brief, because a million written out does not fit beside a plot.
pub const RATE: Axis = Axis(Scale::Linear, |rate| match rate {
    ..999.5 => significant(rate),
    999.5..999_500.0 => format!("{}k", significant(rate / 1e3)),
    _ => format!("{}M", significant(rate / 1e6)),
});
pub const LATENCY: Axis = Axis(Scale::Logarithmic, micros);
const SIZE: Axis = Axis(Scale::Linear, |bytes| format!("{} MB", significant(bytes / 1e6)));
/// Percentiles as "one request in N is slower", which gives each further nine the same width.
const PERCENTILE: Axis = Axis(Scale::Logarithmic, |one_in| {
    let decimals = (one_in.log10().ceil() - 2.0).clamp(0.0, 12.0) as usize;
    format!("p{:.decimals$}", 100.0 - 100.0 / one_in)
});

/// The runs side by side, with plots.
pub fn html(runs: &[Report]) -> String {
    let labels: Vec<_> = runs.iter().map(|run| escaped(&run.label)).collect();
    let keys: Vec<_> = (labels.iter().enumerate())
        .map(|(run, label)| format!(r#"<span class="key {}">{label}</span>"#, run_class(run)))
        .collect();
    let mut descriptions = runs.iter().map(|run| &run.workload.description);
    let shared = descriptions.next().filter(|first| descriptions.all(|other| other == *first));
    let mut warnings = String::new();
    for (run, warning) in table::warnings(runs) {
        let (class, warning) = (run_class(run), escaped(&warning));
        let _ = writeln!(warnings, r#"<p class="warning {class}">{warning}</p>"#);
    }
    let body = format!(
        r#"<p class="about">{description}</p>
{warnings}<p class="legend">{legend}</p>
<div class="plots">
{plots}</div>
{spikes}<div class="tables">
{results}{settings}</div>
"#,
        description = shared.map_or(String::new(), |text| escaped(text)),
        legend = keys.join(" "),
        plots = plots(runs),
        spikes = spikes::html(runs),
        results = tabulate(&keys, &table::results(runs)),
        settings = tabulate(&keys, &[table::workload(runs), table::setup(runs)]),
    );
    page("keelmq bench", &labels.join(", "), &body)
}

/// A whole page of `command` about `subject`. All three arguments are HTML.
pub fn page(command: &str, subject: &str, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{command}: {subject}</title>
<style>
{style}</style>
<h1>{command}</h1>
{body}</html>
"#,
        style = include_str!("style.css"),
    )
}

fn plots(runs: &[Report]) -> String {
    let produced = over_time(runs, |run, s| run.produce.is_some().then_some(s.produced_per_s));
    let consumed = over_time(runs, |run, s| run.consume.is_some().then_some(s.consumed_per_s));
    let mut out = figure("Messages produced a second", TIME, RATE, &produced);
    out += &figure("Messages consumed a second", TIME, RATE, &consumed);
    for kind in &LATENCIES {
        let spectrum = series(runs, |run| {
            let points = (kind.overall)(run).into_iter().flat_map(|all| &all.distribution);
            points.map(|&(percentile, us)| (100.0 / (100.0 - percentile), us as f64)).collect()
        });
        let p99 = over_time(runs, |_, sample| Some((kind.p99_us)(sample)? as f64));
        out += &figure(&format!("{} by percentile", kind.title), PERCENTILE, LATENCY, &spectrum);
        let title = format!("{}, p99 over time", kind.title);
        out += &marked_figure(&title, TIME, LATENCY, &p99, &spikes::marks(runs));
    }
    let disk = over_time(runs, |_, sample| Some(sample.disk_bytes? as f64));
    out + &figure("Size on disk", TIME, SIZE, &disk)
}

fn over_time(runs: &[Report], value: impl Fn(&Report, &Sample) -> Option<f64>) -> Vec<Series<'_>> {
    series(runs, |run| {
        run.timeline.iter().filter_map(|at| Some((at.time_s, value(run, at)?))).collect()
    })
}

fn series(runs: &[Report], points: impl Fn(&Report) -> Vec<(f64, f64)>) -> Vec<Series<'_>> {
    (runs.iter().enumerate())
        .map(|(run, report)| Series { run, label: &report.label, points: points(report) })
        .collect()
}

fn tabulate(headings: &[String], sections: &[Section]) -> String {
    let mut out = format!("<table>\n<tr><td></td><th>{}</th></tr>\n", headings.join("</th><th>"));
    for Section { title, rows, .. } in sections {
        let columns = headings.len() + 1;
        let _ = writeln!(out, r#"<tr class="section"><th colspan="{columns}">{title}</th></tr>"#);
        for (name, cells) in rows {
            let cells: Vec<_> = cells.iter().map(|cell| escaped(cell)).collect();
            let cells = cells.join("</td><td>");
            let _ = writeln!(out, r#"<tr><th scope="row">{name}</th><td>{cells}</td></tr>"#);
        }
    }
    out + "</table>\n"
}
