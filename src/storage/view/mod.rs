//! One partition as a reader sees it: index items and frames, from wherever they are in memory.
//! Nothing here waits. What is not in memory interrupts the reader, which is tried again later.
//!
//! A partition is a row of *sections*: each of its packs or chains, and last all that is in the segments.

mod aborts;
mod chains;
mod frames;

use std::ops::Range;

use self::chains::Linked;
use super::log::Log;
use crate::base::ids::{Column, FileId, LogFile, LogId};
use crate::base::limits::{MAX_REQUEST_BYTES, PAGE_BYTES};
use crate::base::position::{LogPosition, Offset};
use crate::cache::{Cache, PageId, PageRequest};
use crate::format::batch::HEADER_BYTES;
use crate::format::checkpoint::Totals;
use crate::format::index::{Abort, CELL_BYTES, Cell, Entry, Item, Word};
use crate::format::manifest::{self, Manifest};
use crate::format::objects::Objects;
use crate::format::section::Section;
use crate::format::segment::FRAME_HEADER_BYTES;
use crate::io::Slice;
use crate::partition::{Index, LogError, Place};

pub use self::aborts::AbortLookup;
pub use self::chains::PassedNodes;
pub use self::frames::FrameParts;

#[derive(Clone, Copy, Debug)]
pub enum Interrupt {
    Missing(PageRequest),
    NoMemory,
    Damaged { file: FileId, at: u64 },
    Refused(LogError),
}

/// A batch, or the end of a section. It holds only until the log's manifest changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub section: usize,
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

    /// Of the batches before this one, as its section counts them.
    pub fn bytes_before(&self) -> u64 {
        self.entry.total_bytes - self.batch_bytes as u64
    }
}

pub struct View<'a> {
    pub id: LogId,
    pub index: &'a Index,
    pub kept: &'a manifest::Partition,
    objects: &'a Objects,
    /// The first offset that is served. In a cluster it may be ahead of the manifest's.
    pub start: Offset,
    pub visible: Totals,
    /// Without it, only frames in sealed segments and packs may be read.
    log: Option<&'a Log>,
    pub cache: &'a mut Cache,
    /// The cell that was checked last.
    cell: Option<(Cell, Slice)>,
    /// The pack of a chain that was found last.
    linked: Option<Linked>,
    /// A reader lends it these, and takes them back when it is interrupted.
    pub passed: PassedNodes,
}

impl<'a> View<'a> {
    pub fn new(
        id: LogId,
        manifest: &'a Manifest,
        slot: usize,
        index: &'a Index,
        visible: Totals,
        cache: &'a mut Cache,
    ) -> Self {
        let (kept, objects) = (manifest.partition(slot), &manifest.objects);
        Self {
            id,
            index,
            kept,
            objects,
            start: kept.start,
            visible,
            log: None,
            cache,
            cell: None,
            linked: None,
            passed: PassedNodes::default(),
        }
    }

    /// A view that reaches into the tail of a log that is being appended to.
    pub fn of(
        log: &'a Log,
        slot: usize,
        index: &'a Index,
        visible: Totals,
        cache: &'a mut Cache,
    ) -> Self {
        Self { log: Some(log), ..Self::new(log.id(), log.manifest(), slot, index, visible, cache) }
    }

    /// Whether the log may hold more than the view shows.
    pub fn log_has_failed(&self) -> bool {
        self.log.is_some_and(Log::has_failed)
    }

    /// Where a file ends, if it is the log's last segment.
    pub fn end_of_file(&self, file: LogFile) -> Option<u64> {
        self.log
            .map(Log::end)
            .filter(|end| file == LogFile::Segment(end.segment()))
            .map(LogPosition::in_file)
    }

    /// A file's bytes from `at` on, as far as `end` and their page go. `None` at the end of a segment that
    /// is in memory.
    pub fn bytes(&mut self, file: LogFile, at: u64, end: u64) -> Result<Option<Slice>, Interrupt> {
        let mut useful = end;
        if let (LogFile::Segment(number), Some(log)) = (file, self.log) {
            let [from, to] = [at, end].map(|it| LogPosition::start_of(number) + it as usize);
            if from >= log.start_in_memory() {
                return Ok(log.read_tail(from, to).filter(|it| !it.is_empty()));
            }
            useful = to.min(log.end_in_segments()).max(from + 1).in_file();
        }
        let page = PageId::holding(self.id.file(file), at);
        let found = self.cache.read(page.file, at, (end - at) as usize);
        let followers = (useful.saturating_sub(1) - page.at()) / PAGE_BYTES as u64;
        let want = || PageRequest::new(page, at + 1, useful).with_followers(followers);
        found.map(|(slice, _)| Some(slice)).ok_or_else(|| Interrupt::Missing(want()))
    }

    /// The number of the section that is in the segments.
    pub fn last_section(&self) -> usize {
        self.kept.packs.len()
    }

    /// The totals before a section and at its end, as it counts them.
    pub fn bounds(&self, section: usize) -> Range<Totals> {
        match self.kept.packs.get(section) {
            Some(section) => section.bounds(),
            None => self.kept.base..self.visible,
        }
    }

    pub fn is_remote(&self, section: usize) -> bool {
        self.kept.packs.get(section).is_some_and(Section::is_remote)
    }

    /// The segment, pack or object that has a batch's frame.
    pub fn file_of(&self, extent: Extent) -> FileId {
        match self.kept.packs.get(extent.cursor.section) {
            Some(Section::Pack(pack)) => self.id.file(pack.frames_file()),
            Some(Section::Chain(_)) => {
                let number = extent.entry.position.object().unwrap_or_default();
                self.id.file(LogFile::Object {
                    number,
                    owner: self.objects.owner(number).unwrap_or_default(),
                })
            }
            None => self.id.segment(extent.entry.position.segment()),
        }
    }

