//! A partition's offset index. An offset's batch is computed, never searched for:
//!
//! ```text
//! offset / 64  →  a word, which counts the batches that end before the offset
//! that count   →  an entry, which has the batch's position, size and greatest time so far
//! ```
//!
//! Batches keep their numbers when those before them are removed. A partition's *base* is what the
//! removed segments added up to, and no item before the base's last is read again.

use std::ops::Range;

use super::array::Array;
use crate::base::ids::{Column, LogId};
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::{self, Gap, Totals};
use crate::format::index::{Abort, Entry, Shape, Word};
use crate::format::manifest;
use crate::format::time::{Arrival, BatchTime};

pub const COLUMNS: [Column; 3] = [Column::Offsets, Column::Batches, Column::Aborts];

#[derive(Clone)]
pub struct Index {
    totals: Totals,
    gaps: Vec<Gap>,
    offsets: Array,
    batches: Array,
    aborts: Array,
}

impl Index {
    pub fn restore(log: LogId, saved: &checkpoint::Partition) -> Self {
        Self {
            totals: saved.totals,
            gaps: saved.gaps.clone(),
            offsets: Array::restore(log, saved.number, Column::Offsets, &saved.offsets),
            batches: Array::restore(log, saved.number, Column::Batches, &saved.batches),
            aborts: Array::restore(log, saved.number, Column::Aborts, &saved.aborts),
        }
    }

    /// An index that goes on from a partition's base, and knows nothing of the batches before it.
    pub fn starting_at(log: LogId, number: u32, kept: &manifest::Partition) -> Self {
        let (base, mut saved) =
            (kept.base, checkpoint::Partition { number, totals: kept.base, ..Default::default() });
        let Some(last) = base.batches.checked_sub(1) else { return Self::restore(log, &saved) };
        saved.gaps.push(Gap { first: Offset(0), count: base.next_offset.0 });
        saved.batches.blocks = last / Shape::of(Column::Batches).items_per_block() as u64;
        saved.aborts.blocks = kept.base_aborts / Shape::of(Column::Aborts).items_per_block() as u64;
        let mut index = Self::restore(log, &saved);
        index.offsets.push(Word { ends: 1, batches_before: last }.encode());
        (index.batches.len()..=last).for_each(|_| index.batches.push(Default::default()));
        (index.aborts.len()..kept.base_aborts).for_each(|_| index.aborts.push(Default::default()));
        index
    }

    pub fn snapshot(&self) -> checkpoint::Partition {
        checkpoint::Partition {
            number: self.partition(),
            totals: self.totals,
            gaps: self.gaps.clone(),
            offsets: self.offsets.snapshot(),
            batches: self.batches.snapshot(),
            aborts: self.aborts.snapshot(),
            ..Default::default()
        }
    }

