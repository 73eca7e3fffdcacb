//! Walks a log's frames on disk. It changes nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::error::RecoveryError;
use super::journals::Run;
use super::saved::Files;
use super::window::{ReadObserver, Window};
use crate::base::ids::{Epoch, LogFile, LogId};
use crate::base::position::LogPosition;
use crate::format::batch::{self, BatchHeader, TermSources};
use crate::format::consensus::Control;
use crate::format::envelope::FormatError;
use crate::format::layout::Layout;
use crate::format::segment::{
    self, Content, FRAME_HEADER_BYTES, FRAME_LEAD_BYTES, Frame, SEGMENT_HEADER_BYTES,
};
use crate::format::time::Arrival;
use crate::format::transaction::Verdict;
use crate::io::{Blocking, DiskError};

/// A log's segments.
#[derive(Clone)]
pub struct Source<'b, 'io> {
    io: &'b Blocking<'io>,
    layout: &'b Layout,
    log: LogId,
    sizes: BTreeMap<u32, u64>,
    runs: &'b [Run],
    observer: Option<&'b dyn ReadObserver>,
}

impl<'b, 'io> Source<'b, 'io> {
    pub fn new(io: &'b Blocking<'io>, layout: &'b Layout, log: LogId, files: &Files) -> Self {
        let sizes = files.iter().filter_map(|(file, &bytes)| match *file {
            LogFile::Segment(number) => Some((number, bytes)),
            _ => None,
        });
        Self { io, layout, log, sizes: sizes.collect(), runs: &[], observer: None }
    }

    /// As they will be once a journal's `runs` have been copied into them.
    pub fn previewed(mut self, runs: &'b [Run], observer: &'b dyn ReadObserver) -> Self {
        for run in runs {
            let size = self.sizes.entry(run.start.segment()).or_default();
            *size = run.end().in_file().max(*size);
        }
        Self { runs, observer: Some(observer), ..self }
    }

    /// `None` if the segment is missing.
    pub fn size(&self, number: u32) -> Option<u64> {
        self.sizes.get(&number).copied()
    }

    fn open(&self, number: u32) -> Result<Window<'b, 'io>, DiskError> {
        let file = match self.io.open(&self.layout.file(self.log.segment(number))) {
            Err(error) if error.is_not_found() => None,
            file => Some(file?),
        };
        let runs = self.runs.iter().filter(|run| run.start.segment() == number);
        let patches = runs.map(|run| (run.start.in_file(), &run.bytes[..])).collect();
        Ok(Window::new(file, self.observer).patched(patches))
    }

    /// From `start` to the end of its segment's file.
    fn rest(&self, start: LogPosition) -> Range<LogPosition> {
        let size = self.size(start.segment()).unwrap_or(0).min(u32::MAX.into());
        start..LogPosition::start_of(start.segment()) + size as usize
    }
}

pub struct Found {
    pub partition: u32,
    pub header: BatchHeader,
    pub traits: TermSources,
    pub verdict: Option<Verdict>,
    pub number: u32,
    pub at: LogPosition,
}

/// A frame that recovery has to act on.
pub enum Item {
    Batch(Found),
    Control(Control, Range<LogPosition>),
}

/// What follows the end of the valid frames.
#[derive(Default)]
pub struct Trailer {
    /// The greatest durable position that any frame there records.
    pub durable: LogPosition,
    /// Each segment that has more than zeros there, with the bytes up to its last that is not zero.
    pub data_bytes: Vec<(u32, u64)>,
}

pub struct Scan<'b, 'io> {
    source: Source<'b, 'io>,
    /// The end of the valid frames so far.
    pub position: LogPosition,
    /// No later frame may have a lower one.
    pub epoch: Epoch,
    /// The frames before this may come from other nodes, whose epochs say nothing here.
    pub copied_until: LogPosition,
    /// What the last clock frame said. Format 1 has none.
    pub clock: Option<Arrival>,
    /// On the segment of `position`, whose header has been checked.
    window: Option<Window<'b, 'io>>,
}

