//! Each harm to each kind of file, met first by a broker and then by a repair.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use super::contents::Reading;
use super::specimen::{ENTRIES, GROUP, Partition, SPECIMEN, partitions, read_store};
use super::{Image, repair, start};
use crate::check::{Finding, Grade};
use crate::io::sim::World;
use crate::simulation::logged::take_log;
use crate::simulation::lookup::scan::key;
use crate::simulation::transactions::Harness;

/// What a file is to the records.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Records,
    Journal,
    /// It has a copy, or the bucket has all of it.
    Doubled,
    Derived,
    /// Derived, and a crash can leave it missing.
    Optional,
    /// The broker does without it, and says nothing.
    Scratch,
}

#[derive(Clone, Debug)]
struct Target {
    /// Empty for a file that is not a log's.
    topic: &'static str,
    path: PathBuf,
    role: Role,
}

/// A file of each kind, and segments in each kind of place.
fn targets() -> Vec<Target> {
    let image = &SPECIMEN.image;
    let own = [
        ("metadata", Role::Doubled),
        ("metadata.copy", Role::Optional),
        ("claims", Role::Scratch),
        ("journals/0.journal", Role::Journal),
        ("journals/1.journal", Role::Journal),
    ];
    let of_logs = [
        ("plain", "0000000000.segment", Role::Records),
        ("plain", "0000000001.segment", Role::Records),
        ("many", ".segment", Role::Records),
        ("atomic", ".segment", Role::Records),
        ("mirrored", "0000000000.segment", Role::Records),
        ("#groups", ".segment", Role::Records),
        ("#transactions", ".segment", Role::Records),
        ("#list:list", ".segment", Role::Records),
        ("#map:map", ".segment", Role::Records),
        ("table", ".pack", Role::Records),
        ("table", "/manifest", Role::Doubled),
        ("remote", "/manifest", Role::Doubled),
        ("remote", "/manifest.copy", Role::Optional),
        ("#list:list", "/roster", Role::Doubled),
        ("#map:map", "/roster.copy", Role::Optional),
        ("many", ".offsets", Role::Derived),
        ("plain", ".batches", Role::Derived),
        ("atomic", ".aborts", Role::Derived),
        ("remote", ".footer", Role::Derived),
        ("atomic", "0.checkpoint", Role::Optional),
        ("atomic", "1.checkpoint", Role::Optional),
        ("plain", "writing/", Role::Optional),
        ("plain", "compacted/", Role::Optional),
        ("remote", "uploaded/", Role::Optional),
        ("busy", ".scratch", Role::Scratch),
    ];
    let of_logs = of_logs.map(|(topic, part, role)| {
        let fullest = image
            .find(topic, part)
            .into_iter()
            .rev()
            .max_by_key(|it| filled(&image.files[it]).len());
        Target { topic, path: fullest.unwrap_or_else(|| panic!("{topic} has no {part}")), role }
    });
    own.into_iter()
        .map(|(path, role)| Target { topic: "", path: path.into(), role })
        .chain(of_logs)
        .collect()
}

/// The places of the bytes that are not zero.
fn filled(bytes: &[u8]) -> Vec<usize> {
    (0..bytes.len()).filter(|&at| bytes[at] != 0).collect()
}

fn kind(path: &Path) -> &str {
    path.extension().or(path.file_name()).unwrap().to_str().unwrap()
}

struct Case {
    image: Image,
    harmed: Vec<Target>,
    /// Whether a check has to name a harmed file even if nothing is lost.
    is_evident: bool,
}

impl Case {
    fn new(target: &Target, harm: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut image = SPECIMEN.image.clone();
        harm(image.file(&target.path));
        // Much of a journal is dead, and the metadata's copy may lag behind it.
        let is_evident = !matches!(target.role, Role::Journal | Role::Scratch)
            && !target.path.ends_with("metadata.copy");
        Self { image, harmed: vec![target.clone()], is_evident }
    }

    fn swapped(first: &Target, second: &Target) -> Self {
        let mut case =
            Self::new(first, |bytes| bytes.clone_from(&SPECIMEN.image.files[&second.path]));
        case.image.file(&second.path).clone_from(&SPECIMEN.image.files[&first.path]);
        case.harmed.push(second.clone());
        Self { is_evident: true, ..case }
    }

    fn harms(&self, role: Role) -> bool {
        self.harmed.iter().any(|it| it.role == role)
    }

    /// Whether the topic has lost its only copy of something.
    fn may_lose(&self, topic: &str) -> bool {
        self.harms(Role::Journal)
            || self.harmed.iter().any(|it| it.role == Role::Records && it.topic == topic)
    }

    fn is_named(&self, text: &str) -> bool {
        self.harmed.iter().any(|it| text.contains(it.path.to_str().unwrap()))
    }

