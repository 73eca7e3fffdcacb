//! Decides which rate to try next, from nothing but the trials so far.
//!
//! The search starts at what the disk could carry, and closes in between the highest rate that has
//! passed and the lowest that has failed. One trial can be lucky or unlucky, so a rate *fails* only
//! when it misses twice or is plainly too much, and the answer is a rate that has passed twice.
//!
//! It goes no lower than 100 requests a second. The answer is then offered without the readers, to
//! tell what CPU each kind costs.

use super::report::{Goal, Trial};

/// A broker that acknowledges less than this share of a rate is building a queue.
const KEPT_UP_SHARE: f64 = 0.97;
/// Below this share, a second trial would say nothing new.
const OVERLOADED_SHARE: f64 = 0.8;
/// The search closes in until the failing rate is within this factor of the passing one.
const RESOLUTION: f64 = 1.05;
/// After this many trials it settles for less, so that a noisy machine does not prolong it.
const FINE_TRIALS: usize = 11;
const COARSE_RESOLUTION: f64 = 1.25;
const MOST_PER_S: u64 = 1_000_000_000;

pub struct Bounds {
    pub first_per_s: u64,
    pub least_per_s: u64,
    /// The required rate is tried itself if need be, so that the search's resolution never fails a
    /// server.
    pub required_per_s: Option<u64>,
}

/// Whether producers and readers all kept up with a trial's rate, and the p99 was within the target.
pub fn passes(trial: &Trial, goal: &Goal) -> bool {
    keeps_up(trial.rate_per_s, trial.carried_per_s())
        && trial.p99_us.is_some_and(|us| us <= goal.p99_us)
}

pub fn keeps_up(rate_per_s: u64, achieved_per_s: f64) -> bool {
    achieved_per_s >= KEPT_UP_SHARE * rate_per_s as f64
}

/// The rate of the next trial, or nothing when the search is over.
pub fn next_rate(trials: &[Trial], bounds: &Bounds) -> Option<u64> {
    let in_bounds = |rate: f64| rounded(rate).clamp(bounds.least_per_s, MOST_PER_S);
    let Some(last) = trials.last() else { return Some(in_bounds(bounds.first_per_s as f64)) };
    if !last.passed && !has_failed(trials, last.rate_per_s) {
        return Some(last.rate_per_s);
    }
    let limit = limit(trials);
    let low = best(trials).map_or(0, |trial| trial.rate_per_s);
    let high = limit.map_or(u64::MAX, |trial| trial.rate_per_s);
    let is_open = |rate: &u64| low < *rate && *rate < high && *rate >= bounds.least_per_s;

    let resolution = if trials.len() < FINE_TRIALS { RESOLUTION } else { COARSE_RESOLUTION };
    let is_wide = high as f64 > low as f64 * resolution;
    let closer = is_wide.then(|| in_bounds(between(low, limit, trials.len())));
    let passes = trials.iter().filter(|trial| trial.rate_per_s == low && trial.passed).count();
    (closer.filter(is_open))
        .or(bounds.required_per_s.filter(is_open))
        .or((passes == 1).then_some(low))
}

/// A rate above `low`, which is zero while none has passed, and below that of `limit`.
fn between(low: u64, limit: Option<&Trial>, trials: usize) -> f64 {
    let low = low as f64;
    let Some(limit) = limit else { return low * 2.0 };
    let high = limit.rate_per_s as f64;
    // What an overloaded broker did carry is the best guess at its peak, until a trial beats it.
    let peak = is_overloaded(limit).then_some(limit.carried_per_s());
    let peak = peak.filter(|peak| low <= peak * RESOLUTION);
    match peak {
        _ if low > 0.0 => (low * high).sqrt().min(peak.unwrap_or(high).max(low * 1.1)),
        Some(peak) if trials == 1 => peak,
        _ if trials < 5 => peak.unwrap_or(high).min(high / 2.0),
        _ => high / 4.0,
    }
}

/// Of the passing trials at the highest rate that has not failed, the one with the worst p99.
pub fn best(trials: &[Trial]) -> Option<&Trial> {
    let passing = trials.iter().filter(|t| t.passed && !has_failed(trials, t.rate_per_s));
    passing.max_by_key(|trial| (trial.rate_per_s, trial.p99_us))
}

/// The last miss at the lowest rate that has failed.
pub fn limit(trials: &[Trial]) -> Option<&Trial> {
    let failing = trials.iter().rev().filter(|t| !t.passed && has_failed(trials, t.rate_per_s));
    failing.min_by_key(|trial| trial.rate_per_s)
}

fn has_failed(trials: &[Trial], rate_per_s: u64) -> bool {
    let mut misses = trials.iter().filter(|trial| trial.rate_per_s == rate_per_s && !trial.passed);
    misses.clone().count() >= 2 || misses.any(is_overloaded)
}

/// One election may be chance, so a disrupted trial is made again.
pub fn is_overloaded(trial: &Trial) -> bool {
    trial.disruption.is_none() && trial.carried_per_s() < OVERLOADED_SHARE * trial.rate_per_s as f64
}

