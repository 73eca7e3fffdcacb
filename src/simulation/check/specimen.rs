//! A small directory that has every kind of file. It is killed in the middle of a compaction.
//!
//! Its settings are valid outside tests too, so its segments are sealed by age and not by size.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, FindCoordinatorRequest, GroupId, OffsetCommitRequest,
};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::contents::{Reading, Records};
use super::{Image, LOADED_AT, start};
use crate::auth::{Acl, Amendment, Credential, Kind, Mechanism, Operation, Pattern, Permission};
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::format::access::DecoyKey;
use crate::format::batch::{BatchBuilder, Codec, Header};
use crate::io::Blocking;
use crate::io::sim::{Crash, World};
use crate::quota::{Entity, Key, Limit, Rate};
use crate::shard::boot;
use crate::simulation::broker::{TIER_URL, layout, new_world, tiny_limits};
use crate::simulation::client::{batch_request, name, produced};
use crate::simulation::ledger::Settings;
use crate::simulation::transactions::Harness;
use crate::store::{Result, Store, tests as simulated};

const LOCAL: (&str, &str) = ("remote.storage.enable", "false");
const ROLLS: (&str, &str) = ("segment.ms", "5000");
const COMPACTS: (&str, &str) = ("cleanup.policy", "compact");
const TOPICS: [(&str, i32, Settings); 7] = [
    ("plain", 2, &[LOCAL, ROLLS, ("index.headers", "tenant")]),
    ("many", 1, &[LOCAL, ("index.keys", "false")]),
    ("atomic", 1, &[LOCAL]),
    ("table", 1, &[COMPACTS, ROLLS, ("min.cleanable.dirty.ratio", "0")]),
    ("remote", 1, &[ROLLS, ("local.retention.ms", "0")]),
    ("mirrored", 1, &[ROLLS]),
    ("busy", 1, &[COMPACTS, ("segment.ms", "1000")]),
];
pub const GROUP: &str = "readers";
pub const PASSWORD: &[u8] = b"only for this specimen";
/// A list has the numbers below this, less the first. A map has each with its square.
pub const ENTRIES: u32 = 60;

