//! What a shard counts for the operator. These are plain numbers that only their shard touches, so
//! counting takes no lock and no allocation. A task copies them out.

use std::time::Duration;

/// The upper bounds of a histogram's buckets. One more bucket takes what is beyond the last.
pub type Bounds = [u64; BOUNDS];
const BOUNDS: usize = 18;

pub const BOUNDS_US: Bounds = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];
/// The powers of two from 128 bytes to 16 MiB.
pub const BOUNDS_BYTES: Bounds = {
    let (mut bounds, mut at) = ([0; BOUNDS], 0);
    while at < BOUNDS {
        bounds[at] = 128 << at;
        at += 1;
    }
    bounds
};

#[derive(Clone, Copy, Debug, Default)]
struct Buckets {
    counts: [u64; BOUNDS + 1],
    sum: u64,
}

impl Buckets {
    fn record(&mut self, bounds: &Bounds, value: u64, count: u64) {
        self.counts[bounds.partition_point(|&bound| bound < value)] += count;
        self.sum = self.sum.wrapping_add(value.wrapping_mul(count));
    }
}

/// A histogram over [`BOUNDS_US`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Times(Buckets);

impl Times {
    pub fn record(&mut self, time: Duration, count: u64) {
        self.0.record(&BOUNDS_US, time.as_micros() as u64, count);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.counts.iter_mut().zip(other.0.counts).for_each(|(own, count)| *own += count);
        self.0.sum = self.0.sum.wrapping_add(other.0.sum);
    }

    pub fn counts(&self) -> &[u64] {
        &self.0.counts
    }

    pub fn sum_us(&self) -> u64 {
        self.0.sum
    }
}

/// A histogram over [`BOUNDS_BYTES`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes(Buckets);

impl Sizes {
    pub fn record(&mut self, bytes: usize) {
        self.0.record(&BOUNDS_BYTES, bytes as u64, 1);
    }

    pub fn counts(&self) -> &[u64] {
        &self.0.counts
    }

    pub fn sum_bytes(&self) -> u64 {
        self.0.sum
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Traffic {
    pub messages: u64,
    /// Of whole batches, as their producers encoded them.
    pub bytes: u64,
}

impl Traffic {
    pub fn add(&mut self, messages: u64, bytes: usize) {
        self.messages += messages;
        self.bytes += bytes as u64;
    }
}

/// Of one log.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogTraffic {
    pub produced: Traffic,
    pub fetched: Traffic,
}

/// The commits that take one route to the disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Commits {
    pub sizes: Sizes,
    pub syncs: Times,
}

/// One shard's, since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub produced: Traffic,
    pub fetched: Traffic,
    /// From a batch's arrival at its log until it is synced.
    pub appends: Times,
    pub journal: Commits,
    pub direct: Commits,
    /// Reads of records that found all in memory, and those that had to wait for a page.
    pub cache_hits: u64,
    pub cache_misses: u64,
    /// How often a replica has become its log's leader.
    pub elections: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_has_none() {
        let mut sizes = Sizes::default();
        [0, 128, 129, 16 << 20, (16 << 20) + 1].into_iter().for_each(|it| sizes.record(it));
        let filled = sizes.counts().iter().copied().enumerate().filter(|&(_, count)| count > 0);
        assert_eq!(Vec::from_iter(filled), [(0, 2), (1, 1), (17, 1), (18, 1)]);
        assert_eq!(sizes.sum_bytes(), 258 + (32 << 20));
    }
}
