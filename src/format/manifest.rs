//! A log's manifest: where its partitions start, and what has taken the place of its first segments.
//!
//! A log has none until something is removed from it. It arrives by a rename, so it is never torn.

use serde::{Deserialize, Serialize};

use super::checkpoint::Totals;
use super::envelope::{Envelope, FormatError, Seed};
use super::pack::Pack;
use crate::base::ids::LogId;
use crate::base::position::Offset;

const MANIFEST: Envelope = Envelope(*b"KMQF");

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The segments before this one are gone. What is left of them is in packs.
    pub first_segment: u32,
    /// No pack has had this number, or a higher one, in any manifest.
    pub next_pack: u32,
    /// In the order of their numbers. Those that are left out at the end have lost nothing.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// No earlier offset is served.
    pub start: Offset,
    /// What the segments that are gone added up to.
    pub base: Totals,
    /// In the order of their offsets, which are all before those of the segments.
    pub packs: Vec<Pack>,
    /// In the order of both their offsets and their times.
    pub horizons: Vec<Horizon>,
}

/// Compaction had seen every tombstone before an offset by a certain time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Horizon {
    pub before: Offset,
    pub seen_unix_ms: i64,
}

impl Manifest {
    /// The log's partition number `slot`, counting from its first.
    pub fn partition(&self, slot: usize) -> &Partition {
        static WHOLE: Partition = Partition {
            start: Offset(0),
            base: Totals::NONE,
            packs: Vec::new(),
            horizons: Vec::new(),
        };
        self.partitions.get(slot).unwrap_or(&WHOLE)
    }

    pub fn partition_mut(&mut self, slot: usize) -> &mut Partition {
        self.partitions.resize_with(self.partitions.len().max(slot + 1), Partition::default);
        &mut self.partitions[slot]
    }

    pub fn packs(&self) -> impl Iterator<Item = &Pack> {
        self.partitions.iter().flat_map(|partition| &partition.packs)
    }

    pub fn encode(&self, log: LogId) -> Vec<u8> {
        MANIFEST.encode(Seed::of(&[log.0.as_bytes()]), self)
    }

    pub fn decode(log: LogId, bytes: &[u8]) -> Result<Self, FormatError> {
        MANIFEST.decode(Seed::of(&[log.0.as_bytes()]), bytes)
    }
}
