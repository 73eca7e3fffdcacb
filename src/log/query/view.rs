//! One partition as a reader sees it: index items and frames, from wherever they are in memory.
//! Nothing here waits. What is not in memory interrupts the reader, which is tried again later.

use crate::base::ids::{Column, FileId};
use crate::base::limits::{MAX_REQUEST_BYTES, PAGE_BYTES};
use crate::base::position::{LogPosition, Offset};
use crate::cache::{Cache, Loader, Origin, PageId};
use crate::format::batch::HEADER_BYTES;
use crate::format::checkpoint::Totals;
use crate::format::index::{CELL_BYTES, Cell, Entry, Word};
use crate::format::segment::{self, Content, FRAME_HEADER_BYTES, FRAME_LEAD_BYTES, Frame};
use crate::io::Slice;
use crate::log::LogError;
use crate::log::index::Place;
use crate::log::state::Log;

#[derive(Clone, Copy, Debug)]
pub enum Interrupt {
    /// The page has to be loaded from a file that has `file_bytes` written.
    Missing {
        page: PageId,
        file_bytes: u64,
    },
    NoMemory,
    Damaged {
        file: FileId,
        at: u64,
    },
    Refused(LogError),
}

/// Where a batch lies.
#[derive(Clone, Copy)]
pub struct Extent {
    pub frame: LogPosition,
    pub batch_bytes: usize,
    /// Of the partition's batches before this one.
    pub bytes_before: u64,
}

impl Extent {
    pub fn frame_bytes(&self) -> usize {
        FRAME_HEADER_BYTES + self.batch_bytes
    }
}

/// A frame that is being pieced together. Its pieces stay pinned across interruptions.
#[derive(Default)]
pub struct Pieces {
    pub slices: Vec<Slice>,
    bytes: usize,
    pub are_from_disk: bool,
}

impl Pieces {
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
    pub log: &'a Log,
    slot: usize,
    pub visible: Totals,
    cache: &'a mut Cache,
    /// The cell that was checked last.
    cell: Option<(Cell, Slice)>,
}

impl<'a> View<'a> {
    pub fn new(log: &'a Log, slot: usize, cache: &'a mut Cache) -> Self {
        Self { log, slot, visible: log.visible(slot), cache, cell: None }
    }

    pub fn partition(&self) -> u32 {
        self.log.partitions[self.slot].number
    }

    pub fn appended_end(&self) -> Offset {
        self.log.partitions[self.slot].index.totals().next_offset
    }

    /// The number of the batch that holds a visible offset.
    pub fn batch_of(&mut self, offset: Offset) -> Result<u64, Interrupt> {
        let (word, bit) = self.log.partitions[self.slot].index.locate(offset);
        Ok(self.item(Column::Offsets, word, Word::decode)?.batch_of(bit))
    }

    pub fn entry(&mut self, batch: u64) -> Result<Entry, Interrupt> {
        if batch >= self.visible.batches {
            return Err(Interrupt::Refused(LogError::OffsetOutOfRange));
        }
        self.item(Column::Batches, batch, Entry::decode)
    }

    pub fn extent(&mut self, batch: u64) -> Result<Extent, Interrupt> {
        let bytes_before = if batch == 0 { 0 } else { self.entry(batch - 1)?.total_bytes };
        let entry = self.entry(batch)?;
        let batch_bytes = entry.total_bytes.wrapping_sub(bytes_before) as usize;
        if !(HEADER_BYTES..=MAX_REQUEST_BYTES).contains(&batch_bytes) {
            let file = self.log.partitions[self.slot].index.array(Column::Batches).file();
            return Err(Interrupt::Damaged { file, at: 0 });
        }
        Ok(Extent { frame: entry.position, batch_bytes, bytes_before })
    }

    fn item<T>(
        &mut self,
        column: Column,
        index: u64,
        decode: fn(&[u8]) -> T,
    ) -> Result<T, Interrupt> {
        let array = self.log.partitions[self.slot].index.array(column);
        let cell = match array.place(index) {
            Place::Memory(item) => return Ok(decode(item)),
            Place::File(cell) => cell,
        };
        if let Some((checked, bytes)) = &self.cell
            && *checked == cell
        {
            return Ok(decode(cell.item(bytes, index)));
        }
        let (file, at) = (array.file(), cell.at());
        let missing =
            Interrupt::Missing { page: PageId::holding(file, at), file_bytes: array.file_bytes() };
        let (bytes, _) = self.cache.read(file, at, CELL_BYTES).ok_or(missing)?;
        cell.check(&bytes).map_err(|_| Interrupt::Damaged { file, at })?;
        Ok(decode(cell.item(&self.cell.insert((cell, bytes)).1, index)))
    }

