//! The client commands, run as a user runs them. These tests can also
//! be run against Apache Kafka (see `common`).

#[path = "../common/mod.rs"]
pub mod common;

mod groups;
mod members;
mod messages;
mod run;
mod topics;
