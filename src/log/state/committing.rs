//! Chooses how a log commits, and when its durable bytes go on to its segments.

use std::ops::Range;

use super::{Answers, Log, Unsynced};
use crate::base::limits::PAGE_BYTES;
use crate::base::position::LogPosition;
use crate::cache::Cache;
use crate::log::disk::Disk;

/// Durable bytes gather to this size before they are written back unasked.
const WRITE_BACK_BYTES: usize = 16 * PAGE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Wait,
    Journal,
    Direct,
}

impl Log {
    /// Commits all that has been appended, and gets its whole blocks into the segments.
    pub fn flush(&mut self) {
        self.commit.due = self.tail.end();
        self.write_back_due = self.tail.end().block_start();
    }

    /// How to commit what is pending. There is no timer: it gathers only while the way is busy.
    pub fn way(&self, direct_bytes: usize) -> Way {
        // Bytes in two segments count as many, so a sealed segment is always synced directly.
        let is_bulk = self.tail.end().since(self.commit.started) >= direct_bytes;
        if self.has_failed || !(is_bulk || self.commit.started < self.commit.due) {
            Way::Wait
        } else if is_bulk || self.bypasses_journal {
            if self.segments.has_room() { Way::Direct } else { Way::Wait }
        } else if self.segments.is_committing() {
            // A journal record vouches for all before it, so that has to be durable first.
            Way::Wait
        } else {
            Way::Journal
        }
    }

    /// Returns how many bytes it commits, without the padding.
    pub fn commit_directly(&mut self, cache: &mut Cache) -> usize {
        let (start, end) = (self.commit.started, self.tail.end());
        let bytes = match start.segment() == end.segment() {
            true => end.since(start),
            false => self.tail.slices(start, end).map(|(_, slice)| slice.len()).sum(),
        };
        cache.expect_bulk();
        self.pad(cache);
        self.commit.started = self.tail.end();
        self.bypasses_journal = false;
        self.segments.commit(self.tail.end());
        bytes
    }

    pub fn on_synced(&mut self, bytes: Range<LogPosition>, answers: &mut Answers) {
        self.commit.on_synced(bytes, answers);
        let durable = self.commit.durable();
        while let Some(Unsynced { slot, totals, .. }) =
            self.unsynced.pop_front_if(|batch| batch.end <= durable)
        {
            self.partitions[slot].durable = totals;
            self.partitions[slot].transactions.settle(totals.next_offset);
            if !self.is_async() {
                self.wake_watchers(slot, answers);
            }
        }
    }

    pub fn has_background_work(&self) -> bool {
        !self.has_failed && (self.wants_write_back() || self.index_writer.has_work())
    }

    /// Only durable bytes are written back: a segment never holds what could not be rewritten.
    fn wants_write_back(&self) -> bool {
        let (goal, ready) = (self.segments.goal(), self.commit.durable().block_start());
        goal < ready && (ready.since(goal) >= WRITE_BACK_BYTES || goal < self.write_back_due)
    }

    pub fn start_background_work(&mut self, cache: &mut Cache, disk: &mut Disk) {
        if self.wants_write_back() {
            self.segments.write_back(self.commit.durable());
        }
        self.index_writer.write(&self.partitions, cache, disk);
    }
}
