//! A log's part in a checkpoint: it gets its bytes out of the journal, and says where it ends.

use super::Log;
use crate::base::ids::FileId;
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::cache::Cache;
use crate::format::checkpoint::Checkpoint;

impl Log {
    /// Starts to write every whole block to the segments. The partial block goes to the journal again if
    /// it fits in `carry_bytes`, which it uses up. Otherwise it is padded.
    pub fn begin_checkpoint(&mut self, carry_bytes: &mut usize, cache: &mut Cache) {
        match carry_bytes.checked_sub(self.end().within(BLOCK_BYTES)) {
            Some(rest) => *carry_bytes = rest,
            None => self.pad(cache),
        }
        self.flush();
        self.segments.age();
        self.progress.carry(self.end());
    }

    pub fn differs_from_saved(&self) -> bool {
        (self.end(), self.manifest.sequence) != (self.saved.end, self.saved.manifest_sequence)
    }

    /// The fields of the next checkpoint that are the log's to fill.
    pub fn next_checkpoint(&self) -> Checkpoint {
        Checkpoint {
            sequence: self.saved.sequence + 1,
            manifest_sequence: self.manifest.sequence,
            epoch: self.epoch,
            end: self.end(),
            durable: self.end(),
            segment_opened_unix_ms: self.segment_opened_unix_ms,
            clock: self.clock,
            ..Checkpoint::default()
        }
    }

    /// Whether the bytes before `end` need no round from before the checkpoint, once their segment is synced.
    pub fn is_flushed(&self, end: LogPosition) -> bool {
        self.progress.secured() >= end && self.segments.written() >= end.block_start()
    }

    /// The segment that may have unsynced blocks before `end`. Sealed segments have none.
    pub fn unsynced_segment(&self, end: LogPosition) -> Option<FileId> {
        let written = end.block_start();
        (written > self.saved.end.block_start() && written.in_file() > 0)
            .then(|| self.id.segment(written.segment()))
    }

    pub fn on_checkpoint_saved(&mut self, checkpoint: &Checkpoint) {
        self.saved = checkpoint.into();
    }

    /// The segments before this one are sealed, and no recovery has to read them again.
    pub fn checkpointed_segment(&self) -> u32 {
        self.saved.applied_end.segment()
    }
}
