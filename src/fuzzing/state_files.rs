//! The metadata, the key index, and what the coordinators and the embedded store keep.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::StdRng;
use roaring::RoaringTreemap;
use uuid::Uuid;

use super::sealed::{OF_LOG, body_of, round_trip, seal};
use super::{Inputs, LOG, Parser, backup, keys, tagged};
use crate::base::ids::{Epoch, LogId, TopicId, TopicPartition};
use crate::base::limits::BLOCK_BYTES;
use crate::format::access::{
    self, Acl, Credential, Kind, Mechanism, Operation, Pattern, Permission,
};
use crate::format::batch::{Header, Record};
use crate::format::bucket::{Baseline, Claims, Owner, Progress};
use crate::format::group::{self, Item, Value};
use crate::format::metadata::{self, Change, Snapshot, Topic};
use crate::format::queue::GroupSettings;
use crate::format::store::{self, LiveSet, Note};
use crate::format::transaction::{
    self, Participant, Predecessor, Producer, State, Stored, Verdict,
};
use crate::meta::Writer;

pub const PARSERS: &[Parser] = &[
    Parser { name: "snapshot", check: snapshot, seeds: || vec![body_of(&topics().encode())] },
    Parser { name: "changes", check: changes, seeds: some_changes },
    Parser { name: "owner", check: owner, seeds: || vec![body_of(&OWNER.encode())] },
    Parser { name: "key-header", check: keys::header, seeds: keys::headers },
    Parser { name: "key-block", check: keys::block, seeds: keys::blocks },
    Parser { name: "group", check: group, seeds: groups },
    Parser { name: "transaction", check: transaction, seeds: transactions },
    Parser { name: "roster", check: live_set, seeds: || vec![body_of(&live().encode(LOG))] },
    Parser { name: "note", check: note, seeds: notes },
    Parser { name: "claims", check: claims, seeds: || vec![body_of(&some_claims().encode())] },
    Parser { name: "backup-point", check: backup::point, seeds: backup::points },
    Parser { name: "backup-index", check: backup::index, seeds: backup::indexes },
    Parser { name: "backup-frame", check: backup::frame, seeds: backup::frames },
];

const OWNER: Owner = Owner {
    cluster: Uuid::from_u128(1),
    epoch: Epoch(4),
    start: Uuid::from_u128(2),
    changes: 9,
    restores: 1,
};
const PARTITION: TopicPartition = TopicPartition { topic: TopicId(Uuid::from_u128(2)), index: 3 };

fn snapshot(body: &[u8]) -> Option<()> {
    let file = seal(b"KMQM", &[], body);
    let (snapshot, changes) = round_trip(&file, metadata::decode, |(it, _)| it.encode())?;
    start_from(snapshot, changes)
}

/// A record whose checksum is right was not torn, so it is never left out.
fn changes(body: &[u8]) -> Option<()> {
    let (mut file, at) = (topics().encode(), BLOCK_BYTES as u64);
    file.resize(BLOCK_BYTES, 0);
    let seed: [&[u8]; _] =
        [OWNER.cluster.as_bytes(), &OWNER.epoch.0.to_le_bytes(), &at.to_le_bytes()];
    file.extend(seal(b"KMQD", &seed, body));
    let (snapshot, changes) = metadata::decode(&file).ok()?;
    assert_eq!(postcard::from_bytes(body).as_ref(), Ok(&changes));
    assert_eq!(metadata::decode(&file[..file.len() - 1]), Ok((topics(), Vec::new())));
    start_from(snapshot, changes)
}

/// Each log that was ever named is either one topic's or deleted, and the next start finds the same.
fn start_from(snapshot: Snapshot, changes: Vec<Change>) -> Option<()> {
    let start = |snapshot, changes| {
        let snapshot = Snapshot { sequence: 0, ..snapshot };
        Writer::restore(
            snapshot,
            changes,
            2,
            crate::meta::Room::none(),
            true,
            StdRng::seed_from_u64(0),
        )
        .ok()
    };
    let changed = changes.iter().filter_map(|change| match change {
        Change::Create(topic) | Change::Alter(topic) => Some(topic),
        _ => None,
    });
    let logs = snapshot.topics.iter().chain(changed).flat_map(|topic| &topic.logs);
    let named = BTreeSet::from_iter(logs.chain(&snapshot.deleted_logs).copied());

    let mut writer = start(snapshot, changes)?;
    assert!(writer.epoch.0.checked_add(2000).is_some());
    let mut found = Vec::from_iter(writer.deleted_logs.iter().copied());
    for (_, log) in writer.catalog().stored_topics().flat_map(|topic| topic.logs()) {
        assert!(!log.partitions.is_empty());
        found.push(log.id);
    }
    found.sort_unstable();
    assert!(found.into_iter().eq(named));
    let file = writer.snapshot();
    let (snapshot, changes) = metadata::decode(&file).unwrap();
    assert_eq!(start(snapshot, changes).unwrap().snapshot(), file);
    Some(())
}

