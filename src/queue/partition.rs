//! One share group's progress in one partition: which messages are ready, who holds which, and what becomes of each.
//!
//! It does no I/O. Everything but a lock changes through a [`Change`], which a start replays with the same code. Its host
//! stores them in order, and answers an acknowledgement once they are committed. Any prefix of them is a state that loses no message.

use std::ops::Range;
use std::time::Duration;

use super::delays::{ChunkRequest, Delays};
use super::window::{Holder, State, Status, Window};
use crate::base::position::Offset;
use crate::base::time::{Moment, Now};
use crate::format::queue::{Change, Delayed, Failure, Outcome, Snapshot, Totals, Unfinished};

/// The group's settings, which may differ from one call to the next.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub lock: Duration,
    pub delivery_limit: u16,
    /// How many messages may be unfinished, apart from the delayed ones. A batch is not split to meet it.
    pub max_in_flight: u64,
    pub backoff_ms: u32,
    pub max_backoff_ms: u32,
    pub has_dead_letter_topic: bool,
}

impl Rules {
    fn backoff_ms_after(&self, deliveries: u16) -> i64 {
        let doublings = deliveries.saturating_sub(1).min(31);
        (i64::from(self.backoff_ms) << doublings).min(self.max_backoff_ms.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The offset had no record.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AckError {
    #[error("the acknowledged offsets are not ascending")]
    Disordered,
    #[error("offset {} has not been delivered", .0.0)]
    NeverDelivered(Offset),
    #[error("this member does not hold offset {}; its lock may have expired", .0.0)]
    NotHeld(Offset),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<Offset>,
    /// This one counts.
    pub deliveries: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Not counting those from the position on.
    pub ready: u64,
    pub in_flight: u64,
    pub delayed: u64,
    /// They wait for their copy in the dead-letter topic.
    pub failed: u64,
    pub totals: Totals,
}

pub struct SharePartition {
    window: Window,
    delays: Delays,
    totals: Totals,
    unstored: Vec<Change>,
}

impl SharePartition {
    pub fn restore(snapshot: Snapshot) -> Self {
        let Snapshot { position, unfinished, delayed, runs, totals } = snapshot;
        let (window, delays) = (Window::at(position), Delays::restore(delayed, runs));
        let mut partition = Self { window, delays, totals, unstored: Vec::new() };
        unfinished.into_iter().for_each(|it| partition.apply(&Change::Returned(it)));
        partition
    }

    /// It has the changes that have not been taken yet.
    pub fn snapshot(&self) -> Snapshot {
        let stored = |(offsets, State { status, deliveries })| match status {
            Status::Ready => Unfinished { offsets, deliveries, failure: None },
            Status::Held { .. } => {
                Unfinished { offsets, deliveries: deliveries - 1, failure: None }
            }
            Status::Failed(failure) => Unfinished { offsets, deliveries, failure: Some(failure) },
        };
        Snapshot {
            position: self.window.position(),
            unfinished: self.window.iter().map(stored).collect(),
            delayed: self.delays.recent().collect(),
            runs: self.delays.runs().collect(),
            totals: self.totals,
        }
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Finished(ref offsets, outcome) => {
                self.window.remove(offsets.clone());
                let total = match outcome {
                    Outcome::Accepted => &mut self.totals.accepted,
                    Outcome::DeadLettered => &mut self.totals.dead_lettered,
                    Outcome::Dropped(Failure::Rejected) => &mut self.totals.rejected,
                    Outcome::Dropped(Failure::Exhausted) => &mut self.totals.exhausted,
                    Outcome::Skipped | Outcome::Deleted => return,
                };
                *total = total.saturating_add((offsets.end - offsets.start) as u64);
            }
            Change::Returned(Unfinished { ref offsets, deliveries, failure }) => {
                let status = failure.map_or(Status::Ready, Status::Failed);
                self.window.set(offsets.clone(), State { status, deliveries });
            }
            Change::Delayed(delayed) => {
                self.window.remove(delayed.offset..delayed.offset + 1);
                self.delays.insert(delayed);
            }
            Change::Due(delayed @ Delayed { offset, deliveries, .. }, run) => {
                self.delays.remove(delayed, run);
                self.window.set(offset..offset + 1, State { status: Status::Ready, deliveries });
            }
            Change::Spilled(first_chunk) => self.delays.spill(first_chunk),
        }
    }

    fn change(&mut self, change: Change) {
        self.apply(&change);
        self.unstored.push(change);
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.unstored)
    }

    /// The first offset that the group has not looked at.
    pub fn position(&self) -> Offset {
        self.window.position()
    }

    /// All before it are finished.
    pub fn start(&self) -> Offset {
        let unfinished = self.window.iter().next().map(|it| it.0.start);
        unfinished.into_iter().chain(self.delays.lowest_offset()).fold(self.position(), Offset::min)
    }

    pub fn delays(&self) -> &Delays {
        &self.delays
    }

    pub fn counts(&self) -> Counts {
        let (delayed, totals) = (self.delays.messages(), self.totals);
        let mut counts = Counts { delayed, totals, ..Counts::default() };
        for (offsets, state) in self.window.iter() {
            *match state.status {
                Status::Ready => &mut counts.ready,
                Status::Held { .. } => &mut counts.in_flight,
                Status::Failed(_) => &mut counts.failed,
            } += (offsets.end - offsets.start) as u64;
        }
        counts
    }

    /// Whether the group may look at the batch at its position.
    pub fn has_room(&self, rules: &Rules) -> bool {
        self.window.messages() < rules.max_in_flight
    }

    /// The offsets from the position up to `end` are messages that are ready.
    pub fn admit(&mut self, end: Offset) {
        self.window.extend(end);
    }

    /// The offsets from the position up to `end` have no messages.
    pub fn pass(&mut self, end: Offset) {
        if self.position() < end {
            self.change(Change::Finished(self.position()..end, Outcome::Skipped));
        }
    }

    /// The message at the position has to wait.
    pub fn delay(&mut self, due_unix_ms: i64) {
        self.change(Change::Delayed(Delayed {
            due_unix_ms,
            offset: self.position(),
            deliveries: 0,
        }));
    }

    /// The partition now starts at `start`. Those who hold earlier messages may still answer for them.
    pub fn trim(&mut self, start: Offset) {
        let is_free = |it: &(_, State)| !matches!(it.1.status, Status::Held { .. });
        let free = self.window.within(Offset(0)..start).filter(is_free).map(|it| it.0);
        let unseen = Some(self.position()..start).filter(|it| !it.is_empty());
        for offsets in Vec::from_iter(free.chain(unseen)) {
            self.change(Change::Finished(offsets, Outcome::Deleted));
        }
    }

    /// Makes the delayed messages ready whose time has come, as far as there is room.
    pub fn promote(&mut self, rules: &Rules, unix_ms: i64) {
        while self.has_room(rules)
            && let Some((delayed, run)) = self.delays.first_due(unix_ms)
        {
            self.change(Change::Due(delayed, run));
        }
    }

    /// Returns the entries, which the host has to store from `first_chunk` on before it stores the changes.
    pub fn spill(&mut self, first_chunk: Offset) -> Vec<Delayed> {
        let entries = self.delays.recent().collect();
        self.change(Change::Spilled(first_chunk));
        entries
    }

    pub fn on_chunk(&mut self, request: ChunkRequest, entries: Vec<Delayed>, unix_ms: i64) {
        self.delays.on_chunk(request, entries, unix_ms);
    }

    /// Lowest first.
    pub fn ready(&self) -> impl Iterator<Item = Range<Offset>> {
        self.window.iter().filter(|it| it.1.status == Status::Ready).map(|it| it.0)
    }

    /// Locks up to `most` of the ready messages among `offsets`, whose records the host has in hand.
    pub fn acquire(
        &mut self,
        offsets: Range<Offset>,
        mut most: i64,
        holder: Holder,
        rules: &Rules,
        now: Moment,
    ) -> Vec<Acquired> {
        let ready = self.window.within(offsets).filter(|it| it.1.status == Status::Ready);
        let acquired = Vec::from_iter(ready.map_while(|(Range { start, end }, state)| {
            let count = most.min(end - start);
            most -= count;
            let deliveries = state.deliveries.saturating_add(1);
            (count > 0).then(|| Acquired { offsets: start..start + count, deliveries })
        }));
        let status = Status::Held { holder, until: now + rules.lock };
        for it in &acquired {
            self.window.set(it.offsets.clone(), State { status, deliveries: it.deliveries });
        }
        acquired
    }

    /// Takes all of the answers, or none. As in Kafka, those for offsets before the start are ignored.
    pub fn acknowledge(
        &mut self,
        holder: Holder,
        answers: &[(Range<Offset>, Answer)],
        rules: &Rules,
        now: Now,
    ) -> Result<(), AckError> {
        if !answers.is_sorted_by(|a, b| a.0.end <= b.0.start) {
            return Err(AckError::Disordered);
        }
        self.expire(rules, now);
        let mut held = Vec::new();
        for (offsets, answer) in answers {
            if offsets.end > self.position() {
                return Err(AckError::NeverDelivered(offsets.start.max(self.position())));
            }
            let mut next = offsets.start;
            for (part, state) in self.window.within(offsets.clone()) {
                self.check_finished(next..part.start)?;
                if !matches!(state.status, Status::Held { holder: it, .. } if it == holder) {
                    return Err(AckError::NotHeld(part.start));
                }
                next = part.end;
                held.push((part, state.deliveries, *answer));
            }
            self.check_finished(next..offsets.end)?;
        }
        for (offsets, deliveries, answer) in held {
            match answer {
                Answer::Gap => self.change(Change::Finished(offsets, Outcome::Skipped)),
                Answer::Accept => self.change(Change::Finished(offsets, Outcome::Accepted)),
                Answer::Release => self.retry(offsets, deliveries, rules, now.unix_ms),
                Answer::Reject => self.fail(offsets, deliveries, Failure::Rejected, rules),
                Answer::Renew => {
                    let status = Status::Held { holder, until: now.moment + rules.lock };
                    self.window.set(offsets, State { status, deliveries });
                }
            }
        }
        Ok(())
    }

    /// Offsets that are not in the window may be delayed, unless they lie before the start.
    fn check_finished(&self, offsets: Range<Offset>) -> Result<(), AckError> {
        match offsets.is_empty() || offsets.end <= self.start() {
            true => Ok(()),
            false => Err(AckError::NotHeld(offsets.start.max(self.start()))),
        }
    }

    /// When the first lock expires.
    pub fn deadline(&self) -> Option<Moment> {
        let until = |(_, state): (_, State)| match state.status {
            Status::Held { until, .. } => Some(until),
            _ => None,
        };
        self.window.iter().filter_map(until).min()
    }

    pub fn expire(&mut self, rules: &Rules, now: Now) {
        self.unlock(|_, until| until <= now.moment, rules, now.unix_ms);
    }

    /// The holder's session has ended.
    pub fn release_all(&mut self, holder: Holder, rules: &Rules, unix_ms: i64) {
        self.unlock(|it, _| it == holder, rules, unix_ms);
    }

    fn unlock(&mut self, ends: impl Fn(Holder, Moment) -> bool, rules: &Rules, unix_ms: i64) {
        let has_ended = |it: &(_, State)| matches!(it.1.status, Status::Held { holder, until } if ends(holder, until));
        for (offsets, state) in Vec::from_iter(self.window.iter().filter(has_ended)) {
            self.retry(offsets, state.deliveries, rules, unix_ms);
        }
    }

    fn retry(&mut self, offsets: Range<Offset>, deliveries: u16, rules: &Rules, unix_ms: i64) {
        if deliveries >= rules.delivery_limit {
            return self.fail(offsets, deliveries, Failure::Exhausted, rules);
        }
        match rules.backoff_ms_after(deliveries) {
            0 => self.change(Change::Returned(Unfinished { offsets, deliveries, failure: None })),
            wait_ms => {
                for offset in (offsets.start.0..offsets.end.0).map(Offset) {
                    let due_unix_ms = unix_ms + wait_ms;
                    self.change(Change::Delayed(Delayed { due_unix_ms, offset, deliveries }));
                }
            }
        }
    }

    fn fail(&mut self, offsets: Range<Offset>, deliveries: u16, failure: Failure, rules: &Rules) {
        self.change(match rules.has_dead_letter_topic {
            true => Change::Returned(Unfinished { offsets, deliveries, failure: Some(failure) }),
            false => Change::Finished(offsets, Outcome::Dropped(failure)),
        });
    }

    /// The messages that the host has to copy to the dead-letter topic.
    pub fn failed(&self) -> impl Iterator<Item = (Acquired, Failure)> {
        self.window.iter().filter_map(|(offsets, State { status, deliveries })| match status {
            Status::Failed(failure) => Some((Acquired { offsets, deliveries }, failure)),
            _ => None,
        })
    }

    /// The copies of the failed messages among `offsets` are durable.
    pub fn on_dead_lettered(&mut self, offsets: Range<Offset>) {
        let failed =
            self.window.within(offsets).filter(|it| matches!(it.1.status, Status::Failed(_)));
        for (offsets, _) in Vec::from_iter(failed) {
            self.change(Change::Finished(offsets, Outcome::DeadLettered));
        }
    }
}
