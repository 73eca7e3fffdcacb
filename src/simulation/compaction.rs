//! A compacted topic keeps each key's last value at its offset.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::broker::{new_world, tiny_limits};
use super::ledger::{Ledger, Record, Settings};
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};
use crate::format::batch::Codec;
use crate::io::sim::{Crash, World};
use crate::shard::simulation::seed;

const EAGER: Settings = &[
    ("cleanup.policy", "compact"),
    ("segment.bytes", "16384"),
    ("segment.ms", "2000"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "60000"),
];

fn write_keys(
    ledger: &mut Ledger,
    partition: i32,
    keys: impl IntoIterator<Item = u32>,
) -> Option<i64> {
    let records = keys.into_iter().map(|key| ledger.record(key, 20)).collect();
    ledger.write(partition, records)
}

fn delete_key(ledger: &mut Ledger, key: u32) -> Option<i64> {
    ledger.write(0, vec![Record { value: None, ..ledger.record(key, 0) }])
}

fn offsets(ledger: &mut Ledger, partition: i32) -> Vec<i64> {
    ledger.read(partition).into_iter().map(|(offset, _)| offset).collect()
}

#[test]
fn only_the_last_value_of_each_key_stays_under_every_codec() {
    for codec in Codec::ALL {
        let mut ledger = Ledger::new(2, EAGER);
        ledger.codec = codec;
        write_keys(&mut ledger, 0, [1, 2, 3, 1]);
        write_keys(&mut ledger, 1, [1, 2]);
        write_keys(&mut ledger, 0, [4, 4]);
        write_keys(&mut ledger, 0, [2, 4, 5]);
        ledger.idle(6);
        assert_eq!([0, 1].map(|it| offsets(&mut ledger, it)), [vec![2, 3, 6, 7, 8], vec![0, 1]]);
        write_keys(&mut ledger, 0, [3, 5]);
        ledger.idle(6);
        assert_eq!(offsets(&mut ledger, 0), [3, 6, 7, 9, 10], "{codec}");
        assert_eq!(ledger.span(0), (0, 11));
    }
}

#[test]
fn a_tombstone_stays_for_its_time_and_then_goes_unasked() {
    let mut ledger = Ledger::new(1, EAGER);
    write_keys(&mut ledger, 0, [1, 2, 3]);
    delete_key(&mut ledger, 2);
    ledger.idle(30);
    delete_key(&mut ledger, 3);
    ledger.idle(28);
    ledger.restart(Crash::PowerCut);
    assert_eq!(offsets(&mut ledger, 0), [0, 3, 4]);
    ledger.idle(10);
    assert_eq!(offsets(&mut ledger, 0), [0, 4]);
    ledger.idle(30);
    // The reader gets to the end although the last batch is empty now.
    assert_eq!((offsets(&mut ledger, 0), ledger.span(0)), (vec![0], (0, 5)));
    let steps = ledger.world.state().disk_steps;
    ledger.idle(500);
    assert!(ledger.world.state().disk_steps - steps < 10, "there is nothing left to do");
}

#[test]
fn tombstones_that_keep_coming_still_go() {
    let mut ledger = Ledger::new(1, EAGER);
    for key in 0..60 {
        delete_key(&mut ledger, key);
        ledger.idle(3);
    }
    let oldest_ms = ledger.read(0)[0].1.unix_ms;
    let age_ms = ledger.world.unix_ms() - oldest_ms;
    assert!((56_000..75_000).contains(&age_ms), "{age_ms}");
}

#[test]
fn compaction_waits_until_enough_is_new() {
    let mut ledger = Ledger::new(1, &EAGER[..3]);
    for (keys, left) in [(0..100, 100), (0..40, 140), (0..70, 100)] {
        write_keys(&mut ledger, 0, keys);
        ledger.idle(6);
        assert_eq!(offsets(&mut ledger, 0).len(), left);
    }
}

#[test]
fn records_are_compacted_between_their_least_and_their_longest_lag() {
    let lags = [("min.compaction.lag.ms", "40000"), ("max.compaction.lag.ms", "50000")];
    for (segment_ms, seconds) in [("2000", 35), ("900000", 45)] {
        let mut ledger = Ledger::new(1, &[EAGER[0], ("segment.ms", segment_ms), lags[0], lags[1]]);
        write_keys(&mut ledger, 0, [1, 1]);
        ledger.idle(seconds);
        assert_eq!(offsets(&mut ledger, 0), [0, 1]);
        ledger.idle(12);
        assert_eq!(offsets(&mut ledger, 0), [1]);
    }
}

