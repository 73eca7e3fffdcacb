//! A segment: an empty envelope, then frames back to back.
//!
//! ```text
//! frame = CRC u32 | payload length u32 | epoch u32 | tag u32 | durable position u64 | payload
//! ```
//!
//! The tag is a partition's number below two bits of [`TermSources`], and the payload one record batch; or
//! it marks padding, a clock frame or a [control frame](super::consensus). A frame's CRC covers the log's id, the frame's position, its header,
//! and the start of the batch up to the batch's own CRC, which covers the rest. So appending never reads
//! the records again.
//!
//! Each block is written once. These are the tags and payloads of frames without a batch:
//!
//! ```text
//! 0xffffffff  padding                         zeros up to the next block boundary
//! 0xfffffffe  padding that seals the segment  the same
//! 0xfffffffd  clock frame                     Unix seconds as a u32, rounded up
//! 0xfffffffc  control frame                   CRC u32 | postcard( Control )
//! ```
//!
//! The CRC is over 65 bytes, of which the last 21 are the start of the batch. Padding has zeros
//! there, and a clock frame has its time. A batch is stored as the client encoded it, with the base
//! offset and the leader epoch filled in. Its greatest timestamp and its CRC change only if that
//! timestamp was wrong, or for `LogAppendTime`.

use bytes::Buf;

use super::batch::{self, BatchHeader, TermSources};
use super::checksum::{crc32c, crc32c_append};
use super::envelope::{self, Envelope, FormatError, Seed, u32_at, u64_at};
use super::time::Arrival;
use super::validation::Validate;
use crate::base::ids::{Epoch, LogId};
use crate::base::limits::{BLOCK_BYTES, MAX_REQUEST_BYTES};
use crate::base::position::{LogPosition, Offset};

const SEGMENT: Envelope = Envelope(*b"KMQS");
pub const SEGMENT_HEADER_BYTES: usize = envelope::HEADER_BYTES;
pub const FRAME_HEADER_BYTES: usize = 24;
/// The start of a batch that its own CRC does not cover, that CRC included.
const BATCH_LEAD_BYTES: usize = 21;
/// How much of a frame [`Frame::parse`] looks at.
pub const FRAME_LEAD_BYTES: usize = FRAME_HEADER_BYTES + BATCH_LEAD_BYTES;

/// What a control payload starts with. The frame's own checksum covers this.
pub const CONTROL_LEAD_BYTES: usize = 4;
/// Room for the members of a metadata group of thousands of nodes.
pub const MAX_CONTROL_BYTES: usize = 64 << 10;

const PADDING: u32 = u32::MAX;
const SEAL: u32 = u32::MAX - 1;
const CLOCK: u32 = u32::MAX - 2;
const CONTROL: u32 = u32::MAX - 3;
const CLOCK_BYTES: usize = 4;
const HAS_KEYS: u32 = 1 << 30;
const HAS_HEADERS: u32 = 1 << 29;

fn seed(log: LogId, segment: u32) -> Seed {
    Seed::of(&[log.0.as_bytes(), &segment.to_le_bytes()])
}

pub fn header(log: LogId, segment: u32) -> [u8; SEGMENT_HEADER_BYTES] {
    SEGMENT.header(seed(log, segment), &[])
}

pub fn check_header(log: LogId, segment: u32, bytes: &[u8]) -> Result<(), FormatError> {
    SEGMENT.open(seed(log, segment), bytes).map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Batch {
        partition: u32,
        /// So that recovery learns them without reading the records. They are not set in a pack.
        traits: TermSources,
    },
    /// When the batches that follow it arrived. There is one before a segment's first batch, and before
    /// each that arrives in another second than the last. Its payload is [`clock`]'s.
    Clock(Arrival),
    /// Of a replicated log. Its payload is a [`Control`](super::consensus::Control).
    Control,
    /// Zeros up to a block boundary, so that the block can be written and never touched again.
    Padding,
    /// Padding that ends the segment.
    Seal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub content: Content,
    pub payload_bytes: usize,
    /// Never falls along a log, so bytes that a recovery cut off cannot come back.
    pub epoch: Epoch,
    /// How far the log was known to be durable when this frame was appended.
    pub durable: LogPosition,
}

/// The payload of padding that starts at `at`.
pub fn padding(at: LogPosition) -> &'static [u8] {
    let after_header = (at + FRAME_HEADER_BYTES).within(BLOCK_BYTES);
    &[0; BLOCK_BYTES][..(BLOCK_BYTES - after_header) % BLOCK_BYTES]
}

/// What follows the CRC in a control frame's payload, if that is right.
pub fn control_body(payload: &[u8]) -> Option<&[u8]> {
    let (crc, body) = payload.split_first_chunk()?;
    (crc32c(body).to_le_bytes() == *crc).then_some(body)
}

