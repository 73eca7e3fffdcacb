//! keelmq is a message broker for Linux that speaks the Kafka protocol.

mod base;
#[doc(hidden)]
pub mod cli;
mod client;
mod format;
mod kafka;
mod perf;