/// Ids differ in one byte, so that a mutation can make two the same.
fn topic(number: u128, name: &str, groups: &[u16]) -> Topic {
    let logs = 0..=u128::from(groups[groups.len() - 1]);
    Topic {
        id: TopicId(Uuid::from_u128(number)),
        name: name.into(),
        settings: [("retention.ms".into(), "1000".into())].into(),
        logs: logs.map(|log| LogId(Uuid::from_u128(4 * number + log))).collect(),
        groups: groups.into(),
        losses: 1,
        owner: Some("ann".into()),
        assignments: Vec::new(),
        replication_factor: None,
        queues: None,
    }
}

fn acl() -> Acl {
    Acl {
        user: "ann".into(),
        kind: Kind::Topic,
        pattern: Pattern::Prefixed,
        name: "a".into(),
        host: Some([127, 0, 0, 1].into()),
        operation: Operation::Read,
        permission: Permission::Allow,
    }
}

fn topics() -> Snapshot {
    let shape = access::Shape { iterations: 4096, salt: access::SaltForm::Binary(24) };
    let credential = Credential::of_salted(Mechanism::Sha256, 4096, b"salted", b"salt".into());
    Snapshot {
        cluster: OWNER.cluster,
        epoch: OWNER.epoch,
        sequence: 9,
        journals: 2,
        membership: None,
        is_drill: false,
        last_id_block: Default::default(),
        topics: vec![topic(1, "a", &[0]), topic(2, "b", &[0, 0, 1]), topic(3, "#groups", &[0])],
        deleted_logs: vec![LogId(Uuid::nil())],
        deleted_in_bucket: vec![LogId(Uuid::nil())],
        dynamic_settings: metadata::DynamicSettings {
            cluster: [("log.retention.ms".into(), "1".into())].into(),
            nodes: [(
                crate::base::ids::NodeId::FIRST,
                [("num.io.threads".into(), "1".into())].into(),
            )]
            .into(),
        },
        configured_settings: [("offsets.retention.minutes".into(), "1".into())].into(),
        share_groups: vec![GroupSettings {
            group: "g".into(),
            given: [("errors.deadletterqueue.topic.name".into(), "dlq.a".into())].into(),
            dead_letter_user: Some(("ann".into(), None)),
        }],
        access: vec![
            access::Change::User("ann".into(), vec![credential]),
            access::Change::Grant(acl()),
            access::Change::DecoyKey(Some(access::DecoyKey([7; 32]))),
            access::Change::DecoyShapes(0, vec![access::Shapes { sha256: shape, sha512: shape }]),
        ],
    }
}

fn some_changes() -> Inputs {
    let changes = [
        Change::Create(topic(4, "c", &[0, 1])),
        Change::Alter(topic(1, "a", &[0, 1])),
        Change::Delete(PARTITION.topic),
        Change::Access(access::Change::Revoke(acl())),
    ];
    let encode = |it| body_of(&metadata::encode_changes(OWNER.cluster, OWNER.epoch, 0, it));
    changes.chunks(1).chain([&changes[..]]).map(encode).collect()
}

/// A restore skips a thousand epochs.
fn owner(body: &[u8]) -> Option<()> {
    let owner = round_trip(&seal(b"KMQW", &[], body), Owner::decode, Owner::encode)?;
    assert!(owner.epoch.0.checked_add(2000).is_some());
    assert!(owner.changes < u64::MAX && owner.restores < u16::MAX);
    Some(())
}

fn some_claims() -> Claims {
    let progress = Progress { next_pack: 3, partitions: vec![Default::default()] };
    let baseline =
        Baseline { epoch: OWNER.epoch, logs: [(LogId(Uuid::nil()), Some(progress))].into() };
    Claims { owners: vec![OWNER; 2], baseline: Some(baseline) }
}

fn claims(body: &[u8]) -> Option<()> {
    let claims = round_trip(&seal(b"KMQN", &[], body), Claims::decode, Claims::encode)?;
    assert!(claims.owners.iter().all(|it| claims.cover(it) && it.changes < u64::MAX));
    Some(())
}

/// The length of a key, the key, and a value unless nothing is left.
fn record(key: &[u8], value: &[u8]) -> Vec<u8> {
    tagged(key.len() as u8, &[key, value].concat())
}

fn key_and_value(record: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let (&length, rest) = record.split_first()?;
    let (key, value) = rest.split_at_checked(length.into())?;
    Some((key, (!value.is_empty()).then_some(value)))
}

fn group(record: &[u8]) -> Option<()> {
    let (key, value) = key_and_value(record)?;
    let decoded = group::decode(key, value).ok()?;
    assert_eq!(decoded.1.is_some(), value.is_some());
    let (key, value) = (group::encode(&decoded.0), decoded.1.as_ref().map(group::encode));
    assert_eq!(group::decode(&key, value.as_deref()), Ok(decoded));
    Some(())
}

