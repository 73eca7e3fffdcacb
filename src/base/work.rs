//! Estimates of CPU time, by which a shard keeps each turn of its loop short.
//!
//! Work is estimated from counts and sizes, and not read from a clock. So it costs nothing to
//! measure, and the simulator cuts work into the same slices as a real machine does.
//!
//! Some work cannot be split: decoding one request, one lz4 or snappy block, zstd above level 19,
//! one uncompressed batch, copying the state that a reply lists, and the reply to a Fetch.

use std::ops::{Add, AddAssign, Mul};

#[cfg(test)]
thread_local! {
    /// What this thread has decompressed. The simulator checks the estimates against it.
    pub static DECOMPRESSED_BYTES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// About how long something keeps a server's core busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    nanos: u64,
}

impl Work {
    /// A long job is cut into slices of this size. It is well below the time of a quick sync.
    pub const SLICE: Self = Self::micros(60);

    pub const fn nanos(nanos: u64) -> Self {
        Self { nanos }
    }

    pub const fn micros(micros: u64) -> Self {
        Self::nanos(micros * 1000)
    }

    pub fn seconds(self) -> f64 {
        self.nanos as f64 / 1e9
    }

    /// Checksumming bytes and copying them.
    pub const fn of_copying(bytes: usize) -> Self {
        Self::nanos(bytes as u64 / 8)
    }

    pub const fn of_encrypting(bytes: usize) -> Self {
        Self::nanos(bytes as u64 / 2)
    }
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::nanos(self.nanos + other.nanos)
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.nanos += other.nanos;
    }
}

impl Mul<usize> for Work {
    type Output = Self;

    fn mul(self, count: usize) -> Self {
        Self::nanos(self.nanos * count as u64)
    }
}

/// What one part of a shard may do in a turn. Each part has its own, so each is sure of progress.
pub struct Allowance {
    limit: Work,
    spent: Work,
}

impl Allowance {
    pub fn new(limit: Work) -> Self {
        Self { limit, spent: Work::default() }
    }

    pub fn renew(&mut self) {
        self.spent = Work::default();
    }

    pub fn spend(&mut self, work: Work) {
        self.spent += work;
    }

    pub fn spend_all(&mut self) {
        self.spent += self.limit;
    }

    pub fn is_spent(&self) -> bool {
        self.spent >= self.limit
    }
}
