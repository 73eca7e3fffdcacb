//! A shard's logs, and the queues in which they wait for attention. Work is in proportion to the
//! logs that are busy: nothing here visits them all on every turn.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::state::Log;
use crate::base::ids::{FileId, LogFile, LogId};

/// A log is in each queue at most once.
#[derive(Clone, Copy)]
pub enum Queue {
    /// Something has happened to it, and it may have I/O to start.
    Ready,
    /// It has bytes for the journal's next round.
    Journal,
    /// It waits for its turn at background I/O.
    Background,
    /// Its tail holds pages.
    Resident,
    /// The next checkpoint has to look at it.
    Unsettled,
    /// A checkpoint has saved it, so there may be old records to remove; or it needs other maintenance.
    Saved,
    /// It is async, and its flush timer runs. Only the membership is used.
    Timed,
}

#[derive(Default)]
pub struct Logs {
    logs: FxHashMap<LogId, Box<Log>>,
    pub queues: Queues,
}

#[derive(Default)]
pub struct Queues([VecDeque<LogId>; Queue::Timed as usize]);

impl Queue {
    /// Marks the log as a member, and returns whether it was not.
    pub fn enter(self, log: &mut Log) -> bool {
        let was_outside = log.queued & self.bit() == 0;
        log.queued |= self.bit();
        was_outside
    }

    pub fn leave(self, log: &mut Log) {
        log.queued &= !self.bit();
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl Queues {
    pub fn push(&mut self, queue: Queue, log: &mut Log) {
        if queue.enter(log) {
            self.0[queue as usize].push_back(log.id());
        }
    }

    pub fn push_front(&mut self, queue: Queue, log: &mut Log) {
        if queue.enter(log) {
            self.0[queue as usize].push_front(log.id());
        }
    }

    /// Has a damaged index rebuilt at the next start. Returns what the damage means to the operator.
    pub fn note_damage(&mut self, log: &mut Log, file: FileId) -> &'static str {
        match file.file {
            LogFile::Index { .. } => {}
            LogFile::Footer(number) => {
                if log.schedule.note_damaged_footer(number) {
                    self.push(Queue::Saved, log);
                }
                return "it is fetched from the bucket again, and in use after a restart";
            }
            _ => return "the records there are not served; `keelmq check` lists them",
        }
        log.index_is_damaged = true;
        if !log.has_failed {
            self.push(Queue::Unsettled, log);
        }
        "restart to rebuild it"
    }

    pub fn len(&self, queue: Queue) -> usize {
        self.0[queue as usize].len()
    }
}

impl Logs {
    pub fn insert(&mut self, log: Log) {
        self.logs.insert(log.id(), Box::new(log));
    }

    /// Its id stays in the queues, which pass over it.
    pub fn remove(&mut self, id: LogId) -> Option<Box<Log>> {
        self.logs.remove(&id)
    }

    pub fn get(&self, id: LogId) -> Option<&Log> {
        self.logs.get(&id).map(|log| &**log)
    }

    pub fn get_mut(&mut self, id: LogId) -> Option<(&mut Log, &mut Queues)> {
        self.logs.get_mut(&id).map(|log| (&mut **log, &mut self.queues))
    }

    /// A log that is about to change, and so is queued to be looked at.
    pub fn mark_ready(&mut self, id: LogId) -> Option<&mut Log> {
        let (log, queues) = self.get_mut(id)?;
        queues.push(Queue::Ready, log);
        Some(log)
    }

    pub fn pop(&mut self, queue: Queue) -> Option<(&mut Log, &mut Queues)> {
        let waiting = &mut self.queues.0[queue as usize];
        let id =
            std::iter::from_fn(|| waiting.pop_front()).find(|id| self.logs.contains_key(id))?;
        let (log, queues) = self.get_mut(id)?;
        queue.leave(log);
        Some((log, queues))
    }

    /// Empties a queue. Its logs count as members until they [`Queue::leave`].
    pub fn take(&mut self, queue: Queue) -> VecDeque<LogId> {
        std::mem::take(&mut self.queues.0[queue as usize])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Log> {
        self.logs.values().map(|log| &**log)
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(&mut Log, &mut Queues)) {
        self.logs.values_mut().for_each(|log| visit(log, &mut self.queues));
    }
}
