//! How a load is spread over nodes and shards, and how much disk space that takes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::report::Cpus;
use super::settings::Goal;
use crate::perf::Workload;

const CONNECTIONS_PER_SHARD: u32 = 16;
/// Of one consumer.
const FETCHERS_PER_SHARD: u32 = 2;
/// As many as make one partition group, so every shard gets one log.
const PARTITIONS_PER_SHARD: u32 = 8;
/// Deep enough that the window of requests in flight is never the limit.
const DEPTH: u32 = 256;
const BACKLOG_DEPTH: u32 = 32;
const LONGEST_WARMUP: Duration = Duration::from_millis(250);
/// The share of the room that a trial plans to fill. The rest is for padding and indexes.
const PLANNED_SHARE: f64 = 0.85;

const JOURNAL_BYTES: u64 = 128 << 20;
/// A busy log reserves as much again as it has written, up to this.
const LOG_RESERVE_BYTES: u64 = 64 << 20;
/// Four times the cache that a shard has by default.
const BACKLOG_BYTES_PER_SHARD: u64 = 512 << 20;
pub const LEAST_MESSAGE_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Those that are up.
    pub nodes: u32,
    /// Of each node.
    pub shards: u32,
    pub replicas: u16,
    /// Whether the test starts the brokers, so that their journals count as its space.
    pub is_own: bool,
}

impl Layout {
    /// One topic for each node, because a topic's logs follow the shards of only one.
    pub fn live(&self, goal: &Goal, rate_per_s: u64) -> Workload {
        let topics = self.nodes;
        let partitions =
            goal.partitions.map_or(PARTITIONS_PER_SHARD * self.shards, |all| all.div_ceil(topics));
        // Two connections of one consumer on a partition would each read all of it.
        let fetchers = (FETCHERS_PER_SHARD * self.all_shards()).min(topics * partitions);
        Workload {
            connections: self.producers(goal),
            topics,
            partitions,
            replication_factor: Some(self.replicas as i16),
            depth: DEPTH,
            size_bytes: goal.size_bytes,
            batch: goal.batch,
            rate_per_s: Some(rate_per_s),
            consumers: if goal.consumers > 0 { fetchers } else { 0 },
            extra_consumer_sets: goal.consumers.saturating_sub(1),
            ..Workload::default()
        }
    }

    /// What writes the cold readers' messages, as many to each partition. Smaller batches than the
    /// usual would take minutes.
    pub fn backlog(&self, goal: &Goal) -> Workload {
        let goal = Goal { batch: goal.batch.max(Goal::usual_batch(goal.size_bytes)), ..*goal };
        let round = u64::from(self.all_shards() * PARTITIONS_PER_SHARD) * u64::from(goal.batch);
        let messages = (self.backlog_bytes(&goal) as f64 / goal.stored_bytes()) as u64;
        Workload {
            connections: self.all_shards(),
            topics: self.all_shards(),
            partitions: PARTITIONS_PER_SHARD,
            replication_factor: Some(self.replicas as i16),
            depth: BACKLOG_DEPTH,
            size_bytes: goal.size_bytes,
            batch: goal.batch,
            messages: Some((messages / round).max(1) * round),
            ..Workload::default()
        }
    }

    /// A running cluster's own defaults must not take messages away during a test, and topics that
    /// `kill -9` leaves there must not keep their space for ever.
    pub fn topic_config(&self, sustain: Option<Duration>) -> BTreeMap<String, String> {
        let retention = sustain.unwrap_or_default() + Duration::from_secs(24 * 3600);
        let config = [
            ("cleanup.policy", "delete".to_owned()),
            ("retention.bytes", "-1".to_owned()),
            ("retention.ms", retention.as_millis().to_string()),
        ];
        config.into_iter().filter(|_| !self.is_own).map(|(key, it)| (key.into(), it)).collect()
    }

    fn all_shards(&self) -> u32 {
        self.nodes * self.shards
    }

    fn producers(&self, goal: &Goal) -> u32 {
        goal.producers.unwrap_or(CONNECTIONS_PER_SHARD * self.all_shards()).max(self.nodes)
    }

    /// The connections that a trial opens.
    pub fn connections(&self, goal: &Goal) -> u64 {
        let readers = FETCHERS_PER_SHARD * goal.consumers + self.nodes * goal.cold_readers;
        u64::from(self.producers(goal)) + u64::from(readers) * u64::from(self.all_shards())
    }

    /// One copy of the cold readers' messages.
    pub fn backlog_bytes(&self, goal: &Goal) -> u64 {
        let shards = u64::from(self.all_shards().div_ceil(self.replicas.into()));
        let bytes = goal.backlog_bytes.unwrap_or(BACKLOG_BYTES_PER_SHARD * shards);
        if goal.cold_readers > 0 { bytes } else { 0 }
    }

