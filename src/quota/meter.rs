//! One rate, as any number of threads use it up.
//!
//! A meter is a token bucket kept in one word: the moment until which all that has been used is paid for.
//! A client is in debt, and has to wait, for as long as that lies ahead.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Rate;
use crate::base::time::Moment;

/// How long a quiet client saves up for. Kafka lets topics be created in a burst of eleven seconds' worth.
const BURST: Duration = Duration::from_secs(1);
const MUTATION_BURST: Duration = Duration::from_secs(11);
/// Keeps the sums far from overflow, whatever the quota.
const MAX_DEBT: Duration = Duration::from_secs(24 * 3600);
/// As in Kafka. Every request waits for this debt, and heartbeats must still keep a member in its group.
const MAX_REQUEST_TIME_DEBT: Duration = Duration::from_secs(1);

/// How often, and for how long, clients have been held back by one kind of rate.
#[derive(Debug, Default)]
pub struct Throttling {
    count: AtomicU64,
    micros: AtomicU64,
}

impl Throttling {
    pub fn read(&self) -> (u64, Duration) {
        (self.count.load(Relaxed), Duration::from_micros(self.micros.load(Relaxed)))
    }
}

#[derive(Debug)]
pub struct Meter {
    per_second: f64,
    burst: Duration,
    max_debt: Duration,
    /// In nanoseconds, and later than the truth by `burst`, so that it is never negative.
    paid_until: AtomicU64,
    throttling: Arc<Throttling>,
}

impl Meter {
    /// The amounts of [`Rate::RequestTime`] are seconds, and its `quota` is a percentage.
    pub(super) fn new(rate: Rate, quota: f64, throttling: Arc<Throttling>) -> Self {
        let per_second = if rate == Rate::RequestTime { quota / 100.0 } else { quota };
        let burst = if rate == Rate::Mutations { MUTATION_BURST } else { BURST };
        let max_debt = if rate == Rate::RequestTime { MAX_REQUEST_TIME_DEBT } else { MAX_DEBT };
        Self { per_second, burst, max_debt, paid_until: 0.into(), throttling }
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    /// Counts `amount` as used, and returns the debt.
    pub fn charge(&self, amount: f64, now: Moment) -> Duration {
        let (now, cost) = (nanos(now), (amount / self.per_second * 1e9) as u64);
        let latest = now + (self.burst + self.max_debt).as_nanos() as u64;
        let add = |paid_until: u64| paid_until.max(now).saturating_add(cost).min(latest);
        self.debt_at(add(self.paid_until.update(Relaxed, Relaxed, add)), now)
    }

    pub fn debt(&self, now: Moment) -> Duration {
        self.debt_at(self.paid_until.load(Relaxed), nanos(now))
    }

    /// Whether a new meter would be no different.
    pub(super) fn is_at_rest(&self, now: Moment) -> bool {
        self.paid_until.load(Relaxed) <= nanos(now)
    }

    pub(super) fn note_throttled(&self, time: Duration) {
        self.throttling.count.fetch_add(1, Relaxed);
        self.throttling.micros.fetch_add(time.as_micros() as u64, Relaxed);
    }

    fn debt_at(&self, paid_until: u64, now: u64) -> Duration {
        Duration::from_nanos(paid_until.saturating_sub(now)).saturating_sub(self.burst)
    }
}

fn nanos(moment: Moment) -> u64 {
    (moment - Moment::default()).as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_saves_up_one_burst_and_waits_for_what_it_uses_beyond_it() {
        let meter = Meter::new(Rate::ProducedBytes, 1000.0, Arc::default());
        let at = |ms| Moment::default() + Duration::from_millis(ms);
        let debts = [(0, 1000), (0, 500), (500, 250), (60_000, 3000)]
            .map(|(ms, bytes)| meter.charge(bytes.into(), at(ms)).as_millis());
        assert_eq!(debts, [0, 500, 250, 2000]);
        assert_eq!([62_000, 63_000].map(|ms| meter.is_at_rest(at(ms))), [false, true]);
        assert_eq!(meter.charge(f64::MAX, at(0)), MAX_DEBT);
        let time = Meter::new(Rate::RequestTime, 0.001, Arc::default());
        assert_eq!(time.charge(60.0, at(0)), Duration::from_secs(1));
    }
}
