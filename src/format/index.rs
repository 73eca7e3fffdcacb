//! A partition's index: three arrays of fixed-length items, each in files of a fixed size.
//!
//! Items are packed into 512-byte cells, each an envelope, so an item's file and its place there are
//! computed from its number, and one sector is enough to check it.
//!
//! ```text
//! file         an item has these fields, of 8 bytes each                       items in a cell
//! P-C.offsets  for 64 offsets: a bit for each that ends a batch, and the count of           31
//!              the batches before them
//! P-C.batches  for a batch: its frame's position, the partition's bytes so far, its         15
//!              greatest timestamp so far, and its own times (see time.rs)
//! P-C.aborts   for an aborted transaction: its producer id, its first offset, its           15
//!              marker's offset, and the first offset of any that was still open
//! ```
//!
//! Offset `o` is in batch `count + popcount(bits below o % 64)` of item `o / 64`. The offsets of an
//! empty batch count as one. The greatest timestamp so far only rises, so a look-up by time is a
//! binary search, and it reads a batch only if the batch's own times do not decide.
//!
//! A file has 4 MiB. The index costs 34 bytes a batch and a quarter of a byte a record. Items after
//! the last whole block are in the checkpoint, each field as a zigzag varint of its difference from
//! the item before.

use super::envelope::{self, Envelope, FormatError, Seed, u64_at};
use super::time::BatchTime;
use crate::base::ids::{Column, FileId, LogFile};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::{LogPosition, Offset};

pub const CELL_BYTES: usize = 512;
pub const CELLS_PER_BLOCK: usize = BLOCK_BYTES / CELL_BYTES;
/// The size of an array's files, which go one by one as their batches do.
pub const BLOCKS_PER_CHUNK: u64 = if cfg!(test) { 16 } else { 1024 };

/// The fields of an item. Those that its shape lacks are zero.
pub type Item = [u64; 5];

/// A kind of item.
#[derive(Clone, Copy)]
pub struct Shape {
    envelope: Envelope,
    pub fields: usize,
}

impl Shape {
    pub const PACKED: Self = Self { envelope: Envelope(*b"KMQE"), fields: 5 };

    pub const fn of(column: Column) -> Self {
        match column {
            Column::Offsets => Self { envelope: Envelope(*b"KMQO"), fields: 2 },
            Column::Batches => Self { envelope: Envelope(*b"KMQB"), fields: 4 },
            Column::Aborts => Self { envelope: Envelope(*b"KMQA"), fields: 4 },
        }
    }

    pub const fn items_per_cell(self) -> usize {
        (CELL_BYTES - envelope::HEADER_BYTES) / (8 * self.fields)
    }

    pub const fn items_per_block(self) -> usize {
        CELLS_PER_BLOCK * self.items_per_cell()
    }

    /// The item whose fields `fields` start with.
    pub fn item(self, fields: impl IntoIterator<Item = u64>) -> Item {
        let mut item = Item::default();
        item[..self.fields].iter_mut().zip(fields).for_each(|(to, from)| *to = from);
        item
    }

    /// Items in a few bytes each: every field as a varint of its difference from the item before.
    pub fn shrink(self, fields: &[u64]) -> Vec<u8> {
        let before = std::iter::repeat_n(&0, self.fields).chain(fields);
        let mut differences = fields.iter().zip(before).map(|(a, b)| a.wrapping_sub(*b) as i64);
        let mut bytes = differences
            .try_fold(Vec::new(), |bytes, difference| postcard::to_extend(&difference, bytes))
            .expect("plain data");
        bytes.shrink_to_fit();
        bytes
    }

    /// The fields that were shrunk.
    pub fn expand(self, mut bytes: &[u8]) -> impl Iterator<Item = u64> {
        let mut item = Item::default();
        (0..self.fields).cycle().map_while(move |field| {
            let difference;
            (difference, bytes) = postcard::take_from_bytes::<i64>(bytes).ok()?;
            item[field] = item[field].wrapping_add_signed(difference);
            Some(item[field])
        })
    }
}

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

    pub fn encode(self) -> Item {
        [self.ends, self.batches_before, 0, 0, 0]
    }

    pub fn decode([ends, batches_before, ..]: Item) -> Self {
        Self { ends, batches_before }
    }
}

