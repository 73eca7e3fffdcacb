//! The fixed part of a batch. All numbers are big-endian.
//!
//! ```text
//!  0 base offset     21 attributes           43 producer id
//!  8 length          23 last offset delta    51 producer epoch
//! 12 leader epoch    27 base timestamp       53 base sequence
//! 16 magic (2)       35 max timestamp        57 record count
//! 17 CRC-32C
//! ```
//!
//! The CRC covers everything from the attributes on, so the broker sets the base offset and the
//! leader epoch without touching it.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::{BatchError, Codec};
use crate::base::position::Offset;
use crate::format::checksum::{crc32c, crc32c_append};

pub const HEADER_BYTES: usize = 61;
/// The base offset and the length itself, which the length does not count.
pub(super) const PREFIX_BYTES: usize = 12;
const CRC_COVERS_FROM: usize = 21;

const MAGIC_AT: usize = 16;
const MAGIC: i8 = 2;

pub(super) const CODEC_MASK: i16 = 0b111;
pub(super) const APPEND_TIME: i16 = 1 << 3;
pub(super) const TRANSACTIONAL: i16 = 1 << 4;
pub(super) const CONTROL: i16 = 1 << 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchHeader {
    pub base_offset: i64,
    /// The bytes that follow this field; see [`Self::total_bytes`].
    pub length: i32,
    pub leader_epoch: i32,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    /// Negative unless the producer is idempotent.
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the header at the start of `bytes`, checking only its version and least length.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats keep their version at the same place, and can be shorter than this header.
        let magic = *bytes.get(MAGIC_AT).ok_or(BatchError::Truncated)? as i8;
        if magic != MAGIC {
            return Err(BatchError::BadMagic(magic));
        }
        let (mut front, mut back) = (&bytes[..MAGIC_AT], &bytes[MAGIC_AT + 1..]);
        let (base_offset, length) = (front.get_i64(), front.get_i32());
        if length < (HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::BadLength(length));
        }
        if bytes.len() < HEADER_BYTES {
            return Err(BatchError::Truncated);
        }
        Ok(Self {
            base_offset,
            length,
            leader_epoch: front.get_i32(),
            crc: back.get_u32(),
            attributes: back.get_i16(),
            last_offset_delta: back.get_i32(),
            base_timestamp: back.get_i64(),
            max_timestamp: back.get_i64(),
            producer_id: back.get_i64(),
            producer_epoch: back.get_i16(),
            base_sequence: back.get_i32(),
            record_count: back.get_i32(),
        })
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset);
        out.put_i32(self.length);
        out.put_i32(self.leader_epoch);
        out.put_i8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// The size of the whole batch, header included.
    pub fn total_bytes(&self) -> usize {
        PREFIX_BYTES + self.length as u32 as usize
    }

    /// Of a stored batch. Compaction may have removed the records of some.
    pub fn offsets(&self) -> std::ops::Range<Offset> {
        Offset(self.base_offset)..Offset(self.base_offset) + (i64::from(self.last_offset_delta) + 1)
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        let number = (self.attributes & CODEC_MASK) as u8;
        Codec::ALL.get(usize::from(number)).copied().ok_or(BatchError::UnknownCodec(number))
    }

    /// Whether it can come next in a partition that ends at `end`. An empty batch uses up the offsets before it too.
    pub fn may_follow(&self, end: i64) -> bool {
        self.base_offset == end || (self.base_offset > end && self.record_count == 0)
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a transaction marker instead of messages.
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// Whether every record's time is `max_timestamp`, whatever the record itself says.
    pub fn has_append_time(&self) -> bool {
        self.attributes & APPEND_TIME != 0
    }

    /// The time of one of its records.
    pub(super) fn time_of(&self, timestamp_delta: i64) -> i64 {
        if self.has_append_time() {
            self.max_timestamp
        } else {
            self.base_timestamp.wrapping_add(timestamp_delta)
        }
    }

    /// Gives every record the broker's time. `body` is the bytes after the header.
    pub fn stamp_append_time(&mut self, now_ms: i64, body: &[u8]) {
        self.attributes |= APPEND_TIME;
        self.max_timestamp = now_ms;
        self.seal(body);
    }

    /// Sets the CRC to match the other fields and `body`.
    pub(super) fn seal(&mut self, body: &[u8]) {
        self.crc = crc32c_append(crc32c(&self.encode()[CRC_COVERS_FROM..]), body);
    }

    /// Checks the CRC of `batch`, the whole batch that this header was parsed from.
    pub(super) fn check_crc(&self, batch: &[u8]) -> Result<(), BatchError> {
        let computed = crc32c(&batch[CRC_COVERS_FROM..]);
        if computed != self.crc {
            return Err(BatchError::BadCrc { stored: self.crc, computed });
        }
        Ok(())
    }
}
