//! Old records go by size, by age and on request, a partition at a time, and their space follows.

use std::time::Duration;

use kafka_protocol::messages::DeleteTopicsRequest;

use super::broker::tiny_limits;
use super::ledger::{Ledger, OUT_OF_RANGE, Record, TOPIC};
use crate::base::units::KIB;
use crate::io::sim::{Crash, World};

const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "32768");

#[test]
fn retention_by_size_keeps_that_much_of_each_partition() {
    let mut ledger = Ledger::new(2, &[SMALL_SEGMENTS, ("retention.bytes", "50000")]);
    ledger.fill(1, 10, 1000);
    ledger.fill(0, 1000, 1000);
    ledger.idle(10);
    // A batch has 1,074 bytes.
    assert_eq!([ledger.span(0), ledger.span(1)], [(1000 - 47, 1000), (0, 10)]);
    assert!(ledger.disk_bytes() < 200 * KIB, "{}", ledger.disk_bytes());
    ledger.check();
    let fetched = ledger.client.fetch(&mut ledger.broker, TOPIC, 0, 952).unwrap();
    assert_eq!(fetched.error, OUT_OF_RANGE);
}

#[test]
fn retention_by_age_empties_a_partition_and_its_offsets_go_on() {
    let mut ledger = Ledger::new(2, &[("retention.ms", "60000")]);
    ledger.fill(0, 100, 1000);
    ledger.idle(30);
    ledger.fill(1, 100, 1000);
    ledger.idle(25);
    assert_eq!([ledger.span(0), ledger.span(1)], [(0, 100), (0, 100)]);
    ledger.idle(15);
    assert_eq!([ledger.span(0), ledger.span(1)], [(100, 100), (0, 100)]);
    ledger.idle(35);
    assert_eq!(ledger.span(1), (100, 100));
    assert!(ledger.disk_bytes() < 32 * KIB, "{}", ledger.disk_bytes());
    ledger.restart(Crash::PowerCut);
    ledger.fill(0, 1, 10);
    assert_eq!(ledger.span(0), (100, 101));
    ledger.check();
}

#[test]
fn a_segment_is_sealed_by_age_even_if_nothing_is_written() {
    let mut ledger = Ledger::new(1, &[("segment.ms", "20000")]);
    ledger.fill(0, 3, 10_000);
    ledger.idle(10);
    ledger.restart(Crash::Kill);
    ledger.idle(8);
    assert_eq!(ledger.files("segment").len(), 1);
    ledger.idle(4);
    assert_eq!(ledger.files("segment").len(), 2);
    ledger.idle(100);
    assert_eq!(ledger.files("segment").len(), 2, "an empty segment is not sealed");
}

#[test]
fn deleted_records_are_gone_for_every_kind_of_question() {
    let mut ledger = Ledger::new(1, &[]);
    let now_ms = ledger.world.unix_ms();
    for times in [[10, 900, 30], [40, 50, 20], [70, 60, 5]] {
        let records = times.map(|ms| Record { unix_ms: now_ms + ms, ..ledger.record(0, 10) });
        ledger.write(0, records.into());
    }
    assert_eq!(ledger.seek(0, -3), 1);
    assert_eq!(ledger.trim(0, 2), Some(Ok(2)));
    assert_eq!([now_ms, now_ms + 65, now_ms + 71, -3].map(|it| ledger.seek(0, it)), [2, 6, -1, 6]);
    assert_eq!(ledger.trim(0, 1), Some(Ok(2)));
    assert_eq!([10, -2].map(|before| ledger.trim(0, before)), [Some(Err(OUT_OF_RANGE)); 2]);
    ledger.check();
    assert_eq!(ledger.trim(0, -1), Some(Ok(9)));
    ledger.restart(Crash::PowerCut);
    assert_eq!((ledger.span(0), ledger.seek(0, -3)), ((9, 9), -1));
}

#[test]
fn a_slow_partition_does_not_pin_its_neighbours_space() {
    let mut ledger = Ledger::new(2, &[SMALL_SEGMENTS, ("retention.bytes", "100000")]);
    for _ in 0..40 {
        ledger.fill(1, 3, 100);
        ledger.fill(0, 20, 5000);
        ledger.idle(3);
        assert!(ledger.disk_bytes() < 400 * KIB, "{}", ledger.disk_bytes());
    }
    assert!((1..=8).contains(&ledger.files("pack").len()), "{:?}", ledger.files("pack"));
    assert_eq!(ledger.span(1), (0, 120));
    ledger.check();
    let last = ledger.read(1).remove(60).1;
    assert_eq!(ledger.seek(1, last.unix_ms), 60);

    assert_eq!([0, 1].map(|it| ledger.trim(it, -1)), [Some(Ok(800)), Some(Ok(120))]);
    ledger.idle(3);
    assert_eq!(ledger.files("pack").len(), 0);
}

