//! A report for a terminal of 80 columns. The answer comes last, where the eye rests.

use std::fmt::Write;

use super::{Report, Sustained, Table, span};
use crate::perf::report::html::RATE;
use crate::perf::report::{aligned, micros, printable};

const WIDTH: usize = 80;
const PLOT_COLUMNS: usize = 64;
const PLOT_ROWS: usize = 6;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn terminal(report: &Report) -> String {
    let setup = super::setup(report).into_iter();
    let setup = setup.map(|(name, value)| format!("  {name:12}{}\n", printable(&value)));
    let mut parts = vec![format!("Server\n{}", setup.collect::<String>())];
    parts.extend([super::disk(report), super::rates(report)].into_iter().flatten().map(table));
    parts.extend(
        super::bottlenecks(report)
            .map(|(heading, evidence)| format!("{heading}\n{}", wrapped("  ", evidence))),
    );
    parts.extend(report.sustained.iter().flat_map(|run| drift(run, report.settings.goal.p99_us)));
    let warnings = super::warnings(report);
    parts.push(warnings.map(|warning| wrapped("Warning: ", &format!("{warning}."))).collect());
    parts.push(super::summary(report).iter().map(|sentence| wrapped("", sentence)).collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn table(Table { title, rows }: Table) -> String {
    let lines = rows.into_iter().map(|mut cells| (format!("  {}", cells.remove(0)), cells));
    format!("{title}\n{}", aligned(&lines.collect::<Vec<_>>()))
}

/// `text` after `lead`, broken between words. Later lines are indented.
fn wrapped(lead: &str, text: &str) -> String {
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
    use super::super::super::examples::{report, sustained};
    use super::*;

    #[test]
    fn bars_rise_with_their_values() {
        let plot = bars(&[600.0, 250.0, 0.0, 100.0], RATE.1);
        let rows: Vec<_> = plot.lines().map(str::trim_start).collect();
        assert_eq!(rows, ["600 ┤█", "500 ┤█", "400 ┤█", "300 ┤█▄", "200 ┤██", "100 ┤██ █"]);
    }

    #[test]
    fn a_report_fits_the_terminal_and_cannot_steer_it() {
        let (dir, error) = ("\x1b[2J".into(), Some("\x1b[2J".into()));
        let text =
            terminal(&Report { dir, error, sustained: Some(sustained(120, 70)), ..report() });
        assert!(text.lines().all(|line| line.chars().count() <= WIDTH), "{text}");
        assert!(!text.contains('\x1b'));
        for part in ["Capacity: 200,000", "on 1 shard: broker CPU", "did not hold for 2 h"] {
            assert!(text.contains(part), "{part}: {text}");
        }
    }
}