/// An item of [`Column::Batches`] or of a pack. Its totals count this batch and all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Where the batch's frame starts.
    pub position: LogPosition,
    pub total_bytes: u64,
    pub max_timestamp: i64,
    pub time: BatchTime,
    /// Stored only in a pack.
    pub next_offset: Offset,
}

impl Entry {
    pub fn encode(self) -> Item {
        let Self { position, total_bytes, max_timestamp, time, next_offset } = self;
        [position.0, total_bytes, max_timestamp as u64, time.0 as u64, next_offset.0 as u64]
    }

    pub fn decode([position, total_bytes, max_timestamp, time, next_offset]: Item) -> Self {
        Self {
            position: LogPosition(position),
            total_bytes,
            max_timestamp: max_timestamp as i64,
            time: BatchTime(time as i64),
            next_offset: Offset(next_offset as i64),
        }
    }
}

/// An item of [`Column::Aborts`]: a transaction that was aborted. They are in the order of their markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abort {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that ends later began before this.
    pub stable: Offset,
}

impl Abort {
    pub fn encode(self) -> Item {
        [self.producer_id, self.first.0, self.marker.0, self.stable.0, 0].map(|it| it as u64)
    }

    pub fn decode(item: Item) -> Self {
        let [Offset(producer_id), first, marker, stable, _] = item.map(|it| Offset(it as i64));
        Self { producer_id, first, marker, stable }
    }
}

/// Names one cell of an index file, a pack or a footer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub file: FileId,
    pub at: u64,
}

impl Cell {
    fn identity(self) -> (Shape, Seed) {
        let (shape, numbers) = match self.file.file {
            LogFile::Index { partition, column, chunk } => (Shape::of(column), [partition, chunk]),
            LogFile::Pack(number) => (Shape::PACKED, [number, 0]),
            LogFile::Footer(number) => (Shape::PACKED, [number, 1]),
            LogFile::ChainFooter(number) => (Shape::PACKED, [number, 2]),
            other => unreachable!(
                "only indexes, packs and footers have cells, and {other:?} is none of these"
            ),
        };
        let place = [numbers[0], numbers[1], self.at as u32].map(u32::to_le_bytes);
        (shape, Seed::of(&[self.file.log.0.as_bytes(), place.as_flattened()]))
    }

    /// `fields` are those of as many items as a cell holds, or of fewer at the end of a pack.
    pub fn encode(self, fields: &[u64]) -> [u8; CELL_BYTES] {
        let (shape, seed) = self.identity();
        let mut cell = [0; CELL_BYTES];
        let (header, body) = cell.split_at_mut(envelope::HEADER_BYTES);
        body.as_chunks_mut()
            .0
            .iter_mut()
            .zip(fields)
            .for_each(|(to, from)| *to = from.to_le_bytes());
        header.copy_from_slice(&shape.envelope.header(seed, body));
        cell
    }

    pub fn check(self, bytes: &[u8]) -> Result<(), FormatError> {
        let (shape, seed) = self.identity();
        let is_whole =
            envelope::HEADER_BYTES + shape.envelope.open(seed, bytes)?.len() == CELL_BYTES;
        if is_whole { Ok(()) } else { Err(FormatError::Contents) }
    }

    /// Item `number` of its array, in the checked `bytes` of the cell that holds it.
    pub fn item(self, bytes: &[u8], number: u64) -> Item {
        let shape = match self.file.file {
            LogFile::Index { column, .. } => Shape::of(column),
            _ => Shape::PACKED,
        };
        let first = number as usize % shape.items_per_cell() * shape.fields;
        shape.item((first..).map(|field| u64_at(bytes, envelope::HEADER_BYTES + 8 * field)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_keeps_any_fields_and_saves_most_on_a_busy_partition() {
        let shape = Shape::of(Column::Batches);
        let wild = [0, u64::MAX, 1 << 63, 7, u64::MAX, 0, (1 << 63) - 1, 7];
        assert!(shape.expand(&shape.shrink(&wild)).eq(wild));
        let entry = |n: u64| [n * 1100, n * 1076, (1 << 40) + n * 50, (1 << 40) + n * 50];
        let usual: Vec<_> = (0..120).flat_map(entry).collect();
        assert!(shape.shrink(&usual).len() < 120 * 7);
    }
}
