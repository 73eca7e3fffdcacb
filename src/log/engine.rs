//! A shard's storage. It owns the parts and routes between them: requests and completions go in,
//! [`Engine::poll`] starts the I/O that they call for, and answers come out.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::checkpoint::{Checkpointer, Parts};
use super::disk::{Disk, Done, Purpose};
use super::journal::{Event, Journal};
use super::logs::{Logs, Queue};
use super::memory::Memory;
use super::query::Queries;
use super::state::{Answers, Log, Route};
use super::{Answer, Append, LogError, OpenLog, Request};
use crate::base::ids::{Epoch, LogFile, LogId, Ticket};
use crate::base::limits::Limits;
use crate::base::position::{LogPosition, Offset};
use crate::base::stages::Stages;
use crate::base::time::{Moment, Now, earliest};
use crate::cache::Cache;
use crate::format::layout::Layout;
use crate::io::{Completion, DiskError, FileOp, Io, Token};

struct Arrival {
    ticket: Ticket,
    log: LogId,
    partition: u32,
    append: Append,
    at: Moment,
}

pub struct Engine {
    limits: Limits,
    epoch: Epoch,
    logs: Logs,
    cache: Cache,
    disk: Disk,
    journal: Journal,
    checkpointer: Checkpointer,
    memory: Memory,
    queries: Queries,
    /// Appends that wait for memory or for a sync, in the order they came.
    stalled: VecDeque<Arrival>,
    flush_timers: BinaryHeap<Reverse<(Moment, LogId)>>,
    answers: Answers,
    done: Vec<Done>,
    is_closing: bool,
    pub stages: Stages,
}

impl Engine {
    pub fn new(
        layout: Layout,
        limits: Limits,
        epoch: Epoch,
        journal: Journal,
        now: Moment,
    ) -> Self {
        Self {
            limits,
            epoch,
            logs: Logs::default(),
            cache: Cache::new(limits.pool_bytes),
            disk: Disk::new(layout, limits.open_files),
            journal,
            checkpointer: Checkpointer::new(limits, now),
            memory: Memory::new(limits),
            queries: Queries::new(&limits),
            stalled: VecDeque::new(),
            flush_timers: BinaryHeap::new(),
            answers: Answers::new(),
            done: Vec::new(),
            is_closing: false,
            stages: Stages::default(),
        }
    }

    pub fn open_log(&mut self, log: OpenLog) {
        let log = Log::new(log, self.epoch);
        self.cache.set_tail(log.id(), log.tail.end(), log.spec.segment_bytes);
        self.memory.add(&log);
        self.logs.insert(log);
    }

    /// Drops a log. Returns true once its files are no longer in use; call it again until then.
    pub fn drop_log(&mut self, id: LogId) -> bool {
        if let Some(mut log) = self.logs.remove(id) {
            log.stop(LogError::UnknownPartition, &mut self.cache, &mut self.answers);
            self.cache.forget(id);
        }
        self.disk.release(id)
    }

    pub fn submit(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        request: Request,
        now: Now,
    ) {
        match request {
            Request::Append(_) if self.is_closing => {
                self.answers.push((ticket, Err(LogError::Stopping)))
            }
            Request::Append(append) => {
                self.stalled.push_back(Arrival { ticket, log, partition, append, at: now.moment });
                self.admit_appends(now);
            }
            Request::Watch(offset) => {
                let watched = self.watch(ticket, log, partition, offset);
                self.answers.extend(watched.transpose().map(|answer| (ticket, answer)));
            }
            Request::Unwatch => {
                if let Some((log, _)) = self.logs.get_mut(log)
                    && let Ok(slot) = log.slot(partition)
                {
                    log.partitions[slot].watchers.remove(&ticket);
                }
            }
            Request::Query(question) => {
                self.queries.ask(ticket, log, partition, question, now.moment)
            }
        }
    }

    fn watch(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        offset: Offset,
    ) -> Result<Option<Answer>, LogError> {
        let (log, _) = self.logs.get_mut(log).ok_or(LogError::UnknownPartition)?;
        let slot = log.slot(partition)?;
        if log.visible(slot).next_offset > offset {
            return Ok(Some(Answer::Grown));
        }
        log.partitions[slot].watchers.insert(ticket);
        Ok(None)
    }

