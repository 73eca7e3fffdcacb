//! Why a batch is refused, and which of Kafka's errors says so.

use super::Codec;

/// What is wrong with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch's length, {0}, is less than its header needs")]
    BadLength(i32),
    #[error("the batch has format version {0}, and only version 2 is supported")]
    BadMagic(i8),
    #[error("the batch's CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    BadCrc { stored: u32, computed: u32 },
    #[error("more bytes follow the batch; a partition takes exactly one batch per request")]
    NotOneBatch,
    #[error("the batch's base offset is {0}, and a producer must send 0")]
    BaseOffset(i64),
    #[error("the batch counts {count} records, but its last offset delta is {last_offset_delta}")]
    BadCount { count: i32, last_offset_delta: i32 },
    #[error("clients may not write control batches")]
    Control,
    #[error("the batch has a producer id, but a negative sequence or epoch")]
    BadSequence,
    #[error("the batch is transactional, but has no producer id")]
    NoProducerId,
    #[error("the batch ends before the records that its header counts")]
    MissingRecords,
    #[error("the batch goes on after the records that its header counts")]
    ExtraRecords,
    #[error("record {index} of the batch has offset delta {delta}")]
    BadOffsetDelta { index: i32, delta: i32 },
    #[error("a record holds a negative length or an overlong number")]
    BadField,
    #[error("a record's length disagrees with its key, value and headers")]
    BadRecordLength,
    #[error("the batch names compression codec {0}, which is unknown")]
    UnknownCodec(u8),
    #[error("the batch's {0} data is damaged")]
    BadCompression(Codec),
    #[error("the batch decompresses to more than {limit_bytes} bytes")]
    ExpandsTooFar { limit_bytes: usize },
    #[error("decompressing the batch needs more than {limit_bytes} bytes at once")]
    BlockTooLarge { limit_bytes: usize },
    #[error("the batch is longer than the format allows")]
    TooLong,
    #[error("the batch could not be compressed with {0}")]
    CompressionFailed(Codec),
}

/// The classes of [`BatchError`] that Kafka's protocol tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchErrorKind {
    /// CORRUPT_MESSAGE (2): the bytes may have been damaged on the way, so clients retry.
    Corrupt,
    /// INVALID_RECORD (87): the bytes are what the client meant, and break a rule.
    InvalidRecord,
    /// UNSUPPORTED_COMPRESSION_TYPE (76).
    UnsupportedCodec,
    /// MESSAGE_TOO_LARGE (10).
    TooLarge,
}

impl BatchError {
    pub fn kind(&self) -> BatchErrorKind {
        match self {
            Self::BadMagic(0 | 1)
            | Self::Truncated
            | Self::NotOneBatch
            | Self::BaseOffset(_)
            | Self::BadCount { .. }
            | Self::Control
            | Self::BadSequence
            | Self::NoProducerId
            | Self::MissingRecords
            | Self::ExtraRecords
            | Self::BadOffsetDelta { .. }
            | Self::BadField
            | Self::BadRecordLength => BatchErrorKind::InvalidRecord,
            Self::BadMagic(_)
            | Self::BadLength(_)
            | Self::BadCrc { .. }
            | Self::BadCompression(_)
            | Self::CompressionFailed(_) => BatchErrorKind::Corrupt,
            Self::UnknownCodec(_) => BatchErrorKind::UnsupportedCodec,
            Self::ExpandsTooFar { .. } | Self::BlockTooLarge { .. } | Self::TooLong => {
                BatchErrorKind::TooLarge
            }
        }
    }
}
