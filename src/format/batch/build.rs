//! Writes batches, as a producer sends them.

use super::compress::compress;
use super::header::{PREFIX_BYTES, TRANSACTIONAL};
use super::record::{self, Parsed};
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, Header};

/// Where a batch stands in an idempotent producer's writes to one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
}

impl Sequence {
    const NONE: Self = Self { producer_id: -1, producer_epoch: -1, base_sequence: -1 };

    /// Moves on to the batch after one of `record_count` records. Sequences wrap to 0.
    pub fn advance(&mut self, record_count: i32) {
        self.base_sequence = self.base_sequence.wrapping_add(record_count) & i32::MAX;
    }
}

/// Gathers records into a batch. After [`Self::finish`] it is empty, and keeps its memory.
#[derive(Default)]
pub struct BatchBuilder {
    codec: Codec,
    /// Apart from the codec.
    attributes: i16,
    records: Vec<u8>,
    record_count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        Self { codec, ..Self::default() }
    }

    pub(super) fn with_attributes(attributes: i16) -> Self {
        Self { attributes, ..Self::default() }
    }

    /// Whether its batches are part of a transaction.
    pub fn transactional(self, is_so: bool) -> Self {
        Self { attributes: if is_so { TRANSACTIONAL } else { 0 }, ..self }
    }

    pub fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        if self.record_count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp_ms, timestamp_ms);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp_ms);
        let timestamp_delta = timestamp_ms.wrapping_sub(self.base_timestamp);
        let record = Parsed { timestamp_delta, offset_delta: self.record_count, key, value };
        record::encode(&record, headers, &mut self.records);
        self.record_count += 1;
    }

    pub fn record_count(&self) -> i32 {
        self.record_count
    }

    /// The size of the batch so far, before compression.
    pub fn size_bytes(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    /// Appends the batch to `out`. An idempotent producer gives its `sequence`.
    pub fn finish(
        &mut self,
        sequence: Option<Sequence>,
        out: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        let start = out.len();
        let outcome = self.write(sequence.unwrap_or(Sequence::NONE), out);
        if outcome.is_err() {
            out.truncate(start);
        }
        self.records.clear();
        self.record_count = 0;
        outcome
    }

    fn write(&self, sequence: Sequence, out: &mut Vec<u8>) -> Result<(), BatchError> {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_BYTES]);
        compress(self.codec, &self.records, out)?;
        let batch = &mut out[start..];
        let mut header = BatchHeader {
            base_offset: 0,
            length: (batch.len() - PREFIX_BYTES).try_into().map_err(|_| BatchError::TooLong)?,
            leader_epoch: -1,
            crc: 0,
            attributes: self.attributes | self.codec as i16,
            last_offset_delta: self.record_count - 1,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer_id: sequence.producer_id,
            producer_epoch: sequence.producer_epoch,
            base_sequence: sequence.base_sequence,
            record_count: self.record_count,
        };
        header.seal(&batch[HEADER_BYTES..]);
        batch[..HEADER_BYTES].copy_from_slice(&header.encode());
        Ok(())
    }
}
