//! A small blocking Kafka client for the command line and the load generator.
//!
//! It works with any broker that speaks the protocol of Kafka 1.0 or later. A [`Connection`] talks
//! to one broker; a [`Cluster`] finds the right broker and retries after transient failures. Every wait
//! has a time-out. A [`Finder`] looks messages up, over keelmq's HTTP API. All of them take a
//! [`Security`], and none tries again after the broker has refused who it is or what it may do.

mod acks;
mod acls;
mod admin;
mod assignment;
mod backoff;
mod cluster;
mod connection;
mod consumer;
mod directory;
mod error;
mod finder;
mod groups;
mod login;
mod member;
mod nodes;
mod offsets;
mod partitioner;
mod password;
mod pipeline;
mod producer;
mod queues;
mod quotas;
mod scram;
mod security;
mod settings;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod topic;
mod traces;
mod transaction;
mod transactions;
mod users;
mod worker;

pub use acks::Acks;
pub use acls::Acl;
pub use admin::Position;
pub use cluster::Cluster;
pub use connection::Connection;
pub use consumer::{Consumer, Cursor};
pub use error::ClientError;
pub use finder::{Finder, FinderError, Found, Search};
pub use groups::{Group, GroupMember};
pub use login::{Login, Sasl};
pub use member::Member;
pub use offsets::Offsets;
pub use password::Password;
pub use producer::{Message, Producer, ProducerOptions, Tally};
#[cfg(feature = "unstable-internals")]
pub use scram::parse_challenge;
pub use security::Security;
pub use settings::{Resource, Setting, Source};
pub use stream::Stream;
pub use tls::{Tls, host_of};
pub use topic::{Replicas, Topic};
pub use transactions::TransactionState;
pub use users::User;
pub use worker::{Answer, Job, Wanted, Worker};
