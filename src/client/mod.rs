//! A small blocking Kafka client for the command line and the load generator.
//!
//! It works with any broker that speaks the protocol of Kafka 1.0 or later. A [`Connection`] talks
//! to one broker; a [`Cluster`] finds the right broker and waits out passing failures. Every wait
//! has a time-out. A [`Finder`] looks messages up, over keelmq's HTTP API.

mod admin;
mod assignment;
mod cluster;
mod connection;
mod consumer;
mod error;
mod finder;
mod groups;
mod member;
mod offsets;
mod partitioner;
mod pipeline;
mod producer;
mod settings;
#[cfg(test)]
mod tests;
mod transaction;

pub use admin::Position;
pub use cluster::{Cluster, Topic};
pub use connection::Connection;
pub use consumer::{Consumer, Cursor};
pub use error::ClientError;
pub use finder::{Finder, FinderError, Found, Search};
pub use groups::{Group, GroupMember};
pub use member::Member;
pub use offsets::Offsets;
pub use producer::{Acks, Message, Producer, ProducerOptions, Tally};
pub use settings::{Setting, Source};
