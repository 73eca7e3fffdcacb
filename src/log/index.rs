//! A partition's offset index. An offset's batch is computed, never searched for:
//!
//! ```text
//! offset / 64  →  a word, which counts the batches that end before the offset
//! that count   →  an entry, which has the batch's position, size and greatest time so far
//! ```
//!
//! Each of the two arrays is a file of whole blocks, written once, and a short rest in memory.

use std::ops::Range;

use crate::base::ids::{Column, FileId, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::{self, Gap, Totals};
use crate::format::index::{CELLS_PER_BLOCK, Cell, Entry, Word, item_bytes, items_per_cell};
use crate::io::DirectBuffer;

pub const COLUMNS: [Column; 2] = [Column::Offsets, Column::Batches];

pub enum Place<'a> {
    Memory(&'a [u8]),
    File(Cell),
}

pub struct Array {
    /// The file's first cell.
    origin: Cell,
    /// Blocks that are in the file.
    blocks: u64,
    /// The items after them. The last item is always here, since it may still change.
    rest: Vec<u8>,
    /// The file is to have this many blocks.
    pub goal_blocks: u64,
    /// The file had this many blocks at the last checkpoint, which synced it.
    pub synced_blocks: u64,
}

impl Array {
    fn restore(origin: Cell, checkpoint::Array { blocks, rest }: checkpoint::Array) -> Self {
        Self { origin, blocks, rest, goal_blocks: blocks, synced_blocks: blocks }
    }

    pub fn file(&self) -> FileId {
        let Cell { log, partition, column, .. } = self.origin;
        log.file(LogFile::Index { partition, column })
    }

    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub fn file_bytes(&self) -> u64 {
        self.blocks * BLOCK_BYTES as u64
    }

    /// Blocks that could be in the file by now.
    pub fn full_blocks(&self) -> u64 {
        self.blocks + (self.rest.len().saturating_sub(1) / self.rest_bytes_per_block()) as u64
    }

    pub fn place(&self, index: u64) -> Place<'_> {
        match index.checked_sub(self.items_in_file()) {
            Some(nth) => Place::Memory(&self.rest[nth as usize * item_bytes(self.origin.column)..]),
            None => Place::File(self.cell(index / items_per_cell(self.origin.column) as u64)),
        }
    }

    /// Appends the file's contents for `blocks`, which are full and not yet in it.
    pub fn encode(&self, blocks: Range<u64>, into: &mut DirectBuffer) {
        let cells = blocks.start * CELLS_PER_BLOCK as u64..blocks.end * CELLS_PER_BLOCK as u64;
        let items =
            self.rest_from(blocks.start).chunks(self.rest_bytes_per_block() / CELLS_PER_BLOCK);
        cells.zip(items).for_each(|(number, items)| into.append(&self.cell(number).encode(items)));
    }

    /// Notes that the file now has `blocks` blocks.
    pub fn stored(&mut self, blocks: u64) {
        self.rest.drain(..self.rest.len() - self.rest_from(blocks).len());
        self.blocks = blocks;
    }

    pub fn shrink(&mut self) {
        self.rest.shrink_to_fit();
    }

    /// The array as it will be once its full blocks are in the file.
    fn snapshot(&self) -> checkpoint::Array {
        let blocks = self.full_blocks();
        checkpoint::Array { blocks, rest: self.rest_from(blocks).to_vec() }
    }

    fn cell(&self, number: u64) -> Cell {
        Cell { number, ..self.origin }
    }

    fn rest_from(&self, block: u64) -> &[u8] {
        &self.rest[(block - self.blocks) as usize * self.rest_bytes_per_block()..]
    }

    fn rest_bytes_per_block(&self) -> usize {
        CELLS_PER_BLOCK * items_per_cell(self.origin.column) * item_bytes(self.origin.column)
    }

    fn items_in_file(&self) -> u64 {
        self.blocks * (CELLS_PER_BLOCK * items_per_cell(self.origin.column)) as u64
    }

    fn len(&self) -> u64 {
        self.items_in_file() + (self.rest.len() / item_bytes(self.origin.column)) as u64
    }
}

pub struct Index {
    totals: Totals,
    gaps: Vec<Gap>,
    offsets: Array,
    batches: Array,
}

impl Index {
    /// Takes the index out of a partition's checkpoint.
    pub fn restore(log: LogId, saved: &mut checkpoint::Partition) -> Self {
        use std::mem::take;
        let origin = |column| Cell { log, partition: saved.number, column, number: 0 };
        Self {
            totals: saved.totals,
            gaps: take(&mut saved.gaps),
            offsets: Array::restore(origin(Column::Offsets), take(&mut saved.offsets)),
            batches: Array::restore(origin(Column::Batches), take(&mut saved.batches)),
        }
    }

