//! Chooses how a log commits, and when its durable bytes go on to its segments.

use std::ops::Range;

use super::{Answers, Log, Unsynced};
use crate::base::ids::{Asker, Ticket};
use crate::base::limits::PAGE_BYTES;
use crate::base::position::{LogPosition, Offset};
use crate::cache::Cache;
use crate::log::Answer;
use crate::log::disk::Disk;

/// Durable bytes gather to this size before they are written back unasked.
const WRITE_BACK_BYTES: usize = 16 * PAGE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitPath {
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
    pub fn commit_path(&self, direct_bytes: usize) -> CommitPath {
        // Bytes in two segments count as many, so a sealed segment is always synced directly.
        let is_bulk = self.tail.end().since(self.commit.started) >= direct_bytes;
        if self.has_failed || !(is_bulk || self.commit.started < self.commit.due) {
            CommitPath::Wait
        } else if is_bulk || self.bypasses_journal {
            if self.segments.has_room() { CommitPath::Direct } else { CommitPath::Wait }
        } else if self.segments.is_committing() {
            // A journal record vouches for all before it, so that has to be durable first.
            CommitPath::Wait
        } else {
            CommitPath::Journal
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

    /// Acknowledges what is written. The standing watches of its partitions fire first, since a fetch
    /// that follows an acknowledgement looks only at the partitions that are not resting.
    pub fn on_written(&mut self, end: LogPosition, answers: &mut Answers) {
        let (first_answer, before) = (answers.len(), self.commit.acknowledged_unsynced());
        self.commit.on_written(end, answers);
        let acks = answers.len() - first_answer;
        let Some(acknowledged) = self.commit.acknowledged_unsynced() else { return };
        let first = self.unsynced.partition_point(|batch| Some(batch.end) <= before);
        let mut last_slot = None;
        for batch in self.unsynced.range(first..).take_while(|batch| batch.end <= acknowledged) {
            if last_slot.replace(batch.slot) != Some(batch.slot) {
                let is_standing = |ticket: &Ticket| ticket.asker == Asker::Standing;
                let fired = self.partitions[batch.slot].watchers.extract_if(.., is_standing);
                answers.extend(fired.map(|ticket| (ticket, Ok(Answer::Grown))));
            }
        }
        answers[first_answer..].rotate_left(acks);
    }

    /// Whether a watch from `offset` on has to be answered at once.
    pub fn has_news_for(&self, watcher: Ticket, slot: usize, offset: Offset) -> bool {
        self.visible(slot).next_offset > offset
            || (watcher.asker == Asker::Standing
                && self.commit.acknowledged_unsynced().is_some()
                && self.partitions[slot].index.totals().next_offset > offset)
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