fn groups() -> Inputs {
    let committed = group::Committed {
        offset: 70,
        leader_epoch: 0,
        metadata: "m".into(),
        unix_ms: 1 << 40,
        expires_unix_ms: Some(1 << 41),
    };
    let classic = group::ClassicMember {
        host: Some([0xfd00, 0, 0, 0, 0, 0, 0, 1].into()),
        protocols: vec![("range".into(), vec![1, 2].into())],
        ..Default::default()
    };
    let consumer = group::ConsumerMember {
        topics: ["a".into()].into(),
        assignor: Some(group::Assignor::Range),
        assigned: [PARTITION].into(),
        ..Default::default()
    };
    let encode = |(item, value): (Item, Option<Value>)| {
        let value = value.as_ref().map(group::encode).unwrap_or_default();
        record(&group::encode(&group::Key { item, group: "g".into() }), &value)
    };
    let records = [
        (Item::Group, Some(Value::ClassicGroup(Default::default()))),
        (Item::Group, Some(Value::ConsumerGroup(Default::default()))),
        (Item::Member("m".into()), Some(Value::ClassicMember(classic))),
        (Item::Member("m".into()), Some(Value::ConsumerMember(consumer))),
        (Item::Staged(PARTITION, 9), Some(Value::Offset(committed))),
        (Item::Offset(PARTITION), None),
        (Item::Ended(9), Some(Value::Ended(transaction::Ended { number: 7, unix_ms: 1 << 40 }))),
        (Item::Timing, Some(Value::Timing(Default::default()))),
    ];
    records.map(encode).into()
}

fn transaction(record: &[u8]) -> Option<()> {
    let (key, value) = key_and_value(record)?;
    let decoded = transaction::decode(key, value).ok()?;
    assert_eq!((decoded.0.as_bytes(), decoded.1.is_some()), (key, value.is_some()));
    let value = decoded.1.as_ref().map(Stored::encode);
    assert_eq!(transaction::decode(key, value.as_deref()), Ok(decoded));
    Some(())
}

fn transactions() -> Inputs {
    let producer = Producer { id: 1 << 40, epoch: 3 };
    let stored = Stored {
        producer,
        predecessor: Some(Predecessor { producer, has_timed_out: true }),
        timeout_ms: 60_000,
        state: State::Decided(Verdict::Commit),
        writer: producer,
        participants: [Participant::Partition(PARTITION), Participant::Group("g".into())].into(),
        began_unix_ms: 1 << 40,
        changed_unix_ms: 1 << 41,
        number: 7,
    };
    vec![record(b"id", &stored.encode()), record(b"id", &[])]
}

fn live() -> LiveSet {
    let live = RoaringTreemap::from_iter([1, 5, 70_000, 1 << 33]);
    let mut live_set = LiveSet { end: 1 << 34, live, ..LiveSet::default() };
    live_set.add(200_000..260_000, 9000);
    live_set
}

fn live_set(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQV", OF_LOG, body);
    let live_set = round_trip(&bytes, |it| LiveSet::decode(LOG, it), |it| it.encode(LOG))?;
    let first = Vec::from_iter(live_set.live.iter().take(100));
    assert!(first.is_sorted_by(|a, b| a < b) && first.iter().all(|&it| live_set.live.contains(it)));
    assert_eq!(first.len() as u64, live_set.live.len().min(100));
    assert_eq!(first.first().copied(), live_set.live.min());
    replay(live_set, None)
}

/// Replays a record with a value, twice.
fn replay(mut live_set: LiveSet, note: Option<&[u8]>) -> Option<()> {
    let headers = Vec::from_iter(note.map(|note| Header { name: b"", value: Some(note) }));
    let record = Record { offset: 1 << 35, timestamp_ms: 0, key: None, value: Some(b"v"), headers };
    (0..2).try_for_each(|_| live_set.replay(&record)).ok()?;
    match Note::of(&record).unwrap() {
        Some(Note::Staged) => return Some(()),
        Some(Note::Ends(entry)) => {
            assert_eq!(live_set.live.contains(entry.offset), entry.offset == 1 << 35)
        }
        Some(Note::Commits(change)) => {
            assert!((change.born - change.ended).is_subset(&live_set.live))
        }
        None => {}
    }
    assert!(live_set.live.contains(1 << 35) && live_set.weight >= store::weigh(None, b"v"));
    Some(())
}

fn note(note: &[u8]) -> Option<()> {
    replay(live(), Some(note))
}

fn notes() -> Inputs {
    let change = store::Change { born: [7, 8].into(), ended: live().live, weight: -100 };
    let notes =
        [Note::Staged, Note::Ends(store::Entry { offset: 5, weight: 81 }), Note::Commits(change)];
    notes.iter().map(|note| postcard::to_stdvec(note).unwrap()).collect()
}
