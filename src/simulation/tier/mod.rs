//! Old data moves to the bucket, and every question has the same answer wherever it lies.

mod backup;
mod catalog;
mod faults;
mod ownership;
mod restore;

use std::collections::BTreeSet;

use kafka_protocol::messages::DeleteTopicsRequest;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::broker::{new_world, tiny_limits};
use super::ledger::{Ledger, Settings, TOPIC};
use super::lookup::scan::key;
use super::lookup::{files_on, write_shuffled};
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};
use crate::io::sim::{Crash, Health, World};
use crate::shard::simulation::seed;

const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "32768");
const NOTHING_LOCAL: (&str, &str) = ("local.retention.ms", "0");
const EMPTY_BUCKET: [&str; 4] = ["backup/point", "backup/point.copy", "metadata", "owner"];
const EARLIEST_LOCAL: i64 = -4;
const LATEST_UPLOADED: i64 = -5;

pub fn with_bucket(world: World) -> World {
    world.state().bucket.is_given = true;
    world
}

fn tiered(partitions: i32, settings: Settings) -> Ledger {
    Ledger::on(with_bucket(new_world(1)), tiny_limits(), partitions, settings)
}

/// Two partitions of 100 kB, each with the keys below 100, that are wholly in the bucket.
fn remote() -> Ledger {
    let mut ledger = tiered(2, &[SMALL_SEGMENTS, NOTHING_LOCAL]);
    for key in 0..100 {
        [0, 1].into_iter().for_each(|it| _ = ledger.write(it, vec![ledger.record(key, 1000)]));
    }
    ledger.idle(30);
    ledger.restart(Crash::PowerCut);
    ledger.idle(3);
    ledger
}

/// The keys in the bucket that end so.
fn objects(ledger: &Ledger, ending: &str) -> Vec<String> {
    let state = ledger.world.state();
    state.bucket.objects.keys().filter(|key| key.ends_with(ending)).cloned().collect()
}

/// The keys of the ranged reads that `work` causes.
fn reads(ledger: &mut Ledger, work: impl FnOnce(&mut Ledger)) -> Vec<String> {
    ledger.world.state().bucket.reads.clear();
    work(ledger);
    ledger.world.state().bucket.reads.iter().map(|(key, _)| key.clone()).collect()
}

/// Each object has its local footer or its index file, and no upload is left unfinished.
fn assert_no_orphans(ledger: &Ledger) {
    // An object's name has its owner after the ten digits of its number.
    let stem = |path: &std::path::Path| {
        path.file_stem().unwrap().to_str().unwrap().chars().take(10).collect::<String>()
    };
    let remote =
        |ending| Vec::from_iter(objects(ledger, ending).iter().map(|it| stem(it.as_ref())));
    let local = |extension| Vec::from_iter(ledger.files(extension).iter().map(|it| stem(it)));
    let mut footers = local("footer");
    footers.sort();
    assert_eq!(remote(".object"), footers);
    assert!(BTreeSet::from_iter(remote(".keys")).is_subset(&BTreeSet::from_iter(local("keys"))));
    assert_eq!(ledger.world.state().bucket.uploads.len(), 0);
}

#[test]
fn segments_leave_the_disk_by_size_and_are_read_back() {
    let mut ledger = tiered(2, &[("local.retention.bytes", "50000")]);
    for _ in 0..50 {
        ledger.fill(0, 15, 1000);
        ledger.fill(1, 5, 1000);
    }
    ledger.idle(10);
    let segment_bytes =
        ledger.files("segment").into_iter().map(|it| ledger.world.state().disk.used_bytes(&it));
    assert!((50_000..160_000).contains(&segment_bytes.sum::<usize>()));
    assert_eq!([ledger.span(0), ledger.span(1)], [(0, 750), (0, 250)]);
    let [first_local, last_uploaded] =
        [EARLIEST_LOCAL, LATEST_UPLOADED].map(|it| ledger.seek(0, it));
    assert!((660..720).contains(&first_local) && (first_local..750).contains(&last_uploaded));
    ledger.check();
    for (offset, record) in ledger.read(1).into_iter().step_by(35) {
        assert_eq!(ledger.seek(1, record.unix_ms), offset);
    }
    assert_no_orphans(&ledger);
}

