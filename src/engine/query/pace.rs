//! Makes cold reads yield to commits.
//!
//! While a shard takes appends, it loads one small slice at a time, and then pauses twice as long as
//! that took. So a commit seldom finds the device or the core busy, and never for long. A slice is at
//! least twice what was appended meanwhile, so that a consumer that has fallen behind can catch up.

use std::time::Duration;

use crate::base::time::Moment;
use crate::base::units::KIB;

const SLICE_BYTES: usize = 128 * KIB;
/// Loads run free once there has been no append for this long.
const QUIET: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Pace {
    /// Since the last slice began.
    appended_bytes: usize,
    quiet_at: Moment,
    in_flight: usize,
    began: Moment,
    pause_ends_at: Moment,
}

impl Pace {
    pub fn note_append(&mut self, bytes: usize, now: Moment) {
        self.appended_bytes = self.appended_bytes.saturating_add(bytes);
        self.quiet_at = now + QUIET;
    }

    /// How much may start to load now.
    pub fn allowance_bytes(&self, now: Moment) -> usize {
        let earned_bytes = self.appended_bytes.saturating_mul(2);
        if self.quiet_at <= now {
            usize::MAX
        } else if earned_bytes >= SLICE_BYTES || (self.in_flight == 0 && self.pause_ends_at <= now)
        {
            earned_bytes.max(SLICE_BYTES)
        } else {
            0
        }
    }

    /// When there is an allowance again, at the latest.
    pub fn deadline(&self) -> Moment {
        if self.in_flight == 0 { self.pause_ends_at.min(self.quiet_at) } else { self.quiet_at }
    }

    pub fn note_read(&mut self, now: Moment) {
        (self.appended_bytes, self.began) = (0, now);
        self.in_flight += 1;
    }

    pub fn note_loaded(&mut self, now: Moment) {
        self.in_flight -= 1;
        self.pause_ends_at = now + 2 * (now - self.began);
    }
}
