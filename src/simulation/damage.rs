//! Damage is reported and never served, derived files are rebuilt, and failed I/O is not believed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::broker::{Broker, layout, new_world, tiny_limits};
use super::client::{Client, STORAGE_ERROR};
use super::logged::take_log;
use crate::base::limits::{BLOCK_BYTES, Limits};
use crate::base::units::MIB;
use crate::format::mirrored::METADATA_FILES;
use crate::io::sim::{Crash, World};
use crate::storage::recovery::{Finding, RecoveryError};

const RECORDS: i64 = 400;

fn value(number: i64, bytes: usize) -> Vec<u8> {
    format!("<{number:05}>").bytes().cycle().take(bytes).collect()
}

/// No checkpoint comes unless the test waits for one.
fn limits() -> Limits {
    Limits { journal_bytes: 4 * MIB, ..tiny_limits() }
}

/// A running broker with `records` values of `bytes` in topic `t`.
fn loaded(records: i64, bytes: usize) -> (World, Broker) {
    let world = new_world(1);
    let (mut broker, client) =
        (Broker::start(&world, 1, limits()).unwrap(), Client::connect(&world));
    assert_eq!(client.create(&mut broker, "t", 1, &[("segment.bytes", "100000")]), Some(0));
    for number in 0..records {
        assert_eq!(client.produce(&mut broker, "t", &value(number, bytes)), Ok(number));
    }
    (world, broker)
}

fn stopped() -> World {
    let (world, mut broker) = loaded(RECORDS, 700);
    assert!(broker.stop());
    world
}

fn restart(world: &World) -> Result<(Broker, Client), RecoveryError> {
    world.crash(Crash::PowerCut);
    Ok((Broker::start(world, 2, limits())?, Client::connect(world)))
}

fn file(world: &World, name: &str) -> PathBuf {
    world.state().disk.files().into_iter().find(|path| path.ends_with(name)).unwrap()
}

/// Flips a bit in the value of record `number`, and returns where.
fn corrupt(world: &World, name: &str, number: i64) -> u64 {
    let (path, mut at) = (file(world, name), 0);
    world.state().disk.edit(&path, |bytes| {
        at = bytes.windows(14).position(|window| window == value(number, 14)).unwrap();
        bytes[at] ^= 1;
    });
    at as u64
}

fn contents(world: &World, path: &Path) -> Vec<u8> {
    let mut contents = Vec::new();
    world.state().disk.edit(path, |bytes| contents.clone_from(bytes));
    contents
}

/// How many records can be read from the start, all of them right, and the error that follows.
fn readable(broker: &mut Broker, client: &Client) -> (i64, i16) {
    let all = client.read_all(broker, "t", 0).unwrap();
    assert!(all.records.iter().all(|(offset, bytes)| *bytes == value(*offset, bytes.len())));
    (all.records.len() as i64, all.error)
}

#[test]
fn lost_indexes_and_checkpoints_are_rebuilt_from_the_segments() {
    for lost in [
        &["0-0.batches"][..],
        &["0.checkpoint"],
        &["1.checkpoint"],
        &["0-0.batches", "0.checkpoint", "1.checkpoint"],
    ] {
        let world = stopped();
        for name in lost {
            let path = file(&world, name);
            world.state().disk.delete(&path);
        }
        let (mut broker, client) = restart(&world).unwrap();
        assert_eq!(broker.findings, []);
        assert_eq!(readable(&mut broker, &client), (RECORDS, 0), "{lost:?}");
        assert_eq!(client.produce(&mut broker, "t", b"more"), Ok(RECORDS));
    }
}

#[test]
fn a_damaged_index_gives_an_error_until_the_next_start_rebuilds_it() {
    let world = stopped();
    let path = file(&world, "0-0.batches");
    world.state().disk.edit(&path, |bytes| bytes[600] ^= 1);
    let (mut broker, client) = restart(&world).unwrap();
    assert_eq!(readable(&mut broker, &client), (15, STORAGE_ERROR));
    assert!(broker.stop());
    let (mut broker, client) = restart(&world).unwrap();
    assert_eq!(readable(&mut broker, &client), (RECORDS, 0));
}

#[test]
fn a_damaged_old_record_is_not_served_and_its_neighbours_are() {
    let world = stopped();
    corrupt(&world, "0000000000.segment", 50);
    let (mut broker, client) = restart(&world).unwrap();
    assert_eq!(readable(&mut broker, &client), (50, STORAGE_ERROR));
    assert_eq!(client.fetch(&mut broker, "t", 0, 51).unwrap().records[0], (51, value(51, 700)));
    assert_eq!(client.produce(&mut broker, "t", b"more"), Ok(RECORDS));
}

