//! A report for a terminal of 80 columns. The answer comes last, where the eye rests.

use std::fmt::Write;

use super::super::report::{Report, Sustained};
use super::{Table, server, span};
use crate::perf::report::html::RATE;
use crate::perf::report::{aligned, micros, printable};

const WIDTH: usize = 80;
const PLOT_COLUMNS: usize = 64;
const PLOT_ROWS: usize = 6;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn terminal(report: &Report) -> String {
    let setup = server::setup(report).into_iter();
    let setup = setup.map(|(name, value)| format!("  {name:12}{}\n", printable(&value)));
    let machine = if report.dir.is_some() { "Server" } else { "Generator and cluster" };
    let mut parts = vec![format!("{machine}\n{}", setup.collect::<String>())];
    let tables = [server::disk(report), server::disk_reads(report), server::rates(report)];
    parts.extend(tables.iter().flatten().map(table));
    parts.extend(
        server::bottlenecks(report)
            .map(|(heading, evidence)| format!("{heading}\n{}", wrapped("  ", evidence))),
    );
    parts.extend(report.sustained.iter().flat_map(|run| drift(run, report.settings.goal.p99_us)));
    let warnings = server::warnings(report);
    parts.push(warnings.map(|warning| wrapped("Warning: ", &format!("{warning}."))).collect());
    parts.push(server::summary(report).iter().map(|sentence| wrapped("", sentence)).collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn table(Table { title, rows }: &Table) -> String {
    let lines = rows.iter().map(|cells| {
        let mut cells = cells.iter().map(|cell| printable(cell));
        (format!("  {}", cells.next().unwrap_or_default()), cells.collect())
    });
    format!("{}\n{}", printable(title), aligned(&lines.collect::<Vec<_>>()))
}

/// `text` after `lead`, broken between words. Later lines are indented.
pub fn wrapped(lead: &str, text: &str) -> String {
    let (mut out, mut line) = (String::new(), lead.to_owned());
    for word in printable(text).split(' ') {
        if line.chars().count() + word.chars().count() > WIDTH {
            let _ = writeln!(out, "{}", line.trim_end());
            line = "  ".to_owned();
        }
        let _ = write!(line, "{word} ");
    }
    out + line.trim_end() + "\n"
}

fn drift(run: &Sustained, target_us: u64) -> [String; 2] {
    let points = run.thinned(PLOT_COLUMNS);
    let levels = (0..PLOT_COLUMNS).map(|column| points[column * points.len() / PLOT_COLUMNS].1);
    let rates: Vec<_> = levels.clone().map(|level| level.achieved_per_s).collect();
    let p99s: Vec<_> = levels.map(|level| level.p99_us.unwrap_or(0) as f64).collect();
    let axis = format!("{:11}0{:>2$}\n", "", span(run.duration_s), PLOT_COLUMNS - 1);
    let target = micros(target_us as f64);
    [
        format!("Messages a second over time\n{}{axis}", bars(&rates, RATE.1)),
        format!("p99 over time, against a target of {target}\n{}{axis}", bars(&p99s, micros)),
    ]
}

/// A bar for each value, on a scale from zero to the greatest. Each row is labelled with its top.
fn bars(values: &[f64], label: fn(f64) -> String) -> String {
    let top = values.iter().copied().fold(1.0, f64::max);
    let mut out = String::new();
    for row in (0..PLOT_ROWS).rev() {
        let cell = |value: &f64| {
            let eighths = (value / top * (8 * PLOT_ROWS) as f64).ceil() as usize;
            EIGHTHS[eighths.saturating_sub(8 * row).min(8)]
        };
        let label = label(top * (row + 1) as f64 / PLOT_ROWS as f64);
        let cells: String = values.iter().map(cell).collect();
        let _ = writeln!(out, "{label:>9} ┤{}", cells.trim_end());
    }
    out
}

#[cfg(test)]
mod tests {
    use super::super::super::examples::{doubt, report, sustained};
    use super::*;

    #[test]
    fn bars_rise_with_their_values() {
        let plot = bars(&[600.0, 250.0, 0.0, 100.0], RATE.1);
        let rows: Vec<_> = plot.lines().map(str::trim_start).collect();
        assert_eq!(rows, ["600 ┤█", "500 ┤█", "400 ┤█", "300 ┤█▄", "200 ┤██", "100 ┤██ █"]);
    }

    #[test]
    fn an_inconclusive_rate_is_shown_as_a_lower_bound() {
        let mut report = Report { inconclusive: Some(doubt()), ..report() };
        report.searches[0].inconclusive = Some(doubt());
        for text in [terminal(&report), super::super::html(&report)] {
            assert!(text.contains("Capacity: at least 200,000"), "{text}");
            assert!(text.contains("Inconclusive: the machine was busy"), "{text}");
            assert_eq!(text.matches("at least 200,000").count(), 2, "{text}");
        }
    }

    #[test]
    fn a_report_fits_the_terminal_and_cannot_steer_it() {
        let (dir, error) = (Some("\x1b[2J".into()), Some("\x1b[2J".into()));
        let text =
            terminal(&Report { dir, error, sustained: Some(sustained(120, 70)), ..report() });
        assert!(text.lines().all(|line| line.chars().count() <= WIDTH), "{text}");
        assert!(!text.contains('\x1b'));
        for part in ["Capacity: 200,000", "on 1 shard: broker CPU", "did not hold for 2 h"] {
            assert!(text.contains(part), "{part}: {text}");
        }
    }
}
