//! A log's manifest: where its partitions start, and what has taken the place of its first segments.
//!
//! A log has none until something is removed from it. It arrives by a rename, so it is never torn.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::envelope::{Envelope, FormatError, Seed};
use super::objects::Objects;
use super::pack::{Pack, is_pack_number};
use super::section::Section;
use super::totals::Totals;
use super::validation::{FAR, Validate, is_time};
use crate::base::ids::{Epoch, LogFile, LogId};
use crate::base::position::{LogPosition, Offset};

const MANIFEST: Envelope = Envelope(*b"KMQF");

/// What a restore or a recovery skips: 200 days of a million records a second in one partition. The offsets of the
/// first 511 restores stay below 2⁵³, so they are exact as JSON numbers.
pub const SKIPPED_OFFSETS: i64 = 1 << 44;

/// Where a partition that is known up to `end` goes on, once its topic has had so many restores and recoveries.
pub fn offset_after_loss(end: Offset, losses: u16) -> Offset {
    end + (i64::from(losses) - end.0 / SKIPPED_OFFSETS).max(1) * SKIPPED_OFFSETS
}

/// A single node's leader epoch, once a topic has had so many restores and recoveries. Clients ignore an epoch that is lower
/// than one that they know, so it is beyond any that a lost cluster has reached.
pub fn leader_epoch_after(losses: u16) -> i32 {
    i32::from(losses).saturating_mul(1 << 22)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Counts its saves.
    pub sequence: u64,
    /// The segments before this one are gone. What is left of them is in packs.
    pub first_segment: u32,
    /// No pack or object has had this number, or a higher one, in any manifest.
    pub next_pack: u32,
    /// In a cluster: it has all the objects before this one that the log's group has committed.
    pub next_object: u32,
    /// In the order of their numbers. Those that are left out at the end have lost nothing.
    pub partitions: Vec<Partition>,
    /// The first segments, as far as the bucket has them too.
    pub uploads: Vec<Upload>,
    /// The objects that have a pack of any of its chains.
    pub objects: Objects,
    /// Those that a restore could not read, or could not place. They are left in the bucket for the operator.
    pub spared_objects: Objects,
    /// Format 1 did not record when a batch arrived. The age of its batches counts from this time, at
    /// which it was first asked for.
    pub upgraded_unix_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// No earlier offset is served.
    pub start: Offset,
    /// What the segments that are gone added up to.
    pub base: Totals,
    /// How many transactions were aborted in those segments.
    pub base_aborts: u64,
    /// In the order of their offsets, which are all before those of the segments.
    pub packs: Vec<Section>,
    /// In the order of both their offsets and their times.
    pub horizons: Vec<Horizon>,
    /// Its batches in the manifest's uploads. They join the packs when their segments go.
    pub copies: Vec<Section>,
    pub cuts: Vec<Cut>,
    /// In a cluster: its packs in all the objects that the log's group has committed, until they expire.
    pub committed: Vec<Section>,
    /// Those from this object on are [current](Self::current).
    pub current_from: u32,
}

/// A segment that is both here and in the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    /// Of its batches.
    pub bytes: u64,
    /// When its last batch arrived.
    pub unix_ms: i64,
}

/// A restore found records up to `end`, so what an earlier epoch says of later offsets no longer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub epoch: Epoch,
    pub end: Offset,
}

/// Compaction had seen every tombstone before an offset by a certain time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Horizon {
    pub before: Offset,
    pub seen_unix_ms: i64,
}

impl Partition {
    /// All that the bucket has of it, in the order of offsets.
    pub fn remote_sections(&self) -> impl DoubleEndedIterator<Item = &Section> {
        self.packs.iter().filter(|it| it.is_remote()).chain(&self.copies)
    }

    pub fn rows(&self) -> [&[Section]; 3] {
        [&self.packs, &self.copies, &self.committed]
    }
}

impl Manifest {
    /// The log's partition number `slot`, counting from its first.
    pub fn partition(&self, slot: usize) -> &Partition {
        static WHOLE: Partition = Partition {
            start: Offset(0),
            base: Totals::NONE,
            base_aborts: 0,
            packs: Vec::new(),
            horizons: Vec::new(),
            copies: Vec::new(),
            cuts: Vec::new(),
            committed: Vec::new(),
            current_from: 0,
        };
        self.partitions.get(slot).unwrap_or(&WHOLE)
    }

    pub fn partition_mut(&mut self, slot: usize) -> &mut Partition {
        self.partitions.resize_with(self.partitions.len().max(slot + 1), Partition::default);
        &mut self.partitions[slot]
    }

