//! One partition as a reader sees it: index items and frames, from wherever they are in memory.
//! Nothing here waits. What is not in memory interrupts the reader, which is tried again later.
//!
//! A partition is a row of *stretches*: each of its packs, and last all that is in the segments.

use std::ops::Range;

use super::array::Place;
use super::index::Index;
use super::state::Log;
use super::{Isolation, LogError};
use crate::base::ids::{Column, FileId, LogId};
use crate::base::limits::{MAX_REQUEST_BYTES, PAGE_BYTES};
use crate::base::position::{LogPosition, Offset};
use crate::cache::{Cache, Loader, Origin, PageId, Want};
use crate::format::batch::{BatchHeader, HEADER_BYTES};
use crate::format::checkpoint::Totals;
use crate::format::index::{Abort, CELL_BYTES, Cell, Entry, Item, Word};
use crate::format::segment::{self, Content, FRAME_HEADER_BYTES, Frame};
use crate::format::{manifest, pack};
use crate::io::Slice;

#[derive(Clone, Copy, Debug)]
pub enum Interrupt {
    Missing(Want),
    NoMemory,
    Damaged { file: FileId, at: u64 },
    Refused(LogError),
}

/// A batch, or the end of a stretch. It holds only until the log's manifest changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub stretch: usize,
    pub batch: u64,
}

impl Cursor {
    pub fn at(self, batch: u64) -> Self {
        Self { batch, ..self }
    }

    pub fn next(self) -> Self {
        self.at(self.batch + 1)
    }
}

/// Where a batch lies.
#[derive(Clone, Copy)]
pub struct Extent {
    pub cursor: Cursor,
    pub entry: Entry,
    pub batch_bytes: usize,
}

impl Extent {
    pub fn frame(&self) -> Range<LogPosition> {
        self.entry.position..self.entry.position + self.frame_bytes()
    }

    pub fn frame_bytes(&self) -> usize {
        FRAME_HEADER_BYTES + self.batch_bytes
    }

    /// Of the batches before this one, as its stretch counts them.
    pub fn bytes_before(&self) -> u64 {
        self.entry.total_bytes - self.batch_bytes as u64
    }
}

/// A frame that is being pieced together. Its pieces stay pinned across interruptions.
#[derive(Default)]
pub struct Pieces {
    slices: Vec<Slice>,
    bytes: usize,
    pub are_from_disk: bool,
}

impl Pieces {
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

pub struct View<'a> {
    pub id: LogId,
    pub index: &'a Index,
    pub kept: &'a manifest::Partition,
    pub visible: Totals,
    /// Without it, only frames in sealed segments and packs may be read.
    pub log: Option<&'a Log>,
    pub cache: &'a mut Cache,
    /// The cell that was checked last.
    cell: Option<(Cell, Slice)>,
}

impl<'a> View<'a> {
    pub fn new(
        id: LogId,
        index: &'a Index,
        kept: &'a manifest::Partition,
        visible: Totals,
        cache: &'a mut Cache,
    ) -> Self {
        Self { id, index, kept, visible, log: None, cache, cell: None }
    }

    pub fn of(log: &'a Log, slot: usize, isolation: Isolation, cache: &'a mut Cache) -> Self {
        let (index, kept) = (&log.partitions[slot].index, log.manifest.partition(slot));
        let visible = match isolation {
            Isolation::Uncommitted => log.visible(slot),
            Isolation::Committed => log.stable(slot),
        };
        Self { log: Some(log), ..Self::new(log.id(), index, kept, visible, cache) }
    }

    /// The number of the stretch that is in the segments.
    pub fn last_stretch(&self) -> usize {
        self.kept.packs.len()
    }

    /// The totals before a stretch and at its end, as it counts them.
    pub fn bounds(&self, stretch: usize) -> Range<Totals> {
        match self.kept.packs.get(stretch) {
            Some(pack) => Totals::NONE..pack.totals,
            None => self.kept.base..self.visible,
        }
    }

    pub fn is_remote(&self, stretch: usize) -> bool {
        self.kept.packs.get(stretch).is_some_and(|pack| pack.remote.is_some())
    }

    pub fn start_of(&self, stretch: usize) -> Cursor {
        Cursor { stretch, batch: self.bounds(stretch).start.batches }
    }

    pub fn end(&self) -> Cursor {
        Cursor { stretch: self.last_stretch(), batch: self.visible.batches }
    }

    pub fn is_in_stretch(&self, cursor: Cursor) -> bool {
        cursor.batch < self.bounds(cursor.stretch).end.batches
    }

