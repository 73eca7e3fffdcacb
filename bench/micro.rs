//! The cost of the work that a shard does for each request, without any I/O.
//!
//! ```sh
//! cargo bench --features unstable-internals --bench micro -- [FILTER]
//! ```

mod cache;
mod checksum;
mod codec;
mod index;

use criterion::{criterion_group, criterion_main};
use rand::SeedableRng;
use rand::rngs::SmallRng;

/// The same numbers in every run, so that two runs do the same work.
fn random() -> SmallRng {
    SmallRng::seed_from_u64(0)
}

criterion_group!(
    benches,
    codec::produce,
    codec::fetch,
    codec::validate,
    checksum::crc32c,
    index::push,
    index::find,
    cache::read,
    cache::replace,
);
criterion_main!(benches);
