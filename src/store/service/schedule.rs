//! What decides when a container is next maintained.

use crate::base::budget::Permit;

pub struct Schedule {
    /// Written or freed since the live set was saved.
    pub unsaved_bytes: u64,
    pub saved_end: u64,
    pub live_set_bytes: u64,
    pub is_scheduled: bool,
    /// For the container's sets, as they were when it was last maintained.
    pub permit: Permit,
}

impl Schedule {
    pub fn new(saved_end: u64, permit: Permit) -> Self {
        Self { unsaved_bytes: 0, saved_end, live_set_bytes: 0, is_scheduled: false, permit }
    }
}