    fn run(&self) {
        println!("{:?}", self.harmed);
        let has_lost = self.check_broker(&self.image.load(1));
        let world = self.image.load(2);
        let found = repair(&world);
        let is_found = found
            .iter()
            .any(|it| self.is_named(it.file.to_str().unwrap()) || it.grade == Grade::Lost);
        assert!(is_found || !(self.is_evident || has_lost), "{found:#?}");
        assert!(
            self.harms(Role::Records)
                || self.harms(Role::Journal)
                || found.iter().all(|it| it.grade <= Grade::Rebuildable)
        );
        self.assert_nothing_is_deleted(&Image::of(&world));
        self.check_repaired(&world, &found);
    }

    /// Returns whether the broker has had to refuse anything but derived files.
    fn check_broker(&self, world: &World) -> bool {
        take_log();
        let mut harness = match start(world) {
            Ok(harness) => harness,
            Err(error) => {
                assert!(self.harms(Role::Journal) && self.is_named(&error.to_string()), "{error}");
                let left = Image::of(world);
                assert!(self.image.files.keys().all(|path| left.files.contains_key(path)));
                return true;
            }
        };
        let mut said = format!(
            "{:#?}",
            Vec::from_iter(harness.broker.findings.iter().map(|it| it.to_string()))
        );
        let mut lacking = self.read_all(&mut harness);
        look_up_all(&mut harness);
        harness.wait(3);
        said += &take_log();
        for (partition @ (topic, number), reading) in &lacking {
            let is_own =
                self.harmed.iter().any(|it| it.topic == *topic || it.role == Role::Journal);
            assert!(is_own && reading.has_failed, "{partition:?} lacks records without an error");
            assert!(self.is_named(&said) || self.harms(Role::Journal), "{said}");
            let has_offset = |line: &str| {
                line.contains(&format!("partition {number}")) && line.contains("offset")
            };
            assert!(!self.may_lose(topic) || said.lines().any(has_offset), "{said}");
        }
        if lacking.iter().any(|((topic, _), _)| !self.may_lose(topic)) {
            assert!(harness.broker.stop());
            harness = start(world).unwrap();
            harness.wait(3);
            lacking = self.read_all(&mut harness);
            assert!(
                lacking.iter().all(|((topic, _), _)| self.may_lose(topic)),
                "it is not rebuilt"
            );
        }
        let position = harness.position(GROUP);
        assert!(position == Some(42) || (position.is_none() && self.may_lose("#groups")));
        self.assert_works(&mut harness, |topic| !self.may_lose(topic));
        if self.harmed.iter().any(|it| it.topic.contains(':')) {
            match read_store(world) {
                Ok(contents) => assert_eq!(contents, read_store(&SPECIMEN.image.load(1)).unwrap()),
                Err(error) => assert!(self.harms(Role::Records), "{error}"),
            }
        }
        !lacking.is_empty() || position.is_none()
    }

    fn check_repaired(&self, world: &World, found: &[Finding]) {
        let losses = |topic: &'static str| {
            found
                .iter()
                .filter(move |it| it.topic.as_deref() == Some(topic))
                .flat_map(|it| &it.losses)
        };
        let mut harness = start(world).unwrap();
        assert_eq!(harness.broker.findings, []);
        harness.wait(1);
        for (partition @ (topic, number), reading) in self.read_all(&mut harness) {
            assert!(!reading.has_failed && self.may_lose(topic), "{partition:?}: {found:#?}");
            let is_given_up = |offset: i64| {
                losses(topic).any(|it| {
                    it.partition == number as u32
                        && (it.first..=it.last.unwrap_or(i64::MAX)).contains(&offset)
                })
            };
            for &offset in SPECIMEN.readings[&partition].records.keys() {
                assert!(
                    reading.records.contains_key(&offset) || is_given_up(offset),
                    "{offset} of {partition:?}: {found:#?}"
                );
            }
        }
        assert!(
            harness.position(GROUP) == Some(42)
                || (harness.position(GROUP) == Some(-1) && losses("#groups").count() > 0)
        );
        assert!(harness.init("writer").is_some());
        self.assert_works(&mut harness, |_| true);
        if self.harmed.iter().any(|it| it.topic.contains(':')) {
            let (list, map) = read_store(world).unwrap();
            assert!(list.is_sorted() && map.iter().all(|(key, value)| key * key == *value));
            assert!(list.iter().copied().eq(1..ENTRIES) || losses("#list:list").count() > 0);
            assert!(map.keys().copied().eq(0..ENTRIES) || losses("#map:map").count() > 0);
        }
    }

    /// The topics that it `picks` take records at offsets that are new, and find theirs by key.
    fn assert_works(&self, harness: &mut Harness, picks: impl Fn(&str) -> bool) {
        for topic in ["plain", "atomic", "remote"].into_iter().filter(|it| picks(it)) {
            let end = *SPECIMEN.readings[&(topic, 0)].bounds.last().unwrap();
            assert!(harness.client.produce(&mut harness.broker, topic, &[0; 4]).unwrap() >= end);
        }
        for (topic, expected) in [("plain", 5), ("remote", 2)].into_iter().filter(|it| picks(it.0))
        {
            let found = (0..5).find_map(|_| {
                harness.look_up(topic, key(7)).or_else(|| {
                    harness.wait(2);
                    None
                })
            });
            assert!(found.unwrap().len() == expected || self.may_lose(topic));
        }
        let is_data = |key: &&String| key.ends_with(".object") || key.ends_with("manifest");
        let objects = &harness.world.state().bucket.objects;
        assert!(self.image.objects.keys().filter(is_data).all(|key| objects.contains_key(key)));
    }

    /// Every file is as it was, either in its place or set aside.
    fn assert_nothing_is_deleted(&self, after: &Image) {
        for (path, bytes) in &self.image.files {
            let aside = Path::new("damaged/1").join(path.to_str().unwrap().replace('/', "+"));
            assert!(after.files.get(&aside).or(after.files.get(path)) == Some(bytes), "{path:?}");
        }
    }

    /// Checks that all that is served is right. Returns the partitions that lack anything.
    fn read_all(&self, harness: &mut Harness) -> Vec<(Partition, Reading)> {
        let read = |partition: Partition| {
            let whole = &SPECIMEN.readings[&partition];
            let reading = harness.consume(partition.0, partition.1, &whole.bounds);
            let is_right = |(offset, it)| whole.records.get(offset) == Some(it);
            assert!(reading.records.iter().all(is_right), "{partition:?}");
            let lacks = reading.has_failed || reading.records.len() < whole.records.len();
            lacks.then_some((partition, reading))
        };
        // This one is slow to read, and the others show that what is unharmed goes on working.
        let is_worth_it = |(topic, _): &Partition| {
            *topic != "many" || self.harmed.iter().any(|it| it.topic == *topic)
        };
        partitions().filter(is_worth_it).filter_map(read).collect()
    }
}

