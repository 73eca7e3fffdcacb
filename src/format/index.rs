//! A partition's offset index: two files, each an array of fixed-length items.
//!
//! Items are packed into 512-byte cells, each an envelope, so an item's place in its file is
//! computed from its number, and one sector is enough to check it.

use super::envelope::{self, Envelope, FormatError, Seed, u64_at};
use crate::base::ids::{Column, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;

pub const CELL_BYTES: usize = 512;
pub const CELLS_PER_BLOCK: usize = BLOCK_BYTES / CELL_BYTES;

/// An item of [`Column::Offsets`]: 64 consecutive offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    /// A bit for each offset that is the last of its batch.
    pub ends: u64,
    /// How many batches end before this word.
    pub batches_before: u64,
}

impl Word {
    pub const OFFSETS: u64 = 64;

    /// The number of the batch that holds this word's offset number `bit`.
    pub fn batch_of(self, bit: u64) -> u64 {
        self.batches_before + u64::from((self.ends & ((1 << bit) - 1)).count_ones())
    }

    pub fn encode(self) -> [u8; 16] {
        pack([self.ends, self.batches_before])
    }

    pub fn decode(bytes: &[u8]) -> Self {
        Self { ends: u64_at(bytes, 0), batches_before: u64_at(bytes, 8) }
    }
}

/// An item of [`Column::Batches`]. Its totals count this batch and all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Where the batch's frame starts.
    pub position: LogPosition,
    pub total_bytes: u64,
    pub max_timestamp: i64,
}

impl Entry {
    pub fn encode(self) -> [u8; 24] {
        pack([self.position.0, self.total_bytes, self.max_timestamp as u64])
    }

    pub fn decode(bytes: &[u8]) -> Self {
        Self {
            position: LogPosition(u64_at(bytes, 0)),
            total_bytes: u64_at(bytes, 8),
            max_timestamp: u64_at(bytes, 16) as i64,
        }
    }
}

fn pack<const FIELDS: usize, const BYTES: usize>(fields: [u64; FIELDS]) -> [u8; BYTES] {
    fields.map(u64::to_le_bytes).as_flattened().try_into().expect("eight bytes a field")
}

pub const fn item_bytes(column: Column) -> usize {
    match column {
        Column::Offsets => 16,
        Column::Batches => 24,
    }
}

pub const fn items_per_cell(column: Column) -> usize {
    (CELL_BYTES - envelope::HEADER_BYTES) / item_bytes(column)
}

/// Names one cell of one index file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub log: LogId,
    pub partition: u32,
    pub column: Column,
    pub number: u64,
}

impl Cell {
    fn envelope(self) -> (Envelope, Seed) {
        let magic = match self.column {
            Column::Offsets => b"KMQO",
            Column::Batches => b"KMQB",
        };
        let place: [u8; 16] = pack([self.partition.into(), self.number]);
        (Envelope(*magic), Seed::of(&[self.log.0.as_bytes(), &place]))
    }

    pub fn at(self) -> u64 {
        self.number * CELL_BYTES as u64
    }

    /// `items` are exactly [`items_per_cell`].
    pub fn encode(self, items: &[u8]) -> [u8; CELL_BYTES] {
        let (envelope, seed) = self.envelope();
        let mut cell = [0; CELL_BYTES];
        let (header, body) = cell.split_at_mut(envelope::HEADER_BYTES);
        header.copy_from_slice(&envelope.header(seed, items));
        body[..items.len()].copy_from_slice(items);
        cell
    }

    pub fn check(self, bytes: &[u8]) -> Result<(), FormatError> {
        let (envelope, seed) = self.envelope();
        let full = items_per_cell(self.column) * item_bytes(self.column);
        if envelope.open(seed, bytes)?.len() == full { Ok(()) } else { Err(FormatError::Contents) }
    }

    /// Item number `index` of the file, in the checked `bytes` of the cell that holds it.
    pub fn item(self, bytes: &[u8], index: u64) -> &[u8] {
        let nth = index as usize % items_per_cell(self.column);
        &bytes[envelope::HEADER_BYTES + nth * item_bytes(self.column)..]
    }
}
