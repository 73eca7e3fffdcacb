//! Finds offsets: where a consumer's backlog starts, and the first record at or after a time.

use std::ops::Range;

use super::view::{Interrupt, Pieces, View};
use crate::base::budget::Permit;
use crate::base::limits::PAGE_BYTES;
use crate::base::position::Offset;
use crate::format::batch::Validator;
use crate::log::{Backlog, LogError, Seek};

pub fn probe(view: &mut View, offset: Offset) -> Result<Backlog, Interrupt> {
    let (end, batches) = (view.visible.next_offset, view.visible.batches);
    if offset >= end {
        end_is_known(view)?;
    }
    // A producer may have been told of an offset that is not visible yet.
    if offset < Offset(0) || offset > view.appended_end() {
        return Err(Interrupt::Refused(LogError::OffsetOutOfRange));
    }
    if offset >= end {
        return Ok(Backlog { end, bytes: 0, first_batch: batches, first_batch_bytes: 0 });
    }
    let first_batch = view.batch_of(offset)?;
    let extent = view.extent(first_batch)?;
    let bytes = view.visible.bytes.saturating_sub(extent.bytes_before);
    Ok(Backlog { end, bytes, first_batch, first_batch_bytes: extent.batch_bytes })
}

/// A failed log may hold more than it shows, and a consumer must not be sent back to its end.
fn end_is_known(view: &View) -> Result<(), Interrupt> {
    if view.log.has_failed { Err(Interrupt::Refused(LogError::Storage)) } else { Ok(()) }
}

pub struct Search {
    seek: Seek,
    /// The time that is sought, and the batches among which the first to reach it is.
    narrowed: Option<(i64, Range<u64>)>,
    permit: Permit,
    is_reserved: bool,
    pieces: Pieces,
}

impl Search {
    pub fn new(seek: Seek, permit: Permit) -> Self {
        Self { seek, narrowed: None, permit, is_reserved: false, pieces: Pieces::default() }
    }

    pub fn advance(
        &mut self,
        view: &mut View,
        validator: &mut Validator,
    ) -> Result<Option<(Offset, i64)>, Interrupt> {
        let newest_ms = view.visible.max_timestamp;
        let unix_ms = match self.seek {
            Seek::Earliest => return Ok(Some((Offset(0), -1))),
            Seek::Latest => {
                return end_is_known(view).map(|()| Some((view.visible.next_offset, -1)));
            }
            Seek::Time { unix_ms } => unix_ms,
            Seek::MaxTime => end_is_known(view).map(|()| newest_ms)?,
        };
        if newest_ms < unix_ms.max(0) {
            return end_is_known(view).map(|()| None);
        }
        // Entries hold the greatest time so far, which rises even where the records' times do not.
        let (unix_ms, batches) =
            self.narrowed.get_or_insert((unix_ms, 0..view.visible.batches - 1));
        while !batches.is_empty() {
            let middle = batches.start.midpoint(batches.end);
            if view.entry(middle)?.max_timestamp < *unix_ms {
                batches.start = middle + 1
            } else {
                batches.end = middle
            }
        }
        let extent = view.extent(batches.start)?;
        self.is_reserved =
            self.is_reserved || self.permit.try_grow(2 * (extent.frame_bytes() + PAGE_BYTES));
        if !self.is_reserved {
            return Err(Interrupt::NoMemory);
        }
        view.gather(extent, &mut self.pieces)?;
        let mut batch = Vec::with_capacity(extent.batch_bytes);
        self.pieces.drain_batch().for_each(|piece| batch.extend_from_slice(&piece));
        let file = view.log.id().segment(extent.frame.segment());
        let found = validator
            .first_at_or_after(&batch, *unix_ms)
            .map_err(|_| Interrupt::Damaged { file, at: extent.frame.in_file() })?;
        Ok(found.map(|(offset, unix_ms)| (Offset(offset), unix_ms)))
    }
}