/// The payload of a clock frame.
pub fn clock(arrival: Arrival) -> [u8; CLOCK_BYTES] {
    arrival.0.to_le_bytes()
}

impl Frame {
    /// The header of this frame at `at`. `payload` need only be the start of a batch.
    pub fn encode(&self, log: LogId, at: LogPosition, payload: &[u8]) -> [u8; FRAME_HEADER_BYTES] {
        let (tag, lead) = match self.content {
            Content::Batch { partition, traits: TermSources { has_keys, has_headers } } => {
                let bits =
                    (u32::from(has_keys) * HAS_KEYS) | (u32::from(has_headers) * HAS_HEADERS);
                (partition | bits, &payload[..BATCH_LEAD_BYTES])
            }
            Content::Clock(_) => (CLOCK, &payload[..CLOCK_BYTES]),
            Content::Control => (CONTROL, &payload[..CONTROL_LEAD_BYTES]),
            Content::Padding => (PADDING, &[][..]),
            Content::Seal => (SEAL, &[][..]),
        };
        let mut header = [0; FRAME_HEADER_BYTES];
        header[4..8].copy_from_slice(&(self.payload_bytes as u32).to_le_bytes());
        header[8..12].copy_from_slice(&self.epoch.0.to_le_bytes());
        header[12..16].copy_from_slice(&tag.to_le_bytes());
        header[16..].copy_from_slice(&self.durable.0.to_le_bytes());

        let mut covered = [0; 44 + BATCH_LEAD_BYTES];
        covered[..16].copy_from_slice(log.0.as_bytes());
        covered[16..24].copy_from_slice(&at.0.to_le_bytes());
        covered[24..44].copy_from_slice(&header[4..]);
        covered[44..44 + lead.len()].copy_from_slice(lead);
        header[..4].copy_from_slice(&crc32c(&covered).to_le_bytes());
        header
    }

    /// The frame that `bytes` start with, if they are the ones appended at `at`. The body of a
    /// batch is left to [`batch_is_intact`].
    pub fn parse(log: LogId, at: LogPosition, bytes: &[u8]) -> Option<Self> {
        let (header, payload) = bytes.split_at_checked(FRAME_HEADER_BYTES)?;
        let frame = Self {
            payload_bytes: u32_at(header, 4) as usize,
            epoch: Epoch(u32_at(header, 8)),
            content: match u32_at(header, 12) {
                PADDING => Content::Padding,
                SEAL => Content::Seal,
                CONTROL => Content::Control,
                CLOCK => Content::Clock(Arrival(u32::from_le_bytes(*payload.first_chunk()?))),
                tag => Content::Batch {
                    partition: tag & !(HAS_KEYS | HAS_HEADERS),
                    traits: TermSources {
                        has_keys: tag & HAS_KEYS != 0,
                        has_headers: tag & HAS_HEADERS != 0,
                    },
                },
            },
            durable: LogPosition(u64_at(header, 16)),
        };
        // Cheap checks first: the search for damage tries every position.
        let plausible = frame.durable <= at
            && match frame.content {
                Content::Batch { .. } => {
                    (batch::HEADER_BYTES..=MAX_REQUEST_BYTES).contains(&frame.payload_bytes)
                        && payload.first_chunk().is_some_and(|lead| fits(lead, frame.payload_bytes))
                }
                Content::Clock(_) => frame.payload_bytes == CLOCK_BYTES,
                Content::Control => {
                    (CONTROL_LEAD_BYTES..=MAX_CONTROL_BYTES).contains(&frame.payload_bytes)
                        && payload.len() >= CONTROL_LEAD_BYTES
                }
                Content::Padding | Content::Seal => frame.payload_bytes == padding(at).len(),
            };
        (plausible && frame.encode(log, at, payload) == header).then_some(frame)
    }

    pub fn total_bytes(&self) -> usize {
        FRAME_HEADER_BYTES + self.payload_bytes
    }

    /// Whether its payload matches the checksum in it. `whole` is all of the frame.
    pub fn is_intact(&self, whole: &[u8]) -> bool {
        match self.content {
            Content::Batch { .. } => batch_is_intact(whole, [whole]),
            Content::Control => control_body(&whole[FRAME_HEADER_BYTES..]).is_some(),
            Content::Clock(_) | Content::Padding | Content::Seal => true,
        }
    }
}

/// Goes through the frames in some bytes of a segment or a pack, and verifies them.
pub struct Frames<'a> {
    log: LogId,
    /// Of the next frame.
    pub position: LogPosition,
    rest: &'a [u8],
}

/// Why [`Frames`] has no next frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoFrame {
    /// It would take at least so many bytes.
    Incomplete(usize),
    Damaged,
}