    fn admit_appends(&mut self, now: Now) {
        while self.memory.admits_appends(&self.cache)
            && let Some(arrival) = self.stalled.pop_front()
        {
            let Arrival { ticket, log: id, partition, at, .. } = arrival;
            let found = self
                .logs
                .get_mut(id)
                .and_then(|(log, queues)| Some((log.slot(partition).ok()?, log, queues)));
            let Some((slot, log, queues)) = found else {
                self.answers.push((ticket, Err(LogError::UnknownPartition)));
                continue;
            };
            queues.push(Queue::Stirred, log);
            if log.is_too_far_ahead(slot, &arrival.append.header) {
                log.commit.due = log.tail.end();
                return self.stalled.push_front(arrival);
            }
            let append = arrival.append;
            let (bytes, usage) =
                (append.header.total_bytes(), Memory::usage(&log.partitions[slot]));
            if let Err(error) =
                log.append(slot, append, ticket, now, &mut self.cache, &mut self.answers)
            {
                self.answers.push((ticket, Err(error)));
                continue;
            }
            log.timeline.arrive(log.tail.end(), at);
            self.memory.note_append(log, slot, usage);
            self.checkpointer.note_append(bytes, now.moment);
            queues.push(Queue::Unsettled, log);
            // Half of the time is for the commit itself.
            if let Some(within) = log.spec.flush_within
                && Queue::Timed.enter(log)
            {
                self.flush_timers.push(Reverse((now.moment + within / 2, id)));
            }
        }
    }

    pub fn handle(&mut self, completion: Completion, io: &mut dyn Io) {
        let Token::LogFile(key) = completion.token else {
            let event = self.journal.handle(completion, io);
            return event.into_iter().for_each(|event| self.on_journal(event));
        };
        let mut done = std::mem::take(&mut self.done);
        self.disk.handle(key, completion, &mut done);
        done.drain(..).for_each(|done| self.on_file(done));
        self.done = done;
    }

    fn on_journal(&mut self, event: Event) {
        if let Event::Failed(error) = &event {
            tracing::error!(
                "{error}; other logs commit to their own segments until the next start"
            );
        }
        for (id, bytes) in self.journal.members() {
            let Some(log) = self.logs.stir(*id).filter(|log| !log.has_failed) else { continue };
            match &event {
                Event::Written => log.commit.on_written(bytes.end, &mut self.answers),
                Event::Synced => log.on_synced(bytes.clone(), &mut self.answers),
                Event::Failed(error) => fail(log, error, &mut self.cache, &mut self.answers),
            }
        }
        if let Event::Synced = event {
            self.journal.dismiss_members();
        }
    }

    fn on_file(&mut self, done: Done) {
        match done.purpose {
            Purpose::Load => self.queries.on_loaded(done, &mut self.cache),
            Purpose::Checkpoint => {
                let affected = self.checkpointer.on_done(done.file, &done.op);
                let Err(error) = &done.result else { return };
                for id in affected {
                    self.logs
                        .stir(id)
                        .into_iter()
                        .for_each(|log| fail(log, error, &mut self.cache, &mut self.answers));
                }
            }
            Purpose::Commit | Purpose::WriteBack => self.on_log_io(done),
        }
    }

    fn on_log_io(&mut self, Done { file, op, result, .. }: Done) {
        let Some(log) = self.logs.stir(file.log).filter(|log| !log.has_failed) else { return };
        match (file.file, op, result) {
            // Reserving space only saves time. If there is none, the write will say so.
            (_, FileOp::Allocate { .. } | FileOp::Truncate { .. }, _) => log.segments.on_resized(),
            (_, _, Err(error)) => fail(log, &error, &mut self.cache, &mut self.answers),
            (LogFile::Segment(segment), FileOp::Write { at, .. }, Ok(())) => {
                log.segments.on_written(LogPosition::start_of(segment) + at as usize);
                if let Some(end) = log.segments.written_commit() {
                    log.commit.on_written(end, &mut self.answers);
                }
                self.cache.set_tail(file.log, log.tail.end(), log.spec.segment_bytes);
                log.tail.retire(file.log, log.segments.written(), &mut self.cache);
            }
            (LogFile::Segment(_), _, Ok(())) => {
                if let Some(end) = log.segments.on_synced() {
                    log.on_synced(LogPosition::default()..end, &mut self.answers);
                }
            }
            (_, _, Ok(())) => log.index_writer.on_written(&mut log.partitions, &mut self.cache),
        }
    }

