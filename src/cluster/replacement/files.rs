//! The files that make up a log, and how each is verified while it is read.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;

use crate::base::ids::{FileId, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::format::chain::FooterPlace;
use crate::format::index::{CELL_BYTES, Cell};
use crate::format::pack::Pack;
use crate::format::segment::{self, Content, Frames, NoFrame, SEGMENT_HEADER_BYTES};
use crate::replica::Original;
use crate::storage::recovery::index_files;

/// Any file is some frames, and then some cells of an index.
pub struct CopiedFile {
    pub id: FileId,
    /// What has yet to be sent, in whole blocks. The end of a sealed segment is known only from its seal, and
    /// that of a footer from its head.
    pub unsent: Range<u64>,
    verified: u64,
    frames: Range<LogPosition>,
    cells: Range<u64>,
    pack: Option<Pack>,
}

pub type CopiedFiles = Peekable<Box<dyn Iterator<Item = CopiedFile>>>;

/// In the order in which they are sent.
pub fn list(log: LogId, Original { checkpoint, manifest }: &Original) -> CopiedFiles {
    let packs = manifest.local_packs().map(|&pack| {
        let cells = pack.cell(log, 0).at
            ..pack
                .totals
                .batches
                .checked_sub(1)
                .map_or(0, |last| pack.cell(log, last).at + CELL_BYTES as u64);
        let frames = LogPosition::start_of_pack(pack.number)..pack.end();
        let unsent = 0..cells.end.max(cells.start).next_multiple_of(BLOCK_BYTES as u64);
        CopiedFile {
            id: log.file(pack.file()),
            unsent,
            verified: 0,
            frames,
            cells,
            pack: Some(pack),
        }
    });
    let segments = (manifest.first_segment..=checkpoint.end.segment()).map(|number| {
        let frames = LogPosition::start_of(number)
            ..checkpoint.end.min(LogPosition::start_of(number) + u32::MAX as usize);
        CopiedFile {
            id: log.segment(number),
            unsent: 0..frames.end.in_file(),
            verified: 0,
            frames,
            cells: 0..0,
            pack: None,
        }
    });
    // Of an object it is only the footer. The records stay in the bucket.
    let footers = BTreeMap::from_iter(manifest.listed_remote_packs().map(|pack| {
        let last = pack.cell(log, pack.totals.batches - 1);
        (last.file, 0..last.at + CELL_BYTES as u64)
    }));
    let indexes =
        index_files(log, manifest, checkpoint).into_iter().chain(footers).map(|(id, cells)| {
            CopiedFile {
                id,
                unsent: cells.start..cells.end.next_multiple_of(BLOCK_BYTES as u64),
                verified: cells.start,
                frames: Range::default(),
                cells,
                pack: None,
            }
        });
    let others =
        Vec::from_iter(packs.chain(segments).chain(indexes).filter(|it| !it.unsent.is_empty()));
    // These go first and from the oldest on, because an object that expires takes its footer along.
    let footers = manifest.objects.clone().into_numbers().map(move |number| CopiedFile {
        id: log.file(LogFile::ChainFooter(number)),
        unsent: 0..1 << 32,
        verified: 0,
        frames: Range::default(),
        cells: 0..CELL_BYTES as u64,
        pack: None,
    });
    (Box::new(footers.chain(others)) as Box<dyn Iterator<Item = _>>).peekable()
}

impl CopiedFile {
    /// Takes bytes from the start of `unsent` on, and returns how many of them may be sent. If that is none,
    /// the error says how many would have been needed.
    pub fn verify(&mut self, bytes: &[u8]) -> Result<usize, NoFrame> {
        let start = self.unsent.start;
        let mut needed = BLOCK_BYTES;
        while self.verified < self.unsent.end {
            let within = (self.verified - start) as usize;
            match self.verify_next(bytes.get(within..).unwrap_or_default()) {
                Ok(end) => self.verified = end,
                Err(NoFrame::Incomplete(bytes)) => {
                    needed = (within + bytes).next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES;
                    break;
                }
                Err(NoFrame::Damaged) => return Err(NoFrame::Damaged),
            }
        }
        let count = ((self.verified - start) as usize).min(bytes.len()) / BLOCK_BYTES * BLOCK_BYTES;
        self.unsent.start += count as u64;
        if count > 0 { Ok(count) } else { Err(NoFrame::Incomplete(needed)) }
    }

    /// Returns where the header, the frame or the cell ends that `bytes` start with.
    fn verify_next(&mut self, bytes: &[u8]) -> Result<u64, NoFrame> {
        let (log, at) = (self.id.log, self.verified);
        let position = self.frames.start + at as usize;
        if at == 0 && !self.frames.is_empty() {
            let header = bytes
                .get(..SEGMENT_HEADER_BYTES)
                .ok_or(NoFrame::Incomplete(SEGMENT_HEADER_BYTES))?;
            let checked = match &self.pack {
                Some(pack) => pack.check_header(log, header),
                None => segment::check_header(log, position.segment(), header),
            };
            checked.map(|()| SEGMENT_HEADER_BYTES as u64).map_err(|_| NoFrame::Damaged)
        } else if position < self.frames.end {
            let mut frames = Frames::new(log, position, bytes);
            if frames.next()?.0.content == Content::Seal {
                self.unsent.end = frames.position.in_file();
            }
            Ok(frames.position.in_file())
        } else if self.cells.contains(&at) {
            let bytes = bytes.get(..CELL_BYTES).ok_or(NoFrame::Incomplete(CELL_BYTES))?;
            let cell = Cell { file: self.id, at };
            cell.check(bytes).map_err(|_| NoFrame::Damaged)?;
            if let (0, LogFile::ChainFooter(_)) = (at, self.id.file) {
                self.cells.end = FooterPlace::decode_head(cell, bytes).ok_or(NoFrame::Damaged)?;
                self.unsent.end = self.cells.end.next_multiple_of(BLOCK_BYTES as u64);
            }
            Ok(at + CELL_BYTES as u64)
        } else {
            Ok(if at < self.cells.start { self.cells.start } else { self.unsent.end })
        }
    }
}
