//! The objects of a replicated log: the entry that commits one, and how a manifest keeps them.
//!
//! Replicas seal their segments and compact at different places, so an object is known by its offsets alone. A
//! partition's *current* packs follow each other without a gap from its start on. Any replica may serve them in the
//! place of what it has itself.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::chain::{Chain, Link};
use super::manifest::{Manifest, Partition};
use super::pack::{Pack, is_pack_number};
use super::queue::slot_among;
use super::section::{self, Section};
use super::totals::Totals;
use super::validation::Validate;
use crate::base::ids::{LogFile, Uploader};
use crate::base::position::Offset;

/// An object has no more, so that its entry fits a control frame.
pub const MAX_UPLOADED_PACKS: usize = 512;

/// An object that the leader has put in the bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uploaded {
    pub number: u32,
    pub owner: Uploader,
    pub packs: Vec<UploadedPack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UploadedPack {
    pub partition: u32,
    /// Of the earlier packs in its list.
    pub before: Totals,
    pub link: Link,
    /// It begins at the partition's start, and the packs before it are no longer current.
    pub restarts: bool,
}

impl Partition {
    /// In the order of their offsets.
    pub fn current(&self) -> impl DoubleEndedIterator<Item = &Section> {
        self.committed.iter().filter(|it| it.number() >= self.current_from)
    }

    /// Where the [restorable packs](Self::restorable_packs) end. `None` if they leave out a local pack.
    pub fn restorable_end(&self) -> Option<Offset> {
        let last = match self.committed.is_empty() {
            true => self.remote_sections().next_back(),
            false => self.current().next_back(),
        };
        let has_hole = self.committed.is_empty()
            && !self.packs.iter().chain(&self.copies).is_sorted_by_key(|it| !it.is_remote());
        (!has_hole).then(|| last.map_or(Offset(0), Section::end))
    }

    /// What a restore from the bucket gets.
    pub fn restorable_packs(&self) -> Vec<Section> {
        let mut all = Vec::new();
        match self.committed.is_empty() {
            true => section::append(&mut all, self.remote_sections().copied()),
            false => all.extend(self.current()),
        }
        all
    }

    /// What this replica does not serve of a committed section.
    fn unserved(&self, section: Section, listed: &BTreeSet<LogFile>) -> Option<Section> {
        let chain = match section {
            Section::Pack(pack) => {
                return (!listed.contains(&pack.frames_file())).then_some(section);
            }
            Section::Chain(chain) => chain,
        };
        match self.packs.iter().filter_map(Section::chain).rfind(|it| chain.has(it.last)) {
            Some(served) if served.last == chain.last => None,
            Some(served) => Some(Section::Chain(Chain { before: served.last.end, ..chain })),
            None => Some(section),
        }
    }
}

impl Manifest {
    /// `partitions` are the log's. Packs that have expired are left out, since their object may have gone.
    pub fn adopt(&mut self, &Uploaded { number, owner, ref packs }: &Uploaded, partitions: &[u32]) {
        (self.next_object, self.next_pack) = (number + 1, self.next_pack.max(number + 1));
        let mut is_needed = false;
        for &UploadedPack { partition, before, link, restarts } in packs {
            let Some(slot) = slot_among(partitions, partition) else { continue };
            let kept = self.partition_mut(slot);
            if link.end.next_offset > kept.start {
                section::append(&mut kept.committed, [Section::Chain(Chain::new(before, link))]);
                is_needed = true;
            }
            if restarts {
                kept.current_from = number;
                self.uploads.clear();
            }
        }
        if is_needed {
            self.objects.insert(number, owner);
        }
    }

    /// Lists the current packs that are not served as the copies.
    pub fn list_copies(&mut self) {
        for partition in &mut self.partitions {
            let listed =
                partition.packs.iter().filter_map(Section::pack).map(Pack::frames_file).collect();
            partition.copies =
                partition.current().filter_map(|&it| partition.unserved(it, &listed)).collect();
        }
    }

    /// For a replicated log. What it has uploaded while it was a single node's counts as committed.
    pub fn commit_inherited_objects(&mut self) {
        for partition in self.partitions.iter_mut().filter(|it| it.committed.is_empty()) {
            partition.committed = partition.restorable_packs();
            // Compaction may have made local packs of some, and kept later ones.
            if !partition.packs.is_sorted_by_key(|it| !it.is_remote()) {
                partition.current_from = self.next_pack;
            }
        }
    }
}

impl Validate for Uploaded {
    fn is_valid(&self) -> bool {
        let is_own = |it: &UploadedPack| {
            it.link.number == self.number && Chain::new(it.before, it.link).is_valid()
        };
        is_pack_number(self.number.saturating_add(1))
            && self.packs.len() <= MAX_UPLOADED_PACKS
            && self.packs.iter().all(is_own)
    }
}
