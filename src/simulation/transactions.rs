//! Transactions are all or nothing, wherever the power is cut and wherever their records lie.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::broker::{Broker, beside, new_world, restore, tiny_limits};
use super::client::{Client, batch_request, fetch_request, name, produced};
use super::cluster::traps::holds_unless;
use super::ledger::Settings;
use super::lookup::scan::{ALWAYS, key};
use super::site::{ms, seconds};
use super::tier::with_bucket;
use crate::base::planted::Bug;
use crate::format::batch::{self, BatchBuilder, Codec, RecordReader, Sequence};
use crate::io::sim::{Crash, Device, World};
use crate::lookup::Query;
use crate::shard::simulation::{at_every_step, seed};

const TOPICS: [&str; 2] = ["synced", "async"];
const PARTITIONS: i32 = 2;

/// A record's topic, partition and key.
type Place = (&'static str, i32, u32);

/// Methods that wait give `None` if the machine stops first.
pub struct Harness {
    pub world: World,
    pub broker: Broker,
    pub client: Client,
}

/// A producer that follows KIP-890. Each record's value starts with the number of its transaction.
pub struct Writer {
    id: TransactionalId,
    pub first: Sequence,
    sequences: BTreeMap<(&'static str, i32), Sequence>,
}

impl Harness {
    fn new(world: World, settings: Settings) -> Self {
        let (mut broker, client) =
            (Broker::start(&world, 3, tiny_limits()).unwrap(), Client::connect(&world));
        for (topic, own) in
            TOPICS.into_iter().zip([("partition.groups", "2"), ("flush.mode", "async")])
        {
            assert_eq!(
                client.create(&mut broker, topic, PARTITIONS, &[settings, &[own]].concat()),
                Some(0)
            );
        }
        let mut harness = Self { world, broker, client };
        (0..2).for_each(|kind| {
            _ = harness.call(&FindCoordinatorRequest::default().with_key_type(kind))
        });
        harness
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        self.client.call(&mut self.broker, request).filter(|_| !self.world.has_stopped())
    }

    fn restart(&mut self, crash: Crash, shards: usize) {
        self.world.crash(crash);
        self.broker = Broker::start(&self.world, shards, tiny_limits()).unwrap();
        self.client = Client::connect(&self.world);
        assert_eq!(self.broker.findings, []);
    }

    pub fn init(&mut self, id: &str) -> Option<Writer> {
        let id = TransactionalId(id.to_string().into());
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(900_000);
        let response = self.call(&request)?;
        assert_eq!(response.error_code, 0);
        Some(Writer::new(id, response.producer_id, response.producer_epoch))
    }

    pub fn write(
        &mut self,
        writer: &mut Writer,
        (topic, partition, key): Place,
        number: u32,
        bytes: usize,
    ) -> Option<()> {
        let (mut builder, mut batch) =
            (BatchBuilder::new(Codec::None).transactional(true), Vec::new());
        let value = [&number.to_le_bytes()[..], &vec![0; bytes]].concat();
        builder.push(self.world.unix_ms(), Some(&key.to_le_bytes()), Some(&value), &[]);
        let sequence = writer.sequences.entry((topic, partition)).or_insert(writer.first);
        builder.finish(Some(*sequence), &mut batch).unwrap();
        sequence.advance(1);
        let request = batch_request(topic, partition, -1, batch)
            .with_transactional_id(Some(writer.id.clone()));
        produced(&self.call(&request)?).unwrap();
        Some(())
    }

    fn stage(&mut self, writer: &Writer, offset: i64) -> Option<()> {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(name(TOPICS[0]))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(writer.id.clone())
            .with_producer_id(writer.first.producer_id.into())
            .with_producer_epoch(writer.first.producer_epoch)
            .with_group_id(GroupId("g".into()))
            .with_topics(vec![topic]);
        assert_eq!(self.call(&request)?.topics[0].partitions[0].error_code, 0);
        Some(())
    }

    pub fn end(&mut self, writer: &mut Writer, commits: bool) -> Option<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(writer.id.clone())
            .with_producer_id(writer.first.producer_id.into())
            .with_producer_epoch(writer.first.producer_epoch)
            .with_committed(commits);
        let response = self.call(&request)?;
        assert_eq!(response.error_code, 0);
        *writer = Writer::new(writer.id.clone(), response.producer_id, response.producer_epoch);
        Some(())
    }

    /// The keys and the transactions that a Java consumer of committed records gets, and whether the
    /// partition is stable to its end. Fetches are small, so that they start inside transactions.
    fn read(&mut self, topic: &str, partition: i32) -> (Vec<(u32, u32)>, bool) {
        let (mut next, mut found) = (0, Vec::new());
        loop {
            let request =
                fetch_request(topic, partition, next).with_isolation_level(1).with_max_bytes(3000);
            let data = self.call(&request).unwrap().responses.remove(0).partitions.remove(0);
            assert_eq!(data.error_code, 0);
            let (mut ahead, mut inside) = (data.aborted_transactions.unwrap(), BTreeSet::new());
            assert!(ahead.is_sorted_by_key(|it| it.first_offset));
            for batch in batch::batches(data.records.as_ref().unwrap()).map(Result::unwrap) {
                next = batch.next_offset();
                inside.extend(
                    ahead.extract_if(.., |it| it.first_offset < next).map(|it| it.producer_id.0),
                );
                for record in RecordReader::new().read(batch).unwrap().map(Result::unwrap) {
                    let number = |bytes: Option<&[u8]>| {
                        u32::from_le_bytes(*bytes.unwrap().first_chunk().unwrap())
                    };
                    match (batch.header.is_control(), number(record.key)) {
                        (true, 0) => _ = inside.remove(&batch.header.producer_id),
                        (false, key) if !inside.contains(&batch.header.producer_id) => {
                            found.push((key, number(record.value)))
                        }
                        _ => {}
                    }
                }
            }
            assert!(next <= data.last_stable_offset);
            if next == data.last_stable_offset {
                return (found, next == data.high_watermark);
            }
        }
    }

    fn offset(&mut self) -> i64 {
        let request =
            OffsetFetchRequest::default().with_group_id(GroupId("g".into())).with_topics(None);
        self.call(&request)
            .unwrap()
            .topics
            .first()
            .map_or(-1, |it| it.partitions[0].committed_offset)
    }
}

impl Writer {
    fn new(id: TransactionalId, ProducerId(producer_id): ProducerId, producer_epoch: i16) -> Self {
        Self {
            id,
            first: Sequence { producer_id, producer_epoch, base_sequence: 0 },
            sequences: BTreeMap::new(),
        }
    }
}

fn partitions() -> impl Iterator<Item = (&'static str, i32)> {
    TOPICS.into_iter().flat_map(|topic| (0..PARTITIONS).map(move |partition| (topic, partition)))
}

#[test]
fn a_transaction_across_shards_is_all_or_nothing_after_a_power_cut_at_every_step() {
    let seed = seed();
    let attempt = |step: u64| {
        let mut harness = Harness::new(new_world(seed + step), &[]);
        let stop_at = harness.world.state().disk_steps + step;
        harness.world.state().stop_at = Some(stop_at);
        // Those that were asked to commit, and how many of them were acknowledged.
        let (mut asked, mut acked) = (Vec::new(), 0);
        let mut work = |harness: &mut Harness| {
            let mut writer = harness.init("w")?;
            for (number, commits) in (0..).zip([true, false, true]) {
                for (topic, partition) in partitions() {
                    harness.write(
                        &mut writer,
                        (topic, partition, 0),
                        number,
                        [10, 9000][partition as usize],
                    )?;
                }
                harness.stage(&writer, number.into())?;
                asked.extend(commits.then_some(number));
                harness.end(&mut writer, commits)?;
                acked = asked.len();
            }
            harness.broker.idle(Duration::from_millis(1100)).then_some(())
        };
        let was_over = work(&mut harness).is_some();
        harness.restart([Crash::PowerCut, Crash::Kill][step as usize % 2], 1);
        assert!(harness.broker.idle(Duration::from_micros(step % 13 * 150)));
        harness.restart(Crash::PowerCut, 2);

        // Recovery alone finishes what was decided, and a new producer aborts the rest.
        assert!(harness.broker.idle(Duration::from_millis(100)));
        let outcome =
            Vec::from_iter(harness.read(TOPICS[0], 0).0.into_iter().map(|(_, number)| number));
        assert!(outcome == asked || outcome == asked[..acked], "{outcome:?} of {asked:?}");
        harness.init("w");
        for (topic, partition) in partitions() {
            assert_eq!(
                harness.read(topic, partition),
                (outcome.iter().map(|&it| (0, it)).collect(), true)
            );
        }
        assert_eq!(harness.offset(), outcome.last().map_or(-1, |&it| it.into()));
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 100);
}

#[test]
fn readers_get_just_what_was_committed_from_segments_packs_and_objects() {
    let policies: [Settings; 3] = [
        &[("remote.storage.enable", "false")],
        &[("local.retention.ms", "0")],
        &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1")],
    ];
    for run in (0..6).map(|run| seed() * 100 + run) {
        println!("run {run}");
        let (world, policy, random) =
            (new_world(run), run as usize % 3, &mut SmallRng::seed_from_u64(run));
        world.state().bucket.is_given = true;
        let mut harness =
            Harness::new(world, &[policies[policy], &[("segment.bytes", "16384")]].concat());
        let mut writers =
            Vec::from_iter((0..4).map(|it| (harness.init(&it.to_string()).unwrap(), it)));
        let (mut written, mut committed, mut numbers) =
            (Vec::<(Place, u32)>::new(), BTreeSet::new(), 4..);
        for turn in 1..=3000 {
            // The last of them keeps its transactions open for long.
            let (writer, number) = &mut writers[random.random_range(0..31) / 10];
            match random.random_range(0..200) {
                0 => harness
                    .restart([Crash::Kill, Crash::PowerCut][turn % 2], random.random_range(1..=3)),
                1..4 => assert!(harness.broker.idle(Duration::from_secs(2))),
                4..60 => {
                    let commits = random.random_ratio(1, 3) && !writer.sequences.is_empty();
                    harness.end(writer, commits);
                    committed.extend(commits.then_some(*number));
                    *number = numbers.next().unwrap();
                }
                _ => {
                    let place = (
                        TOPICS[usize::from(random.random_ratio(1, 5))],
                        random.random_ratio(1, 5).into(),
                        random.random_range(0..30),
                    );
                    harness.write(writer, place, *number, random.random_range(0..300));
                    written.push((place, *number));
                }
            }
            if turn % 1000 != 0 {
                continue;
            }
            for (writer, number) in &mut writers {
                harness.end(writer, false);
                *number = numbers.next().unwrap();
            }
            assert!(harness.broker.idle(Duration::from_secs(15)));
            if turn == 2000 {
                let files = harness.world.state().disk.files();
                let synced = files.iter().filter(|it| {
                    it.extension().is_some_and(|it| it == "aborts" || it == "batches")
                });
                synced.for_each(|path| harness.world.state().disk.delete(path));
                harness.restart(Crash::PowerCut, 2);
            }
            written.retain(|(_, number)| committed.contains(number));
            for (topic, partition) in partitions() {
                let own = written
                    .iter()
                    .filter(|((at, index, _), _)| (*at, *index) == (topic, partition));
                let (expected, (found, _)) = (
                    Vec::from_iter(own.map(|&((.., key), it)| (key, it))),
                    harness.read(topic, partition),
                );
                assert!(
                    found.iter().all(|it| expected.contains(it))
                        && (policy == 2 || found == expected)
                );
                assert_eq!(BTreeMap::from_iter(found), BTreeMap::from_iter(expected));
            }
            let query = Query {
                target: key(0),
                unix_ms: ALWAYS,
                after: None,
                max: 1000,
                is_uncommitted: false,
            };
            let page = harness.broker.find(TOPICS[0], query).unwrap().unwrap();
            let keys = (0..PARTITIONS).flat_map(|it| harness.read(TOPICS[0], it).0);
            assert_eq!(
                (page.messages.len(), page.errors),
                (keys.filter(|it| it.0 == 0).count(), vec![])
            );
        }
        let extension = ["aborts", "footer", "pack"][policy];
        assert!(
            harness
                .world
                .state()
                .disk
                .files()
                .iter()
                .any(|it| it.extension().is_some_and(|it| it == extension))
        );
    }
}

#[test]
fn an_open_transaction_outlives_a_restart_and_times_out_by_the_clock_of_its_start() {
    let mut harness = Harness::new(new_world(1), &[("retention.ms", "60000")]);
    let mut writer = harness.init("w").unwrap();
    harness.write(&mut writer, (TOPICS[0], 0, 0), 0, 10);
    let stable = |harness: &mut Harness, seconds| {
        assert!(harness.broker.idle(Duration::from_secs(seconds)));
        let response =
            harness.call(&fetch_request(TOPICS[0], 0, 1).with_isolation_level(1)).unwrap();
        response.responses[0].partitions[0].last_stable_offset
    };
    assert_eq!(
        [stable(&mut harness, 30), stable(&mut harness, 470)],
        [0, 1],
        "it is never before the start"
    );
    harness.restart(Crash::PowerCut, 1);
    assert_eq!([stable(&mut harness, 395), stable(&mut harness, 10)], [1, 2]);
}

/// The disk is slow, so a round often begins while a transaction has only some of its markers.
#[test]
fn a_restore_brings_a_transaction_back_in_all_of_its_partitions_or_in_none() {
    holds_unless(Bug::UnheldCommits, || {
        let mut harness = Harness::new(with_bucket(new_world(1)), &[]);
        let mut writer = harness.init("id").unwrap();
        harness.world.state().device = Some(Device { per_op: ms(70), ..Device::default() });
        let mut numbers = 0..;
        (0..40).all(|_| {
            let until = harness.world.state().now + seconds(21);
            while harness.world.state().now < until {
                let number = numbers.next().unwrap();
                for (topic, partition) in partitions() {
                    harness.write(&mut writer, (topic, partition, 0), number, 0).unwrap();
                }
                harness.end(&mut writer, true).unwrap();
            }
            let world = beside(&harness.world);
            restore(&world).unwrap();
            let broker = Broker::start(&world, 1, tiny_limits()).unwrap();
            let mut restored = Harness { broker, client: Client::connect(&world), world };
            let found = partitions().map(|(topic, partition)| restored.read(topic, partition));
            BTreeSet::from_iter(found).len() == 1
        })
    });
}
