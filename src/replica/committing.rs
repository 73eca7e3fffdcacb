//! Starts the log's writes and syncs, and moves the commit point when they complete.

use std::ops::Range;

use super::Replica;
use super::commit::Uncommitted;
use super::request::{Answer, Answers};
use crate::base::ids::{Requester, Ticket};
use crate::base::position::LogPosition;
use crate::base::stages::Stages;
use crate::base::tally::{Tally, Times};
use crate::base::time::Moment;
use crate::cache::Cache;
use crate::io::FileOp;
use crate::storage::{Advance, Disk, Journal, Synced};

impl Replica {
    /// Returns how many bytes the commit has.
    pub fn commit_directly(&mut self, cache: &mut Cache) -> usize {
        self.log.commit_directly(cache)
    }

    /// Returns whether the pending bytes fit in the journal's round.
    pub fn commit_to_journal(&mut self, journal: &mut Journal) -> bool {
        let fits = self.log.commit_to_journal(journal);
        if fits && self.commit.awaits_write() {
            journal.await_write();
        }
        fits
    }

    pub fn bypass_journal(&mut self) {
        self.log.bypass_journal();
    }

    pub fn submit_io(&mut self, disk: &mut Disk, now: Moment) {
        self.log.submit(disk, now);
    }

    pub fn record_stages(&mut self, stages: &mut Stages, tally: &mut Tally, now: Moment) {
        self.log.record_stages(self.commit.first_awaited(), stages, &mut tally.appends, now);
    }

    pub fn has_background_work(&self) -> bool {
        !self.has_failed() && (self.log.wants_write_back() || self.index_writer.has_work())
    }

    pub fn start_background_work(&mut self, cache: &mut Cache, disk: &mut Disk, now: Moment) {
        self.log.start_write_back();
        if let Some(slot) = self.index_writer.next_slot() {
            self.index_writer.write(&self.slots[slot].partition, cache, disk);
        }
        self.log.submit(disk, now);
    }

    pub fn on_round_written(&mut self, end: LogPosition, now: Moment, answers: &mut Answers) {
        let advance = self.log.on_round_written(end);
        self.advance(advance, now, answers);
    }

    pub fn on_round_synced(
        &mut self,
        bytes: Range<LogPosition>,
        now: Moment,
        answers: &mut Answers,
    ) {
        let advance = self.log.on_round_synced(bytes);
        self.advance(advance, now, answers);
    }

    /// `syncs` gets the duration of a sync.
    pub fn on_segment_done(
        &mut self,
        segment: u32,
        op: &FileOp,
        cache: &mut Cache,
        syncs: &mut Times,
        now: Moment,
        answers: &mut Answers,
    ) {
        if let Some(advance) = self.log.on_segment_done(segment, op, cache, syncs, now) {
            self.advance(advance, now, answers);
        }
    }

    /// Returns the slot of the partition whose index has been written.
    pub fn on_index_written(&mut self, cache: &mut Cache) -> usize {
        let slot = self.index_writer.next_slot().expect("the writer has a write in flight");
        self.index_writer.on_written(&mut self.slots[slot].partition, cache);
        slot
    }

    fn advance(&mut self, advance: Advance, now: Moment, answers: &mut Answers) {
        match advance {
            // Its group decides what is committed.
            _ if self.replication.is_some() => {}
            Advance::Written(end) => self.acknowledge_written(end, now, answers),
            Advance::Synced(synced) => self.commit_synced(synced, now, answers),
        }
    }

    /// The fetch sessions' watches fire before the acknowledgements go out, since a fetch that follows an
    /// acknowledgement looks only at the partitions whose watches have fired.
    fn acknowledge_written(&mut self, end: LogPosition, now: Moment, answers: &mut Answers) {
        let first_answer = answers.len();
        let slots = self.commit.on_written(end, |end| self.log.path(end, now), answers);
        let (acks, mut last_slot) = (answers.len() - first_answer, None);
        for slot in slots.filter(|&slot| last_slot.replace(slot) != Some(slot)) {
            let is_of_session = |ticket: &Ticket| ticket.requester == Requester::SessionWatch;
            let fired = self.slots[slot].watchers.extract_if(.., is_of_session);
            answers.extend(fired.map(|ticket| (ticket, Ok(Answer::Grown))));
        }
        answers[first_answer..].rotate_left(acks);
    }

    /// A single node commits what it has synced.
    fn commit_synced(&mut self, synced: Synced, now: Moment, answers: &mut Answers) {
        self.commit.advance_to(synced.position(), |end| self.log.path(end, now), answers);
        while let Some(Uncommitted { slot, totals, .. }) = self.commit.pop_committed() {
            let slot = &mut self.slots[slot];
            slot.commit(totals);
            if !self.spec.is_async() {
                slot.wake_watchers(answers);
            }
        }
    }
}
