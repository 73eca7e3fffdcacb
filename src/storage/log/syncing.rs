//! Gets a log's tail onto the disk: through the journal or directly, and in the end into its segments.

use std::ops::Range;

use super::{Advance, Log};
use crate::base::limits::PAGE_BYTES;
use crate::base::position::LogPosition;
use crate::base::stages::Stages;
use crate::base::tally::Times;
use crate::base::time::Moment;
use crate::cache::Cache;
use crate::io::FileOp;
use crate::storage::disk::Disk;
use crate::storage::journal::Journal;
use crate::trace::AppendPath;

/// Synced bytes gather to this size before they are written back unasked.
const WRITE_BACK_BYTES: usize = 16 * PAGE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitPath {
    Wait,
    Journal,
    Direct,
}

impl Log {
    /// Has all that has been appended synced as soon as possible.
    pub fn request_sync(&mut self) {
        self.progress.due = self.end();
    }

    /// Like [`Self::request_sync`], and gets the whole blocks into the segments too.
    pub(super) fn flush(&mut self) {
        self.request_sync();
        self.write_back_due = self.end().block_start();
    }

    /// Starts to write the tail out, so that it can be parked. Unless the log `may_keep_block`, its
    /// partial block is padded and written too.
    pub fn start_eviction(&mut self, may_keep_block: bool, cache: &mut Cache) {
        if !may_keep_block && self.has_pages() {
            self.pad(cache);
        }
        self.flush();
    }

    /// Whether the segments have all that an eviction or a checkpoint has asked for, or never will.
    pub fn is_written_back(&self) -> bool {
        self.has_failed() || self.segments.written() >= self.write_back_due
    }

    /// How to commit what is pending. Bytes gather while their path is busy.
    pub fn commit_path(&self, direct_bytes: usize) -> CommitPath {
        // Bytes in two segments count as many, so a sealed segment is always synced directly.
        let is_bulk = self.end().since(self.progress.started) >= direct_bytes;
        if self.has_failed() || !(is_bulk || self.progress.started < self.progress.due) {
            CommitPath::Wait
        } else if is_bulk || self.bypasses_journal {
            if self.segments.has_room() { CommitPath::Direct } else { CommitPath::Wait }
        } else if self.segments.is_committing() {
            // A journal record vouches for all bytes before it, so those have to be synced first.
            CommitPath::Wait
        } else {
            CommitPath::Journal
        }
    }

    /// Returns how many bytes it commits, without the padding.
    pub fn commit_directly(&mut self, cache: &mut Cache) -> usize {
        let (start, end) = (self.progress.started, self.end());
        let bytes = match start.segment() == end.segment() {
            true => end.since(start),
            false => self.tail.slices(start, end).map(|(_, slice)| slice.len()).sum(),
        };
        cache.expect_bulk();
        self.pad(cache);
        self.progress.started = self.end();
        self.bypasses_journal = false;
        self.segments.commit(self.end());
        bytes
    }

    /// Adds the pending bytes to the round that the journal is gathering. Returns whether they fit.
    pub fn commit_to_journal(&mut self, journal: &mut Journal) -> bool {
        let (start, end) = (self.progress.started, self.end());
        let slices = self.tail.slices(start, end).map(|(_, slice)| slice);
        let fits = journal.add(self.id, start..end, slices);
        if fits {
            self.progress.started = end;
        }
        fits
    }

    /// Whether bytes before `end` still wait for the journal.
    pub fn needs_journal_before(&self, end: LogPosition) -> bool {
        self.progress.started < end && !self.bypasses_journal
    }

    /// Makes the next commit a direct one, because the journal has no room.
    pub fn bypass_journal(&mut self) {
        self.bypasses_journal = true;
    }

    /// Submits the writes and the sync that the segments are ready for.
    pub fn submit(&mut self, disk: &mut Disk, now: Moment) {
        self.segments.poll(&self.tail, disk, now);
    }

    /// Only synced bytes are written back: a segment never holds what could not be rewritten.
    pub fn wants_write_back(&self) -> bool {
        let (goal, ready) = (self.segments.goal(), self.progress.synced().block_start());
        goal < ready && (ready.since(goal) >= WRITE_BACK_BYTES || goal < self.write_back_due)
    }

    pub fn start_write_back(&mut self) {
        if self.wants_write_back() {
            self.segments.write_back(self.progress.synced());
        }
    }

    /// The journal has written the log's bytes up to `end`.
    pub fn on_round_written(&mut self, end: LogPosition) -> Advance {
        self.progress.on_written(end)
    }

    pub fn on_round_synced(&mut self, bytes: Range<LogPosition>) -> Advance {
        self.progress.on_synced(bytes)
    }

    /// Takes an operation on a segment that has ended. `syncs` gets the duration of a sync.
    pub fn on_segment_done(
        &mut self,
        segment: u32,
        op: &FileOp,
        cache: &mut Cache,
        syncs: &mut Times,
        now: Moment,
    ) -> Option<Advance> {
        match *op {
            FileOp::Allocate { .. } | FileOp::Truncate { .. } => {
                self.segments.on_resized();
                None
            }
            FileOp::Write { at, .. } => {
                self.segments.on_written(LogPosition::start_of(segment) + at as usize);
                self.locate_tail(cache);
                self.tail.retire(self.id, self.segments.written(), cache);
                Some(self.progress.on_written(self.segments.written_commit()?))
            }
            _ => {
                syncs.record(now - self.segments.sync_began, 1);
                let end = self.segments.on_synced()?;
                Some(self.progress.on_synced(LogPosition::default()..end))
            }
        }
    }

    /// Starts to time a batch that `arrived`, and that waits for the log's present end from `now` on.
    pub fn time_batch(&mut self, arrived: Moment, now: Moment) {
        self.timeline.arrive(self.end(), arrived, now);
    }

    /// See [`Timeline::path`](super::timeline::Timeline::path).
    pub fn path(&self, end: LogPosition, now: Moment) -> Option<(AppendPath, LogPosition)> {
        self.timeline.path(end, &self.progress, now)
    }

    /// See [`Timeline::observe`](super::timeline::Timeline::observe).
    pub fn record_stages(
        &mut self,
        awaited: Option<LogPosition>,
        stages: &mut Stages,
        whole: &mut Times,
        now: Moment,
    ) {
        self.timeline.observe(&self.progress, awaited, stages, whole, now);
    }
}
