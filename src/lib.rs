//! keelmq is a message broker for Linux that speaks the Kafka protocol.

mod base;
mod cache;
#[doc(hidden)]
pub mod cli;
mod client;
mod format;
mod io;
mod kafka;
mod log;
mod meta;
mod perf;
mod server;
mod shard;
