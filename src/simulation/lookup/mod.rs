//! A query gives what a full scan would, and reads little to do so.

mod faults;
pub(super) mod scan;

use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::scan::{ALWAYS, key, tenant};
use super::broker::{new_world, tiny_limits};
use super::client::{batch_request, produced};
use super::ledger::{Ledger, Record, Settings, TOPIC};
use crate::base::message_id::MessageId;
use crate::base::position::Offset;
use crate::format::batch::{BatchBuilder, Codec, HASH_MASK};
use crate::io::sim::{Crash, World};
use crate::lookup::{FindError, Query, Target};
use crate::shard::simulation::seed;

/// It leaves 32 hashes.
const COLLIDING: u64 = 0xe000_0000_0000_0003;

fn write_keys(
    ledger: &mut Ledger,
    partition: i32,
    keys: impl IntoIterator<Item = u32>,
) -> Option<()> {
    let records: Vec<_> = keys.into_iter().map(|key| ledger.record(key, 4)).collect();
    records.chunks(100).try_for_each(|batch| ledger.write(partition, batch.into()).map(drop))
}

/// Times go back and forth by up to two seconds.
pub(super) fn write_shuffled(
    ledger: &mut Ledger,
    partition: i32,
    count: usize,
    keys: u32,
    random: &mut SmallRng,
) -> Option<i64> {
    let now_ms = ledger.world.unix_ms();
    let record = |_| Record {
        unix_ms: now_ms + random.random_range(-2000..200),
        ..ledger.record(random.random_range(0..keys), 4)
    };
    let records = (0..count).map(record).collect();
    ledger.write(partition, records)
}

pub(super) fn files_on(ledger: &Ledger, file_state: &str) -> Vec<std::path::PathBuf> {
    ledger
        .files("keys")
        .into_iter()
        .filter(|path| path.parent().unwrap().ends_with(file_state))
        .collect()
}