impl<'b, 'io> Scan<'b, 'io> {
    pub fn new(source: Source<'b, 'io>, position: LogPosition) -> Self {
        Self {
            source,
            position,
            epoch: Epoch::default(),
            copied_until: LogPosition::default(),
            clock: None,
            window: None,
        }
    }

    /// Moves past the next batch if it is whole and `accepts` its partition and header. `None`
    /// is the end of the valid frames.
    pub fn next_batch(
        &mut self,
        accepts: impl Fn(u32, &BatchHeader) -> bool,
    ) -> Result<Option<Found>, RecoveryError> {
        loop {
            match self.next_item(&accepts)? {
                Some(Item::Batch(found)) => return Ok(Some(found)),
                Some(Item::Control(..)) => {}
                None => return Ok(None),
            }
        }
    }

    /// Like [`Self::next_batch`], and stops at control frames too.
    pub fn next_item(
        &mut self,
        accepts: impl Fn(u32, &BatchHeader) -> bool,
    ) -> Result<Option<Item>, RecoveryError> {
        loop {
            if self.window.is_none() && !self.enter_segment()? {
                return Ok(None);
            }
            let (at, window) = (self.position, self.window.as_mut().expect("it has been entered"));
            let whole = frame_at(window, self.source.log, at)?;
            let Some((frame, payload)) =
                whole.filter(|(frame, _)| frame.epoch >= self.epoch || at < self.copied_until)
            else {
                return Ok(None);
            };
            let item = match frame.content {
                Content::Batch { partition, traits } => match BatchHeader::parse(payload) {
                    Ok(header) if accepts(partition, &header) => {
                        let body = &payload[batch::HEADER_BYTES..];
                        let (verdict, number) =
                            (batch::verdict(&header, body), batch::marker_number(&header, body));
                        Some(Item::Batch(Found { partition, header, traits, verdict, number, at }))
                    }
                    _ => return Ok(None),
                },
                Content::Clock(arrival) => {
                    self.clock = Some(arrival);
                    None
                }
                Content::Control => match Control::decode(payload) {
                    Some(control) => Some(Item::Control(control, at..at + frame.total_bytes())),
                    None => return Ok(None),
                },
                Content::Padding | Content::Seal => None,
            };
            self.position = at + frame.total_bytes();
            if at >= self.copied_until {
                self.epoch = frame.epoch;
            }
            if frame.content == Content::Seal {
                (self.position, self.window) = (at.next_segment(), None);
            }
            if item.is_some() {
                return Ok(item);
            }
        }
    }

    /// The bytes of the batch that has just been found.
    pub fn batch(&mut self, found: &Found) -> Result<&[u8], DiskError> {
        let (at, bytes) = (found.at + FRAME_HEADER_BYTES, found.header.total_bytes());
        let window = self.window.as_mut().expect("a batch has been found");
        Ok(&window.from(at.in_file(), bytes)?[..bytes])
    }

    /// Goes on from the next place in this segment where a frame starts, or else from the next segment.
    pub fn skip_damage(&mut self) -> Result<(), DiskError> {
        let (number, rest) = (self.position.segment(), self.source.rest(self.position + 1));
        let mut window = self.window.take().map_or_else(|| self.source.open(number), Ok)?;
        (self.position, self.window) = match search(&mut window, self.source.log, rest)? {
            Some((at, _)) => (at, Some(window)),
            None => (self.position.next_segment(), None),
        };
        Ok(())
    }

    /// Goes on from a frame, whatever has become of its segment's header.
    pub fn resume(&mut self, at: LogPosition) -> Result<(), DiskError> {
        let is_inside = at.in_file() > 0;
        self.window = is_inside.then(|| self.source.open(at.segment())).transpose()?;
        self.position = at;
        Ok(())
    }

