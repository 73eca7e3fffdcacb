//! The broker's view of a batch: is it sound, and where in it does a time fall?
//!
//! A batch that passes can be read to its end by any consumer, and holds exactly the offsets that
//! its header claims. An uncompressed batch without terms is checked without allocating.

use std::ops::RangeInclusive;

use super::decompress::{Decompressor, Limits};
use super::header::APPEND_TIME;
use super::record::{self, Passing, Slice};
use super::terms::{Rule, Term, TermCollector, Terms};
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES};
use crate::base::ids::LogId;
use crate::base::position::Offset;

/// The most that a batch may decompress to. This bounds the time that one batch can take.
pub const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;

/// The window of zstd's level 19, and eight times the largest batch that clients send by default.
const MAX_WINDOW_BYTES: usize = 8 << 20;

/// What stands for the time of a record that has none.
const NO_TIME: i64 = -1;

/// What a topic's rules ask about a record, or about all those of a batch.
#[derive(Clone, Copy, Debug)]
pub struct RecordFacts {
    pub has_keys: bool,
    earliest_ms: i64,
    latest_ms: i64,
}

impl RecordFacts {
    const OF_NONE: Self = Self { has_keys: true, earliest_ms: i64::MAX, latest_ms: i64::MIN };

    fn with(self, has_key: bool, time_ms: i64) -> Self {
        let has_keys = self.has_keys && has_key;
        if time_ms == NO_TIME {
            return Self { has_keys, ..self };
        }
        let (earliest_ms, latest_ms) = (self.earliest_ms.min(time_ms), self.latest_ms.max(time_ms));
        Self { has_keys, earliest_ms, latest_ms }
    }

    /// A record without a time is within any range.
    pub fn is_within(self, times_ms: &RangeInclusive<i64>) -> bool {
        *times_ms.start() <= self.earliest_ms && self.latest_ms <= *times_ms.end()
    }
}

/// Checks batches. Keep one per thread: it reuses up to 4 MiB of decompression state, and during
/// a call may need a window more.
pub struct Validator {
    pub(super) decompressor: Decompressor,
    /// Those of the batch that passed last.
    pub facts: RecordFacts,
}

impl Default for Validator {
    fn default() -> Self {
        Self::new()
    }
}

impl Validator {
    /// One that reads whatever a broker of any size has accepted.
    pub fn new() -> Self {
        Self::with_window(MAX_WINDOW_BYTES)
    }

    /// One that refuses a larger zstd window or snappy block than `block_bytes`, a power of two.
    pub fn with_window(block_bytes: usize) -> Self {
        let limits = Limits { block_bytes, total_bytes: MAX_DECOMPRESSED_BYTES };
        Self { decompressor: Decompressor::new(limits), facts: RecordFacts::OF_NONE }
    }

    /// One that refuses whatever expands beyond `bytes`, a power of two. So it is quick, and stays small.
    pub fn with_total(bytes: usize) -> Self {
        let limits = Limits { block_bytes: bytes, total_bytes: bytes };
        Self { decompressor: Decompressor::new(limits), facts: RecordFacts::OF_NONE }
    }

    pub fn memory_bytes(&self) -> usize {
        self.decompressor.memory_bytes()
    }

    /// How much it has decompressed so far, which is a measure of the time that it has taken.
    pub fn expanded_bytes(&self) -> usize {
        self.decompressor.expanded_bytes
    }

    /// Checks one partition's bytes from a Produce request, which must be exactly one batch.
    ///
    /// Returns the header to store in place of the one that was sent: it says that the times are
    /// the producer's, its max timestamp is the records' own, and its CRC matches. It also
    /// returns the batch's terms for a log and its rule, unless they are over `term_limit`.
    /// `on_piece` is told the size of each piece that has been decompressed.
    pub fn validate_with(
        &mut self,
        records: &[u8],
        (log, rule): (LogId, &Rule),
        term_limit: usize,
        on_piece: &dyn Fn(usize),
    ) -> Result<(BatchHeader, Terms), BatchError> {
        let mut header = BatchHeader::parse(records)?;
        let body = body(&header, records)?;
        if records.len() > header.total_bytes() {
            return Err(BatchError::NotOneBatch);
        }
        header.check_crc(records)?;
        check_header(&header)?;

        let mut collector = TermCollector::new(log, rule, term_limit);
        self.facts = match header.codec()? {
            Codec::None => check_records(&header, &mut Slice::new(body), &mut collector),
            codec => self.decompressor.with_observed_stream(codec, body, on_piece, |s| {
                check_records(&header, s, &mut collector)
            }),
        }?;
        let max_timestamp = self.facts.latest_ms.max(NO_TIME);
        if max_timestamp != header.max_timestamp || header.has_append_time() {
            header.max_timestamp = max_timestamp;
            header.attributes &= !APPEND_TIME;
            header.seal(body);
        }
        Ok((header, collector.finish()))
    }