/// The index files that `work` reads.
fn files_read(ledger: &mut Ledger, work: impl FnOnce(&mut Ledger)) -> usize {
    ledger.world.state().disk.history.clear();
    work(ledger);
    let history = &ledger.world.state().disk.history;
    let reads = history
        .iter()
        .filter(|(verb, path)| *verb == "read" && path.extension().is_some_and(|it| it == "keys"));
    reads.map(|(_, path)| path).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_query_equals_a_scan_under_any_mix_of_writes_removals_and_crashes() {
    let policies: [Settings; 3] = [
        &[],
        &[("retention.bytes", "12000"), ("retention.ms", "200000")],
        &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.2")],
    ];
    let mut compared = 0;
    for seed in (0..12).map(|run| seed() * 100 + run) {
        println!("run {seed}");
        HASH_MASK.set(if seed % 2 == 0 { COLLIDING } else { u64::MAX });
        let shared =
            [("partition.groups", "2"), ("segment.bytes", "16384"), ("index.headers", "tenant")];
        let settings = [&shared[..], policies[seed as usize % 3]].concat();
        let mut ledger = Ledger::on(new_world(seed), tiny_limits(), 3, &settings);
        let (random, keys) = (&mut SmallRng::seed_from_u64(seed), 400);
        ledger.has_tenants = true;
        for _ in 0..150 {
            let partition = random.random_range(0..3);
            match random.random_range(0..100) {
                0..5 => {
                    ledger.shards = random.random_range(1..=3);
                    ledger.restart([Crash::Kill, Crash::PowerCut][random.random_range(0..2)])
                }
                5..7 => {
                    let end = ledger.span(partition).1;
                    ledger.trim(partition, random.random_range(0..=end));
                }
                7..19 => compared += ledger.check_queries(keys, 4, random),
                19..30 => _ = ledger.idle(random.random_range(1..20)),
                _ => {
                    ledger.codec = Codec::ALL[random.random_range(0..Codec::ALL.len())];
                    write_shuffled(
                        &mut ledger,
                        partition,
                        random.random_range(1..150),
                        keys,
                        random,
                    );
                }
            }
        }
        ledger.idle(30);
        compared += ledger.check_queries(keys, 10, random);
        assert!(
            files_on(&ledger, "writing").is_empty() && ledger.files("keys").len() < 40,
            "{:?}",
            ledger.files("keys")
        );
    }
    assert!(compared > 10_000, "only {compared} matches were compared");
}

#[test]
fn a_query_equals_a_scan_after_a_power_cut_at_every_step() {
    HASH_MASK.set(COLLIDING);
    let seed = seed();
    let random = || SmallRng::seed_from_u64(seed);
    let prepare = |world: World| {
        let (mut ledger, random) =
            (Ledger::on(world, tiny_limits(), 2, &[("segment.bytes", "8192")]), &mut random());
        // One short of a merge.
        for file in 0..7 {
            write_shuffled(&mut ledger, file % 2, 70, 50, random);
            ledger.idle(13);
        }
        assert_eq!(files_on(&ledger, "compacted").len(), 7);
        ledger
    };
    let work = |ledger: &mut Ledger| {
        let random = &mut random();
        for partition in [0, 1, 0] {
            write_shuffled(ledger, partition, 170, 50, random)?;
        }
        ledger.idle(13)?;
        assert!(ledger.world.has_stopped() || ledger.files("keys").len() == 2);
        for partition in [0, 1] {
            ledger.trim(partition, [560, 380][partition as usize])?.unwrap();
        }
        ledger.idle(2)?;
        assert!(ledger.world.has_stopped() || ledger.files("keys").len() == 1);
        Some(())
    };
    let settle = |ledger: &mut Ledger| {
        let random = &mut SmallRng::seed_from_u64(ledger.world.state().disk_steps);
        ledger.check_queries(50, 3, random);
        ledger.idle(15);
        ledger.check_queries(50, 2, random);
        assert!(files_on(ledger, "writing").is_empty() && ledger.files("keys").len() < 8);
    };
    assert!(Ledger::crash_at_every_step(prepare, work, settle) > 100);
}

#[test]
fn one_recent_message_is_found_in_one_file_of_many_on_two_shards() {
    let mut ledger = Ledger::new(2, &[("partition.groups", "2")]);
    for file in 0..12 {
        write_keys(&mut ledger, file % 2, 0..100);
        ledger.idle(13);
    }
    ledger.shards = 2;
    for (max, files) in [(1, 1), (3, 3), (100, 12)] {
        ledger.restart(Crash::PowerCut);
        ledger.idle(1);
        assert_eq!(
            files_read(&mut ledger, |it| assert_eq!(it.page(key(5), max).messages.len(), files)),
            files
        );
    }
}

#[test]
fn a_key_with_many_matches_is_paged_through_in_few_reads() {
    let mut ledger = Ledger::new(1, &[]);
    write_keys(&mut ledger, 0, (0..60_000).map(|n| if n % 10 == 0 { n } else { 1 }));
    ledger.idle(20);
    assert!(ledger.files("keys").len() < 20);
    let read_before = ledger.world.state().disk.bytes_read;
    let found = ledger.find_all(&key(1), ALWAYS, 500);
    assert!(found.len() == 54_000 && found.is_sorted_by(|a, b| a.0 > b.0));
    let bytes_read = ledger.world.state().disk.bytes_read - read_before;
    assert!(bytes_read < 2 * ledger.disk_bytes());
    assert!(ledger.check_queries(6000, 30, &mut SmallRng::seed_from_u64(1)) < 54_000);
}

#[test]
fn a_page_of_large_messages_is_cut_short_and_the_next_goes_on() {
    let mut ledger = Ledger::new(1, &[]);
    for _ in 0..9 {
        ledger.write(0, vec![ledger.record(1, 10_000)]);
    }
    assert_eq!(ledger.page(key(1), 100).messages.len(), 3);
    assert!(ledger.find_all(&key(1), ALWAYS, 100) == ledger.scan());
}

#[test]
fn a_message_is_found_as_soon_as_it_can_be_read_and_no_sooner() {
    for (mode, found_before_the_sync) in [("sync", 0), ("async", 1)] {
        let mut ledger =
            Ledger::new(1, &[("flush.mode", mode), ("message.timestamp.type", "LogAppendTime")]);
        write_keys(&mut ledger, 0, [0]);
        assert_eq!(ledger.page(key(0), 9).messages.len(), 1);
        ledger.idle(1);
        ledger.world.state().disk_is_busy = true;
        let (mut builder, mut batch) = (BatchBuilder::new(Codec::Lz4), Vec::new());
        builder.push(5, Some(&1_u32.to_le_bytes()), None, &[]);
        builder.finish(None, &mut batch).unwrap();
        let request = batch_request(TOPIC, 0, -1, batch);
        ledger.client.send(&request);
        let sent_ms = ledger.world.unix_ms();
        ledger.idle(1);
        assert_eq!(ledger.page(key(1), 9).messages.len(), found_before_the_sync);
        ledger.world.state().disk_is_busy = false;
        produced(
            &ledger
                .client
                .reply::<kafka_protocol::messages::ProduceRequest>(&mut ledger.broker)
                .unwrap(),
        )
        .unwrap();
        assert_eq!(ledger.find_all(&key(1), sent_ms..=sent_ms + 1000, 9).len(), 1);
    }
}

#[test]
fn an_id_needs_no_index_and_dies_with_its_record_or_its_topic() {
    let mut ledger = Ledger::new(1, &[("index.keys", "false")]);
    write_keys(&mut ledger, 0, 0..300);
    let by_id = |ledger: &mut Ledger, topic, offset| {
        let page =
            ledger.page(Target::Id(MessageId { topic, partition: 0, offset: Offset(offset) }), 1);
        assert!(page.errors.is_empty());
        page.messages.first().map(|(_, message)| message.offset)
    };
    let topic = ledger.page(Target::Header { name: b"message-id".into(), value: vec![1] }, 1).topic;
    ledger.trim(0, 150);
    assert_eq!(
        [149, 150, 299, 300, 301].map(|it| by_id(&mut ledger, topic, it)),
        [None, Some(150), Some(299), None, None]
    );
    let query =
        |target| Query { target, unix_ms: ALWAYS, after: None, max: 1, is_uncommitted: false };
    let refusals =
        [key(1), tenant(1)].map(|it| ledger.broker.find(TOPIC, query(it)).unwrap().unwrap_err());
    assert_eq!(refusals, [FindError::KeysNotIndexed, FindError::HeaderNotIndexed]);
    ledger.idle(20);
    assert!(ledger.files("keys").is_empty());

    ledger.client.send_delete(TOPIC);
    ledger.client.reply::<kafka_protocol::messages::DeleteTopicsRequest>(&mut ledger.broker);
    ledger.client.create(&mut ledger.broker, TOPIC, 1, &[]);
    (0..200).for_each(|_| _ = ledger.client.produce(&mut ledger.broker, TOPIC, b"new").unwrap());
    assert_eq!(by_id(&mut ledger, topic, 150), None);
}

#[test]
fn a_new_setting_applies_to_the_messages_that_are_there() {
    let mut ledger = Ledger::new(1, &[("index.keys", "false")]);
    ledger.has_tenants = true;
    write_keys(&mut ledger, 0, 0..900);
    ledger.set("index.keys", "true");
    assert_eq!(ledger.find_all(&key(7), ALWAYS, 9).len(), 1);
    ledger.idle(20);
    ledger.set("index.headers", "tenant");
    assert_eq!(ledger.find_all(&tenant(2), ALWAYS, 1000).len(), 300);
    ledger.idle(20);
    assert!(ledger.check_queries(900, 20, &mut SmallRng::seed_from_u64(1)) > 0);
}

#[test]
fn the_index_of_a_compacted_topic_shrinks_with_it() {
    let mut ledger = Ledger::new(
        1,
        &[("cleanup.policy", "compact"), ("segment.bytes", "16384"), ("segment.ms", "2000")],
    );
    write_keys(&mut ledger, 0, (0..30_000).map(|n| n % 100));
    ledger.idle(40);
    let sizes =
        ledger.files("keys").into_iter().map(|path| ledger.world.state().disk.used_bytes(&path));
    assert!(sizes.sum::<usize>() < 40_000, "{:?}", ledger.files("keys"));
    assert!(ledger.check_queries(100, 20, &mut SmallRng::seed_from_u64(1)) > 0);
}
