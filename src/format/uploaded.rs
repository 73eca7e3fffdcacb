//! The objects of a replicated log: the entry that commits one, and how a manifest keeps them.
//!
//! Replicas seal their segments and compact at different places, so an object is known by its offsets alone. A
//! partition's *current* packs follow each other without a gap from its start on. Any replica may serve them in the
//! place of what it has itself.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, Partition};
use super::pack::{Pack, is_pack_number};
use super::validation::Validate;

/// An object has no more, so that its entry fits a control frame.
pub const MAX_UPLOADED_PACKS: usize = 512;

/// An object that the leader has put in the bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uploaded {
    pub number: u32,
    pub packs: Vec<UploadedPack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UploadedPack {
    pub partition: u32,
    pub pack: Pack,
    /// It begins at the partition's start, and the packs before it are no longer current.
    pub restarts: bool,
}

impl Partition {
    /// In the order of their offsets.
    pub fn current(&self) -> impl DoubleEndedIterator<Item = &Pack> {
        self.committed.iter().filter(|pack| pack.number >= self.current_from)
    }

    /// What a restore from the bucket gets.
    pub fn restorable_packs(&self) -> Vec<Pack> {
        match self.committed.is_empty() {
            true => self.remote_packs().copied().collect(),
            false => self.current().copied().collect(),
        }
    }
}

impl Manifest {
    /// `partitions` are the log's.
    pub fn adopt(&mut self, Uploaded { number, packs }: &Uploaded, partitions: &[u32]) {
        (self.next_object, self.next_pack) = (number + 1, self.next_pack.max(number + 1));
        for &UploadedPack { partition, pack, restarts } in packs {
            let Ok(slot) = partitions.binary_search(&partition) else { continue };
            self.partition_mut(slot).committed.push(pack);
            if restarts {
                self.partition_mut(slot).current_from = *number;
                self.uploads.clear();
            }
        }
    }

    /// Forgets the committed packs that have expired, and lists those that are current and not served as the copies.
    pub fn list_copies(&mut self) {
        for partition in &mut self.partitions {
            partition.committed.retain(|pack| pack.totals.next_offset > partition.start);
            let served = BTreeSet::from_iter(partition.packs.iter().map(Pack::frames_file));
            let copies = partition.current().filter(|pack| !served.contains(&pack.frames_file()));
            partition.copies = copies.copied().collect();
        }
    }

    /// For a replicated log. What it has uploaded while it was a single node's counts as committed.
    pub fn commit_inherited_objects(&mut self) {
        for partition in self.partitions.iter_mut().filter(|it| it.committed.is_empty()) {
            partition.committed = partition.remote_packs().copied().collect();
            // Compaction may have made local packs of some, and kept later ones.
            if !partition.packs.is_sorted_by_key(|pack| pack.remote.is_none()) {
                partition.current_from = self.next_pack;
            }
        }
    }
}

impl Validate for Uploaded {
    fn is_valid(&self) -> bool {
        let is_own = |it: &Pack| {
            it.is_valid()
                && it.remote.is_some()
                && it.number == self.number
                && it.totals.batches > 0
        };
        is_pack_number(self.number.saturating_add(1))
            && self.packs.len() <= MAX_UPLOADED_PACKS
            && self.packs.iter().all(|it| is_own(&it.pack))
    }
}
