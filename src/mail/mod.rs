//! What the parts of a shard send to each other and to other shards.
//!
//! A [`Task`] is work for the shard that owns what the work touches, and its [`Outcome`] goes back to the
//! address in the task's ticket. These and all other messages travel as [`Mail`]. A part only pushes mail
//! onto the shard's outbox, and the shard routes it, so no part calls another.

pub mod activity;
pub mod backup;
mod calls;
mod handoff;
mod message;
pub mod queue;
mod read_pace;
pub mod remote;
mod round;
pub mod share_session;
mod slots;
mod stats;
mod task;

pub use self::calls::{CallSender, CallServer, Stopping};
pub use self::handoff::{Client, IncomingConnection, Traffic};
pub use self::message::{ClusterMail, Mail, Turn};
pub use self::read_pace::{ReadPace, SMALL_REPLY_BYTES};
pub use self::round::{Outcomes, TaskHandle, Tasks};
pub use self::slots::{ADMIN_SLOTS, ConnectionSlot, ConnectionSlots};
pub use self::stats::{ClientStats, ShardStats, Stats, StatsRequest};
pub use self::task::{FIRST_SHARD, Outcome, Payload, Reported, Task, TypedTask};
