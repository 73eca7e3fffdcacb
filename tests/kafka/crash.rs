//! `kill -9` at an arbitrary moment, and restarts with another number of shards.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use crate::WIDE;
use crate::common::batch::{Batch, Producer, Record, now_ms};
use crate::common::requests::*;
use crate::common::{Broker, Connection, Options, Stop, Topic, wait_for};

/// Requests that a writer keeps in flight: as many as an idempotent producer may.
const WINDOW: usize = 5;
/// A round's kill comes once every writer has had this many more acknowledgements.
const ACKS_BEFORE_KILL: usize = 20;

#[derive(Clone, Copy)]
struct Shape {
    records: usize,
    value_bytes: usize,
    /// Ends a round's load even if the kill is late.
    batches_per_round: usize,
}

/// Small batches share the journal, and large ones go straight to their segment.
const SMALL: Shape = Shape { records: 2, value_bytes: 100, batches_per_round: 20_000 };
const LARGE: Shape = Shape { records: 16, value_bytes: 10_000, batches_per_round: 200 };

/// One connection's load on one partition. Its batches are numbered, and can be made again.
struct Writer<'a> {
    id: usize,
    topic: &'a Topic,
    partition: i32,
    acks: i16,
    shape: Shape,
    /// With an id, it retries what was not acknowledged. Without one, it moves on.
    producer: Option<Producer>,
    timestamp_ms: i64,
    next_batch: usize,
    /// The base offset of each batch that was acknowledged.
    acknowledged: BTreeMap<usize, i64>,
}

