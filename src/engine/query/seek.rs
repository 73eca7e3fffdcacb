//! Finds offsets: where a consumer's backlog starts, and the first record at or after a time.

use crate::base::budget::Permit;
use crate::base::limits::PAGE_BYTES;
use crate::base::position::Offset;
use crate::format::batch::{HEADER_BYTES, Validator};
use crate::format::manifest::SKIPPED_OFFSETS;
use crate::format::section::Section;
use crate::partition::LogError;
use crate::replica::{Backlog, Placement, Seek};
use crate::storage::{Cursor, FrameParts, Interrupt, View};

/// `empty` has the partition's bounds.
pub fn probe(view: &mut View, empty: Backlog, offset: Offset) -> Result<Backlog, Interrupt> {
    if offset >= view.visible.next_offset {
        end_is_known(view)?;
    }
    // A producer may have been told of an offset that is not visible yet.
    if offset < empty.start || offset > view.index.totals().next_offset {
        return Err(Interrupt::Refused(LogError::OffsetOutOfRange));
    }
    let first = view.find(offset)?;
    if !view.is_in_section(first) {
        return Ok(empty);
    }
    let mut first_batch_bytes = view.extent(first)?.batch_bytes;
    if first_batch_bytes == HEADER_BYTES {
        let extent = view.skip_empty(first)?.map(|cursor| view.extent(cursor)).transpose()?;
        first_batch_bytes = extent.map_or(0, |extent| extent.batch_bytes);
    }
    Ok(Backlog { bytes: view.bytes_from(first)?, first_batch_bytes, ..empty })
}

pub fn place(view: &mut View, is_tiered: bool) -> Result<Placement, Interrupt> {
    let (kept, end) = (view.kept, view.visible.next_offset);
    let first = view.find(view.start)?;
    // Of all that follows the packs that have been counted.
    let (mut placement, mut after_bytes) = (Placement::default(), view.bytes_from(first)?);
    let copied_end = kept.copies.last().map_or(kept.base.next_offset, Section::end).max(view.start);

    let mut pack_start = view.start;
    for (section, pack) in kept.packs.iter().enumerate().skip(first.section) {
        let bytes = pack.bounds().end.bytes - view.before(first.max(view.start_of(section)))?.0;
        let offsets = pack.end() - std::mem::replace(&mut pack_start, pack.end());
        if pack.is_remote() {
            placement.remote_bytes += bytes;
        } else {
            placement.local_bytes += bytes;
            placement.lag_offsets += (offsets % SKIPPED_OFFSETS) as u64;
        }
        after_bytes -= bytes;
    }
    let uncopied = view.find(copied_end)?;
    let uncopied_bytes = view.bytes_from(uncopied)?;
    placement.remote_bytes += after_bytes.saturating_sub(uncopied_bytes);
    placement.lag_bytes = placement.local_bytes + uncopied_bytes;
    placement.lag_offsets += view.index.count(copied_end..end, kept);
    placement.local_bytes += after_bytes;
    if !is_tiered {
        (placement.lag_bytes, placement.lag_offsets) = (0, 0);
    }
    Ok(placement)
}

/// A failed log may hold more than it shows, and a consumer must not be sent back to its end.
fn end_is_known(view: &View) -> Result<(), Interrupt> {
    if view.log_has_failed() { Err(Interrupt::Refused(LogError::Storage)) } else { Ok(()) }
}

type Found = Option<(Offset, i64)>;

/// Entries hold the greatest time so far, which rises even where the records' times do not, so a
/// binary search finds a time. But removed records count in it too. Where one of them is the
/// greatest, the search goes through the entries one by one. An entry has only bounds for a time that
/// is far from its batch's arrival, and the batch is read where those do not decide.
pub struct Search {
    seek: Seek,
    /// The batch to go on from, and the greatest time before it if that is what is sought.
    place: Option<(Cursor, i64)>,
    /// A pass that looks for the greatest time has met entries that only have bounds.
    has_met_bounds: bool,
    /// What that pass found. A second one reads the batches that may have a later time.
    at_least_ms: Option<i64>,
    permit: Permit,
    is_reserved: bool,
    parts: FrameParts,
}

impl Search {
    pub fn new(seek: Seek, permit: Permit) -> Self {
        Self {
            seek,
            place: None,
            has_met_bounds: false,
            at_least_ms: None,
            permit,
            is_reserved: false,
            parts: FrameParts::default(),
        }
    }

    /// Starts again, because batches have moved.
    pub fn reset_cursor(&mut self) {
        (self.place, self.at_least_ms, self.parts) = Default::default();
    }

