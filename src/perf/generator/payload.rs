//! What the messages hold.
//!
//! Values are cut from a pool that is filled once. When somebody will read them, the first value
//! of each batch begins with a [`Stamp`]. The stamp alone determines every other byte of the
//! batch, so a consumer checks it without hearing from the producer.

use bytes::{Buf, BufMut};

use super::values;
use crate::format::batch::{
    BatchBuilder, BatchError, BatchHeader, Codec, DELIVER_AT, HEADER_BYTES, Header, RecordReader,
    Sequence, batches,
};
use crate::format::checksum::crc32c;
use crate::perf::Workload;
use crate::perf::workload::STAMP_BYTES;

const KEY_BYTES: usize = 16;
/// Wider than the window of a compressing file system or drive, and small enough to stay cached.
const POOL_BYTES: u64 = 512 << 10;
/// Where a batch keeps its CRC, which covers all that follows.
const CRC: std::ops::Range<usize> = 17..21;

/// Which batch this is, and when it was due.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    /// A stream is what one connection writes to one partition.
    pub stream: u32,
    /// Counts the stream's batches, and wraps.
    pub number: u32,
    pub due_ns: u64,
}

impl Stamp {
    fn encode(self) -> [u8; STAMP_BYTES] {
        let mut bytes = [0; STAMP_BYTES];
        let mut out = &mut bytes[..];
        out.put_u32(self.stream);
        out.put_u32(self.number);
        out.put_u64(self.due_ns);
        bytes
    }

    pub fn decode(value: &[u8]) -> Option<Self> {
        let mut bytes = value.get(..STAMP_BYTES)?;
        Some(Self { stream: bytes.get_u32(), number: bytes.get_u32(), due_ns: bytes.get_u64() })
    }
}

pub struct Payload {
    size_bytes: usize,
    batch: usize,
    keys: u64,
    codec: Codec,
    streams: u64,
    stamped: bool,
    delay_ms: Option<u64>,
    /// The values of each variant of a batch, end to end.
    pool: Vec<Vec<u8>>,
    /// Each variant, encoded. Empty when stamps or keys would have to be patched into compressed
    /// bytes, and with delays: then every batch is built afresh, as a real producer builds it.
    templates: Vec<(BatchHeader, Vec<u8>)>,
    /// Where an uncompressed template has its stamp and its keys.
    stamp_at: Option<usize>,
    keys_at: Vec<usize>,
}

impl Payload {
    pub fn new(workload: &Workload, streams: usize) -> Result<Self, BatchError> {
        let variants = (POOL_BYTES / workload.batch_bytes().max(128)).max(2);
        let fill = if workload.compressible { values::text } else { values::random };
        let mut payload = Self {
            size_bytes: workload.size_bytes as usize,
            batch: workload.batch as usize,
            keys: workload.keys,
            codec: workload.compression,
            streams: streams as u64,
            stamped: workload.consumers > 0,
            delay_ms: workload.delay_ms,
            pool: (0..variants).map(|_| fill(workload.batch_bytes() as usize)).collect(),
            templates: Vec::new(),
            stamp_at: None,
            keys_at: Vec::new(),
        };
        if payload.delay_ms.is_some() {
            return Ok(payload);
        }
        if payload.codec == Codec::None || !(payload.stamped || payload.keys > 0) {
            for number in 0..variants as u32 {
                let mut bytes = Vec::new();
                let stamp = Stamp { number, ..Stamp::default() };
                payload.build(payload.codec, stamp, 0, None, &mut bytes)?;
                payload.templates.push((BatchHeader::parse(&bytes)?, bytes));
            }
        }
        if payload.codec == Codec::None {
            payload.locate_fields()?;
        }
        Ok(payload)
    }

    fn locate_fields(&mut self) -> Result<(), BatchError> {
        let template = &self.templates[0].1;
        let place = |field: &[u8]| field.as_ptr().addr() - template.as_ptr().addr();
        let mut reader = RecordReader::new();
        for batch in batches(template) {
            for record in reader.read(batch?)? {
                let record = record?;
                self.stamp_at = self.stamp_at.or(record.value.filter(|_| self.stamped).map(place));
                self.keys_at.extend(record.key.map(place));
            }
        }
        Ok(())
    }

    /// The messages in each batch.
    pub fn batch(&self) -> usize {
        self.batch
    }

    pub fn streams(&self) -> u64 {
        self.streams
    }

