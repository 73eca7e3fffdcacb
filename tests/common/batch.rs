//! Kafka's record batch, with every header field open to the test, so that it can be made to lie.

use std::io::{Read, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut};

/// The base offset and the length come before the bytes that the length counts.
const PREFIX_BYTES: usize = 12;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
/// Snappy's Java framing: a magic string, the version and the oldest compatible version.
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    /// A record made now, without a key or headers.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { timestamp_ms: now_ms(), key: None, value: Some(value.into()), headers: Vec::new() }
    }

    fn encode(&self, out: &mut Vec<u8>, offset_delta: i64, base_timestamp_ms: i64) {
        let mut body = vec![0]; // attributes
        put_varint(&mut body, self.timestamp_ms - base_timestamp_ms);
        put_varint(&mut body, offset_delta);
        put_bytes(&mut body, self.key.as_deref());
        put_bytes(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_bytes(&mut body, Some(name.as_bytes()));
            put_bytes(&mut body, value.as_deref());
        }
        put_bytes(out, Some(&body));
    }

    fn decode(input: &mut &[u8], offset_delta: i64, base_timestamp_ms: i64) -> Self {
        let body = get_bytes(input).unwrap();
        let body = &mut &body[1..];
        let timestamp_ms = base_timestamp_ms + get_varint(body);
        assert_eq!(get_varint(body), offset_delta);
        let (key, value) = (get_bytes(body), get_bytes(body));
        let headers = (0..get_varint(body))
            .map(|_| (String::from_utf8(get_bytes(body).unwrap()).unwrap(), get_bytes(body)))
            .collect();
        assert!(body.is_empty());
        Self { timestamp_ms, key, value, headers }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    /// The sequence number of a batch's first record.
    pub sequence: i32,
}

impl Producer {
    pub const NONE: Self = Self { id: -1, epoch: -1, sequence: -1 };

