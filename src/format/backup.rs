//! The backup: all that a bucket holds beyond the topics and their uploaded segments.
//!
//! ```text
//! backup/point          the restore point, which names the objects
//! backup/E-L-N.backup   object N of the start E, in a cluster under the metadata's leader epoch L
//!
//! object = each extent's frame… | index
//! frame  = checksum | arrival | fate | batch
//! ```
//!
//! An object has at most one *extent* of each partition, in the order of their keys. A partition's extents
//! follow each other in the order of the point's objects.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::batch::{self, BatchHeader};
use super::checksum::{crc32c, crc32c_append};
use super::envelope::{Envelope, FormatError, Seed};
use super::time::Arrival;
use super::validation::{FAR, Validate, is_time};
use crate::base::ids::{Epoch, LeaderEpoch, LogId, Uploader};
use crate::base::limits::MAX_REQUEST_BYTES;
use crate::base::position::Offset;

const POINT: Envelope = Envelope(*b"KMQH");
const INDEX: Envelope = Envelope(*b"KMQU");

pub const BACKUP_KEY: &str = "backup/";
pub const POINT_KEY: &str = "backup/point";
/// All of the backup hangs on its point, so that is kept twice. The copy is written second.
pub const POINT_KEYS: [&str; 2] = [POINT_KEY, "backup/point.copy"];

pub const FRAME_HEADER_BYTES: usize = 16;
/// So much of a frame tells its size.
pub const FRAME_LEAD_BYTES: usize = FRAME_HEADER_BYTES + batch::HEADER_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    pub owner: Uploader,
    pub number: u64,
}

impl ObjectId {
    pub fn key(self) -> String {
        format!("{BACKUP_KEY}{self}")
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (epoch, rest) = name.strip_suffix(".backup")?.split_once('-')?;
        let (leader_epoch, number) = rest.split_once('-')?;
        let (epoch, leader_epoch) =
            (Epoch(epoch.parse().ok()?), LeaderEpoch(leader_epoch.parse().ok()?));
        Some(Self { owner: Uploader { epoch, leader_epoch }, number: number.parse().ok()? })
    }

    fn seed(self) -> Seed {
        Seed::of(&[self.to_string().as_bytes()])
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}-{}-{:010}.backup",
            self.owner.epoch.0, self.owner.leader_epoch.0, self.number
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub index_at: u64,
    pub index_bytes: u32,
}

impl Object {
    pub fn bytes(&self) -> u64 {
        self.index_at + u64::from(self.index_bytes)
    }
}

/// One consistent state of all partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    /// Who wrote it. No earlier one may replace it.
    pub owner: Uploader,
    /// It has all that was acknowledged before this time.
    pub unix_ms: i64,
    /// The logs that could not be read then, and so are older.
    pub behind: Vec<LogId>,
    /// The records of the transactions' coordinators. While there are no more, no transaction has ended.
    pub transaction_records: u64,
    pub objects: Vec<Object>,
}

