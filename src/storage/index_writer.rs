//! Moves the full blocks of a log's indexes to their files, a page at a time, and on to the cache.

use std::collections::VecDeque;

use super::disk::{Disk, Purpose};
use crate::base::ids::{Column, FileId};
use crate::base::limits::{BLOCK_BYTES, PAGE_BYTES};
use crate::cache::Cache;
use crate::io::{DirectBuffer, FileOp};
use crate::partition::{Array, COLUMNS, Partition};

const BLOCKS_PER_WRITE: u64 = (PAGE_BYTES / BLOCK_BYTES) as u64;
const MAX_UNWRITTEN_BLOCKS: u64 = 64;

#[derive(Default)]
pub struct IndexWriter {
    /// Arrays that are behind their goal, by partition slot. The first may be being written.
    queue: VecDeque<(usize, Column)>,
    /// With where it goes.
    in_flight: Option<(FileId, u64, DirectBuffer)>,
}

impl IndexWriter {
    /// Whether appends to the partition have to wait for its index files.
    pub fn lags(partition: &Partition) -> bool {
        let arrays = COLUMNS.map(|column| partition.index().array(column));
        arrays.iter().any(|array| array.goal_blocks - array.blocks() > MAX_UNWRITTEN_BLOCKS)
    }

    /// Queues those of a partition's arrays that have at least `min_blocks` more full blocks.
    pub fn spill(&mut self, partition: &mut Partition, slot: usize, min_blocks: u64) {
        for column in COLUMNS {
            let array = partition.array_mut(column);
            if array.full_blocks() >= array.goal_blocks + min_blocks {
                if array.goal_blocks == array.blocks() {
                    self.queue.push_back((slot, column));
                }
                array.goal_blocks = array.full_blocks();
            }
        }
    }

    /// The slot of the partition that the next write, or the one in flight, is for.
    pub fn next_slot(&self) -> Option<usize> {
        self.queue.front().map(|&(slot, _)| slot)
    }

    pub fn has_work(&self) -> bool {
        self.in_flight.is_none() && !self.queue.is_empty()
    }

    /// `partition` is that of [`Self::next_slot`].
    pub fn write(&mut self, partition: &Partition, cache: &mut Cache, disk: &mut Disk) {
        let Some(&(_, column)) = self.queue.front().filter(|_| self.has_work()) else { return };
        let array = partition.index().array(column);
        let wanted = array.blocks()..array.goal_blocks.min(array.blocks() + BLOCKS_PER_WRITE);
        let (file, blocks) = array.files(wanted).next().expect("it is behind its goal");
        let (at, mut page) = (Array::bytes_of(&blocks).start, cache.take());
        array.encode(blocks, &mut page);
        let mut from = disk.slice_list();
        from.push(page.whole());
        disk.submit(file, Purpose::WriteBack, FileOp::Write { at, from });
        self.in_flight = Some((file, at, page));
    }

    /// `partition` is that of [`Self::next_slot`].
    pub fn on_written(&mut self, partition: &mut Partition, cache: &mut Cache) {
        let (file, at, page) = self.in_flight.take().expect("a write is in flight");
        let (slot, column) = self.queue.pop_front().expect("a write is in flight");
        let array = partition.array_mut(column);
        cache.offer(file, at, &page);
        array.stored(array.blocks() + (page.len() / BLOCK_BYTES) as u64);
        cache.give_back(page);
        if array.blocks() < array.goal_blocks {
            self.queue.push_back((slot, column));
        }
    }

    pub fn abandon(&mut self, cache: &mut Cache) {
        self.in_flight.take().into_iter().for_each(|(.., page)| cache.give_back(page));
    }
}
