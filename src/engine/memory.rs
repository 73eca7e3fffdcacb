//! Keeps a shard within its memory.
//!
//! - *The pool* takes what is left. When requests, connections, logs and rewrites hold more than
//!   their share, it gives back as many pages, and tails may take that much less.
//! - *Tails.* Past three quarters of their limit, the logs that have held pages longest are written
//!   back and parked, or padded if too much is parked or logs fill the memory. At the limit, appends wait.
//! - *Index items* are written a few pages at a time. When logs hold too much, they are written
//!   block by block, and if that is not enough the rest is shrunk.
//! - *Producers.* Past their limit, the quarter that has been idle longest is forgotten, but none that
//!   may still retry a batch. At twice the limit, new ones are refused.

use std::time::Duration;

use super::replicas::{Queue, Replicas};
use crate::base::budget::{Budget, Usage};
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::base::time::{Moment, Now, Throttle};
use crate::cache::Cache;
use crate::partition::{LogError, Partition};
use crate::replica::{Budgets, Replica};

/// Enough to keep the background writes busy.
const MAX_EVICTIONS: usize = 16;
const INDEX_BLOCKS_AT_LEISURE: u64 = 4;
/// How long a producer retries a batch: librdkafka's `message.timeout.ms`, the longest of the defaults.
const RETRY_WINDOW: Duration = Duration::from_secs(300);
/// The pause after a search that has found too few producers to forget.
const SWEEP_PAUSE: Duration = Duration::from_secs(5);

/// How far logs go to save memory. Each step costs more time than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pressure {
    None,
    WriteEachBlock,
    Shrink,
}

pub struct Memory {
    limits: Limits,
    budgets: Budgets,
    pressure: Pressure,
    /// Logs free their memory in small pieces, which the allocator keeps for them.
    peak_log_bytes: usize,
    /// How much the pool has had to give up.
    overdraft_bytes: usize,
    /// It has more to give up, and the shard must not sleep before it has.
    is_shrinking: bool,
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
    warnings: Throttle,
    /// Logs that are being written back in order to be parked.
    evicting: Vec<LogId>,
}

