//! keelmq is a message broker for Linux that speaks the Kafka protocol.

#[doc(hidden)]
pub mod cli;
mod client;
mod format;
mod kafka;
mod perf;
