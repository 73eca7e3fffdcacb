//! One log: its partitions, its tail, and what consumers may see of them.

mod appending;
mod committing;

use std::collections::VecDeque;
use std::mem::take;

pub use self::committing::CommitPath;
use super::commit::Commit;
use super::disk::Disk;
use super::feed::Feed;
use super::index_writer::IndexWriter;
use super::maintenance::Schedule;
use super::memory::Footprint;
use super::open::{OpenLog, restore_partitions};
use super::partition::{self, Partition};
use super::segments::Segments;
use super::tail::Tail;
use super::timeline::Timeline;
use super::{Answer, LogError, LogSpec};
use crate::base::ids::{Epoch, LogId, Ticket};
use crate::base::position::LogPosition;
use crate::base::time::Moment;
use crate::cache::Cache;
use crate::format::checkpoint::{Checkpoint, Totals};
use crate::format::manifest::Manifest;
use crate::format::time::Arrival;

pub type Answers = Vec<(Ticket, Result<Answer, LogError>)>;

/// A batch that is not yet durable.
struct Unsynced {
    end: LogPosition,
    appended: Moment,
    slot: usize,
    /// Its partition's, up to and with it.
    totals: Totals,
}

/// What a log remembers of its latest checkpoint.
pub struct Saved {
    pub sequence: u64,
    pub manifest_sequence: u64,
    pub end: LogPosition,
}

impl From<&Checkpoint> for Saved {
    fn from(&Checkpoint { sequence, manifest_sequence, end, .. }: &Checkpoint) -> Self {
        Self { sequence, manifest_sequence, end }
    }
}

pub struct Log {
    pub spec: LogSpec,
    epoch: Epoch,
    pub partitions: Vec<Partition>,
    /// The one that is durable.
    pub manifest: Manifest,
    pub schedule: Schedule,
    pub footprint: Footprint,
    /// When the last segment got its first batch.
    pub segment_opened_unix_ms: Option<i64>,
    /// What the last clock frame says, if this segment has had one since the start.
    clock: Option<Arrival>,
    pub tail: Tail,
    pub segments: Segments,
    pub commit: Commit,
    pub timeline: Timeline,
    unsynced: VecDeque<Unsynced>,
    pub feed: Feed,
    pub index_writer: IndexWriter,
    /// The segments should get every whole block before this, however few.
    pub write_back_due: LogPosition,
    /// The journal has no room, and the next commit cannot wait for it.
    pub bypasses_journal: bool,
    pub last_append: Moment,
    pub saved: Saved,
    pub index_is_damaged: bool,
    pub has_failed: bool,
    /// It has failed, and answers no question either.
    pub is_unusable: bool,
    /// A bit for each [`Queue`](super::logs::Queue) that holds this log.
    pub queued: u8,
}

impl Log {
    pub fn new(open: OpenLog, epoch: Epoch, footprint: Footprint, now: Moment) -> Self {
        let OpenLog { spec, checkpoint, manifest, has_strays, is_damaged, is_unusable } = open;
        let (end, saved) = (checkpoint.end, Saved::from(&checkpoint));
        Self {
            epoch,
            partitions: restore_partitions(&spec, checkpoint.partitions),
            manifest,
            schedule: Schedule::new(end, has_strays, now),
            footprint,
            segment_opened_unix_ms: checkpoint.segment_opened_unix_ms,
            clock: None,
            tail: Tail::new(end),
            segments: Segments::new(spec.id, spec.segment_bytes, end),
            commit: Commit::new(end),
            timeline: Timeline::default(),
            unsynced: VecDeque::new(),
            feed: Feed::default(),
            index_writer: IndexWriter::default(),
            write_back_due: end,
            bypasses_journal: false,
            last_append: Moment::default(),
            saved,
            index_is_damaged: false,
            has_failed: is_damaged,
            is_unusable,
            queued: 0,
            spec,
        }
    }

    pub fn alter(&mut self, spec: LogSpec) {
        let added = spec.partitions.iter().skip(self.partitions.len());
        self.partitions
            .extend(added.map(|&it| Partition::starting_at(spec.id, it, &Default::default())));
        self.segments.segment_bytes = spec.segment_bytes;
        self.spec = spec;
    }

    pub fn id(&self) -> LogId {
        self.spec.id
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn clock(&self) -> Option<Arrival> {
        self.clock
    }

    pub fn is_async(&self) -> bool {
        self.spec.flush_within.is_some()
    }

    pub fn slot(&self, partition: u32) -> Result<usize, LogError> {
        partition::slot_of(&self.partitions, partition).ok_or(LogError::UnknownPartition)
    }

    /// What consumers may see.
    pub fn visible(&self, slot: usize) -> Totals {
        let partition = &self.partitions[slot];
        #[cfg(test)]
        if crate::base::planted::Bug::DirtyRead.is_planted() {
            return partition.index.totals();
        }
        if self.is_async() { partition.index.totals() } else { partition.durable }
    }

    /// What consumers of committed records may see. An open transaction may have begun in segments
    /// that are gone.
    pub fn stable(&self, slot: usize) -> Totals {
        #[cfg(test)]
        if crate::base::planted::Bug::UnstableRead.is_planted() {
            return self.visible(slot);
        }
        let (stable, base) = (
            self.partitions[slot].transactions.stable(self.visible(slot)),
            self.manifest.partition(slot).base,
        );
        if stable.batches < base.batches { base } else { stable }
    }

    fn wake_watchers(&mut self, slot: usize, answers: &mut Answers) {
        answers.extend(
            take(&mut self.partitions[slot].watchers)
                .into_iter()
                .map(|ticket| (ticket, Ok(Answer::Grown))),
        );
    }

    /// Gives back all that an idle log can do without.
    pub fn release(&mut self, cache: &mut Cache, disk: &mut Disk) {
        self.tail.park(self.id(), self.segments.written(), cache);
        self.segments.trim(disk);
        self.shrink_queues();
    }

    pub fn shrink_queues(&mut self) {
        self.commit.shrink();
        self.timeline.shrink();
        self.tail.shrink();
        self.feed.shrink();
        self.unsynced.shrink_to_fit();
    }

    /// About what its queues of batches in progress take, which all grow alike.
    pub fn queue_bytes(&self) -> usize {
        self.unsynced.capacity() * 3 * size_of::<Unsynced>() + self.feed.memory_bytes()
    }

    /// Ends all appends to this log, and tells everyone who waits on it why.
    pub fn stop(&mut self, error: LogError, cache: &mut Cache, answers: &mut Answers) {
        self.has_failed = true;
        self.commit.refuse_all(error, answers);
        let watchers =
            self.partitions.iter_mut().flat_map(|partition| take(&mut partition.watchers));
        answers.extend(watchers.map(|ticket| (ticket, Err(error))));
        self.tail.abandon(cache);
        self.index_writer.abandon(cache);
    }
}