    /// Returns false, with the position at the segment's start, if it lacks a valid header.
    fn enter_segment(&mut self) -> Result<bool, RecoveryError> {
        let (Source { layout, log, .. }, number) = (&self.source, self.position.segment());
        let (start, size) = (LogPosition::start_of(number), self.source.size(number).unwrap_or(0));
        if size == 0 || size < self.position.in_file() {
            self.position = start + size as usize;
            return Ok(false);
        }
        let mut window = self.source.open(number)?;
        match segment::check_header(*log, number, window.from(0, SEGMENT_HEADER_BYTES)?) {
            Ok(()) => {
                (self.position, self.window) =
                    (self.position.max(start + SEGMENT_HEADER_BYTES), Some(window))
            }
            Err(cause @ FormatError::Newer(_)) => {
                return Err(RecoveryError::unreadable(&layout.file(log.segment(number)), 0, cause));
            }
            Err(_) => self.position = start,
        }
        Ok(self.window.is_some())
    }

    /// The greatest durable position that any frame after the end of the valid ones records.
    pub fn durable_by_later_frames(&self) -> Result<LogPosition, DiskError> {
        Ok(self.remains()?.durable)
    }

    /// It stops early at a frame which shows that the valid ones end too soon.
    pub fn remains(&self) -> Result<Trailer, DiskError> {
        let Trailer { mut durable, mut data_bytes } = Trailer::default();
        for (&number, _) in self.source.sizes.range(self.position.segment()..) {
            let mut rest = self.source.rest(self.position.max(LogPosition::start_of(number)));
            if rest.is_empty() || durable > self.position {
                continue;
            }
            let (mut window, start) = (self.source.open(number)?, rest.start);
            while durable <= self.position
                && let Some((at, frame)) = search(&mut window, self.source.log, rest.clone())?
            {
                rest.start = at + 1;
                if frame.epoch >= self.epoch {
                    (durable, rest.start) = (durable.max(frame.durable), at + frame.total_bytes());
                }
            }
            // The payloads of frames are stepped over, and may not have been read.
            let end = window.data_end.max(rest.start.min(rest.end).in_file());
            if end > start.in_file() {
                data_bytes.push((number, end - start.in_file()));
            }
        }
        Ok(Trailer { durable, data_bytes })
    }
}

/// The frame at `at` of a segment or a pack, and its payload, if all of it is there and intact.
pub fn frame_at<'w>(
    window: &'w mut Window,
    log: LogId,
    at: LogPosition,
) -> Result<Option<(Frame, &'w [u8])>, DiskError> {
    let Some(frame) = Frame::parse(log, at, window.from(at.in_file(), FRAME_LEAD_BYTES)?) else {
        return Ok(None);
    };
    let bytes = window.from(at.in_file(), frame.total_bytes())?.get(..frame.total_bytes());
    Ok(bytes.filter(|it| frame.is_intact(it)).map(|bytes| (frame, &bytes[FRAME_HEADER_BYTES..])))
}

/// The first frame that starts within a range of one file. Its payload may be damaged.
pub fn search(
    window: &mut Window,
    log: LogId,
    Range { start: mut at, end }: Range<LogPosition>,
) -> Result<Option<(LogPosition, Frame)>, DiskError> {
    while at < end {
        let bytes = window.from(at.in_file(), FRAME_LEAD_BYTES)?;
        if bytes.len() < FRAME_HEADER_BYTES {
            break;
        }
        if let Some(frame) = Frame::parse(log, at, bytes) {
            return Ok(Some((at, frame)));
        }
        // Reserved space is all zeros, and no frame starts with a header of them.
        let zeros = bytes.iter().position(|&byte| byte != 0).unwrap_or(bytes.len());
        at = at + zeros.saturating_sub(FRAME_HEADER_BYTES).max(1);
    }
    Ok(None)
}
