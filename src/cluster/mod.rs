//! A shard's side of the cluster: its links to the other nodes, and all that its replicas need from them.
//!
//! ```text
//! replicas ─ gathered packets ─→ outgoing links ─→ the other nodes
//! replicas ←─ packets, by log ── incoming links ←─ the other nodes
//! ```
//!
//! The [`Transport`] makes connections on a thread of its own. From then on a link is a shard's, and is served
//! through [`Io`](crate::io::Io) like any other socket. The first shard also has the node's side of the metadata
//! group, through which every change to topics, users and nodes goes.

mod calls;
mod incoming;
mod link;
mod liveness;
mod member;
mod metadata;
mod outgoing;
#[cfg(feature = "server")]
pub mod port;
mod replacement;
mod scrub;
mod transport;

pub use self::calls::Caller;
pub use self::member::{Member, Settings};
pub use self::transport::Transport;
#[cfg(test)]
pub use self::transport::{Arrival, Connection, Dial};