    /// Completes `pieces` to the whole frame, and verifies it if any of it came from disk.
    pub fn gather(&mut self, extent: Extent, pieces: &mut Pieces) -> Result<(), Interrupt> {
        while pieces.bytes < extent.frame_bytes() {
            let (slice, origin) =
                self.piece(extent.frame + pieces.bytes, extent.frame + extent.frame_bytes())?;
            pieces.bytes += slice.len();
            pieces.are_from_disk |= origin == Origin::Loaded;
            pieces.slices.push(slice);
        }
        if pieces.are_from_disk && !self.is_intact(extent, &pieces.slices) {
            let file = self.log.id().segment(extent.frame.segment());
            return Err(Interrupt::Damaged { file, at: extent.frame.in_file() });
        }
        Ok(())
    }

    fn piece(&mut self, from: LogPosition, to: LogPosition) -> Result<(Slice, Origin), Interrupt> {
        let file = self.log.id().segment(from.segment());
        if from >= self.log.tail.start() {
            let piece =
                self.log.tail.slices(from, to).next().map(|(_, slice)| (slice, Origin::Written));
            return piece.ok_or(Interrupt::Refused(LogError::Storage));
        }
        if from >= self.log.segments.written() {
            return Err(Interrupt::Refused(LogError::Storage));
        }
        self.cache.read(file, from.in_file(), to.since(from)).ok_or_else(|| Interrupt::Missing {
            page: PageId::holding(file, from.in_file()),
            file_bytes: self.written_bytes(to),
        })
    }

    /// How much of its segment is known to be written, given a frame that ends at `end`. A sealed
    /// segment is at least as long as the topic's segment size, unless that has been raised.
    fn written_bytes(&self, end: LogPosition) -> u64 {
        let written = self.log.segments.written();
        if written.segment() == end.segment() {
            written.in_file()
        } else {
            end.in_file().max(self.log.spec.segment_bytes)
        }
    }

    fn is_intact(&self, extent: Extent, slices: &[Slice]) -> bool {
        let mut lead = [0; FRAME_LEAD_BYTES];
        lead.iter_mut()
            .zip(slices.iter().flat_map(|slice| slice.iter()))
            .for_each(|(to, from)| *to = *from);
        let expected = (Content::Batch { partition: self.partition() }, extent.batch_bytes);
        Frame::parse(self.log.id(), extent.frame, &lead)
            .is_some_and(|frame| (frame.content, frame.payload_bytes) == expected)
            && segment::batch_is_intact(&lead, slices.iter().map(|slice| &**slice))
    }

    /// Starts to load the pages of the batches from `batch` on that lie within `bytes` of the start
    /// of batch `origin`. Returns the first batch that it has not dealt with.
    pub fn prefetch(
        &mut self,
        origin: u64,
        mut batch: u64,
        bytes: usize,
        loader: &mut Loader,
    ) -> u64 {
        let Ok(origin) = self.extent(origin) else { return batch };
        let mut last_page = None;
        loop {
            let extent = match self.extent(batch) {
                Ok(extent) if extent.bytes_before - origin.bytes_before < bytes as u64 => extent,
                Err(Interrupt::Missing { page, file_bytes }) => {
                    _ = loader.prefetch(page, file_bytes);
                    return batch;
                }
                _ => return batch,
            };
            let end = (extent.frame + extent.frame_bytes())
                .min(self.log.tail.start())
                .min(self.log.segments.written());
            if end <= extent.frame {
                return batch;
            }
            let (file, file_bytes) =
                (self.log.id().segment(end.segment()), self.written_bytes(end));
            let first = PageId::holding(file, extent.frame.in_file());
            for page in (first.number..end.in_file().div_ceil(PAGE_BYTES as u64))
                .map(|number| PageId { number, file })
            {
                let needed_bytes = PAGE_BYTES.min((end.in_file() - page.at()) as usize);
                if last_page.replace(page) != Some(page)
                    && !self.cache.holds(page, needed_bytes)
                    && !loader.prefetch(page, file_bytes)
                {
                    return batch;
                }
            }
            batch += 1;
        }
    }
}