    /// Whether a file is an object or a footer that the partition can no longer need.
    pub fn has_expired(&self, file: LogFile) -> bool {
        let (LogFile::Object { number, .. } | LogFile::ChainFooter(number)) = file else {
            return false;
        };
        let is_listed = |it: &Section| it.pack().is_some_and(|it| it.number == number);
        self.objects.owner(number).is_none() && !self.kept.packs.iter().any(is_listed)
    }

    pub fn start_of(&self, section: usize) -> Cursor {
        Cursor { section, batch: self.bounds(section).start.batches }
    }

    pub fn end(&self) -> Cursor {
        Cursor { section: self.last_section(), batch: self.visible.batches }
    }

    pub fn is_in_section(&self, cursor: Cursor) -> bool {
        cursor.batch < self.bounds(cursor.section).end.batches
    }

    /// The first batch at or after `cursor`, in whichever section.
    pub fn onward(&self, mut cursor: Cursor) -> Option<Cursor> {
        while !self.is_in_section(cursor) {
            cursor =
                self.start_of(Some(cursor.section + 1).filter(|&it| it <= self.last_section())?);
        }
        Some(cursor)
    }

    /// The first batch at or after `cursor` that has records, in whichever section.
    pub fn skip_empty(&mut self, mut cursor: Cursor) -> Result<Option<Cursor>, Interrupt> {
        while let Some(first) = self.onward(cursor) {
            // A repair can leave a long run of them, whose end is where the sizes stop adding up to headers.
            let (bytes_before, _) = self.before(first)?;
            let mut batches = first.batch..self.bounds(first.section).end.batches;
            let mut next = batches.start;
            while !batches.is_empty() {
                let header_bytes = (next + 1 - first.batch).saturating_mul(HEADER_BYTES as u64);
                if self.entry(first.at(next))?.total_bytes.wrapping_sub(bytes_before)
                    == header_bytes
                {
                    batches.start = next + 1
                } else {
                    batches.end = next
                }
                // The steps double, so that a short run needs no distant part of the index.
                next = batches.start.midpoint(batches.end).min(2 * batches.start - first.batch);
            }
            cursor = first.at(batches.start);
            if self.is_in_section(cursor) {
                return Ok(Some(cursor));
            }
        }
        Ok(None)
    }

    /// The first batch that ends after `offset`, or the partition's end.
    pub fn find(&mut self, offset: Offset) -> Result<Cursor, Interrupt> {
        let section = self.kept.packs.partition_point(|it| it.end() <= offset);
        let Range { start, end } = self.bounds(section);
        let cursor = Cursor { section, batch: start.batches };
        if section < self.last_section() {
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

    /// The first batch from `from` on that `is_before` is false of, or the end of the section. In a chain
    /// it may go only by an entry's totals.
    pub fn search(
        &mut self,
        from: Cursor,
        is_before: impl Fn(&Entry) -> bool,
    ) -> Result<Cursor, Interrupt> {
        let mut batches = match self.kept.packs.get(from.section) {
            Some(Section::Chain(chain)) => self.narrow(chain, from, &is_before)?,
            _ => from.batch..self.bounds(from.section).end.batches,
        };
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
        cursor @ Cursor { section, batch }: Cursor,
    ) -> Result<Entry, Interrupt> {
        if !self.is_in_section(cursor) {
            return Err(Interrupt::Refused(LogError::OffsetOutOfRange));
        }
        let place = match self.kept.packs.get(section) {
            Some(Section::Pack(pack)) => Place::File(pack.cell(self.id, batch), u64::MAX),
            Some(Section::Chain(chain)) => return self.chained_entry(chain, cursor),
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

    /// The bytes and the greatest time of what comes before `cursor`, as its section counts them.
    pub fn before(&mut self, cursor: Cursor) -> Result<(u64, i64), Interrupt> {
        let start = self.bounds(cursor.section).start;
        if cursor.batch <= start.batches {
            return Ok((start.bytes, start.max_timestamp));
        } else if let Some(Section::Chain(chain)) = self.kept.packs.get(cursor.section)
            && let Some(totals) = self.totals_at_boundary(chain, cursor)?
        {
            return Ok((totals.bytes, totals.max_timestamp));
        }
        self.entry(cursor.at(cursor.batch - 1)).map(|it| (it.total_bytes, it.max_timestamp))
    }

    /// The bytes of all batches from `cursor` on.
    pub fn bytes_from(&mut self, cursor: Cursor) -> Result<u64, Interrupt> {
        let sections = (cursor.section..=self.last_section()).map(|section| self.bounds(section));
        let whole: u64 = sections.map(|totals| totals.end.bytes - totals.start.bytes).sum();
        let skipped =
            self.before(cursor)?.0.saturating_sub(self.bounds(cursor.section).start.bytes);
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
        match place {
            Place::Memory(item) => Ok(item),
            Place::File(cell, file_bytes) => Ok(cell.item(self.checked(cell, file_bytes)?, number)),
        }
    }

    fn checked(
        &mut self,
        cell @ Cell { file, at }: Cell,
        file_bytes: u64,
    ) -> Result<&[u8], Interrupt> {
        if self.cell.as_ref().is_none_or(|(checked, _)| *checked != cell) {
            let want =
                || PageRequest::new(PageId::holding(file, at), at + CELL_BYTES as u64, file_bytes);
            let (bytes, _) =
                self.cache.read(file, at, CELL_BYTES).ok_or_else(|| Interrupt::Missing(want()))?;
            cell.check(&bytes).map_err(|_| Interrupt::Damaged { file, at })?;
            self.cell = Some((cell, bytes));
        }
        Ok(self.cell.as_ref().map_or(&[], |(_, bytes)| bytes))
    }
}