#[test]
fn keys_far_beyond_the_memory_are_sorted_on_disk() {
    let mut ledger = Ledger::new(1, EAGER);
    let mut random = SmallRng::seed_from_u64(seed());
    for batch in 0..40 {
        write_keys(&mut ledger, 0, batch * 250..(batch + 1) * 250);
        write_keys(&mut ledger, 0, (0..200).map(|_| random.random_range(0..10_000)));
    }
    ledger.idle(10);
    assert_eq!(offsets(&mut ledger, 0).len(), 10_000);
    ledger.check();
    let wrote =
        |name: &str| ledger.world.state().disk.history.iter().any(|(_, it)| it.ends_with(name));
    assert!(wrote("0.scratch") && wrote("1.scratch") && ledger.files("scratch").is_empty());

    let packs = ledger.files("pack");
    write_keys(&mut ledger, 0, [9999]);
    ledger.idle(10);
    let kept = ledger.files("pack").into_iter().filter(|pack| packs.contains(pack)).count();
    assert!(kept + 3 >= packs.len() && kept > 10, "{kept} of {} packs were kept", packs.len());
}

#[test]
fn a_batch_that_would_swell_stays_whole_and_no_deleted_key_comes_back() {
    let mut ledger = Ledger::on(
        new_world(1),
        Limits::new(64 * MIB, 1024),
        1,
        &[EAGER, &[("max.message.bytes", "2000000")]].concat(),
    );
    // Each value repeats the last from farther back than compaction's zstd window reaches.
    let (mut random, mut value) = (SmallRng::seed_from_u64(1), vec![0; 1200 * KIB]);
    random.fill(&mut value[..50 * KIB]);
    ledger.codec = Codec::Zstd;
    ledger.write(
        0,
        (0..8).map(|key| Record { value: Some(value.clone()), ..ledger.record(key, 0) }).collect(),
    );
    delete_key(&mut ledger, 3);
    ledger.idle(100);
    assert!(!ledger.files("pack").is_empty());
    assert_eq!(offsets(&mut ledger, 0).len(), 9);
    ledger.check();
}

#[test]
fn damage_stops_compaction_and_removes_nothing() {
    let mut ledger = Ledger::new(1, EAGER);
    write_keys(&mut ledger, 0, [1, 2]);
    write_keys(&mut ledger, 0, [1, 2]);
    assert!(ledger.broker.idle(std::time::Duration::from_millis(1500)));
    ledger.restart(Crash::Kill);
    let segment = ledger.files("segment").remove(0);
    ledger.world.state().disk.edit(&segment, |bytes| bytes[120] ^= 1);
    ledger.idle(20);
    assert!(ledger.files("segment").contains(&segment) && ledger.files("pack").is_empty());
    ledger.world.state().disk.edit(&segment, |bytes| bytes[120] ^= 1);
    ledger.idle(300);
    assert_eq!(offsets(&mut ledger, 0), [2, 3]);
}

#[test]
fn any_mix_of_writes_deletions_and_crashes_keeps_the_last_values() {
    let both = [&[("cleanup.policy", "compact,delete"), ("retention.bytes", "9000")], &EAGER[1..]]
        .concat();
    for seed in (0..12).map(|run| seed() * 100 + run) {
        let settings = if seed % 3 == 0 { EAGER } else { &both };
        let mut ledger = Ledger::on(new_world(seed), tiny_limits(), 3, settings);
        let mut random = SmallRng::seed_from_u64(seed);
        for _ in 0..300 {
            let partition = random.random_range(0..3);
            match random.random_range(0..100) {
                0..3 => ledger.restart([Crash::Kill, Crash::PowerCut][random.random_range(0..2)]),
                3..6 => {
                    let end = ledger.span(partition).1;
                    ledger.trim(partition, random.random_range(0..=end));
                }
                6..12 => ledger.check(),
                12..22 => _ = ledger.idle(random.random_range(1..20)),
                22..35 => _ = delete_key(&mut ledger, random.random_range(0..300)),
                _ => {
                    ledger.codec = Codec::ALL[random.random_range(0..Codec::ALL.len())];
                    let keys = (0..random.random_range(1..60)).map(|_| random.random_range(0..300));
                    write_keys(&mut ledger, partition, keys.collect::<Vec<_>>());
                }
            }
        }
        ledger.check();
    }
}

#[test]
fn compaction_survives_a_power_cut_at_every_step() {
    let prepare = |world: World| {
        let mut ledger = Ledger::on(world, tiny_limits(), 2, EAGER);
        write_keys(&mut ledger, 0, (0..150).chain(0..50));
        write_keys(&mut ledger, 1, [1, 1]);
        delete_key(&mut ledger, 7);
        ledger
    };
    let work = |ledger: &mut Ledger| {
        ledger.idle(5)?;
        write_keys(ledger, 0, 100..120)?;
        ledger.idle(70)
    };
    let settle = |ledger: &mut Ledger| {
        ledger.idle(80);
        assert_eq!([0, 1].map(|it| offsets(ledger, it).len()), [149, 1]);
        assert!(matches!(
            ["segment", "pack", "scratch"].map(|it| ledger.files(it).len()),
            [0 | 1, 2, 0]
        ));
    };
    assert!(Ledger::crash_at_every_step(prepare, work, settle) > 150);
}