    pub fn at(self, sequence: i32) -> Self {
        Self { sequence, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub codec: Codec,
    pub log_append_time: bool,
    pub is_transactional: bool,
    pub last_offset_delta: i32,
    pub max_timestamp_ms: i64,
    pub producer: Producer,
    pub record_count: i32,
    pub records: Vec<Record>,
}

impl Batch {
    /// A truthful, uncompressed batch.
    pub fn new(records: impl IntoIterator<Item = Record>) -> Self {
        let records: Vec<_> = records.into_iter().collect();
        Self {
            base_offset: 0,
            leader_epoch: -1,
            codec: Codec::None,
            log_append_time: false,
            is_transactional: false,
            last_offset_delta: records.len() as i32 - 1,
            max_timestamp_ms: records.iter().map(|r| r.timestamp_ms).max().unwrap_or(-1),
            producer: Producer::NONE,
            record_count: records.len() as i32,
            records,
        }
    }

    /// A batch of `count` small records that differ from each other.
    pub fn of(count: usize) -> Self {
        Self::new((0..count).map(|n| Record::new(format!("record {n}"))))
    }

    pub fn compressed(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    pub fn by(self, producer: Producer) -> Self {
        Self { producer, ..self }
    }

    /// The batch's bytes, with a correct length and CRC whatever the other fields say.
    pub fn encode(&self) -> Vec<u8> {
        let base_timestamp_ms = self.records.first().map_or(-1, |record| record.timestamp_ms);
        let mut records = Vec::new();
        for (delta, record) in (0..).zip(&self.records) {
            record.encode(&mut records, delta, base_timestamp_ms);
        }

        let mut checked = Vec::new();
        let flags = (i16::from(self.log_append_time) * LOG_APPEND_TIME)
            | (i16::from(self.is_transactional) * TRANSACTIONAL);
        checked.put_i16(self.codec.id() | flags);
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(base_timestamp_ms);
        checked.put_i64(self.max_timestamp_ms);
        checked.put_i64(self.producer.id);
        checked.put_i16(self.producer.epoch);
        checked.put_i32(self.producer.sequence);
        checked.put_i32(self.record_count);
        checked.extend(self.codec.compress(records));

        let mut out = Vec::new();
        out.put_i64(self.base_offset);
        out.put_i32(4 + 1 + 4 + checked.len() as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(2); // magic
        out.put_u32(crc_fast::crc32_iscsi(&checked));
        out.extend(checked);
        out
    }

    /// Decodes and verifies the batches of a fetch. As clients do, it drops a last one that the
    /// size limit cut short.
    pub fn decode_all(mut input: &[u8]) -> Vec<Self> {
        let mut batches = Vec::new();
        while let Some(mut length) = input.get(8..PREFIX_BYTES)
            && let Some(batch) = input.split_off(..PREFIX_BYTES + length.get_u32() as usize)
        {
            batches.push(Self::decode(batch));
        }
        batches
    }

    fn decode(mut input: &[u8]) -> Self {
        let (base_offset, _length) = (input.get_i64(), input.get_i32());
        let leader_epoch = input.get_i32();
        assert_eq!(input.get_i8(), 2, "magic");
        assert_eq!(input.get_u32(), crc_fast::crc32_iscsi(input), "CRC");
        let (attributes, last_offset_delta) = (input.get_i16(), input.get_i32());
        let (base_timestamp_ms, max_timestamp_ms) = (input.get_i64(), input.get_i64());
        let producer =
            Producer { id: input.get_i64(), epoch: input.get_i16(), sequence: input.get_i32() };
        let record_count = input.get_i32();

        let (codec, plain) = Codec::decompress(attributes & 7, input);
        let mut plain = &plain[..];
        let records = (0..record_count.into())
            .map(|delta| Record::decode(&mut plain, delta, base_timestamp_ms))
            .collect();
        assert!(plain.is_empty(), "bytes after the last record");
        Self {
            base_offset,
            leader_epoch,
            codec,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            is_transactional: attributes & TRANSACTIONAL != 0,
            last_offset_delta,
            max_timestamp_ms,
            producer,
            record_count,
            records,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    /// One raw block, as librdkafka writes it.
    Snappy,
    /// Framed blocks, as the Java client writes them.
    XerialSnappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 6] =
        [Self::None, Self::Gzip, Self::Snappy, Self::XerialSnappy, Self::Lz4, Self::Zstd];

    fn id(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::Snappy | Self::XerialSnappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    fn compress(self, plain: Vec<u8>) -> Vec<u8> {
        let snappy = |block: &[u8]| snap::raw::Encoder::new().compress_vec(block).unwrap();
        match self {
            Self::None => plain,
            Self::Gzip => read_to_end(flate2::read::GzEncoder::new(&plain[..], <_>::default())),
            Self::Snappy => snappy(&plain),
            Self::XerialSnappy => {
                let mut out = XERIAL_HEADER.to_vec();
                for block in plain.chunks(32 << 10).map(snappy) {
                    out.put_u32(block.len() as u32);
                    out.extend(block);
                }
                out
            }
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(&plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(&plain[..], 0).unwrap(),
        }
    }

    fn decompress(id: i16, input: &[u8]) -> (Self, Vec<u8>) {
        let snappy = |block: &[u8]| snap::raw::Decoder::new().decompress_vec(block).unwrap();
        match (id, input.strip_prefix(XERIAL_HEADER)) {
            (0, _) => (Self::None, input.to_vec()),
            (1, _) => (Self::Gzip, read_to_end(flate2::read::GzDecoder::new(input))),
            (2, None) => (Self::Snappy, snappy(input)),
            (2, Some(mut blocks)) => {
                let mut plain = Vec::new();
                while !blocks.is_empty() {
                    let len = blocks.get_u32() as usize;
                    plain.extend(snappy(blocks.split_off(..len).unwrap()));
                }
                (Self::XerialSnappy, plain)
            }
            (3, _) => (Self::Lz4, read_to_end(lz4_flex::frame::FrameDecoder::new(input))),
            (4, _) => (Self::Zstd, zstd::decode_all(input).unwrap()),
            _ => panic!("unknown codec {id}"),
        }
    }
}

fn read_to_end(mut reader: impl Read) -> Vec<u8> {
    let mut out = Vec::new();
    reader.read_to_end(&mut out).unwrap();
    out
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn get_varint(input: &mut &[u8]) -> i64 {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = input.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn get_bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
    let len = usize::try_from(get_varint(input)).ok()?;
    Some(input.split_off(..len).unwrap().to_vec())
}
