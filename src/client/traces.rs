//! Reads the flight recorders of keelmq's nodes, and puts their events on this machine's clock.

use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::directory::BOOTSTRAP;
use super::{ClientError, Connection};
use crate::kafka::wire::trace;
use crate::trace::Trace;

/// The clocks are compared again, up to so often, while an exchange takes longer than this.
const CLOCK_ATTEMPTS: usize = 5;
const QUICK: Duration = Duration::from_millis(1);

/// The traces of the nodes that have answered, and why each of the others has not.
pub type Traces = (Vec<Trace>, Vec<String>);

impl Connection {
    /// By how many microseconds this machine's time since 1970 is ahead of the node's clock. `None` unless the broker is a keelmq.
    pub fn clock_offset_us(&mut self) -> Result<Option<i64>, ClientError> {
        let mut best: Option<(Duration, i64)> = None;
        for _ in 0..CLOCK_ATTEMPTS {
            let (began, unix_us) = (Instant::now(), jiff::Timestamp::now().as_microsecond());
            let Some(empty) = self.events_since(i64::MAX)? else { return Ok(None) };
            let took = began.elapsed();
            let offset_us = (unix_us + took.as_micros() as i64 / 2).saturating_sub(empty.now_us);
            best = best.filter(|it| it.0 < took).or(Some((took, offset_us)));
            if took <= QUICK {
                break;
            }
        }
        Ok(best.map(|it| it.1))
    }

    /// The events that have ended since a time, all in microseconds since 1970.
    pub fn trace(&mut self, since_unix_us: i64, offset_us: i64) -> Result<Trace, ClientError> {
        let mut trace =
            self.events_since(since_unix_us.saturating_sub(offset_us))?.unwrap_or_default();
        trace.shift(trace.now_us.saturating_add(offset_us));
        Ok(trace)
    }

    fn events_since(&mut self, since_us: i64) -> Result<Option<Trace>, ClientError> {
        let Some((code, trace)) =
            self.call_own(trace::KEY, &since_us.to_be_bytes(), trace::decode_response)?
        else {
            return Ok(None);
        };
        ClientError::check(code, None, || "the broker's trace".into())?;
        Ok(Some(trace))
    }
}

impl Cluster {
    /// See [`Connection::trace`]. `None` unless the brokers are keelmq's.
    pub fn traces(&mut self, since_unix_us: i64) -> Result<Option<Traces>, ClientError> {
        let (mut traces, mut failures) = Traces::default();
        for node in self.brokers()? {
            match self.on(node, |it| {
                it.clock_offset_us()?
                    .map(|offset_us| it.trace(since_unix_us, offset_us))
                    .transpose()
            }) {
                Ok(Some(trace)) => traces.push(trace),
                Ok(None) => return Ok(None),
                Err(error) if node == BOOTSTRAP || error.is_rejection() => return Err(error),
                Err(error) => failures.push(format!("node {node} is left out: {error}")),
            }
        }
        Ok(Some((traces, failures)))
    }
}
