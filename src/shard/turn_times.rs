//! How long the turns of a shard's loop take.

use std::time::Duration;

use crate::base::tally::Times;
use crate::base::time::Moment;

/// A turn counts as recent for one to two of these, so a scrape once a minute misses none.
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct TurnTimes {
    all: Times,
    period_ends: Moment,
    longest: Duration,
    longest_before: Duration,
}

impl TurnTimes {
    pub fn record(&mut self, took: Duration, now: Moment) {
        self.all.record(took, 1);
        if self.period_ends <= now {
            let is_recent = now < self.period_ends + PERIOD;
            self.longest_before = if is_recent { self.longest } else { Duration::ZERO };
            (self.longest, self.period_ends) = (Duration::ZERO, now + PERIOD);
        }
        self.longest = self.longest.max(took);
    }

    pub fn all(&self) -> Times {
        self.all
    }

    pub fn longest_recent(&self) -> Duration {
        self.longest.max(self.longest_before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_turn_is_reported_for_at_least_a_minute_and_then_forgotten() {
        let mut times = TurnTimes::default();
        let longest = [(9, 0), (20, 59), (1, 60), (1, 119), (2, 120), (1, 500)].map(|(ms, s)| {
            times.record(Duration::from_millis(ms), Moment::default() + Duration::from_secs(s));
            times.longest_recent().as_millis()
        });
        assert_eq!(longest, [9, 20, 20, 20, 2, 1]);
    }
}
