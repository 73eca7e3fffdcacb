//! What happened during one interval of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::Phase;
use super::delays::{Delays, Stretch};

const SIGNIFICANT_DIGITS: u8 = 3;

/// Successful requests, and the messages in them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub requests: u64,
    pub messages: u64,
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.messages += other.messages;
    }
}

/// A histogram of microseconds. It grows to fit, so a quick broker's stays in the CPU's cache.
#[derive(Debug)]
pub struct Micros(pub Histogram<u64>);

impl Default for Micros {
    fn default() -> Self {
        Self(Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is in range"))
    }
}

impl Micros {
    /// Records `count` waits that lasted from `from_ns` until `to_ns`.
    pub fn record(&mut self, from_ns: u64, to_ns: u64, count: u64) {
        let us = to_ns.saturating_sub(from_ns).div_ceil(1000);
        self.0.record_n(us, count).expect("the histogram grows");
    }

    pub fn record_one(&mut self, wait: Duration) {
        self.record(0, wait.as_nanos() as u64, 1);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows");
    }

    pub fn median(&self) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.value_at_percentile(50.0))
    }

    pub fn p99(&self) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.value_at_percentile(99.0))
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub produced: Count,
    pub consumed: Count,
    /// The records in fetch replies, as they were sent.
    pub fetched_bytes: u64,
    pub ack: Micros,
    pub end_to_end: Micros,
    pub fetch: Micros,
    /// How long each request of an open loop was due and had room before the thread sent it.
    pub lag: Micros,
    /// Refused requests, by Kafka's error code.
    pub errors: BTreeMap<i16, u64>,
    pub unsent_messages: u64,
    /// It stays with its thread, and is no part of a sum.
    pub delays: Delays,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.produced += other.produced;
        self.consumed += other.consumed;
        self.fetched_bytes += other.fetched_bytes;
        self.ack.add(&other.ack);
        self.end_to_end.add(&other.end_to_end);
        self.fetch.add(&other.fetch);
        self.lag.add(&other.lag);
        for (&code, count) in &other.errors {
            *self.errors.entry(code).or_default() += count;
        }
        self.unsent_messages += other.unsent_messages;
    }
}

/// One interval's tally, from one thread or from several.
#[derive(Debug)]
pub struct Slice {
    pub phase: Phase,
    /// Counted from the start of the run.
    pub start: Duration,
    pub end: Duration,
    pub tally: Tally,
    /// Each thread's place in the list of CPUs, and the CPU time that it used.
    pub cpu: Vec<(usize, Duration)>,
    /// The requests that were far slower than usual, and those that were refused.
    pub slow: Vec<Stretch>,
    pub refused: Vec<Stretch>,
}

impl Slice {
    /// Adds another thread's account of the same interval, which a thread's last slice cuts short.
    pub fn join(&mut self, other: Self) {
        self.end = self.end.max(other.end);
        self.tally.add(&other.tally);
        self.cpu.extend(other.cpu);
        self.slow.extend(other.slow);
        self.refused.extend(other.refused);
    }
}