impl Point {
    pub fn encode(&self) -> Vec<u8> {
        POINT.encode(Seed::NONE, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        POINT.decode(Seed::NONE, bytes).and_then(Validate::checked)
    }
}

impl Validate for Point {
    fn is_valid(&self) -> bool {
        let is_valid =
            |it: &Object| it.index_at < FAR && it.index_bytes as usize <= MAX_REQUEST_BYTES;
        is_time(self.unix_ms) && self.objects.iter().all(is_valid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub log: LogId,
    pub partition: u32,
}

/// Which of a partition's offsets are where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub start: Offset,
    /// The log's inventory has all before this. `None` if the inventory does not count, as for a compacted topic.
    pub uploaded: Option<Offset>,
    pub end: Offset,
}

impl Bounds {
    /// The backup needs nothing before this.
    pub fn floor(&self) -> Offset {
        self.uploaded.map_or(self.start, |it| it.max(self.start))
    }
}

/// A partition's batches since its previous extent, up to the end of its bounds. It may have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub key: Key,
    pub bounds: Bounds,
    /// It has all batches from the floor on, and so replaces the earlier extents.
    pub is_full: bool,
    /// Some frame has [`Fate::Undecided`].
    pub has_undecided: bool,
    pub at: u64,
    pub bytes: u64,
}

pub fn encode_index(id: ObjectId, extents: &[Extent]) -> Vec<u8> {
    INDEX.encode(id.seed(), &extents)
}

pub fn decode_index(object: &Object, bytes: &[u8]) -> Result<Vec<Extent>, FormatError> {
    let extents: Vec<Extent> = INDEX.decode(object.id.seed(), bytes)?;
    let is_valid = |&Extent { bounds, at, bytes, .. }: &Extent| {
        [bounds.start, bounds.end].iter().chain(&bounds.uploaded).all(Validate::is_valid)
            && at.checked_add(bytes).is_some_and(|end| end <= object.index_at)
    };
    let is_sound = extents.iter().all(is_valid) && extents.is_sorted_by(|a, b| a.key < b.key);
    is_sound.then_some(extents).ok_or(FormatError::Contents)
}

/// What had become of a batch's transaction when its extent was cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is committed, or has no transaction.
    Counts,
    /// With the first offset of its transaction.
    Aborted(Offset),
    /// Its producer's next marker decides. Without one, the transaction is open.
    Undecided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub arrival: Arrival,
    pub fate: Fate,
    pub header: BatchHeader,
    pub batch: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The size of the frame that starts with `lead`, if one could in an extent that ends at the offset `end`.
    pub fn claimed_bytes(lead: &[u8], end: Offset) -> Option<usize> {
        let header = BatchHeader::parse(lead.get(FRAME_HEADER_BYTES..)?).ok()?;
        let is_likely =
            (0..end.0).contains(&header.base_offset) && header.total_bytes() <= MAX_REQUEST_BYTES;
        is_likely.then(|| FRAME_HEADER_BYTES + header.total_bytes())
    }

    /// `None` unless `bytes` are one intact frame of this partition. It lacks its batch, so it borrows nothing.
    pub fn check(key: Key, bytes: &[u8]) -> Option<Frame<'static>> {
        let (stored, batch) = bytes.split_first_chunk::<FRAME_HEADER_BYTES>()?;
        let fate = match i64::from_le_bytes(*stored.last_chunk()?) {
            -1 => Fate::Counts,
            -2 => Fate::Undecided,
            first => Fate::Aborted(Some(Offset(first)).filter(Validate::is_valid)?),
        };
        let arrival = Arrival(u32::from_le_bytes(*stored[4..].first_chunk()?));
        let frame = Frame { arrival, fate, header: BatchHeader::parse(batch).ok()?, batch };
        let is_valid =
            Offset(frame.header.base_offset).is_valid() && frame.header.last_offset_delta >= 0;
        (is_valid && frame.header.total_bytes() == batch.len() && frame.encode(key) == *stored)
            .then_some(Frame { batch: &[], ..frame })
    }

    /// Gives it the batch of the `bytes` that have been checked.
    pub fn with(self, bytes: &[u8]) -> Frame<'_> {
        Frame { batch: &bytes[FRAME_HEADER_BYTES..], ..self }
    }

    /// What comes before the batch. It does not depend on the frame's place, so a merge keeps it.
    pub fn encode(&self, key: Key) -> [u8; FRAME_HEADER_BYTES] {
        let fate = match self.fate {
            Fate::Counts => -1,
            Fate::Undecided => -2,
            Fate::Aborted(first) => first.0,
        };
        let mut bytes = [0; FRAME_HEADER_BYTES];
        bytes[4..8].copy_from_slice(&self.arrival.0.to_le_bytes());
        bytes[8..].copy_from_slice(&fate.to_le_bytes());
        let parts = [&key.partition.to_le_bytes(), &bytes[4..], self.batch];
        let checksum = parts.into_iter().fold(crc32c(key.log.0.as_bytes()), crc32c_append);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn next_offset(&self) -> Offset {
        self.header.offsets().end
    }
}
