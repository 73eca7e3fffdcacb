//! A pack: batches of one partition, copied out of segments or other packs. It never changes.
//!
//! ```text
//! empty envelope | frame… | zeros to a block boundary | index cell… | zeros to a block boundary
//! ```
//!
//! Frames and cells are those of segments and indexes. Compaction leaves gaps between offsets, so
//! each entry also has the offset after its batch, and an offset is found by binary search.

use serde::{Deserialize, Serialize};

use super::checkpoint::Totals;
use super::envelope::{self, Envelope, Seed};
use super::index::{CELL_BYTES, Cell, Shape};
use super::segment::FRAME_HEADER_BYTES;
use crate::base::ids::{LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;

const PACK: Envelope = Envelope(*b"KMQP");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pack {
    pub number: u32,
    /// Of its own batches alone.
    pub totals: Totals,
}

impl Pack {
    pub fn header(&self, log: LogId) -> [u8; envelope::HEADER_BYTES] {
        PACK.header(Seed::of(&[log.0.as_bytes(), &self.number.to_le_bytes()]), &[])
    }

    /// Where its frames end.
    pub fn end(&self) -> LogPosition {
        let Totals { batches, bytes, .. } = self.totals;
        LogPosition::start_of_pack(self.number)
            + (envelope::HEADER_BYTES + batches as usize * FRAME_HEADER_BYTES + bytes as usize)
    }

    /// The cell that has the entry of `batch`.
    pub fn cell(&self, log: LogId, batch: u64) -> Cell {
        let number = batch / Shape::PACKED.items_per_cell() as u64;
        let first_at = self.end().in_file().next_multiple_of(BLOCK_BYTES as u64);
        Cell {
            file: log.file(LogFile::Pack(self.number)),
            at: first_at + number * CELL_BYTES as u64,
        }
    }
}
