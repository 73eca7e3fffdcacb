//! Which of a partition's batches belong to aborted transactions. For those in the segments the index
//! lists the aborts, and a frame in a pack says so itself.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::frames::FrameParts;
use super::{Extent, Interrupt, View};
use crate::base::position::Offset;
use crate::format::index::Abort;

/// Goes through the aborts that may overlap a range of offsets, and keeps its place when interrupted.
#[derive(Default)]
struct AbortScan {
    /// The number of the next, once it is known.
    next: Option<u64>,
    /// No later abort began before this.
    stable: Offset,
}

impl AbortScan {
    /// Some that it gives may begin after `offsets`.
    fn next(
        &mut self,
        view: &mut View,
        offsets: Range<Offset>,
    ) -> Result<Option<Abort>, Interrupt> {
        let number = self.next.map_or_else(|| view.aborts_before(offsets.start), Ok)?;
        self.next = Some(number);
        if self.stable >= offsets.end || number == view.index.aborts() {
            return Ok(None);
        }
        let abort = view.abort(number)?;
        (self.next, self.stable) = (Some(number + 1), abort.stable);
        Ok(Some(abort))
    }
}

/// Tells of one batch after another whether it was aborted. One scan serves many batches of a producer.
#[derive(Default)]
pub struct AbortLookup {
    scan: AbortScan,
    /// For a producer, offsets at which its batches are all aborted, or all not.
    known: FxHashMap<i64, (Range<Offset>, Option<Offset>)>,
}

impl AbortLookup {
    const MAX_KNOWN: usize = 4096;

    /// The producer id and the first offset of a stable batch's transaction, if that was aborted.
    /// `parts` are its whole frame.
    pub fn of(
        &mut self,
        view: &mut View,
        extent: Extent,
        parts: &FrameParts,
    ) -> Result<Option<(i64, Offset)>, Interrupt> {
        let is_packed = extent.cursor.section < view.last_section();
        if !is_packed && view.index.aborts() == view.kept.base_aborts {
            return Ok(None);
        }
        let Some(header) = parts.header().filter(|it| it.is_transactional() && !it.is_control())
        else {
            return Ok(None);
        };
        let first = match is_packed {
            true => parts.aborted_from(view.id, extent),
            false => self.look_up(view, header.producer_id, Offset(header.base_offset))?,
        };
        Ok(first.map(|first| (header.producer_id, first)))
    }

    fn look_up(
        &mut self,
        view: &mut View,
        producer_id: i64,
        offset: Offset,
    ) -> Result<Option<Offset>, Interrupt> {
        if let Some((_, aborted_from)) =
            self.known.get(&producer_id).filter(|(it, _)| it.contains(&offset))
        {
            return Ok(*aborted_from);
        }
        let (end, aborted_from) = loop {
            match self.scan.next(view, offset..offset + 1)? {
                Some(abort) if abort.producer_id != producer_id => {}
                Some(abort) if abort.first <= offset => break (abort.marker, Some(abort.first)),
                Some(abort) => break (abort.first, None),
                None if self.scan.stable > offset => break (self.scan.stable, None),
                None => break (view.visible.next_offset, None),
            }
        };
        self.scan = AbortScan::default();
        if self.known.len() == Self::MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(producer_id, (offset..end, aborted_from));
        Ok(aborted_from)
    }
}