#[test]
fn damage_before_a_later_commit_is_reported_at_every_start_and_nothing_is_cut() {
    let (world, _broker) = loaded(5, 10_000);
    let at = corrupt(&world, "0000000000.segment", 2);
    let segment = file(&world, "0000000000.segment");
    let before = contents(&world, &segment);
    for _ in 0..2 {
        let (mut broker, client) = restart(&world).unwrap();
        let [Finding::Damaged { path, at: frame, .. }] = &broker.findings[..] else {
            panic!("{:?}", broker.findings)
        };
        assert!(*path == segment && (at - 100..at).contains(frame));
        assert_eq!(readable(&mut broker, &client).0, 2);
        assert_eq!(client.fetch(&mut broker, "t", 0, 4).unwrap().error, STORAGE_ERROR);
        assert_eq!(client.produce(&mut broker, "t", b"more"), Err(STORAGE_ERROR));
        assert_eq!(
            client
                .create(&mut broker, "other", 1, &[])
                .map(|_| client.produce(&mut broker, "other", b"x").is_ok()),
            Some(true)
        );
        assert!(contents(&world, &segment) == before);
    }
}

#[test]
fn damage_to_the_last_commit_passes_for_a_torn_tail_only_until_a_pause() {
    for (pause, expected) in
        [(Duration::ZERO, (4, 0)), (Duration::from_secs(2), (4, STORAGE_ERROR))]
    {
        let (world, mut broker) = loaded(5, 10_000);
        broker.idle(pause);
        corrupt(&world, "0000000000.segment", 4);
        let (mut broker, client) = restart(&world).unwrap();
        assert_eq!(readable(&mut broker, &client), expected);
    }
}

#[test]
fn a_torn_tail_is_logged_unless_it_is_all_zeros() {
    for (torn, expected) in [(0, 0), (7, 1)] {
        let world = stopped();
        let path = file(&world, "0000000003.segment");
        world.state().disk.edit(&path, |bytes| {
            bytes.extend([torn; 100]);
            bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES, 0);
        });
        take_log();
        let (broker, _) = restart(&world).unwrap();
        let (log, line) = (take_log(), format!("torn tail of 100 bytes from {}", path.display()));
        let counts = [log.matches("torn tail").count(), log.matches(&line).count()];
        assert_eq!(counts, [expected; 2], "{log}");
        assert_eq!(broker.findings, []);
    }
}

#[test]
fn a_missing_segment_is_named() {
    let world = stopped();
    let path = file(&world, "0000000001.segment");
    world.state().disk.delete(&path);
    let (mut broker, client) = restart(&world).unwrap();
    assert_eq!(broker.findings, [Finding::MissingSegment { topic: "t".into(), path }]);
    assert_eq!(readable(&mut broker, &client).1, STORAGE_ERROR);
    assert_eq!(client.fetch(&mut broker, "t", 0, RECORDS - 1).unwrap().records.len(), 1);
}

#[test]
fn a_log_whose_end_is_gone_takes_no_writes() {
    type Corruption = fn(&World, PathBuf);
    let harms: [Corruption; 3] = [
        |world, last| world.state().disk.delete(&last),
        |world, last| world.state().disk.delete(last.parent().unwrap()),
        |world, last| world.state().disk.edit(&last, |bytes| bytes.truncate(BLOCK_BYTES)),
    ];
    for harm in harms {
        let world = stopped();
        harm(&world, file(&world, "0000000003.segment"));
        let (mut broker, client) = restart(&world).unwrap();
        let found = &broker.findings[..];
        assert!(matches!(found, [Finding::Damaged { .. } | Finding::Unusable { .. }]), "{found:?}");
        assert_eq!(client.produce(&mut broker, "t", b"more"), Err(STORAGE_ERROR));
    }
}

#[test]
fn a_damaged_or_missing_journal_keeps_the_broker_from_starting() {
    let (world, _broker) = loaded(5, 100);
    let at = corrupt(&world, "0.journal", 2);
    let Err(RecoveryError::Damaged { path, at: round, .. }) = restart(&world) else {
        panic!("it started")
    };
    assert_eq!((&path, round), (&layout().journal(0), at - at % BLOCK_BYTES as u64));
    world.state().disk.delete(&path);
    assert!(matches!(restart(&world), Err(RecoveryError::Missing(missing)) if missing == path));
}

