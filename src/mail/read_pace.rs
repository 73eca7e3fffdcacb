//! How fast a consumer takes its records.
//!
//! It is measured from a large reply to the next fetch. The time of the send alone would tell little, since
//! the kernel's buffers take megabytes at once.

use std::cell::Cell;
use std::time::Duration;

use crate::base::time::Moment;
use crate::base::units::KIB;

/// Less than this fits a socket's buffers, so it is never held for long and tells nothing.
pub const SMALL_REPLY_BYTES: usize = 64 * KIB;
/// A consumer is slow if it takes longer than this, and than 10 MB a second.
const GRACE: Duration = Duration::from_millis(100);
const NANOS_PER_BYTE: u64 = 100;

#[derive(Debug, Default)]
pub struct ReadPace {
    /// When the last reply has to have been taken, if it was large.
    due: Cell<Option<Moment>>,
    is_slow: Cell<Option<bool>>,
}

impl ReadPace {
    pub fn note_reply(&self, bytes: usize, now: Moment) {
        let time = GRACE + Duration::from_nanos(bytes as u64 * NANOS_PER_BYTE);
        self.due.set((bytes > SMALL_REPLY_BYTES).then_some(now + time));
    }

    pub fn note_fetch(&self, now: Moment) {
        if let Some(due) = self.due.take() {
            self.is_slow.set(Some(now > due));
        }
    }

    /// `None` until it has taken a large reply.
    pub fn is_slow(&self) -> Option<bool> {
        self.is_slow.get()
    }
}
