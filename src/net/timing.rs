//! Times a request from its first byte to its reply.

use std::time::Duration;

use super::admission::Need;
use crate::base::ids::{LogId, ShardId};
use crate::base::time::Moment;
use crate::mail::{Outcome, Outcomes};
use crate::replica::Answer;
use crate::trace::{AppendPath, Path, Stage, micros};

/// Why a connection starts no request.
#[derive(Clone, Copy, PartialEq)]
pub enum HoldReason {
    Quota,
    Budget(Need),
}

pub struct Hold {
    pub reason: HoldReason,
    pub since: Moment,
    /// Its [`Arrival`] has the time before this.
    pub counted_until: Moment,
}

/// What has become of the bytes in a connection's inbox. All the requests among them share it.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub since: Moment,
    waited_us: [u32; Self::WAITS.len()],
}

impl Arrival {
    const WAITS: [Stage; 3] = [Stage::Throttle, Stage::Admission, Stage::Socket];

    #[inline]
    pub fn at(since: Moment) -> Self {
        Self { since, ..Self::default() }
    }

    pub fn add_wait(&mut self, stage: Stage, time: Duration) {
        let waited = Self::WAITS.into_iter().zip(&mut self.waited_us).filter(|it| it.0 == stage);
        waited.for_each(|(_, us)| *us = us.saturating_add(micros(time)));
    }
}

#[derive(Clone, Copy, Default)]
pub struct CallTiming {
    pub arrival: Arrival,
    /// When its first round began, and when its last one ended.
    scattered: Moment,
    gathered: Moment,
    /// That of its first task.
    pub log: Option<(ShardId, LogId)>,
    has_scattered: bool,
    /// It has waited for records, so its time says nothing about the broker.
    pub has_polled: bool,
}

impl CallTiming {
    #[inline]
    pub fn new(arrival: Arrival) -> Self {
        Self { arrival, ..Self::default() }
    }

    #[inline]
    pub fn on_scattered(&mut self, log: Option<(ShardId, LogId)>, is_poll: bool, now: Moment) {
        if !std::mem::replace(&mut self.has_scattered, true) {
            (self.scattered, self.log) = (now, log);
        }
        (self.gathered, self.has_polled) = (now, self.has_polled || is_poll);
    }

    #[inline]
    pub fn on_gathered(&mut self, now: Moment) {
        self.gathered = now;
    }

    /// Of a call that replies `now`. Its time between the rounds' start and end is that of `append`, or else counts as `other`.
    pub fn path(&self, append: Option<AppendPath>, other: Stage, now: Moment) -> Path {
        let mut end = self.arrival.since;
        let waits = Arrival::WAITS.into_iter().zip(self.arrival.waited_us).map(|(stage, us)| {
            end = end + Duration::from_micros(us.into());
            (stage, end)
        });
        let mut ends = Vec::from_iter(waits.chain([(Stage::Turn, self.scattered)]));
        match append {
            Some(append) => {
                ends.push((Stage::Mailbox, append.arrived));
                ends.extend(append.ends().chain([(Stage::Mailbox, self.gathered)]));
            }
            None => ends.push((other, self.gathered)),
        }
        // Each shard reads the clock when its turn begins, so the times of two may be out of order.
        let mut reached = self.arrival.since;
        let lengths = ends.into_iter().chain([(Stage::Reply, now)]).map(|(stage, end)| {
            let start = reached;
            reached = start.max(end.min(now));
            (stage, micros(reached - start))
        });
        lengths.filter(|it| it.1 > 0).collect()
    }
}

/// The path of the append that was acknowledged last.
pub fn last_append(outcomes: &Outcomes) -> Option<AppendPath> {
    let paths = outcomes.iter().filter_map(|outcome| match outcome {
        Outcome::Log(Ok(Answer::Appended(appended))) => {
            Some(appended.path).filter(|it| *it != AppendPath::default())
        }
        _ => None,
    });
    paths.max_by_key(|it| it.ends().last().map(|it| it.1))
}