#[test]
fn damaged_or_missing_metadata_deletes_nothing() {
    let world = stopped();
    let logs = |world: &World| {
        world
            .state()
            .disk
            .files()
            .into_iter()
            .filter(|path| path.starts_with(layout().logs()))
            .collect::<Vec<_>>()
    };
    let before = logs(&world);
    let both = || METADATA_FILES.map(|name| layout().root().join(name));
    let flip = |at: usize| {
        both().iter().for_each(|path| world.state().disk.edit(path, |bytes| bytes[at] ^= 1))
    };
    flip(BLOCK_BYTES + 20);
    assert!(matches!(restart(&world).unwrap().0.findings[..], [Finding::Orphan(_)]));
    flip(20);
    assert!(matches!(restart(&world), Err(RecoveryError::Damaged { at: 0, .. })));
    both().iter().for_each(|path| world.state().disk.delete(path));
    assert!(matches!(restart(&world), Err(RecoveryError::Missing(_))));
    assert_eq!(logs(&world), before);
}

#[test]
fn a_file_of_a_newer_format_is_refused_by_name() {
    for name in ["metadata", "0.journal", "1.checkpoint", "0000000003.segment"] {
        let world = stopped();
        let path = file(&world, name);
        world.state().disk.edit(&path, |bytes| (bytes[4], bytes[12]) = (9, !bytes[12]));
        let message = restart(&world).err().expect(name).to_string();
        assert!(message.contains(name) && message.contains("format version 9"), "{message}");
    }
}

#[test]
fn after_one_failed_write_or_sync_a_log_takes_nothing_more_and_loses_nothing() {
    for (verb, extension, bytes) in [
        ("sync", "journal", 100),
        ("write", "journal", 100),
        ("sync", "segment", 10_000),
        ("write", "segment", 10_000),
    ] {
        let (world, mut broker) = loaded(3, 100);
        let (client, mut has_failed) = (Client::connect(&world), false);
        assert_eq!(client.create(&mut broker, "other", 1, &[]), Some(0));
        world.state().disk.failing = Some(Box::new(move |doing, path| {
            doing == verb
                && path.extension().is_some_and(|it| it == extension)
                && !std::mem::replace(&mut has_failed, true)
        }));
        assert_eq!(client.produce(&mut broker, "t", &value(3, bytes)), Err(STORAGE_ERROR));
        assert_eq!(client.produce(&mut broker, "t", &value(4, bytes)), Err(STORAGE_ERROR));
        // More than the journal holds, which has the only copy of the first records.
        for number in 0..1200 {
            assert_eq!(
                client.produce(&mut broker, "other", b"x"),
                Ok(number),
                "{verb} {extension}"
            );
        }
        assert!(broker.stop());
        let (mut broker, client) = restart(&world).unwrap();
        assert!(matches!(readable(&mut broker, &client), (3 | 4, 0)));
        assert_eq!(client.read_all(&mut broker, "other", 0).unwrap().end, 1200);
        assert!(client.produce(&mut broker, "t", b"more").is_ok());
    }
}

#[test]
fn records_that_only_the_journal_has_are_kept_while_their_directory_is_missing() {
    let (world, _broker) = loaded(5, 100);
    let directory = file(&world, "0.checkpoint").parent().unwrap().to_path_buf();
    let before = contents(&world, &layout().journal(0));
    world.state().disk.delete(&directory);
    assert!(
        matches!(restart(&world), Err(RecoveryError::Missing(missing)) if missing == directory)
    );
    assert!(contents(&world, &layout().journal(0)) == before);
}

#[test]
fn a_log_that_cannot_be_read_is_out_of_use_and_unharmed() {
    let world = stopped();
    world.state().disk.failing =
        Some(Box::new(|verb, path| verb == "read" && path.starts_with(layout().logs())));
    let (mut broker, client) = restart(&world).unwrap();
    assert!(matches!(broker.findings[..], [Finding::Unreadable { .. }]));
    assert_eq!(readable(&mut broker, &client), (0, STORAGE_ERROR));
    assert!(broker.stop());
    world.state().disk.failing = None;
    let (mut broker, client) = restart(&world).unwrap();
    assert_eq!(readable(&mut broker, &client), (RECORDS, 0));
}