    /// All that is served from outside the segments.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        self.partitions.iter().flat_map(|partition| &partition.packs)
    }

    pub fn local_packs(&self) -> impl Iterator<Item = &Pack> {
        self.sections().filter_map(Section::pack).filter(|it| it.remote.is_none())
    }

    pub fn remote_sections(&self) -> impl Iterator<Item = &Section> {
        self.partitions.iter().flat_map(Partition::remote_sections)
    }

    /// The packs in objects of format 1. Those of one object share its number.
    pub fn listed_remote_packs(&self) -> impl Iterator<Item = &Pack> {
        self.remote_sections().filter_map(Section::pack)
    }

    /// The objects of format 1 that it needs. Another replica may serve one that compaction has replaced here.
    pub fn listed_objects(&self) -> BTreeSet<LogFile> {
        let sections = self.partitions.iter().flat_map(Partition::rows).flatten();
        sections
            .filter_map(Section::pack)
            .map(Pack::frames_file)
            .filter(|it| it.is_remote())
            .collect()
    }

    /// The epoch of the last restore, or zero. Every later one is a start of this data directory.
    pub fn restored_in(&self) -> Epoch {
        self.partition(0).cuts.last().map_or(Epoch(0), |cut| cut.epoch)
    }

    /// The first segment that the bucket lacks.
    pub fn next_upload(&self) -> u32 {
        self.first_segment + self.uploads.len() as u32
    }

    /// For a rewrite that packs the first segments itself.
    pub fn forget_uploads(&mut self) {
        self.uploads.clear();
        self.partitions.iter_mut().for_each(|partition| partition.copies.clear());
    }

    pub fn memory_bytes(&self) -> usize {
        let sections: usize =
            self.partitions.iter().flat_map(Partition::rows).map(size_of_val).sum();
        size_of_val(self.partitions.as_slice())
            + size_of_val(self.uploads.as_slice())
            + sections
            + self.objects.memory_bytes()
    }

    pub fn encode(&self, log: LogId) -> Vec<u8> {
        debug_assert!(self.is_valid(), "{self:?}");
        MANIFEST.encode(Seed::of(&[log.0.as_bytes()]), self)
    }

    pub fn decode(log: LogId, bytes: &[u8]) -> Result<Self, FormatError> {
        let seed = Seed::of(&[log.0.as_bytes()]);
        MANIFEST.decode_or_upgrade::<Self, v1::Manifest>(seed, bytes)?.checked()
    }
}

impl Validate for Manifest {
    fn is_valid(&self) -> bool {
        let next_upload = self.first_segment.saturating_add(self.uploads.len() as u32);
        self.sequence < FAR
            && LogPosition::start_of(next_upload).pack().is_none()
            && is_pack_number(self.next_pack)
            && self.upgraded_unix_ms.is_none_or(is_time)
            && self.uploads.iter().all(|it| it.bytes <= u32::MAX.into())
            && self.objects.is_valid()
            && self.spared_objects.is_valid()
            && self.partitions.iter().all(Validate::is_valid)
    }
}

impl Validate for Partition {
    fn is_valid(&self) -> bool {
        self.start.is_valid()
            && self.base.is_valid()
            && self.base_aborts <= self.base.batches
            && self.packs.iter().chain(&self.copies).all(Validate::is_valid)
            && self.committed.iter().all(|it| it.is_valid() && it.is_remote())
            && self.horizons.iter().all(|it| it.before.is_valid() && is_time(it.seen_unix_ms))
            && self.cuts.iter().all(|it| it.end.is_valid())
    }
}

/// What format 1 stored differently.
pub(super) mod v1 {
    use serde::Deserialize;

    use crate::base::position::Offset;
    use crate::format::pack::v1::Pack;
    use crate::format::totals::Totals;

    #[derive(Deserialize)]
    pub struct Manifest {
        sequence: u64,
        first_segment: u32,
        next_pack: u32,
        partitions: Vec<Partition>,
        uploads: Vec<super::Upload>,
    }

    impl From<Manifest> for super::Manifest {
        fn from(old: Manifest) -> Self {
            let Manifest { sequence, first_segment, next_pack, partitions, uploads } = old;
            let partitions = partitions.into_iter().map(Into::into).collect();
            Self { sequence, first_segment, next_pack, partitions, uploads, ..Self::default() }
        }
    }

    #[derive(Deserialize)]
    struct Partition {
        start: Offset,
        base: Totals,
        base_aborts: u64,
        packs: Vec<Pack>,
        horizons: Vec<super::Horizon>,
        copies: Vec<Pack>,
        cuts: Vec<super::Cut>,
    }

    impl From<Partition> for super::Partition {
        fn from(old: Partition) -> Self {
            let Partition { start, base, base_aborts, packs, horizons, copies, cuts } = old;
            let [packs, copies] = [packs, copies]
                .map(|old| old.into_iter().map(|it| super::Section::Pack(it.into())).collect());
            Self { start, base, base_aborts, packs, horizons, copies, cuts, ..Self::default() }
        }
    }
}
