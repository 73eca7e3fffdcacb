use rand::SeedableRng;

use super::*;
use crate::base::limits::Limits;
use crate::base::units::MIB;
use crate::format::metadata::Snapshot;

fn restore(file: &[u8], shards: usize) -> Writer {
    let (snapshot, changes) = metadata::decode(file).unwrap();
    let mut room = Room::new(&Limits::new(64 * MIB, 0), shards);
    room.partitions = 1000;
    Writer::restore(snapshot, changes, shards, room, false, StdRng::seed_from_u64(0)).unwrap()
}

fn create(name: &str, partitions: i32) -> Command {
    Command::Create(NewTopic {
        name: name.into(),
        partitions,
        settings: BTreeMap::new(),
        owner: None,
        replication_factor: None,
        replicas: Vec::new(),
    })
}

#[test]
fn a_wide_topic_spreads_over_the_shards_and_keeps_its_logs_when_they_change() {
    let mut writer = restore(&Snapshot::default().encode(), 4);
    let mut shards_of = |name, partitions| {
        writer.execute(create(name, partitions), &mut Vec::new()).unwrap();
        writer.catalog.named(name).unwrap().shards.iter().map(|s| s.0).collect::<Vec<_>>()
    };
    assert_eq!(shards_of("narrow", 8), [0]);
    assert_eq!(shards_of("wider", 9), [1, 2]);
    assert_eq!(shards_of("widest", 500), [3, 0, 1, 2]);

    let later = restore(&writer.snapshot(), 1);
    let [before, after] = [&writer, &later].map(|writer| writer.catalog.named("widest").unwrap());
    assert_eq!(before.stored, after.stored);
    assert_eq!(after.shards, [ShardId(0); 4]);
}

#[test]
fn the_file_stays_small_and_true_however_many_topics_come_and_go() {
    let mut writer = restore(&Snapshot::default().encode(), 2);
    let mut file = writer.snapshot();
    for round in 0..600 {
        let mut updates = Vec::new();
        if let Some(id) = writer.catalog.named("t").map(|topic| topic.stored.id) {
            writer.execute(Command::Delete(id), &mut updates).unwrap();
        }
        writer.execute(create("t", round + 1), &mut updates).unwrap();
        match writer.persist(&updates) {
            Persist::Replace(bytes) => file = bytes,
            Persist::Append { at, bytes } => {
                file.resize(at as usize, 0);
                file.extend(bytes);
            }
        }
        assert!(file.len() < MIB + MIB / 8);
    }
    assert_eq!(restore(&file, 2).snapshot(), writer.snapshot());
}

#[test]
fn there_are_never_more_logs_than_there_is_room_for_partitions() {
    let mut writer = restore(&Snapshot::default().encode(), 2);
    let mut create = |name: &str, partitions| {
        let settings = [("partition.groups".into(), "1024".into())].into();
        let new = NewTopic {
            name: name.into(),
            partitions,
            settings,
            owner: None,
            replication_factor: None,
            replicas: Vec::new(),
        };
        writer.execute(Command::Create(new), &mut Vec::new()).err()
    };
    assert_eq!([create("a", 3), create("b", 997)], [None, None]);
    assert_eq!(create("c", 1), Some(MetaError::TooManyPartitions(0)));
    assert_eq!(writer.loads, [500, 500]);
}

#[test]
fn undone_updates_leave_no_trace() {
    let mut writer = restore(&Snapshot::default().encode(), 2);
    let id = writer.execute(create("t", 20), &mut Vec::new()).unwrap().id;
    let state = |writer: &mut Writer| {
        writer.sequence = 0;
        (writer.extent.file_bytes, writer.partitions, writer.loads.clone(), writer.snapshot())
    };
    writer.snapshot();
    let (before, extent, mut updates) = (state(&mut writer), writer.extent(), Vec::new());
    for command in [Command::Delete(id), create("t", 3), create("u", 100)] {
        writer.execute(command, &mut updates).unwrap();
    }
    writer.persist(&updates);
    writer.undo(&updates, extent);
    assert_eq!(state(&mut writer), before);
    assert_eq!(writer.catalog.named("t").unwrap().stored.id, id);
}

#[test]
fn a_topic_whose_name_is_reserved_now_stays_until_it_is_deleted() {
    const NAME: &str = "__consumer_offsets";
    let mut writer = restore(&Snapshot::default().encode(), 1);
    writer.execute(create("t", 2), &mut Vec::new()).unwrap();
    let (mut snapshot, _) = metadata::decode(&writer.snapshot()).unwrap();
    snapshot.topics[0].name = NAME.into();
    let mut writer = restore(&snapshot.encode(), 1);
    assert_eq!(writer.catalog.named(NAME).unwrap().stored, snapshot.topics[0]);
    let mut execute = |command| writer.execute(command, &mut Vec::new()).map(drop);
    assert!(matches!(execute(create(NAME, 1)), Err(MetaError::Exists)));
    execute(Command::Delete(snapshot.topics[0].id)).unwrap();
    assert!(matches!(execute(create(NAME, 1)), Err(MetaError::Reserved)));
}

#[test]
fn the_defaults_of_the_last_start_hold_for_whatever_else_opens_the_directory() {
    let mut writer = restore(&Snapshot::default().encode(), 1);
    writer.start_with([("log.retention.ms".into(), "-1".into())].into());
    writer.execute(create("t", 1), &mut Vec::new()).unwrap();
    for file in [writer.snapshot(), writer.found().encode()] {
        let later = restore(&file, 1);
        assert_eq!(later.catalog.named("t").unwrap().settings.lifecycle().retention_ms, None);
    }
}
