//! One workload at rising rates: latency against the offered load, and the knee at which it leaves its plateau.

use std::fmt::Write;
use std::sync::atomic::AtomicBool;

use serde::Serialize;

use super::report::chart::{Axis, Mark, Scale, Series, marked_figure};
use super::report::html::{LATENCY, RATE, page};
use super::report::markup::{escaped, run_class};
use super::report::{FORMAT_VERSION, Latency, aligned, grouped, micros, printable};
use super::{Error, Progress, Report, Settings};
use crate::client::Acks;

/// The rates of a range, unless it is too narrow for so many.
const STEPS: u32 = 10;
const MAX_RATES: usize = 100;
const SUSTAINED_SHARE: f64 = 0.97;
/// A p99 has left the plateau at so many times its height.
const KNEE_FACTOR: u64 = 3;
/// The sweep ends once so many rates in a row were not sustained.
const MAX_MISSES: usize = 2;
const BAR_COLUMNS: f64 = 30.0;

/// This is JSON that users read, so a field keeps its name and meaning.
#[derive(Debug, Serialize)]
pub struct Sweep {
    pub format_version: u32,
    /// The last rate on the plateau. `None` if the highest rate is on it too, or the lowest is not sustained.
    pub knee_per_s: Option<u64>,
    /// Whether the generator may have been the limit at the next rate.
    pub knee_is_inconclusive: bool,
    pub runs: Vec<Report>,
}

/// What one run has shown.
#[derive(Clone, Copy)]
struct Point {
    offered_per_s: u64,
    is_sustained: bool,
    p99_us: u64,
}

impl Point {
    fn of(run: &Report) -> Self {
        let offered_per_s = run.workload.rate_per_s.unwrap_or(0);
        let is_sustained = carried_per_s(run) >= SUSTAINED_SHARE * offered_per_s as f64;
        Self { offered_per_s, is_sustained, p99_us: run.ack_latency().map_or(0, |it| it.p99_us) }
    }
}

fn carried_per_s(run: &Report) -> f64 {
    run.produce.as_ref().map_or(0.0, |it| it.throughput.messages_per_s)
}

/// Reads `1000,5000,20000`, or `1000..200000` for rates that rise by one factor.
pub fn parse_rates(text: &str) -> Result<Vec<u64>, String> {
    let rate = |text: &str| {
        let rate =
            text.trim().replace('_', "").parse().ok().filter(|it| (1..=1_000_000_000).contains(it));
        rate.ok_or_else(|| {
            format!("{text:?} is no rate from 1 to 1000000000; give RATE,RATE,... or FROM..TO")
        })
    };
    let mut rates = match text.split_once("..") {
        Some((from, to)) => {
            let (from, to): (u64, u64) = (rate(from)?, rate(to)?);
            let step = |number| {
                from as f64
                    * (to as f64 / from as f64).powf(f64::from(number) / f64::from(STEPS - 1))
            };
            (0..STEPS).map(|number| step(number).round() as u64).collect()
        }
        None => text.split(',').map(rate).collect::<Result<Vec<_>, _>>()?,
    };
    rates.sort_unstable();
    rates.dedup();
    (2..=MAX_RATES)
        .contains(&rates.len())
        .then_some(rates)
        .ok_or(format!("expected 2 to {MAX_RATES} different rates"))
}

/// Makes a run for each rate. `progress` is told the rate too.
pub fn run(
    settings: &Settings,
    rates: &[u64],
    interrupt: &AtomicBool,
    progress: &(dyn Fn(u64, Progress) + Sync),
) -> Result<Sweep, Error> {
    if settings.workload.messages.is_some() || settings.workload.acks == Acks::None {
        return Err(Error::Workload(
            "a sweep needs acknowledgements, and a duration in place of a count of messages".into(),
        ));
    }
    let (mut runs, mut settings) = (Vec::new(), settings.clone());
    settings.workload.description.clear();
    for &rate in rates {
        settings.workload.rate_per_s = Some(rate);
        runs.push(super::run(&settings, interrupt, &|it| progress(rate, it))?);
        if runs.iter().rev().take_while(|it| !Point::of(it).is_sustained).count() == MAX_MISSES {
            break;
        }
    }
    let knee = knee(&Vec::from_iter(runs.iter().map(Point::of)));
    Ok(Sweep {
        format_version: FORMAT_VERSION,
        knee_per_s: knee.map(|it| rates[it]),
        knee_is_inconclusive: knee.is_some_and(|it| runs[it + 1].generator.limited),
        runs,
    })
}

/// The last point on the plateau, unless that is the last of all. So a spike at a lower rate is no knee. The plateau's
/// height is the median p99 of the lower half of the sustained rates.
fn knee(points: &[Point]) -> Option<usize> {
    let mut p99s = Vec::from_iter(points.iter().filter(|it| it.is_sustained).map(|it| it.p99_us));
    p99s.truncate(p99s.len().div_ceil(2));
    p99s.sort_unstable();
    let plateau_us = p99s.get(p99s.len().saturating_sub(1) / 2)?;
    let last =
        points.iter().rposition(|it| it.is_sustained && it.p99_us <= KNEE_FACTOR * plateau_us)?;
    (last + 1 < points.len()).then_some(last)
}

impl Sweep {
    const HEADINGS: [&str; 6] = ["offered/s", "carried/s", "p50", "p99", "p99.9", "worst spike"];

    fn verdict(&self) -> String {
        match self.knee_per_s.map(|it| grouped(it as f64)) {
            Some(knee) if self.knee_is_inconclusive => {
                format!(
                    "The knee is at {knee} messages a second or more: the generator may have been the limit beyond that."
                )
            }
            Some(knee) => format!("The knee is at {knee} messages a second."),
            None if self.runs.iter().any(|it| Point::of(it).is_sustained) => {
                "There is no knee up to the highest rate.".into()
            }
            None => "No rate was sustained, so the knee is below the lowest.".into(),
        }
    }