impl Writer<'_> {
    fn batch(&self, number: usize) -> Batch {
        let batch = Batch::new((0..self.shape.records).map(|n| Record {
            timestamp_ms: self.timestamp_ms,
            key: Some(format!("{}/{number}/{n}", self.id).into()),
            ..Record::new(vec![(number + n) as u8; self.shape.value_bytes])
        }));
        let sequence = (number * self.shape.records) as i32;
        batch.by(self.producer.map_or(Producer::NONE, |producer| producer.at(sequence)))
    }

    /// Sends `count` batches, unless the connection breaks first.
    fn run(&mut self, mut client: Connection, count: usize, acks: &AtomicUsize) -> io::Result<()> {
        if self.producer.is_some() {
            self.next_batch = self.acknowledged.len();
        }
        let end = self.next_batch + count;
        let mut in_flight = VecDeque::new();
        loop {
            while in_flight.len() < WINDOW && self.next_batch < end {
                let records = self.batch(self.next_batch).encode();
                let request = produce_request(self.topic, [(self.partition, records)]);
                let (frame, pending) = client.frame(PRODUCE, &request.with_acks(self.acks));
                in_flight.push_back((self.next_batch, pending));
                self.next_batch += 1;
                client.write(&frame)?;
            }
            let Some((number, pending)) = in_flight.pop_front() else { return Ok(()) };
            let result = produced(client.try_receive(pending)?);
            assert_eq!(result.error_code, 0, "writer {}, batch {number}", self.id);
            self.acknowledged.insert(number, result.base_offset);
            acks.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn assert_all_acknowledged_are_in(&self, log: &[(i64, Record)]) {
        assert!(self.acknowledged.values().is_sorted(), "writer {} was reordered", self.id);
        for (&number, &base_offset) in &self.acknowledged {
            for (offset, record) in (base_offset as usize..).zip(self.batch(number).records) {
                let stored = log.get(offset).map(|(_, stored)| stored);
                assert!(stored == Some(&record), "writer {} lost batch {number}", self.id);
            }
        }
    }
}

fn load_and_kill(broker: &mut Broker, writers: &mut [Writer<'_>]) {
    let acks: Vec<_> = writers.iter().map(|_| AtomicUsize::new(0)).collect();
    thread::scope(|scope| {
        for (writer, acks) in writers.iter_mut().zip(&acks) {
            let client = broker.connect();
            scope.spawn(move || writer.run(client, writer.shape.batches_per_round, acks));
        }
        let is_busy = |acks: &AtomicUsize| acks.load(Ordering::Relaxed) >= ACKS_BEFORE_KILL;
        wait_for("every writer to make progress", || acks.iter().all(is_busy).then_some(()));
        broker.stop(Stop::Kill);
    });
}

fn assert_nothing_lost_or_duplicated(broker: &Broker, writers: &[Writer<'_>]) {
    for writer in writers {
        let log = broker.connect().read_all(writer.topic, writer.partition);
        assert!(log.iter().map(|(offset, _)| *offset).eq(0..log.len() as i64), "a gap");
        let keys: HashSet<_> = log.iter().map(|(_, record)| &record.key).collect();
        assert_eq!(keys.len(), log.len(), "a duplicate");
        writer.assert_all_acknowledged_are_in(&log);
    }
}

#[test]
fn kill_9_under_load_loses_nothing_acknowledged_and_duplicates_nothing() {
    kill_under_load(&[], &[3, 1, 4, 2]);
}

/// Kills a broker of three shards, and starts it again with each of `shard_counts`.
pub fn kill_under_load(flags: &'static [&'static str], shard_counts: &[usize]) {
    let options = |shards| Options { flags, ..Options::shards(shards) };
    let mut broker = Broker::spawn(options(3));
    let wide = broker.create_topic("wide", WIDE, &[("segment.bytes", "1048576")]);
    let (quiet, mixed) = (broker.topic(1), broker.topic(1));
    let idempotent = || Some(broker.connect().init_producer());
    let loads = [
        (&quiet, 0, ACKS_ALL, SMALL, None),
        (&mixed, 0, 1, SMALL, None),
        (&mixed, 0, ACKS_ALL, SMALL, idempotent()),
        (&mixed, 0, ACKS_ALL, LARGE, None),
        (&wide, 0, ACKS_ALL, SMALL, idempotent()),
        (&wide, 10, 1, SMALL, None),
        (&wide, 10, ACKS_ALL, LARGE, idempotent()),
        (&wide, 20, 1, LARGE, None),
    ];
    let mut writers: Vec<_> = (0..)
        .zip(loads)
        .map(|(id, (topic, partition, acks, shape, producer))| Writer {
            id,
            topic,
            partition,
            acks,
            shape,
            producer,
            timestamp_ms: now_ms(),
            next_batch: 0,
            acknowledged: BTreeMap::new(),
        })
        .collect();

    for &shards in shard_counts {
        load_and_kill(&mut broker, &mut writers);
        broker.resume(options(shards));
        assert_nothing_lost_or_duplicated(&broker, &writers);
    }
    for writer in &mut writers {
        writer.run(broker.connect(), WINDOW, &AtomicUsize::new(0)).unwrap();
    }
    assert_nothing_lost_or_duplicated(&broker, &writers);
}

#[test]
fn an_async_topic_never_gives_an_offset_to_two_records() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.create_topic("lazy", 1, &[("flush.mode", "async"), ("flush.ms", "10000")]);
    let mut given = BTreeMap::new();
    for round in 0..4 {
        if round > 0 {
            broker.restart(Stop::Kill);
        }
        let mut client = broker.connect();
        for n in 0..20 {
            let record = Record::new(format!("{round}/{n}"));
            let offset = client.append(&topic, 0, &Batch::new([record.clone()]));
            assert!(given.keys().all(|&earlier| earlier < offset), "offset {offset} came again");
            given.insert(offset, record);
        }

        // Earlier rounds may have lost records, so the reader has to cross gaps.
        let log = client.read_all(&topic, 0);
        assert!(log.iter().all(|(offset, record)| given.get(offset) == Some(record)));
        assert_eq!(log.last().map(|(offset, _)| offset), given.keys().last(), "not seen at once");
    }
}