    pub fn partition(&self) -> u32 {
        self.offsets.partition
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Where the last run of offsets without records starts.
    pub fn last_gap(&self) -> Option<Offset> {
        self.gaps.last().map(|gap| gap.first)
    }

    /// How many of `offsets` have had a record, as far as it knows of the gaps among them.
    pub fn count(&self, offsets: Range<Offset>, kept: &manifest::Partition) -> u64 {
        // An index that starts at a base has one gap that stands for all before that.
        let gaps = self.gaps.iter().filter(|gap| gap.first > Offset(0) || kept.base.batches == 0);
        let within = |offset: Offset| offset.max(offsets.start).min(offsets.end);
        let empty: i64 = gaps.map(|gap| within(gap.first + gap.count) - within(gap.first)).sum();
        ((offsets.end - offsets.start - empty).max(0) % manifest::SKIPPED_OFFSETS) as u64
    }

    pub fn array(&self, column: Column) -> &Array {
        match column {
            Column::Offsets => &self.offsets,
            Column::Batches => &self.batches,
            Column::Aborts => &self.aborts,
        }
    }

    pub fn array_mut(&mut self, column: Column) -> &mut Array {
        match column {
            Column::Offsets => &mut self.offsets,
            Column::Batches => &mut self.batches,
            Column::Aborts => &mut self.aborts,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        COLUMNS.map(|column| self.array(column).memory_bytes()).iter().sum()
    }

    /// How many transactions have ever been aborted.
    pub fn aborts(&self) -> u64 {
        self.aborts.len()
    }

    pub fn push_abort(&mut self, abort: Abort) {
        self.aborts.push(abort.encode());
    }

    /// The first block of an array that is still needed, given the partition's base.
    pub fn first_block(&self, column: Column, kept: &manifest::Partition) -> u64 {
        let Some(last) = kept.base.batches.checked_sub(1) else { return 0 };
        self.array(column).block_of(match column {
            Column::Offsets => self.locate(kept.base.next_offset + -1).0,
            Column::Batches => last,
            Column::Aborts => kept.base_aborts,
        })
    }

    /// The number of the word that covers `offset`, and of its bit there.
    pub fn locate(&self, offset: Offset) -> (u64, u64) {
        let skipped = self.gaps.iter().map(|gap| (offset - gap.first).clamp(0, gap.count - 1));
        let dense = (offset.0 - skipped.sum::<i64>()) as u64;
        (dense / Word::OFFSETS, dense % Word::OFFSETS)
    }

    /// Adds the batch that takes the next offsets, and whose frame starts at `position`.
    pub fn push(&mut self, header: &BatchHeader, position: LogPosition, arrival: Arrival) {
        let first = self.totals.next_offset;
        let mut count = i64::from(header.last_offset_delta) + 1;
        if header.record_count == 0 {
            count += (header.base_offset - first.0).max(0);
            self.gaps.push(Gap { first, count });
        }
        let (word, bit) = self.locate(first + (count - 1));
        for _ in self.offsets.len()..=word {
            self.offsets.push(Word { ends: 0, batches_before: self.totals.batches }.encode());
        }
        let word = Word::decode(self.offsets.pop());
        self.offsets.push(Word { ends: word.ends | 1 << bit, ..word }.encode());

        self.totals = Totals {
            next_offset: first + count,
            batches: self.totals.batches + 1,
            bytes: self.totals.bytes + header.total_bytes() as u64,
            max_timestamp: self.totals.max_timestamp.max(header.max_timestamp),
        };
        let Totals { bytes: total_bytes, max_timestamp, next_offset, .. } = self.totals;
        let time = BatchTime::new(header.max_timestamp, Some(arrival));
        self.batches
            .push(Entry { position, total_bytes, max_timestamp, time, next_offset }.encode());
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::format::index::{CELL_BYTES, Item};
    use crate::format::segment;
    use crate::io::DirectBuffer;
    use crate::partition::Place;

    /// Moves an array's full blocks to `files`, which lie back to back.
    fn store(array: &mut Array, files: &mut DirectBuffer) {
        array.encode(array.blocks()..array.full_blocks(), files);
        array.stored(array.full_blocks());
    }

    fn item(index: &Index, column: Column, files: &[u8], number: u64) -> Item {
        match index.array(column).place(number) {
            Place::Memory(item) => item,
            Place::File(cell, _) => {
                let bytes =
                    &files[number as usize / Shape::of(column).items_per_cell() * CELL_BYTES..];
                cell.check(bytes).unwrap();
                cell.item(bytes, number)
            }
        }
    }

    #[test]
    fn every_offset_leads_to_its_batch_in_memory_shrunk_and_on_disk() {
        for seed in 0..8 {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut index = Index::restore(LogId(uuid::Uuid::nil()), &Default::default());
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
                    Arrival(0),
                );
                index.push_abort(Abort { producer_id: 0, first, marker: first, stable: first });
                if random.random_ratio(1, 30) {
                    COLUMNS.into_iter().for_each(|column| index.array_mut(column).shrink());
                }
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
                    let found =
                        Word::decode(item(&index, Column::Offsets, &files[0], word)).batch_of(bit);
                    let entry = Entry::decode(item(&index, Column::Batches, &files[1], found));
                    assert_eq!(entry.position, LogPosition(batch), "seed {seed}, {offset:?}");
                }
                let abort = Abort::decode(item(&index, Column::Aborts, &files[2], batch));
                assert_eq!(abort.first, first, "seed {seed}");
            }
        }
    }
}
