//! Where a produce spends its time on the broker. A CPU profile cannot show this, since most of it
//! is waiting.

use std::time::Duration;

use hdrhistogram::Histogram;

/// Longer times count as this.
const MAX_US: u64 = 60_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// From a batch's arrival at its log until its commit starts.
    Queue,
    /// From there until it is written.
    Write,
    /// From there until it is synced.
    Sync,
    /// From when a request's reply is ready until the socket has taken it.
    Reply,
}

pub const STAGES: [Stage; 4] = [Stage::Queue, Stage::Write, Stage::Sync, Stage::Reply];

/// A histogram of microseconds for each stage, exact to one part in a hundred.
#[derive(Clone, Debug, PartialEq)]
pub struct Stages([Histogram<u64>; STAGES.len()]);

impl Default for Stages {
    fn default() -> Self {
        Self(STAGES.map(|_| Histogram::new_with_max(MAX_US, 2).expect("the bounds are valid")))
    }
}

impl Stages {
    pub fn of(&self, stage: Stage) -> &Histogram<u64> {
        &self.0[stage as usize]
    }

    pub fn record(&mut self, stage: Stage, time: Duration, count: u64) {
        self.0[stage as usize].saturating_record_n(time.as_micros() as u64, count);
    }

    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            own.add(other).expect("the bounds are the same");
        }
    }

    /// What has been recorded since `earlier`, unless that is no earlier state of this.
    pub fn since(mut self, earlier: &Self) -> Option<Self> {
        let mut pairs = self.0.iter_mut().zip(&earlier.0);
        pairs.all(|(own, earlier)| own.subtract(earlier).is_ok()).then_some(self)
    }
}