pub type Partition = (&'static str, i32);

pub struct Specimen {
    pub image: Image,
    pub readings: BTreeMap<Partition, Reading>,
}

pub static SPECIMEN: LazyLock<Specimen> = LazyLock::new(|| {
    let (image, written) = make();
    let mut harness = start(&image.load(1)).unwrap();
    let readings =
        BTreeMap::from_iter(partitions().map(|it| (it, harness.consume(it.0, it.1, &[].into()))));
    for (partition, reading) in &readings {
        assert!(!reading.has_failed && reading.records == written[partition], "{partition:?}");
    }
    Specimen { image, readings }
});

pub fn partitions() -> impl Iterator<Item = Partition> {
    TOPICS.into_iter().flat_map(|(topic, count, _)| (0..count).map(move |it| (topic, it)))
}

/// The list's values and the map's entries.
pub fn read_store(world: &World) -> Result<(Vec<u32>, BTreeMap<u32, u32>)> {
    world.crash(Crash::PowerCut);
    let store = open_store(world)?;
    let read = || {
        let (list, map) = (store.list::<u32>("list")?, store.map::<u32, u32>("map")?);
        let entries: BTreeMap<_, _> = map.iter()?.collect::<Result<_>>()?;
        for (key, value) in &entries {
            assert_eq!(map.get(key)?, Some(*value));
        }
        Ok((list.iter()?.map(|it| it.map(|(_, value)| value)).collect::<Result<_>>()?, entries))
    };
    let contents = read();
    simulated::close(store);
    contents
}

fn open_store(world: &World) -> Result<Store> {
    simulated::open_with_segments(world, 1, MIB)
}

fn fill_store(world: &World) -> Result<()> {
    let store = open_store(world)?;
    let (list, map) = (store.list::<u32>("list")?, store.map::<u32, u32>("map")?);
    for number in 0..ENTRIES - 1 {
        list.push_back(&number)?;
        map.insert(&number, &(number * number))?;
    }
    simulated::idle(Duration::from_secs(1));
    let (txn, last) = (store.begin()?, ENTRIES - 1);
    list.enlist(&txn).pop_front()?;
    list.enlist(&txn).push_back(&last)?;
    map.enlist(&txn).insert(&last, &(last * last))?;
    txn.commit()?;
    drop((list, map));
    assert!(simulated::close(store));
    Ok(())
}

fn add_user(world: &World) {
    world.crash(Crash::Kill);
    let (mut driver, random) = (world.solo_driver(), StdRng::seed_from_u64(1));
    let io = Blocking::new(&mut driver);
    let mut booted = boot(
        &io,
        &layout(),
        crate::shard::ServeOptions { tier_url: Some(TIER_URL), ..Default::default() },
        1,
        tiny_limits(),
        random,
    )
    .unwrap();
    let (mechanism, salt) = (Mechanism::Sha256, b"salt".to_vec());
    let credential =
        Credential::of_salted(mechanism, 4096, &mechanism.salted(PASSWORD, &salt, 4096), salt);
    let acl = Acl {
        user: "alice".into(),
        kind: Kind::Topic,
        pattern: Pattern::Prefixed,
        name: "pla".into(),
        host: Some([192, 0, 2, 1].into()),
        operation: Operation::Read,
        permission: Permission::Allow,
    };
    let user =
        Amendment::Passwords { user: "alice".into(), set: vec![credential], removed: Vec::new() };
    let quotas = [
        ((Entity::USER, Some("alice")), Key::Limit(Limit::Groups)),
        ((Entity::CLIENT_ID, Some("app")), Key::Rate(Rate::FetchedBytes)),
        ((Entity::IP, Some("192.0.2.1")), Key::Rate(Rate::NewConnections)),
    ];
    let [of_user, of_client, of_address] = quotas.map(|(part, key)| Amendment::Quotas {
        entity: Entity::from_parts([part]).unwrap(),
        edits: vec![(key, Some(50.0))],
    });
    [
        user,
        Amendment::Grant(acl),
        Amendment::Decoys(DecoyKey([7; 32])),
        of_user,
        of_client,
        of_address,
    ]
    .into_iter()
    .for_each(|it| booted.amend(&io, it).unwrap());
}

impl Harness {
    pub fn create(&mut self, topic: &str, partitions: i32, settings: Settings) {
        let settings = [settings, &[("retention.ms", "-1")]].concat();
        assert_eq!(self.client.create(&mut self.broker, topic, partitions, &settings), Some(0));
    }

    pub fn make_coordinators(&mut self) {
        (0..2)
            .for_each(|kind| _ = self.call(&FindCoordinatorRequest::default().with_key_type(kind)));
    }

    pub fn wait(&mut self, seconds: u64) {
        assert!(self.broker.idle(Duration::from_secs(seconds)));
    }
}

struct SpecimenBuilder {
    harness: Harness,
    written: BTreeMap<Partition, Records>,
    number: u32,
}

impl SpecimenBuilder {
    /// One batch. The codecs take turns.
    fn write(&mut self, partition: Partition, keys: impl IntoIterator<Item = u32>) {
        self.number += 1;
        let codec =
            if partition.0 == "many" { Codec::Zstd } else { Codec::ALL[self.number as usize % 5] };
        let (mut builder, mut batch) = (BatchBuilder::new(codec), Vec::new());
        for key in keys {
            let tenant = [Header { name: b"tenant", value: Some(&[key as u8 % 3]) }];
            let (key, value) = (key.to_le_bytes(), self.number.to_le_bytes());
            builder.push(self.harness.world.unix_ms(), Some(&key), Some(&value), &tenant);
        }
        let count = i64::from(builder.record_count());
        builder.finish(None, &mut batch).unwrap();
        let first = produced(
            &self.harness.call(&batch_request(partition.0, partition.1, -1, batch)).unwrap(),
        )
        .unwrap();
        self.written
            .entry(partition)
            .or_default()
            .extend((first..first + count).map(|it| (it, self.number)));
    }

    /// Enough aborts to fill a block of the index, some commits among them, and one that stays open.
    fn transact(&mut self) {
        let (harness, mut offset) = (&mut self.harness, 0);
        let mut writer = harness.init("writer").unwrap();
        for number in 0..=140 {
            harness.write(&mut writer, ("atomic", 0, number), number, 0);
            if number < 140 {
                harness.end(&mut writer, number % 10 == 0);
                self.written
                    .entry(("atomic", 0))
                    .or_default()
                    .extend((number % 10 == 0).then_some((offset, number)));
            }
            offset += 2;
        }
    }

    fn commit_and_trim(&mut self) {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(42);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(name("plain"))
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_topics(vec![topic]);
        assert_eq!(self.harness.call(&request).unwrap().topics[0].partitions[0].error_code, 0);

        let partitions =
            vec![DeleteRecordsPartition::default().with_partition_index(1).with_offset(2)];
        let topics = vec![
            DeleteRecordsTopic::default().with_name(name("plain")).with_partitions(partitions),
        ];
        self.harness.call(&DeleteRecordsRequest::default().with_topics(topics));
        self.written.get_mut(&("plain", 1)).unwrap().retain(|&offset, _| offset >= 2);
    }
}

fn make() -> (Image, BTreeMap<Partition, Records>) {
    let world = new_world(1);
    world.state().bucket.is_given = true;
    fill_store(&world).unwrap();
    add_user(&world);
    let mut specimen_builder =
        SpecimenBuilder { harness: start(&world).unwrap(), written: BTreeMap::new(), number: 0 };
    specimen_builder.harness.make_coordinators();
    TOPICS.into_iter().for_each(|(topic, count, settings)| {
        specimen_builder.harness.create(topic, count, settings)
    });
    (0..4).for_each(|_| specimen_builder.write(("many", 0), [0; 4000]));
    specimen_builder.transact();
    for round in 0..3 {
        specimen_builder.written.remove(&("table", 0));
        for key in 0..45 {
            specimen_builder.write(("plain", 0), [key, key + 100]);
            if key % 3 == 0 {
                [("plain", 1), ("table", 0)]
                    .into_iter()
                    .for_each(|it| specimen_builder.write(it, [key]));
            }
            if key % 3 == 0 && round < 2 {
                [("remote", 0), ("mirrored", 0)]
                    .into_iter()
                    .for_each(|it| specimen_builder.write(it, key..key + 3));
            }
        }
        specimen_builder.harness.wait(7);
    }
    specimen_builder.commit_and_trim();
    specimen_builder.harness.wait(60);

    // This file of the key index stays as it was written, since it cannot be compacted.
    world.state().disk.failing =
        Some(Box::new(|verb, path| verb == "create" && path.ends_with("compacted")));
    specimen_builder.write(("plain", 0), 0..100);
    specimen_builder.harness.wait(12);
    specimen_builder.write(("plain", 1), [7]);
    specimen_builder.write(("busy", 0), 0..400);
    let has_scratch = |world: &World| {
        let disk = &world.state().disk;
        disk.files()
            .iter()
            .any(|it| it.extension().is_some_and(|it| it == "scratch") && disk.used_bytes(it) > 0)
    };
    assert!(specimen_builder.harness.broker.run_until(|machine| has_scratch(&machine.world)));
    world.crash(Crash::Kill);
    assert!(world.state().now - Moment::default() < LOADED_AT);
    (Image::of(&world), specimen_builder.written)
}
