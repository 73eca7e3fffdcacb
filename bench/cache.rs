//! The page cache's bookkeeping: a hit, and a new page in a full pool. No page's bytes are copied.

use criterion::{BenchmarkId, Criterion};
use keelmq::internals::{Cache, LogId, LogPosition, Origin, PAGE_BYTES, PageId};
use rand::RngExt;
use uuid::Uuid;

const LOG: LogId = LogId(Uuid::nil());
const SEGMENT_BYTES: u64 = 1 << 30;
const POOL_MIB: [usize; 2] = [16, 256];

/// A cache in front of one log that keeps growing.
struct Tail {
    cache: Cache,
    end: LogPosition,
}

impl Tail {
    fn filled(pool_bytes: usize) -> Self {
        let mut tail = Self { cache: Cache::new(pool_bytes, 32), end: LogPosition::start_of(0) };
        (0..pool_bytes / PAGE_BYTES).for_each(|_| tail.add_page());
        tail
    }

    fn add_page(&mut self) {
        let page = PageId::holding(LOG.segment(self.end.segment()), self.end.in_file());
        self.end = self.end + PAGE_BYTES;
        if self.end.in_file() == SEGMENT_BYTES {
            self.end = self.end.next_segment();
        }
        let mut buffer = self.cache.take();
        buffer.append(&[0]);
        self.cache.set_tail(LOG, self.end, SEGMENT_BYTES);
        self.cache.insert(page, buffer, Origin::Written);
    }
}

/// Finds a random page, pins it and lets it go.
pub fn read(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("cache/hit");
    for pool_mib in POOL_MIB {
        let (mut tail, mut random) = (Tail::filled(pool_mib << 20), crate::random());
        let pages = 0..(pool_mib << 20) / PAGE_BYTES;
        group.bench_function(BenchmarkId::new("pool-mib", pool_mib), |bencher| {
            bencher.iter(|| {
                let at = random.random_range(pages.clone()) * PAGE_BYTES;
                tail.cache.read(LOG.segment(0), at as u64, PAGE_BYTES).unwrap()
            });
        });
    }
}

/// Evicts a page to cache the log's next one.
pub fn replace(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("cache/replace");
    for pool_mib in POOL_MIB {
        let mut tail = Tail::filled(pool_mib << 20);
        group.bench_function(BenchmarkId::new("pool-mib", pool_mib), |bencher| {
            bencher.iter(|| tail.add_page());
        });
    }
}