    /// The first batch at or after `cursor`, in whichever stretch.
    pub fn onward(&self, mut cursor: Cursor) -> Option<Cursor> {
        while !self.is_in_stretch(cursor) {
            cursor =
                self.start_of(Some(cursor.stretch + 1).filter(|&it| it <= self.last_stretch())?);
        }
        Some(cursor)
    }

    /// The first batch that ends after `offset`, or the partition's end.
    pub fn find(&mut self, offset: Offset) -> Result<Cursor, Interrupt> {
        let stretch = self.kept.packs.partition_point(|pack| pack.totals.next_offset <= offset);
        let Range { start, end } = self.bounds(stretch);
        let cursor = Cursor { stretch, batch: start.batches };
        if stretch < self.last_stretch() {
            return self.search(cursor, |entry| entry.next_offset <= offset);
        }
        let offset = offset.max(start.next_offset);
        if offset >= end.next_offset {
            return Ok(cursor.at(end.batches));
        }
        let (word, bit) = self.index.locate(offset);
        let word = Word::decode(self.item(self.index.array(Column::Offsets).place(word), word)?);
        Ok(cursor.at(word.batch_of(bit)))
    }

    /// The first batch from `from` on that `is_before` is false of, or the end of the stretch.
    pub fn search(
        &mut self,
        from: Cursor,
        is_before: impl Fn(&Entry) -> bool,
    ) -> Result<Cursor, Interrupt> {
        let mut batches = from.batch..self.bounds(from.stretch).end.batches;
        while !batches.is_empty() {
            let middle = batches.start.midpoint(batches.end);
            if is_before(&self.entry(from.at(middle))?) {
                batches.start = middle + 1
            } else {
                batches.end = middle
            }
        }
        Ok(from.at(batches.start))
    }

    pub fn entry(
        &mut self,
        cursor @ Cursor { stretch, batch }: Cursor,
    ) -> Result<Entry, Interrupt> {
        if !self.is_in_stretch(cursor) {
            return Err(Interrupt::Refused(LogError::OffsetOutOfRange));
        }
        let place = match self.kept.packs.get(stretch) {
            Some(pack) => Place::File(pack.cell(self.id, batch), u64::MAX),
            None => self.index.array(Column::Batches).place(batch),
        };
        self.item(place, batch).map(Entry::decode)
    }

    pub fn abort(&mut self, number: u64) -> Result<Abort, Interrupt> {
        self.item(self.index.array(Column::Aborts).place(number), number).map(Abort::decode)
    }

    /// How many aborts have their marker before `offset`, which is not before the base.
    pub fn aborts_before(&mut self, offset: Offset) -> Result<u64, Interrupt> {
        let mut numbers = self.kept.base_aborts..self.index.aborts();
        // Most readers are at the tail, and the last is always in memory.
        let mut next = numbers.end.saturating_sub(1);
        while !numbers.is_empty() {
            if self.abort(next)?.marker < offset {
                numbers.start = next + 1
            } else {
                numbers.end = next
            }
            next = numbers.start.midpoint(numbers.end);
        }
        Ok(numbers.start.min(numbers.end))
    }

    /// The bytes and the greatest time of what comes before `cursor`, as its stretch counts them.
    pub fn before(&mut self, cursor: Cursor) -> Result<(u64, i64), Interrupt> {
        let start = self.bounds(cursor.stretch).start;
        if cursor.batch <= start.batches {
            return Ok((start.bytes, start.max_timestamp));
        }
        self.entry(cursor.at(cursor.batch - 1)).map(|it| (it.total_bytes, it.max_timestamp))
    }

    /// The bytes of all batches from `cursor` on.
    pub fn bytes_from(&mut self, cursor: Cursor) -> Result<u64, Interrupt> {
        let stretches = (cursor.stretch..=self.last_stretch()).map(|stretch| self.bounds(stretch));
        let whole: u64 = stretches.map(|totals| totals.end.bytes - totals.start.bytes).sum();
        let skipped =
            self.before(cursor)?.0.saturating_sub(self.bounds(cursor.stretch).start.bytes);
        Ok(whole.saturating_sub(skipped))
    }

    pub fn extent(&mut self, cursor: Cursor) -> Result<Extent, Interrupt> {
        let ((bytes_before, _), entry) = (self.before(cursor)?, self.entry(cursor)?);
        let batch_bytes = entry.total_bytes.saturating_sub(bytes_before) as usize;
        if !(HEADER_BYTES..=MAX_REQUEST_BYTES).contains(&batch_bytes) {
            return Err(self.cell.as_ref().map_or(
                Interrupt::Refused(LogError::Storage),
                |(cell, _)| Interrupt::Damaged { file: cell.file, at: cell.at },
            ));
        }
        Ok(Extent { cursor, entry, batch_bytes })
    }

