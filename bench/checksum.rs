//! keelmq's CRC-32C, which is `crc-fast`, beside the more common `crc32c` crate.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use keelmq::internals;
use rand::RngExt;

pub fn crc32c(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("crc32c");
    // A frame's header, a small batch, a 1 KiB message, a block and a large batch.
    for size_bytes in [32, 200, 1 << 10, 4 << 10, 128 << 10] {
        let bytes: Vec<u8> = crate::random().random_iter().take(size_bytes).collect();
        assert_eq!(internals::crc32c(&bytes), crc32c::crc32c(&bytes));
        group.throughput(Throughput::Bytes(size_bytes as u64));
        group.bench_function(BenchmarkId::new("keelmq", size_bytes), |bencher| {
            bencher.iter(|| internals::crc32c(black_box(&bytes)));
        });
        group.bench_function(BenchmarkId::new("crc32c-crate", size_bytes), |bencher| {
            bencher.iter(|| crc32c::crc32c(black_box(&bytes)));
        });
    }
}