#[test]
fn segments_leave_the_disk_by_age_or_when_it_is_nearly_full() {
    let limits = Limits { disk_reserve_bytes: MIB as u64, ..tiny_limits() };
    for setting in [("local.retention.ms", "100000"), ("local.retention.ms", "-2")] {
        let mut ledger =
            Ledger::on(with_bucket(new_world(1)), limits, 1, &[SMALL_SEGMENTS, setting]);
        ledger.fill(0, 100, 1000);
        ledger.idle(90);
        assert!(ledger.seek(0, EARLIEST_LOCAL) == 0 && ledger.seek(0, LATEST_UPLOADED) > 60);
        if setting.1 == "-2" {
            let used_bytes = ledger.world.state().disk.used_bytes("/".as_ref());
            ledger.world.state().disk.capacity_bytes = Some(used_bytes + MIB + 100 * KIB);
        }
        ledger.idle(65);
        assert!(ledger.seek(0, EARLIEST_LOCAL) > 60, "{setting:?}");
        ledger.check();
    }
}

#[test]
fn retention_and_deletion_empty_the_bucket() {
    let mut ledger = remote();
    let before = objects(&ledger, ".object").len();
    assert_eq!([0, 1].map(|it| ledger.trim(it, 55)), [Some(Ok(55)); 2]);
    ledger.idle(5);
    assert!((2..=before / 2 + 1).contains(&objects(&ledger, ".object").len()));
    ledger.check();
    ledger.set("retention.ms", "20000");
    ledger.idle(30);
    assert_eq!(
        (ledger.span(0), objects(&ledger, ".object"), objects(&ledger, ".keys")),
        ((100, 100), vec![], vec![])
    );
    assert_no_orphans(&ledger);

    let mut ledger = remote();
    ledger.client.send_delete(TOPIC);
    ledger.client.reply::<DeleteTopicsRequest>(&mut ledger.broker);
    ledger.idle(700);
    assert_eq!(objects(&ledger, ""), EMPTY_BUCKET);
}

#[test]
fn a_compacted_topic_is_only_in_the_backup_and_one_that_opts_out_is_nowhere() {
    for setting in [("cleanup.policy", "compact"), ("remote.storage.enable", "false")] {
        let mut ledger = tiered(1, &[SMALL_SEGMENTS, setting]);
        ledger.fill(0, 200, 1000);
        ledger.idle(30);
        assert_eq!(objects(&ledger, ".object"), [""; 0]);
        assert_eq!(objects(&ledger, ".backup").is_empty(), setting.1 == "false");
    }
}

