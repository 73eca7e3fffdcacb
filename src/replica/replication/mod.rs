//! A replica as a member of its log's Raft group.
//!
//! Frames go to the log's tail at once, and are applied to the partitions only when they are committed and
//! synced here. So a reader, an index or a checkpoint never holds anything that a later leader could cut.
//!
//! What always holds:
//!
//! - No message leaves before the vote and the entries that it promises are synced. A leader's appends promise
//!   nothing, so it sends them while it writes.
//! - A leader serves clients only once it has applied its own first entry, and with that all that was committed.
//! - A replica that may have forgotten a promise is [silent](Silence) until it has another id and a new copy.

mod copying;
mod follower;
mod handover;
mod leader;
mod leading;
mod members;
mod messaging;
mod peers;
mod proposing;
mod racks;
mod reads;
mod recovery;
mod report;
mod sending;
mod state;
mod storing;
mod timers;
mod timing;
mod upkeep;

pub use self::copying::{Original, Readiness};
pub use self::peers::Peers;
pub use self::recovery::{Holding, Holdings};
pub use self::report::{MemberProgress, Quorum};
pub use self::state::{Context, Local, ReplicaEvent, Replication, Service, Silence};
pub use self::timers::TICK;
