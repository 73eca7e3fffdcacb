//! How often the members of a consumer-protocol group send a heartbeat, and how long they may be silent.
//!
//! An operator sets these by the group's name. As in Kafka, they may be set before the group exists,
//! and they outlast it.

use std::collections::BTreeMap;

use super::GroupError;
use crate::base::budget::{Budget, Permit};
use crate::format::group::Timing;

/// A member learns of a change only by a heartbeat.
pub const DEFAULT_HEARTBEAT_MS: u32 = 2000;
/// Kafka's `group.consumer.session.timeout.ms`.
pub const DEFAULT_SESSION_MS: u32 = 45_000;
/// The interval of a member that waits for partitions, and the least that can be set.
pub(super) const EAGER_HEARTBEAT_MS: u32 = 250;
/// In either protocol.
pub(super) const SESSION_MS: std::ops::RangeInclusive<u32> = 6_000..=1_800_000;
const ENTRY_BYTES: usize = 160;

/// A change to a [`Timing`]. `None` leaves a time as it is, and `Some(None)` restores its default.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimingChange {
    pub heartbeat_ms: Option<Option<u32>>,
    pub session_ms: Option<Option<u32>>,
    pub only_validates: bool,
}

/// The timings that are not the default, by group.
#[derive(Default)]
pub(super) struct Timings(BTreeMap<String, (Timing, Permit)>);

impl Timings {
    pub fn get(&self, group: &str) -> Timing {
        self.0.get(group).map(|&(timing, _)| timing).unwrap_or_default()
    }

    pub fn groups(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub fn set(&mut self, group: &str, timing: Timing, budget: &Budget) {
        self.0.remove(group);
        if timing != Timing::default() {
            let mut permit = budget.permit();
            permit.resize(ENTRY_BYTES + group.len());
            self.0.insert(group.into(), (timing, permit));
        }
    }

    /// What `change` would make of a group's timing.
    pub fn check(
        &self,
        group: &str,
        change: TimingChange,
        budget: &Budget,
    ) -> Result<Timing, GroupError> {
        let before = self.get(group);
        let after = Timing {
            heartbeat_ms: change.heartbeat_ms.unwrap_or(before.heartbeat_ms),
            session_ms: change.session_ms.unwrap_or(before.session_ms),
        };
        let session_ms = after.session_ms.unwrap_or(DEFAULT_SESSION_MS);
        let heartbeat_ms = after.heartbeat_ms.unwrap_or(DEFAULT_HEARTBEAT_MS);
        let is_new = before == Timing::default() && after != before;
        if !SESSION_MS.contains(&session_ms)
            || !(EAGER_HEARTBEAT_MS..session_ms).contains(&heartbeat_ms)
        {
            Err(GroupError::InvalidTiming)
        } else if is_new && budget.free_bytes() < ENTRY_BYTES + group.len() {
            Err(GroupError::NoRoom)
        } else {
            Ok(after)
        }
    }
}
