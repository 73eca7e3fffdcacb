//! What the benchmarks in `bench/` measure. This is not an API, and semantic versioning does not cover it.

pub use crate::base::ids::{Column, LogFile, LogId};
pub use crate::base::limits::{BLOCK_BYTES, PAGE_BYTES};
pub use crate::base::position::{LogPosition, Offset};
pub use crate::cache::{Cache, Origin, PageId};
pub use crate::format::batch::{BatchBuilder, BatchHeader, Codec, Validator};
pub use crate::format::checksum::crc32c;
pub use crate::format::index::{BLOCKS_PER_CHUNK, Entry, Item, Word};
pub use crate::format::time::Arrival;
pub use crate::io::DirectBuffer;
pub use crate::kafka::wire::{fetch, produce};
pub use crate::partition::{Index, Place};
