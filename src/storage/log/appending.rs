//! Puts frames at the end of a log: entries, and the clocks, padding and seals between them.

use std::ops::Range;

use super::Log;
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::base::time::Now;
use crate::cache::Cache;
use crate::format::batch::HEADER_BYTES;
use crate::format::consensus::Control;
use crate::format::segment::{self, Content, Frame};
use crate::partition::LogEntry;

impl Log {
    /// Copies an entry and its records into the tail, and returns where its frame starts.
    pub fn append(
        &mut self,
        partition: u32,
        entry: &LogEntry,
        body: &[u8],
        now: Now,
        cache: &mut Cache,
    ) -> LogPosition {
        self.make_room(self.segment_is_old(now), cache);
        self.segment_opened_unix_ms.get_or_insert(now.unix_ms);
        if self.clock.replace(entry.arrival) != Some(entry.arrival) {
            let payload = segment::clock(entry.arrival);
            self.append_frame(Content::Clock(entry.arrival), &payload, payload.len(), cache);
        }
        let (position, content) = (self.end(), Content::Batch { partition, traits: entry.traits });
        self.append_frame(content, &entry.header.encode(), HEADER_BYTES + body.len(), cache);
        self.tail.append(body, cache);
        position
    }

    /// Returns where its frame lies.
    pub fn append_control(&mut self, control: &Control, cache: &mut Cache) -> Range<LogPosition> {
        self.make_room(false, cache);
        // So a reader that starts at a control frame meets a clock before the next batch.
        self.clock = None;
        let (start, payload) = (self.end(), control.encode());
        self.append_frame(Content::Control, &payload, payload.len(), cache);
        start..self.end()
    }

    #[inline]
    fn make_room(&mut self, is_old: bool, cache: &mut Cache) {
        if self.end().in_file() >= self.segments.segment_bytes || is_old {
            self.roll(cache);
        } else if self.end().in_file() == 0 {
            self.open_segment(cache);
        }
    }

    /// When the last segment is to be sealed, unless it is full before. `None` while it has no batch.
    pub fn segment_expires_unix_ms(&self) -> Option<i64> {
        Some(self.segment_opened_unix_ms?.saturating_add(self.segment_ms))
    }

    pub fn segment_is_old(&self, now: Now) -> bool {
        self.segment_expires_unix_ms().is_some_and(|expires| expires <= now.unix_ms)
    }

    /// Seals the last segment and starts the next.
    pub fn roll(&mut self, cache: &mut Cache) {
        self.append_padding(Content::Seal, cache);
        self.tail.start_next_segment();
        self.open_segment(cache);
        (self.segment_opened_unix_ms, self.clock) = (None, None);
    }

    /// Fills the last block, so that it can be written.
    pub fn pad(&mut self, cache: &mut Cache) {
        if self.end().within(BLOCK_BYTES) != 0 {
            self.append_padding(Content::Padding, cache);
        }
    }

    fn open_segment(&mut self, cache: &mut Cache) {
        self.tail.append(&segment::header(self.id, self.end().segment()), cache);
    }

    /// `start` is as much of the payload as the frame's checksum covers.
    fn append_frame(
        &mut self,
        content: Content,
        start: &[u8],
        payload_bytes: usize,
        cache: &mut Cache,
    ) {
        let frame =
            Frame { content, payload_bytes, epoch: self.epoch, durable: self.progress.synced() };
        self.tail.append(&frame.encode(self.id, self.end(), start), cache);
        self.tail.append(start, cache);
    }

    fn append_padding(&mut self, content: Content, cache: &mut Cache) {
        let zeros = segment::padding(self.end());
        self.append_frame(content, zeros, zeros.len(), cache);
    }
}
