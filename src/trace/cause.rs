//! Why requests can be slow.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::event::{Client, Event, ThreadUse};

/// What a minor fault takes at least, with the zeroing of its page.
const MINOR_FAULT_US: u32 = 1;
/// A disk gives a page within about this, so a fault that merely fell into a long pause is not its cause.
const MAJOR_FAULT_US: u32 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A shard neither ran nor waited for a CPU: its process or its host stood still.
    Paused,
    CpuQuota,
    /// Another thread had the shard's CPU.
    CpuContention,
    PageFaults,
    /// Another client's work filled the shard's turns.
    BusyNeighbour,
    /// The shard had more work than time, from this client or from none in particular.
    Overload,
    /// The shard's own work made a turn long, or that of the waiting client.
    LongTurn,
    SlowSync,
    SlowRead,
    /// The pacer held the commit back.
    Pacing,
    MemoryBudget,
    ClientQuota,
    /// The client or the network was slow to send a request, or to take a reply.
    SlowClient,
    SlowFollower,
    Election,
    /// The thread of `keelmq bench` that sends and receives was late.
    Generator,
    /// A cause that a later release has added reads as this one.
    #[default]
    #[serde(other)]
    Unexplained,
}

/// As in JSON: `slow_sync`.
impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// Why a shard's loop has stalled. `is_neighbour` tells other clients from one that has waited.
pub fn cause_of_stall(
    stall: &Event,
    thread: &ThreadUse,
    is_neighbour: impl Fn(&Client) -> bool,
) -> Cause {
    let is_most = |us: u32| us >= stall.length_us / 2;
    let (has_run, was_runnable) =
        (is_most(thread.cpu_us), is_most(thread.cpu_us.saturating_add(thread.run_queue_us)));
    match stall.busy_client() {
        _ if !has_run && thread.host.is_some_and(|it| is_most(it.throttled_us)) => Cause::CpuQuota,
        _ if was_runnable && thread.run_queue_us > thread.cpu_us => Cause::CpuContention,
        _ if !has_run && is_most(thread.major_faults.saturating_mul(MAJOR_FAULT_US)) => {
            Cause::PageFaults
        }
        _ if !was_runnable => Cause::Paused,
        Some(client) if is_neighbour(client) => Cause::BusyNeighbour,
        None if is_most(thread.minor_faults.saturating_mul(MINOR_FAULT_US)) => Cause::PageFaults,
        _ => Cause::LongTurn,
    }
}
