//! A log on its way to a shard, newly created or recovered.

use super::log::{Health, Log};
use super::spec::LogSpec;
use crate::base::ids::{Epoch, LogFile};
use crate::base::position::LogPosition;
use crate::format::bucket::Inventory;
use crate::format::checkpoint::{self, Checkpoint};
use crate::format::consensus::Consensus;
use crate::format::layout::Layout;
use crate::format::manifest::Manifest;
use crate::io::{PathOp, Script};
use crate::partition::Partition;

/// A log that is ready to be given to a shard. It is durable to its end, a block boundary.
pub struct OpenLog {
    pub spec: LogSpec,
    pub(super) checkpoint: Checkpoint,
    pub(super) manifest: Manifest,
    /// Its directory has files that the manifest has no use for.
    pub(super) has_obsolete_files: bool,
    pub(super) health: Health,
    /// Something that it had stored is gone or wrong.
    pub(super) is_damaged: bool,
}

/// What a replica was found to be.
pub struct Standing {
    pub consensus: Consensus,
    /// It may have forgotten a vote, or entries that it has confirmed.
    pub has_amnesia: bool,
}

impl OpenLog {
    /// A log of which nothing is known. It answers every request with an error.
    pub(super) fn unusable(spec: LogSpec) -> Self {
        Self { is_damaged: true, ..Self::unreadable(spec) }
    }

    /// Like [`Self::unusable`], because of an error that may pass.
    pub(super) fn unreadable(spec: LogSpec) -> Self {
        Self { health: Health::Unusable, ..Self::empty(spec, Checkpoint::default()) }
    }

    pub(super) fn empty(spec: LogSpec, checkpoint: Checkpoint) -> Self {
        Self {
            spec,
            checkpoint,
            manifest: Manifest::default(),
            has_obsolete_files: false,
            health: Health::Sound,
            is_damaged: false,
        }
    }

    /// A log whose directory has been filled from another node, and is durable.
    pub fn copied(spec: LogSpec, checkpoint: Checkpoint, manifest: Manifest) -> Self {
        Self { manifest, ..Self::empty(spec, checkpoint) }
    }

    /// `epoch` is that of this start.
    pub fn into_parts(self, epoch: Epoch) -> (LogSpec, Log, Vec<Partition>, Standing) {
        let Self { spec, checkpoint, manifest, health, is_damaged, .. } = self;
        let log = Log::new(&spec, &checkpoint, manifest, health, epoch);
        let partitions = Partition::restore_all(spec.id, &spec.partitions, checkpoint.partitions);
        let consensus = *checkpoint.consensus.unwrap_or_default();
        (spec, log, partitions, Standing { consensus, has_amnesia: is_damaged })
    }

    pub fn is_sound(&self) -> bool {
        self.health == Health::Sound && !self.is_damaged
    }

    pub fn has_obsolete_files(&self) -> bool {
        self.has_obsolete_files
    }

    /// Whether some of its batches are in a bucket.
    pub fn has_objects(&self) -> bool {
        self.manifest.remote_sections().next().is_some()
    }

    /// Has `script` make the directory of a log that is to go on from what the bucket has.
    pub fn restore(spec: &LogSpec, inventory: &Inventory, layout: &Layout, script: &mut Script) {
        let (manifest, end) =
            (&inventory.manifest, LogPosition::start_of(inventory.manifest.first_segment));
        let partition = |(slot, &number): (usize, &u32)| checkpoint::Partition {
            marks: inventory.marks.get(slot).copied().unwrap_or_default(),
            ..Partition::starting_at(spec.id, number, manifest.partition(slot)).snapshot()
        };
        let partitions = spec.partitions.iter().enumerate().map(partition).collect();
        let checkpoint = Checkpoint {
            manifest_sequence: manifest.sequence,
            end,
            durable: end,
            partitions,
            ..Default::default()
        };
        script.write(layout.file(spec.id.file(LogFile::Manifest)), 0, &manifest.encode(spec.id));
        script.write(layout.file(spec.id.file(checkpoint.file())), 0, &checkpoint.encode(spec.id));
        script.path(layout.log(spec.id), PathOp::SyncDirectory);
    }

    /// A new log. Its directory exists once `script` has run and the parent has been synced.
    pub fn create(spec: LogSpec, layout: &Layout, script: &mut Script) -> Self {
        // A replica that is added later has to be given a copy.
        let is_founder = spec.replica.as_ref().is_some_and(|it| it.assignment.is_founded_by(it.id));
        let consensus =
            spec.founding_consensus().map(|it| if is_founder { it } else { Box::default() });
        let checkpoint =
            Checkpoint { exposes_unsynced: spec.is_async(), consensus, ..Default::default() };
        script.path(layout.log(spec.id), PathOp::MakeDirectory);
        script.write(layout.file(spec.id.file(checkpoint.file())), 0, &checkpoint.encode(spec.id));
        script.path(layout.log(spec.id), PathOp::SyncDirectory);
        Self::empty(spec, checkpoint)
    }
}
