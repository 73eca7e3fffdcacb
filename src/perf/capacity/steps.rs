//! The order of a test's loads: a search for each count of shards, a sustained run, and a search
//! with one node down. The node goes last, because the test cannot bring a stranger's back.
//!
//! A node that goes down or comes up during a search ends the test, and an election counts as a
//! miss.

use std::time::{Duration, Instant};

use super::load::TrialRunner;
use super::report::{CpuCosts, Goal, Interval, Report, Search, Sustained, bandwidth};
use super::search::{self, Bounds};
use super::site::Site;
use super::{Error, Progress, Test, doubt, drift, verdict};

/// Fewer requests a second say little about a 99th percentile.
const LEAST_REQUESTS_PER_S: u64 = 100;
/// Where the disks are not known, the search climbs from a rate that harms no cluster.
const GENTLE_BYTES_PER_S: f64 = 32e6;
/// A sustained run has about this many intervals, unless they would be too long or too large.
const INTERVALS: u32 = 120;
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

impl Test<'_> {
    pub(super) fn measure(&self, report: &mut Report) -> Result<(), Error> {
        for &shards in &self.settings.shard_counts {
            let search = self.search(Site::open(self, shards)?, report)?;
            report.max_rate_per_s = report.max_rate_per_s.max(search.max_rate_per_s);
            report.searches.push(search);
        }
        let Some(best) = report.best().cloned() else { return Ok(()) };
        let rate_per_s =
            best.max_rate_per_s.and_then(|rate| drift::rate_to_hold(rate, &self.settings.goal));
        if let Some((duration, rate_per_s)) = self.settings.sustain.zip(rate_per_s) {
            let mut intervals = Vec::new();
            let outcome = self.sustain(best.shards, rate_per_s, duration, &mut intervals);
            report.sustained = Sustained::of(best.shards, rate_per_s, intervals).map(|run| {
                let inconclusive = doubt::of_sustained(&run, &best, report, self.cpu_count());
                Sustained { inconclusive, ..run }
            });
            outcome?;
        }
        if let Some(wait) = self.settings.node_down {
            let mut site = Site::open(self, best.shards)?;
            site.lose_node(wait)?;
            report.node_down = Some(self.search(site, report)?);
        }
        Ok(())
    }

    fn cpu_count(&self) -> usize {
        self.settings.cpus.len()
    }

    fn search(&self, site: Site, report: &Report) -> Result<Search, Error> {
        let (goal, shards) = (&self.settings.goal, site.shards);
        let bytes_per_s = match self.scratch {
            Some(_) => bandwidth(&report.disk) / f64::from(self.replicas),
            None => GENTLE_BYTES_PER_S,
        };
        let guess_per_s = (bytes_per_s / goal.stored_bytes()) as u64;
        let bounds = Bounds {
            // Only the search with a node down has an earlier one with its shards to go by.
            first_per_s: (report.searches.iter().find(|it| it.shards == shards))
                .and_then(|it| it.max_rate_per_s)
                .unwrap_or(guess_per_s),
            least_per_s: LEAST_REQUESTS_PER_S * u64::from(goal.batch),
            required_per_s: goal.required_rate_per_s,
        };
        let mut found = TrialRunner::with(self, site, |runner| {
            let mut trials = Vec::new();
            while let Some(rate_per_s) = search::next_rate(&trials, &bounds) {
                (self.progress)(Progress::Trying { shards, rate_per_s });
                let trial = runner.offer(goal, rate_per_s, self.settings.trial)?;
                (self.progress)(Progress::Tried { shards, trial: &trial });
                trials.push(trial);
            }
            let best = search::best(&trials);
            let found = Search {
                shards,
                cpus: runner.cpus.clone(),
                nodes_down: runner.nodes_down(),
                max_rate_per_s: best.map(|trial| trial.rate_per_s),
                p99_us: best.and_then(|trial| trial.p99_us),
                trials,
                ..Search::default()
            };
            Ok(Search { cpu_costs: self.divide_cpu(runner, &found)?, ..found })
        })?;
        found.bottleneck =
            search::limit(&found.trials).map(|trial| verdict::bottleneck(trial, &found, report));
        found.inconclusive = doubt::of_search(&found, report, self.cpu_count());
        Ok(found)
    }

    /// Tells the producers' cost from the readers', by offering the highest rate again without the
    /// cold readers, and then without any.
    fn divide_cpu(
        &self,
        runner: &mut TrialRunner,
        search: &Search,
    ) -> Result<Option<CpuCosts>, Error> {
        let (goal, shards) = (self.settings.goal, search.shards);
        let Some((rate_per_s, all_us)) = search.max_rate_per_s.zip(search.cpu_us_per_message())
        else {
            return Ok(None);
        };
        let mut cost_us = |has_any: bool, goal: Goal, with_us: f64| {
            if !has_any {
                return Ok::<_, Error>(with_us);
            }
            (self.progress)(Progress::Trying { shards, rate_per_s });
            let trial = runner.offer(&goal, rate_per_s, self.settings.trial)?;
            // Noise must not make a reader's cost negative.
            Ok(trial.cpu_us_per_message().map_or(with_us, |us| us.min(with_us)))
        };
        let warm = Goal { cold_readers: 0, ..goal };
        let warm_us = cost_us(goal.cold_readers > 0, warm, all_us)?;
        let produce_us = cost_us(goal.consumers > 0, Goal { consumers: 0, ..warm }, warm_us)?;
        let each = |us: f64, readers: u32| (readers > 0).then(|| us / f64::from(readers));
        Ok(Some(CpuCosts {
            produce_us,
            consumer_us: each(warm_us - produce_us, goal.consumers),
            cold_reader_us: each(all_us - warm_us, goal.cold_readers),
        }))
    }

    fn sustain(
        &self,
        shards: usize,
        rate_per_s: u64,
        duration: Duration,
        intervals: &mut Vec<Interval>,
    ) -> Result<(), Error> {
        let length = (duration / INTERVALS).min(LONGEST_INTERVAL).max(self.settings.trial);
        TrialRunner::with(self, Site::open(self, shards)?, |runner| {
            let started = Instant::now();
            while intervals.is_empty() || started.elapsed() < duration {
                let left = duration.saturating_sub(started.elapsed());
                let last = intervals.last().map(|interval| &interval.trial);
                (self.progress)(Progress::Sustaining { rate_per_s, left, last });
                let length = length.min(left).max(self.settings.trial);
                let trial = runner.offer(&self.settings.goal, rate_per_s, length)?;
                intervals.push(Interval { time_s: started.elapsed().as_secs_f64(), trial });
            }
            Ok(())
        })
    }
}
