//! What format 1 stored differently, and how each value is upgraded as it is read.
//!
//! This is the whole migration. No file is converted ahead of its use: each is written in the current
//! format when it is next saved, and records, indexes and objects are read as they are. So a crash
//! during an upgrade is like any other. The metadata is saved first, which shuts out older releases.

use serde::Deserialize;

use super::{bucket, checkpoint, manifest};
use crate::base::ids::Epoch;
use crate::base::position::LogPosition;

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
    partitions: Vec<manifest::Partition>,
    uploads: Vec<manifest::Upload>,
}

impl From<Manifest> for manifest::Manifest {
    fn from(
        Manifest { sequence, first_segment, next_pack, partitions, uploads }: Manifest,
    ) -> Self {
        Self { sequence, first_segment, next_pack, partitions, uploads, upgraded_unix_ms: None }
    }
}

#[derive(Deserialize)]
pub struct Inventory {
    manifest: Manifest,
    marks: Vec<checkpoint::Marks>,
}

impl From<Inventory> for bucket::Inventory {
    fn from(Inventory { manifest, marks }: Inventory) -> Self {
        Self { manifest: manifest.into(), marks }
    }
}
