//! A full disk stops the writes and nothing else, and they resume by themselves.

use std::path::PathBuf;
use std::time::Duration;

use kafka_protocol::messages::{DeleteTopicsRequest, ProduceRequest};

use super::broker::{new_world, tiny_limits};
use super::client::{Client, STORAGE_ERROR, produce_request, produced};
use super::ledger::{Ledger, Settings, TOPIC};
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};
use crate::format::batch::Sequence;
use crate::io::sim::Crash;

const RESERVE_BYTES: usize = 256 * KIB;

fn nearly_full(partitions: i32, settings: Settings) -> Ledger {
    let limits = Limits { disk_reserve_bytes: RESERVE_BYTES as u64, ..tiny_limits() };
    let world = new_world(1);
    world.state().disk.capacity_bytes = Some(MIB);
    Ledger::on(world, limits, partitions, settings)
}

/// A topic that has been written until it was refused.
fn filled(settings: Settings, value_bytes: usize) -> Ledger {
    let mut ledger = nearly_full(1, settings);
    let mut results =
        std::iter::repeat_with(|| ledger.try_write(0, vec![ledger.record(0, value_bytes)]));
    assert_eq!(results.find_map(|result| result.unwrap().err()), Some(STORAGE_ERROR));
    let free_bytes = MIB - ledger.world.state().disk.used_bytes("/".as_ref());
    assert!(free_bytes.abs_diff(RESERVE_BYTES) < RESERVE_BYTES / 2, "{free_bytes} bytes are free");
    ledger
}

#[test]
fn below_the_reserve_produces_are_refused_until_records_are_deleted() {
    for value_bytes in [1000, 20_000] {
        let mut ledger = filled(&[("segment.bytes", "65536")], value_bytes);
        ledger.check();
        ledger.restart(Crash::PowerCut);
        ledger.check();
        ledger.trim(0, -1).unwrap().unwrap();
        ledger.idle(3);
        ledger.fill(0, 20, value_bytes);
        ledger.check();
    }
}

#[test]
fn retention_and_compaction_make_room_by_themselves() {
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "10000")];
    for settings in [&[("retention.ms", "10000")][..], &compacted] {
        let mut ledger = filled(settings, 20_000);
        ledger.idle(20);
        ledger.fill(0, 20, 20_000);
        ledger.check();
    }
}

#[test]
fn deleting_a_topic_makes_room() {
    let Ledger { mut broker, client, .. } = filled(&[], 20_000);
    client.send_delete(TOPIC);
    assert_eq!(
        client.reply::<DeleteTopicsRequest>(&mut broker).unwrap().responses[0].error_code,
        0
    );
    broker.idle(Duration::from_millis(200));
    assert_eq!(client.create(&mut broker, "new", 1, &[]), Some(0));
    assert_eq!(client.produce(&mut broker, "new", b"x"), Ok(0));
}

#[test]
fn a_disk_that_another_program_fills_holds_up_writes_and_loses_none() {
    for value_bytes in [1000, 20_000] {
        let mut ledger = Ledger::new(1, &[]);
        let (world, writer) = (ledger.world.clone(), Client::connect(&ledger.world));
        assert_eq!(writer.create(&mut ledger.broker, "other", 1, &[]), Some(0));
        ledger.fill(0, 5, value_bytes);
        world.state().disk.capacity_bytes = Some(0);
        writer.send(&produce_request("other", 0, -1, &[vec![1; value_bytes]], None));
        ledger.idle(5);
        assert_eq!(ledger.try_write(0, vec![ledger.record(0, 10)]), Some(Err(STORAGE_ERROR)));
        assert_eq!(ledger.client.create(&mut ledger.broker, "third", 1, &[]), Some(STORAGE_ERROR));
        ledger.check();

        world.state().disk.capacity_bytes = None;
        assert_eq!(produced(&writer.reply::<ProduceRequest>(&mut ledger.broker).unwrap()), Ok(0));
        ledger.idle(1);
        ledger.fill(0, 5, value_bytes);
        assert_eq!(ledger.client.create(&mut ledger.broker, "third", 1, &[]), Some(0));
        ledger.restart(Crash::PowerCut);
        ledger.check();
        assert_eq!(
            ledger.client.read_all(&mut ledger.broker, "other", 0).unwrap().records.len(),
            1
        );
    }
}

