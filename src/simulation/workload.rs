//! Producers and consumers that use every way of committing, and a ledger of what they were told.
//!
//! Every record's value says who sent it and which of theirs it is, and the rest of it follows from
//! that. So a partition can be checked by reading it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest, ProduceRequest};
use rand::RngExt;

use super::broker::Broker;
use super::client::{Client, Fetched, fetch_request, fetched, produce_request, produced};
use crate::format::batch::Sequence;
use crate::io::sim::Crash;

const EXISTS: i16 = 36;
const UNKNOWN: i16 = 3;

type Settings = &'static [(&'static str, &'static str)];

const TOPICS: [(&str, i32, Settings); 6] = [
    ("mixed", 3, &[("partition.groups", "2"), ("segment.bytes", "50000")]),
    ("tiny", 1, &[]),
    ("quiet-a", 1, &[]),
    ("quiet-b", 1, &[]),
    ("async", 1, &[("flush.mode", "async"), ("flush.ms", "2"), ("segment.bytes", "30000")]),
    ("doomed", 1, &[]),
];

/// A producer's partition and acks, and its batches: how many, how many at once, and how large.
type ProducerPlan = (&'static str, i32, i16, usize, usize, &'static [usize]);

/// Those that wait for syncs with at most five in flight are idempotent, and retry after a crash.
const PRODUCERS: [ProducerPlan; 9] = [
    ("mixed", 0, -1, 8, 3, &[100, 3000, 20_000]),
    ("mixed", 0, 1, 8, 2, &[50, 9000]),
    ("mixed", 1, -1, 8, 2, &[500, 12_000]),
    ("mixed", 2, -1, 10, 1, &[10, 700]),
    ("tiny", 0, -1, 170, 30, &[10]),
    ("quiet-a", 0, -1, 8, 1, &[900]),
    ("quiet-b", 0, 1, 8, 1, &[2000]),
    ("async", 0, -1, 12, 1, &[200, 6000]),
    ("doomed", 0, -1, 5, 1, &[3000]),
];

/// A record: its producer, and its number among that producer's.
type Id = (u8, u32);

fn value((producer, number): Id, bytes: usize) -> Vec<u8> {
    let filler = (0..bytes as u32).map(|i| (i ^ number).wrapping_mul(167) as u8);
    [producer].into_iter().chain(number.to_be_bytes()).chain(filler).collect()
}

