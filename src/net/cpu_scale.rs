//! Turns estimates of work into CPU time, for `request_percentage`.
//!
//! Reading a clock for each request would cost too much, and would miss the time that the kernel and the logs
//! spend on it. So the shard's real CPU time is divided among the connections by their estimated work.

use std::time::Duration;

use crate::base::work::Work;

/// On a nearly idle shard most of the time is nobody's, such as that of checkpoints.
const MAX_FACTOR: f64 = 32.0;

pub struct CpuScale {
    factor: f64,
    /// Since the last sample.
    work: Work,
    sampled_cpu: Duration,
}

impl CpuScale {
    pub fn new() -> Self {
        Self { factor: 1.0, work: Work::default(), sampled_cpu: Duration::ZERO }
    }

    #[inline]
    pub fn note(&mut self, work: Work) {
        self.work += work;
    }

    /// `cpu` is all the time that the shard's thread has had.
    pub fn sample(&mut self, cpu: Duration) {
        let spent = cpu.saturating_sub(std::mem::replace(&mut self.sampled_cpu, cpu));
        let estimated = std::mem::take(&mut self.work).seconds();
        if estimated > 0.0 {
            self.factor = (spent.as_secs_f64() / estimated).clamp(1.0, MAX_FACTOR);
        }
    }

    pub fn seconds(&self, work: Work) -> f64 {
        work.seconds() * self.factor
    }
}
