//! What clients have asked of a shard since its start, and which of that has failed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;

use super::Traffic;
use crate::base::tally::Times;

/// The name under which the traffic of users beyond a shard's limit is counted.
pub const OTHER_USERS: &str = "(other)";

#[derive(Debug, Default)]
pub struct Activity {
    /// By the API's name, from a request's beginning until its reply is built.
    pub requests: BTreeMap<String, Times>,
    /// By the API's name and the error's. A request counts once, under the first error of its reply.
    pub errors: BTreeMap<(String, String), u64>,
    pub users: BTreeMap<Arc<str>, Traffic>,
    pub recent_errors: Vec<RecentError>,
}

/// The requests of one client that have got one error.
#[derive(Clone, Debug, Serialize)]
pub struct RecentError {
    pub api: String,
    pub error: String,
    pub message: Box<str>,
    pub topic: Option<String>,
    pub user: Arc<str>,
    pub client_id: String,
    pub address: Option<IpAddr>,
    pub count: u64,
    pub first_timestamp: i64,
    pub last_timestamp: i64,
}

impl Activity {
    pub fn add(mut self, other: Self) -> Self {
        other
            .requests
            .into_iter()
            .for_each(|(api, times)| self.requests.entry(api).or_default().add(&times));
        other
            .errors
            .into_iter()
            .for_each(|(key, count)| *self.errors.entry(key).or_default() += count);
        other
            .users
            .into_iter()
            .for_each(|(user, traffic)| self.users.entry(user).or_default().add(traffic));
        self.recent_errors.extend(other.recent_errors);
        self
    }
}
