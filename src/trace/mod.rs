//! The flight recorder: what has been slow, what else went on, and which of that was the cause.
//!
//! Each part of a shard keeps its own [`Event`]s in [`Ring`]s of a fixed size. Nothing shorter than [`FLOOR`] is kept, so a
//! quick request costs a few stores and one comparison. A [`Trace`] is a copy of a node's events.
//!
//! The recorder only measures. Whoever reads a trace finds its [`spikes`] and [explains](explain) them.
//!
//! What always holds:
//!
//! - No event has a key, a value or a header of a message.
//! - A cause is named only if recorded events account for at least half of the wait.
//!
//! A shard records requests that do not wait on purpose, stalls with the kernel's counters,
//! commits, waits for memory, throttling, elections and background jobs. Each kind has its own
//! ring, so a flood of one hides no other. The broker cannot see a request that waits in its
//! socket. Instead, for a second after each request, a shard wakes every 5 ms and notices if it is
//! late.

mod cause;
mod event;
mod evidence;
mod explain;
mod path;
mod profile;
mod ring;
mod search;
mod spike;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::cause::Cause;
pub use self::event::{Client, Event, HostUse, Owner, Part, Request, ThreadUse, Trace, What};
pub use self::evidence::of_election;
pub use self::explain::explain;
pub use self::path::{AppendPath, Path, Stage};
pub use self::profile::Profile;
pub use self::ring::{Episodes, Ring};
pub use self::search::spikes;
pub use self::spike::{Spike, Wait, threshold_us};

/// Nothing that is shorter is recorded.
pub const FLOOR: Duration = Duration::from_millis(2);

/// It saturates after 71 minutes.
#[inline]
pub fn micros(time: Duration) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}
