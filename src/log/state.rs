//! One log: its partitions, its tail, and the choice of how each commit is made.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use super::commit::Commit;
use super::disk::Disk;
use super::feed::Feed;
use super::index_writer::IndexWriter;
use super::memory::Footprint;
use super::open::{OpenLog, restore_partitions};
use super::partition::{self, Partition, UNSYNCED_OFFSETS};
use super::segments::Segments;
use super::tail::Tail;
use super::timeline::Timeline;
use super::upkeep::Schedule;
use super::{Answer, Append, Appended, Durability, LogError, LogSpec};
use crate::base::ids::{Epoch, LogId, Ticket};
use crate::base::limits::{BLOCK_BYTES, PAGE_BYTES};
use crate::base::position::{LogPosition, Offset};
use crate::base::time::{Moment, Now};
use crate::cache::Cache;
use crate::format::batch::{self, BatchHeader, HEADER_BYTES, Traits};
use crate::format::checkpoint::{Checkpoint, Totals};
use crate::format::manifest::Manifest;
use crate::format::segment::{self, Content, Frame, LEADER_EPOCH};

/// Durable bytes gather to this size before they are written back unasked.
const WRITE_BACK_BYTES: usize = 16 * PAGE_BYTES;

pub type Answers = Vec<(Ticket, Result<Answer, LogError>)>;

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

    /// Whether the batch has to wait for the disk: for a sync, because it would use offsets that are
    /// not reserved, or for the partition's index files to catch up.
    pub fn is_too_far_ahead(&self, slot: usize, header: &BatchHeader) -> bool {
        let Partition { index, durable, .. } = &self.partitions[slot];
        let unsynced = index.totals().next_offset - durable.next_offset;
        let outruns = self.is_async()
            && unsynced > 0
            && unsynced + i64::from(header.record_count) > UNSYNCED_OFFSETS.into();
        !self.has_failed && (outruns || IndexWriter::lags(&self.partitions[slot]))
    }

    pub fn append(
        &mut self,
        slot: usize,
        Append { mut header, body, terms, durability, .. }: Append,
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
        let Partition { producers, transactions, .. } = &self.partitions[slot];
        let original = match header.is_control() {
            // Markers are sent again after a crash, and to partitions that were never written to.
            true if transactions.first_of(header.producer_id).is_none() => {
                answers.push((ticket, Ok(Answer::Unneeded)));
                return Ok(());
            }
            true => None,
            false => producers.check(&header, now.unix_ms)?,
        };
        let (base_offset, max_timestamp) = match original {
            Some(original) => (original.base_offset, original.max_timestamp),
            None => {
                header.base_offset = self.partitions[slot].index.totals().next_offset.0;
                header.leader_epoch = LEADER_EPOCH;
                if self.spec.stamps_append_time {
                    header.stamp_append_time(now.unix_ms, &body);
                }
                self.store(slot, &header, terms.traits, &body, now, cache);
                self.feed.push(slot, &header, self.tail.end(), terms, &self.footprint.terms);
                (Offset(header.base_offset), header.max_timestamp)
            }
        };
        let appended = Appended {
            base_offset,
            append_time_ms: self.spec.stamps_append_time.then_some(max_timestamp),
            start: self.manifest.partition(slot).start,
        };
        if self.is_async() {
            self.wake_watchers(slot, answers);
        }
        let age =
            self.unsynced.front().map_or(Duration::ZERO, |oldest| now.moment - oldest.appended);
        let durability = match self.spec.flush_within {
            // Whoever is told of it may go on to commit, or to forget the decision.
            _ if header.is_transactional() => Durability::Synced,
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

    pub fn sync(
        &mut self,
        partition: u32,
        ticket: Ticket,
        answers: &mut Answers,
    ) -> Result<(), LogError> {
        let slot = self.slot(partition)?;
        if self.has_failed {
            return Err(LogError::Storage);
        }
        let end = Appended {
            base_offset: self.partitions[slot].index.totals().next_offset,
            append_time_ms: None,
            start: self.manifest.partition(slot).start,
        };
        self.commit.due = self.tail.end();
        self.commit.ack_at(self.tail.end(), Durability::Synced, ticket, end, answers);
        Ok(())
    }

    fn store(
        &mut self,
        slot: usize,
        header: &BatchHeader,
        traits: Traits,
        body: &[u8],
        now: Now,
        cache: &mut Cache,
    ) {
        if self.tail.end().in_file() >= self.spec.segment_bytes || self.segment_is_old(now) {
            self.roll(cache);
        } else if self.tail.end().in_file() == 0 {
            self.open_segment(cache);
        }
        self.segment_opened_unix_ms.get_or_insert(now.unix_ms);
        let position = self.tail.end();
        let content = Content::Batch { partition: self.partitions[slot].number, traits };
        self.append_frame(content, &header.encode(), HEADER_BYTES + body.len(), cache);
        self.tail.append(body, cache);

        let partition = &mut self.partitions[slot];
        partition.apply(header, traits, batch::verdict(header, body), position, now.unix_ms);
        self.unsynced.push_back(Unsynced {
            end: self.tail.end(),
            appended: now.moment,
            slot,
            totals: partition.index.totals(),
        });
        self.last_append = now.moment;
    }

    /// When the last segment is to be sealed, unless it is full before.
    pub fn segment_expires_unix_ms(&self) -> Option<i64> {
        Some(self.segment_opened_unix_ms?.saturating_add(self.spec.lifecycle.segment_ms))
    }

    pub fn segment_is_old(&self, now: Now) -> bool {
        self.segment_expires_unix_ms().is_some_and(|expires| expires <= now.unix_ms)
    }

    /// Seals the last segment and starts the next.
    pub fn roll(&mut self, cache: &mut Cache) {
        self.append_padding(Content::Seal, cache);
        self.tail.start_next_segment();
        self.open_segment(cache);
        self.segment_opened_unix_ms = None;
    }

    fn open_segment(&mut self, cache: &mut Cache) {
        self.tail.append(&segment::header(self.id(), self.tail.end().segment()), cache);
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

    fn wake_watchers(&mut self, slot: usize, answers: &mut Answers) {
        answers.extend(
            take(&mut self.partitions[slot].watchers)
                .into_iter()
                .map(|ticket| (ticket, Ok(Answer::Grown))),
        );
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

    /// Gives back all that an idle log can do without.
    pub fn rest(&mut self, cache: &mut Cache, disk: &mut Disk) {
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