#[test]
fn a_topic_can_change_between_tiering_and_compaction() {
    let settings = [
        SMALL_SEGMENTS,
        NOTHING_LOCAL,
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let mut ledger = tiered(2, &settings);
    for policy in ["delete", "compact", "delete"] {
        [0, 1].into_iter().for_each(|partition| _ = ledger.fill(partition, 70, 1000));
        ledger.set("cleanup.policy", policy);
        ledger.idle(80);
        ledger.check();
        assert_eq!(ledger.files("pack").is_empty(), policy == "delete");
        assert_no_orphans(&ledger);
    }
}

#[test]
fn a_hit_reads_one_block_of_the_index_and_one_batch_and_a_miss_nothing() {
    let mut ledger = tiered(1, &[SMALL_SEGMENTS, NOTHING_LOCAL]);
    for first in (0..40_000).step_by(100) {
        ledger.write(0, (first..first + 100).map(|key| ledger.record(key, 40)).collect());
    }
    ledger.idle(60);
    assert!(files_on(&ledger, "compacted").is_empty() && files_on(&ledger, "uploaded").len() > 1);
    ledger.restart(Crash::Kill);
    let mut extra_reads = 0;
    for sought in (0..40_000).step_by(401) {
        let all = reads(&mut ledger, |it| assert_eq!(it.page(key(sought), 100).messages.len(), 1));
        let of_index = all.iter().filter(|it| it.ends_with(".keys")).count();
        assert!(all.len() - of_index <= 1, "{all:?}");
        extra_reads += of_index.saturating_sub(1);
        extra_reads +=
            reads(&mut ledger, |it| assert!(it.page(key(!sought), 100).messages.is_empty())).len();
    }
    // A filter lets one key in a hundred pass.
    assert!(extra_reads < 4 * files_on(&ledger, "uploaded").len(), "{extra_reads}");
}

#[test]
fn a_scan_reads_each_byte_about_once_and_in_long_requests() {
    let limits = Limits { pool_bytes: 4 * MIB, remote_bytes: MIB, ..tiny_limits() };
    let settings = [("segment.bytes", "1000000"), NOTHING_LOCAL];
    let mut ledger = Ledger::on(with_bucket(new_world(1)), limits, 1, &settings);
    ledger.fill(0, 1000, 10_000);
    ledger.idle(30);
    let count = reads(&mut ledger, |it| assert_eq!(it.read(0).len(), 1000)).len();
    let bytes: usize = ledger.world.state().bucket.reads.iter().map(|(_, bytes)| bytes).sum();
    assert!((10_000_000..10_500_000).contains(&bytes) && count < 60, "{count} reads of {bytes}");
}

#[test]
fn what_is_read_ahead_for_several_partitions_stays_until_it_is_read() {
    let limits = Limits { pool_bytes: 8 * MIB, remote_bytes: 2 * MIB, ..tiny_limits() };
    let settings = [
        ("segment.bytes", "4000000"),
        ("local.retention.bytes", "1000000"),
        ("partition.groups", "1"),
    ];
    let mut ledger = Ledger::on(with_bucket(new_world(1)), limits, 4, &settings);
    (0..3200).for_each(|turn| _ = ledger.fill(turn % 4, 1, 10_000));
    ledger.idle(900);
    let (ends, mut positions) = ([0, 1, 2, 3].map(|it| ledger.seek(it, EARLIEST_LOCAL)), [0; 4]);
    ledger.world.state().bucket.reads.clear();
    while let Some(at) =
        (0..4).filter(|&it| positions[it] < ends[it]).min_by_key(|&it| positions[it])
    {
        let fetched = ledger.client.fetch(&mut ledger.broker, TOPIC, at as i32, positions[at]);
        positions[at] = fetched.unwrap().next;
    }
    let bytes: usize = ledger.world.state().bucket.reads.iter().map(|(_, bytes)| bytes).sum();
    let stored_bytes = ends.iter().sum::<i64>() as usize * 10_000;
    assert!(
        stored_bytes > 10_000_000 && bytes < stored_bytes / 10 * 11,
        "{bytes} of {stored_bytes}"
    );
}

#[test]
fn answers_equal_a_scan_under_any_mix_of_writes_removals_outages_and_crashes() {
    let policies: [Settings; 3] = [
        &[NOTHING_LOCAL],
        &[("local.retention.bytes", "10000"), ("retention.bytes", "30000")],
        &[("local.retention.ms", "30000"), ("retention.ms", "200000")],
    ];
    let (mut compared, mut remote_reads) = (0, 0);
    for seed in (0..9).map(|run| seed() * 100 + run) {
        println!("run {seed}");
        let shared =
            [("partition.groups", "2"), ("segment.bytes", "16384"), ("index.headers", "tenant")];
        let settings = [&shared[..], policies[seed as usize % 3]].concat();
        let mut ledger = Ledger::on(with_bucket(new_world(seed)), tiny_limits(), 3, &settings);
        let random = &mut SmallRng::seed_from_u64(seed);
        ledger.has_tenants = true;
        for _ in 0..200 {
            let partition = random.random_range(0..3);
            let set = |ledger: &Ledger, health| ledger.world.state().bucket.health = health;
            match random.random_range(0..100) {
                0..4 => {
                    set(&ledger, Health::Good);
                    ledger.shards = random.random_range(1..=3);
                    ledger.restart([Crash::Kill, Crash::PowerCut][random.random_range(0..2)])
                }
                4..6 => {
                    let end = ledger.span(partition).1;
                    ledger.trim(partition, random.random_range(0..=end));
                }
                6..12 => set(&ledger, Health::Flaky(random.random_range(2..20))),
                12..18 => {
                    set(&ledger, Health::Good);
                    ledger.idle(11);
                    compared += ledger.check_queries(400, 4, random);
                }
                18..32 => _ = ledger.idle(random.random_range(1..20)),
                _ => {
                    _ = write_shuffled(
                        &mut ledger,
                        partition,
                        random.random_range(1..150),
                        400,
                        random,
                    )
                }
            }
        }
        ledger.world.state().bucket.health = Health::Good;
        ledger.idle(90);
        compared += ledger.check_queries(400, 10, random);
        ledger.check();
        assert_eq!(objects(&ledger, ".object").len(), ledger.files("footer").len());
        remote_reads += ledger.world.state().bucket.reads.len();
    }
    assert!(compared > 5000 && remote_reads > 300, "{compared} matches, {remote_reads} reads");
}
