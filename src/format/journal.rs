//! A shard's journal: two header blocks, then a ring of rounds.
//!
//! ```text
//! round  = envelope( journal position u64 | record… ), padded to whole blocks
//! record = log id [16] | log position u64 | length u32 | bytes of the log
//! ```
//!
//! A journal position only grows; the round lies at that position modulo the ring's size. A round
//! never wraps: it runs on into spare space after the ring.
//!
//! The valid header with the higher sequence says where replay starts, and each start makes a new
//! salt. The file is zeroed once and then recycled, because syncing blocks that were written before
//! commits no file system metadata. A round takes whole blocks, because a smaller write could tear
//! the block that holds the previous round.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::envelope::{self, Envelope, FormatError, Seed, u32_at, u64_at};
use super::validation::{FAR, Validate};
use crate::base::ids::{Epoch, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;

const JOURNAL: Envelope = Envelope(*b"KMQJ");
const ROUND: Envelope = Envelope(*b"KMQR");
pub const ROUND_HEADER_BYTES: usize = envelope::HEADER_BYTES + 8;
pub const RECORD_HEADER_BYTES: usize = 28;
pub const RING_START: u64 = 2 * BLOCK_BYTES as u64;

/// Written to the two header blocks in turn, so that a torn write leaves the one before.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    pub sequence: u64,
    pub epoch: Epoch,
    /// Random, so that no round of an earlier use of the file passes, nor any message's contents.
    pub salt: Uuid,
    pub ring_bytes: u64,
    pub round_bytes: u32,
    /// The first round that recovery needs.
    pub start: u64,
    /// Rounds before this position were synced.
    pub durable: u64,
}

impl Header {
    pub fn encode(&self, journal: usize) -> Vec<u8> {
        JOURNAL.encode(Self::seed(journal), self)
    }

    pub fn decode(journal: usize, bytes: &[u8]) -> Result<Self, FormatError> {
        JOURNAL.decode(Self::seed(journal), bytes).and_then(Validate::checked)
    }

    fn seed(journal: usize) -> Seed {
        Seed::of(&[&(journal as u32).to_le_bytes()])
    }

    fn round_seed(&self) -> Seed {
        Seed::of(&[self.salt.as_bytes(), &self.epoch.0.to_le_bytes()])
    }

    /// Where in the file this header goes.
    pub fn slot_at(&self) -> u64 {
        self.sequence % 2 * BLOCK_BYTES as u64
    }

    /// Where in the file the round at `position` lies.
    pub fn round_at(&self, position: u64) -> u64 {
        RING_START + position % self.ring_bytes
    }

    pub fn file_bytes(&self) -> u64 {
        RING_START + self.ring_bytes + u64::from(self.round_bytes)
    }

    /// Fills in the first [`ROUND_HEADER_BYTES`] of a round whose records follow them.
    pub fn seal_round(&self, position: u64, round: &mut [u8]) {
        let (header, body) = round.split_at_mut(envelope::HEADER_BYTES);
        body[..8].copy_from_slice(&position.to_le_bytes());
        header.copy_from_slice(&ROUND.header(self.round_seed(), body));
    }

    /// The size that the round at the start of `bytes` claims, if it could be one.
    pub fn claimed_round_bytes(&self, bytes: &[u8]) -> Option<usize> {
        ROUND.claimed_bytes(bytes).ok().filter(|&claimed| claimed <= self.round_bytes as usize)
    }

    /// The position and the records of the round at the start of `bytes`.
    pub fn open_round<'a>(&self, bytes: &'a [u8]) -> Option<(u64, Records<'a>)> {
        #[cfg(test)]
        if crate::base::planted::Bug::StaleJournalBlock.is_planted() {
            return Some((
                u64_at(bytes, envelope::HEADER_BYTES),
                Records(bytes.get(ROUND_HEADER_BYTES..)?),
            ));
        }
        let (position, records) = ROUND.open(self.round_seed(), bytes).ok()?.split_first_chunk()?;
        let mut unread = Records(records);
        let is_whole = unread.all(|record| record.is_valid()) && unread.0.is_empty();
        is_whole.then_some((u64::from_le_bytes(*position), Records(records)))
    }
}

pub struct Record<'a> {
    pub log: LogId,
    pub at: LogPosition,
    pub bytes: &'a [u8],
}

pub fn record_header(log: LogId, at: LogPosition, bytes: usize) -> [u8; RECORD_HEADER_BYTES] {
    let mut header = [0; RECORD_HEADER_BYTES];
    header[..16].copy_from_slice(log.0.as_bytes());
    header[16..24].copy_from_slice(&at.0.to_le_bytes());
    header[24..].copy_from_slice(&(bytes as u32).to_le_bytes());
    header
}

pub struct Records<'a>(&'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let (header, rest) = self.0.split_at_checked(RECORD_HEADER_BYTES)?;
        let (bytes, rest) = rest.split_at_checked(u32_at(header, 24) as usize)?;
        self.0 = rest;
        let log = LogId(Uuid::from_bytes(*header.first_chunk()?));
        Some(Record { log, at: LogPosition(u64_at(header, 16)), bytes })
    }
}

impl Validate for Header {
    fn is_valid(&self) -> bool {
        self.epoch.is_valid()
            && (1..=64 << 30).contains(&self.ring_bytes)
            && self.round_bytes <= 64 << 20
            && self.start < FAR
    }
}

/// Its bytes lie within one segment.
impl Validate for Record<'_> {
    fn is_valid(&self) -> bool {
        self.at.pack().is_none() && self.at.in_file() + self.bytes.len() as u64 <= u32::MAX.into()
    }
}
