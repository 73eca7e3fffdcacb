//! Which of a partition's batches belong to aborted transactions. For those in the segments the index
//! lists the aborts, and a frame in a pack says so itself.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::frames::Pieces;
use super::{Extent, Interrupt, View};
use crate::base::position::Offset;
use crate::format::index::Abort;

/// Goes through the aborts that may overlap a range of offsets, and keeps its place when interrupted.
#[derive(Default)]
struct Walk {
    /// The number of the next, once it is known.
    next: Option<u64>,
    /// No later abort began before this.
    stable: Offset,
}

impl Walk {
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

/// Tells the fate of one batch after another, and walks once for many of a producer's.
#[derive(Default)]
pub struct Fates {
    walk: Walk,
    /// For a producer, offsets at which its batches share a fate.
    known: FxHashMap<i64, (Range<Offset>, Option<Offset>)>,
}

impl Fates {
    const MAX_KNOWN: usize = 4096;

    /// The producer id and the first offset of a stable batch's transaction, if that was aborted.
    /// `pieces` are its whole frame.
    pub fn of(
        &mut self,
        view: &mut View,
        extent: Extent,
        pieces: &Pieces,
    ) -> Result<Option<(i64, Offset)>, Interrupt> {
        let is_packed = extent.cursor.stretch < view.last_stretch();
        if !is_packed && view.index.aborts() == view.kept.base_aborts {
            return Ok(None);
        }
        let Some(header) = pieces.header().filter(|it| it.is_transactional() && !it.is_control())
        else {
            return Ok(None);
        };
        let first = match is_packed {
            true => pieces.aborted_from(view.id, extent),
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
        if let Some((_, fate)) = self.known.get(&producer_id).filter(|(it, _)| it.contains(&offset))
        {
            return Ok(*fate);
        }
        let (end, fate) = loop {
            match self.walk.next(view, offset..offset + 1)? {
                Some(abort) if abort.producer_id != producer_id => {}
                Some(abort) if abort.first <= offset => break (abort.marker, Some(abort.first)),
                Some(abort) => break (abort.first, None),
                None if self.walk.stable > offset => break (self.walk.stable, None),
                None => break (view.visible.next_offset, None),
            }
        };
        self.walk = Walk::default();
        if self.known.len() == Self::MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(producer_id, (offset..end, fate));
        Ok(fate)
    }
}
