//! How long the simulated disk takes, for the tests in which that matters.
//!
//! It serves reads, writes and syncs one at a time, in the order in which they were submitted.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::base::time::Moment;
use crate::io::FileOp;

#[derive(Default)]
pub struct Device {
    pub per_op: Duration,
    pub per_kib: Duration,
    /// Added to each operation without holding up the next, as the network is for a cloud volume.
    pub round_trip: Duration,
    /// So many operations in each such period. When they are spent, it stalls until the next.
    pub budget: Option<(u32, Duration)>,
    /// About once in the first time it stalls for the second, however much or little it is given to do.
    pub hiccups: Option<(Duration, Duration)>,
    pub clock: DeviceClock,
}

#[derive(Default)]
pub struct DeviceClock {
    free_at: Moment,
    period_ends: Moment,
    spent: u32,
    next_hiccup: Moment,
}

impl Device {
    /// When an operation that is submitted now completes.
    pub(super) fn serve(&mut self, op: &FileOp, now: Moment, random: &mut SmallRng) -> Moment {
        let clock = &mut self.clock;
        let mut start = now.max(clock.free_at);
        if let Some((ops, period)) = self.budget {
            if clock.spent == ops {
                start = start.max(clock.period_ends);
            }
            if clock.period_ends <= start {
                (clock.period_ends, clock.spent) = (start + period, 0);
            }
            clock.spent += 1;
        }
        while let Some((every, length)) = self.hiccups.filter(|_| clock.next_hiccup <= start) {
            start = start.max(clock.next_hiccup + length);
            clock.next_hiccup = clock.next_hiccup + every.mul_f64(random.random_range(0.5..1.5));
        }
        clock.free_at = start + self.per_op + self.per_kib * (op.transferred_bytes() / 1024) as u32;
        clock.free_at + self.round_trip
    }
}
