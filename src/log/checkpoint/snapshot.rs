//! One log as a checkpoint found it, and what has to be durable before that may be saved.

use super::Run;
use crate::base::ids::{FileId, LogId};
use crate::base::position::LogPosition;
use crate::base::time::Now;
use crate::format::checkpoint::Checkpoint;
use crate::log::index::COLUMNS;
use crate::log::producers::EXPIRY_MS;
use crate::log::state::Log;

pub struct Snapshot {
    pub log: LogId,
    pub end: LogPosition,
    /// Whether the log has changed since it was last saved.
    pub has_news: bool,
    /// None if it is not to be saved.
    pub checkpoint: Option<Checkpoint>,
    pub rests: bool,
}

impl Snapshot {
    /// Notes what the log holds now, and sets it to flush that.
    pub fn take(log: &mut Log, rests: bool, run: &Run, now: Now) -> Self {
        let (end, is_final) = (log.tail.end(), run.is_final);
        log.flush();
        log.segments.age();
        log.commit.carry(end);
        let has_news = end != log.saved.end
            || log.manifest.sequence != log.saved.manifest_sequence
            || log.index_is_damaged
            || (is_final && log.is_async());
        let checkpoint = (has_news && (rests || run.saves_all)).then(|| {
            for slot in 0..log.partitions.len() {
                log.partitions[slot].producers.forget_until(now.unix_ms - EXPIRY_MS);
                log.index_writer.spill(&mut log.partitions, slot, 1);
            }
            Checkpoint {
                sequence: log.saved.sequence + 1,
                manifest_sequence: log.manifest.sequence,
                epoch: log.epoch(),
                end,
                durable: end,
                exposes_unsynced: log.is_async() && !is_final,
                rebuild_indexes: log.index_is_damaged,
                segment_opened_unix_ms: log.segment_opened_unix_ms,
                clock: log.clock(),
                partitions: log.partitions.iter().map(|partition| partition.snapshot()).collect(),
            }
        });
        Self { log: log.id(), end, has_news, checkpoint, rests }
    }

    pub fn is_flushed(&self, log: &Log) -> bool {
        let indexes_are_written = |checkpoint: &Checkpoint| {
            checkpoint.partitions.iter().zip(&log.partitions).all(|(saved, partition)| {
                let blocks = COLUMNS.map(|column| partition.index.array(column).blocks());
                blocks.into_iter().zip(saved.blocks()).all(|(written, saved)| written >= saved)
            })
        };
        log.has_failed
            || (log.commit.secured() >= self.end
                && log.segments.written() >= self.end.block_start()
                && self.checkpoint.as_ref().is_none_or(indexes_are_written))
    }

    /// Adds the files with unsynced blocks that it relies on. Sealed segments have none.
    pub fn collect_unsynced(&self, log: &mut Log, files: &mut Vec<FileId>) {
        let written = self.end.block_start();
        if written > log.saved.end.block_start() && written.in_file() > 0 {
            files.push(log.id().segment(written.segment()));
        }
        let saved = self.checkpoint.iter().flat_map(|checkpoint| &checkpoint.partitions);
        for (saved, partition) in saved.zip(&mut log.partitions) {
            for (column, blocks) in COLUMNS.into_iter().zip(saved.blocks()) {
                let array = partition.index.array_mut(column);
                let unsynced = std::mem::replace(&mut array.synced_blocks, blocks)..blocks;
                files.extend(array.files(unsynced).map(|(file, _)| file));
            }
        }
    }
}
