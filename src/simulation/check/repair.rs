//! What a repair promises beyond one damaged file, and what a check makes of a crash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::specimen::{ENTRIES, GROUP, SPECIMEN, read_store};
use super::{Image, damage, findings, repair, start, try_check};
use crate::base::ids::LogId;
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::check::{Grade, Loss, Mode};
use crate::format::batch::{BatchHeader, Sequence};
use crate::format::mirrored::{MANIFEST_FILES, METADATA_FILES};
use crate::format::segment::{Content, FRAME_HEADER_BYTES, Frame, SEGMENT_HEADER_BYTES};
use crate::io::sim::{Crash, Syncfs, World};
use crate::shard::simulation::{at_every_step, seed};
use crate::simulation::broker::{Broker, new_world, tiny_limits};
use crate::simulation::client::{produce_request, produced};
use crate::simulation::ledger::Ledger;
use crate::simulation::transactions::Harness;
use crate::simulation::workload::Workload;
use crate::storage::recovery::{Finding, RecoveryError};

/// Flips a bit in each batch of a first segment that `picks`. Returns the last one's bytes.
fn corrupt(image: &mut Image, path: &Path, picks: impl Fn(i64) -> bool) -> std::ops::Range<u64> {
    let log = LogId(path.iter().nth(1).unwrap().to_str().unwrap().parse().unwrap());
    let (bytes, mut at, mut last) = (image.file(path), SEGMENT_HEADER_BYTES, None);
    while let Some(frame) = Frame::parse(log, LogPosition(at as u64), &bytes[at..]) {
        let (end, header) =
            (at + frame.total_bytes(), BatchHeader::parse(&bytes[at + FRAME_HEADER_BYTES..]));
        if matches!(frame.content, Content::Batch { .. }) && picks(header.unwrap().base_offset) {
            bytes[end - 2] ^= 1;
            last = Some(at as u64..end as u64);
        }
        at = end;
    }
    last.unwrap()
}

fn first_segment(image: &Image, topic: &str) -> PathBuf {
    image.find(topic, "0000000000.segment").remove(0)
}

/// Three producers' transactions, interleaved. Returns the committed records by their offsets too.
fn interleaved() -> (Image, BTreeMap<i64, u32>) {
    let world = new_world(1);
    let mut harness = start(&world).unwrap();
    harness.make_coordinators();
    harness.create("t", 1, &[]);
    let mut writers = ["a", "b", "c"].map(|id| harness.init(id).unwrap());
    // A small letter writes, a capital commits, and a digit aborts. Each takes one offset.
    for (number, step) in (0..).zip("abc1aBbca3A2acbCcb1B3aA".bytes()) {
        match step {
            b'a'..=b'c' => {
                harness.write(&mut writers[usize::from(step - b'a')], ("t", 0, 0), number, 0)
            }
            b'A'..=b'C' => harness.end(&mut writers[usize::from(step - b'A')], true),
            _ => harness.end(&mut writers[usize::from(step - b'1')], false),
        };
    }
    let committed = harness.consume("t", 0, &[].into()).records;
    assert!(committed.keys().eq(&[1, 4, 8, 13, 14, 17, 21]) && harness.broker.stop());
    (Image::of(&world), committed)
}

#[test]
fn whichever_batches_are_lost_no_aborted_record_becomes_committed() {
    let (whole, committed) = interleaved();
    let spans = (0..23).flat_map(|first| [first..first + 1, first..first + 4]);
    for (lost, has_index) in spans.flat_map(|it| [(it.clone(), true), (it, false)]) {
        let mut image = whole.clone();
        corrupt(&mut image, &first_segment(&whole, "t"), |offset| lost.contains(&offset));
        if !has_index {
            whole.find("t", ".checkpoint").iter().for_each(|path| _ = image.files.remove(path));
        }
        let world = image.load(1);
        let found = repair(&world);
        let reading = start(&world).unwrap().consume("t", 0, &[].into());
        let context = format!("{lost:?}, {has_index}: {:?} after {found:#?}", reading.records);
        assert!(
            !reading.has_failed && reading.records.keys().all(|it| committed.contains_key(it)),
            "{context}"
        );
        // Without a checkpoint, what no later frame vouches for is a torn tail.
        if !has_index && lost.end >= 23 {
            continue;
        }
        let covers =
            |loss: &Loss, offset| (loss.first..=loss.last.unwrap_or(i64::MAX)).contains(offset);
        let is_given_up =
            |offset| found.iter().flat_map(|it| &it.losses).any(|it| covers(it, offset));
        for offset in committed.keys().filter(|it| !reading.records.contains_key(it)) {
            assert!(is_given_up(offset) && (lost.contains(offset) || !has_index), "{context}");
        }
        assert!(reading.is_stable, "{context}");
    }
}

