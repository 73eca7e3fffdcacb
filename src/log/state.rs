//! One log: its partitions, its tail, and the choice of how each commit is made.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use super::commit::Commit;
use super::disk::{Disk, Purpose};
use super::index::COLUMNS;
use super::partition::{self, Partition, UNSYNCED_OFFSETS};
use super::segments::Segments;
use super::tail::Tail;
use super::timeline::Timeline;
use super::{Answer, Append, Appended, Durability, LogError, LogSpec};
use crate::base::ids::{Column, Epoch, LogId, Ticket};
use crate::base::limits::{BLOCK_BYTES, PAGE_BYTES};
use crate::base::position::{LogPosition, Offset};
use crate::base::time::{Moment, Now};
use crate::cache::Cache;
use crate::format::batch::{BatchHeader, HEADER_BYTES};
use crate::format::checkpoint::{Checkpoint, Totals};
use crate::format::layout::Layout;
use crate::format::segment::{self, Content, Frame, LEADER_EPOCH};
use crate::io::{DirectBuffer, FileOp, PathOp, Script};

/// Durable bytes gather to this size before they are written back unasked.
const WRITE_BACK_BYTES: usize = 16 * PAGE_BYTES;
const INDEX_BLOCKS_PER_WRITE: u64 = (PAGE_BYTES / BLOCK_BYTES) as u64;
const MAX_UNWRITTEN_INDEX_BLOCKS: u64 = 64;

pub type Answers = Vec<(Ticket, Result<Answer, LogError>)>;

/// A log that is ready to be given to a shard. It is durable to its end, a block boundary.
pub struct OpenLog {
    pub spec: LogSpec,
    pub(super) checkpoint: Checkpoint,
    /// What lies before the end can be read, but the end is not the true one.
    pub(super) is_damaged: bool,
}

impl OpenLog {
    /// A log of which nothing is known. It answers every request with an error.
    pub(super) fn unusable(spec: LogSpec) -> Self {
        Self { spec, checkpoint: Checkpoint::default(), is_damaged: true }
    }

