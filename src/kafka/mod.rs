//! The Kafka wire protocol: [`wire`] has the bytes, [`api`] a handler for each request.
//!
//! Handlers are thin. They decode, name the tasks for the partitions' owners, and encode what comes
//! back. A request that cannot be decoded closes its connection, as it does in Kafka.

mod activity;
mod api;
mod audit;
mod authorize;
mod check;
mod error;
mod gap;
mod identity;
mod leaders;
mod pending;
mod protocol;
mod racks;
mod request;
mod sasl;
mod sessions;
mod state;
mod submitted;
mod targets;
pub mod wire;

#[cfg(all(test, feature = "unstable-internals"))]
pub use self::api::versions_response;
pub use self::identity::{Creation, Identity};
pub use self::sasl::KafkaSasl;
pub use self::state::Kafka;