#[test]
fn index_files_go_with_their_batches_and_are_rebuilt_from_what_is_left() {
    let mut ledger = Ledger::new(2, &[SMALL_SEGMENTS]);
    ledger.fill(1, 5, 10);
    ledger.fill(0, 8000, 10);
    ledger.idle(2);
    let before = ledger.files("batches").len();
    assert_eq!(ledger.trim(0, 6000), Some(Ok(6000)));
    ledger.idle(5);
    assert!(ledger.files("batches").len() <= before / 2);
    for extensions in [&["batches"][..], &["checkpoint"], &["batches", "offsets", "checkpoint"]] {
        ledger.idle(40);
        for path in extensions.iter().flat_map(|it| ledger.files(it)).collect::<Vec<_>>() {
            ledger.world.state().disk.delete(&path);
        }
        ledger.restart(Crash::Kill);
        ledger.fill(0, 130, 10);
        ledger.check();
        assert_eq!([ledger.span(0).0, ledger.span(1).0], [6000, 0]);
    }
}

#[test]
fn a_manifest_that_cannot_be_saved_removes_nothing() {
    let mut ledger = Ledger::new(1, &[SMALL_SEGMENTS]);
    ledger.fill(0, 20, 10_000);
    ledger.idle(2);
    ledger.world.state().disk.failing = Some(Box::new(|verb, _| verb == "rename"));
    assert_eq!(ledger.trim(0, 15), Some(Err(super::client::STORAGE_ERROR)));
    ledger.idle(20);
    assert_eq!(ledger.read(0).len(), 20);
    ledger.world.state().disk.failing = None;
    assert_eq!(ledger.trim(0, 15), Some(Ok(15)));
}

#[test]
fn a_removal_that_fails_is_tried_again() {
    let mut ledger = Ledger::new(1, &[SMALL_SEGMENTS]);
    ledger.fill(0, 200, 10_000);
    ledger.world.state().disk.failing = Some(Box::new(|verb, _| verb == "list"));
    assert_eq!(ledger.trim(0, -1), Some(Ok(200)));
    ledger.idle(20);
    assert!(ledger.files("segment").len() > 50);
    ledger.world.state().disk.failing = None;
    ledger.idle(6);
    assert_eq!(ledger.files("segment").len(), 1);
}

fn pinned(world: World) -> Ledger {
    let mut ledger =
        Ledger::on(world, tiny_limits(), 2, &[SMALL_SEGMENTS, ("retention.ms", "90000")]);
    for _ in 0..4 {
        ledger.fill(1, 2, 100);
        ledger.fill(0, 4, 9000);
    }
    ledger
}

#[test]
fn deleting_and_reclaiming_survive_a_power_cut_at_every_step() {
    let work = |ledger: &mut Ledger| {
        for before in [14, 26] {
            ledger.trim(0, before)?.unwrap();
            ledger.idle(3)?;
            assert!(!ledger.files("pack").is_empty());
            ledger.fill(1, 8, 100)?;
            ledger.fill(0, 12, 9000)?;
        }
        ledger.idle(110)
    };
    let settle = |ledger: &mut Ledger| {
        ledger.fill(1, 1, 100);
        ledger.idle(130);
        assert!(ledger.disk_bytes() < 32 * KIB, "{:?}", ledger.world.state().disk.files());
    };
    assert!(Ledger::crash_at_every_step(pinned, work, settle) > 200);
}

#[test]
fn a_topic_can_be_deleted_or_the_broker_stopped_in_the_middle_of_any_job() {
    for step in 0..80 {
        let mut ledger = pinned(super::broker::new_world(step));
        ledger.idle(2);
        ledger.trim(0, 14);
        let until = ledger.world.state().disk_steps + step;
        let timeout = ledger.world.state().now + Duration::from_secs(3);
        let is_there =
            |world: &World| world.state().disk_steps >= until || world.state().now >= timeout;
        assert!(ledger.broker.run_until(|broker| is_there(&broker.world)));
        if step % 2 == 0 {
            assert!(ledger.broker.stop());
            continue;
        }
        ledger.client.send_delete(TOPIC);
        let response = ledger.client.reply::<DeleteTopicsRequest>(&mut ledger.broker).unwrap();
        assert_eq!(response.responses[0].error_code, 0);
        ledger.idle(10);
        assert_eq!((ledger.disk_bytes(), ledger.world.state().disk.open_files()), (0, 1));
    }
}

#[test]
fn a_reader_is_not_disturbed_when_its_records_move() {
    for seed in 0..20 {
        let mut ledger = pinned(super::broker::new_world(seed));
        ledger.idle(2);
        ledger.restart(Crash::Kill);
        ledger.trim(0, 14);
        while ledger.files("segment").len() > 2 {
            assert_eq!(ledger.read(1).len(), 8);
        }
    }
}