    pub fn advance(&mut self, view: &mut View) -> Result<Found, Interrupt> {
        match self.seek {
            Seek::Earliest => Ok(Some((view.start, -1))),
            Seek::EarliestLocal => {
                let last = view.kept.packs.iter().rfind(|it| it.is_remote());
                Ok(Some((last.map_or(Offset(0), Section::end).max(view.start), -1)))
            }
            Seek::LatestUploaded => {
                let last = view.kept.remote_sections().next_back();
                Ok(last.map(|pack| (pack.end() + -1, -1)))
            }
            Seek::Latest => {
                end_is_known(view).map(|()| Some((view.visible.next_offset.max(view.start), -1)))
            }
            Seek::Time { unix_ms } => self.first_at_or_after(view, unix_ms),
            Seek::MaxTime => {
                end_is_known(view)?;
                (self.seek, self.place) = (Seek::Time { unix_ms: self.newest(view)?.max(0) }, None);
                self.advance(view)
            }
        }
    }

    fn newest(&mut self, view: &mut View) -> Result<i64, Interrupt> {
        loop {
            let newest_ms = self.pass_for_newest(view)?;
            if !self.has_met_bounds || self.at_least_ms.replace(newest_ms).is_some() {
                return Ok(newest_ms);
            }
            self.place = None;
        }
    }

    fn pass_for_newest(&mut self, view: &mut View) -> Result<i64, Interrupt> {
        let (mut place, mut newest_ms) = match self.place {
            Some(place) => place,
            None => {
                let (mut first, mut newest_ms) =
                    (view.find(view.start)?, self.at_least_ms.unwrap_or(-1));
                // The start may lie inside this batch.
                if view.start > Offset(0) && view.is_in_section(first) {
                    self.each_time(view, first, |_, unix_ms| newest_ms = newest_ms.max(unix_ms))?;
                    first = first.next();
                }
                (first, newest_ms)
            }
        };
        while let Some(cursor) = view.onward(place) {
            self.place = Some((cursor, newest_ms));
            let end = view.bounds(cursor.section).end;
            if end.max_timestamp <= newest_ms || view.before(cursor)?.1 < end.max_timestamp {
                (place, newest_ms) = (cursor.at(end.batches), end.max_timestamp.max(newest_ms));
                continue;
            }
            let (least_ms, most_ms) = view.entry(cursor)?.time.max_timestamp().into_inner();
            (place, newest_ms) = (cursor.next(), least_ms.max(newest_ms));
            self.has_met_bounds |= most_ms > newest_ms;
            if most_ms > newest_ms && self.at_least_ms.is_some() {
                self.each_time(view, cursor, |_, unix_ms| newest_ms = newest_ms.max(unix_ms))?;
            }
        }
        Ok(newest_ms)
    }

    fn first_at_or_after(&mut self, view: &mut View, sought_ms: i64) -> Result<Found, Interrupt> {
        let mut place = self.place.map_or_else(|| view.find(view.start), |(it, _)| Ok(it))?;
        while let Some(cursor) = view.onward(place) {
            self.place = Some((cursor, -1));
            let end = view.bounds(cursor.section).end;
            if end.max_timestamp < sought_ms {
                place = cursor.at(end.batches);
                continue;
            }
            let (entry, mut found) = (view.entry(cursor)?, None);
            if entry.max_timestamp < sought_ms {
                place = view.search(cursor, |entry| entry.max_timestamp < sought_ms)?;
                continue;
            }
            if *entry.time.max_timestamp().end() >= sought_ms {
                self.each_time(view, cursor, |offset, unix_ms| {
                    found = found.or((unix_ms >= sought_ms).then_some((offset, unix_ms)));
                })?;
            }
            if found.is_some() {
                return Ok(found);
            }
            place = cursor.next();
        }
        end_is_known(view).map(|()| None)
    }

    /// Gives `visit` the offset and time of each of a batch's records that has not been removed.
    fn each_time(
        &mut self,
        view: &mut View,
        cursor: Cursor,
        mut visit: impl FnMut(Offset, i64),
    ) -> Result<(), Interrupt> {
        let (extent, start) = (view.extent(cursor)?, view.start);
        if !self.is_reserved {
            view.require_start(extent)?;
        }
        self.is_reserved =
            self.is_reserved || self.permit.try_grow(2 * (extent.frame_bytes() + PAGE_BYTES));
        if !self.is_reserved {
            return Err(Interrupt::NoMemory);
        }
        view.gather(extent, &mut self.parts)?;
        let mut batch = Vec::with_capacity(extent.batch_bytes);
        self.parts.drain_batch().for_each(|part| batch.extend_from_slice(&part));
        self.permit.resize(0);
        self.is_reserved = false;
        let visit = |offset, unix_ms| {
            if Offset(offset) >= start {
                visit(Offset(offset), unix_ms);
            }
        };
        Validator::new().each_time(&batch, visit).map_err(|_| view.damage_at(extent))
    }
}
