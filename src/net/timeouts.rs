//! When a connection is closed because its client stalls, or is idle.

use std::time::Duration;

use super::admission::{Admission, Need};
use crate::base::time::Moment;

/// How long a client may take to send a request that it has begun, or go without taking its reply.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client may stall in either while other connections wait for the memory that it holds.
const CONTENDED_STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// A request that is being received into a buffer for all of it.
#[derive(Clone, Copy)]
pub struct Partial {
    /// What those who want its memory wait for.
    pub need: Need,
    pub begun: Moment,
    pub grown: Moment,
    pub bytes: usize,
}

impl Partial {
    pub fn is_overdue(self, admission: &Admission, now: Moment) -> bool {
        let is_in_the_way = admission.first_waiter(self.need).is_some();
        now - self.begun >= STALL_TIMEOUT || has_stalled(self.grown, is_in_the_way, now)
    }
}

pub fn has_stalled(progressed: Moment, is_in_the_way: bool, now: Moment) -> bool {
    now - progressed >= if is_in_the_way { CONTENDED_STALL_TIMEOUT } else { STALL_TIMEOUT }
}
