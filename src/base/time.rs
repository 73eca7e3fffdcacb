//! Time as a value. Only the I/O driver reads a clock, so the simulator can supply its own.

use std::cell::Cell;
use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on the monotonic clock that all shards share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    nanos: u64,
}

impl Moment {
    /// Since the clock began.
    #[inline]
    pub fn micros(self) -> i64 {
        (self.nanos / 1000) as i64
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self { nanos: self.nanos.saturating_add(nanos) }
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}

/// Both clocks, read once per turn of a shard's loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub moment: Moment,
    pub unix_ms: i64,
}

/// The first of some optional deadlines.
pub fn earliest(deadlines: impl IntoIterator<Item = Option<Moment>>) -> Option<Moment> {
    deadlines.into_iter().flatten().min()
}

/// Spaces out the attempts at something that keeps failing: a second at first, a minute at most.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    pub until: Moment,
}

impl Backoff {
    /// Returns whether it is the first in a row.
    pub fn fail(&mut self, now: Moment) -> bool {
        self.until = now + Duration::from_secs((1 << self.failures.min(6)).min(60));
        self.failures = self.failures.saturating_add(1);
        self.failures == 1
    }

    /// Returns whether it had been failing.
    pub fn succeed(&mut self) -> bool {
        std::mem::take(self).failures > 0
    }
}

/// Keeps what clients can cause at will to one line of the log a second.
#[derive(Default)]
pub struct Throttle(Cell<Moment>);

impl Throttle {
    pub fn lets_through(&self, now: Moment) -> bool {
        let is_due = self.0.get() <= now;
        if is_due {
            self.0.set(now + Duration::from_secs(1));
        }
        is_due
    }
}