    /// The most that the journals, and the space that logs reserve ahead, can take.
    fn overhead_bytes(&self, goal: &Goal) -> u64 {
        let logs = u64::from(self.replicas) * if goal.cold_readers > 0 { 2 } else { 1 };
        let journal_bytes = if self.is_own { JOURNAL_BYTES } else { 0 };
        u64::from(self.all_shards()) * (journal_bytes + logs * LOG_RESERVE_BYTES)
    }

    /// The least space that a test can work in, over all replicas.
    pub fn least_bytes(&self, goal: &Goal) -> u64 {
        let backlog_bytes = self.backlog_bytes(goal).saturating_mul(self.replicas.into());
        let bytes = backlog_bytes.saturating_add(LEAST_MESSAGE_BYTES);
        let overhead_bytes = self.overhead_bytes(goal);
        bytes.saturating_add(if self.is_own { overhead_bytes } else { overhead_bytes.min(bytes) })
    }

    /// What one copy of a trial's messages may take of `space_bytes`.
    fn room_bytes(&self, goal: &Goal, space_bytes: u64) -> u64 {
        let beside_overhead = space_bytes.saturating_sub(self.overhead_bytes(goal));
        let bytes = beside_overhead.max(if self.is_own { 0 } else { space_bytes / 2 });
        (bytes / u64::from(self.replicas)).saturating_sub(self.backlog_bytes(goal))
    }

    /// The warm-up and the measured time, both shortened if they would overflow the space.
    pub fn fit(
        &self,
        duration: Duration,
        rate_per_s: u64,
        goal: &Goal,
        space_bytes: u64,
    ) -> (Duration, Duration) {
        let warmup = (duration / 6).min(LONGEST_WARMUP);
        let bytes = (warmup + duration).as_secs_f64() * rate_per_s as f64 * goal.stored_bytes();
        match self.room_bytes(goal, space_bytes) as f64 * PLANNED_SHARE / bytes {
            1.0.. => (warmup, duration),
            share => (warmup.mul_f64(share), duration.mul_f64(share)),
        }
    }

    /// The generator gets the `allowed` CPUs that the brokers leave, or all if that leaves none.
    pub fn divide(&self, goal: &Goal, allowed: &[usize], brokers: Vec<usize>) -> Cpus {
        let free = Vec::from_iter(allowed.iter().copied().filter(|cpu| !brokers.contains(cpu)));
        let mut generator = if free.is_empty() { allowed.to_vec() } else { free };
        generator.truncate(self.connections(goal) as usize);
        Cpus { shards: brokers, generator }
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::GOAL;
    use super::*;

    const ONE: Layout = Layout { nodes: 1, shards: 1, replicas: 1, is_own: true };
    const THREE: Layout = Layout { nodes: 3, shards: 2, replicas: 3, is_own: false };
    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn the_generator_shares_cpus_only_when_the_shards_take_them_all() {
        let apart = ONE.divide(&GOAL, &[2, 3, 5, 7], vec![2]);
        assert_eq!((&apart.shards[..], &apart.generator[..]), (&[2][..], &[3, 5, 7][..]));
        assert!(!apart.are_shared());
        assert!(ONE.divide(&GOAL, &[2, 3], vec![2, 3]).are_shared());
    }

    #[test]
    fn a_trial_is_shortened_only_to_fit_its_room() {
        let space_bytes = (1 << 30) + (192 << 20);
        assert_eq!(ONE.fit(MINUTE, 1000, &GOAL, space_bytes), (LONGEST_WARMUP, MINUTE));
        let (warmup, duration) = ONE.fit(MINUTE, 1_000_000, &GOAL, space_bytes);
        let bytes = (warmup + duration).as_secs_f64() * 1e6 * GOAL.stored_bytes();
        assert!((0.8..0.9).contains(&(bytes / f64::from(1 << 30))), "{bytes}");
    }

    #[test]
    fn every_replica_of_the_backlog_and_of_a_trial_fits_in_the_space() {
        let goal = Goal { cold_readers: 1, ..GOAL };
        for layout in [ONE, THREE, Layout { is_own: true, ..THREE }] {
            for space_bytes in [layout.least_bytes(&goal), 100 << 30] {
                let (warmup, duration) = layout.fit(MINUTE, 10_000_000, &goal, space_bytes);
                assert!(duration > Duration::ZERO, "{layout:?}");
                let messages = (warmup + duration).as_secs_f64() * 1e7
                    + layout.backlog(&goal).messages.unwrap() as f64;
                let bytes = (messages * goal.stored_bytes()) as u64 * u64::from(layout.replicas);
                let overhead_bytes = layout.overhead_bytes(&goal).min(bytes);
                assert!(bytes + overhead_bytes <= space_bytes, "{layout:?}");
            }
        }
    }

    #[test]
    fn no_consumer_has_more_connections_than_there_are_partitions() {
        let load = THREE.live(&Goal { consumers: 3, partitions: Some(5), ..GOAL }, 1);
        assert_eq!((load.topics, load.partitions), (3, 2));
        assert_eq!((load.consumers, load.extra_consumer_sets), (6, 2));
        assert_eq!(THREE.live(&GOAL, 1).consumers, 0);
    }
}