#[test]
fn an_idempotent_producer_and_a_consumer_go_on_after_a_repair_has_given_up_the_last_batches() {
    let send = |harness: &mut Harness, base_sequence| {
        let sequence = Sequence { producer_id: 7, producer_epoch: 0, base_sequence };
        produced(
            &harness.call(&produce_request("t", 0, -1, &[vec![1; 9]], Some(sequence))).unwrap(),
        )
    };
    let world = new_world(1);
    let mut harness = start(&world).unwrap();
    harness.create("t", 1, &[]);
    assert!((0..5).all(|sequence| send(&mut harness, sequence).is_ok()) && harness.broker.stop());
    let mut image = Image::of(&world);
    let path = first_segment(&image, "t");
    corrupt(&mut image, &path, |offset| offset >= 3);
    let world = image.load(1);
    repair(&world);
    let mut harness = start(&world).unwrap();
    let offset = send(&mut harness, 5).unwrap();
    assert_eq!(send(&mut harness, 7), Err(45));
    let fetched = harness.client.fetch(&mut harness.broker, "t", 0, 3).unwrap();
    assert_eq!(fetched.records, [(offset, vec![1; 9])]);
}

#[test]
fn an_open_transaction_is_given_up_if_its_coordinator_has_lost_records() {
    let mut image = SPECIMEN.image.clone();
    let segments = image.find("#transactions", ".segment");
    let path = segments.into_iter().max_by_key(|it| image.files[it].len()).unwrap();
    corrupt(&mut image, &path, |offset| offset > 200);
    let world = image.load(1);
    let found = repair(&world);
    let open = found.iter().find(|it| it.topic.as_deref() == Some("atomic")).unwrap();
    assert!(matches!(
        open.losses[..],
        [Loss { first: 280, last: Some(280), producer: Some(_), .. }]
    ));
    let reading = start(&world).unwrap().consume("atomic", 0, &[].into());
    assert!(reading.is_stable && reading.records == SPECIMEN.readings[&("atomic", 0)].records);
}

#[test]
fn a_finding_has_just_the_bytes_and_the_offsets_of_the_damaged_batch() {
    let (mut image, path) = (SPECIMEN.image.clone(), first_segment(&SPECIMEN.image, "plain"));
    let bytes = corrupt(&mut image, &path, |offset| offset == 50);
    let world = image.load(1);
    let [finding] = &damage(&world)[..] else { panic!("{:#?}", damage(&world)) };
    assert_eq!((&finding.file, &finding.bytes, finding.grade), (&path, &Some(bytes), Grade::Lost));
    assert_eq!(finding.losses, [Loss { partition: 0, first: 50, last: Some(51), producer: None }]);
    repair(&world);
    let mut expected = SPECIMEN.readings[&("plain", 0)].records.clone();
    expected.retain(|offset, _| !(50..52).contains(offset));
    assert_eq!(start(&world).unwrap().consume("plain", 0, &[].into()).records, expected);
}

#[test]
fn a_damaged_segment_that_the_bucket_has_too_loses_nothing() {
    let (mut image, path) = (SPECIMEN.image.clone(), first_segment(&SPECIMEN.image, "mirrored"));
    corrupt(&mut image, &path, |offset| offset == 3);
    let world = image.load(1);
    assert!(repair(&world).iter().all(|it| it.grade <= Grade::Rebuildable));
    let reading = start(&world).unwrap().consume("mirrored", 0, &[].into());
    assert_eq!(reading.records, SPECIMEN.readings[&("mirrored", 0)].records);
}