    fn item(&mut self, place: Place, number: u64) -> Result<Item, Interrupt> {
        let (cell @ Cell { file, at }, file_bytes) = match place {
            Place::Memory(item) => return Ok(item),
            Place::File(cell, file_bytes) => (cell, file_bytes),
        };
        if let Some((checked, bytes)) = &self.cell
            && *checked == cell
        {
            return Ok(cell.item(bytes, number));
        }
        let want = || Want::new(PageId::holding(file, at), at + CELL_BYTES as u64, file_bytes);
        let (bytes, _) =
            self.cache.read(file, at, CELL_BYTES).ok_or_else(|| Interrupt::Missing(want()))?;
        cell.check(&bytes).map_err(|_| Interrupt::Damaged { file, at })?;
        Ok(cell.item(&self.cell.insert((cell, bytes)).1, number))
    }

    /// Completes `pieces` to the whole frame, and verifies it if any of it came from disk.
    pub fn gather(&mut self, extent: Extent, pieces: &mut Pieces) -> Result<(), Interrupt> {
        while pieces.bytes < extent.frame_bytes() {
            let (slice, origin) = self.piece(extent, extent.frame().start + pieces.bytes)?;
            pieces.bytes += slice.len();
            pieces.are_from_disk |= origin == Origin::Loaded;
            pieces.slices.push(slice);
        }
        if pieces.are_from_disk && !self.is_intact(extent, pieces) {
            return Err(self.damage_at(extent));
        }
        Ok(())
    }

    /// Interrupts if the frame is in the bucket and has not begun to arrive. A reader asks this before
    /// it takes memory, which it would otherwise hold while it waits.
    pub fn require_start(&self, extent: Extent) -> Result<(), Interrupt> {
        let Range { start, end } = extent.frame();
        let want = || {
            Want::new(
                PageId::holding(self.id.holding(start), start.in_file()),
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
        Interrupt::Damaged { file: self.id.holding(frame), at: frame.in_file() }
    }

    fn piece(&mut self, extent: Extent, from: LogPosition) -> Result<(Slice, Origin), Interrupt> {
        let (file, to) = (self.id.holding(from), extent.frame().end);
        if let Some(log) = self.log.filter(|_| from >= self.end_on_disk(extent)) {
            let piece = log.tail.slices(from, to).next().filter(|(at, _)| *at == from);
            let piece = piece.map(|(_, slice)| (slice, Origin::Written));
            return piece.ok_or(Interrupt::Refused(LogError::Storage));
        }
        self.cache.read(file, from.in_file(), to.since(from)).ok_or_else(|| {
            let page = PageId::holding(file, from.in_file());
            let needed = self.end_on_disk(extent).in_file();
            Interrupt::Missing(Want::new(page, needed, self.useful_bytes(extent)))
        })
    }

    /// The end of the part of a frame that is not in the tail.
    fn end_on_disk(&self, extent: Extent) -> LogPosition {
        let end = extent.frame().end;
        let log = self.log.filter(|_| end.pack().is_none());
        log.map_or(end, |log| end.min(log.tail.start()).min(log.segments.written()))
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
        let written = self.log.map(|log| log.segments.written());
        written
            .filter(|written| written.segment() == end.segment())
            .map_or(u64::MAX, LogPosition::in_file)
    }

    fn is_intact(&self, extent: Extent, pieces: &Pieces) -> bool {
        let (lead, slices) = (pieces.lead(), &pieces.slices);
        let is_expected = |frame: Frame| {
            matches!(frame.content, Content::Batch { partition, .. } if partition == self.index.partition())
                && frame.payload_bytes == extent.batch_bytes
        };
        Frame::parse(self.id, extent.frame().start, &lead).is_some_and(is_expected)
            && segment::batch_is_intact(&lead, slices.iter().map(|slice| &**slice))
    }

    /// Starts to load the pages of the batches from `batch` on that lie within `bytes` of the start
    /// of `origin`, in its stretch. Returns the first batch that it has not dealt with.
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
            let (file, useful) = (self.id.holding(start), self.useful_bytes(extent));
            for number in PageId::holding(file, start.in_file()).number
                ..end.in_file().div_ceil(PAGE_BYTES as u64)
            {
                let want = Want::new(PageId { file, number }, end.in_file(), useful);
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