    /// How many times larger the batches would be without their codec, if they have one.
    pub fn compression_ratio(&self) -> Result<Option<f64>, BatchError> {
        if self.codec == Codec::None {
            return Ok(None);
        }
        let (mut plain, mut compressed) = (Vec::new(), Vec::new());
        for number in 0..self.pool.len() as u32 {
            let stamp = Stamp { number, ..Stamp::default() };
            self.build(Codec::None, stamp, 0, None, &mut plain)?;
            self.write(stamp, 0, None, &mut compressed)?;
        }
        Ok(Some(plain.len() as f64 / compressed.len() as f64))
    }

    /// How many of a stream's first `messages` have a key that comes again among them. Keys go
    /// round in a cycle, so those are the earliest.
    pub fn replaced(&self, messages: u64) -> u64 {
        let (mut divisor, mut rest) = (self.streams, self.keys);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        if self.keys == 0 { 0 } else { messages.saturating_sub(self.keys / divisor) }
    }

    /// Appends the batch that `stamp` names.
    pub fn write(
        &self,
        stamp: Stamp,
        timestamp_ms: i64,
        sequence: Option<Sequence>,
        out: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        let Some((header, template)) = self.templates.get(self.variant(stamp)) else {
            return self.build(self.codec, stamp, timestamp_ms, sequence, out);
        };
        let start = out.len();
        out.extend_from_slice(template);
        let batch = &mut out[start..];
        if let Some(at) = self.stamp_at {
            batch[at..][..STAMP_BYTES].copy_from_slice(&stamp.encode());
        }
        for (index, &at) in self.keys_at.iter().enumerate() {
            batch[at..][..KEY_BYTES].copy_from_slice(&self.key(stamp, index).unwrap_or_default());
        }
        let mut header = *header;
        (header.base_timestamp, header.max_timestamp) = (timestamp_ms, timestamp_ms);
        if let Some(sequence) = sequence {
            header.producer_id = sequence.producer_id;
            header.producer_epoch = sequence.producer_epoch;
            header.base_sequence = sequence.base_sequence;
        }
        batch[..HEADER_BYTES].copy_from_slice(&header.encode());
        let crc = crc32c(&batch[CRC.end..]);
        batch[CRC].copy_from_slice(&crc.to_be_bytes());
        Ok(())
    }

    fn build(
        &self,
        codec: Codec,
        stamp: Stamp,
        timestamp_ms: i64,
        sequence: Option<Sequence>,
        out: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        let mut first = self.value(stamp, 0).to_vec();
        if self.stamped {
            first[..STAMP_BYTES].copy_from_slice(&stamp.encode());
        }
        let mut builder = BatchBuilder::new(codec);
        for index in 0..self.batch {
            let key = self.key(stamp, index);
            let value = if index == 0 { &first } else { self.value(stamp, index) };
            let due = self
                .delay_ms
                .map(|ms| (timestamp_ms + rand::random_range(ms..2 * ms) as i64).to_string());
            let header = due
                .as_ref()
                .map(|due| Header { name: DELIVER_AT.as_bytes(), value: Some(due.as_bytes()) });
            builder.push(
                timestamp_ms,
                key.as_ref().map(|key| &key[..]),
                Some(value),
                header.as_slice(),
            );
        }
        builder.finish(sequence, out)
    }

    /// Streams start far apart in the pool, so that those which share a log do not repeat each other.
    fn variant(&self, stamp: Stamp) -> usize {
        (stamp.stream as usize * 61 + stamp.number as usize) % self.pool.len()
    }

    /// A message's value, but for a stamp.
    pub fn value(&self, stamp: Stamp, index: usize) -> &[u8] {
        &self.pool[self.variant(stamp)][index * self.size_bytes..][..self.size_bytes]
    }

    /// Whether it can be the value at that place in any batch without a stamp.
    pub fn has_value(&self, index: usize, value: &[u8]) -> bool {
        self.pool
            .iter()
            .any(|values| values[index * self.size_bytes..][..self.size_bytes] == *value)
    }

    /// A message's key: its number among those of all streams, in hexadecimal.
    pub fn key(&self, stamp: Stamp, index: usize) -> Option<[u8; KEY_BYTES]> {
        let in_stream = u64::from(stamp.number) * self.batch as u64 + index as u64;
        let overall = in_stream.wrapping_mul(self.streams).wrapping_add(stamp.stream.into());
        overall.checked_rem(self.keys).map(hexadecimal)
    }

