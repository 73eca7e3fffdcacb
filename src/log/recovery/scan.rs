//! Walks a log's frames on disk.

use std::collections::BTreeMap;

use super::window::Window;
use super::{Recovery, RecoveryError};
use crate::base::ids::{Epoch, LogFile, LogId};
use crate::base::position::LogPosition;
use crate::format::batch::{self, BatchHeader, Traits};
use crate::format::envelope::FormatError;
use crate::format::segment::{
    self, Content, FRAME_HEADER_BYTES, FRAME_LEAD_BYTES, Frame, SEGMENT_HEADER_BYTES,
};
use crate::format::transaction::Verdict;
use crate::io::DiskError;

/// The files in a log's directory, and their sizes.
pub type Files = BTreeMap<LogFile, u64>;

pub struct Found {
    pub partition: u32,
    pub header: BatchHeader,
    pub traits: Traits,
    pub verdict: Option<Verdict>,
    pub at: LogPosition,
}

pub struct Scan<'b, 'io> {
    log: LogId,
    /// The end of the valid frames so far.
    pub position: LogPosition,
    /// No later frame may have a lower one.
    pub epoch: Epoch,
    /// On the segment of `position`, whose header has been checked.
    window: Option<Window<'b, 'io>>,
}

impl<'b, 'io> Scan<'b, 'io> {
    pub fn new(log: LogId, position: LogPosition) -> Self {
        Self { log, position, epoch: Epoch::default(), window: None }
    }

    /// Moves past the next batch if it is whole and `accepts` its partition and header. `None`
    /// is the end of the valid frames.
    pub fn next_batch(
        &mut self,
        recovery: &Recovery<'b, 'io>,
        files: &Files,
        accepts: impl Fn(u32, &BatchHeader) -> bool,
    ) -> Result<Option<Found>, RecoveryError> {
        loop {
            if self.window.is_none() && !self.enter_segment(recovery, files)? {
                return Ok(None);
            }
            let (at, window) = (self.position, self.window.as_mut().expect("it has been entered"));
            let frame = Frame::parse(self.log, at, window.from(at.in_file(), FRAME_LEAD_BYTES)?);
            let Some(frame) = frame.filter(|frame| frame.epoch >= self.epoch) else {
                return Ok(None);
            };
            let Some(bytes) =
                window.from(at.in_file(), frame.total_bytes())?.get(..frame.total_bytes())
            else {
                return Ok(None);
            };
            let batch = match frame.content {
                Content::Batch { partition, traits } => {
                    match BatchHeader::parse(&bytes[FRAME_HEADER_BYTES..]) {
                        Ok(header)
                            if segment::batch_is_intact(bytes, [bytes])
                                && accepts(partition, &header) =>
                        {
                            let verdict = batch::verdict(
                                &header,
                                &bytes[FRAME_HEADER_BYTES + batch::HEADER_BYTES..],
                            );
                            Some(Found { partition, header, traits, verdict, at })
                        }
                        _ => return Ok(None),
                    }
                }
                Content::Padding | Content::Seal => None,
            };
            (self.position, self.epoch) = (at + frame.total_bytes(), frame.epoch);
            if frame.content == Content::Seal {
                (self.position, self.window) = (at.next_segment(), None);
            }
            if batch.is_some() {
                return Ok(batch);
            }
        }
    }

    /// Returns false, with the position at the segment's start, if it lacks a valid header.
    fn enter_segment(
        &mut self,
        recovery: &Recovery<'b, 'io>,
        files: &Files,
    ) -> Result<bool, RecoveryError> {
        let number = self.position.segment();
        let path = recovery.layout.file(self.log.segment(number));
        let start = LogPosition::start_of(number);
        let size = files.get(&LogFile::Segment(number)).copied().unwrap_or(0);
        if size == 0 || size < self.position.in_file() {
            self.position = start + size as usize;
            return Ok(false);
        }
        let mut window = Window::new(recovery.io.open(&path)?);
        match segment::check_header(self.log, number, window.from(0, SEGMENT_HEADER_BYTES)?) {
            Ok(()) => {
                (self.position, self.window) =
                    (self.position.max(start + SEGMENT_HEADER_BYTES), Some(window))
            }
            Err(cause @ FormatError::Newer(_)) => {
                return Err(RecoveryError::unreadable(&path, 0, cause));
            }
            Err(_) => self.position = start,
        }
        Ok(self.window.is_some())
    }

    /// The greatest durable position that any frame after the end of the valid ones records.
    pub fn durable_by_later_frames(
        &self,
        recovery: &Recovery,
        files: &Files,
    ) -> Result<LogPosition, DiskError> {
        let mut durable = LogPosition::default();
        for (&file, &size) in
            files.range(LogFile::Segment(self.position.segment())..=LogFile::Segment(u32::MAX))
        {
            let LogFile::Segment(number) = file else {
                unreachable!("the range holds only segments")
            };
            let mut at = self.position.max(LogPosition::start_of(number));
            if at.in_file() >= size {
                continue;
            }
            let mut window =
                Window::new(recovery.io.open(&recovery.layout.file(self.log.file(file)))?);
            while at.in_file() < size && durable <= self.position {
                let bytes = window.from(at.in_file(), FRAME_LEAD_BYTES)?;
                let frame =
                    Frame::parse(self.log, at, bytes).filter(|frame| frame.epoch >= self.epoch);
                durable = durable.max(frame.map_or(durable, |frame| frame.durable));
                // Reserved space is all zeros, and no frame starts with a header of them.
                let zeros = || bytes.iter().position(|&byte| byte != 0).unwrap_or(bytes.len());
                at = at
                    + frame.map_or_else(
                        || zeros().saturating_sub(FRAME_HEADER_BYTES).max(1),
                        |frame| frame.total_bytes(),
                    );
            }
        }
        Ok(durable)
    }
}
