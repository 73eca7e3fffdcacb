//! What a bucket holds under a broker's prefix, which is all that a restore needs.
//!
//! ```text
//! owner                      the broker that may write here
//! metadata                   the topics, as in a data directory
//! logs/UUID/manifest         the log's inventory
//! logs/UUID/N.object         packs
//! logs/UUID/keys/E-N.keys    compacted files of the key index
//! ```

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::checkpoint::{Marks, Totals};
use super::envelope::{Envelope, FormatError, Seed};
use super::layout::{self, MANIFEST};
use super::manifest::{Manifest, Partition};
use super::sense::Sense;
use super::v1;
use crate::base::ids::{Epoch, FileId, LogFile, LogId};

const OWNER: Envelope = Envelope(*b"KMQW");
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
    let name = layout::file_name(file);
    if let LogFile::KeysObject(_) = file { index_key(log) + &name } else { log_key(log) + &name }
}

/// One start of one data directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: Uuid,
    pub epoch: Epoch,
}

impl Owner {
    pub fn encode(&self) -> Vec<u8> {
        OWNER.encode(Seed::NONE, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        OWNER.decode(Seed::NONE, bytes).and_then(Sense::checked)
    }
}

/// A log as it would be if nothing but the bucket were left.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub manifest: Manifest,
    /// For each of the manifest's partitions.
    pub marks: Vec<Marks>,
}

impl Inventory {
    /// `marks` has one for each of the log's partitions.
    pub fn of(manifest: &Manifest, mut marks: Vec<Marks>) -> Self {
        let partition = |(slot, marks): (usize, &mut Marks)| {
            let Partition { start, cuts, .. } = manifest.partition(slot);
            let packs = Vec::from_iter(manifest.partition(slot).remote_packs().copied());
            let end = packs.last().map_or(*start, |last| last.totals.next_offset.max(*start));
            *marks = Marks { keys: marks.keys.min(end), headers: marks.headers.min(end) };
            // An index needs a batch to go on from, and asks nothing else of those before its base.
            let base = Totals { next_offset: end, batches: (end.0 > 0).into(), ..Totals::NONE };
            Partition { start: *start, base, packs, cuts: cuts.clone(), ..Partition::default() }
        };
        let partitions = marks.iter_mut().enumerate().map(partition).collect();
        let uploads = Vec::new();
        let manifest = Manifest { sequence: 1, first_segment: 1, partitions, uploads, ..*manifest };
        Self { manifest, marks }
    }

    pub fn encode(&self, log: LogId) -> Vec<u8> {
        debug_assert!(self.makes_sense(), "{self:?}");
        INVENTORY.encode(Seed::of(&[log.0.as_bytes()]), self)
    }

    pub fn decode(log: LogId, bytes: &[u8]) -> Result<Self, FormatError> {
        let seed = Seed::of(&[log.0.as_bytes()]);
        INVENTORY.decode_or_upgrade::<Self, v1::Inventory>(seed, bytes)?.checked()
    }
}
