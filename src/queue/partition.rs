//! One share group's progress in one partition: which messages are ready, who holds which, and what becomes of each.
//!
//! It does no I/O. Everything but a lock changes through a [`Change`], which a start replays with the same code. Its host
//! stores them in order, and answers an acknowledgement once they are committed. Any prefix of them is a state that loses no message.

use std::ops::Range;
use std::time::Duration;

use super::delays::Delays;
use super::window::{State, Status, Window};
#[cfg(test)]
use crate::base::planted::Bug;
use crate::base::position::Offset;
use crate::base::time::{Moment, Now};
use crate::format::queue::{Change, Delayed, Failure, Outcome, Snapshot, Totals, Unfinished};
use crate::mail::queue::{AckError, Acquired, Answer, Counts, Holder};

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

/// What one fetch may still acquire.
pub struct Claim {
    pub holder: Holder,
    pub room: i64,
    pub is_empty: bool,
}

impl Claim {
    /// How many it takes of `count` neighbours that have been delivered so often before.
    ///
    /// A message that kills its worker uses up the deliveries of all that came with it. So those that have used up
    /// half of theirs come in ever smaller numbers and without others, and the last time each comes alone.
    fn take(&mut self, count: i64, deliveries: u16, rules: &Rules) -> i64 {
        let limit = rules.delivery_limit;
        let (taken, room) = match deliveries.checked_sub(limit.div_ceil(2).max(2)) {
            None => (count.min(self.room), self.room),
            Some(_) if !self.is_empty => (0, 0),
            Some(_) if deliveries >= limit - 1 => (self.room.min(1), 0),
            Some(excess) => ((count >> (excess + 1).min(62)).max(1).min(self.room), 0),
        };
        (self.room, self.is_empty) = ((room - taken).max(0), self.is_empty && taken == 0);
        taken
    }
}

pub struct SharePartition {
    window: Window,
    delays: Delays,
    latest_delay: Option<(i64, Offset)>,
    totals: Totals,
    unstored: Vec<Change>,
}

impl SharePartition {
    pub fn restore(snapshot: Snapshot) -> Self {
        let Snapshot { position, unfinished, delayed, runs, latest_delay, totals } = snapshot;
        let (window, delays) = (Window::at(position), Delays::restore(delayed, runs));
        let mut partition = Self { window, delays, latest_delay, totals, unstored: Vec::new() };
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
        let unfinished = self.window.iter();
        #[cfg(test)]
        let unfinished = unfinished.filter(|it| {
            !(Bug::ForgottenInFlight.is_planted() && matches!(it.1.status, Status::Held { .. }))
        });
        Snapshot {
            position: self.window.position(),
            unfinished: unfinished.map(stored).collect(),
            delayed: self.delays.recent().collect(),
            runs: self.delays.runs().collect(),
            latest_delay: self.latest_delay,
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
                let (unix_ms, offset) = self.latest_delay.unwrap_or_default();
                self.latest_delay =
                    Some((unix_ms.max(delayed.due_unix_ms), offset.max(delayed.offset)));
            }
            Change::Due(delayed @ Delayed { offset, deliveries, .. }, run) => {
                self.delays.remove(delayed, run);
                self.window.set(offset..offset + 1, State { status: Status::Ready, deliveries });
            }
            Change::Spilled(first_chunk) => self.delays.spill(first_chunk),
            Change::DelayedDeleted => (self.delays, self.latest_delay) = Default::default(),
        }
    }

    fn change(&mut self, change: Change) {
        self.apply(&change);
        self.unstored.push(change);
    }

    pub fn unstored_changes(&self) -> usize {
        self.unstored.len()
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

    pub fn delays_mut(&mut self) -> &mut Delays {
        &mut self.delays
    }

    /// The first offset that retention has to leave. A message that was delayed stays until it is finished, or
    /// until the last delay has been over for `grace_ms`. One that awaits its dead letter stays in any case.
    pub fn first_needed(&self, grace_ms: i64, unix_ms: i64) -> Option<Offset> {
        let recent = self.latest_delay.filter(|it| unix_ms < it.0.saturating_add(grace_ms));
        let delayed = recent.and_then(|(_, last)| Some(self.start()).filter(|&it| it <= last));
        delayed.into_iter().chain(self.failed().next().map(|it| it.0.offsets.start)).min()
    }

    /// Whether any of these messages is neither finished nor delayed.
    pub fn has_unfinished(&self, offsets: Range<Offset>) -> bool {
        self.window.within(offsets).next().is_some()
    }

    pub fn memory_bytes(&self) -> usize {
        self.window.memory_bytes() + self.delays.memory_bytes()
    }

    /// Those from the position on do not count.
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

    /// These offsets have no messages for the group. None of them is after the position, unless all from there on are.
    pub fn skip(&mut self, offsets: Range<Offset>) {
        let unseen = Some(self.position()..offsets.end).filter(|it| !it.is_empty());
        for offsets in Vec::from_iter(self.ready(offsets).chain(unseen)) {
            self.change(Change::Finished(offsets, Outcome::Skipped));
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
        if self.latest_delay.is_some_and(|(_, last)| last < start) {
            self.change(Change::DelayedDeleted);
        }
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

    /// Lowest first.
    pub fn ready(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        self.window.within(offsets).filter(|it| it.1.status.is_ready()).map(|it| it.0)
    }

    /// Locks the ready messages among `offsets`, whose records the host has in hand, as far as `claim` has room.
    pub fn acquire(
        &mut self,
        offsets: Range<Offset>,
        claim: &mut Claim,
        rules: &Rules,
        now: Moment,
    ) -> Vec<Acquired> {
        let ready = self.window.within(offsets).filter(|it| it.1.status.is_ready());
        let acquired = Vec::from_iter(ready.map_while(|(Range { start, end }, state)| {
            let count = claim.take(end - start, state.deliveries, rules);
            let deliveries = state.deliveries.saturating_add(1);
            (count > 0).then(|| Acquired { offsets: start..start + count, deliveries })
        }));
        let status = Status::Held { holder: claim.holder, until: now + rules.lock };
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

    pub fn is_holder(&self, holder: Holder) -> bool {
        self.window
            .iter()
            .any(|it| matches!(it.1.status, Status::Held { holder: it, .. } if it == holder))
    }

    /// When the first lock expires.
    pub fn deadline(&self) -> Option<Moment> {
        self.window.deadline()
    }

    pub fn expire(&mut self, rules: &Rules, now: Now) {
        if self.deadline().is_some_and(|it| it <= now.moment) {
            self.unlock(|_, until| until <= now.moment, rules, now.unix_ms);
        }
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
        self.window.iter().take_while(|_| self.window.has_failed()).filter_map(
            |(offsets, State { status, deliveries })| match status {
                Status::Failed(failure) => Some((Acquired { offsets, deliveries }, failure)),
                _ => None,
            },
        )
    }

    /// Ends the wait of the failed messages among `offsets`. Without an `outcome` they are dropped.
    pub fn finish_failed(&mut self, offsets: Range<Offset>, outcome: Option<Outcome>) {
        if !self.window.has_failed() {
            return;
        }
        for (offsets, state) in Vec::from_iter(self.window.within(offsets)) {
            if let Status::Failed(failure) = state.status {
                self.change(Change::Finished(
                    offsets,
                    outcome.unwrap_or(Outcome::Dropped(failure)),
                ));
            }
        }
    }
}
