//! Pieces a batch's frame together from the tail and the cache, verifies it, and loads ahead of it.

use std::ops::Range;

use super::{Cursor, Extent, Interrupt, View};
use crate::base::ids::LogId;
use crate::base::limits::PAGE_BYTES;
use crate::base::position::{LogPosition, Offset};
use crate::cache::{Loader, Origin, PageId, PageRequest};
use crate::format::batch::{BatchHeader, HEADER_BYTES};
use crate::format::index::Entry;
use crate::format::pack;
use crate::format::segment::{self, Content, FRAME_HEADER_BYTES, Frame};
use crate::io::Slice;
use crate::partition::LogError;

/// A frame that is being pieced together. Its pieces stay pinned across interruptions.
#[derive(Default)]
pub struct FrameParts {
    slices: Vec<Slice>,
    bytes: usize,
    pub are_from_disk: bool,
}

impl FrameParts {
    /// The start of the whole frame, up to the end of its batch's header.
    fn lead(&self) -> [u8; FRAME_HEADER_BYTES + HEADER_BYTES] {
        let (mut lead, mut filled) = ([0; _], 0);
        for slice in &self.slices {
            let bytes = slice.len().min(lead.len() - filled);
            lead[filled..filled + bytes].copy_from_slice(&slice[..bytes]);
            filled += bytes;
        }
        lead
    }

    pub fn header(&self) -> Option<BatchHeader> {
        // Nearly always it lies in one page, and needs no copy.
        match self.slices.first().filter(|it| it.len() >= FRAME_HEADER_BYTES + HEADER_BYTES) {
            Some(first) => BatchHeader::parse(&first[FRAME_HEADER_BYTES..]).ok(),
            None => BatchHeader::parse(&self.lead()[FRAME_HEADER_BYTES..]).ok(),
        }
    }

    /// For a frame in a pack: where its transaction began, if that was aborted.
    pub fn aborted_from(&self, log: LogId, extent: Extent) -> Option<Offset> {
        pack::aborted_from(&Frame::parse(log, extent.frame().start, &self.lead())?)
    }

    /// Empties it, giving the pieces of the frame's batch.
    pub fn drain_batch(&mut self) -> impl Iterator<Item = Slice> {
        (self.bytes, self.are_from_disk) = (0, false);
        let mut header_bytes = FRAME_HEADER_BYTES;
        self.slices.drain(..).filter_map(move |mut slice| {
            let skipped = header_bytes.min(slice.len());
            header_bytes -= skipped;
            slice.skip(skipped);
            (!slice.is_empty()).then_some(slice)
        })
    }
}