    /// The batch of a counted write's `message`, and its place there. Streams take turns.
    fn place_of(&self, message: u64) -> (Stamp, usize) {
        let (batch, index) = (message / self.batch as u64, message % self.batch as u64);
        let (stream, number) = ((batch % self.streams) as u32, (batch / self.streams) as u32);
        (Stamp { stream, number, due_ns: 0 }, index as usize)
    }

    pub fn key_of(&self, message: u64) -> [u8; KEY_BYTES] {
        let (stamp, index) = self.place_of(message);
        self.key(stamp, index).unwrap_or_default()
    }

    /// Whether `value` is that message's, but for a stamp.
    pub fn is_value_of(&self, message: u64, value: &[u8]) -> bool {
        let (stamp, index) = self.place_of(message);
        let from = if self.stamped && index == 0 { STAMP_BYTES } else { 0 };
        value.get(from..) == self.value(stamp, index).get(from..)
    }

    /// A random key that no message has.
    pub fn unused_key(&self) -> [u8; KEY_BYTES] {
        hexadecimal(rand::random_range(self.keys..=u64::MAX))
    }
}

fn hexadecimal(number: u64) -> [u8; KEY_BYTES] {
    std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_patched_template_equals_a_batch_built_afresh() {
        let sequence = Sequence { producer_id: 7, producer_epoch: 1, base_sequence: 300 };
        let stamp = Stamp { stream: 2, number: 77, due_ns: 123_456_789 };
        let plain = Workload { batch: 70, size_bytes: 60, ..Workload::default() };
        for workload in [
            Workload { consumers: 1, keys: 1000, ..plain.clone() },
            Workload { compression: Codec::Lz4, ..plain.clone() },
            Workload { size_bytes: 0, ..plain },
        ] {
            let payload = Payload::new(&workload, 3).unwrap();
            assert!(!payload.templates.is_empty());
            let (mut patched, mut built) = (vec![9], vec![9]);
            payload.write(stamp, 1_700_000_000_000, Some(sequence), &mut patched).unwrap();
            payload
                .build(payload.codec, stamp, 1_700_000_000_000, Some(sequence), &mut built)
                .unwrap();
            assert_eq!(patched, built);
        }
    }

    #[test]
    fn a_run_of_batches_does_not_compress() {
        let payload = Payload::new(&Workload::default(), 1).unwrap();
        let mut log = Vec::new();
        for number in 0..256 {
            payload.write(Stamp { number, ..Stamp::default() }, 0, None, &mut log).unwrap();
        }
        assert!(zstd::bulk::compress(&log, 3).unwrap().len() >= 256 * 1024);
    }

    #[test]
    fn the_lz4_workloads_compress_like_text_and_are_sent_from_templates() {
        for (name, expected) in [("lz4-producers", 1.3..2.2), ("lz4-batches", 2.5..4.0)] {
            let payload = Payload::new(&Workload::load(name).unwrap(), 16).unwrap();
            let ratio = payload.compression_ratio().unwrap().unwrap();
            assert!(expected.contains(&ratio), "{ratio} in {name}");
            assert!(!payload.templates.is_empty());
        }
    }

    #[test]
    fn the_streams_together_use_exactly_the_keys_asked_for() {
        let payload = Payload::new(&Workload { keys: 50, ..Workload::default() }, 4).unwrap();
        let stamps = (0..100).map(|n| Stamp { stream: n % 4, number: n / 4, due_ns: 0 });
        let keys: BTreeSet<_> = stamps.map(|stamp| payload.key(stamp, 0)).collect();
        assert_eq!(keys.len(), 50);
    }

    #[test]
    fn the_replaced_messages_are_all_but_the_last_of_each_key() {
        for (keys, streams, messages) in [(12, 1, 30), (12, 8, 30), (7, 3, 30), (50, 1, 30)] {
            let payload = Payload::new(&Workload { keys, ..Workload::default() }, streams).unwrap();
            let distinct = |numbers: std::ops::Range<u32>| {
                let key = |number| payload.key(Stamp { number, ..Stamp::default() }, 0);
                numbers.map(key).collect::<BTreeSet<_>>().len() as u32
            };
            let replaced = payload.replaced(messages.into()) as u32;
            assert_eq!(distinct(0..messages), messages - replaced);
            assert_eq!(distinct(replaced..messages), messages - replaced);
        }
    }
}
