//! keelmq is a message broker for Linux that speaks the Kafka protocol.
//!
//! As a library it offers the broker's engine in-process, as a [`store`] of durable lists and maps.
//! That needs none of the default features.

// The engine has parts that only the server calls. A fuzzer's build leaves out the command line and
// the store, and so need not compile all that they reach.
#![cfg_attr(any(not(feature = "server"), fuzzing), allow(dead_code, unused_imports))]

mod auth;
mod base;
mod cache;
#[cfg(feature = "server")]
mod check;
#[cfg(all(feature = "server", not(fuzzing)))]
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
#[cfg(not(fuzzing))]
pub mod store;
mod tier;
mod txn;
