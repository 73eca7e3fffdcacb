//! Kafka's record batch, version 2: what producers send, the log stores and consumers fetch.
//!
//! A batch is a fixed [`BatchHeader`] and a body of records, which may be compressed as a whole.
//! A [`Validator`] checks a body and says what the header must be; only compaction re-encodes one.
//! Clients write batches with a [`BatchBuilder`] and read them with [`batches`] and a
//! [`RecordReader`]. No input makes any of them panic.

mod aborted;
mod build;
mod codec;
mod compress;
mod copy;
mod decompress;
mod delay;
mod error;
mod header;
mod lz4;
mod marker;
mod read;
mod record;
mod terms;
#[cfg(all(test, feature = "server"))]
mod tests;
mod thin;
mod validate;

pub use aborted::AbortedBatches;
pub use build::{BatchBuilder, Sequence};
pub use codec::Codec;
pub use copy::Copied;
pub use delay::{DELIVER_AT, DeliverAt};
pub use error::{BatchError, BatchErrorKind};
pub use header::{BatchHeader, HEADER_BYTES};
pub use marker::{marker, marker_number, numbered_marker, verdict};
pub use read::{Record, RecordReader, batches};
pub use record::Header;
#[cfg(test)]
pub use terms::HASH_MASK;
pub use terms::{MESSAGE_ID, Rule, Term, TermSources, Terms, hash_excess, hash_term};
pub use validate::{MAX_DECOMPRESSED_BYTES, RecordFacts, Validator};
