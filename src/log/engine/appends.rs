//! Lets appends into their logs in the order they came, as memory and the disk allow.

use std::cmp::Reverse;

use super::Engine;
use crate::base::ids::{LogId, Ticket};
use crate::base::time::{Moment, Now};
use crate::format::batch::{BatchHeader, Terms};
use crate::io::Slice;
use crate::log::logs::Queue;
use crate::log::partition::Partition;
use crate::log::producers::Turn;
use crate::log::space::Room;
use crate::log::state::Log;
use crate::log::{Answer, Append, Durability, LogError};

pub struct Arrival {
    pub ticket: Ticket,
    pub log: LogId,
    pub partition: u32,
    pub append: Append,
    /// It has been refused already, and has only its header.
    pub is_too_large: bool,
    pub at: Moment,
}

impl Arrival {
    pub fn too_large(
        ticket: Ticket,
        log: LogId,
        partition: u32,
        header: BatchHeader,
        at: Moment,
    ) -> Self {
        let (body, terms) = (Slice::copy_of(&[]), Terms::default());
        let append =
            Append { header, body, terms, durability: Durability::Written, uses_reserve: false };
        Self { ticket, log, partition, append, is_too_large: true, at }
    }
}

impl Engine {
    pub(super) fn admit_appends(&mut self, now: Now) {
        while let Some(arrival) = self.stalled.pop_front() {
            let ticket = arrival.ticket;
            if arrival.is_too_large {
                let kept = self.refuse(&arrival, Turn::Lapsing, now);
                self.answers.push((ticket, kept.map(|()| Answer::Unneeded)));
                continue;
            }
            let room =
                if arrival.append.uses_reserve { Room::Enough } else { self.disk.room(now.moment) };
            let waiting = match room {
                Room::Lacking => {
                    self.refuse(&arrival, Turn::Lasting, now).and(Err(LogError::DiskFull))
                }
                Room::Enough if self.memory.admits_appends(&self.cache) => {
                    self.append(arrival, now)
                }
                Room::Enough | Room::Unknown => Ok(Some(arrival)),
            };
            match waiting {
                Ok(None) => {}
                Ok(Some(arrival)) => return self.stalled.push_front(arrival),
                Err(error) => self.answers.push((ticket, Err(error))),
            }
        }
    }

    /// Keeps the turn of a batch that is refused, and that its producer may send again.
    fn refuse(&mut self, arrival: &Arrival, turn: Turn, now: Now) -> Result<(), LogError> {
        if self.is_from_new_producer(arrival, now) {
            self.memory.admit_producer(now.moment)?;
        }
        let log = self.logs.mark_ready(arrival.log).ok_or(LogError::UnknownPartition)?;
        let slot = log.slot(arrival.partition)?;
        let Partition { producers, index, .. } = &mut log.partitions[slot];
        let (header, producers_before) = (&arrival.append.header, producers.0.len());
        producers.expect(header, turn, index.last_gap(), index.totals().next_offset, now.unix_ms);
        self.memory.note_append(log, slot, producers_before);
        Ok(())
    }

    /// The broker's own writers are few, and are never refused.
    fn is_from_new_producer(&self, arrival: &Arrival, now: Now) -> bool {
        let Append { header, uses_reserve, .. } = &arrival.append;
        let is_new = |log: &Log| {
            log.slot(arrival.partition).is_ok_and(|slot| {
                log.partitions[slot].producers.get(header.producer_id, now.unix_ms).is_none()
            })
        };
        header.producer_id >= 0 && !uses_reserve && self.logs.get(arrival.log).is_some_and(is_new)
    }

    /// Gives the arrival back if it has to wait for its log.
    fn append(&mut self, arrival: Arrival, now: Now) -> Result<Option<Arrival>, LogError> {
        if self.memory.is_short_of_producers(now.moment) && self.is_from_new_producer(&arrival, now)
        {
            self.memory.admit_producer(now.moment)?;
            // The batch before it may have been refused. Its producer starts again from its oldest.
            if arrival.append.header.base_sequence != 0 {
                return self
                    .refuse(&arrival, Turn::Lasting, now)
                    .and(Err(LogError::TooManyProducers));
            }
        }
        let (log, queues) = self.logs.get_mut(arrival.log).ok_or(LogError::UnknownPartition)?;
        let slot = log.slot(arrival.partition)?;
        queues.push(Queue::Ready, log);
        if log.has_too_many_records(&arrival.append.header) {
            return self.refuse(&arrival, Turn::Lapsing, now).and(Err(LogError::TooManyRecords));
        }
        if log.is_too_far_ahead(slot, &arrival.append.header) {
            log.commit.due = log.tail.end();
            return Ok(Some(arrival));
        }
        let Arrival { ticket, append, at, .. } = arrival;
        let (bytes, producers) =
            (append.header.total_bytes(), log.partitions[slot].producers.0.len());
        let (messages, is_own, end) =
            (append.header.record_count, append.uses_reserve, log.tail.end());
        log.append(slot, append, ticket, now, &mut self.cache, &mut self.answers)?;
        // A retry of a batch that is stored already adds nothing.
        if !is_own && log.tail.end() != end {
            self.tally.produced.add(messages as u64, bytes);
        }
        log.timeline.arrive(log.tail.end(), at);
        self.memory.note_append(log, slot, producers);
        self.checkpointer.note_append(bytes, now.moment);
        self.disk.space.spend(bytes);
        self.queries.pace.note_append(bytes, now.moment);
        queues.push(Queue::Unsettled, log);
        // Half of the time is for the commit itself.
        if let Some(within) = log.spec.flush_within
            && Queue::Timed.enter(log)
        {
            self.flush_timers.push(Reverse((now.moment + within / 2, log.id())));
        }
        Ok(None)
    }

    pub(super) fn fire_flush_timers(&mut self, now: Moment) {
        while let Some(&Reverse((due, id))) = self.flush_timers.peek()
            && due <= now
        {
            self.flush_timers.pop();
            if let Some(log) = self.logs.mark_ready(id) {
                Queue::Timed.leave(log);
                log.commit.due = log.tail.end();
            }
        }
    }
}
