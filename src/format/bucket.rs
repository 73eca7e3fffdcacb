//! What a bucket holds under a broker's prefix, which is all that a restore needs.
//!
//! ```text
//! owner                      the broker that may write here
//! metadata                   the topics, users, ACLs and quotas, as in a data directory
//! backup/                    [all that is not in uploaded segments](super::backup)
//! logs/UUID/manifest         the log's inventory
//! logs/UUID/N-E.object       packs; in a cluster N-E-LEADER_EPOCH.object
//! logs/UUID/keys/E-N.keys    compacted files of the key index; in a cluster E-N-NODE.keys
//! ```
//!
//! `E` is the epoch of the start that uploaded an object, or in a cluster the founder's epoch. A
//! restore adds a *cut* to each partition of an inventory: its new epoch, and the offset at which
//! the restored records end. An index file of an earlier epoch covers nothing from there on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::checkpoint::{Marks, Totals};
use super::envelope::{Envelope, FormatError, Seed};
use super::manifest::{Manifest, Partition};
use super::names::{self, MANIFEST};
use super::section::Section;
use super::validation::{FAR, Validate};
use crate::base::ids::{Epoch, FileId, LogFile, LogId, Uploader};
use crate::base::position::Offset;

const OWNER: Envelope = Envelope(*b"KMQW");
const CLAIMS: Envelope = Envelope(*b"KMQN");
const INVENTORY: Envelope = Envelope(*b"KMQI");

pub const OWNER_KEY: &str = "owner";
pub const LOGS_KEY: &str = "logs/";

pub fn log_key(log: LogId) -> String {
    format!("{LOGS_KEY}{log}/")
}

pub fn index_key(log: LogId) -> String {
    log_key(log) + "keys/"
}

pub fn inventory_key(log: LogId) -> String {
    log_key(log) + MANIFEST
}

/// Of a file that [`LogFile::is_remote`].
pub fn object_key(FileId { log, file }: FileId) -> String {
    let name = names::file_name(file);
    if let LogFile::KeysObject(_) = file { index_key(log) + &name } else { log_key(log) + &name }
}

/// The start of a data directory that has last changed the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: Uuid,
    pub epoch: Epoch,
    /// Random, since two copies of a directory count the same epochs.
    pub start: Uuid,
    /// Raised before each job that changes the bucket.
    pub changes: u64,
    /// How often the cluster has been restored.
    pub restores: u16,
}

impl Owner {
    pub fn encode(&self) -> Vec<u8> {
        OWNER.encode(Seed::NONE, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        OWNER.decode_or_upgrade::<Self, v1::Owner>(Seed::NONE, bytes)?.checked()
    }
}

/// What a data directory knows of its bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// Those that the bucket may have, oldest first: the last that was found there, and those that the
    /// directory has tried to write since.
    pub owners: Vec<Owner>,
    /// Set until there are any owners.
    pub baseline: Option<Baseline>,
}

/// A directory as it was when it was found without claims, as one of format 1 is. What it appends later
/// must not make it look as if it had the records that the bucket has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    pub epoch: Epoch,
    /// A log that has been deleted, or that cannot be read, has `None`.
    pub logs: BTreeMap<LogId, Option<Progress>>,
}

/// How far a log has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub next_pack: u32,
    /// From each partition's start to its end.
    pub partitions: Vec<Range<Offset>>,
}

impl Progress {
    pub fn of(manifest: &Manifest, ends: impl IntoIterator<Item = Offset>) -> Self {
        let span = |(slot, end)| manifest.partition(slot).start..end;
        Self {
            next_pack: manifest.next_pack,
            partitions: ends.into_iter().enumerate().map(span).collect(),
        }
    }
}

impl Claims {
    pub fn of(owner: Owner) -> Self {
        Self { owners: vec![owner], baseline: None }
    }

    /// Whether the directory knows of every change up to `found`.
    pub fn cover(&self, found: &Owner) -> bool {
        self.owners.iter().any(|it| it.start == found.start && it.changes >= found.changes)
    }

    pub fn encode(&self) -> Vec<u8> {
        CLAIMS.encode(Seed::NONE, self)
    }

