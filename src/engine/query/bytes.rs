//! Copies part of a log's file for another node, from the tail, the cache or the disk.

use std::ops::Range;

use crate::base::budget::Permit;
use crate::base::ids::LogFile;
use crate::io::{DirectBuffer, Slice};
use crate::replica::Answer;
use crate::storage::{Interrupt, View};

pub struct Bytes {
    file: LogFile,
    range: Range<u64>,
    /// `None` until its size is known.
    buffer: Option<DirectBuffer>,
    permit: Permit,
}

impl Bytes {
    pub fn new(file: LogFile, at: u32, bytes: u32, permit: Permit) -> Self {
        let end = at.saturating_add(bytes);
        Self { file, range: at.into()..end.into(), buffer: None, permit }
    }

    pub fn len(&self) -> usize {
        self.buffer.as_ref().map_or(0, |it| it.len())
    }

    pub fn advance(&mut self, view: &mut View) -> Result<(), Interrupt> {
        if let Some(end) = view.end_of_file(self.file) {
            self.range.end = self.range.end.min(end).max(self.range.start);
        }
        let bytes = (self.range.end - self.range.start) as usize;
        // It never waits, or one node could starve another. Its callers bound how many there are for each.
        if self.buffer.is_none() {
            self.permit.resize(bytes);
        }
        let buffer = self.buffer.get_or_insert_with(|| DirectBuffer::unaligned(bytes));
        while !self.range.is_empty()
            && let Some(part) = view.bytes(self.file, self.range.start, self.range.end)?
        {
            buffer.append(&part);
            self.range.start += part.len() as u64;
        }
        Ok(())
    }

    pub fn finish(self) -> Answer {
        Answer::Bytes(self.buffer.map_or_else(|| Slice::copy_of(&[]), |it| it.whole()), self.permit)
    }
}
