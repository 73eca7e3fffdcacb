//! A history of any length costs the same to keep, to add to and to start with, and all of it can be read.

use super::backup::lose_the_disk;
use super::*;
use crate::simulation::broker::{Broker, beside, restore_as};
use crate::simulation::client::Client;

/// Each batch of [`add_objects`] fills one.
const TINY_SEGMENTS: (&str, &str) = ("segment.bytes", "8192");
const ONE_LOG: (&str, &str) = ("partition.groups", "1");

fn history(partitions: i32) -> Ledger {
    tiered(partitions, &[TINY_SEGMENTS, NOTHING_LOCAL, ONE_LOG, ("retention.ms", "-1")])
}

/// About so many. The first partition is in all, and each further one in half as many as the one before.
fn add_objects(ledger: &mut Ledger, count: u32) {
    for turn in 1..=count {
        let partitions = ledger.partitions().take(1 + turn.trailing_zeros() as usize);
        partitions.rev().for_each(|it| _ = ledger.fill(it, 1, if it == 0 { 8200 } else { 10 }));
        if turn % 20 == 0 {
            ledger.idle(2);
        }
    }
    ledger.idle(40);
}

#[derive(Debug)]
struct Costs {
    manifest_bytes: usize,
    inventory_bytes: usize,
    /// For forty more objects, with the removal of their segments.
    upload_operations: u64,
    upload_requests: u64,
    /// Until the broker serves.
    start_operations: u64,
}

fn costs(ledger: &mut Ledger) -> Costs {
    let counts = |it: &Ledger| {
        let state = it.world.state();
        (state.disk_steps, state.bucket.requests - state.bucket.reads.len() as u64)
    };
    let before = counts(ledger);
    add_objects(ledger, 40);
    let after = counts(ledger);
    ledger.restart(Crash::Kill);
    let start_operations = counts(ledger).0 - after.0;
    ledger.idle(600);
    let (inventory, manifest) = (objects(ledger, "/manifest").remove(0), ledger.files("copy"));
    let state = ledger.world.state();
    Costs {
        manifest_bytes: manifest
            .iter()
            .filter(|it| it.ends_with("manifest.copy"))
            .map(|it| state.disk.used_bytes(it))
            .sum(),
        inventory_bytes: state.bucket.objects[&inventory].len(),
        upload_operations: after.0 - before.0,
        upload_requests: after.1 - before.1,
        start_operations,
    }
}

fn assert_flat(short: &Costs, long: &Costs) {
    let is_flat = long.manifest_bytes == short.manifest_bytes
        && long.inventory_bytes < short.inventory_bytes * 3 / 2
        && long.upload_operations < short.upload_operations * 3 / 2
        && long.upload_requests < short.upload_requests * 3 / 2
        && long.start_operations < short.start_operations * 3 / 2;
    assert!(is_flat, "{short:?} and {long:?}");
}

#[test]
fn a_long_history_costs_no_more_than_a_short_one_and_any_part_of_it_is_found() {
    let mut ledger = history(6);
    add_objects(&mut ledger, 32);
    let short = costs(&mut ledger);
    add_objects(&mut ledger, 600);
    assert_flat(&short, &costs(&mut ledger));
    assert!(objects(&ledger, ".object").len() > 700);
    for partition in ledger.partitions() {
        let records = ledger.read(partition);
        for (offset, record) in records.chunk_by(|a, b| a.1.unix_ms == b.1.unix_ms).map(|it| &it[0])
        {
            assert_eq!(ledger.seek(partition, record.unix_ms), *offset);
        }
    }
    assert_no_orphans(&ledger);
    assert_eq!(lose_the_disk(&mut ledger).1, []);
    add_objects(&mut ledger, 20);
    ledger.check();
    assert_no_orphans(&ledger);
}

#[test]
#[ignore = "it takes some minutes"]
fn a_hundred_thousand_objects_cost_no_more_than_a_thousand() {
    let mut ledger = history(16);
    let [short, long] = [1000, 99_000].map(|count| {
        add_objects(&mut ledger, count);
        let costs = costs(&mut ledger);
        println!("{} objects: {costs:?}", objects(&ledger, ".object").len());
        costs
    });
    assert_flat(&short, &long);
}

#[test]
fn a_partition_that_keeps_its_records_keeps_only_the_objects_that_have_them() {
    let mut ledger = history(5);
    add_objects(&mut ledger, 160);
    for (partition, kept_objects) in [(0, 80), (1, 40), (2, 20), (3, 10), (4, 0)] {
        let end = ledger.span(partition).1;
        // In two steps, so that a chain is cut in the middle too.
        for before in [end / 3, end] {
            assert_eq!(ledger.trim(partition, before), Some(Ok(before)));
            ledger.idle(5);
            ledger.check();
        }
        assert_eq!(objects(&ledger, ".object").len(), kept_objects);
        assert_no_orphans(&ledger);
    }
}

#[test]
fn a_restore_leaves_out_only_the_objects_that_are_lost() {
    let mut ledger = history(1);
    add_objects(&mut ledger, 100);
    ledger.idle(900);
    let (keys, world) = (objects(&ledger, ".object"), beside(&ledger.world));
    // Most searches pass through the nodes of these.
    let lost = [0, 16, 17, 64];
    lost[1..].iter().for_each(|&it| _ = world.state().bucket.objects.remove(&keys[it]));
    world.state().bucket.objects.get_mut(&keys[0]).unwrap().truncate(9000);
    let losses = restore_as(&world, false).unwrap().losses;
    assert!(lost.iter().all(|&it| losses.iter().any(|loss| loss.key == keys[it])), "{losses:?}");
    assert!(losses.iter().any(|it| it.problem.contains("lacks offsets 16 to 17")), "{losses:?}");

    let mut broker = Broker::start(&world, 1, tiny_limits()).unwrap();
    let records = Client::connect(&world).read_all(&mut broker, TOPIC, 0).unwrap().records;
    assert!(records.iter().map(|it| it.0 as usize).eq((0..100).filter(|it| !lost.contains(it))));
    assert!(broker.idle(std::time::Duration::from_secs(60)));
    assert!(world.state().bucket.objects.contains_key(&keys[0]), "what is left of it is deleted");
}
