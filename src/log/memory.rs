//! Keeps a shard within its memory.
//!
//! - *The pool* takes what is left. When requests, connections, logs and rewrites hold more than
//!   their share, it gives back as many pages, and tails may take that much less.
//! - *Tails.* Past three quarters of their limit, the logs that have held pages longest are written
//!   back and parked, or padded if too much is parked. At the limit, appends wait.
//! - *Index items* are written a few pages at a time. When logs hold too much, they are written
//!   block by block, and if that is not enough the rest is shrunk.
//! - *Producers.* Past their limit, the quarter that has been idle longest is forgotten, but none that
//!   may still retry a batch. At twice the limit, new ones are refused.

use std::time::Duration;

use super::LogError;
use super::index::COLUMNS;
use super::logs::{Logs, Queue};
use super::state::Log;
use crate::base::budget::{Budget, Permit, Usage};
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::base::time::{Moment, Now, Throttle};
use crate::cache::Cache;

/// Enough to keep the background writes busy.
const MAX_EVICTIONS: usize = 16;
const INDEX_BLOCKS_AT_LEISURE: u64 = 4;
/// A log's name, its topic in the catalogs, its open files, and its places in maps and queues.
const LOG_EXTRA_BYTES: usize = 1792;
/// How long a producer retries a batch: librdkafka's `message.timeout.ms`, the longest of the defaults.
const RETRY_WINDOW: Duration = Duration::from_secs(300);
/// The pause after a search that has found too few producers to forget.
const SWEEP_PAUSE: Duration = Duration::from_secs(5);

/// What one log is charged for.
pub struct Footprint {
    partition_bytes: usize,
    manifest_bytes: usize,
    all: Permit,
    parked: Permit,
    /// The shard's, for the terms of batches that are not visible yet.
    pub terms: Budget,
}

impl Log {
    /// Brings its footprint up to date, apart from its partitions.
    pub fn count(&mut self) {
        let parked_bytes = self.tail.parked_bytes();
        let own_bytes = size_of::<Self>() + LOG_EXTRA_BYTES + self.queue_bytes() + parked_bytes;
        self.footprint
            .all
            .resize(own_bytes + self.footprint.partition_bytes + self.footprint.manifest_bytes);
        self.footprint.parked.resize(parked_bytes);
    }

    pub fn count_manifest(&mut self) {
        self.footprint.manifest_bytes = self.manifest.memory_bytes();
        self.count();
    }

    fn count_partition(&mut self, slot: usize, shrinks: bool) {
        let partition = &mut self.partitions[slot];
        for column in COLUMNS {
            if shrinks && partition.index.array(column).is_loose() {
                partition.index.array_mut(column).shrink();
            }
        }
        let bytes = partition.memory_bytes();
        self.footprint.partition_bytes += bytes;
        self.footprint.partition_bytes -= std::mem::replace(&mut partition.counted_bytes, bytes);
    }

    pub fn shrink(&mut self) {
        (0..self.partitions.len()).for_each(|slot| self.count_partition(slot, true));
        self.count_manifest();
    }
}

/// How far logs go to save memory. Each step costs more time than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pressure {
    None,
    WriteEachBlock,
    Shrink,
}

pub struct Memory {
    limits: Limits,
    logs: Budget,
    parked: Budget,
    terms: Budget,
    pressure: Pressure,
    /// Logs free their memory in small pieces, which the allocator keeps for them.
    peak_log_bytes: usize,
    /// How much the pool has had to give up.
    overdraft_bytes: usize,
    /// It has more to give up, and the shard must not sleep before it has.
    pub is_shrinking: bool,
    /// An estimate that only grows between counts.
    producers: usize,
    /// No producer is forgotten before this.
    sweep_at: Moment,
    /// Producers that could not reach the broker retry after its start. So until this moment, idle time
    /// counts only up to when the newest of the loaded producers was seen.
    start_matters_until: Moment,
    newest_loaded_unix_ms: i64,
    /// Until then, a producer may retry a batch that was refused without a placeholder.
    refusals_matter_until: Moment,
    complaints: Throttle,
    /// Logs that are being written back in order to be parked.
    evicting: Vec<LogId>,
}