#[test]
fn files_that_are_overwritten_wait_for_space_on_a_disk_that_copies_on_write() {
    for name in ["0.journal", "0.checkpoint", "1.checkpoint"] {
        let mut ledger = Ledger::new(1, &[]);
        let (world, writer) = (ledger.world.clone(), Client::connect(&ledger.world));
        assert_eq!(writer.create(&mut ledger.broker, "other", 1, &[]), Some(0));
        // Each round of this loop ends with a checkpoint, which writes the next of its two files.
        for offset in 0..3 {
            world.state().disk.history.clear();
            world.state().disk.full_for = Some(Box::new(move |_, path| path.ends_with(name)));
            writer.send(&produce_request("other", 0, -1, &[vec![1; 1000]], None));
            ledger.idle(3);
            let was_written =
                |(verb, path): &(&str, PathBuf)| *verb == "write" && path.ends_with(name);
            if world.state().disk.history.iter().any(was_written) {
                assert_eq!(
                    ledger.try_write(0, vec![ledger.record(0, 10)]),
                    Some(Err(STORAGE_ERROR))
                );
            }
            world.state().disk.full_for = None;
            let reply = writer.reply::<ProduceRequest>(&mut ledger.broker).unwrap();
            assert_eq!(produced(&reply), Ok(offset), "{name}");
            ledger.idle(3);
        }
        ledger.fill(0, 100, 1000);
        assert!(ledger.broker.is_healthy(), "{name}");
        ledger.restart(Crash::PowerCut);
        ledger.check();
        let other = ledger.client.read_all(&mut ledger.broker, "other", 0).unwrap();
        assert_eq!(other.records.len(), 3);
    }
}

#[test]
fn a_change_to_the_metadata_that_runs_out_of_space_at_any_write_leaves_it_changeable() {
    for writes_that_fit in 0..3 {
        let mut ledger = Ledger::new(1, &[]);
        let mut writes = 0;
        ledger.world.state().disk.full_for = Some(Box::new(move |_, path| {
            let is_metadata = path.file_stem().is_some_and(|it| it == "metadata");
            writes += u32::from(is_metadata);
            is_metadata && (writes_that_fit + 1..writes_that_fit + 4).contains(&writes)
        }));
        let first = ledger.client.create(&mut ledger.broker, "first", 1, &[]);
        assert_eq!(first, Some(if writes_that_fit < 2 { STORAGE_ERROR } else { 0 }));
        ledger.world.state().disk.full_for = None;
        assert_eq!(ledger.client.create(&mut ledger.broker, "second", 1, &[]), Some(0));
        ledger.restart(Crash::PowerCut);
        assert_eq!(ledger.broker.findings, []);
        assert_eq!(ledger.client.produce(&mut ledger.broker, "second", b"x"), Ok(0));
    }
}

#[test]
fn a_stop_does_not_wait_for_a_journal_that_has_no_space() {
    let mut ledger = Ledger::new(1, &[]);
    ledger.fill(0, 5, 1000);
    ledger.world.state().disk.copies_on_write = true;
    ledger.world.state().disk.capacity_bytes = Some(0);
    ledger.idle(3);
    assert!(ledger.broker.stop() && !ledger.broker.is_healthy());
    ledger.world.state().disk.capacity_bytes = None;
    ledger.restart(Crash::PowerCut);
    ledger.check();
}

#[test]
fn a_reclaim_that_is_too_large_for_the_reserve_goes_in_steps() {
    let mut ledger = nearly_full(2, &[("segment.bytes", "65536")]);
    while ledger.try_write(1, vec![ledger.record(0, 8000)]).unwrap().is_ok()
        && ledger.try_write(0, vec![ledger.record(0, 20_000)]).unwrap().is_ok()
    {}
    ledger.trim(0, -1).unwrap().unwrap();
    ledger.idle(10);
    ledger.fill(0, 15, 20_000);
    ledger.check();
}

#[test]
fn a_batch_does_not_overtake_one_that_was_refused_for_lack_of_room() {
    let mut ledger = filled(&[], 20_000);
    let send = |ledger: &mut Ledger, base_sequence| {
        let sequence = Sequence { producer_id: 7, producer_epoch: 0, base_sequence };
        let request = produce_request(TOPIC, 0, -1, &[vec![1]], Some(sequence));
        produced(&ledger.client.call(&mut ledger.broker, &request).unwrap()).map(drop)
    };
    assert_eq!(send(&mut ledger, 5), Err(STORAGE_ERROR));
    ledger.world.state().disk.capacity_bytes = None;
    ledger.idle(1);
    assert_eq!([6, 5, 6].map(|it| send(&mut ledger, it)), [Err(45), Ok(()), Ok(())]);
}
