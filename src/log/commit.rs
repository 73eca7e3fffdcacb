//! How far a log is committed, and the acknowledgements that wait for it.
//!
//! This is the only place where an append that asked for durability is answered, and positions
//! move here only when a write or a sync has completed.

use std::collections::VecDeque;
use std::ops::Range;

use super::state::Answers;
use super::{Answer, Appended, Durability, LogError};
use crate::base::ids::Ticket;
use crate::base::position::LogPosition;

/// Acknowledgements of one level, and the position that the log has reached at that level.
struct Level {
    reached: LogPosition,
    /// The end of the last append that has been answered.
    acknowledged: LogPosition,
    acks: VecDeque<(LogPosition, Ticket, Appended)>,
}

impl Level {
    fn reach(&mut self, position: LogPosition, answers: &mut Answers) {
        self.reached = self.reached.max(position);
        while let Some((end, ticket, appended)) =
            self.acks.pop_front_if(|ack| ack.0 <= self.reached)
        {
            self.acknowledged = end;
            answers.push((ticket, Ok(Answer::Appended(appended))));
        }
    }
}

pub struct Commit {
    /// Bytes before this should be committed now. Only an async log lets it lag.
    pub due: LogPosition,
    /// Bytes before this have been given to the journal or to a direct commit.
    pub started: LogPosition,
    written: Level,
    synced: Level,
    /// Like the synced position, but without the journal rounds that a checkpoint is about to free.
    secured: LogPosition,
}

impl Commit {
    pub fn new(end: LogPosition) -> Self {
        let level = || Level { reached: end, acknowledged: end, acks: VecDeque::new() };
        Self { due: end, started: end, written: level(), synced: level(), secured: end }
    }

    /// Every byte before this is on stable storage. It is always the end of a frame.
    pub fn durable(&self) -> LogPosition {
        self.synced.reached
    }

    pub fn written(&self) -> LogPosition {
        self.written.reached
    }

    /// The end of what has been acknowledged as written, while its sync is still under way.
    pub fn acknowledged_unsynced(&self) -> Option<LogPosition> {
        Some(self.written.acknowledged).filter(|&end| end > self.durable())
    }

    pub fn secured(&self) -> LogPosition {
        self.secured.min(self.durable())
    }

    /// Answers once the log has reached `end`, which is not before that of any earlier call.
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
            Durability::Synced => &mut self.synced,
        };
        level.acks.push_back((end, ticket, appended));
        level.reach(level.reached, answers);
    }

    pub fn on_written(&mut self, end: LogPosition, answers: &mut Answers) {
        #[cfg(test)]
        if crate::base::planted::Bug::EarlyAck.is_planted() {
            self.written.acks.append(&mut self.synced.acks);
        }
        self.written.reach(end, answers);
    }

    /// `bytes` are durable by themselves, and all before them already were.
    pub fn on_synced(&mut self, bytes: Range<LogPosition>, answers: &mut Answers) {
        assert!(bytes.start <= self.durable(), "the durable prefix has no gap");
        if bytes.start <= self.secured {
            self.secured = self.secured.max(bytes.end);
        }
        self.written.reach(bytes.end, answers);
        self.synced.reach(bytes.end, answers);
    }

    /// Commits the partial block before `end` once more, since it cannot go to the segment yet and
    /// the journal is about to drop it. The checkpoint answers for the blocks before it.
    pub fn carry(&mut self, end: LogPosition) {
        self.due = end;
        self.started = self.started.min(end.block_start());
        self.secured = end.block_start();
    }

    pub fn refuse_all(&mut self, error: LogError, answers: &mut Answers) {
        let acks = self.written.acks.drain(..).chain(self.synced.acks.drain(..));
        answers.extend(acks.map(|(_, ticket, _)| (ticket, Err(error))));
    }

    pub fn shrink(&mut self) {
        self.written.acks.shrink_to_fit();
        self.synced.acks.shrink_to_fit();
    }
}