#[test]
fn a_container_loses_just_the_entries_that_were_damaged() {
    let mut image = SPECIMEN.image.clone();
    for topic in ["#list:list", "#map:map"] {
        corrupt(&mut image, &first_segment(&SPECIMEN.image, topic), |offset| offset == 9);
    }
    let world = image.load(1);
    repair(&world);
    let ((list, map), others) = (read_store(&world).unwrap(), (0..ENTRIES).filter(|&it| it != 9));
    assert!(list.into_iter().eq(others.clone().skip(1)) && map.into_keys().eq(others));
}

#[test]
fn a_log_that_has_never_had_a_segment_does_without_its_only_checkpoint() {
    let mut image = SPECIMEN.image.clone();
    let unused = image
        .logs_of("#groups")
        .into_iter()
        .filter(|log| !image.files.contains_key(&log.join("1.checkpoint")));
    let paths = Vec::from_iter(unused.map(|log| log.join("0.checkpoint")));
    paths.iter().for_each(|path| image.file(path)[20] ^= 1);
    assert_eq!(start(&image.load(1)).unwrap().broker.findings, []);
    let grades = Vec::from_iter(repair(&image.load(1)).iter().map(|it| it.grade));
    assert_eq!(grades, [Grade::Rebuildable; 7]);
}

#[test]
fn a_hidden_topic_that_has_lost_its_directories_goes_on_empty() {
    let (mut image, lost) = (SPECIMEN.image.clone(), SPECIMEN.image.find("#groups", ""));
    image.files.retain(|path, _| !lost.contains(path));
    // It does not start if the journal has some of their records.
    match start(&image.load(1)) {
        Ok(harness) => assert_ne!(harness.broker.findings, []),
        Err(error) => assert!(matches!(error, RecoveryError::Missing(_)), "{error}"),
    }
    let world = image.load(1);
    assert!(repair(&world).iter().any(|it| it.grade == Grade::Lost));
    assert_eq!(start(&world).unwrap().position(GROUP), Some(-1));
}

#[test]
fn a_file_that_the_disk_cannot_read_is_damage_and_the_check_goes_on() {
    let (world, path) = (SPECIMEN.image.load(1), SPECIMEN.image.find("table", ".pack").remove(0));
    let bad = path.clone();
    world.state().disk.failing =
        Some(Box::new(move |verb, it| verb == "read" && it.ends_with(&bad)));
    assert!(matches!(&damage(&world)[..], [it] if it.file == path && it.grade == Grade::Lost));
}

#[test]
fn a_repair_that_is_interrupted_at_any_step_changes_all_or_nothing() {
    // The last records are in the journal alone, which has to be written anew with their segment.
    let mut ledger = Ledger::new(2, &[("cleanup.policy", "compact"), ("segment.bytes", "16384")]);
    ledger.fill(0, 30, 1000);
    ledger.idle(5);
    ledger.fill(1, 2, 100);
    ledger.world.crash(Crash::Kill);
    let mut image = Image::of(&ledger.world);
    for path in [
        image.find("t", ".pack").remove(0),
        image.find("t", ".segment").pop().unwrap(),
        "metadata".into(),
    ] {
        image.file(&path)[100] ^= 1;
    }
    let (seed, whole) = (seed(), image.load(1));
    repair(&whole);
    let repaired = Image::of(&whole).files;
    assert!(repaired.contains_key(Path::new("damaged/1/journals+0.journal")));
    let in_use = |files: BTreeMap<PathBuf, Vec<u8>>| {
        Vec::from_iter(
            files
                .into_iter()
                .filter(|(path, _)| !path.starts_with("damaged") && !path.starts_with("mending")),
        )
    };
    let attempt = |step: u64| {
        let world = image.load(seed + step);
        world.state().disk.syncfs = Syncfs::SyncsNothing;
        let stop_at = world.state().disk_steps + step;
        world.state().stop_at = Some(stop_at);
        let was_over = try_check(&world, Mode::Repair).is_ok() && !world.has_stopped();
        world.crash([Crash::PowerCut, Crash::Kill][step as usize % 2]);
        let left = Image::of(&world).files;
        if left.contains_key(Path::new("repairing")) {
            let refusal = Broker::start(&world, 1, tiny_limits()).err();
            assert!(matches!(refusal, Some(RecoveryError::Repairing(_))));
        } else {
            assert!(
                in_use(left.clone()) == in_use(image.files.clone()) || damage(&world).is_empty()
            );
        }
        findings(&world, Mode::Repair);
        world.crash(Crash::PowerCut);
        let after = Image::of(&world).files;
        assert!(image.files.values().all(|bytes| after.values().any(|it| it == bytes)));
        assert_eq!(damage(&world), []);
        let mut harness = start(&world).unwrap();
        let counts = [0, 1].map(|it| harness.consume("t", it, &[].into()).records.len());
        assert_eq!((counts, &harness.broker.findings[..]), ([28, 2], &[][..]));
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 60);
}

