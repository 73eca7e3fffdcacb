//! A *spike* is a stretch of time in which requests took many times longer than usual.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cause::Cause;
use super::event::{Event, Trace, What};
use super::explain::{Wait, explain};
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
    pub path_us: BTreeMap<Stage, u64>,
}

/// From which length on a wait is a spike, where requests usually take `usual_us`.
pub fn threshold_us(usual_us: u64) -> u64 {
    usual_us.saturating_mul(TIMES_USUAL).max(MIN_THRESHOLD_US)
}

/// The spikes that the nodes themselves have seen, the latest first. Their traces are on one clock.
pub fn spikes(traces: &[Trace], given_threshold_us: Option<u64>) -> Vec<Spike> {
    let mut spikes = Vec::new();
    for trace in traces {
        let threshold_us = given_threshold_us.unwrap_or(threshold_us(trace.usual_us.into()));
        let is_slow = |event: &&Event| match event.what {
            What::Request(_) | What::Stall(_) => u64::from(event.length_us) >= threshold_us,
            // However short it is, clients are refused and pause.
            What::Election { .. } => true,
            _ => false,
        };
        let mut slow = Vec::from_iter(trace.events.iter().filter(is_slow));
        slow.sort_by_key(|it| it.start_us);
        // A client that is throttled all the time would otherwise join all spikes into one.
        let is_throttled = |event: &&Event| {
            event
                .request()
                .is_some_and(|it| 2 * it.time_in(Stage::Throttle) >= event.length_us.into())
        };
        let (throttled, others): (Vec<_>, Vec<_>) = slow.into_iter().partition(is_throttled);
        for events in [throttled, others] {
            let mut rest = &events[..];
            while let Some(first) = rest.first() {
                let mut end_us = first.end_us();
                let count = rest.iter().take_while(|it| {
                    let overlaps = it.start_us <= end_us;
                    end_us = if overlaps { end_us.max(it.end_us()) } else { end_us };
                    overlaps
                });
                let (own, later) = rest.split_at(count.count());
                spikes.push(spike_of(own, end_us, trace, traces));
                rest = later;
            }
        }
    }
    spikes.sort_by_key(|it| std::cmp::Reverse(it.unix_us));
    spikes
}

/// `events` overlap, and are in the order of their starts.
fn spike_of(events: &[&Event], end_us: i64, trace: &Trace, all: &[Trace]) -> Spike {
    let worst = events.iter().max_by_key(|it| it.length_us).expect("a spike has an event");
    let requests = events.iter().filter(|it| it.request().is_some());
    let slowest = requests.clone().max_by_key(|it| it.length_us).and_then(|it| it.request());
    let wait = Wait {
        time: worst.start_us..worst.end_us().max(worst.start_us.saturating_add(1)),
        client_id: slowest.map(|it| &*it.client.id),
        generator_stalls: None,
    };
    Spike {
        unix_us: events[0].start_us,
        length_us: end_us.abs_diff(events[0].start_us),
        requests: requests.map(|it| u64::from(it.count)).sum(),
        ..explain(&wait, Some(trace), all)
    }
}