    fn cells(run: &Report) -> [String; Self::HEADINGS.len()] {
        let latency = |pick: fn(&Latency) -> u64| {
            run.ack_latency().map_or("-".into(), |it| micros(pick(it) as f64))
        };
        let worst = run
            .spikes
            .iter()
            .max_by_key(|it| it.worst_us)
            .map_or("-".into(), |it| it.cause.to_string());
        let (offered, carried) =
            (grouped(Point::of(run).offered_per_s as f64), grouped(carried_per_s(run)));
        [
            offered,
            carried,
            latency(|it| it.p50_us),
            latency(|it| it.p99_us),
            latency(|it| it.p99_9_us),
            worst,
        ]
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let is_shared =
            |warning: &&String| self.runs.iter().all(|it| it.warnings.contains(warning));
        let own = self.runs.iter().flat_map(move |run| {
            let rate = grouped(Point::of(run).offered_per_s as f64);
            run.warnings
                .iter()
                .filter(move |it| !is_shared(it))
                .map(move |it| format!("at {rate} a second, {it}"))
        });
        self.runs.iter().take(1).flat_map(|it| &it.warnings).filter(is_shared).cloned().chain(own)
    }

    /// A table whose bars are the p99 on a logarithmic scale.
    pub fn text(&self) -> String {
        let rows =
            [Self::HEADINGS.map(String::from)].into_iter().chain(self.runs.iter().map(Self::cells));
        let table = aligned(&Vec::from_iter(rows.map(|it| (String::new(), it.into()))));
        let logs =
            Vec::from_iter(self.runs.iter().map(|it| (Point::of(it).p99_us.max(1) as f64).log10()));
        let (low, high) =
            logs.iter().fold((f64::MAX, 0.0_f64), |(low, high), &it| (low.min(it), high.max(it)));
        let bars = self.runs.iter().zip(&logs).map(|(run, log)| {
            let bar = "█".repeat(1 + ((log - low) / (high - low).max(1.0) * BAR_COLUMNS) as usize);
            if self.knee_per_s == run.workload.rate_per_s { bar + " ← knee" } else { bar }
        });
        let mut out = String::new();
        table
            .lines()
            .zip(["p99".into()].into_iter().chain(bars))
            .for_each(|(row, bar)| _ = writeln!(out, "{row}   {bar}"));
        self.warnings().for_each(|it| _ = writeln!(out, "Warning: {}", printable(&it)));
        out + &self.verdict() + "\n"
    }

    pub fn html(&self) -> String {
        type Percentile = (&'static str, fn(&Latency) -> u64);
        let percentiles: [Percentile; 3] =
            [("p50", |it| it.p50_us), ("p99", |it| it.p99_us), ("p99.9", |it| it.p99_9_us)];
        let offered = |run| Point::of(run).offered_per_s as f64;
        let series =
            Vec::from_iter(percentiles.into_iter().enumerate().map(|(run, (label, pick))| {
                let points = self
                    .runs
                    .iter()
                    .filter_map(|it| Some((offered(it), pick(it.ack_latency()?) as f64)));
                Series { run, label, points: points.collect() }
            }));
        let knee = self.knee_per_s.map(|it| Mark {
            run: 6,
            span: it as f64..it as f64,
            label: "knee".into(),
            tip: self.verdict(),
        });
        let plot = marked_figure(
            "Ack latency by offered load",
            Axis(Scale::Logarithmic, RATE.1),
            LATENCY,
            &series,
            knee.as_slice(),
        );
        let keys =
            String::from_iter(series.iter().map(|it| {
                format!(r#"<span class="key {}">{}</span>"#, run_class(it.run), it.label)
            }));
        let warnings = String::from_iter(
            self.warnings().map(|it| format!("<p class=\"warning\">{}</p>\n", escaped(&it))),
        );
        let rows = String::from_iter(
            self.runs
                .iter()
                .map(|it| format!("<tr><td>{}</td></tr>\n", Self::cells(it).join("</td><td>"))),
        );
        let body = format!(
            r#"<p>{verdict}</p>
{warnings}<p class="legend">{keys}</p>
<div class="tables"><div class="sweep">{plot}</div>
<table><tr><th>{headings}</th></tr>
{rows}</table></div>
"#,
            verdict = self.verdict(),
            headings = Self::HEADINGS.join("</th><th>"),
        );
        page("keelmq bench", &escaped(self.runs.first().map_or("", |it| &it.label)), &body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_knee_is_the_last_rate_on_the_plateau() {
        // Zero stands for a rate that was not sustained.
        let knee_of = |p99s: &[u64]| {
            knee(&Vec::from_iter(p99s.iter().map(|&p99_us| Point {
                offered_per_s: 1,
                is_sustained: p99_us > 0,
                p99_us,
            })))
        };
        assert_eq!(knee_of(&[10, 11, 12, 25, 80, 900]), Some(3));
        assert_eq!(knee_of(&[10, 500, 12, 13, 14, 15, 0, 0]), Some(5));
        assert_eq!(knee_of(&[10, 0]), Some(0));
        assert_eq!([knee_of(&[10, 500, 12]), knee_of(&[0, 0])], [None, None]);
    }

    #[test]
    fn rates_are_a_list_or_a_range() {
        assert_eq!(parse_rates("300, 1_000,20").unwrap(), [20, 300, 1000]);
        assert_eq!(parse_rates("1..512").unwrap(), [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]);
        for wrong in ["", "5", "5,5", "0..9", "1..", "1,-2", "1..1e99"] {
            assert!(parse_rates(wrong).is_err(), "{wrong}");
        }
    }
}
