//! One log. It takes entries, keeps the newest in memory for readers, and reports how far it is synced.

mod appending;
mod checkpoint;
mod progress;
mod segments;
mod syncing;
mod tail;
mod timeline;

use self::progress::Progress;
pub use self::progress::{Advance, Synced};
use self::segments::Segments;
pub use self::syncing::CommitPath;
use self::tail::Tail;
use self::timeline::Timeline;
use super::disk::Disk;
use super::spec::LogSpec;
use crate::base::ids::{Epoch, LogId};
use crate::base::position::LogPosition;
use crate::cache::{Cache, Origin};
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::Manifest;
use crate::format::time::Arrival;
use crate::io::Slice;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Sound,
    /// It takes no entries. What lies before its end can be read, but it may hold more than that.
    Failed,
    /// Not even its start is known, so nothing can be read.
    Unusable,
}

/// What a log remembers of its latest saved checkpoint.
struct Saved {
    sequence: u64,
    manifest_sequence: u64,
    end: LogPosition,
    applied_end: LogPosition,
}

impl From<&Checkpoint> for Saved {
    fn from(checkpoint: &Checkpoint) -> Self {
        let &Checkpoint { sequence, manifest_sequence, end, .. } = checkpoint;

        Self { sequence, manifest_sequence, end, applied_end: checkpoint.applied_end() }
    }
}

pub struct Log {
    id: LogId,
    epoch: Epoch,
    health: Health,
    /// It is durable.
    manifest: Manifest,
    saved: Saved,
    tail: Tail,
    segments: Segments,
    segment_ms: i64,
    /// When the last segment got its first batch.
    segment_opened_unix_ms: Option<i64>,
    /// What the last clock frame says, if this segment has had one since the start.
    clock: Option<Arrival>,
    progress: Progress,
    /// The segments should get every whole block before this, however few.
    write_back_due: LogPosition,
    /// The journal has no room, and the next commit cannot wait for it.
    bypasses_journal: bool,
    timeline: Timeline,
}

impl Log {
    /// The log is synced up to the checkpoint's end, which is a block boundary.
    pub(super) fn new(
        spec: &LogSpec,
        checkpoint: &Checkpoint,
        manifest: Manifest,
        health: Health,
        epoch: Epoch,
    ) -> Self {
        let end = checkpoint.end;
        Self {
            id: spec.id,
            epoch,
            health,
            manifest,
            saved: checkpoint.into(),
            tail: Tail::new(end),
            segments: Segments::new(spec.id, spec.segment_bytes, end),
            segment_ms: spec.lifecycle.segment_ms,
            segment_opened_unix_ms: checkpoint.segment_opened_unix_ms,
            clock: None,
            progress: Progress::new(end),
            write_back_due: end,
            bypasses_journal: false,
            timeline: Timeline::default(),
        }
    }

    pub fn configure(&mut self, spec: &LogSpec) {
        self.segments.segment_bytes = spec.segment_bytes;
        self.segment_ms = spec.lifecycle.segment_ms;
    }

    pub fn id(&self) -> LogId {
        self.id
    }

    pub fn end(&self) -> LogPosition {
        self.tail.end()
    }

    pub fn synced(&self) -> LogPosition {
        self.progress.synced()
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Takes a manifest that has been made durable.
    pub fn set_manifest(&mut self, manifest: Manifest) {
        self.manifest = manifest;
    }

    pub fn has_failed(&self) -> bool {
        self.health >= Health::Failed
    }

    pub fn is_unusable(&self) -> bool {
        self.health == Health::Unusable
    }

    /// Drops what is not written, and takes no more entries.
    pub fn fail(&mut self, cache: &mut Cache) {
        self.health = self.health.max(Health::Failed);
        self.tail.abandon(cache);
    }

    /// Tells the cache where the log ends, since it prefers the pages near there.
    pub fn locate_tail(&self, cache: &mut Cache) {
        cache.set_tail(self.id, self.end(), self.segments.segment_bytes);
    }

    /// The bytes before this are in the segment files, though perhaps not synced there.
    pub(super) fn end_in_segments(&self) -> LogPosition {
        self.segments.written()
    }

    /// The bytes from this position on are read from the tail.
    pub(super) fn start_in_memory(&self) -> LogPosition {
        self.tail.start().min(self.segments.written())
    }

    /// The tail's bytes from `from` on, as far as `to` and their page go.
    pub(super) fn read_tail(&self, from: LogPosition, to: LogPosition) -> Option<Slice> {
        self.tail.slices(from, to).next().filter(|(at, _)| *at == from).map(|(_, slice)| slice)
    }

    /// The bytes from `from` on, as far as `to` and their page go, if they are in memory and have not
    /// been on the disk since they were appended.
    pub fn read_fresh(
        &self,
        from: LogPosition,
        to: LogPosition,
        cache: &mut Cache,
    ) -> Option<Slice> {
        if from >= self.start_in_memory() {
            return self.read_tail(from, to);
        }
        let (slice, origin) =
            cache.read(self.id.segment(from.segment()), from.in_file(), to.since(from))?;
        (origin == Origin::Written).then_some(slice)
    }

    /// Whether the tail holds pages of the pool.
    pub fn has_pages(&self) -> bool {
        self.tail.has_pages()
    }

    /// Gives up the last page, if its whole blocks are written, and keeps a copy of the partial block.
    pub fn park(&mut self, cache: &mut Cache) {
        self.tail.park(self.id, self.segments.written(), cache);
    }

    pub fn parked_bytes(&self) -> usize {
        self.tail.parked_bytes()
    }

    /// Gives back the disk space that is reserved beyond the end.
    pub fn release_space(&mut self, disk: &mut Disk) {
        self.segments.trim(disk);
    }

    pub fn shrink_queues(&mut self) {
        self.timeline.shrink();
        self.tail.shrink();
    }
}