impl View<'_> {
    /// Completes `parts` to the whole frame, and verifies it if any of it came from disk.
    pub fn gather(&mut self, extent: Extent, parts: &mut FrameParts) -> Result<(), Interrupt> {
        while parts.bytes < extent.frame_bytes() {
            let (slice, origin) = self.part(extent, extent.frame().start + parts.bytes)?;
            parts.bytes += slice.len();
            parts.are_from_disk |= origin == Origin::Loaded;
            parts.slices.push(slice);
        }
        if parts.are_from_disk && !self.is_intact(extent, parts) {
            return Err(self.damage_at(extent));
        }
        Ok(())
    }

    /// Interrupts if the frame is in the bucket and has not begun to arrive. A reader asks this before
    /// it takes memory, which it would otherwise hold while it waits.
    pub fn require_start(&self, extent: Extent) -> Result<(), Interrupt> {
        let Range { start, end } = extent.frame();
        let want = || {
            PageRequest::new(
                PageId::holding(self.file_of(extent), start.in_file()),
                end.in_file(),
                u64::MAX,
            )
        };
        let missing =
            start.object().map(|_| want()).filter(|it| !self.cache.holds(it.page, it.min_bytes));
        missing.map_or(Ok(()), |want| Err(Interrupt::Missing(want)))
    }

    pub fn damage_at(&self, extent: Extent) -> Interrupt {
        let frame = extent.frame().start;
        Interrupt::Damaged { file: self.file_of(extent), at: frame.in_file() }
    }

    fn part(&mut self, extent: Extent, from: LogPosition) -> Result<(Slice, Origin), Interrupt> {
        let (file, to) = (self.file_of(extent), extent.frame().end);
        if let Some(log) = self.log.filter(|_| from >= self.end_on_disk(extent)) {
            let part = log.read_tail(from, to).map(|slice| (slice, Origin::Written));
            return part.ok_or(Interrupt::Refused(LogError::Storage));
        }
        self.cache.read(file, from.in_file(), to.since(from)).ok_or_else(|| {
            let page = PageId::holding(file, from.in_file());
            let needed = self.end_on_disk(extent).in_file();
            Interrupt::Missing(PageRequest::new(page, needed, self.useful_bytes(extent)))
        })
    }

    /// The end of the part of a frame that is not in the tail.
    fn end_on_disk(&self, extent: Extent) -> LogPosition {
        let end = extent.frame().end;
        let log = self.log.filter(|_| end.pack().is_none());
        log.map_or(end, |log| end.min(log.start_in_memory()))
    }

    /// How much of a frame's file is worth reading with it. The rest of its last page is not, if
    /// that is a good part of the read and belongs to other partitions.
    fn useful_bytes(&mut self, extent: Extent) -> u64 {
        let end = extent.frame().end;
        if end.object().is_some() {
            return u64::MAX;
        }
        let is_far = |next: Entry| next.position.since(end) >= PAGE_BYTES;
        if extent.frame_bytes() <= 2 * PAGE_BYTES
            && self.entry(extent.cursor.next()).is_ok_and(is_far)
        {
            return 0;
        }
        let written = self.log.map(|log| log.end_in_segments());
        written
            .filter(|written| written.segment() == end.segment())
            .map_or(u64::MAX, LogPosition::in_file)
    }

    fn is_intact(&self, extent: Extent, parts: &FrameParts) -> bool {
        let (lead, slices) = (parts.lead(), &parts.slices);
        let is_expected = |frame: Frame| {
            matches!(frame.content, Content::Batch { partition, .. } if partition == self.index.partition())
                && frame.payload_bytes == extent.batch_bytes
        };
        Frame::parse(self.id, extent.frame().start, &lead).is_some_and(is_expected)
            && segment::batch_is_intact(&lead, slices.iter().map(|slice| &**slice))
    }

    /// Starts to load the pages of the batches from `batch` on that lie within `bytes` of the start
    /// of `origin`, in its section. Returns the first batch that it has not dealt with.
    pub fn prefetch(
        &mut self,
        origin: Cursor,
        mut batch: u64,
        bytes: usize,
        loader: &mut Loader,
    ) -> u64 {
        let Ok((origin_bytes, _)) = self.before(origin) else { return batch };
        // The page that was dealt with last, if all of it was.
        let mut last_page = None;
        loop {
            let extent = match self.extent(origin.at(batch)) {
                Ok(extent) if extent.bytes_before() < origin_bytes + bytes as u64 => extent,
                Err(Interrupt::Missing(want)) => {
                    _ = loader.prefetch(want);
                    return batch;
                }
                _ => return batch,
            };
            let (start, end) = (extent.frame().start, self.end_on_disk(extent));
            if end <= start {
                return batch;
            }
            let (file, useful) = (self.file_of(extent), self.useful_bytes(extent));
            for number in PageId::holding(file, start.in_file()).number
                ..end.in_file().div_ceil(PAGE_BYTES as u64)
            {
                let want = PageRequest::new(PageId { file, number }, end.in_file(), useful);
                if last_page == Some(want.page) || self.cache.holds(want.page, want.min_bytes) {
                    continue;
                }
                if !loader.prefetch(want) {
                    return batch;
                }
                last_page = (useful > 0).then_some(want.page);
            }
            batch += 1;
        }
    }
}