    /// A new log. Its directory exists once `script` has run and the parent has been synced.
    pub fn create(spec: LogSpec, layout: &Layout, script: &mut Script) -> Self {
        let checkpoint =
            Checkpoint { exposes_unsynced: spec.flush_within.is_some(), ..Default::default() };
        script.path(layout.log(spec.id), PathOp::MakeDirectory);
        script.write(layout.file(spec.id.file(checkpoint.file())), 0, &checkpoint.encode(spec.id));
        script.path(layout.log(spec.id), PathOp::SyncDirectory);
        Self { spec, checkpoint, is_damaged: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Wait,
    Journal,
    Direct,
}

/// A batch that is not yet durable.
struct Unsynced {
    end: LogPosition,
    appended: Moment,
    slot: usize,
    /// Its partition's, up to and with it.
    totals: Totals,
}

pub struct Log {
    pub spec: LogSpec,
    epoch: Epoch,
    pub partitions: Vec<Partition>,
    pub tail: Tail,
    pub segments: Segments,
    pub commit: Commit,
    pub timeline: Timeline,
    unsynced: VecDeque<Unsynced>,
    /// Index arrays that are behind their goal, by partition slot. The first may be being written.
    index_queue: VecDeque<(usize, Column)>,
    index_write: Option<DirectBuffer>,
    /// The segments should get every whole block before this, however few.
    pub write_back_due: LogPosition,
    /// The journal has no room, and the next commit cannot wait for it.
    pub bypasses_journal: bool,
    pub last_append: Moment,
    /// The sequence and the end of the latest checkpoint.
    pub saved: (u64, LogPosition),
    pub index_is_damaged: bool,
    pub has_failed: bool,
    /// A bit for each [`Queue`](super::logs::Queue) that holds this log.
    pub queued: u8,
}

impl Log {
    pub fn new(OpenLog { spec, checkpoint, is_damaged }: OpenLog, epoch: Epoch) -> Self {
        let end = checkpoint.end;
        Self {
            epoch,
            partitions: restore_partitions(&spec, checkpoint.partitions),
            tail: Tail::new(end),
            segments: Segments::new(spec.id, spec.segment_bytes, end),
            commit: Commit::new(end),
            timeline: Timeline::default(),
            unsynced: VecDeque::new(),
            index_queue: VecDeque::new(),
            index_write: None,
            write_back_due: end,
            bypasses_journal: false,
            last_append: Moment::default(),
            saved: (checkpoint.sequence, end),
            index_is_damaged: false,
            has_failed: is_damaged,
            queued: 0,
            spec,
        }
    }

    pub fn id(&self) -> LogId {
        self.spec.id
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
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
        if self.is_async() { partition.index.totals() } else { partition.durable }
    }

    /// Whether the batch has to wait for the disk: for a sync, because it would use offsets that are
    /// not reserved, or for the partition's index files to catch up.
    pub fn is_too_far_ahead(&self, slot: usize, header: &BatchHeader) -> bool {
        let Partition { index, durable, .. } = &self.partitions[slot];
        let unsynced = index.totals().next_offset - durable.next_offset;
        let outruns = self.is_async()
            && unsynced > 0
            && unsynced + i64::from(header.record_count) > UNSYNCED_OFFSETS.into();
        let lags = |column| {
            index.array(column).goal_blocks - index.array(column).blocks()
                > MAX_UNWRITTEN_INDEX_BLOCKS
        };
        !self.has_failed && (outruns || COLUMNS.into_iter().any(lags))
    }

    pub fn append(
        &mut self,
        slot: usize,
        Append { mut header, body, durability }: Append,
        ticket: Ticket,
        now: Now,
        cache: &mut Cache,
        answers: &mut Answers,
    ) -> Result<(), LogError> {
        if self.has_failed {
            return Err(LogError::Storage);
        }
        if self.is_async() && header.record_count > UNSYNCED_OFFSETS {
            return Err(LogError::TooManyRecords);
        }
        let (base_offset, max_timestamp) =
            match self.partitions[slot].producers.check(&header, now.unix_ms)? {
                Some(original) => (original.base_offset, original.max_timestamp),
                None => {
                    header.base_offset = self.partitions[slot].index.totals().next_offset.0;
                    header.leader_epoch = LEADER_EPOCH;
                    if self.spec.stamps_append_time {
                        header.stamp_append_time(now.unix_ms, &body);
                    }
                    self.store(slot, &header, &body, now, cache);
                    (Offset(header.base_offset), header.max_timestamp)
                }
            };
        let appended = Appended {
            base_offset,
            append_time_ms: self.spec.stamps_append_time.then_some(max_timestamp),
        };
        if self.is_async() {
            self.wake_watchers(slot, answers);
        }
        let age =
            self.unsynced.front().map_or(Duration::ZERO, |oldest| now.moment - oldest.appended);
        let durability = match self.spec.flush_within {
            None => durability,
            // The disk is behind. Slowing the producers keeps what a crash can lose to `flush.ms`.
            Some(within) if age >= within => Durability::Synced,
            Some(_) => {
                answers.push((ticket, Ok(Answer::Appended(appended))));
                return Ok(());
            }
        };
        // A retry waits for the end of the log too, which its original lies before.
        self.commit.due = self.tail.end();
        self.commit.ack_at(self.tail.end(), durability, ticket, appended, answers);
        Ok(())
    }

    fn store(
        &mut self,
        slot: usize,
        header: &BatchHeader,
        body: &[u8],
        now: Now,
        cache: &mut Cache,
    ) {
        if self.tail.end().in_file() >= self.spec.segment_bytes {
            self.append_padding(Content::Seal, cache);
            self.tail.start_next_segment();
        }
        if self.tail.end().in_file() == 0 {
            self.tail.append(&segment::header(self.id(), self.tail.end().segment()), cache);
        }
        let position = self.tail.end();
        let content = Content::Batch { partition: self.partitions[slot].number };
        self.append_frame(content, &header.encode(), HEADER_BYTES + body.len(), cache);
        self.tail.append(body, cache);

        let partition = &mut self.partitions[slot];
        partition.apply(header, position, now.unix_ms);
        self.unsynced.push_back(Unsynced {
            end: self.tail.end(),
            appended: now.moment,
            slot,
            totals: partition.index.totals(),
        });
        self.last_append = now.moment;
    }

    fn append_frame(
        &mut self,
        content: Content,
        start: &[u8],
        payload_bytes: usize,
        cache: &mut Cache,
    ) {
        let frame =
            Frame { content, payload_bytes, epoch: self.epoch, durable: self.commit.durable() };
        self.tail.append(&frame.encode(self.id(), self.tail.end(), start), cache);
        self.tail.append(start, cache);
    }

    fn append_padding(&mut self, content: Content, cache: &mut Cache) {
        let zeros = segment::padding(self.tail.end());
        self.append_frame(content, zeros, zeros.len(), cache);
    }

    /// Fills the last block, so that it can be written.
    pub fn pad(&mut self, cache: &mut Cache) {
        if self.tail.end().within(BLOCK_BYTES) != 0 {
            self.append_padding(Content::Padding, cache);
        }
    }

    /// Commits all that has been appended, and gets its whole blocks into the segments.
    pub fn flush(&mut self) {
        self.commit.due = self.tail.end();
        self.write_back_due = self.tail.end().block_start();
    }

    /// How to commit what is pending. There is no timer: it gathers only while the way is busy.
    pub fn route(&self, direct_bytes: usize) -> Route {
        // Bytes in two segments count as many, so a sealed segment is always synced directly.
        let is_bulk = self.tail.end().since(self.commit.started) >= direct_bytes;
        if self.has_failed || !(is_bulk || self.commit.started < self.commit.due) {
            Route::Wait
        } else if is_bulk || self.bypasses_journal {
            if self.segments.has_room() { Route::Direct } else { Route::Wait }
        } else if self.segments.is_committing() {
            // A journal record vouches for all before it, so that has to be durable first.
            Route::Wait
        } else {
            Route::Journal
        }
    }

    pub fn commit_directly(&mut self, cache: &mut Cache) {
        cache.expect_bulk();
        self.pad(cache);
        self.commit.started = self.tail.end();
        self.bypasses_journal = false;
        self.segments.commit(self.tail.end());
    }

    pub fn on_synced(&mut self, bytes: Range<LogPosition>, answers: &mut Answers) {
        self.commit.on_synced(bytes, answers);
        let durable = self.commit.durable();
        while let Some(Unsynced { slot, totals, .. }) =
            self.unsynced.pop_front_if(|batch| batch.end <= durable)
        {
            self.partitions[slot].durable = totals;
            if !self.is_async() {
                self.wake_watchers(slot, answers);
            }
        }
    }

    fn wake_watchers(&mut self, slot: usize, answers: &mut Answers) {
        answers.extend(
            take(&mut self.partitions[slot].watchers)
                .into_iter()
                .map(|ticket| (ticket, Ok(Answer::Grown))),
        );
    }

    /// Queues those of a partition's index files for which at least `min_blocks` are full.
    pub fn spill_index(&mut self, slot: usize, min_blocks: u64) {
        for column in COLUMNS {
            let array = self.partitions[slot].index.array_mut(column);
            if array.full_blocks() >= array.goal_blocks + min_blocks {
                if array.goal_blocks == array.blocks() {
                    self.index_queue.push_back((slot, column));
                }
                array.goal_blocks = array.full_blocks();
            }
        }
    }

    pub fn has_background_work(&self) -> bool {
        !self.has_failed && (self.wants_write_back() || self.wants_index_write())
    }

    /// Only durable bytes are written back: a segment never holds what could not be rewritten.
    fn wants_write_back(&self) -> bool {
        let (goal, ready) = (self.segments.goal(), self.commit.durable().block_start());
        goal < ready && (ready.since(goal) >= WRITE_BACK_BYTES || goal < self.write_back_due)
    }

    fn wants_index_write(&self) -> bool {
        self.index_write.is_none() && !self.index_queue.is_empty()
    }

    pub fn start_background_work(&mut self, cache: &mut Cache, disk: &mut Disk) {
        if self.wants_write_back() {
            self.segments.write_back(self.commit.durable());
        }
        if self.wants_index_write() {
            let (slot, column) = self.index_queue[0];
            let array = self.partitions[slot].index.array(column);
            let mut page = cache.take();
            array.encode(
                array.blocks()..array.goal_blocks.min(array.blocks() + INDEX_BLOCKS_PER_WRITE),
                &mut page,
            );
            let mut from = disk.slice_list();
            from.push(page.whole());
            disk.submit(
                array.file(),
                Purpose::WriteBack,
                FileOp::Write { at: array.file_bytes(), from },
            );
            self.index_write = Some(page);
        }
    }

    pub fn on_index_written(&mut self, cache: &mut Cache) {
        let page = self.index_write.take().expect("a write is in flight");
        let (slot, column) = self.index_queue.pop_front().expect("a write is in flight");
        let array = self.partitions[slot].index.array_mut(column);
        cache.offer(array.file(), array.file_bytes(), &page);
        array.stored(array.blocks() + (page.len() / BLOCK_BYTES) as u64);
        cache.give_back(page);
        if array.blocks() < array.goal_blocks {
            self.index_queue.push_back((slot, column));
        }
    }

    /// Gives back all that an idle log can do without.
    pub fn rest(&mut self, cache: &mut Cache, disk: &mut Disk) {
        self.tail.park(self.id(), self.segments.written(), cache);
        self.segments.trim(disk);
        self.commit.shrink();
        self.unsynced.shrink_to_fit();
        self.shrink_indexes();
    }

    pub fn shrink_indexes(&mut self) {
        for partition in &mut self.partitions {
            COLUMNS.into_iter().for_each(|column| partition.index.array_mut(column).shrink());
        }
    }

    /// Ends all appends to this log, and tells everyone who waits on it why.
    pub fn stop(&mut self, error: LogError, cache: &mut Cache, answers: &mut Answers) {
        self.has_failed = true;
        self.commit.refuse_all(error, answers);
        let watchers =
            self.partitions.iter_mut().flat_map(|partition| take(&mut partition.watchers));
        answers.extend(watchers.map(|ticket| (ticket, Err(error))));
        self.tail.abandon(cache);
        self.index_write.take().into_iter().for_each(|page| cache.give_back(page));
    }
}

/// The spec's partitions, each as it was saved, or empty.
pub fn restore_partitions(
    spec: &LogSpec,
    saved: Vec<crate::format::checkpoint::Partition>,
) -> Vec<Partition> {
    let mut saved = saved.into_iter().peekable();
    let restore = |&number: &u32| match saved.next_if(|partition| partition.number == number) {
        Some(partition) => Partition::restore(spec.id, partition),
        None => Partition::empty(spec.id, number),
    };
    spec.partitions.iter().map(restore).collect()
}
