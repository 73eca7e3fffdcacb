//! The offset index: adding a batch, and finding the batch that holds an offset.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use keelmq::internals::{
    Arrival, BLOCK_BYTES, BLOCKS_PER_CHUNK, BatchHeader, Codec, Column, DirectBuffer, Entry, Index,
    Item, LogFile, LogId, LogPosition, Offset, Place, Word,
};
use rand::RngExt;
use uuid::Uuid;

const COLUMNS: [Column; 2] = [Column::Offsets, Column::Batches];

fn header(record_count: u64) -> BatchHeader {
    BatchHeader::parse(&crate::codec::batch(Codec::None, record_count, 100)).unwrap()
}

/// An index in which each batch's position is its number.
fn build(header: &BatchHeader, batch_count: u64) -> Index {
    let mut index = Index::restore(LogId(Uuid::nil()), &Default::default());
    (0..batch_count).for_each(|batch| {
        index.push(black_box(header), LogPosition(batch), Arrival(1_700_000_000))
    });
    index
}

pub fn push(criterion: &mut Criterion) {
    const BATCHES: u64 = 1000;
    let mut group = criterion.benchmark_group("index/push");
    group.throughput(Throughput::Elements(BATCHES));
    for record_count in [1, 128, 1200] {
        let header = header(record_count);
        group.bench_function(BenchmarkId::new("records-per-batch", record_count), |bencher| {
            bencher.iter(|| build(&header, BATCHES));
        });
    }
}

/// An index, and the contents of its files, end to end for each column.
struct Partition {
    index: Index,
    files: [DirectBuffer; 2],
}

impl Partition {
    fn new(mut index: Index, is_stored: bool) -> Self {
        let files = COLUMNS.map(|column| {
            let mut file = DirectBuffer::new(2 * index.memory_bytes());
            let array = index.array_mut(column);
            let blocks = if is_stored { array.full_blocks() } else { 0 };
            array.encode(0..blocks, &mut file);
            array.stored(blocks);
            file
        });
        Self { index, files }
    }

    fn item(&self, column: Column, number: u64) -> Item {
        match self.index.array(column).place(number) {
            Place::Memory(item) => item,
            Place::File(cell, _) => {
                let LogFile::Index { chunk, .. } = cell.file.file else { unreachable!() };
                let at = u64::from(chunk) * BLOCKS_PER_CHUNK * BLOCK_BYTES as u64 + cell.at;
                let bytes = &self.files[column as usize][at as usize..];
                cell.check(bytes).unwrap();
                cell.item(bytes, number)
            }
        }
    }

    fn find(&self, offset: Offset) -> LogPosition {
        let (word, bit) = self.index.locate(offset);
        let batch = Word::decode(self.item(Column::Offsets, word)).batch_of(bit);
        Entry::decode(self.item(Column::Batches, batch)).position
    }
}

/// A lookup is two reads at any size, so the sizes differ only in the CPU's cache misses.
pub fn find(criterion: &mut Criterion) {
    const RECORDS: u64 = 16;
    let mut group = criterion.benchmark_group("index/find");
    for (name, is_stored) in [("in-memory", false), ("in-checked-cells", true)] {
        for batch_count in [10_000, 1_000_000] {
            let partition = Partition::new(build(&header(RECORDS), batch_count), is_stored);
            assert_eq!(partition.find(Offset(77 * RECORDS as i64 + 3)), LogPosition(77));
            let (mut random, offsets) = (crate::random(), 0..(batch_count * RECORDS) as i64);
            group.bench_function(BenchmarkId::new(name, batch_count), |bencher| {
                bencher.iter(|| partition.find(Offset(random.random_range(offsets.clone()))));
            });
        }
    }
}
