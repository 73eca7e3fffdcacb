//! A sustained run's rate, and what its intervals add up to.
//!
//! The run has about 120 intervals, each of which writes a new topic and deletes it. The report
//! compares the medians of the first and the last tenth.

use super::report::{Goal, Interval, Level, Sustained};
use super::search::rounded;

/// The highest rate lies at the edge, where noise alone would make half of the intervals miss.
const HELD_SHARE: f64 = 0.8;
/// A rate is held if no more than one interval in this many misses.
const INTERVALS_PER_MISS: usize = 20;

/// The required rate or else a share of the highest. Nothing, if the server has failed already.
pub fn rate_to_hold(max_rate_per_s: u64, goal: &Goal) -> Option<u64> {
    match goal.required_rate_per_s {
        Some(required) => (required <= max_rate_per_s).then_some(required),
        None => Some(rounded(max_rate_per_s as f64 * HELD_SHARE)),
    }
}

pub fn holds(missed_intervals: usize, intervals: usize) -> bool {
    missed_intervals * INTERVALS_PER_MISS <= intervals
}

impl Sustained {
    /// Sums up `intervals`, unless there are none.
    pub(super) fn of(shards: usize, rate_per_s: u64, intervals: Vec<Interval>) -> Option<Self> {
        let missed_intervals = intervals.iter().filter(|interval| !interval.trial.passed).count();
        let tenth = intervals.len().div_ceil(10);
        Some(Self {
            shards,
            rate_per_s,
            duration_s: intervals.last()?.time_s,
            written_bytes: intervals.iter().map(|interval| interval.trial.written_bytes).sum(),
            missed_intervals,
            held: holds(missed_intervals, intervals.len()),
            inconclusive: None,
            start: medians(&intervals[..tenth]),
            end: medians(&intervals[intervals.len() - tenth..]),
            intervals,
        })
    }

    /// At most `count` points in time. Each has the worst of its intervals, so no dip is lost.
    pub(super) fn thinned(&self, count: usize) -> Vec<(f64, Level)> {
        let worst = |intervals: &[Interval]| {
            let trials = intervals.iter().map(|interval| &interval.trial);
            let level = Level {
                achieved_per_s: trials.clone().map(|t| t.achieved_per_s).fold(f64::MAX, f64::min),
                p99_us: trials.filter_map(|trial| trial.p99_us).max(),
            };
            (intervals[intervals.len() - 1].time_s, level)
        };
        let (all, count) = (self.intervals.len(), count.min(self.intervals.len()));
        (0..count)
            .map(|at| worst(&self.intervals[at * all / count..(at + 1) * all / count]))
            .collect()
    }
}

fn medians(intervals: &[Interval]) -> Level {
    let mut rates: Vec<_> = intervals.iter().map(|at| at.trial.achieved_per_s).collect();
    let mut p99s: Vec<_> = intervals.iter().filter_map(|at| at.trial.p99_us).collect();
    rates.sort_by(f64::total_cmp);
    p99s.sort_unstable();
    Level { achieved_per_s: rates[rates.len() / 2], p99_us: p99s.get(p99s.len() / 2).copied() }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{GOAL, sustained};
    use super::*;

    #[test]
    fn the_required_rate_is_held_if_it_was_reached() {
        let requiring = |rate| Goal { required_rate_per_s: Some(rate), ..GOAL };
        assert_eq!(rate_to_hold(200_000, &GOAL), Some(160_000));
        assert_eq!(rate_to_hold(200_000, &requiring(199_999)), Some(199_999));
        assert_eq!(rate_to_hold(200_000, &requiring(200_001)), None);
    }

    #[test]
    fn a_cache_that_runs_out_shows_as_drift() {
        let run = sustained(100, 70);
        assert_eq!((run.missed_intervals, run.held), (30, false));
        assert_eq!(run.start, Level { achieved_per_s: 160_000.0, p99_us: Some(2000) });
        assert_eq!(run.end, Level { achieved_per_s: 80_000.0, p99_us: Some(900_000) });
    }

    #[test]
    fn one_miss_in_twenty_is_borne() {
        assert!(sustained(100, 95).held);
        assert!(!sustained(100, 94).held);
        assert!(Sustained::of(1, 1, Vec::new()).is_none());
    }

    #[test]
    fn thinning_keeps_a_single_dip() {
        let points = sustained(1001, 1000).thinned(60);
        assert_eq!(points.len(), 60);
        assert_eq!(points[59].1, Level { achieved_per_s: 80_000.0, p99_us: Some(900_000) });
        assert_eq!(sustained(3, 3).thinned(60).len(), 3);
    }
}