    #[cfg(any(test, feature = "unstable-internals"))]
    pub fn validate(&mut self, records: &[u8]) -> Result<BatchHeader, BatchError> {
        let nowhere = (LogId(uuid::Uuid::nil()), &Rule::default());
        self.validate_with(records, nowhere, 0, &|_| {}).map(|(header, _)| header)
    }

    /// The places of the first `most` records that break a rule, in a batch that has passed.
    pub fn bad_records(
        &mut self,
        batch: &[u8],
        most: usize,
        is_allowed: impl Fn(RecordFacts) -> bool,
        on_piece: &dyn Fn(usize),
    ) -> Result<Vec<i32>, BatchError> {
        let (header, mut places) = (BatchHeader::parse(batch)?, Vec::new());
        let (codec, body) = (header.codec()?, body(&header, batch)?);
        self.decompressor.with_observed_stream(codec, body, on_piece, |stream| {
            (0..header.record_count).try_for_each(|place| {
                let record = record::parse(stream, |_, _| {})?;
                let time_ms = header.base_timestamp.wrapping_add(record.timestamp_delta);
                let facts = RecordFacts::OF_NONE.with(record.key.is_some(), time_ms);
                places.extend((!is_allowed(facts) && places.len() < most).then_some(place));
                Ok(())
            })
        })?;
        Ok(places)
    }

    /// Gives `visit` the offset and the time of each record in a stored batch.
    pub fn each_time(
        &mut self,
        batch: &[u8],
        mut visit: impl FnMut(i64, i64),
    ) -> Result<(), BatchError> {
        let header = BatchHeader::parse(batch)?;
        self.decompressor.with_stream(header.codec()?, body(&header, batch)?, |stream| {
            (0..header.record_count).try_for_each(|_| {
                let record = record::parse(stream, |_, _| {})?;
                let offset = header.base_offset.wrapping_add(record.offset_delta.into());
                visit(offset, header.time_of(record.timestamp_delta));
                Ok(())
            })
        })
    }

    /// The terms of a stored batch's records from `from` on, until there are `limit` of them; and the
    /// offset of the first record that is left.
    pub fn stored_terms(
        &mut self,
        batch: &[u8],
        (log, rule): (LogId, &Rule),
        from: Offset,
        limit: usize,
    ) -> Result<(Vec<Term>, Offset), BatchError> {
        let header = BatchHeader::parse(batch)?;
        let (base, mut collector) =
            (Offset(header.base_offset), TermCollector::new(log, rule, usize::MAX));
        let next =
            self.decompressor.with_stream(header.codec()?, body(&header, batch)?, |stream| {
                for _ in 0..header.record_count {
                    let offset = base
                        + collector.record(stream, |it| header.time_of(it))?.offset_delta.into();
                    if offset < from {
                        collector.terms.clear();
                    } else if collector.terms.len() >= limit {
                        return Ok(offset + 1);
                    }
                }
                Ok(base + (i64::from(header.last_offset_delta) + 1))
            })?;
        Ok((collector.terms, next))
    }
}

pub(super) fn body<'a>(header: &BatchHeader, batch: &'a [u8]) -> Result<&'a [u8], BatchError> {
    batch.get(HEADER_BYTES..header.total_bytes()).ok_or(BatchError::Truncated)
}

/// The rules for a header that a producer wrote.
fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    let (count, last_offset_delta) = (header.record_count, header.last_offset_delta);
    let idempotent = header.producer_id >= 0;
    if header.base_offset != 0 {
        Err(BatchError::BaseOffset(header.base_offset))
    } else if count <= 0 || last_offset_delta != count - 1 {
        Err(BatchError::BadCount { count, last_offset_delta })
    } else if header.is_control() {
        Err(BatchError::Control)
    } else if idempotent && (header.base_sequence < 0 || header.producer_epoch < 0) {
        Err(BatchError::BadSequence)
    } else if header.is_transactional() && !idempotent {
        Err(BatchError::NoProducerId)
    } else {
        Ok(())
    }
}

/// Checks that `input` holds just the records that `header` counts.
fn check_records(
    header: &BatchHeader,
    input: &mut impl Passing,
    collector: &mut TermCollector,
) -> Result<RecordFacts, BatchError> {
    let mut facts = RecordFacts::OF_NONE;
    for index in 0..header.record_count {
        let record = collector.record(input, |delta| header.base_timestamp.wrapping_add(delta))?;
        if record.offset_delta != index {
            return Err(BatchError::BadOffsetDelta { index, delta: record.offset_delta });
        }
        let timestamp = header.base_timestamp.wrapping_add(record.timestamp_delta);
        facts = facts.with(record.key.is_some(), timestamp);
    }
    if !input.at_end()? {
        return Err(BatchError::ExtraRecords);
    }
    Ok(facts)
}
