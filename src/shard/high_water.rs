//! Tells when a shard should give memory back to the system: when it has used much less than before for a
//! while. That takes the allocator some time, so it never happens under a steady load.

use std::time::Duration;

use crate::base::time::Moment;

const PERIOD: Duration = Duration::from_secs(5);

pub struct HighWater {
    worthwhile_bytes: usize,
    /// The most since memory was last given back, and the most in this period.
    peak_bytes: usize,
    recent_bytes: usize,
    current_bytes: usize,
    period_ends: Moment,
}

impl HighWater {
    pub fn new(worthwhile_bytes: usize) -> Self {
        let (peak_bytes, recent_bytes, current_bytes, period_ends) = Default::default();
        Self { worthwhile_bytes, peak_bytes, recent_bytes, current_bytes, period_ends }
    }

    #[inline]
    pub fn note(&mut self, bytes: usize) {
        (self.current_bytes, self.recent_bytes) = (bytes, self.recent_bytes.max(bytes));
        self.peak_bytes = self.peak_bytes.max(bytes);
    }

    pub fn deadline(&self) -> Option<Moment> {
        (self.peak_bytes - self.current_bytes >= self.worthwhile_bytes).then_some(self.period_ends)
    }

    #[inline]
    pub fn has_fallen(&mut self, now: Moment) -> bool {
        if now < self.period_ends {
            return false;
        }
        let has_fallen = self.peak_bytes - self.recent_bytes >= self.worthwhile_bytes;
        if has_fallen {
            self.peak_bytes = self.recent_bytes;
        }
        (self.recent_bytes, self.period_ends) = (self.current_bytes, now + PERIOD);
        has_fallen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_goes_back_once_after_a_burst_and_never_between_bursts_that_recur() {
        let falls = |bytes_at: fn(u64) -> usize| {
            let mut high_water = HighWater::new(100);
            let mut has_fallen = |second: &u64| {
                high_water.note(bytes_at(*second));
                high_water.has_fallen(Moment::default() + Duration::from_secs(*second))
            };
            Vec::from_iter((0..60).filter(&mut has_fallen))
        };
        assert_eq!(falls(|second| if second == 2 { 500 } else { 10 }), [10]);
        assert!(falls(|second| if second % 3 == 0 { 500 } else { 10 }).is_empty());
    }
}
