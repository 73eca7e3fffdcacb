//! The indexes of one shard's logs: the memory of their unsealed files, which of them are to be
//! reviewed, and which wait for a job.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::index::Index;
use super::work::{ALL_WORK, Work};
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, LogId, NodeId, Serial};
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::replica::Indexable;

/// How often the unsealed files are checked for their age.
const AGE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The least time between two checks of every unsealed file's memory.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// A log's index, apart from its files.
const INDEX_BYTES: usize = size_of::<Index>() + 64;

pub struct Indexes {
    pub limits: Limits,
    /// A log has an index here once it has had a term, or has been asked about.
    pub by_log: FxHashMap<LogId, Box<Index>>,
    pub serials: Serials,
    /// For unsealed files.
    pub memory: Budget,
    pub queue: WorkQueue,
    /// Indexes that are to be reviewed, now and later.
    pub ready: BTreeSet<LogId>,
    pub timers: BTreeSet<(Moment, LogId)>,
    pub is_closing: bool,
    age_check_at: Option<Moment>,
    memory_checked_at: Moment,
}

/// Gives out the names of new files.
pub struct Serials(Serial);

impl Serials {
    pub fn peek(&self) -> Serial {
        self.0
    }

    pub fn take(&mut self) -> Serial {
        let serial = self.0;
        self.0.number += 1;
        serial
    }
}

/// For each kind of work, the logs that wait for it.
#[derive(Default)]
pub struct WorkQueue([VecDeque<LogId>; ALL_WORK.len()]);

impl WorkQueue {
    pub fn push(&mut self, work: Work, log: LogId, index: &mut Index) {
        let (queue, bit) = (&mut self.0[work as usize], 1 << work as u8);
        // A query must not wait behind the loads of a start. A log may so be in the queue twice.
        if !index.waiters.is_empty()
            && matches!(work, Work::Load | Work::Backfill)
            && queue.front() != Some(&log)
        {
            queue.push_front(log);
        } else if index.queued & bit == 0 {
            queue.push_back(log);
        }
        index.queued |= bit;
    }

    pub fn pop(&mut self, work: Work) -> Option<LogId> {
        self.0[work as usize].pop_front()
    }

    pub fn has(&self, work: Work) -> bool {
        !self.0[work as usize].is_empty()
    }

    pub fn remove(&mut self, picks: impl Fn(Work, LogId) -> bool) {
        ALL_WORK
            .into_iter()
            .for_each(|work| self.0[work as usize].retain(|&log| !picks(work, log)));
    }
}

impl Indexes {
    pub fn new(epoch: Epoch, node: Option<NodeId>, limits: Limits) -> Self {
        Self {
            limits,
            by_log: FxHashMap::default(),
            serials: Serials(Serial { epoch, number: 0, node }),
            memory: Budget::new(limits.key_bytes),
            queue: WorkQueue::default(),
            ready: BTreeSet::new(),
            timers: BTreeSet::new(),
            is_closing: false,
            age_check_at: None,
            memory_checked_at: Moment::default(),
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([self.timers.first().map(|&(due, _)| due), self.age_check_at])
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory.used_bytes() + self.by_log.len() * INDEX_BYTES
    }

    /// Marks the indexes whose timers are due as ready, and closes the unsealed files that are due.
    pub fn on_time(&mut self, now: Moment) {
        while self.timers.first().is_some_and(|&(due, _)| due <= now) {
            self.ready.extend(self.timers.pop_first().map(|(_, log)| log));
        }
        self.close_due_files(now);
    }

    pub fn accept(&mut self, log: LogId, batch: Indexable, now: Moment) {
        let index = self.by_log.entry(log).or_default();
        if batch.terms.is_none() || self.memory.is_spent() {
            index.is_backfilling = true;
            self.ready.insert(log);
        } else if !self.is_closing {
            self.add(log, batch, now);
        }
    }

    pub fn add(&mut self, log: LogId, batch: Indexable, now: Moment) {
        let index = self.by_log.entry(log).or_default();
        let unsealed =
            index.add(batch, &self.limits, now, || (self.serials.take(), self.memory.permit()));
        if unsealed.is_worth_sealing() {
            self.age_check_at.get_or_insert(now + AGE_CHECK_INTERVAL);
        }
        if index.unsealed_files[0].wants_write(&self.limits) {
            self.queue.push(Work::Write, log, index);
        }
        if index.has_dropped_much() {
            self.ready.insert(log);
        }
    }

    /// Closes the unsealed files that are old and, when memory is short, the largest.
    fn close_due_files(&mut self, now: Moment) {
        let is_short = self.memory.free_bytes() < self.limits.key_bytes / 4
            && self.memory_checked_at + MEMORY_CHECK_INTERVAL <= now;
        if !is_short && self.age_check_at.is_none_or(|due| due > now) {
            return;
        }
        (self.memory_checked_at, self.age_check_at) = (now, None);
        let indexes = self.by_log.iter_mut();
        let mut open: Vec<_> = indexes
            .filter_map(|(&log, it)| Some((it.open_file()?.memory_bytes(), log, it)))
            .collect();
        open.sort_unstable_by_key(|&(bytes, log, _)| (bytes, log));
        let mut kept_bytes = 0;
        for (bytes, log, index) in open {
            kept_bytes += bytes;
            let unsealed = index.open_file().expect("it has one");
            let is_excess = is_short && kept_bytes > self.limits.key_bytes / 2;
            // What is being backfilled must not be dropped again before it is whole.
            if unsealed.is_old(now)
                || (is_excess && (unsealed.is_worth_sealing() || !index.is_backfilling))
            {
                index.close_open_file();
                self.queue.push(Work::Write, log, index);
                self.ready.extend(index.has_dropped_much().then_some(log));
            } else if unsealed.is_worth_sealing() {
                self.age_check_at = Some(now + AGE_CHECK_INTERVAL);
            }
        }
    }
}
