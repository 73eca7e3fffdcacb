//! The messages of a partition that a share group has looked at, and has neither finished nor delayed.
//!
//! They are kept as ranges of offsets, so a batch that one worker takes and accepts whole is one entry. Finished messages
//! take no room, so one that is stuck holds up no other.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::format::queue::Failure;
use crate::mail::queue::Holder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ready,
    Held { holder: Holder, until: Moment },
    Failed(Failure),
}

impl Status {
    pub fn is_ready(self) -> bool {
        #[cfg(test)]
        if crate::base::planted::Bug::TwoHolders.is_planted() && matches!(self, Self::Held { .. }) {
            return true;
        }
        self == Self::Ready
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub status: Status,
    /// The one that is under way counts.
    pub deliveries: u16,
}

impl State {
    const FRESH: Self = Self { status: Status::Ready, deliveries: 0 };
}

pub struct Window {
    position: Offset,
    /// By their first offsets, with their ends. No two overlap, and all lie before the position.
    ranges: BTreeMap<Offset, (Offset, State)>,
    tally: Tally,
}

/// What every poll asks about, so that none goes through all the ranges.
#[derive(Default)]
struct Tally {
    messages: i64,
    failed: i64,
    /// How many messages are held until each moment.
    locks: BTreeMap<Moment, i64>,
}

impl Tally {
    fn add(&mut self, count: i64, status: Status) {
        self.messages += count;
        match status {
            Status::Ready => {}
            Status::Failed(_) => self.failed += count,
            Status::Held { until, .. } => {
                let held = self.locks.entry(until).or_default();
                *held += count;
                if *held == 0 {
                    self.locks.remove(&until);
                }
            }
        }
    }
}

impl Window {
    pub fn at(position: Offset) -> Self {
        Self { position, ranges: BTreeMap::new(), tally: Tally::default() }
    }

    /// The first offset that the group has not looked at.
    pub fn position(&self) -> Offset {
        self.position
    }

    pub fn messages(&self) -> u64 {
        self.tally.messages as u64
    }

    pub fn has_failed(&self) -> bool {
        self.tally.failed > 0
    }

    /// When the first lock expires.
    pub fn deadline(&self) -> Option<Moment> {
        self.tally.locks.first_key_value().map(|it| *it.0)
    }

    /// A tree's nodes are half empty at worst.
    pub fn memory_bytes(&self) -> usize {
        2 * self.ranges.len() * size_of::<(Offset, Offset, State)>()
            + 2 * self.tally.locks.len() * size_of::<(Moment, i64)>()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<Offset>, State)> {
        self.ranges.iter().map(|(&start, &(end, state))| (start..end, state))
    }

    /// The parts of the ranges that lie within `offsets`.
    pub fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, State)> {
        let Range { start, end } = offsets;
        let from = self.ranges.range(..=start).next_back().map_or(start, |it| *it.0);
        (self.ranges.range(from..).take_while(move |it| *it.0 < end))
            .map(move |(&first, &(last, state))| (first.max(start)..last.min(end), state))
            .filter(|(part, _)| !part.is_empty())
    }

    /// Moves the position on to `end`. The messages that it passes are ready.
    pub fn extend(&mut self, end: Offset) {
        if self.position < end {
            let start = std::mem::replace(&mut self.position, end);
            self.insert(start..end, State::FRESH);
        }
    }

    pub fn set(&mut self, offsets: Range<Offset>, state: State) {
        self.remove(offsets.clone());
        self.insert(offsets, state);
    }

    pub fn remove(&mut self, Range { start, end }: Range<Offset>) {
        self.extend(end);
        self.split(start);
        self.split(end);
        for (first, (last, state)) in self.ranges.extract_if(start..end, |_, _| true) {
            self.tally.add(first - last, state.status);
        }
    }

    fn split(&mut self, at: Offset) {
        if let Some((_, before)) = self.ranges.range_mut(..at).next_back()
            && at < before.0
        {
            let rest = *before;
            before.0 = at;
            self.ranges.insert(at, rest);
        }
    }

    /// Joins the offsets to the neighbours that are in the same state.
    fn insert(&mut self, Range { start, mut end }: Range<Offset>, state: State) {
        self.tally.add(end - start, state.status);
        if let Some(&(further, _)) = self.ranges.get(&end).filter(|it| it.1 == state) {
            self.ranges.remove(&end);
            end = further;
        }
        match self.ranges.range_mut(..start).next_back() {
            Some((_, before)) if *before == (start, state) => before.0 = end,
            _ => _ = self.ranges.insert(start, (end, state)),
        }
    }
}
