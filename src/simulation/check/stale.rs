//! Files that are valid and yet wrong: put back from a backup, or taken from another directory.

use std::path::{Path, PathBuf};

use super::specimen::SPECIMEN;
use super::{Image, damage, findings, repair, start};
use crate::check::{Grade, Mode};
use crate::format::envelope::FormatError;
use crate::format::metadata::{Change, Snapshot, decode};
use crate::format::mirrored::{MANIFEST_FILES, METADATA_FILES};
use crate::io::sim::Crash;
use crate::simulation::broker::{new_world, tiny_limits};
use crate::simulation::ledger::{Ledger, TOPIC};
use crate::storage::recovery::{Finding, RecoveryError};

/// A compacted topic of 60 keys, and its directory when it had 30.
fn compacted_twice() -> (Image, Image) {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "16384"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    let mut ledger = Ledger::new(1, &settings);
    [30, 60]
        .map(|keys| {
            ledger.fill(0, keys, 1000);
            ledger.idle(60);
            ledger.stop();
            Image::of(&ledger.world)
        })
        .into()
}

fn put_back(image: &Image, backup: &Image, paths: &[PathBuf]) -> Image {
    let mut image = image.clone();
    for path in paths {
        assert!(image.files.insert(path.clone(), backup.files[path].clone()).is_some());
    }
    image
}

/// The check gives up on it, the broker names `file`, and neither removes a record.
fn assert_is_left_alone(image: &Image, topic: &str, file: &str) {
    let world = image.load(1);
    assert!(matches!(&findings(&world, Mode::Repair)[..], [it] if it.grade == Grade::BeyondRepair));
    let mut harness = start(&world).unwrap();
    let found = &harness.broker.findings[..];
    assert!(
        matches!(found, [Finding::Unusable { path, cause: FormatError::Stale, .. }] if path.ends_with(file)),
        "{found:?}"
    );
    harness.wait(120);
    let after = Image::of(&world).files;
    assert!(image.find(topic, "").iter().all(|path| after.get(path) == image.files.get(path)));
}

#[test]
fn an_old_manifest_gives_way_to_its_later_copy() {
    let (backup, latest) = compacted_twice();
    let path = latest.logs_of(TOPIC)[0].join(MANIFEST_FILES[0]);
    let image = put_back(&latest, &backup, &[path]);
    let mut harness = start(&image.load(1)).unwrap();
    assert!(matches!(harness.broker.findings[..], [Finding::Restored { .. }]));
    harness.wait(120);
    assert_eq!(harness.consume(TOPIC, 0, &[].into()).records.len(), 60);
    assert!(matches!(&repair(&image.load(1))[..], [it] if it.grade == Grade::Rebuildable));
}

#[test]
fn two_old_manifests_remove_no_pack_even_with_the_checkpoints_of_their_time() {
    let (backup, latest) = compacted_twice();
    let mut paths = latest.find(TOPIC, "manifest");
    assert_is_left_alone(&put_back(&latest, &backup, &paths), TOPIC, "manifest");
    paths.extend(latest.find(TOPIC, ".checkpoint"));
    assert_is_left_alone(&put_back(&latest, &backup, &paths), TOPIC, "manifest");
}

#[test]
fn deleted_records_do_not_come_back_when_both_manifests_are_missing() {
    let mut ledger = Ledger::new(1, &[]);
    ledger.fill(0, 10, 100);
    ledger.stop();
    assert_eq!(ledger.trim(0, 5), Some(Ok(5)));
    ledger.idle(40);
    ledger.world.crash(Crash::PowerCut);
    let mut image = Image::of(&ledger.world);
    image.find(TOPIC, "manifest").iter().for_each(|path| _ = image.files.remove(path));
    assert_is_left_alone(&image, TOPIC, "manifest");
}

#[test]
fn old_metadata_takes_the_epoch_and_the_number_of_shards_from_the_journals() {
    let mut ledger = Ledger::new(4, &[("partition.groups", "4")]);
    let backup = Image::of(&ledger.world);
    ledger.shards = 4;
    for _ in 0..3 {
        ledger.stop();
        ledger.partitions().for_each(|partition| _ = ledger.fill(partition, 3, 100));
    }
    ledger.world.crash(Crash::Kill);
    let image = put_back(&Image::of(&ledger.world), &backup, &METADATA_FILES.map(PathBuf::from));
    assert_eq!(damage(&image.load(1)), []);
    ledger.world = image.load(1);
    for _ in 0..2 {
        ledger.restart(Crash::PowerCut);
        ledger.check();
        ledger.partitions().for_each(|partition| _ = ledger.fill(partition, 3, 100));
    }
}

#[test]
fn a_log_with_partitions_that_the_metadata_lacks_is_left_alone() {
    let mut image = SPECIMEN.image.clone();
    let (mut snapshot, changes) = decode(&image.files[Path::new("metadata")]).unwrap();
    for change in changes {
        if let Change::Create(topic) | Change::Alter(topic) = change {
            snapshot.topics.retain(|it| it.id != topic.id);
            snapshot.topics.push(topic);
        }
    }
    snapshot.topics.iter_mut().find(|it| it.name == "plain").unwrap().groups.pop();
    METADATA_FILES.iter().for_each(|name| *image.file(name.as_ref()) = snapshot.encode());
    let world = image.load(1);
    assert!(matches!(&damage(&world)[..], [it] if it.grade == Grade::BeyondRepair));
    let findings = &start(&world).unwrap().broker.findings;
    assert!(
        matches!(&findings[..], [Finding::Unusable { path, .. }] if path.ends_with("metadata"))
    );
}

#[test]
fn the_metadata_of_another_cluster_is_refused_in_place_of_either_copy() {
    let other = Image::of(&Ledger::on(new_world(77), tiny_limits(), 1, &[]).world);
    for name in METADATA_FILES {
        let image = put_back(&SPECIMEN.image, &other, &[name.into()]);
        let world = image.load(1);
        assert!(matches!(start(&world), Err(RecoveryError::Foreign(_))));
        let found = findings(&world, Mode::Repair);
        assert!(matches!(&found[..], [it] if it.grade == Grade::BeyondRepair));
        assert!(Image::of(&world) == image);
    }
}

#[test]
fn records_that_belong_to_no_topic_are_damage() {
    let mut image = SPECIMEN.image.clone();
    let (snapshot, _) = decode(&image.files[Path::new("metadata")]).unwrap();
    let bare = Snapshot { topics: Vec::new(), ..snapshot }.encode();
    METADATA_FILES.iter().for_each(|name| *image.file(name.as_ref()) = bare.clone());
    let (found, plain) = (damage(&image.load(1)), SPECIMEN.image.logs_of("plain").remove(0));
    assert!(found.iter().any(|it| it.file == plain && it.grade == Grade::BeyondRepair));
}
