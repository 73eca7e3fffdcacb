//! One array of a partition's index: whole blocks in files, each written once, and a short rest in
//! memory. When memory is short the rest is *shrunk*, to a quarter or so, and is slower to read.

use std::ops::Range;

use crate::base::ids::{Column, FileId, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::format::checkpoint;
use crate::format::index::{BLOCKS_PER_CHUNK, CELL_BYTES, CELLS_PER_BLOCK, Cell, Item, Shape};
use crate::io::DirectBuffer;

/// A shrunk array has room for this many items before it is shrunk again.
const PLAIN_ITEMS: usize = 8;

pub enum Place {
    Memory(Item),
    /// And how much of the cell's file is written.
    File(Cell, u64),
}

#[derive(Clone)]
pub struct Array {
    log: LogId,
    pub partition: u32,
    column: Column,
    /// Blocks that are in the files.
    blocks: u64,
    /// The items after them, and then the fields of the latest, among them always the last.
    shrunk: Box<[u8]>,
    shrunk_items: usize,
    plain: Vec<u64>,
    /// The files are to have this many blocks.
    pub goal_blocks: u64,
    /// The files had this many blocks at the last checkpoint, which synced them.
    pub synced_blocks: u64,
}

impl Array {
    pub fn restore(log: LogId, partition: u32, column: Column, saved: &checkpoint::Array) -> Self {
        let mut array = Self {
            log,
            partition,
            column,
            blocks: saved.blocks,
            shrunk: Box::default(),
            shrunk_items: 0,
            plain: Shape::of(column).expand(&saved.rest).collect(),
            goal_blocks: saved.blocks,
            synced_blocks: saved.blocks,
        };
        array.shrink();
        array
    }

    /// The array as it will be once its full blocks are in the files.
    pub fn snapshot(&self) -> checkpoint::Array {
        let blocks = self.full_blocks();
        let rest: Vec<_> = self.fields_from(blocks).collect();
        checkpoint::Array { blocks, rest: self.shape().shrink(&rest) }
    }

    pub fn len(&self) -> u64 {
        self.items_in_files() + self.rest_items() as u64
    }

    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// Blocks that could be in the files by now.
    pub fn full_blocks(&self) -> u64 {
        self.blocks + (self.rest_items().saturating_sub(1) / self.shape().items_per_block()) as u64
    }

    pub fn block_of(&self, number: u64) -> u64 {
        number / self.shape().items_per_block() as u64
    }

    /// The files that `blocks` lie in, each with the part of them that it has.
    pub fn files(&self, blocks: Range<u64>) -> impl Iterator<Item = (FileId, Range<u64>)> + use<> {
        let (log, partition, column, mut next) =
            (self.log, self.partition, self.column, blocks.start);
        std::iter::from_fn(move || {
            let chunk = next / BLOCKS_PER_CHUNK;
            let part = next..blocks.end.min((chunk + 1) * BLOCKS_PER_CHUNK);
            next = part.end;
            let file = log.file(LogFile::Index { partition, column, chunk: chunk as u32 });
            (!part.is_empty()).then_some((file, part))
        })
    }

    /// Where in their file some blocks of one file lie.
    pub fn bytes_of(blocks: &Range<u64>) -> Range<u64> {
        let start = blocks.start % BLOCKS_PER_CHUNK * BLOCK_BYTES as u64;
        start..start + (blocks.end - blocks.start) * BLOCK_BYTES as u64
    }

    pub fn place(&self, number: u64) -> Place {
        let shape = self.shape();
        let Some(nth) = number.checked_sub(self.items_in_files()) else {
            let (cell, written) = self.cell(number / shape.items_per_cell() as u64, self.blocks);
            return Place::File(cell, written);
        };
        Place::Memory(match (nth as usize).checked_sub(self.shrunk_items) {
            Some(nth) => shape.item(self.plain[nth * shape.fields..].iter().copied()),
            None => shape.item(shape.expand(&self.shrunk).skip(nth as usize * shape.fields)),
        })
    }

    pub fn push(&mut self, item: Item) {
        self.plain.extend_from_slice(&item[..self.shape().fields]);
    }

    pub fn pop(&mut self) -> Item {
        let shape = self.shape();
        shape.item(self.plain.drain(self.plain.len() - shape.fields..))
    }

    /// Appends the contents of `blocks`, which are full and not yet in the files.
    pub fn encode(&self, blocks: Range<u64>, into: &mut DirectBuffer) {
        let (mut fields, shape) = (self.fields_from(blocks.start), self.shape());
        let mut cell = [0; CELL_BYTES / 8];
        let cell = &mut cell[..shape.items_per_cell() * shape.fields];
        for number in blocks.start * CELLS_PER_BLOCK as u64..blocks.end * CELLS_PER_BLOCK as u64 {
            cell.fill_with(|| fields.next().expect("the block is full"));
            into.append(&self.cell(number, blocks.end).0.encode(cell));
        }
    }

    /// Notes that the files now have `blocks` blocks.
    pub fn stored(&mut self, blocks: u64) {
        self.expand_from(blocks);
        self.blocks = blocks;
    }

    pub fn memory_bytes(&self) -> usize {
        self.shrunk.len() + self.plain.capacity() * size_of::<u64>()
    }

    /// Whether [`Self::shrink`] would be worth its time.
    pub fn is_loose(&self) -> bool {
        self.plain.capacity() > PLAIN_ITEMS * self.shape().fields
            && self.full_blocks() == self.blocks
    }

    pub fn shrink(&mut self) {
        let shape = self.shape();
        self.expand_from(self.blocks);
        if let Some(last) = self.plain.len().checked_sub(shape.fields) {
            self.shrunk = shape.shrink(&self.plain[..last]).into();
            self.shrunk_items = last / shape.fields;
            self.plain = self.plain[last..].to_vec();
        }
    }

    /// Leaves the items from `block` on, all of them plain.
    fn expand_from(&mut self, block: u64) {
        if self.shrunk_items > 0 {
            self.plain = self.fields_from(block).collect();
            (self.shrunk, self.shrunk_items) = Default::default();
        } else {
            self.plain.drain(..self.fields_before(block));
        }
    }

    /// A cell, and how much of its file the first `blocks` blocks fill.
    fn cell(&self, number: u64, blocks: u64) -> (Cell, u64) {
        let (block, within) = (number / CELLS_PER_BLOCK as u64, number % CELLS_PER_BLOCK as u64);
        let (file, part) = self.files(block..blocks).next().expect("the cell is in those blocks");
        let bytes = Self::bytes_of(&part);
        (Cell { file, at: bytes.start + within * CELL_BYTES as u64 }, bytes.end)
    }

    fn fields_from(&self, block: u64) -> impl Iterator<Item = u64> {
        let rest = self.shape().expand(&self.shrunk).chain(self.plain.iter().copied());
        rest.skip(self.fields_before(block))
    }

    fn fields_before(&self, block: u64) -> usize {
        (block - self.blocks) as usize * self.shape().items_per_block() * self.shape().fields
    }

    fn shape(&self) -> Shape {
        Shape::of(self.column)
    }

    fn items_in_files(&self) -> u64 {
        self.blocks * self.shape().items_per_block() as u64
    }

    fn rest_items(&self) -> usize {
        self.shrunk_items + self.plain.len() / self.shape().fields
    }
}