    pub fn snapshot(&self) -> checkpoint::Partition {
        checkpoint::Partition {
            number: self.offsets.origin.partition,
            totals: self.totals,
            gaps: self.gaps.clone(),
            offsets: self.offsets.snapshot(),
            batches: self.batches.snapshot(),
            ..Default::default()
        }
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn array(&self, column: Column) -> &Array {
        match column {
            Column::Offsets => &self.offsets,
            Column::Batches => &self.batches,
        }
    }

    pub fn array_mut(&mut self, column: Column) -> &mut Array {
        match column {
            Column::Offsets => &mut self.offsets,
            Column::Batches => &mut self.batches,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.offsets.rest.capacity() + self.batches.rest.capacity()
    }

    /// The number of the word that covers `offset`, and of its bit there.
    pub fn locate(&self, offset: Offset) -> (u64, u64) {
        let skipped = self.gaps.iter().map(|gap| (offset - gap.first).clamp(0, gap.count - 1));
        let dense = (offset.0 - skipped.sum::<i64>()) as u64;
        (dense / Word::OFFSETS, dense % Word::OFFSETS)
    }

    /// Adds the batch that takes the next offsets, and whose frame starts at `position`.
    pub fn push(&mut self, header: &BatchHeader, position: LogPosition) {
        let first = self.totals.next_offset;
        let count = i64::from(header.last_offset_delta) + 1;
        if header.record_count == 0 {
            self.gaps.push(Gap { first, count });
        }
        let (word, bit) = self.locate(first + (count - 1));
        for _ in self.offsets.len()..=word {
            self.offsets
                .rest
                .extend(Word { ends: 0, batches_before: self.totals.batches }.encode());
        }
        let last = self.offsets.rest.last_chunk_mut().expect("there is a word");
        let word = Word::decode(last);
        *last = Word { ends: word.ends | 1 << bit, ..word }.encode();

        self.totals = Totals {
            next_offset: first + count,
            batches: self.totals.batches + 1,
            bytes: self.totals.bytes + header.total_bytes() as u64,
            max_timestamp: self.totals.max_timestamp.max(header.max_timestamp),
        };
        let Totals { bytes: total_bytes, max_timestamp, .. } = self.totals;
        self.batches.rest.extend(Entry { position, total_bytes, max_timestamp }.encode());
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::format::segment;

    /// Moves an array's full blocks to `file`.
    fn store(array: &mut Array, file: &mut DirectBuffer) {
        array.encode(array.blocks()..array.full_blocks(), file);
        array.stored(array.full_blocks());
    }

    fn item<'a>(array: &'a Array, file: &'a [u8], index: u64) -> &'a [u8] {
        match array.place(index) {
            Place::Memory(item) => item,
            Place::File(cell) => {
                let bytes = &file[cell.at() as usize..];
                cell.check(bytes).unwrap();
                cell.item(bytes, index)
            }
        }
    }

    #[test]
    fn every_offset_leads_to_its_batch_in_memory_and_on_disk() {
        for seed in 0..8 {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut index = Index::restore(LogId(uuid::Uuid::nil()), &mut Default::default());
            let mut files = COLUMNS.map(|_| DirectBuffer::new(1 << 20));
            let mut spans = Vec::new();
            for batch in 0..1000 {
                let first = index.totals().next_offset;
                let is_gap = random.random_ratio(1, 100);
                let count = if is_gap {
                    1 << 20
                } else {
                    [1, 1, 2, 63, 64, 65, 300][random.random_range(0..7)]
                };
                let record_count = if is_gap { 0 } else { count };
                index.push(
                    &BatchHeader { record_count, ..segment::gap(first, count) },
                    LogPosition(batch),
                );
                spans.push((first, i64::from(count)));
                if random.random_ratio(1, 50) {
                    COLUMNS
                        .iter()
                        .zip(&mut files)
                        .for_each(|(&c, file)| store(index.array_mut(c), file));
                }
            }
            assert!(files.iter().all(|file| !file.is_empty()));
            assert!(index.offsets.len() < 2000, "a gap takes no room");
            for (batch, (first, count)) in (0..).zip(spans) {
                for offset in [first, first + count / 2, first + (count - 1)] {
                    let (word, bit) = index.locate(offset);
                    let found = Word::decode(item(&index.offsets, &files[0], word)).batch_of(bit);
                    let entry = Entry::decode(item(&index.batches, &files[1], found));
                    assert_eq!(entry.position, LogPosition(batch), "seed {seed}, {offset:?}");
                }
            }
        }
    }
}
