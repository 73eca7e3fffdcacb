//! Measures the network between two machines: a [`Listener`] on one, and [`measure`] on the other.
//!
//! It uses plain TCP and no broker, so the figures are the path's. The types here are the JSON of
//! `--peer`.

mod listener;
mod peer;
mod wire;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::listener::Listener;
pub use self::peer::measure;
use super::report::{Doubt, Percentiles, Verdict};
use crate::perf::report::Host;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format_version: u32,
    pub keelmq_version: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    /// These two are of the side that measured.
    pub hostname: Option<String>,
    pub host: Host,
    pub verdict: Verdict,
    pub inconclusive: Option<Doubt>,
    pub network: Network,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub peer: String,
    /// The connections that carried the load.
    pub streams: u32,
    pub trial_s: f64,
    /// The nominal speed of this side's interface.
    pub link_bytes_per_s: Option<f64>,
    pub idle_round_trip: Percentiles,
    /// To the listener.
    pub send: Direction,
    pub receive: Direction,
}

impl Network {
    /// In the slower direction.
    pub(super) fn bytes_per_s(&self) -> f64 {
        self.send.bytes_per_s.min(self.receive.bytes_per_s)
    }

    pub(super) fn loaded_p99_us(&self) -> u64 {
        self.send.round_trip.p99_us.max(self.receive.round_trip.p99_us)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Direction {
    pub bytes_per_s: f64,
    /// On another connection, meanwhile.
    pub round_trip: Percentiles,
    /// How busy each side was, from 0 to 1.
    pub cpu: f64,
    pub peer_cpu: f64,
    /// A side ran out of CPU, so the bandwidth is only a lower bound.
    pub inconclusive: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("no test finished within {0:?}; --wait sets how long to listen")]
    NobodyCame(Duration),
    #[error("cannot connect to {address}: {source}; run `keelmq capacity --listen` there first")]
    Connect { address: String, source: io::Error },
    #[error("{0} does not answer as `keelmq capacity --listen` does")]
    Stranger(String),
    #[error("{0} is serving another test")]
    Busy(String),
    #[error("lost the connection to {address}: {source}")]
    Lost { address: String, source: io::Error },
    #[error("interrupted")]
    Interrupted,
}
