//! A handler for each request, and the [`table`] that lists them. A handler's `begin` decodes the request,
//! names its tasks, and returns the [`Pending`] that builds the reply from their outcomes.

mod access;
mod admin;
mod api_versions;
mod backup;
mod clients;
mod fetch;
mod groups;
mod health;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod nodes;
mod offset_for_leader_epoch;
mod placement;
mod produce;
mod quotas;
mod share;
mod stages;
mod table;
mod trace;
mod transactions;

pub use self::quotas::waits_for_mutations;
pub use self::table::{find, name, reply_with_versions, versions_response};
use super::Kafka;
use super::pending::{Encoder, Pending, Streamed};
use super::request::Request;
use super::wire::guard;
use crate::net::{Context, ProtocolError};

/// The values that occur more than once.
fn repeated<T: Ord>(values: impl IntoIterator<Item = T>) -> std::collections::BTreeSet<T> {
    let mut seen = std::collections::BTreeSet::new();
    values.into_iter().filter_map(|value| seen.replace(value)).collect()
}
