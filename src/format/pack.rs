//! A pack: batches of one partition, copied out of segments or other packs. It never changes.
//!
//! A local pack is a file of its own. Remote ones share an *object* in the bucket, whose *footer*
//! is also kept as a local file. [Chains](super::chain) have the layout of an object. One of format 1 has an empty
//! header, and only entries in its footer.
//!
//! ```text
//! file = empty envelope | frame… | zeros to a block | cell… | zeros to a block
//! ```
//!
//! Frames and cells are those of segments and indexes. Compaction leaves gaps between offsets, so
//! each entry also has the offset after its batch, and an offset is found by binary search.
//!
//! A pack's frames have epoch zero, and a cell has 12 entries. In place of a durable position, a
//! frame has one more than the first offset of its transaction if that was aborted, or else zero.

use serde::{Deserialize, Serialize};

use super::batch::{BatchError, BatchHeader};
use super::envelope::{self, Envelope, FormatError, Seed};
use super::index::{CELL_BYTES, Cell, Entry, Shape};
use super::segment::{Content, FRAME_HEADER_BYTES, Frame};
use super::time::{Arrival, BatchTime};
use super::totals::Totals;
use super::validation::Validate;
use crate::base::ids::{Epoch, LogFile, LogId, Uploader};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::{LogPosition, Offset};

const PACK: Envelope = Envelope(*b"KMQP");
pub(super) const OBJECT: Envelope = Envelope(*b"KMQT");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pack {
    /// Of its file or its object.
    pub number: u32,
    /// Of its own batches alone.
    pub totals: Totals,
    pub remote: Option<Remote>,
}

/// Where a pack lies in its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    /// It is in the object's name, so no other can overwrite that.
    pub owner: Uploader,
    pub frames_at: u32,
    pub footer_at: u32,
    /// From the start of the footer.
    pub cells_at: u32,
    /// It has a node in its footer. Otherwise it is of format 1, and its manifest lists it.
    pub is_chained: bool,
}

/// What the index of the place that a batch comes from has to say of it.
#[derive(Clone, Copy, Debug)]
pub struct Provenance {
    pub arrival: Option<Arrival>,
    /// The first offset of its transaction, if that was aborted. No pack has one that is undecided.
    pub aborted: Option<Offset>,
}

/// [`Provenance::aborted`], which a frame in a pack has in place of a durable position.
pub fn aborted_from(frame: &Frame) -> Option<Offset> {
    frame.durable.0.checked_sub(1).map(|first| Offset(first as i64))
}

impl Pack {
    /// What its file starts with.
    pub fn header(&self, log: LogId) -> [u8; envelope::HEADER_BYTES] {
        let (envelope, seed) = self.identity(log);
        envelope.header(seed, &[])
    }

    pub fn check_header(&self, log: LogId, bytes: &[u8]) -> Result<(), FormatError> {
        let (envelope, seed) = self.identity(log);
        envelope.open(seed, bytes).map(drop)
    }

    fn identity(&self, log: LogId) -> (Envelope, Seed) {
        let envelope = if self.remote.is_some() { OBJECT } else { PACK };
        (envelope, seed_of(log, self.number))
    }

    /// Where the frames of its first `batches` end, which hold `bytes`.
    pub fn position_after(&self, batches: u64, bytes: u64) -> LogPosition {
        let start = match self.remote {
            Some(remote) => LogPosition::start_of_object(self.number) + remote.frames_at as usize,
            None => LogPosition::start_of_pack(self.number) + envelope::HEADER_BYTES,
        };
        start + (batches as usize * FRAME_HEADER_BYTES + bytes as usize)
    }

    /// Where its frames end.
    pub fn end(&self) -> LogPosition {
        self.position_after(self.totals.batches, self.totals.bytes)
    }

    /// The file or the object that has its frames.
    pub fn frames_file(&self) -> LogFile {
        let number = self.number;
        self.remote.map_or(LogFile::Pack(number), |it| LogFile::Object { number, owner: it.owner })
    }

    /// The local file that has its cells.
    pub fn file(&self) -> LogFile {
        match self.remote {
            None => LogFile::Pack(self.number),
            Some(Remote { is_chained: true, .. }) => LogFile::ChainFooter(self.number),
            Some(_) => LogFile::Footer(self.number),
        }
    }

    /// The cell that has the entry of `batch`.
    pub fn cell(&self, log: LogId, batch: u64) -> Cell {
        let number = batch / Shape::PACKED.items_per_cell() as u64;
        let first_at = match self.remote {
            Some(remote) => remote.cells_at.into(),
            None => self.end().in_file().next_multiple_of(BLOCK_BYTES as u64),
        };
        Cell { file: log.file(self.file()), at: first_at + number * CELL_BYTES as u64 }
    }

    /// Counts one more batch, and returns its frame's header and its entry.
    pub fn push(
        &mut self,
        log: LogId,
        partition: u32,
        batch: &[u8],
        Provenance { arrival, aborted }: Provenance,
    ) -> Result<([u8; FRAME_HEADER_BYTES], Entry), BatchError> {
        let (header, position, before) = (BatchHeader::parse(batch)?, self.end(), self.totals);
        self.totals = Totals {
            next_offset: header.offsets().end,
            batches: before.batches + 1,
            bytes: before.bytes + batch.len() as u64,
            max_timestamp: before.max_timestamp.max(header.max_timestamp),
        };

        let frame = Frame {
            content: Content::Batch { partition, traits: Default::default() },
            payload_bytes: batch.len(),
            epoch: Epoch::default(),
            durable: LogPosition(aborted.map_or(0, |first| first.0 as u64 + 1)),
        };
        let Totals { next_offset, bytes, max_timestamp, .. } = self.totals;
        let time = BatchTime::new(header.max_timestamp, arrival);
        let entry = Entry { position, total_bytes: bytes, max_timestamp, time, next_offset };
        Ok((frame.encode(log, position, batch), entry))
    }
}

pub(super) fn seed_of(log: LogId, number: u32) -> Seed {
    Seed::of(&[log.0.as_bytes(), &number.to_le_bytes()])
}

/// A position has two bits of a pack's number for its kind.
pub(super) fn is_pack_number(number: u32) -> bool {
    number < 1 << 30
}

/// Its frames end within its file.
impl Validate for Pack {
    fn is_valid(&self) -> bool {
        let Totals { next_offset, batches, bytes, .. } = self.totals;
        let start = self.remote.map_or(envelope::HEADER_BYTES as u32, |it| it.frames_at);
        let frames_bytes = batches.saturating_mul(FRAME_HEADER_BYTES as u64).saturating_add(bytes);
        is_pack_number(self.number)
            && next_offset.is_valid()
            && frames_bytes <= (u32::MAX - start).into()
    }
}

/// What format 1 stored differently.
pub(super) mod v1 {
    use serde::Deserialize;

    use crate::format::totals::Totals;

    #[derive(Deserialize)]
    pub struct Pack {
        number: u32,
        totals: Totals,
        remote: Option<Remote>,
    }

    #[derive(Deserialize)]
    struct Remote {
        frames_at: u32,
        footer_at: u32,
        cells_at: u32,
    }

    impl From<Pack> for super::Pack {
        fn from(Pack { number, totals, remote }: Pack) -> Self {
            let remote = remote.map(|Remote { frames_at, footer_at, cells_at }| super::Remote {
                owner: Default::default(),
                frames_at,
                footer_at,
                cells_at,
                is_chained: false,
            });
            Self { number, totals, remote }
        }
    }
}