#[test]
fn what_a_crash_leaves_is_not_damage() {
    let is_sound = |world: &World, step: u64| {
        world.crash([Crash::PowerCut, Crash::PowerCut, Crash::Kill][step as usize % 3]);
        assert_eq!(damage(world), [], "at step {step}");
    };
    let stop_after = |world: &World, steps| {
        let state = &mut *world.state();
        state.stop_at = Some(state.disk_steps + steps);
    };
    for step in (0..700).step_by(13) {
        let world = new_world(seed() + step);
        let mut broker = Broker::start(&world, 2, tiny_limits()).unwrap();
        stop_after(&world, step);
        Workload::default().run(&mut broker);
        is_sound(&world, step);
    }
    // A start, and the maintenance that follows it: compaction, uploads and the key index.
    for step in (0..1500).step_by(47) {
        let world = SPECIMEN.image.load(seed() + step);
        stop_after(&world, step);
        if let Ok(mut broker) = Broker::start(&world, 2, tiny_limits()) {
            broker.idle(std::time::Duration::from_secs(40));
        }
        is_sound(&world, step);
    }
}

#[test]
fn the_last_changes_to_the_metadata_outlive_damage_to_either_file() {
    let mut ledger = Ledger::new(1, &[("retention.ms", "60000")]);
    ledger.set("retention.ms", "-1");
    ledger.fill(0, 10, 100);
    assert!(ledger.broker.stop());
    let whole = Image::of(&ledger.world);
    let harms: [fn(&mut Vec<u8>); 2] = [
        |bytes| *bytes.iter_mut().nth_back(BLOCK_BYTES - 20).unwrap() ^= 1,
        |bytes| bytes.truncate(BLOCK_BYTES),
    ];
    for (name, harm) in METADATA_FILES.into_iter().flat_map(|name| harms.map(|it| (name, it))) {
        let mut image = whole.clone();
        harm(image.file(name.as_ref()));
        let mut harness = start(&image.load(1)).unwrap();
        assert!(
            name != "metadata" || matches!(harness.broker.findings[..], [Finding::Restored { .. }])
        );
        harness.wait(200);
        assert_eq!(harness.consume("t", 0, &[].into()).records.len(), 10);
    }
}

#[test]
fn the_objects_of_a_topic_that_the_metadata_has_lost_stay_in_the_bucket() {
    let mut image = SPECIMEN.image.clone();
    METADATA_FILES.iter().for_each(|name| image.file(name.as_ref()).truncate(BLOCK_BYTES));
    let mut harness = start(&image.load(1)).unwrap();
    assert!(harness.broker.findings.iter().any(|it| matches!(it, Finding::Orphan(_))));
    harness.wait(30);
    assert!(image.objects.keys().all(|it| harness.world.state().bucket.objects.contains_key(it)));
}

#[test]
fn what_has_lost_both_copies_or_its_directory_is_beyond_repair_and_nothing_changes() {
    let remote = SPECIMEN.image.logs_of("remote").remove(0);
    let lost = [
        METADATA_FILES.map(PathBuf::from).to_vec(),
        MANIFEST_FILES.map(|name| remote.join(name)).to_vec(),
        SPECIMEN.image.find("#map:map", "roster"),
        SPECIMEN.image.find("remote", ""),
    ];
    for paths in lost {
        let mut image = SPECIMEN.image.clone();
        image.files.retain(|path, _| !paths.contains(path));
        let world = image.load(1);
        assert!(
            matches!(&findings(&world, Mode::Repair)[..], [it] if it.grade == Grade::BeyondRepair),
            "{paths:?}"
        );
        assert!(Image::of(&world) == image);
        if let Ok(mut harness) = start(&world) {
            harness.wait(30);
            assert!(image.objects.keys().all(|key| world.state().bucket.objects.contains_key(key)));
        }
    }
}
