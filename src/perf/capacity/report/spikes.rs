//! What the flight recorder has said of a trial's requests that missed the latency target.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::trace::{Cause, Spike};

/// All of a trial's spikes that have one cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpikeCause {
    pub cause: Cause,
    pub spikes: u64,
    pub requests: u64,
    /// Of the worst of them.
    pub worst_us: u64,
    pub evidence: Vec<String>,
}

impl SpikeCause {
    /// The cause of the most requests first.
    pub fn sum_up(spikes: Vec<Spike>) -> Vec<Self> {
        let mut causes = BTreeMap::new();
        for Spike { cause, requests, worst_us, evidence, .. } in spikes {
            let sum = causes.entry(cause).or_insert(Self {
                cause,
                spikes: 0,
                requests: 0,
                worst_us: 0,
                evidence: Vec::new(),
            });
            (sum.spikes, sum.requests) = (sum.spikes + 1, sum.requests + requests);
            if worst_us >= sum.worst_us {
                (sum.worst_us, sum.evidence) = (worst_us, evidence);
            }
        }
        let mut causes = Vec::from_iter(causes.into_values());
        causes.sort_by_key(|it| std::cmp::Reverse(it.requests));
        causes
    }

    /// The cause of more than half of the slow requests.
    pub fn main(causes: &[Self]) -> Option<Cause> {
        let (first, others) = causes.split_first()?;
        (first.requests > others.iter().fold(0, |sum, it| it.requests.saturating_add(sum)))
            .then_some(first.cause)
    }
}
