//! What the checker finds.

use std::collections::BTreeMap;
use std::fmt;

use crate::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A record is gone that was acknowledged or read, and neither a crash nor the topic's settings allow it.
    Lost,
    /// One record has two offsets.
    Duplicate,
    /// One offset has two records.
    Conflict,
    /// What was read had not been sent there, or differs from what had.
    Invented,
    /// A poll steps back, or over an offset that has to hold something.
    Disorder,
    /// A `read_committed` reader saw a record of a transaction that had not committed.
    AbortedRead,
    /// Only part of a transaction counts.
    Torn,
    /// A partition's start went back.
    StartWentBack,
    /// A partition was said to end before a record that had been acknowledged.
    StaleEnd,
    /// A group's offset is not one that it can have.
    WrongOffset,
    /// The key index and a scan disagree.
    WrongLookup,
    /// A share group gave out a record that it had finished, or with a count that it cannot have.
    Redelivered,
    /// A share group gave out a record before its time.
    Early,
    /// Two workers held one record at once.
    TwoHolders,
    /// A hard limit on memory was passed.
    OverBudget,
    /// The faults stopped, and the broker did not get going.
    NoProgress,
    /// The history itself says so.
    Failure,
    /// The history makes no sense, so nothing is known of the broker.
    Malformed,
}

#[derive(Clone, Debug)]
pub struct Anomaly {
    pub kind: Kind,
    /// The event that shows it.
    pub moment: Moment,
    pub what: String,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub anomalies: Vec<Anomaly>,
    /// How much there was to check.
    pub counts: BTreeMap<&'static str, u64>,
}

impl Verdict {
    pub fn is_clean(&self) -> bool {
        self.anomalies.is_empty()
    }

    pub(crate) fn report(&mut self, kind: Kind, moment: Moment, what: String) {
        self.anomalies.push(Anomaly { kind, moment, what });
    }

    pub(crate) fn count(&mut self, what: &'static str, more: usize) {
        *self.counts.entry(what).or_default() += more as u64;
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        for Anomaly { kind, moment, what } in self.anomalies.iter().take(SHOWN) {
            writeln!(out, "line {}: {kind:?}: {what}", moment + 1)?;
        }
        for (what, count) in &self.counts {
            writeln!(out, "{count:>10} {what}")?;
        }
        write!(out, "{:>10} anomalies", self.anomalies.len())
    }
}
