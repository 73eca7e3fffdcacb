//! A replica as a checkpoint found it, and what has to be durable before that may be saved.

use super::Replica;
use crate::base::ids::{FileId, LogId};
use crate::base::position::LogPosition;
use crate::base::time::{Moment, Now};
use crate::cache::Cache;
use crate::format::checkpoint::Checkpoint;
use crate::partition::{COLUMNS, EXPIRY_MS, Partition};
use crate::storage::Disk;

/// How much a checkpoint does for one replica. Each does all that the one before does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// It makes the log independent of the journal's older rounds.
    Flush,
    /// It saves the partitions, so that a restart need not replay their entries.
    Save,
    /// The log is idle: its last block is padded, and it gives back its memory, files and reserved space.
    Release,
    /// It records that the broker has stopped cleanly.
    Close,
}

pub struct PendingCheckpoint {
    log: LogId,
    end: LogPosition,
    depth: Depth,
    /// Whether the replica differs from its last saved checkpoint.
    has_changed: bool,
    to_save: Option<Checkpoint>,
}

impl PendingCheckpoint {
    pub fn log(&self) -> LogId {
        self.log
    }

    pub fn end(&self) -> LogPosition {
        self.end
    }

    pub fn to_save(&self) -> Option<&Checkpoint> {
        self.to_save.as_ref()
    }
}

impl Replica {
    /// Whether it has changed since a checkpoint last looked at it.
    pub fn is_unsettled(&self) -> bool {
        self.version() != self.checkpointed
    }

    /// An async log has to record that it stopped cleanly, or it will skip offsets at the next start.
    pub fn needs_final_checkpoint(&self) -> bool {
        (self.spec.is_async() || self.index_is_damaged) && !self.has_failed()
    }

    pub fn last_append(&self) -> Moment {
        self.last_append
    }

    /// Notes what the replica holds now, and starts to flush that. `carry_bytes` is how much of
    /// partial blocks the journal may yet be given again.
    pub fn begin_checkpoint(
        &mut self,
        depth: Depth,
        carry_bytes: &mut usize,
        cache: &mut Cache,
        now: Now,
    ) -> PendingCheckpoint {
        let no_bytes = &mut 0;
        self.log
            .begin_checkpoint(if depth >= Depth::Release { no_bytes } else { carry_bytes }, cache);
        self.checkpointed = self.version();
        let (is_async, is_final) = (self.spec.is_async(), depth == Depth::Close);
        let has_changed = self.log.differs_from_saved()
            || self.replication().is_some_and(|it| it.has_unsaved_commits())
            || self.index_is_damaged
            || (is_final && is_async);
        let to_save = (has_changed && depth >= Depth::Save).then(|| {
            self.expire_producers(now.unix_ms - EXPIRY_MS);
            for (number, slot) in self.slots.iter_mut().enumerate() {
                self.index_writer.spill(&mut slot.partition, number, 1);
            }
            Checkpoint {
                exposes_unsynced: is_async && !is_final,
                rebuild_indexes: self.index_is_damaged,
                partitions: self.partitions().map(Partition::snapshot).collect(),
                consensus: self.replication().map(|it| it.entries().saved().clone().into()),
                ..self.log.next_checkpoint()
            }
        });
        PendingCheckpoint { log: self.id(), end: self.log.end(), depth, has_changed, to_save }
    }

    /// Whether the segments and the index files have all that the checkpoint relies on, or never will.
    pub fn is_flushed(&self, pending: &PendingCheckpoint) -> bool {
        self.has_failed()
            || (self.log.is_flushed(pending.end)
                && pending.to_save().is_none_or(|it| self.has_written_indexes(it)))
    }

    /// Whether the index files have the blocks that a checkpoint counts.
    pub fn has_written_indexes(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.partitions.iter().zip(self.partitions()).all(|(saved, partition)| {
            let blocks = COLUMNS.map(|column| partition.index().array(column).blocks());
            blocks.into_iter().zip(saved.blocks()).all(|(written, saved)| written >= saved)
        })
    }

    /// Adds the files with unsynced blocks that the checkpoint relies on. The caller syncs them.
    pub fn collect_unsynced(&mut self, pending: &PendingCheckpoint, files: &mut Vec<FileId>) {
        if !pending.has_changed {
            return;
        }
        files.extend(self.log.unsynced_segment(pending.end));
        let saved = pending.to_save.iter().flat_map(|checkpoint| &checkpoint.partitions);
        for (saved, slot) in saved.zip(&mut self.slots) {
            for (column, blocks) in COLUMNS.into_iter().zip(saved.blocks()) {
                let array = slot.partition.array_mut(column);
                let unsynced = std::mem::replace(&mut array.synced_blocks, blocks)..blocks;
                files.extend(array.files(unsynced).map(|(file, _)| file));
            }
        }
    }

    /// All of the checkpoint is durable.
    pub fn finish_checkpoint(
        &mut self,
        pending: PendingCheckpoint,
        cache: &mut Cache,
        disk: &mut Disk,
    ) {
        if let Some(checkpoint) = &pending.to_save {
            self.log.on_checkpoint_saved(checkpoint);
            if let (Some(replication), Some(saved)) = (&mut self.replication, &checkpoint.consensus)
            {
                replication.on_checkpoint_saved(saved);
            }
        }
        if pending.depth >= Depth::Release && self.log.end() == pending.end {
            self.log.park(cache);
            self.log.release_space(disk);
            self.shrink_queues();
            self.shrink();
            disk.release(self.id(), |_| true);
        }
    }
}