fn identify(bytes: &[u8]) -> Id {
    let id = (bytes[0], u32::from_be_bytes(bytes[1..5].try_into().unwrap()));
    assert!(bytes == value(id, bytes.len() - 5), "record {id:?} has changed");
    id
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Promise {
    /// It was lost, as it might be. Still nothing else may take its offset.
    Void,
    /// It may be lost, but nothing else may take its offset.
    Offset,
    SurvivesKill,
    SurvivesAll,
}

#[derive(Default)]
struct Producer {
    next_number: u32,
    /// The numbers and the size of the records in each unanswered batch.
    in_flight: VecDeque<(Range<u32>, usize)>,
}

#[derive(Default)]
pub struct Workload {
    ledger: BTreeMap<(&'static str, i32, i64), (Id, Promise)>,
    producers: [Producer; PRODUCERS.len()],
    created: Vec<&'static str>,
    /// Whether the deletion has been acknowledged, once it has been asked for.
    deleted: Option<bool>,
}

fn is_idempotent(producer: usize) -> bool {
    let (topic, _, acks, _, depth, _) = PRODUCERS[producer];
    acks == -1 && depth <= 5 && topic != "async"
}

impl Workload {
    /// Sends each producer's batches, with a consumer on the tail. `None` if the machine stops.
    pub fn run(&mut self, broker: &mut Broker) -> Option<()> {
        let (world, admin) = (broker.world.clone(), Client::connect(&broker.world));
        let is_live = |topic: &str, deleted: Option<bool>| topic != "doomed" || deleted.is_none();
        for (topic, partitions, settings) in
            TOPICS.into_iter().filter(|(topic, ..)| is_live(topic, self.deleted))
        {
            assert!(matches!(admin.create(broker, topic, partitions, settings)?, 0 | EXISTS));
            self.created.push(topic);
        }
        let clients = PRODUCERS.map(|_| Client::connect(&world));
        let mut to_send = PRODUCERS.map(
            |(topic, _, _, batches, ..)| if is_live(topic, self.deleted) { batches } else { 0 },
        );
        for (producer, client) in clients.iter().enumerate() {
            let retries = std::mem::take(&mut self.producers[producer].in_flight);
            let retries =
                retries.into_iter().filter(|_| is_idempotent(producer) && to_send[producer] > 0);
            retries.for_each(|batch| self.send(producer, client, batch));
        }
        let (consumer, mut consumed) = (Client::connect(&world), 0);
        let poll = |offset| {
            consumer.send(&fetch_request("mixed", 0, offset).with_min_bytes(1).with_max_wait_ms(50))
        };
        poll(consumed);
        loop {
            for (producer, client) in clients.iter().enumerate() {
                while let Some(response) = client.take_reply::<ProduceRequest>() {
                    self.acknowledge(producer, produced(&response));
                }
                let (.., depth, sizes) = PRODUCERS[producer];
                while to_send[producer] > 0 && self.producers[producer].in_flight.len() < depth {
                    let (size, count) = {
                        let random = &mut world.state().random;
                        (sizes[random.random_range(0..sizes.len())], random.random_range(1..=2))
                    };
                    let first = self.producers[producer].next_number;
                    self.producers[producer].next_number += count;
                    self.send(producer, client, (first..first + count, size / count as usize));
                    to_send[producer] -= 1;
                }
            }
            if self.deleted.is_none() && to_send.last() == Some(&0) {
                admin.send_delete("doomed");
                self.deleted = Some(false);
            } else if admin.take_reply::<DeleteTopicsRequest>().is_some() {
                self.deleted = Some(true);
            }
            if let Some(response) = consumer.take_reply::<FetchRequest>() {
                let reply = fetched(&response, consumed);
                consumed = reply.next;
                self.observe("mixed", 0, &reply).unwrap();
                poll(consumed);
            }
            if self.producers.iter().all(|producer| producer.in_flight.is_empty()) {
                // Long enough for a checkpoint after the pause, and for the one at which logs rest.
                return broker.idle(Duration::from_secs(35)).then_some(());
            }
            let has_completions =
                |_: &_| clients.iter().chain([&admin, &consumer]).any(Client::has_reply);
            broker.run_until(has_completions).then_some(())?;
        }
    }

    fn send(&mut self, producer: usize, client: &Client, (numbers, size): (Range<u32>, usize)) {
        let (topic, partition, acks, ..) = PRODUCERS[producer];
        let values: Vec<_> =
            numbers.clone().map(|number| value((producer as u8, number), size)).collect();
        let sequence = Sequence {
            producer_id: producer as i64,
            producer_epoch: 0,
            base_sequence: numbers.start as i32,
        };
        client.send(&produce_request(
            topic,
            partition,
            acks,
            &values,
            is_idempotent(producer).then_some(sequence),
        ));
        self.producers[producer].in_flight.push_back((numbers, size));
    }

    fn acknowledge(&mut self, producer: usize, result: Result<i64, i16>) {
        let (topic, partition, acks, ..) = PRODUCERS[producer];
        let (numbers, _) = self.producers[producer].in_flight.pop_front().unwrap();
        let promise = match (topic, acks) {
            ("doomed", _) if result == Err(UNKNOWN) => return,
            ("async", _) => Promise::Offset,
            (_, 1) => Promise::SurvivesKill,
            _ => Promise::SurvivesAll,
        };
        for (offset, number) in (result.unwrap()..).zip(numbers) {
            self.note((topic, partition, offset), (producer as u8, number), promise).unwrap();
        }
    }

    fn observe(
        &mut self,
        topic: &'static str,
        partition: i32,
        fetched: &Fetched,
    ) -> Result<(), String> {
        let promise = if topic == "async" { Promise::Offset } else { Promise::SurvivesAll };
        fetched.records.iter().try_for_each(|(offset, value)| {
            self.note((topic, partition, *offset), identify(value), promise)
        })
    }

    fn note(
        &mut self,
        place: (&'static str, i32, i64),
        id: Id,
        promise: Promise,
    ) -> Result<(), String> {
        let known = self.ledger.entry(place).or_insert((id, promise));
        known.1 = known.1.max(promise);
        if known.0 == id {
            Ok(())
        } else {
            Err(format!("{place:?} held {:?} and now holds {id:?}", known.0))
        }
    }

    /// Takes back the promises that do not cover this crash.
    pub fn crash(&mut self, crash: Crash) {
        self.ledger
            .retain(|_, (_, promise)| crash == Crash::Kill || *promise != Promise::SurvivesKill);
    }

    /// A broker that stops cleanly keeps everything.
    pub fn stopped(&mut self) {
        let kept = self.ledger.values_mut().filter(|(_, promise)| *promise != Promise::Void);
        kept.for_each(|(_, promise)| *promise = Promise::SurvivesAll);
    }

    /// Reads everything, and compares it with what was promised.
    pub fn check(&mut self, broker: &mut Broker) -> Result<(), String> {
        if let Some(finding) = broker.findings.first() {
            return Err(finding.to_string());
        }
        let client = Client::connect(&broker.world);
        for (topic, partition) in TOPICS
            .into_iter()
            .flat_map(|(topic, partitions, _)| (0..partitions).map(move |p| (topic, p)))
        {
            let all = client.read_all(broker, topic, partition).unwrap();
            let deleted = self.deleted.filter(|_| topic == "doomed");
            match all.error {
                0 if deleted == Some(true) => return Err("a deleted topic is back".into()),
                0 => self.check_partition(topic, partition, &all)?,
                UNKNOWN if deleted.is_some() || !self.created.contains(&topic) => {}
                error => return Err(format!("{topic}-{partition} answers {error}")),
            }
        }
        Ok(())
    }

    fn check_partition(
        &mut self,
        topic: &'static str,
        partition: i32,
        all: &Fetched,
    ) -> Result<(), String> {
        self.observe(topic, partition, all)?;
        let found: BTreeMap<_, _> =
            all.records.iter().map(|(offset, value)| (*offset, identify(value))).collect();
        let promised = self.ledger.range_mut((topic, partition, 0)..(topic, partition + 1, 0));
        for ((.., offset), (id, promise)) in
            promised.filter(|((.., offset), _)| !found.contains_key(offset))
        {
            if *promise > Promise::Offset || *offset >= all.end {
                return Err(format!(
                    "{id:?} at offset {offset} of {topic}-{partition} is lost, despite {promise:?}"
                ));
            }
            *promise = Promise::Void;
        }
        if topic != "async" && !found.keys().copied().eq(0..all.end) {
            return Err(format!("{topic}-{partition} has a gap"));
        }
        let mut last = BTreeMap::new();
        for &(producer, number) in found.values() {
            let expected = last.insert(producer, number).map_or(0, |last| last + 1);
            if number < expected || (number > expected && is_idempotent(producer.into())) {
                return Err(format!(
                    "producer {producer}'s record {number} is where {expected} should be"
                ));
            }
        }
        Ok(())
    }
}
