//! Collects a partition's batches for a consumer, within the budget for replies.
//!
//! A batch is sent from the pages that hold it. Small ones are the exception: a copy costs less
//! than a part of a vectored write, and does not pin a whole page for a few bytes. The copies go to
//! pages of the pool too, unless they are few.

use std::ops::Range;

use crate::base::budget::Permit;
use crate::base::limits::PAGE_BYTES;
use crate::base::position::{LogPosition, Offset};
use crate::base::units::KIB;
use crate::cache::Cache;
use crate::format::batch::HEADER_BYTES;
use crate::io::DirectBuffer;
use crate::partition::LogError;
use crate::replica::{Isolation, Records};
use crate::storage::{AbortLookup, Cursor, Extent, FrameParts, Interrupt, View};

const MAX_COPIED_BYTES: usize = 2 * KIB;

pub struct Read {
    /// Where it starts, and in a pack how far it has got.
    pub offsets: Range<Offset>,
    /// The first offset that it has not taken.
    pub next_offset: Offset,
    /// The first batch and the next, once they are known. They are in one section.
    pub span: Option<(u64, Cursor)>,
    limit_bytes: usize,
    isolation: Isolation,
    skips_empty: bool,
    aborts: AbortLookup,
    records: Records,
    /// Where small batches are copied to, and how much of it is in `records` already.
    chunk: Option<(DirectBuffer, usize)>,
    parts: FrameParts,
    /// The end of the last frame that is sent from its pages.
    pinned_end: Option<LogPosition>,
    /// The memory for the next batch has been drawn.
    is_reserved: bool,
    pub was_cold: bool,
}

impl Read {
    pub fn new(
        offset: Offset,
        limit_bytes: usize,
        isolation: Isolation,
        skips_empty: bool,
        permit: Permit,
    ) -> Self {
        Self {
            offsets: offset..offset,
            next_offset: offset,
            span: None,
            limit_bytes,
            isolation,
            skips_empty,
            aborts: AbortLookup::default(),
            records: Records {
                slices: Vec::new(),
                bytes: 0,
                messages: 0,
                aborted: Vec::new(),
                permit,
            },
            chunk: None,
            parts: FrameParts::default(),
            pinned_end: None,
            is_reserved: false,
            was_cold: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.records.bytes
    }

    pub fn room_bytes(&self) -> usize {
        self.limit_bytes.saturating_sub(self.records.bytes)
    }

    /// Forgets where it was, because batches have moved. It takes no more if it has any.
    pub fn reset_cursor(&mut self) {
        (self.span, self.parts, self.is_reserved, self.aborts) = Default::default();
    }

    /// Goes on from where it was interrupted, until it has all that it may take.
    pub fn advance(&mut self, view: &mut View) -> Result<(), Interrupt> {
        if self.span.is_none() && self.records.bytes == 0 {
            if self.offsets.start < view.start {
                return Err(Interrupt::Refused(LogError::OffsetOutOfRange));
            }
            self.span = Some(view.find(self.offsets.start).map(|first| (first.batch, first))?);
        }
        while let Some((first, next)) = self.span.filter(|&(_, next)| view.is_in_section(next)) {
            let extent = view.extent(next)?;
            if self.skips_empty && extent.batch_bytes == HEADER_BYTES {
                match view.skip_empty(next)? {
                    Some(onward) if self.records.bytes == 0 => {
                        self.span = Some((onward.batch, onward))
                    }
                    Some(onward) if onward.section == next.section => {
                        self.span = Some((first, onward))
                    }
                    _ => break,
                }
                continue;
            }
            if self.records.bytes > 0 && extent.batch_bytes > self.room_bytes() {
                break;
            }
            if !self.is_reserved {
                view.require_start(extent)?;
                self.reserve(extent, view.cache)?;
                self.is_reserved = true;
            }
            view.gather(extent, &mut self.parts)?;
            if self.isolation == Isolation::Committed {
                let aborted = self.aborts.of(view, extent, &self.parts)?;
                self.records
                    .aborted
                    .extend(aborted.filter(|it| self.records.aborted.last() != Some(it)));
            }
            self.take(extent);
            self.span = Some((first, next.next()));
        }
        Ok(())
    }

    fn reserve(&mut self, extent: Extent, cache: &mut Cache) -> Result<(), Interrupt> {
        let is_copied = extent.batch_bytes <= MAX_COPIED_BYTES;
        if is_copied
            && self.chunk.as_ref().is_some_and(|(chunk, _)| chunk.room() >= extent.batch_bytes)
        {
            return Ok(());
        }
        self.close_chunk();
        let bytes = if is_copied {
            let bytes = self.room_bytes().max(extent.batch_bytes);
            if bytes > PAGE_BYTES / 2 { PAGE_BYTES } else { bytes }
        } else {
            // A page that the batch before has pinned is paid for.
            let within = extent.frame().start.within(PAGE_BYTES);
            let follows = self.pinned_end == Some(extent.frame().start) && within != 0;
            (within + extent.frame_bytes()).next_multiple_of(PAGE_BYTES)
                - usize::from(follows) * PAGE_BYTES
        };
        if !self.records.permit.try_grow(bytes) {
            return Err(Interrupt::NoMemory);
        }
        if is_copied {
            self.release_chunk(cache);
            let chunk =
                if bytes == PAGE_BYTES { cache.take() } else { DirectBuffer::unaligned(bytes) };
            self.chunk = Some((chunk, 0));
        }
        Ok(())
    }

    fn take(&mut self, extent: Extent) {
        self.offsets.end = extent.entry.next_offset;
        self.was_cold |= self.parts.are_from_disk;
        if let Some(header) = self.parts.header() {
            self.next_offset = header.offsets().end;
            self.records.messages +=
                if header.is_control() { 0 } else { header.record_count as u64 };
        }
        match &mut self.chunk {
            Some((chunk, _)) if extent.batch_bytes <= MAX_COPIED_BYTES => {
                self.parts.drain_batch().for_each(|part| chunk.append(&part));
            }
            _ => {
                self.records.slices.extend(self.parts.drain_batch());
                self.pinned_end = Some(extent.frame().end);
            }
        }
        self.records.bytes += extent.batch_bytes;
        self.is_reserved = false;
    }

    /// Moves what has been copied so far into the records. The chunk can take more afterwards.
    fn close_chunk(&mut self) {
        if let Some((chunk, taken)) = &mut self.chunk
            && *taken < chunk.len()
        {
            self.records
                .slices
                .push(chunk.slice(std::mem::replace(taken, chunk.len())..chunk.len()));
        }
    }

    /// The records pin it for as long as they need it.
    fn release_chunk(&mut self, cache: &mut Cache) {
        if let Some((page, _)) = self.chunk.take().filter(|(it, _)| it.capacity() == PAGE_BYTES) {
            cache.give_back(page);
        }
    }

    pub fn finish(mut self, cache: &mut Cache) -> Records {
        self.close_chunk();
        self.release_chunk(cache);
        self.records.aborted.sort_unstable_by_key(|&(_, first)| first);
        self.records.aborted.dedup();
        self.records
    }
}
