//! What the cache is for. Each trace runs on it as it is, under plain LRU, and without read-ahead.
//! `cargo test --lib simulation::cache -- --nocapture` prints the figures.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;

use super::broker::{Broker, new_world};
use super::client::{Client, Fetched, fetch_request, fetched, produce_request, produced};
use crate::base::limits::{Limits, MIN_SHARD_BYTES};
use crate::base::units::{KIB, MIB};
use crate::io::sim::{Crash, World};

const POOL_BYTES: usize = 2 * MIB;
const BATCH_BYTES: usize = 16 * KIB;

/// The figure of a trace under each policy: the real one, plain LRU, and no read-ahead.
fn compare(figure: &str, trace: impl Fn(Limits) -> f64) -> [f64; 3] {
    let real = Limits {
        pool_bytes: POOL_BYTES,
        tail_bytes: POOL_BYTES / 4,
        reply_bytes: POOL_BYTES / 4,
        load_bytes: POOL_BYTES / 8,
        ahead_bytes: POOL_BYTES / 8,
        journal_bytes: 4 * MIB,
        ..Limits::new(MIN_SHARD_BYTES, 1024)
    };
    let figures @ [real, lru, no_ahead] =
        [real, Limits { far_weight: 1, ..real }, Limits { ahead_bytes: 0, ..real }].map(trace);
    println!("{figure}: {real:.3}; with plain LRU {lru:.3}; with no read-ahead {no_ahead:.3}");
    figures
}

struct Trace {
    world: World,
    broker: Broker,
    client: Client,
}

impl Trace {
    /// A cold broker, whose topic "old" got `batches` in each of its partitions in turn.
    fn with_backlog(limits: Limits, partitions: i32, batches: usize) -> Self {
        let start = |world: World| {
            let broker = Broker::start(&world, 1, limits).unwrap();
            Self { client: Client::connect(&world), world, broker }
        };
        let mut trace = start(new_world(1));
        for (topic, partitions) in [("old", partitions), ("live", 1)] {
            assert_eq!(trace.client.create(&mut trace.broker, topic, partitions, &[]), Some(0));
        }
        (0..batches)
            .flat_map(|_| 0..partitions)
            .for_each(|partition| _ = trace.produce("old", partition));
        assert!(trace.broker.stop());
        trace.world.crash(Crash::Kill);
        let trace = start(trace.world);
        trace.world.state().disk.bytes_read = 0;
        trace
    }

    fn produce(&mut self, topic: &str, partition: i32) -> i64 {
        let request = produce_request(topic, partition, -1, &[vec![7; BATCH_BYTES]], None);
        produced(&self.client.call(&mut self.broker, &request).unwrap()).unwrap()
    }

    /// Lets the disk finish what it has to do, and then fetches. Says whether that needed no disk.
    fn fetch(&mut self, topic: &str, offset: i64, max_bytes: usize) -> (Fetched, bool) {
        self.broker.idle(Duration::from_millis(2));
        self.world.state().disk_is_busy = true;
        self.client.send(&fetch_request(topic, 0, offset).with_max_bytes(max_bytes as i32));
        self.broker.idle(Duration::from_millis(1));
        let is_hit = self.client.has_reply();
        self.world.state().disk_is_busy = false;
        (fetched(&self.client.reply::<FetchRequest>(&mut self.broker).unwrap(), offset), is_hit)
    }

    /// Reads partition 0 of "old" through. Returns the share of the fetches that needed no disk.
    fn scan(&mut self, max_bytes: usize) -> f64 {
        let (mut offset, mut hits) = (0, Vec::new());
        loop {
            let (fetched, is_hit) = self.fetch("old", offset, max_bytes);
            hits.push(is_hit);
            offset = fetched.next;
            if offset == fetched.end {
                return share(&hits);
            }
        }
    }
}

fn share(hits: &[bool]) -> f64 {
    hits.iter().filter(|&&is_hit| is_hit).count() as f64 / hits.len() as f64
}

#[test]
fn readers_near_the_tail_hit_while_a_backlog_of_ten_caches_is_scanned() {
    let [real, lru, no_ahead] = compare("hit rate near the tail", |limits| {
        let batches = (10 * POOL_BYTES / BATCH_BYTES) as i64;
        let (mut trace, mut hits) = (Trace::with_backlog(limits, 1, batches as usize), Vec::new());
        let mut scanners = [0, batches / 2];
        for _ in 0..150 {
            let newest = trace.produce("live", 0);
            // The last of them is a third of the cache behind.
            for offset in [0, 10, 40].map(|lag| newest - lag).into_iter().filter(|&it| it >= 0) {
                hits.push(trace.fetch("live", offset, 1).1);
            }
            for offset in &mut scanners {
                *offset = trace.fetch("old", *offset, POOL_BYTES / 16).0.next % batches;
            }
        }
        share(&hits)
    });
    assert!(real >= 0.99 && no_ahead >= 0.99 && lru < 0.8);
}

#[test]
fn a_cold_sequential_reader_seldom_waits_for_the_disk() {
    let [real, _, no_ahead] = compare("hit rate of a cold reader", |limits| {
        Trace::with_backlog(limits, 1, 400).scan(4 * BATCH_BYTES)
    });
    assert!(real >= 0.95 && no_ahead < 0.05);
}

#[test]
fn one_partition_of_200_reads_at_most_twice_what_it_returns() {
    const BATCHES: usize = 12;
    let figures = compare("bytes read for each one returned", |limits| {
        let mut trace = Trace::with_backlog(limits, 200, BATCHES);
        trace.scan(3 * BATCH_BYTES);
        trace.world.state().disk.bytes_read as f64 / (BATCHES * BATCH_BYTES) as f64
    });
    assert!(figures.iter().all(|figure| (1.0..=2.0).contains(figure)));
}