impl Memory {
    pub fn new(limits: Limits, now: Moment) -> Self {
        Self {
            limits,
            logs: Budget::new(limits.log_bytes),
            parked: Budget::new(limits.parked_bytes),
            terms: Budget::new(limits.key_bytes),
            pressure: Pressure::None,
            peak_log_bytes: 0,
            overdraft_bytes: 0,
            is_shrinking: false,
            producers: 0,
            sweep_at: now,
            start_matters_until: now + RETRY_WINDOW,
            newest_loaded_unix_ms: 0,
            refusals_matter_until: Moment::default(),
            complaints: Throttle::default(),
            evicting: Vec::new(),
        }
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            partition_bytes: 0,
            manifest_bytes: 0,
            all: self.logs.permit(),
            parked: self.parked.permit(),
            terms: self.terms.clone(),
        }
    }

    pub fn add(&mut self, log: &mut Log) {
        let producers = log.partitions.iter().flat_map(|it| it.producers.0.values());
        self.newest_loaded_unix_ms =
            producers.map(|it| it.seen_unix_ms).fold(self.newest_loaded_unix_ms, i64::max);
        self.count_producers(log);
    }

    fn count_producers(&mut self, log: &mut Log) {
        self.producers += log.partitions.iter().map(|it| it.producers.0.len()).sum::<usize>();
        log.shrink();
    }

    pub fn admits_appends(&self, cache: &Cache) -> bool {
        #[cfg(test)]
        if crate::base::planted::Bug::UnboundedTails.is_planted() {
            return true;
        }
        cache.taken_bytes() < self.tail_bytes()
    }

    /// Whether a producer that its partition does not know may be refused.
    pub fn is_short_of_producers(&self, now: Moment) -> bool {
        self.has_all_producers() || now < self.refusals_matter_until
    }

    /// Makes sure that there is room to remember one more producer, or else notes its refusal.
    pub fn admit_producer(&mut self, now: Moment) -> Result<(), LogError> {
        if !self.has_all_producers() {
            return Ok(());
        }
        self.refusals_matter_until = now + RETRY_WINDOW;
        if self.complaints.lets_through(now) {
            tracing::warn!("{}", LogError::TooManyProducers);
        }
        Err(LogError::TooManyProducers)
    }

    fn has_all_producers(&self) -> bool {
        self.producers >= 2 * self.limits.producers
    }

    /// Of the tails, and of the logs.
    pub fn usage(&self, cache: &Cache) -> [Usage; 2] {
        let tails = Usage { used_bytes: cache.taken_bytes(), limit_bytes: self.tail_bytes() };
        [tails, self.logs.usage()]
    }

    fn tail_bytes(&self) -> usize {
        self.limits.tail_bytes.saturating_sub(self.overdraft_bytes).max(self.limits.tail_bytes / 5)
    }

    /// `producers_before` is how many the partition had.
    pub fn note_append(&mut self, log: &mut Log, slot: usize, producers_before: usize) {
        self.producers += log.partitions[slot].producers.0.len() - producers_before;
        let min_blocks = if self.pressure == Pressure::None { INDEX_BLOCKS_AT_LEISURE } else { 1 };
        log.index_writer.spill(&mut log.partitions, slot, min_blocks);
        self.note_index(log, slot);
    }

    pub fn note_index(&self, log: &mut Log, slot: usize) {
        log.count_partition(slot, self.pressure == Pressure::Shrink);
    }

    /// Sizes the pool, given what the shard holds beside it and its logs.
    pub fn balance(&mut self, other_bytes: usize, cache: &mut Cache) {
        let Limits { pool_bytes, heap_bytes, .. } = self.limits;
        self.peak_log_bytes = self.peak_log_bytes.max(self.logs.used_bytes());
        // A parked block seldom fits the hole that another has left, so the allocator holds more.
        let log_bytes = self.peak_log_bytes + self.peak_log_bytes / 2;
        let needed = (other_bytes + log_bytes + self.terms.used_bytes()).saturating_sub(heap_bytes);
        // It grows back in large steps, so that it does not follow every request.
        if needed > self.overdraft_bytes || needed + pool_bytes / 16 < self.overdraft_bytes {
            self.overdraft_bytes = needed;
        }
        self.is_shrinking =
            cache.set_ceiling(pool_bytes.saturating_sub(self.overdraft_bytes).max(pool_bytes / 4));
    }

    /// Whether [`Self::poll`] has tails to work on that it has not started yet.
    pub fn can_free(&self, logs: &Logs, cache: &Cache) -> bool {
        cache.taken_bytes() >= self.tail_bytes() / 4 * 3
            && self.evicting.len() < MAX_EVICTIONS
            && logs.queues.len(Queue::Resident) > 0
    }

    pub fn poll(&mut self, logs: &mut Logs, cache: &mut Cache, now: Now) {
        self.evicting.retain(|&id| {
            let Some((log, queues)) = logs.get_mut(id) else { return false };
            let is_parked = try_park(log, cache);
            if is_parked {
                Queue::Resident.leave(log);
                queues.push(Queue::Ready, log);
            }
            !is_parked
        });
        while self.can_free(logs, cache)
            && let Some((log, queues)) = logs.pop(Queue::Resident)
        {
            if self.parked.is_spent() && log.tail.has_pages() {
                log.pad(cache);
                queues.push(Queue::Unsettled, log);
            }
            log.flush();
            queues.push(Queue::Ready, log);
            if !try_park(log, cache) {
                // Still a member, so that it is not chosen twice.
                Queue::Resident.enter(log);
                self.evicting.push(log.id());
            }
        }
        if self.logs.is_spent() && self.pressure != Pressure::Shrink {
            self.pressure = if self.pressure == Pressure::None {
                Pressure::WriteEachBlock
            } else {
                Pressure::Shrink
            };
            logs.for_each(|log, queues| {
                (0..log.partitions.len())
                    .for_each(|slot| log.index_writer.spill(&mut log.partitions, slot, 1));
                log.shrink();
                queues.push(Queue::Ready, log);
            });
        } else if self.logs.used_bytes() <= self.limits.log_bytes / 16 {
            // Far enough below that what shrinking saves does not end it.
            self.pressure = Pressure::None;
        }
        if self.producers > self.limits.producers && self.sweep_at <= now.moment {
            self.forget_producers(logs, now);
        }
    }

    fn forget_producers(&mut self, logs: &mut Logs, now: Now) {
        let mut seen_ms = Vec::new();
        logs.for_each(|log, _| {
            let producers =
                log.partitions.iter().flat_map(|partition| partition.producers.0.values());
            seen_ms.extend(producers.map(|producer| producer.seen_unix_ms));
        });
        self.producers = seen_ms.len();
        let Some(nth) = seen_ms.len().checked_sub(self.limits.producers * 3 / 4 + 1) else {
            return;
        };
        let wanted_ms = *seen_ms.select_nth_unstable(nth).1;
        let idle_until_ms = match now.moment < self.start_matters_until {
            true => self.newest_loaded_unix_ms.min(now.unix_ms),
            false => now.unix_ms,
        };
        let cutoff_ms = wanted_ms.min(idle_until_ms - RETRY_WINDOW.as_millis() as i64);
        if cutoff_ms < wanted_ms {
            self.sweep_at = now.moment + SWEEP_PAUSE;
        }
        if seen_ms.iter().all(|&seen_ms| seen_ms > cutoff_ms) {
            return;
        }
        self.producers = 0;
        logs.for_each(|log, _| {
            log.partitions.iter_mut().for_each(|it| it.producers.forget_until(cutoff_ms));
            self.count_producers(log);
        });
    }
}

/// Returns false while the log is still writing back. It may have new pages by then, and keeps them.
fn try_park(log: &mut Log, cache: &mut Cache) -> bool {
    let is_written = log.has_failed || log.segments.written() >= log.write_back_due;
    if is_written {
        log.tail.park(log.id(), log.segments.written(), cache);
        if !log.tail.has_pages() {
            log.shrink_queues();
        }
        log.count();
    }
    is_written
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::MIB;

    #[test]
    fn the_pool_makes_room_for_what_logs_once_held_and_for_its_holes() {
        let limits = Limits { pool_bytes: 32 * MIB, heap_bytes: 12 * MIB, ..Limits::new(MIB, 64) };
        let (mut memory, mut cache) =
            (Memory::new(limits, Moment::default()), Cache::new(limits.pool_bytes, 1));
        let mut footprint = memory.footprint();
        for (log_mib, pool_mib) in [(8, 32), (16, 20), (0, 20), (40, 8)] {
            footprint.all.resize(log_mib * MIB);
            memory.balance(0, &mut cache);
            assert_eq!(cache.usage().limit_bytes, pool_mib * MIB, "beside {log_mib} MiB of logs");
        }
    }
}
