//! Asks each replica that has changed what it needs, and starts its commit: directly, or in the
//! journal's round.

use std::cmp::Reverse;

use super::Engine;
use super::replicas::Queue;
use crate::base::time::{Moment, Now};
use crate::io::Io;
use crate::storage::CommitPath;

impl Engine {
    pub(super) fn start_commits(&mut self, time: Now) {
        let now = time.moment;
        while let Some((replica, mut places)) = self.replicas.pop_to_submit(Queue::Ready) {
            if let Some(groups) = &mut self.groups {
                groups.poll_replica(
                    replica,
                    &mut places,
                    &mut self.memory,
                    &mut self.cache,
                    &mut self.answers,
                    time,
                );
            }
            replica.feed_index(&mut self.index_events);
            while let Some(deferred) = replica.resume() {
                self.resumed.push((replica.id(), deferred));
            }
            if replica.is_unsettled() {
                places.push(Queue::Unsettled);
            }
            if replica.has_failed() {
                continue;
            }
            match replica.log().commit_path(self.limits.direct_bytes) {
                CommitPath::Wait => {}
                CommitPath::Journal => places.push(Queue::Journal),
                CommitPath::Direct => {
                    self.tally.direct.sizes.record(replica.commit_directly(&mut self.cache))
                }
            }
            replica.record_stages(&mut self.stages, &mut self.tally, now);
            replica.submit_io(&mut self.disk, now);
            replica.count();
            if replica.has_background_work() {
                places.push(Queue::Background);
            }
            if replica.log().has_pages() {
                places.push(Queue::Resident);
            }
            if let Some(due) = replica.flush_at()
                && places.enter(Queue::Timed)
            {
                self.flush_timers.push(Reverse((due, replica.id())));
            }
        }
    }

    pub(super) fn start_background_work(&mut self, now: Moment) {
        while self.disk.has_background_room()
            && let Some((replica, _)) = self.replicas.pop_to_submit(Queue::Background)
        {
            if replica.has_background_work() {
                replica.start_background_work(&mut self.cache, &mut self.disk, now);
            }
        }
    }

    /// Fills the journal's next round and writes it, unless a round is in flight or the next is not due.
    pub(super) fn gather_round(&mut self, io: &mut dyn Io, now: Moment) {
        if self.replicas.len(Queue::Journal) == 0 {
            self.rounds.pacer.forget_appends();
        }
        let is_lost = self.journal_is_lost();
        let awaits_checkpoint =
            !is_lost && self.checkpointer.is_filling_round() && !self.rounds.pacer.has_appends();
        if awaits_checkpoint || self.paced_until().is_some_and(|until| now < until) {
            return;
        }
        while (is_lost || (self.journal.is_idle() && self.journal.has_room()))
            && let Some((replica, mut places)) = self.replicas.pop_to_submit(Queue::Journal)
        {
            if replica.log().commit_path(self.limits.direct_bytes) != CommitPath::Journal {
                continue;
            }
            if is_lost {
                replica.bypass_journal();
                places.push(Queue::Ready);
            } else if replica.commit_to_journal(&mut self.journal) {
                replica.record_stages(&mut self.stages, &mut self.tally, now);
            } else {
                places.push_front(Queue::Journal);
                break;
            }
        }
        if self.journal.is_idle()
            && self.journal.dispatch(io, &mut self.tally.journal.sizes)
            && self.rounds.on_started(&self.disk, now)
        {
            self.cache.expect_small_commits(now);
        }
    }

    /// When the next round is due, if only the pacer keeps it from starting.
    pub(super) fn paced_until(&self) -> Option<Moment> {
        let until = self.rounds.pacer.next_start()?;
        let could_start = self.journal.is_idle() && self.journal.has_room();
        (could_start && self.replicas.len(Queue::Journal) > 0).then_some(until)
    }

    /// Whether a checkpoint has left [`Self::gather_round`] something to do.
    pub(super) fn journal_has_work(&self, now: Moment) -> bool {
        let is_due = || self.paced_until().is_none_or(|until| until <= now);
        (self.journal.is_idle() && self.journal.is_releasing() && is_due())
            || (self.journal_is_lost() && self.replicas.len(Queue::Journal) > 0)
    }

    /// Whether the journal will take no more rounds, so that every log has to commit directly.
    fn journal_is_lost(&self) -> bool {
        self.journal.has_failed()
            || (!self.journal.has_room() && self.checkpointer.journal_is_pinned())
    }

    pub(super) fn fire_flush_timers(&mut self, now: Moment) {
        while let Some(&Reverse((due, log))) = self.flush_timers.peek()
            && due <= now
        {
            self.flush_timers.pop();
            if let Some((replica, mut places)) = self.replicas.change_queued(log) {
                places.leave(Queue::Timed);
                replica.on_flush_timer();
            }
        }
    }
}
