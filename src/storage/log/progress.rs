//! How far a log's bytes have got on their way to the disk.

use std::ops::Range;

use crate::base::position::LogPosition;

/// Every byte of a log before this position is on this node's stable storage. It is the end of a frame.
#[derive(Clone, Copy, Debug)]
pub struct Synced(LogPosition);

impl Synced {
    pub fn position(self) -> LogPosition {
        self.0
    }
}

/// What a completed write or sync has achieved.
#[derive(Clone, Copy, Debug)]
pub enum Advance {
    /// The bytes before this position survive the process, and their sync is under way.
    Written(LogPosition),
    Synced(Synced),
}

/// `written` and `synced` move only when a write or a sync has completed.
pub struct Progress {
    /// The bytes before this should be synced now. Only an async log lets it lag.
    pub due: LogPosition,
    /// The bytes before this have been given to the journal or to a direct commit.
    pub started: LogPosition,
    written: LogPosition,
    synced: LogPosition,
    /// Like `synced`, but without the journal rounds that a checkpoint is about to free.
    secured: LogPosition,
}

impl Progress {
    pub fn new(end: LogPosition) -> Self {
        Self { due: end, started: end, written: end, synced: end, secured: end }
    }

    pub fn written(&self) -> LogPosition {
        self.written
    }

    pub fn synced(&self) -> LogPosition {
        self.synced
    }

    pub fn secured(&self) -> LogPosition {
        self.secured.min(self.synced)
    }

    pub fn on_written(&mut self, end: LogPosition) -> Advance {
        self.written = self.written.max(end);
        Advance::Written(self.written)
    }

    /// `bytes` are synced by themselves, and all before them already were.
    pub fn on_synced(&mut self, bytes: Range<LogPosition>) -> Advance {
        assert!(bytes.start <= self.synced, "the synced prefix has no gap");
        if bytes.start <= self.secured {
            self.secured = self.secured.max(bytes.end);
        }
        self.written = self.written.max(bytes.end);
        self.synced = self.synced.max(bytes.end);
        Advance::Synced(Synced(self.synced))
    }

    /// Has the partial block before `end` journaled once more, since it cannot go to the segment yet
    /// and the journal is about to drop it. The checkpoint syncs the blocks before it.
    pub fn carry(&mut self, end: LogPosition) {
        self.due = end;
        self.started = self.started.min(end.block_start());
        self.secured = end.block_start();
    }
}
