//! The bytes of Kafka's requests and responses. Pure functions over plain integers.
//!
//! Produce and Fetch carry the records, so they have codecs of their own that neither copy nor
//! allocate. Every other request is decoded by `kafka-protocol`, once [`guard`] has checked it.
//!
//! No input makes a decoder here panic or allocate, and the work is linear in the input's length.
//! Bytes after the last field of a body are ignored, because clients rely on Kafka ignoring them.

mod array;
pub mod backup;
pub mod clients;
pub mod fetch;
pub mod guard;
mod header;
pub mod health;
mod hints;
pub mod nodes;
pub mod placement;
pub mod produce;
pub mod queues;
mod reader;
pub mod share;
pub mod stages;
#[cfg(test)]
mod testing;
pub mod throttle;
mod topics;
pub mod trace;
mod writer;

pub use self::hints::{LeaderHint, NodeEndpoint};
pub use array::Array;
pub use header::RequestHeader;
pub use reader::Reader;
pub use topics::{Topic, TopicRef};
pub use writer::Writer;

/// About what a topic, a partition or another element of a request takes once it is decoded.
pub const ELEMENT_BYTES: usize = 256;

/// The longest string that the protocol allows, in either encoding.
const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// Why some bytes are not a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the request ends inside a field")]
    Truncated,
    #[error("a length or count of {0} is out of range")]
    Length(i64),
    #[error("a field that must have a value is null")]
    Null,
    #[error("a variable-length integer has more than 32 bits")]
    Varint,
    #[error("a string is not UTF-8")]
    Utf8,
    #[error("version {0} of the request is unknown")]
    Version(i16),
    #[error("isolation level {0} is unknown")]
    IsolationLevel(i8),
    #[error("the request has more than {limit} array elements and tagged fields")]
    TooManyElements { limit: usize },
}
