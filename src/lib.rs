//! keelmq is a message broker for Linux that speaks the Kafka protocol.

mod base;
mod cache;
#[doc(hidden)]
pub mod cli;
mod client;
mod format;
mod group;
mod http;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod io;
mod kafka;
mod log;
mod lookup;
mod meta;
mod perf;
mod server;
mod shard;
mod tier;
mod txn;
