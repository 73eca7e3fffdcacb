//! What a job knows of its log. A job shares no state with the shard that has submitted it.

use crate::base::ids::LeaderEpoch;
use crate::base::position::Offset;
use crate::format::checkpoint::{Marks, Totals};
use crate::format::manifest::Manifest;
use crate::format::uploaded::Uploaded;
use crate::partition::{Index, Partition};
use crate::replica::{Replica, RetainSet};
use crate::storage::LogSpec;

/// A log as it was when a job was submitted.
pub struct Snapshot {
    pub spec: LogSpec,
    pub manifest: Manifest,
    /// Each with what consumers may see of it.
    pub partitions: Vec<(Index, Totals)>,
    pub marks: Vec<Marks>,
    /// For each partition, where its first open transaction begins, or the retain set ends.
    pub unstable: Vec<Option<Offset>>,
    pub retain_set: Option<RetainSet>,
    /// The segments before this one are sealed, and no recovery has to read them again.
    pub settled_segment: u32,
    /// The epoch in which the replica may change the bucket. `None` for a follower.
    pub leads_in: Option<LeaderEpoch>,
    /// In a cluster: the committed objects that the manifest lacks, and how many of them it may take in.
    pub uploaded: Vec<Uploaded>,
    pub saved_uploads: usize,
    pub unix_ms: i64,
}

impl Snapshot {
    pub fn of(
        replica: &Replica,
        manifest: Manifest,
        retain_set: Option<RetainSet>,
        unix_ms: i64,
    ) -> Self {
        let slots = 0..replica.partitions().len();
        let partition = |slot| (replica.partition(slot).index().clone(), replica.visible(slot));
        let unstable = |slot| {
            let open = Some(replica.stable(slot)).filter(|it| *it != replica.visible(slot));
            let set_end = retain_set.as_ref().map(|it| it.before);
            open.map(|it| it.next_offset).into_iter().chain(set_end).min()
        };
        let uploaded = replica.replication().map_or(&[][..], |it| it.entries().uploaded());
        // A draft has some already.
        let adopted = uploaded.partition_point(|it| it.1.number < manifest.next_object);
        Self {
            leads_in: replica.leads_in(),
            uploaded: uploaded[adopted..].iter().map(|it| it.1.clone()).collect(),
            saved_uploads: replica
                .replication()
                .map_or(0, |it| it.saved_uploads().saturating_sub(adopted)),
            spec: replica.spec().clone(),
            manifest,
            partitions: slots.clone().map(partition).collect(),
            marks: replica.partitions().map(Partition::marks).collect(),
            unstable: slots.map(unstable).collect(),
            retain_set,
            settled_segment: replica.settled_segment(),
            unix_ms,
        }
    }

    pub fn slots(&self) -> std::ops::Range<usize> {
        0..self.partitions.len()
    }

    /// The manifest, with all the objects that are committed.
    pub fn with_uploaded(&self) -> Manifest {
        let mut manifest = self.manifest.clone();
        #[cfg(test)]
        if crate::base::planted::Bug::StaleInventory.is_planted() {
            return manifest;
        }
        self.uploaded.iter().for_each(|it| manifest.adopt(it, &self.spec.partitions));
        manifest
    }

    pub fn memory_bytes(&self) -> usize {
        let indexes = self.partitions.iter().map(|(it, _)| size_of::<Index>() + it.memory_bytes());
        // A job makes a manifest of its own, and encodes it.
        indexes.sum::<usize>() + 3 * self.manifest.memory_bytes()
    }
}
