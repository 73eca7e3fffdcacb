//! Where a produce spends its time on the broker. A CPU profile cannot show this, since most of it
//! is waiting.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::tally::Times;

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

impl Stage {
    /// As metrics name it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Write => "write",
            Self::Sync => "sync",
            Self::Reply => "reply",
        }
    }
}

pub const STAGES: [Stage; 4] = [Stage::Queue, Stage::Write, Stage::Sync, Stage::Reply];

/// A histogram of microseconds for each stage, exact to one part in a hundred; and counters of I/O.
#[derive(Clone, Debug, PartialEq)]
pub struct Stages {
    times: [Histogram<u64>; STAGES.len()],
    /// Those that consumers and queries have caused.
    pub disk_reads: u64,
    /// Written to the files of the key index.
    pub index_bytes: u64,
    /// Requests to the bucket that consumers and queries have caused, for messages and for keys.
    pub remote_reads: u64,
    pub remote_index_reads: u64,
}

impl Default for Stages {
    fn default() -> Self {
        let times =
            STAGES.map(|_| Histogram::new_with_max(MAX_US, 2).expect("the bounds are valid"));
        Self { times, disk_reads: 0, index_bytes: 0, remote_reads: 0, remote_index_reads: 0 }
    }
}

impl Stages {
    pub fn of(&self, stage: Stage) -> &Histogram<u64> {
        &self.times[stage as usize]
    }

    /// The same times in a few buckets.
    pub fn coarse(&self, stage: Stage) -> Times {
        let (fine, mut times) = (self.of(stage), Times::default());
        for bucket in fine.iter_recorded() {
            let us = fine.median_equivalent(bucket.value_iterated_to());
            times.record(Duration::from_micros(us), bucket.count_at_value());
        }
        times
    }

    pub fn counters(&self) -> [u64; 4] {
        [self.disk_reads, self.index_bytes, self.remote_reads, self.remote_index_reads]
    }

    pub fn counters_mut(&mut self) -> [&mut u64; 4] {
        [
            &mut self.disk_reads,
            &mut self.index_bytes,
            &mut self.remote_reads,
            &mut self.remote_index_reads,
        ]
    }

    pub fn record(&mut self, stage: Stage, time: Duration, count: u64) {
        self.times[stage as usize].saturating_record_n(time.as_micros() as u64, count);
    }

    pub fn add(&mut self, other: &Self) {
        self.counters_mut()
            .into_iter()
            .zip(other.counters())
            .for_each(|(own, other)| *own += other);
        for (own, other) in self.times.iter_mut().zip(&other.times) {
            own.add(other).expect("the bounds are the same");
        }
    }

    /// What has been recorded since `earlier`, unless that is no earlier state of this.
    pub fn since(mut self, earlier: &Self) -> Option<Self> {
        for (own, earlier) in self.counters_mut().into_iter().zip(earlier.counters()) {
            *own = own.checked_sub(earlier)?;
        }
        let mut pairs = self.times.iter_mut().zip(&earlier.times);
        pairs.all(|(own, earlier)| own.subtract(earlier).is_ok()).then_some(self)
    }
}
