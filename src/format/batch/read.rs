//! A consumer's view: the batches in a fetch reply, and the records in a batch.
//!
//! Unlike a producer's, a stored batch may be empty or skip offsets, because of compaction.

use super::decompress::{Decompressor, Limits};
use super::record::{self, Slice};
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, Header};

/// A consumer reads whatever another broker has accepted, so its limits only stop the absurd.
const LIMITS: Limits = Limits { block_bytes: 1 << 28, total_bytes: 1 << 30 };

/// One whole batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl Batch<'_> {
    /// The offset to fetch after this batch.
    pub fn next_offset(&self) -> i64 {
        self.header.base_offset.saturating_add(i64::from(self.header.last_offset_delta) + 1)
    }
}

/// The batches in one partition's part of a fetch reply.
///
/// A broker may cut the last batch to fit the reply; that one is left out. An error is the last item.
pub fn batches(mut rest: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || match BatchHeader::parse(rest) {
        Ok(header) => Some(Ok(Batch { header, bytes: rest.split_off(..header.total_bytes())? })),
        Err(BatchError::Truncated) => None,
        Err(error) => {
            rest = &[];
            Some(Err(error))
        }
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
}

/// Reads the records of one batch after another, reusing its memory.
pub struct RecordReader {
    decompressor: Decompressor,
    decompressed: Vec<u8>,
}

impl Default for RecordReader {
    fn default() -> Self {
        Self::new()
    }
}

impl RecordReader {
    pub fn new() -> Self {
        Self { decompressor: Decompressor::new(LIMITS), decompressed: Vec::new() }
    }

    /// Checks the CRC of `batch`, and returns its records. An error is the last item.
    pub fn read<'a>(
        &'a mut self,
        batch: Batch<'a>,
    ) -> Result<impl Iterator<Item = Result<Record<'a>, BatchError>>, BatchError> {
        let header = batch.header;
        header.check_crc(batch.bytes)?;
        let mut body = &batch.bytes[HEADER_BYTES..];
        let codec = header.codec()?;
        if codec != Codec::None && header.record_count > 0 {
            let out = &mut self.decompressed;
            out.clear();
            self.decompressor.with_stream(codec, body, |stream| stream.read_to_end(out))?;
            body = out;
        }
        let mut input = Slice::new(body);
        let mut unread = 0..header.record_count;
        Ok(std::iter::from_fn(move || {
            unread.next()?;
            Some(next_record(&header, &mut input).inspect_err(|_| unread = 0..0))
        }))
    }
}

fn next_record<'a>(batch: &BatchHeader, input: &mut Slice<'a>) -> Result<Record<'a>, BatchError> {
    let mut headers = Vec::new();
    let record = record::parse(input, |name, value| headers.push(Header { name, value }))?;
    let timestamp_ms = batch.time_of(record.timestamp_delta);
    let offset = batch.base_offset.wrapping_add(record.offset_delta.into());
    Ok(Record { offset, timestamp_ms, key: record.key, value: record.value, headers })
}
