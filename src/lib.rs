//! keelmq is a message broker for Linux that speaks the Kafka protocol.
//!
//! As a library it offers the broker's engine in-process, as a [`store`] of durable lists and maps.
//! That needs none of the default features.

// The engine has parts that only the server calls.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

mod auth;
mod base;
mod cache;
#[cfg(feature = "server")]
mod check;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod client;
mod format;
mod group;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod io;
#[cfg(feature = "server")]
mod kafka;
mod log;
mod lookup;
mod meta;
#[cfg(feature = "server")]
mod perf;
#[cfg(feature = "server")]
mod server;
mod shard;
pub mod store;
mod tier;
mod txn;
