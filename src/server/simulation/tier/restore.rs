//! The bucket alone brings back what was uploaded, and has one owner.

use super::*;
use crate::io::Blocking;
use crate::log::recovery::RecoveryError;
use crate::server::restore::restore;
use crate::server::simulation::broker::{Broker, TIER_URL, layout};
use crate::shard::simulation::at_every_step;

/// A new machine, with a copy of the bucket.
fn beside(other: &World) -> World {
    let world = new_world(2);
    let (bucket, now) = {
        let state = other.state();
        (state.bucket.clone(), state.now)
    };
    world.state().bucket = bucket;
    world.state().now = now;
    world
}

fn run(world: &World) -> Result<(), RecoveryError> {
    restore(&Blocking::new(&mut world.solo_driver()), &layout(), TIER_URL, tiny_limits())
}

fn lose_the_disk(ledger: &mut Ledger) {
    let world = beside(&ledger.world);
    run(&world).unwrap();
    ledger.move_to(world);
}

#[test]
fn a_restore_brings_back_records_deletions_and_the_index_without_reading_records() {
    let mut ledger = remote();
    ledger.trim(1, 33);
    ledger.idle(3);
    ledger.world.state().bucket.reads.clear();
    lose_the_disk(&mut ledger);
    ledger.idle(30);
    let bytes: usize = ledger.world.state().bucket.reads.iter().map(|(_, bytes)| bytes).sum();
    assert!(bytes <= 4 * KIB * (objects(&ledger, ".object").len() + 3), "{bytes}");
    assert_eq!([ledger.span(0), ledger.span(1)], [(0, 100), (33, 100)]);
    assert!(reads(&mut ledger, |it| assert_eq!(it.page(key(70), 9).messages.len(), 2)).len() <= 3);
    ledger.fill(0, 100, 1000);
    ledger.idle(30);
    ledger.check();
    assert_no_orphans(&ledger);
}

#[test]
fn offsets_that_were_lost_are_indexed_anew_through_any_number_of_restores() {
    let (mut ledger, random) =
        (tiered(2, &[("segment.bytes", "8192")]), &mut SmallRng::seed_from_u64(seed()));
    for _ in 0..4 {
        // The index has the last segment's keys, and the bucket lacks that segment.
        for batch in 0..9 {
            write_shuffled(&mut ledger, batch % 2, 130, 50, random);
        }
        ledger.write(0, vec![ledger.record(1, 1); 9]);
        ledger.idle(20);
        let end = ledger.span(0).1;
        lose_the_disk(&mut ledger);
        assert!((end - 300..end).contains(&ledger.span(0).1));
        ledger.check();
        assert!(ledger.check_queries(50, 30, random) > 0);
    }
}

#[test]
fn a_power_cut_at_any_step_leaves_a_bucket_that_restores() {
    let attempt = |step| {
        let mut ledger = tiered(2, &[SMALL_SEGMENTS, NOTHING_LOCAL]);
        ledger.idle(2);
        (0..4).for_each(|turn| _ = ledger.fill(turn % 2, 3, 7000));
        let stop_at = ledger.world.state().disk_steps + step;
        ledger.world.state().stop_at = Some(stop_at);
        let work = |it: &mut Ledger| {
            it.idle(15)
                .and_then(|()| it.trim(0, 4))
                .and_then(|_| it.trim(1, 4))
                .and_then(|_| it.idle(3))
        };
        let was_over = work(&mut ledger).is_some() && !ledger.world.has_stopped();
        let has_first = ledger.files("segment").iter().any(|it| it.ends_with("0000000000.segment"));
        lose_the_disk(&mut ledger);
        ledger.check();
        assert!(has_first || ledger.span(0).1 >= 3, "a segment went before the bucket named it");
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 100);
}

#[test]
fn an_interrupted_restore_serves_nothing_and_can_be_run_again() {
    let source = std::cell::RefCell::new(remote());
    let first = source.borrow().world.clone();
    let attempt = |step| {
        let world = beside(&first);
        let stop_at = world.state().disk_steps + step;
        world.state().stop_at = Some(stop_at);
        let was_over = run(&world).is_ok();
        world.crash(Crash::PowerCut);
        let is_served = Broker::start(&world, 1, tiny_limits()).is_ok();
        world.crash(Crash::Kill);
        assert_eq!(run(&world).is_ok(), !is_served);
        let ledger = &mut source.borrow_mut();
        ledger.move_to(world);
        assert_eq!(ledger.span(1), (0, 100));
        ledger.check();
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 50);
}

#[test]
fn another_cluster_is_refused_and_a_broker_that_was_replaced_writes_no_more() {
    let mut ledger = remote();
    let world = beside(&ledger.world);
    let refusal = |world: &World| Broker::start(world, 1, tiny_limits()).err().unwrap().to_string();
    assert!(refusal(&world).contains("belongs to another cluster"));
    assert!(matches!(run(&ledger.world.clone()), Err(RecoveryError::NotEmpty(_))));
    run(&world).unwrap();

    let taken_over = world.state().bucket.clone();
    ledger.world.state().bucket = taken_over.clone();

    ledger.fill(0, 100, 1000);
    ledger.trim(1, 90);
    ledger.idle(100);
    assert!(ledger.world.state().bucket.objects == taken_over.objects);
    ledger.world.crash(Crash::Kill);
    assert!(refusal(&ledger.world).contains("has taken it over"));
}