    /// The size of the file that starts with `bytes`.
    pub fn file_bytes(bytes: &[u8]) -> Result<usize, FormatError> {
        CLAIMS.claimed_bytes(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        CLAIMS.decode(Seed::NONE, bytes).and_then(Validate::checked)
    }
}

/// A log as it would be if nothing but the bucket were left.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub manifest: Manifest,
    /// For each of the manifest's partitions.
    pub marks: Vec<Marks>,
    /// Who wrote it. No earlier one may replace it.
    pub owner: Uploader,
}

impl Inventory {
    /// `marks` has one for each of the log's partitions.
    pub fn of(manifest: &Manifest, mut marks: Vec<Marks>, owner: Uploader) -> Self {
        let partition = |(slot, marks): (usize, &mut Marks)| {
            let Partition { start, cuts, .. } = manifest.partition(slot);
            let packs = manifest.partition(slot).restorable_packs();
            let end = packs.last().map_or(*start, |last| last.end().max(*start));
            *marks = Marks { keys: marks.keys.min(end), headers: marks.headers.min(end) };
            // An index needs a batch to go on from, and asks nothing else of those before its base.
            let base = Totals { next_offset: end, batches: (end.0 > 0).into(), ..Totals::NONE };
            Partition { start: *start, base, packs, cuts: cuts.clone(), ..Partition::default() }
        };
        let partitions = marks.iter_mut().enumerate().map(partition).collect();
        let uploads = Vec::new();
        let manifest = Manifest {
            sequence: 1,
            first_segment: 1,
            next_object: 0,
            partitions,
            uploads,
            objects: manifest.objects.clone(),
            spared_objects: manifest.spared_objects.clone(),
            ..*manifest
        };
        Self { manifest, marks, owner }
    }

    /// Whether it comes from a later state of the log. A crash can leave it one object ahead, but only with
    /// records that are still local.
    pub fn is_ahead_of(&self, log: &Progress) -> bool {
        let later = self.manifest.objects.within(log.next_pack..u32::MAX);
        let mut unknown_objects = BTreeSet::from_iter(later.take(2).map(|(number, _)| number));
        for (slot, partition) in self.manifest.partitions.iter().enumerate() {
            let Range { start, end } = log.partitions.get(slot).cloned().unwrap_or_default();
            let unknown = || partition.packs.iter().filter(|it| it.number() >= log.next_pack);
            if partition.start > start || unknown().any(|it| it.end() > end) {
                return true;
            }
            unknown_objects.extend(unknown().map(Section::number));
        }
        unknown_objects.len() > 1
    }

    pub fn encode(&self, log: LogId) -> Vec<u8> {
        debug_assert!(self.is_valid(), "{self:?}");
        INVENTORY.encode(Seed::of(&[log.0.as_bytes()]), self)
    }

    pub fn decode(log: LogId, bytes: &[u8]) -> Result<Self, FormatError> {
        let seed = Seed::of(&[log.0.as_bytes()]);
        INVENTORY.decode_or_upgrade::<Self, v1::Inventory>(seed, bytes)?.checked()
    }
}

impl Validate for Inventory {
    fn is_valid(&self) -> bool {
        self.manifest.is_valid()
    }
}

impl Validate for Owner {
    fn is_valid(&self) -> bool {
        self.epoch.is_valid() && self.changes < FAR && self.restores < u16::MAX
    }
}

impl Validate for Claims {
    fn is_valid(&self) -> bool {
        self.owners.iter().all(Validate::is_valid)
    }
}

/// What format 1 stored differently.
mod v1 {
    use serde::Deserialize;
    use uuid::Uuid;

    use crate::base::ids::Epoch;
    use crate::format::checkpoint;
    use crate::format::manifest::v1::Manifest;

    #[derive(Deserialize)]
    pub struct Inventory {
        manifest: Manifest,
        marks: Vec<checkpoint::Marks>,
    }

    impl From<Inventory> for super::Inventory {
        fn from(Inventory { manifest, marks }: Inventory) -> Self {
            Self { manifest: manifest.into(), marks, owner: Epoch(0).into() }
        }
    }

    #[derive(Deserialize)]
    pub struct Owner {
        cluster: Uuid,
        epoch: Epoch,
    }

    impl From<Owner> for super::Owner {
        fn from(Owner { cluster, epoch }: Owner) -> Self {
            Self { cluster, epoch, ..Self::default() }
        }
    }
}