impl<'a> Frames<'a> {
    /// `bytes` lie at `position`, where a frame starts.
    pub fn new(log: LogId, position: LogPosition, bytes: &'a [u8]) -> Self {
        Self { log, position, rest: bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next frame and its payload.
    #[inline]
    pub fn next(&mut self) -> Result<(Frame, &'a [u8]), NoFrame> {
        let Some(frame) = Frame::parse(self.log, self.position, self.rest) else {
            let is_short = self.rest.len() < FRAME_LEAD_BYTES;
            return Err(if is_short {
                NoFrame::Incomplete(FRAME_LEAD_BYTES)
            } else {
                NoFrame::Damaged
            });
        };
        let bytes = frame.total_bytes();
        let (whole, rest) = self.rest.split_at_checked(bytes).ok_or(NoFrame::Incomplete(bytes))?;
        if !frame.is_intact(whole) {
            return Err(NoFrame::Damaged);
        }
        (self.position, self.rest) = (self.position + bytes, rest);
        Ok((frame, &whole[FRAME_HEADER_BYTES..]))
    }
}

/// Whether a batch that starts so has an offset, and the size that its frame says.
fn fits(lead: &[u8; BATCH_LEAD_BYTES], payload_bytes: usize) -> bool {
    let mut lead = &lead[..];
    Offset(lead.get_i64()).is_valid() && 12 + lead.get_u32() as usize == payload_bytes
}

/// Whether the batch of a whole frame, given in `pieces`, matches the CRC in the frame's `lead`.
pub fn batch_is_intact<'a>(lead: &[u8], pieces: impl IntoIterator<Item = &'a [u8]>) -> bool {
    let mut skip_bytes = FRAME_LEAD_BYTES;
    let crc = pieces.into_iter().fold(crc32c(&[]), |crc, piece| {
        let skipped = skip_bytes.min(piece.len());
        skip_bytes -= skipped;
        crc32c_append(crc, &piece[skipped..])
    });
    lead[FRAME_LEAD_BYTES - 4..FRAME_LEAD_BYTES] == crc.to_be_bytes()
}

/// How far an async partition may run ahead of its durable end. This reserves those offsets without
/// a write: after a crash, recovery skips as many, so no offset that anyone saw is used again.
pub const UNSYNCED_OFFSETS: i32 = 1 << 20;

/// A batch without records that uses up `count` offsets. Consumers step over it, as they do over
/// the empty batches that Kafka's compaction leaves. Its CRC does not cover the leader epoch.
pub fn gap(first: Offset, count: i32) -> BatchHeader {
    let mut header = BatchHeader {
        base_offset: first.0,
        length: batch::HEADER_BYTES as i32 - 12,
        leader_epoch: 0,
        crc: 0,
        attributes: 0,
        last_offset_delta: count - 1,
        base_timestamp: -1,
        max_timestamp: -1,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };
    header.crc = crc32c(&header.encode()[BATCH_LEAD_BYTES..]);
    header
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_frame_passes_only_unchanged_in_its_own_place() {
        let (log, at) = (LogId(Uuid::from_u128(1)), LogPosition(5000));
        let payload = gap(Offset(7), 3).encode();
        let content = Content::Batch {
            partition: 2,
            traits: TermSources { has_keys: true, has_headers: false },
        };
        let frame = Frame { content, payload_bytes: 61, epoch: Epoch(4), durable: LogPosition(16) };
        let bytes = [&frame.encode(log, at, &payload)[..], &payload].concat();
        let read = |log, at, bytes: &[u8]| {
            Frame::parse(log, at, bytes).filter(|_| batch_is_intact(bytes, bytes.chunks(10)))
        };
        assert_eq!(read(log, at, &bytes), Some(frame));
        assert_eq!(read(log, at + 1, &bytes), None);
        assert_eq!(read(LogId(Uuid::from_u128(2)), at, &bytes), None);
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(read(log, at, &flipped), None, "bit {bit}");
        }
    }

    #[test]
    fn a_clock_frame_passes_only_with_its_own_time() {
        let (log, at, arrival) = (LogId(Uuid::from_u128(1)), LogPosition(16), Arrival(77));
        let (content, payload) = (Content::Clock(arrival), clock(arrival));
        let frame = Frame { content, payload_bytes: payload.len(), epoch: Epoch(4), durable: at };
        let header = frame.encode(log, at, &payload);
        let read = |payload: &[u8]| Frame::parse(log, at, &[&header, payload].concat());
        assert_eq!(read(&payload), Some(frame));
        assert_eq!([read(&clock(Arrival(76))), read(&payload[..3])], [None; 2]);
    }

    #[test]
    fn padding_always_ends_on_a_block_boundary() {
        for at in (0..2 * BLOCK_BYTES as u64).map(LogPosition) {
            assert_eq!((at + FRAME_HEADER_BYTES + padding(at).len()).within(BLOCK_BYTES), 0);
        }
    }
}
