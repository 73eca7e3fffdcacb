//! Moves a log's tail into its segment files, and syncs them for direct commits.
//!
//! It keeps three positions apart: *dispatched* ≥ *written* ≥ *synced*. Writes may complete in any
//! order; `written` passes only those that have no gap before them.

use std::collections::VecDeque;

use super::tail::Tail;
use crate::base::ids::LogId;
use crate::base::position::LogPosition;
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::io::FileOp;
use crate::storage::disk::{Disk, Purpose};

const MAX_WRITES: usize = 4;
const MAX_WRITE_BYTES: usize = MIB;
/// A write that grows its file blocks the writes behind it, so a busy log reserves space ahead:
/// as much again as it has written lately, up to this.
const MAX_RESERVE_BYTES: usize = 64 * MIB;

struct Write {
    start: LogPosition,
    end: LogPosition,
    is_done: bool,
}

pub struct Segments {
    log: LogId,
    pub segment_bytes: u64,
    /// Everything before this is to be written.
    goal: LogPosition,
    dispatched: LogPosition,
    written: LogPosition,
    synced: LogPosition,
    writes: VecDeque<Write>,
    /// The ends of the direct commits that are not yet synced.
    commits: VecDeque<LogPosition>,
    /// What the sync in flight covers.
    syncing: Option<LogPosition>,
    pub sync_began: Moment,
    /// Written by direct commits, and halved at each checkpoint.
    recent_bytes: usize,
    reserved: LogPosition,
    /// The file's size is being changed, and writes wait.
    resizing: bool,
}

impl Segments {
    pub fn new(log: LogId, segment_bytes: u64, end: LogPosition) -> Self {
        Self {
            log,
            segment_bytes,
            goal: end,
            dispatched: end,
            written: end,
            synced: end,
            writes: VecDeque::new(),
            commits: VecDeque::new(),
            syncing: None,
            sync_began: Moment::default(),
            recent_bytes: 0,
            reserved: end,
            resizing: false,
        }
    }

    pub fn goal(&self) -> LogPosition {
        self.goal
    }

    pub fn written(&self) -> LogPosition {
        self.written
    }

    /// The end of the last unsynced direct commit that is wholly written.
    pub fn written_commit(&self) -> Option<LogPosition> {
        self.commits.iter().copied().take_while(|&end| end <= self.written).last()
    }

    pub fn is_committing(&self) -> bool {
        !self.commits.is_empty()
    }

    /// Whether a write would start now. If not, the next commit may as well go on gathering.
    pub fn has_room(&self) -> bool {
        self.dispatched == self.goal && self.writes.len() < MAX_WRITES && !self.resizing
    }

    /// Writes the whole blocks before `end`.
    pub fn write_back(&mut self, end: LogPosition) {
        self.goal = self.goal.max(end.block_start());
    }

    /// Writes and syncs everything before `end`, a block boundary.
    pub fn commit(&mut self, end: LogPosition) {
        assert_eq!(end, end.block_start());
        self.recent_bytes += end.since(self.goal).min(MAX_WRITE_BYTES);
        self.goal = end;
        self.commits.push_back(end);
    }

    pub fn age(&mut self) {
        self.recent_bytes /= 2;
    }

    /// Gives back the space that is reserved beyond the end, if nothing is being written.
    pub fn trim(&mut self, disk: &mut Disk) {
        if self.reserved > self.goal && self.written == self.goal && !self.resizing {
            self.recent_bytes = 0;
            self.truncate(self.goal, disk);
        }
    }

    fn truncate(&mut self, end: LogPosition, disk: &mut Disk) {
        (self.reserved, self.resizing) = (end, true);
        let truncate = FileOp::Truncate { bytes: end.in_file() };
        disk.submit(self.log.segment(end.segment()), Purpose::WriteBack, truncate);
    }

    pub fn poll(&mut self, tail: &Tail, disk: &mut Disk, now: Moment) {
        if self.syncing.is_none() && self.written_commit().is_some() {
            self.sync_began = now;
            self.syncing = Some(self.written.min(self.synced.next_segment()));
            disk.submit(self.log.segment(self.synced.segment()), Purpose::Commit, FileOp::Sync);
        }
        while self.dispatched < self.goal && self.writes.len() < MAX_WRITES && !self.resizing {
            let (start, _) =
                tail.slices(self.dispatched, self.goal).next().expect("it is unwritten");
            let end = self.goal.min(start + MAX_WRITE_BYTES.min(disk.max_write_bytes()));
            if (self.dispatched + 1..start).contains(&self.reserved) {
                // A segment that is sealed early has no use for its reserved space.
                self.truncate(self.dispatched, disk);
            } else if !self.reserve(start, end, disk) {
                self.write(start, end, tail, disk);
            }
        }
    }

    /// Starts to reserve space if a busy log is about to write where there is none.
    fn reserve(&mut self, start: LogPosition, end: LogPosition, disk: &mut Disk) -> bool {
        let left_bytes = self.segment_bytes.saturating_sub(start.in_file()) as usize;
        let bytes =
            self.recent_bytes.min(MAX_RESERVE_BYTES).min(left_bytes).min(disk.spare_bytes() / 4);
        if end <= self.reserved || bytes <= MAX_WRITE_BYTES {
            return false;
        }
        (self.reserved, self.resizing) = ((start + bytes).block_start(), true);
        disk.spend(bytes);
        let allocate =
            FileOp::Allocate { at: start.in_file(), bytes: self.reserved.since(start) as u64 };
        disk.submit(self.log.segment(start.segment()), self.purpose(), allocate);
        true
    }

    /// Writes from `start` to `limit`, or to the end of the segment.
    fn write(&mut self, start: LogPosition, limit: LogPosition, tail: &Tail, disk: &mut Disk) {
        let mut from = disk.slice_list();
        from.extend(tail.slices(start, limit).map(|(_, slice)| slice));
        self.dispatched = start + from.iter().map(|slice| slice.len()).sum();
        self.writes.push_back(Write { start, end: self.dispatched, is_done: false });
        let write = FileOp::Write { at: start.in_file(), from };
        disk.submit(self.log.segment(start.segment()), self.purpose(), write);
    }

    fn purpose(&self) -> Purpose {
        if self.is_committing() { Purpose::Commit } else { Purpose::WriteBack }
    }

    pub fn on_written(&mut self, start: LogPosition) {
        let write = self.writes.iter_mut().find(|write| write.start == start);
        write.expect("the write is in flight").is_done = true;
        while let Some(write) = self.writes.pop_front_if(|write| write.is_done) {
            self.written = write.end;
        }
    }

    /// Returns the end of the last direct commit that the sync has made durable.
    pub fn on_synced(&mut self) -> Option<LogPosition> {
        self.synced = self.syncing.take().expect("a sync is in flight");
        let synced = self.commits.partition_point(|&end| end <= self.synced);
        self.commits.drain(..synced).next_back()
    }

    pub fn on_resized(&mut self) {
        self.resizing = false;
    }
}
