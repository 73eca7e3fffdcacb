//! keelmq is a message broker for Linux that speaks the Kafka protocol.
//!
//! As a library it offers the broker's engine in-process, as a [`store`] of durable lists and maps.
//! That needs none of the default features, and is all that semantic versioning covers. The hidden
//! modules are for keelmq's own binary, benchmarks and fuzzers.

// The engine has parts that only the server calls. The build for `fuzz/` leaves out the command line
// and the store, and so need not compile all that they reach. A fuzzer sets `fuzzing` for every crate,
// so that alone must not take the store from a program that uses it.
#![cfg_attr(any(not(feature = "server"), fuzzing), allow(dead_code, unused_imports))]

mod auth;
mod backup;
mod base;
mod cache;
#[cfg(feature = "server")]
mod check;
#[cfg(all(feature = "server", not(fuzzing)))]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod client;
mod cluster;
mod consensus;
mod coordinator;
mod engine;
mod format;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "server")]
mod health;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod io;
mod job;
#[cfg(feature = "server")]
mod kafka;
mod lookup;
mod mail;
mod maintenance;
mod meta;
mod net;
mod partition;
#[cfg(feature = "server")]
mod perf;
mod queue;
mod quota;
mod replica;
#[cfg(feature = "server")]
mod server;
mod shard;
#[cfg(all(test, feature = "server"))]
mod simulation;
mod storage;
#[cfg(not(all(fuzzing, feature = "unstable-internals")))]
pub mod store;
mod tier;
mod trace;
