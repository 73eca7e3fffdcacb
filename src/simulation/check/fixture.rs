//! Directories that earlier builds have written stay readable: `tests/fixtures/format-N/` has one for
//! each format version, with its bucket and a description of all that it holds.
//!
//! They are read in the simulator, whose clock always starts at the same time, so nothing in them expires.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::specimen::{GROUP, PASSWORD, SPECIMEN, read_store};
use super::{Image, findings, start};
use crate::auth::Acl;
use crate::check::Mode;
use crate::format::checksum::crc32c;
use crate::format::envelope::VERSION;
use crate::io::sim::World;
use crate::io::{Blocking, PathOp};
use crate::meta::Writer;
use crate::simulation::broker::{layout, restore};
use crate::simulation::lookup::scan::{key, tenant};
use crate::storage::recovery::read_metadata;

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn directory(version: u32) -> PathBuf {
    project(&format!("tests/fixtures/format-{version}"))
}

/// By their paths within `root`.
pub fn read_tree(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut unread, mut files) = (vec![root.to_path_buf()], BTreeMap::new());
    while let Some(path) = unread.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => unread.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let bytes = fs::read(&path).unwrap_or_else(|cause| panic!("{path:?}: {cause}"));
                files.insert(path.strip_prefix(root).unwrap().into(), bytes);
            }
        }
    }
    files
}

pub fn write_tree(root: &Path, files: &BTreeMap<impl AsRef<Path>, Vec<u8>>) {
    for (path, bytes) in files {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

pub fn read_bucket(root: &Path) -> BTreeMap<String, Vec<u8>> {
    let objects = read_tree(&root.join("bucket")).into_iter();
    objects.map(|(key, bytes)| (key.to_str().unwrap().into(), bytes)).collect()
}

pub fn image(version: u32) -> Image {
    let root = directory(version);
    Image { files: read_tree(&root.join("data")), objects: read_bucket(&root) }
}

/// The settings, and each partition's committed records, of the clients' topics that it `picks`.
pub fn describe_topics(
    world: &World,
    picks: impl Fn(&str) -> bool,
    text: &mut String,
) -> std::fmt::Result {
    let mirrored = read_metadata(&Blocking::new(&mut world.solo_driver()), &layout()).unwrap();
    let (snapshot, changes) = mirrored.best().unwrap();
    let writer = Writer::restore(
        snapshot,
        changes,
        1,
        crate::meta::Room::none(),
        true,
        StdRng::seed_from_u64(0),
    )
    .unwrap();
    let (catalog, mut harness) = (writer.catalog(), start(world).unwrap());
    assert_eq!(harness.broker.findings, []);
    for (user, credentials) in catalog.access.users() {
        let fits =
            Vec::from_iter(credentials.iter().map(|it| (it.mechanism.name(), it.is_of(PASSWORD))));
        writeln!(text, "user {user} has the password: {fits:?}")?;
    }
    for acl in catalog.access.acls() {
        let Acl { user, kind, pattern, name, host, operation, permission } = &**acl;
        writeln!(
            text,
            "acl: {permission} {user} from {host:?} to {operation} {pattern} {kind} {name}"
        )?;
    }
    for (entity, values) in catalog.access.quotas().iter() {
        let values = Vec::from_iter(values.iter().map(|(key, value)| format!("{key}={value}")));
        writeln!(text, "quotas of {:?}: {}", entity.parts(), values.join(", "))?;
    }
    for topic in catalog.topics().filter(|it| picks(&it.stored.name)) {
        let name = &topic.stored.name;
        writeln!(text, "topic {name}: {:?}", topic.stored.settings)?;
        topic.stored.owner.iter().try_for_each(|user| writeln!(text, "  owner: {user}"))?;
        for partition in 0..topic.partition_count() as i32 {
            let reading = harness.consume(name, partition, &[].into());
            assert!(!reading.has_failed);
            let (count, first) = (reading.records.len(), reading.records.keys().next());
            let (crc, is_open) =
                (crc32c(&postcard::to_stdvec(&reading.records).unwrap()), !reading.is_stable);
            writeln!(
                text,
                "  partition {partition}: {count} records from {first:?}, CRC {crc:08x}, open transaction: {is_open}"
            )?;
        }
        writeln!(text, "  key 30: {:?}", harness.look_up(name, key(30)))?;
        writeln!(text, "  tenant 1: {:?}", harness.look_up(name, tenant(1)).map(|it| it.len()))?;
    }
    Ok(())
}

fn describe(image: &Image) -> Result<String, std::fmt::Error> {
    let (world, mut text) = (image.load(1), String::new());
    assert_eq!(findings(&world, Mode::Check), []);
    describe_topics(&world, |_| true, &mut text)?;
    let mut harness = start(&world).unwrap();
    writeln!(text, "group {GROUP}: {:?}", harness.position(GROUP))?;
    let next = harness.init("writer").unwrap().first;
    writeln!(
        text,
        "transactional id writer: producer {}, epoch {}",
        next.producer_id, next.producer_epoch
    )?;
    drop(harness);
    let (list, map) = read_store(&world).unwrap();
    writeln!(text, "list: {list:?}\nmap: {map:?}\n\nrestored from the bucket alone:")?;

    let world = image.load(1);
    let mut driver = world.solo_driver();
    let io = Blocking::new(&mut driver);
    for op in [PathOp::Remove, PathOp::MakeDirectory] {
        io.path(layout().root(), op).unwrap();
    }
    io.path("/".as_ref(), PathOp::SyncDirectory).unwrap();
    restore(&world).unwrap();
    describe_topics(&world, |name| ["remote", "mirrored"].contains(&name), &mut text)?;
    Ok(text)
}

#[test]
fn the_fixture_of_every_format_version_is_sound_and_reads_as_it_did() {
    for version in 1..=VERSION {
        let expected = fs::read_to_string(directory(version).join("contents.txt")).unwrap();
        assert_eq!(describe(&image(version)).unwrap(), expected);
    }
}

#[test]
fn the_latest_fixture_has_every_magic_that_the_source_has() {
    let magics = |bytes: &[u8], lead: &[u8]| {
        let found = bytes.windows(lead.len() + 4).filter_map(|it| it.strip_prefix(lead));
        Vec::from_iter(
            found
                .filter(|it| it.starts_with(b"KMQ"))
                .map(|it| String::from_utf8_lossy(it).into_owned()),
        )
    };
    let sources = read_tree(&project("src/format"));
    let defined = BTreeSet::from_iter(sources.values().flat_map(|text| magics(text, b"b\"")));
    let files = read_tree(&directory(VERSION));
    let present = BTreeSet::from_iter(files.values().flat_map(|it| magics(it, b"")));
    assert!(defined.len() > 15);
    assert!(defined.is_subset(&present), "it lacks {:?}", &defined - &present);
}

/// It refuses to replace one: a fixture never changes once its format has been released.
#[test]
#[ignore = "it writes tests/fixtures/format-N for a new format version"]
fn make_the_fixture_of_this_format_version() {
    let (root, image) = (directory(VERSION), &SPECIMEN.image);
    assert!(!root.join("data").exists(), "{root:?} exists");
    write_tree(&root.join("data"), &image.files);
    write_tree(&root.join("bucket"), &image.objects);
    fs::write(root.join("contents.txt"), describe(image).unwrap()).unwrap();
}