/// Has the key index read, which is when its damage shows.
fn look_up_all(harness: &mut Harness) {
    ["plain", "remote"].into_iter().for_each(|topic| _ = harness.look_up(topic, key(7)));
}

#[test]
fn the_targets_are_of_every_kind_that_the_specimen_has() {
    let (targets, all) = (targets(), SPECIMEN.image.files.keys());
    let kinds = BTreeSet::from_iter(targets.iter().map(|it| kind(&it.path)));
    assert_eq!(kinds, all.map(|path| kind(path)).collect());
}

/// Runs them all, so that one failure hides no other.
fn assert_all_pass(cases: impl Iterator<Item = Case>) {
    let outcomes = Vec::from_iter(
        cases.map(|case| catch_unwind(AssertUnwindSafe(|| case.run())).err().map(|_| case.harmed)),
    );
    assert!(outcomes.len() > 10);
    let failed = Vec::from_iter(outcomes.into_iter().flatten());
    assert!(failed.is_empty(), "{failed:?}");
}

fn middle(bytes: &[u8]) -> usize {
    let places = filled(bytes);
    places[places.len() / 2]
}

#[test]
fn a_bit_is_flipped_in_the_header_of_each_kind_of_file() {
    // In turn its magic, its version, its length and its CRC.
    assert_all_pass(targets().iter().zip([0, 5, 8, 13].into_iter().cycle()).map(|(target, at)| {
        Case { is_evident: target.role != Role::Scratch, ..Case::new(target, |it| it[at] ^= 4) }
    }));
}

#[test]
fn a_bit_is_flipped_in_the_middle_of_each_kind_of_file() {
    let flip = |bytes: &mut Vec<u8>| {
        let at = middle(bytes);
        bytes[at] ^= 1;
    };
    assert_all_pass(targets().iter().map(|target| Case::new(target, flip)));
}

#[test]
fn each_kind_of_file_is_cut_short() {
    assert_all_pass(targets().iter().map(|target| Case::new(target, |it| it.truncate(middle(it)))));
}

#[test]
fn each_kind_of_file_is_deleted() {
    assert_all_pass(targets().iter().map(|target| {
        let mut case = Case::new(target, |_| {});
        case.image.files.remove(&target.path);
        Case { is_evident: !matches!(target.role, Role::Optional | Role::Scratch), ..case }
    }));
}

#[test]
fn files_of_one_kind_are_swapped() {
    let targets = targets();
    let pairs = targets.windows(2).filter(|pair| kind(&pair[0].path) == kind(&pair[1].path));
    assert_all_pass(pairs.map(|pair| Case::swapped(&pair[0], &pair[1])));
}

#[test]
fn files_of_different_kinds_are_swapped() {
    let targets = targets();
    let (first, second) = targets.split_at(targets.len() / 2);
    assert_all_pass(first.iter().zip(second.iter().rev()).map(|(a, b)| Case::swapped(a, b)));
}