/// Down to three digits, which is more than a trial can tell apart.
pub fn rounded(rate: f64) -> u64 {
    let rate = rate as u64;
    rate - rate % 10_u64.pow(rate.max(1).ilog10().saturating_sub(2))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::examples::{GOAL, trial, with_readers};
    use super::*;

    const BOUNDS: Bounds = Bounds { first_per_s: 400_000, least_per_s: 1600, required_per_s: None };

    /// Searches a broker that carries at most `peak`. `is_quick` hears each trial's number and rate.
    fn search(bounds: &Bounds, peak: u64, is_quick: impl Fn(usize, u64) -> bool) -> Vec<Trial> {
        let mut trials = Vec::new();
        while let Some(rate) = next_rate(&trials, bounds) {
            let p99_us = if is_quick(trials.len(), rate) { 1000 } else { 50_000 };
            trials.push(trial(rate, rate.min(peak) as f64, p99_us));
            assert!(trials.len() < 100, "the search does not end");
        }
        trials
    }

    fn answer(trials: &[Trial]) -> Option<u64> {
        best(trials).map(|trial| trial.rate_per_s)
    }

    #[test]
    fn a_trial_passes_only_if_it_keeps_up_and_is_quick() {
        assert!(trial(1000, 990.0, GOAL.p99_us).passed);
        assert!(!trial(1000, 990.0, GOAL.p99_us + 1).passed);
        assert!(!trial(1000, 900.0, 1).passed);
        assert!(!passes(&Trial { p99_us: None, ..trial(1000, 1000.0, 1) }, &GOAL));
    }

    #[test]
    fn a_trial_passes_only_if_its_readers_keep_up_too() {
        let passed = |tail, cold| passes(&with_readers(trial(1000, 1000.0, 1), tail, cold), &GOAL);
        assert!(passed(990.0, 1000.0));
        assert!(!passed(900.0, 1000.0) && !passed(1000.0, 900.0));
    }

    #[test]
    fn a_disrupted_trial_is_made_again() {
        let trials =
            [Trial { rate_per_s: 5000, disruption: Some(String::new()), ..<_>::default() }];
        assert_eq!(next_rate(&trials, &BOUNDS), Some(5000));
    }

    #[test]
    fn the_knee_is_found_above_and_below_the_first_guess() {
        for knee in [20_000, 90_000, 150_000, 333_000, 390_000, 700_000] {
            let trials = search(&BOUNDS, knee * 5 / 4, |_, rate| rate <= knee);
            let share = answer(&trials).unwrap() as f64 / knee as f64;
            assert!((0.9..=1.0).contains(&share), "{knee}: {share}");
            assert!(limit(&trials).unwrap().rate_per_s > knee);
            assert!(trials.len() <= FINE_TRIALS + 2, "{knee}: {}", trials.len());
        }
    }

    #[test]
    fn one_unlucky_or_lucky_trial_does_not_decide() {
        for odd in 0..FINE_TRIALS {
            let unlucky = search(&BOUNDS, 250_000, |at, rate| rate <= 200_000 && at != odd);
            assert!(answer(&unlucky).unwrap() >= 170_000, "{odd}");
            let lucky = search(&BOUNDS, 250_000, |at, rate| rate <= 200_000 || at == odd);
            assert!(answer(&lucky).unwrap() <= 200_000, "{odd}");
        }
    }

    #[test]
    fn a_slow_first_trial_does_not_hold_the_search_back() {
        let mut trials = vec![trial(1_600_000, 160_000.0, 600_000)];
        while let Some(rate) = next_rate(&trials, &BOUNDS) {
            trials.push(trial(rate, rate.min(1_000_000) as f64, 1000));
        }
        assert!(answer(&trials) >= Some(950_000), "{:?}", answer(&trials));
    }

    #[test]
    fn a_target_that_no_rate_meets_gives_no_answer() {
        let trials = search(&BOUNDS, 250_000, |_, _| false);
        assert_eq!(answer(&trials), None);
        assert_eq!(limit(&trials).unwrap().rate_per_s, BOUNDS.least_per_s);
    }

    #[test]
    fn a_server_that_just_carries_the_required_rate_is_found_to() {
        let bounds = Bounds { required_per_s: Some(201_234), ..BOUNDS };
        assert_eq!(answer(&search(&bounds, 250_000, |_, rate| rate <= 201_234)), Some(201_234));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_the_trials_say_the_search_ends_with_a_rate_that_passed_twice(
            first_per_s in 0..10_000_000_u64,
            peak in 0..2_000_000_u64,
            required_per_s in prop::option::of(1..1_000_000_u64),
            luck: u128,
        ) {
            let bounds = Bounds { first_per_s, required_per_s, ..BOUNDS };
            let trials = search(&bounds, peak, |at, _| luck >> at & 1 == 1);
            if let Some(rate) = answer(&trials) {
                let passes = trials.iter().filter(|t| t.passed && t.rate_per_s == rate).count();
                prop_assert_eq!(passes, 2);
                prop_assert!(limit(&trials).is_none_or(|limit| limit.rate_per_s > rate));
            }
        }
    }
}
