//! A *spike* is a stretch of time in which requests took many times longer than usual.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::cause::Cause;
use super::event::Client;
use super::path::Stage;

const MIN_THRESHOLD_US: u64 = 10_000;
const TIMES_USUAL: u64 = 10;

/// This is JSON that users read, so a field keeps its name and meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spike {
    /// In a benchmark: when it began, counted from the end of the warm-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_s: Option<f64>,
    pub unix_us: i64,
    pub length_us: u64,
    /// How many were slow.
    pub requests: u64,
    /// The longest wait in it. The cause is that wait's.
    pub worst_us: u64,
    pub cause: Cause,
    pub evidence: Vec<String>,
    pub node: Option<u16>,
    pub shard: Option<u16>,
    /// Of the client that is the cause, if one is.
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub topic: Option<String>,
    /// Where the slowest request spent its time in the broker, if that saw it for most of the wait.
    #[serde(skip_deserializing)]
    pub path_us: BTreeMap<Stage, u64>,
}

/// From which length on a wait is a spike, where requests usually take `usual_us`.
pub fn threshold_us(usual_us: u64) -> u64 {
    usual_us.saturating_mul(TIMES_USUAL).max(MIN_THRESHOLD_US)
}

/// A time during which a client waited for one node.
pub struct Wait<'a> {
    pub time: Range<i64>,
    /// Whether that is the client that waited, and whether the topic is one that it waited for.
    pub is_own: &'a dyn Fn(&Client) -> bool,
    pub is_own_topic: &'a dyn Fn(&str) -> bool,
    /// The client has measured it, and not the broker.
    pub is_of_client: bool,
    /// When the client itself stood still, as far as that is known.
    pub generator_stalls: &'a [Range<i64>],
}
