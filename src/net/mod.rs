//! The network side of a shard: listeners, handshakes, connections and the admission of their requests.
//!
//! ```text
//! listener, handshake ─ connections ─→ processor ⇄ protocol ─ tasks ─→ the owning shards
//!                                          ↑─────────── outcomes ───────────┘
//! ```
//!
//! The [`Listener`] runs on the first shard, and finds each new connection a shard. That shard's
//! [`Processor`] reads its frames, and a [`Protocol`] turns each frame into tasks, and their outcomes into a
//! reply. Nothing here knows Kafka's wire format. Replies leave in request order, and a request is read
//! only when there is memory for all of it.

mod admission;
mod calls;
mod connection;
mod cpu_scale;
mod dispatcher;
mod fair_queue;
#[cfg(feature = "server")]
pub mod handshake;
mod inbox;
mod listener;
mod outgoing;
mod processor;
mod protocol;
mod recorder;
mod timeouts;
mod timing;

pub use self::listener::{Handoff, Listener, Ports};
pub use self::processor::Processor;
pub use self::protocol::{
    CallKey, Context, Lane, LongJob, NoRoomForReport, Protocol, ProtocolError, Reports,
    RequestClass, Step, TimedApi, WatchId,
};
