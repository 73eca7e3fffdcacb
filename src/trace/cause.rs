//! Why requests can be slow.

use std::fmt;

use serde::{Deserialize, Serialize};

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
