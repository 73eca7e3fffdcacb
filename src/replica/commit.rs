//! The commit point of a log, the entries beyond it, and the acknowledgements that wait.
//!
//! An append that has asked for durability is answered here and nowhere else.

use std::collections::VecDeque;

use super::request::{Answer, Answers, Appended, Durability};
use crate::base::ids::Ticket;
use crate::base::position::{LogPosition, Offset};
use crate::base::time::Now;
use crate::format::checkpoint::Totals;
use crate::partition::LogError;
use crate::trace::AppendPath;

/// The acknowledgements of one durability, and the position that the log has reached with it.
struct Level {
    reached: LogPosition,
    /// The end of the last append that has been answered.
    acknowledged: LogPosition,
    acks: VecDeque<Ack>,
}

/// An [`Appended`] that waits. It has no path yet, so that a long queue takes less of the CPU's cache.
struct Ack {
    end: LogPosition,
    ticket: Ticket,
    base_offset: Offset,
    append_time_ms: Option<i64>,
    start: Offset,
}

/// Tells what the batch with this end has gone through, and up to which end later ones have gone through the same.
pub trait Paths: Fn(LogPosition) -> Option<(AppendPath, LogPosition)> + Copy {}

impl<T: Fn(LogPosition) -> Option<(AppendPath, LogPosition)> + Copy> Paths for T {}

impl Level {
    #[inline]
    fn reach(&mut self, position: LogPosition, paths: impl Paths, answers: &mut Answers) {
        self.reached = self.reached.max(position);
        while let Some(first) = self.acks.front().map(|it| it.end).filter(|&it| it <= self.reached)
        {
            let (path, last) = paths(first).unwrap_or((AppendPath::default(), first));
            let last = last.min(self.reached);
            while let Some(Ack { end, ticket, base_offset, append_time_ms, start }) =
                self.acks.pop_front_if(|it| it.end <= last)
            {
                self.acknowledged = end;
                answers.push((
                    ticket,
                    Ok(Answer::Appended(Appended { base_offset, append_time_ms, start, path })),
                ));
            }
        }
    }
}

/// An entry that has been appended and is not yet committed.
pub struct Uncommitted {
    pub end: LogPosition,
    pub appended: Now,
    pub slot: usize,
    /// Of its partition, with the entry.
    pub totals: Totals,
}

pub struct Commit {
    written: Level,
    committed: Level,
    uncommitted: VecDeque<Uncommitted>,
}

impl Commit {
    pub fn new(end: LogPosition) -> Self {
        let level = || Level { reached: end, acknowledged: end, acks: VecDeque::new() };
        Self { written: level(), committed: level(), uncommitted: VecDeque::new() }
    }

    /// The commit point: no entry before it can be lost.
    pub fn position(&self) -> LogPosition {
        self.committed.reached
    }

    /// The end of what has been acknowledged as written, while that is not committed.
    pub fn acknowledged_uncommitted(&self) -> Option<LogPosition> {
        Some(self.written.acknowledged).filter(|&end| end > self.position())
    }

    #[inline]
    pub fn push(&mut self, entry: Uncommitted) {
        self.uncommitted.push_back(entry);
    }

    /// The end of the first append that has yet to be acknowledged.
    pub fn first_awaited(&self) -> Option<LogPosition> {
        [&self.written, &self.committed]
            .into_iter()
            .filter_map(|it| Some(it.acks.front()?.end))
            .min()
    }

    /// Whether an append is to be acknowledged as soon as it is written.
    pub fn awaits_write(&self) -> bool {
        !self.written.acks.is_empty()
    }

    pub fn oldest_uncommitted(&self) -> Option<Now> {
        self.uncommitted.front().map(|entry| entry.appended)
    }

    /// Answers once the log has reached `end`, which is not before that of any earlier call.
    #[inline]
    pub fn ack_at(
        &mut self,
        end: LogPosition,
        durability: Durability,
        ticket: Ticket,
        appended: Appended,
        answers: &mut Answers,
    ) {
        let level = match durability {
            Durability::Written => &mut self.written,
            Durability::Synced | Durability::AlwaysSynced => &mut self.committed,
        };
        let Appended { base_offset, append_time_ms, start, .. } = appended;
        level.acks.push_back(Ack { end, ticket, base_offset, append_time_ms, start });
        if level.acks[0].end <= level.reached {
            level.reach(level.reached, |_| None, answers);
        }
    }

    /// Returns the slots of the uncommitted entries that this has acknowledged.
    pub fn on_written<P: Paths>(
        &mut self,
        end: LogPosition,
        paths: P,
        answers: &mut Answers,
    ) -> impl Iterator<Item = usize> + use<'_, P> {
        #[cfg(test)]
        if crate::base::planted::Bug::EarlyAck.is_planted() {
            self.written.acks.append(&mut self.committed.acks);
        }
        let before = self.written.acknowledged;
        self.written.reach(end, paths, answers);
        let after = self.written.acknowledged;
        let first = self.uncommitted.partition_point(|entry| entry.end <= before);
        self.uncommitted.range(first..).take_while(move |it| it.end <= after).map(|it| it.slot)
    }

    /// Moves the commit point. The entries before it then come from [`Self::pop_committed`].
    pub fn advance_to(&mut self, position: LogPosition, paths: impl Paths, answers: &mut Answers) {
        self.written.reach(position, paths, answers);
        self.committed.reach(position, paths, answers);
    }

    #[inline]
    pub fn pop_committed(&mut self) -> Option<Uncommitted> {
        self.uncommitted.pop_front_if(|entry| entry.end <= self.committed.reached)
    }

    pub fn refuse_all(&mut self, error: LogError, answers: &mut Answers) {
        let acks = self.written.acks.drain(..).chain(self.committed.acks.drain(..));
        answers.extend(acks.map(|ack| (ack.ticket, Err(error))));
    }

    /// Refuses only those that have asked for the commit.
    pub fn refuse_synced(&mut self, error: LogError, answers: &mut Answers) {
        answers.extend(self.committed.acks.drain(..).map(|ack| (ack.ticket, Err(error))));
    }

    /// About what its queues and the log's timeline take, which all grow alike.
    pub fn memory_bytes(&self) -> usize {
        self.uncommitted.capacity().max(self.committed.acks.capacity())
            * 3
            * size_of::<Uncommitted>()
    }

    pub fn shrink(&mut self) {
        self.written.acks.shrink_to_fit();
        self.committed.acks.shrink_to_fit();
        self.uncommitted.shrink_to_fit();
    }
}