impl Memory {
    pub fn new(limits: Limits, now: Moment) -> Self {
        Self {
            limits,
            budgets: Budgets {
                logs: Budget::new(limits.log_bytes),
                parked: Budget::new(limits.parked_bytes),
                terms: Budget::new(limits.key_bytes),
            },
            pressure: Pressure::None,
            peak_log_bytes: 0,
            overdraft_bytes: 0,
            is_shrinking: false,
            producers: 0,
            sweep_at: now,
            start_matters_until: now + RETRY_WINDOW,
            newest_loaded_unix_ms: 0,
            refusals_matter_until: Moment::default(),
            warnings: Throttle::default(),
            evicting: Vec::new(),
        }
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub fn is_shrinking(&self) -> bool {
        self.is_shrinking
    }

    pub fn has_smallest_pool(&self) -> bool {
        self.overdraft_bytes >= self.limits.pool_bytes / 4 * 3
    }

    /// Counts the producers of a replica that has been opened.
    pub fn add(&mut self, replica: &Replica) {
        for seen_unix_ms in producers_seen_unix_ms(replica) {
            self.newest_loaded_unix_ms = self.newest_loaded_unix_ms.max(seen_unix_ms);
            self.producers += 1;
        }
    }

    pub fn admits_appends(&self, cache: &Cache) -> bool {
        #[cfg(test)]
        if crate::base::planted::Bug::UnboundedTails.is_planted() {
            return true;
        }
        cache.taken_bytes() < self.tail_bytes()
    }

    /// Followers have some room of their own. If they waited behind clients, two nodes could wait for each other.
    pub fn admits_followers(&self, cache: &Cache) -> bool {
        cache.taken_bytes() < self.tail_bytes() + self.limits.follower_bytes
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
        if self.warnings.lets_through(now) {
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
        [tails, self.budgets.logs.usage()]
    }

    fn tail_bytes(&self) -> usize {
        self.limits.tail_bytes.saturating_sub(self.overdraft_bytes).max(self.limits.tail_bytes / 5)
    }

    /// `producers_before` is how many the partition had.
    pub fn note_append(&mut self, replica: &mut Replica, slot: usize, producers_before: usize) {
        self.producers += replica.partition(slot).producer_count() - producers_before;
        let min_blocks = if self.pressure == Pressure::None { INDEX_BLOCKS_AT_LEISURE } else { 1 };
        replica.spill_index(slot, min_blocks);
        self.note_index(replica, slot);
    }

    pub fn note_index(&self, replica: &mut Replica, slot: usize) {
        replica.count_partition(slot, self.pressure == Pressure::Shrink);
    }

    /// A parked block seldom fits the hole that another has left, so the allocator holds more than logs do.
    fn log_bytes(&self) -> usize {
        self.peak_log_bytes + self.peak_log_bytes / 2
    }

    /// Sizes the pool, given what the shard holds beside it and its logs.
    pub fn balance(&mut self, other_bytes: usize, cache: &mut Cache) {
        let Limits { pool_bytes, heap_bytes, .. } = self.limits;
        self.peak_log_bytes = self.peak_log_bytes.max(self.budgets.logs.used_bytes());
        let log_bytes = self.log_bytes();
        let needed =
            (other_bytes + log_bytes + self.budgets.terms.used_bytes()).saturating_sub(heap_bytes);
        // It grows back in large steps, so that it does not follow every request.
        if needed > self.overdraft_bytes || needed + pool_bytes / 16 < self.overdraft_bytes {
            self.overdraft_bytes = needed;
        }
        self.is_shrinking =
            cache.set_ceiling(pool_bytes.saturating_sub(self.overdraft_bytes).max(pool_bytes / 4));
    }

    /// Whether [`Self::poll`] has tails to work on that it has not started yet.
    pub fn can_free(&self, replicas: &Replicas, cache: &Cache) -> bool {
        cache.taken_bytes() >= self.tail_bytes() / 4 * 3
            && self.evicting.len() < MAX_EVICTIONS
            && replicas.len(Queue::Resident) > 0
    }

    pub fn poll(&mut self, replicas: &mut Replicas, cache: &mut Cache, now: Now) {
        self.evicting.retain(|&log| !try_park(replicas, log, cache));
        while self.can_free(replicas, cache)
            && let Some(log) = replicas.pop(Queue::Resident).map(Replica::id)
            && let Some((replica, mut places)) = replicas.change_queued(log)
        {
            let has_room = self.log_bytes() < self.limits.heap_bytes + self.limits.pool_bytes;
            replica.start_eviction(has_room && !self.budgets.parked.is_spent(), cache);
            // It counts as a member until it is parked, so that it is not chosen twice.
            places.enter(Queue::Resident);
            if !try_park(replicas, log, cache) {
                self.evicting.push(log);
            }
        }
        if self.budgets.logs.is_spent() && self.pressure != Pressure::Shrink {
            self.pressure = if self.pressure == Pressure::None {
                Pressure::WriteEachBlock
            } else {
                Pressure::Shrink
            };
            replicas.change_all(|replica, _| {
                (0..replica.spec().partitions.len()).for_each(|slot| replica.spill_index(slot, 1));
                replica.shrink();
            });
        } else if self.budgets.logs.used_bytes() <= self.limits.log_bytes / 16 {
            // Far enough below that what shrinking saves does not end it.
            self.pressure = Pressure::None;
        }
        if self.producers > self.limits.producers && self.sweep_at <= now.moment {
            self.forget_producers(replicas, now);
        }
    }

    fn forget_producers(&mut self, replicas: &mut Replicas, now: Now) {
        let mut seen_ms = Vec::from_iter(replicas.iter().flat_map(producers_seen_unix_ms));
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
        self.producers = seen_ms.iter().filter(|&&seen_ms| seen_ms > cutoff_ms).count();
        if self.producers < seen_ms.len() {
            replicas.change_all(|replica, _| replica.forget_producers(cutoff_ms));
        }
    }
}

fn producers_seen_unix_ms(replica: &Replica) -> impl Iterator<Item = i64> {
    replica.partitions().flat_map(Partition::producers_seen_unix_ms)
}

/// Returns false while the log is still writing back.
fn try_park(replicas: &mut Replicas, log: LogId, cache: &mut Cache) -> bool {
    let is_written = replicas.get(log).is_none_or(|replica| replica.log().is_written_back());
    if is_written && let Some((replica, mut places)) = replicas.change_queued(log) {
        replica.finish_eviction(cache);
        places.leave(Queue::Resident);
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
        let mut permit = memory.budgets().logs.permit();
        for (log_mib, pool_mib) in [(8, 32), (16, 20), (0, 20), (40, 8)] {
            permit.resize(log_mib * MIB);
            memory.balance(0, &mut cache);
            assert_eq!(cache.usage().limit_bytes, pool_mib * MIB, "beside {log_mib} MiB of logs");
        }
    }
}
