//! What format 1 stored differently, and how each value is upgraded as it is read.
//!
//! This is the whole migration. No file is converted ahead of its use: each is written in the current
//! format when it is next saved, and records, indexes and objects are read as they are. So a crash
//! during an upgrade is like any other. The metadata is saved first, which shuts out older releases.

use std::collections::BTreeMap;

use serde::Deserialize;
use uuid::Uuid;

use super::checkpoint::Totals;
use super::{access, bucket, checkpoint, manifest, metadata, pack};
use crate::base::ids::{Epoch, LogId, TopicId};
use crate::base::position::{LogPosition, Offset};

fn upgrade_all<Old: Into<New>, New>(old: Vec<Old>) -> Vec<New> {
    old.into_iter().map(Into::into).collect()
}

#[derive(Deserialize)]
pub struct Snapshot {
    cluster: Uuid,
    epoch: Epoch,
    sequence: u64,
    journals: u16,
    topics: Vec<Topic>,
    doomed: Vec<LogId>,
    access: Vec<access::Change>,
}

impl From<Snapshot> for metadata::Snapshot {
    fn from(old: Snapshot) -> Self {
        let Snapshot { cluster, epoch, sequence, journals, topics, doomed, access } = old;
        let (topics, doomed_objects) = (upgrade_all(topics), doomed.clone());
        Self { cluster, epoch, sequence, journals, topics, doomed, doomed_objects, access }
    }
}

#[derive(Deserialize)]
struct Topic {
    id: TopicId,
    name: String,
    settings: BTreeMap<String, String>,
    logs: Vec<LogId>,
    groups: Vec<u16>,
}

impl From<Topic> for metadata::Topic {
    fn from(Topic { id, name, settings, logs, groups }: Topic) -> Self {
        Self { id, name, settings, logs, groups, leader_epoch: 0 }
    }
}

#[derive(Deserialize)]
pub struct Changes(Vec<Change>);

#[derive(Deserialize)]
enum Change {
    Create(Topic),
    Delete(TopicId),
    Alter(Topic),
    Access(access::Change),
}

impl From<Changes> for Vec<metadata::Change> {
    fn from(Changes(old): Changes) -> Self {
        let upgrade = |change| match change {
            Change::Create(topic) => metadata::Change::Create(topic.into()),
            Change::Delete(id) => metadata::Change::Delete(id),
            Change::Alter(topic) => metadata::Change::Alter(topic.into()),
            Change::Access(change) => metadata::Change::Access(change),
        };
        old.into_iter().map(upgrade).collect()
    }
}

#[derive(Deserialize)]
pub struct Checkpoint {
    sequence: u64,
    manifest_sequence: u64,
    epoch: Epoch,
    end: LogPosition,
    durable: LogPosition,
    exposes_unsynced: bool,
    rebuild_indexes: bool,
    segment_opened_unix_ms: Option<i64>,
    partitions: Vec<checkpoint::Partition>,
}

impl From<Checkpoint> for checkpoint::Checkpoint {
    fn from(old: Checkpoint) -> Self {
        Self {
            sequence: old.sequence,
            manifest_sequence: old.manifest_sequence,
            epoch: old.epoch,
            end: old.end,
            durable: old.durable,
            exposes_unsynced: old.exposes_unsynced,
            rebuild_indexes: old.rebuild_indexes,
            segment_opened_unix_ms: old.segment_opened_unix_ms,
            clock: None,
            partitions: old.partitions,
        }
    }
}

#[derive(Deserialize)]
pub struct Manifest {
    sequence: u64,
    first_segment: u32,
    next_pack: u32,
    partitions: Vec<Partition>,
    uploads: Vec<manifest::Upload>,
}

impl From<Manifest> for manifest::Manifest {
    fn from(old: Manifest) -> Self {
        let Manifest { sequence, first_segment, next_pack, partitions, uploads } = old;
        let partitions = upgrade_all(partitions);
        Self { sequence, first_segment, next_pack, partitions, uploads, upgraded_unix_ms: None }
    }
}

#[derive(Deserialize)]
struct Partition {
    start: Offset,
    base: Totals,
    base_aborts: u64,
    packs: Vec<Pack>,
    horizons: Vec<manifest::Horizon>,
    copies: Vec<Pack>,
    cuts: Vec<manifest::Cut>,
}

impl From<Partition> for manifest::Partition {
    fn from(old: Partition) -> Self {
        let Partition { start, base, base_aborts, packs, horizons, copies, cuts } = old;
        let (packs, copies) = (upgrade_all(packs), upgrade_all(copies));
        Self { start, base, base_aborts, packs, horizons, copies, cuts }
    }
}

#[derive(Deserialize)]
struct Pack {
    number: u32,
    totals: Totals,
    remote: Option<Remote>,
}

#[derive(Deserialize)]
struct Remote {
    frames_at: u32,
    footer_at: u32,
    cells_at: u32,
}

impl From<Pack> for pack::Pack {
    fn from(Pack { number, totals, remote }: Pack) -> Self {
        let remote = remote.map(|Remote { frames_at, footer_at, cells_at }| pack::Remote {
            owner: Epoch(0),
            frames_at,
            footer_at,
            cells_at,
        });
        Self { number, totals, remote }
    }
}

#[derive(Deserialize)]
pub struct Inventory {
    manifest: Manifest,
    marks: Vec<checkpoint::Marks>,
}

impl From<Inventory> for bucket::Inventory {
    fn from(Inventory { manifest, marks }: Inventory) -> Self {
        Self { manifest: manifest.into(), marks, owner: Epoch(0) }
    }
}

#[derive(Deserialize)]
pub struct Owner {
    cluster: Uuid,
    epoch: Epoch,
}

impl From<Owner> for bucket::Owner {
    fn from(Owner { cluster, epoch }: Owner) -> Self {
        Self { cluster, epoch, ..Self::default() }
    }
}