    /// Starts whatever can be started. Call it after requests and completions, and at the deadline.
    pub fn poll(&mut self, io: &mut dyn Io, now: Now) {
        self.fire_flush_timers(now.moment);
        loop {
            self.memory.poll(&mut self.logs, &mut self.cache);
            self.admit_appends(now);
            if self.is_closing && self.stalled.is_empty() {
                self.checkpointer.close();
            }
            self.drive_logs(now.moment);
            self.gather_round(io, now.moment);
            let Self { logs, journal, disk, cache, .. } = self;
            self.checkpointer.poll(&mut Parts { logs, journal, disk, cache }, now);
            let journal_has_work = (self.journal.is_idle() && self.journal.is_releasing())
                || (self.journal_is_lost() && self.logs.queues.len(Queue::Journal) > 0);
            if self.logs.queues.len(Queue::Stirred) == 0
                && !journal_has_work
                && !self.memory.can_free(&self.logs, &self.cache)
            {
                break;
            }
        }
        self.queries.poll(
            &mut self.logs,
            &mut self.cache,
            &mut self.disk,
            now.moment,
            &mut self.answers,
        );
        self.disk.poll(io);
    }

    fn fire_flush_timers(&mut self, now: Moment) {
        while let Some(&Reverse((due, id))) = self.flush_timers.peek()
            && due <= now
        {
            self.flush_timers.pop();
            if let Some(log) = self.logs.stir(id) {
                Queue::Timed.leave(log);
                log.commit.due = log.tail.end();
            }
        }
    }

    fn drive_logs(&mut self, now: Moment) {
        while let Some((log, queues)) = self.logs.pop(Queue::Stirred) {
            if log.has_failed {
                continue;
            }
            match log.route(self.limits.direct_bytes) {
                Route::Wait => {}
                Route::Journal => queues.push(Queue::Journal, log),
                Route::Direct => log.commit_directly(&mut self.cache),
            }
            log.timeline.observe(&log.commit, &mut self.stages, now);
            log.segments.poll(&log.tail, &mut self.disk);
            if log.has_background_work() {
                queues.push(Queue::Background, log);
            }
            if log.tail.has_pages() {
                queues.push(Queue::Resident, log);
            }
        }
        while self.disk.has_background_room()
            && let Some((log, _)) = self.logs.pop(Queue::Background)
        {
            if log.has_background_work() {
                log.start_background_work(&mut self.cache, &mut self.disk);
                log.segments.poll(&log.tail, &mut self.disk);
            }
        }
    }

    /// Whether the journal will take no more rounds, so that every log has to commit directly.
    fn journal_is_lost(&self) -> bool {
        self.journal.has_failed()
            || (!self.journal.has_room() && self.checkpointer.journal_is_pinned())
    }

    fn gather_round(&mut self, io: &mut dyn Io, now: Moment) {
        let is_lost = self.journal_is_lost();
        while (is_lost || (self.journal.is_idle() && self.journal.has_room()))
            && let Some((log, queues)) = self.logs.pop(Queue::Journal)
        {
            if log.route(self.limits.direct_bytes) != Route::Journal {
                continue;
            }
            if is_lost {
                log.bypasses_journal = true;
                queues.push(Queue::Stirred, log);
            } else if self.journal.add(log) {
                log.timeline.observe(&log.commit, &mut self.stages, now);
            } else {
                queues.push_front(Queue::Journal, log);
                break;
            }
        }
        if self.journal.is_idle() {
            self.journal.dispatch(io);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let flush = self.flush_timers.peek().map(|&Reverse((due, _))| due);
        earliest([flush, self.checkpointer.deadline(&self.logs), self.queries.deadline()])
    }

    pub fn answers(&mut self) -> impl Iterator<Item = (Ticket, Result<Answer, LogError>)> {
        self.answers.drain(..)
    }

    /// Refuses new appends, and starts to move everything into synced segments.
    pub fn close(&mut self) {
        self.is_closing = true;
    }

    pub fn is_closed(&self) -> bool {
        self.checkpointer.is_closed() && self.disk.is_idle()
    }

    /// Whether everything that was accepted is safe, once closed.
    pub fn is_healthy(&self) -> bool {
        !self.checkpointer.journal_is_pinned() && !self.journal.has_failed()
    }
}

fn fail(log: &mut Log, error: &DiskError, cache: &mut Cache, answers: &mut Answers) {
    if !log.has_failed {
        tracing::error!(
            "{error}; topic {} takes no writes to this log until the next start",
            log.spec.topic
        );
        log.stop(LogError::Storage, cache, answers);
    }
}
