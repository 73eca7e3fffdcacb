//! Keeps what logs hold in memory within the shard's limits.
//!
//! - *Tails.* Past three quarters of their limit, the logs that have held pages longest are written
//!   back and parked. At the limit, appends wait. Freeing a page never needs another.
//! - *Index items* are written a few pages at a time, or block by block when they take too much.
//! - *Producers.* Past their limit, the quarter that has been idle longest is forgotten.

use super::logs::{Logs, Queue};
use super::partition::Partition;
use super::state::Log;
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::cache::Cache;

/// Enough to keep the background writes busy.
const MAX_EVICTIONS: usize = 16;
const INDEX_BLOCKS_AT_LEISURE: u64 = 4;

/// An estimate that only grows between counts.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    index_bytes: usize,
    producers: usize,
}

pub struct Memory {
    limits: Limits,
    usage: Usage,
    /// The indexes are shrunk and counted again when their estimate passes this.
    recount_index_bytes: usize,
    /// Logs that are being written back in order to be parked.
    evicting: Vec<LogId>,
}

impl Memory {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            usage: Usage::default(),
            recount_index_bytes: limits.index_bytes,
            evicting: Vec::new(),
        }
    }

    pub fn usage(partition: &Partition) -> Usage {
        Usage {
            index_bytes: partition.index.memory_bytes(),
            producers: partition.producers.0.len(),
        }
    }

    pub fn add(&mut self, log: &Log) {
        log.partitions.iter().for_each(|partition| self.grow(Usage::default(), partition));
    }

    fn grow(&mut self, before: Usage, partition: &Partition) {
        let after = Self::usage(partition);
        self.usage.index_bytes += after.index_bytes - before.index_bytes;
        self.usage.producers += after.producers - before.producers;
    }

    pub fn admits_appends(&self, cache: &Cache) -> bool {
        cache.taken_bytes() < self.limits.tail_bytes
    }

    pub fn note_append(&mut self, log: &mut Log, slot: usize, before: Usage) {
        self.grow(before, &log.partitions[slot]);
        let is_tight = self.usage.index_bytes > self.limits.index_bytes / 2;
        log.index_writer.spill(
            &mut log.partitions,
            slot,
            if is_tight { 1 } else { INDEX_BLOCKS_AT_LEISURE },
        );
    }

    /// Whether [`Self::poll`] has tails to work on that it has not started yet.
    pub fn can_free(&self, logs: &Logs, cache: &Cache) -> bool {
        cache.taken_bytes() >= self.limits.tail_bytes / 4 * 3
            && self.evicting.len() < MAX_EVICTIONS
            && logs.queues.len(Queue::Resident) > 0
    }

    pub fn poll(&mut self, logs: &mut Logs, cache: &mut Cache) {
        self.evicting.retain(|&id| {
            let Some((log, queues)) = logs.get_mut(id) else { return false };
            let is_parked = try_park(log, cache);
            if is_parked {
                Queue::Resident.leave(log);
                queues.push(Queue::Stirred, log);
            }
            !is_parked
        });
        while self.can_free(logs, cache)
            && let Some((log, queues)) = logs.pop(Queue::Resident)
        {
            log.flush();
            queues.push(Queue::Stirred, log);
            if !try_park(log, cache) {
                // Still a member, so that it is not chosen twice.
                Queue::Resident.enter(log);
                self.evicting.push(log.id());
            }
        }
        if self.usage.index_bytes > self.recount_index_bytes
            || self.usage.producers > self.limits.producers
        {
            self.recount(logs);
        }
    }

    fn recount(&mut self, logs: &mut Logs) {
        let mut seen_ms = Vec::new();
        logs.for_each(|log, _| {
            let producers =
                log.partitions.iter().flat_map(|partition| partition.producers.0.values());
            seen_ms.extend(producers.map(|producer| producer.seen_unix_ms));
        });
        let surplus = seen_ms.len().checked_sub(self.limits.producers * 3 / 4 + 1);
        let cutoff_ms = surplus
            .filter(|_| self.usage.producers > self.limits.producers)
            .map(|nth| *seen_ms.select_nth_unstable(nth).1);
        if cutoff_ms.is_some() {
            tracing::warn!(
                "forgetting the longest idle idempotent producers; raise --memory to keep more"
            );
        }
        self.usage = Usage::default();
        logs.for_each(|log, _| {
            if let Some(cutoff_ms) = cutoff_ms {
                log.partitions
                    .iter_mut()
                    .for_each(|partition| partition.producers.forget_until(cutoff_ms));
            }
            log.shrink_indexes();
            self.add(log);
        });
        // A shrunk array doubles on its next append, so only more than that is real growth.
        self.recount_index_bytes = self.limits.index_bytes.max(self.usage.index_bytes * 5 / 2);
    }
}

/// Returns false while the log is still writing back. It may have new pages by then, and keeps them.
fn try_park(log: &mut Log, cache: &mut Cache) -> bool {
    let is_written = log.has_failed || log.segments.written() >= log.write_back_due;
    if is_written {
        log.tail.park(log.id(), log.segments.written(), cache);
    }
    is_written
}
