//! A run's spikes on its timeline, for a terminal and for the page.

use std::fmt::Write;

use super::chart::Mark;
use super::markup::{escaped, run_class};
use super::text::{grouped, micros, printable};
use super::{Report, Sample};
use crate::trace::Spike;

/// So many of a run's worst spikes are described. JSON has all.
const DESCRIBED: usize = 9;
const COLUMNS: usize = 72;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The worst spikes in the order of their times, each with its number.
fn described(run: &Report) -> impl Iterator<Item = (usize, &Spike)> {
    let mut worst = Vec::from_iter(&run.spikes);
    worst.sort_by_key(|it| {
        (it.cause != crate::trace::Cause::Election, std::cmp::Reverse(it.worst_us))
    });
    worst.truncate(DESCRIBED);
    worst.sort_by_key(|it| it.unix_us);
    (1..).zip(worst)
}

fn headline(spike: &Spike) -> String {
    let (length, worst) = (micros(spike.length_us as f64), micros(spike.worst_us as f64));
    let (time_s, requests) = (spike.time_s.unwrap_or(0.0), grouped(spike.requests as f64));
    format!(
        "{} at {time_s:.2} s for {length}: {requests} request(s) took up to {worst}",
        spike.cause
    )
}

fn title(run: &Report, is_alone: bool) -> String {
    let name = if is_alone { String::new() } else { format!(" of {}", run.label) };
    match run.spikes.len() {
        count @ ..=DESCRIBED => format!("Spikes{name}: {count}"),
        count => format!("Spikes{name}: {count}, of which the worst {DESCRIBED} are described"),
    }
}

/// Nothing for a run without spikes.
pub fn text(runs: &[Report]) -> String {
    let mut out = String::new();
    for run in runs.iter().filter(|it| !it.spikes.is_empty()) {
        _ = write!(out, "{}\n{}", printable(&title(run, runs.len() == 1)), timeline(run));
        for (number, spike) in described(run) {
            _ = writeln!(out, "  {number}  {}", headline(spike));
            spike.evidence.iter().for_each(|it| _ = writeln!(out, "       {}", printable(it)));
        }
    }
    out
}

/// A line of the p99 over time, on a logarithmic scale, and below it a mark for each spike.
fn timeline(run: &Report) -> String {
    let (length_s, columns) =
        (run.timeline.last().map_or(0.0, |it| it.time_s), run.timeline.len().min(COLUMNS));
    let column = |time_s: f64| {
        ((time_s / length_s * columns as f64) as usize).min(columns.saturating_sub(1))
    };
    let (mut p99s, mut marks, mut start_s) = (vec![None; columns], vec![' '; columns], 0.0);
    for &Sample { time_s, ack_p99_us, fetch_p99_us, .. } in &run.timeline {
        let p99 = &mut p99s[column((std::mem::replace(&mut start_s, time_s) + time_s) / 2.0)];
        *p99 = ack_p99_us.or(fetch_p99_us).max(*p99);
    }
    let known = p99s.iter().flatten().map(|&it| it.max(1) as f64);
    let (Some(low), Some(high)) = (known.clone().reduce(f64::min), known.reduce(f64::max)) else {
        return String::new();
    };
    let bar = |p99: &Option<u64>| {
        p99.map_or(' ', |it| {
            BARS[(((it as f64 / low).ln() / (high / low).ln() * 7.0).round() as usize).min(7)]
        })
    };
    let numbered = described(run).map(|(number, it)| (char::from(b'0' + number as u8), it));
    for (mark, spike) in run.spikes.iter().map(|it| ('^', it)).chain(numbered) {
        marks[column(spike.time_s.unwrap_or(0.0))] = mark;
    }
    let (bars, marks) = (String::from_iter(p99s.iter().map(bar)), String::from_iter(marks));
    format!("  p99  {bars}  {} to {}\n       {}\n", micros(low), micros(high), marks.trim_end())
}

pub fn marks(runs: &[Report]) -> Vec<Mark> {
    let of_run = |(run, report): (usize, &Report)| {
        let numbered = Vec::from_iter(described(report));
        let mark = |spike: &Spike| {
            let (from, number) =
                (spike.time_s.unwrap_or(0.0), numbered.iter().find(|it| std::ptr::eq(it.1, spike)));
            let label = number.map(|it| it.0.to_string()).unwrap_or_default();
            Mark {
                run,
                span: from..from + spike.length_us as f64 / 1e6,
                label,
                tip: headline(spike),
            }
        };
        Vec::from_iter(report.spikes.iter().map(mark))
    };
    runs.iter().enumerate().flat_map(of_run).collect()
}

pub fn html(runs: &[Report]) -> String {
    let mut out = String::new();
    for (number, run) in runs.iter().enumerate().filter(|it| !it.1.spikes.is_empty()) {
        let (class, title) = (run_class(number), escaped(&title(run, runs.len() == 1)));
        _ = writeln!(out, r#"<h2 class="key {class}">{title}</h2><ol class="spikes">"#);
        for (_, spike) in described(run) {
            let evidence = String::from_iter(
                spike.evidence.iter().map(|it| format!("<p>{}</p>", escaped(it))),
            );
            _ = writeln!(out, "<li>{}{evidence}</li>", headline(spike));
        }
        out += "</ol>\n";
    }
    out
}
