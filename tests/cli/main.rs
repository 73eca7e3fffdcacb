//! The client commands, run as a user runs them. All but those of `find` and its HTTP API can also
//! be run against Apache Kafka (see `common`).

#[path = "../common/mod.rs"]
pub mod common;

mod access;
mod check;
mod config;
mod find;
mod groups;
mod health;
mod http;
mod http_figures;
mod http_security;
mod members;
mod messages;
mod mistakes;
mod queues;
mod quotas;
mod run;
mod security;
mod terminal;
mod topics;
mod trace;
mod transactions;
