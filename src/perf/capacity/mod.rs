//! The capacity test: [`run`] inspects the system, probes the disk, searches for the highest rate
//! that a real broker carries within a latency target, and may then hold a rate for hours.
//!
//! It writes only inside one fresh directory, never more than a fixed space at a time, and removes
//! that directory however it ends. Once it has begun it always gives a [`Report`], which after a
//! failure or an interrupt holds what was measured until then.
//!
//! `system`, `disk` and `load` measure. `search`, `verdict`, `drift` and `warnings` judge, and do
//! no I/O.

mod context;
mod disk;
mod drift;
mod error;
#[cfg(test)]
mod examples;
mod load;
mod report;
mod scratch;
mod search;
mod settings;
pub mod show;
mod system;
mod verdict;
mod warnings;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use self::context::Progress;
use self::context::Test;
pub use self::error::Error;
use self::load::TrialRunner;
pub use self::report::{Goal, Report, Trial};
use self::report::{Interval, Search, Sustained};
use self::scratch::Scratch;
use self::search::Bounds;
pub use self::settings::Settings;
use super::host;
use crate::io::Backend;

/// Fewer requests a second say little about a 99th percentile.
const LEAST_REQUESTS_PER_S: u64 = 100;
/// A sustained run has about this many intervals, unless they would be too long or too large.
const INTERVALS: u32 = 120;
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// Makes one test, which ends early once `interrupt` is set. An error means that nothing was begun.
pub fn run(
    settings: &Settings,
    interrupt: &AtomicBool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Report, Error> {
    let most_shards = settings.shard_counts.last().copied().unwrap_or(1);
    let scratch = Scratch::create(&settings.dir, settings.space_bytes, most_shards)?;
    let mut facts = system::inspect(&scratch, most_shards);
    let mut report =
        Report::begin(settings, scratch.space_bytes, host::describe(Some(&settings.dir)));

    let test = Test { settings, scratch: &scratch, interrupt, progress };
    let outcome = match (warnings::blockers(&facts, scratch.space_bytes), facts.backend.clone()) {
        (blockers, Some(Ok(backend))) if blockers.is_empty() => {
            (report.driver, report.file_io) =
                (Some(backend.driver.name()), Some(backend.caching.name()));
            // On a thread of its own, because it moves between CPUs and the caller's must not.
            let (outcome, other_load_cores) = system::watch_others(&settings.cpus, || {
                std::thread::scope(|scope| {
                    scope.spawn(|| test.measure(&backend, &mut report)).join()
                })
            });
            facts.other_load_cores = other_load_cores;
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }
        (blockers, _) => {
            let causes: Vec<_> = blockers.iter().map(ToString::to_string).collect();
            report.warnings = blockers;
            Err(Error::Blocked(causes.join("; also, ")))
        }
    };
    // Ctrl-C also ends the broker, so the interrupt is the error to report.
    let failure = outcome.err().map(|error| match interrupt.load(Ordering::Relaxed) {
        true => super::Error::Interrupted.into(),
        false => error,
    });
    report.peak_space_bytes = scratch.peak_bytes();
    let failures = failure.into_iter().chain(scratch.remove().err());
    report.error = failures.map(|error| error.to_string()).reduce(|a, b| format!("{a}; also, {b}"));
    report.warnings.extend(warnings::of_system(&facts, &report.host));
    report.warnings.extend(warnings::of_test(&report, &facts));
    report.acceptance = verdict::acceptance(&report);
    Ok(report)
}

impl Test<'_> {
    fn measure(&self, backend: &Backend, report: &mut Report) -> Result<(), Error> {
        disk::probe(self, backend, &mut report.disk)?;
        for &shards in &self.settings.shard_counts {
            let search = self.search(shards, report)?;
            report.max_rate_per_s = report.max_rate_per_s.max(search.max_rate_per_s);
            report.searches.push(search);
        }
        let plan = report.best().and_then(|best| {
            let rate_per_s = drift::rate_to_hold(best.max_rate_per_s?, &self.settings.goal)?;
            Some((best.shards, rate_per_s))
        });
        let Some((duration, (shards, rate_per_s))) = self.settings.sustain.zip(plan) else {
            return Ok(());
        };
        let mut intervals = Vec::new();
        let outcome = self.sustain(shards, rate_per_s, duration, &mut intervals);
        report.sustained = Sustained::of(shards, rate_per_s, intervals);
        outcome
    }

    fn search(&self, shards: usize, report: &Report) -> Result<Search, Error> {
        let Settings { goal, trial: duration, .. } = self.settings;
        let bounds = Bounds {
            first_per_s: (report::bandwidth(&report.disk) / goal.stored_bytes()) as u64,
            least_per_s: LEAST_REQUESTS_PER_S * u64::from(goal.batch),
            required_per_s: goal.required_rate_per_s,
        };
        let mut runner = TrialRunner::start(self, shards)?;
        let mut trials = Vec::new();
        while let Some(rate_per_s) = search::next_rate(&trials, &bounds) {
            (self.progress)(Progress::Trying { shards, rate_per_s });
            let trial = runner.offer(rate_per_s, *duration)?;
            (self.progress)(Progress::Tried { shards, trial: &trial });
            trials.push(trial);
        }
        let best = search::best(&trials);
        Ok(Search {
            shards,
            max_rate_per_s: best.map(|trial| trial.rate_per_s),
            p99_us: best.and_then(|trial| trial.p99_us),
            bottleneck: search::limit(&trials)
                .map(|trial| verdict::bottleneck(trial, &runner.cpus, &report.disk, goal)),
            cpus: runner.cpus.clone(),
            trials,
        })
    }

    fn sustain(
        &self,
        shards: usize,
        rate_per_s: u64,
        duration: Duration,
        intervals: &mut Vec<Interval>,
    ) -> Result<(), Error> {
        let length = (duration / INTERVALS).min(LONGEST_INTERVAL).max(self.settings.trial);
        let mut runner = TrialRunner::start(self, shards)?;
        let started = Instant::now();
        while intervals.is_empty() || started.elapsed() < duration {
            let left = duration.saturating_sub(started.elapsed());
            let last = intervals.last().map(|interval| &interval.trial);
            (self.progress)(Progress::Sustaining { rate_per_s, left, last });
            let trial = runner.offer(rate_per_s, length.min(left).max(self.settings.trial))?;
            intervals.push(Interval { time_s: started.elapsed().as_secs_f64(), trial });
        }
        Ok(())
    }
}
