//! A shard's storage. It owns the parts and routes between them: requests and completions go in,
//! [`Engine::poll`] starts the I/O that they call for, and answers come out.

mod appends;
mod completions;
mod deferred;
mod figures;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use self::appends::Arrival;
use self::deferred::Deferred;
pub use self::figures::Holdings;
use super::checkpoint::{Checkpointer, Parts};
use super::disk::{Disk, Done};
use super::journal::Journal;
use super::logs::{Logs, Queue};
use super::maintenance::{self, JobSender, Scheduler};
use super::memory::Memory;
use super::partition::Partition;
use super::query::Queries;
use super::state::{Answers, CommitPath, Log};
use super::{Answer, LogError, LogSpec, LogSummary, News, OpenLog, Request};
use crate::base::ids::{Epoch, FileId, LogId, Ticket};
use crate::base::limits::Limits;
use crate::base::stages::Stages;
use crate::base::tally::Tally;
use crate::base::time::{Moment, Now, earliest};
use crate::cache::Cache;
use crate::format::layout::Layout;
use crate::io::Io;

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
    scheduler: Scheduler,
    /// Appends that wait for memory or for the disk, in the order they came.
    stalled: VecDeque<Arrival>,
    deferred: Vec<Deferred>,
    flush_timers: BinaryHeap<Reverse<(Moment, LogId)>>,
    answers: Answers,
    news: Vec<News>,
    done: Vec<Done>,
    is_closing: bool,
    journal_sync_began: Moment,
    pub stages: Stages,
    pub tally: Tally,
}

impl Engine {
    pub fn new(
        layout: Layout,
        limits: Limits,
        epoch: Epoch,
        journal: Journal,
        job_sender: JobSender,
        now: Moment,
    ) -> Self {
        Self {
            limits,
            epoch,
            logs: Logs::default(),
            cache: Cache::new(limits.pool_bytes, limits.far_weight),
            journal,
            checkpointer: Checkpointer::new(limits, now),
            memory: Memory::new(limits, now),
            queries: Queries::new(&limits),
            scheduler: Scheduler::new(job_sender, limits, layout.tier().is_some()),
            disk: Disk::new(layout, &limits),
            stalled: VecDeque::new(),
            deferred: Vec::new(),
            flush_timers: BinaryHeap::new(),
            answers: Answers::new(),
            news: Vec::new(),
            done: Vec::new(),
            is_closing: false,
            journal_sync_began: now,
            stages: Stages::default(),
            tally: Tally::default(),
        }
    }

    pub fn open_log(&mut self, log: OpenLog, now: Moment) {
        let mut log = Log::new(log, self.epoch, self.memory.footprint(), now);
        self.cache.set_tail(log.id(), log.tail.end(), log.spec.segment_bytes);
        self.memory.add(&mut log);
        self.scheduler.adopt(&mut log);
        log.announce(&mut self.news);
        self.logs.insert(log);
    }

    /// Gives a log new settings, and any partitions that `spec` has after its own.
    pub fn alter_log(&mut self, spec: LogSpec, now: Moment) {
        let Some(log) = self.logs.mark_ready(spec.id) else { return };
        log.alter(spec);
        log.shrink();
        self.scheduler.reconsider(log, now);
        log.announce(&mut self.news);
    }

    /// Drops a log. Returns true once its files are no longer in use; call it again until then.
    pub fn drop_log(&mut self, id: LogId) -> bool {
        if let Some(mut log) = self.logs.remove(id) {
            log.stop(LogError::UnknownPartition, &mut self.cache, &mut self.answers);
            self.cache.forget(id);
            self.queries.on_moved(id);
            self.scheduler.forget(&mut log, &mut self.answers);
        }
        self.disk.release(id, |_| true) && !self.scheduler.works_on(id)
    }

    fn dispatch(&mut self, ticket: Ticket, log: LogId, partition: u32, request: Request, now: Now) {
        match request {
            Request::Append(_) | Request::Sync | Request::Trim(_) if self.is_closing => {
                self.answers.push((ticket, Err(LogError::Stopping)))
            }
            Request::Append(append) => {
                self.stalled.push_back(Arrival {
                    ticket,
                    log,
                    partition,
                    append,
                    is_too_large: false,
                    at: now.moment,
                });
                self.admit_appends(now);
            }
            Request::KeepTurn(header) => {
                self.stalled
                    .push_back(Arrival::too_large(ticket, log, partition, header, now.moment));
                self.admit_appends(now);
            }
            Request::Query(question) => {
                self.queries.ask(ticket, log, partition, question, now.moment)
            }
            Request::Barrier => self.answers.push((ticket, Ok(Answer::Passed))),
            Request::Unwatch => _ = self.serve(ticket, log, partition, request, now.moment),
            _ => {
                let answer = self.serve(ticket, log, partition, request, now.moment).transpose();
                self.answers.extend(answer.map(|answer| (ticket, answer)));
            }
        }
    }

    /// Does a request that needs only its log. `None` if the answer comes later.
    fn serve(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        request: Request,
        now: Moment,
    ) -> Result<Option<Answer>, LogError> {
        let (log, queues) = self.logs.get_mut(log).ok_or(LogError::UnknownPartition)?;
        let slot = log.slot(partition)?;
        match request {
            Request::Sync => {
                queues.push(Queue::Ready, log);
                log.sync(slot, ticket, &mut self.answers)?;
            }
            Request::Retain(retain_set) => {
                self.scheduler.retain(log, retain_set, now);
                return Ok(Some(Answer::Unneeded));
            }
            Request::Trim(before) => return self.scheduler.trim(ticket, log, partition, before),
            Request::Watch(offset) if log.has_news_for(ticket, slot, offset) => {
                return Ok(Some(Answer::Grown));
            }
            Request::Watch(_) => _ = log.partitions[slot].watchers.insert(ticket),
            Request::Unwatch => _ = log.partitions[slot].watchers.remove(&ticket),
            Request::Producers => {
                let Partition { producers, transactions, .. } = &log.partitions[slot];
                let described =
                    producers.0.iter().map(|(&id, it)| (id, it.clone(), transactions.first_of(id)));
                return Ok(Some(Answer::Producers(described.collect())));
            }
            Request::Append(_) | Request::KeepTurn(_) | Request::Query(_) | Request::Barrier => {
                unreachable!("it has a queue of its own")
            }
        }
        Ok(None)
    }

    /// Starts whatever can be started. Call it after requests and completions, and at the deadline.
    /// `other_bytes` is the memory that the rest of the shard holds.
    pub fn poll(&mut self, io: &mut dyn Io, now: Now, other_bytes: usize) {
        self.fire_flush_timers(now.moment);
        if !self.deferred.is_empty() {
            self.resume_deferred(now);
        }
        loop {
            self.memory.poll(&mut self.logs, &mut self.cache, now);
            self.admit_appends(now);
            if self.is_closing && self.stalled.is_empty() {
                self.checkpointer.close();
            }
            self.drive_logs(now.moment);
            self.gather_round(io, now.moment);
            let Self { logs, journal, disk, cache, .. } = self;
            self.checkpointer.poll(&mut Parts { logs, journal, disk, cache }, now);
            self.poll_maintenance(now);
            let journal_has_work = (self.journal.is_idle() && self.journal.is_releasing())
                || (self.journal_is_lost() && self.logs.queues.len(Queue::Journal) > 0);
            if self.logs.queues.len(Queue::Ready) == 0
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
            &mut self.tally,
        );
        self.disk.poll(io, now.moment);
        self.queries.count_reads(&mut self.stages);
        let other_bytes = other_bytes + self.scheduler.memory_bytes() + self.queries.memory_bytes();
        self.memory.balance(other_bytes, &mut self.cache);
    }

    fn poll_maintenance(&mut self, now: Now) {
        let Self { logs, disk, cache, checkpointer, memory, queries, answers, news, .. } = self;
        let parts = &mut maintenance::Parts {
            logs,
            disk,
            cache,
            checkpointer,
            memory,
            queries,
            answers,
            news,
        };
        self.scheduler.poll(parts, now);
    }

    fn drive_logs(&mut self, now: Moment) {
        while let Some((log, queues)) = self.logs.pop(Queue::Ready) {
            log.show(&mut self.news);
            if log.has_failed {
                continue;
            }
            match log.commit_path(self.limits.direct_bytes) {
                CommitPath::Wait => {}
                CommitPath::Journal => queues.push(Queue::Journal, log),
                CommitPath::Direct => {
                    self.tally.direct.sizes.record(log.commit_directly(&mut self.cache))
                }
            }
            log.timeline.observe(&log.commit, &mut self.stages, &mut self.tally.appends, now);
            log.segments.poll(&log.tail, &mut self.disk, now);
            log.count();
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
                log.segments.poll(&log.tail, &mut self.disk, now);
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
            if log.commit_path(self.limits.direct_bytes) != CommitPath::Journal {
                continue;
            }
            if is_lost {
                log.bypasses_journal = true;
                queues.push(Queue::Ready, log);
            } else if self.journal.add(log) {
                log.timeline.observe(&log.commit, &mut self.stages, &mut self.tally.appends, now);
            } else {
                queues.push_front(Queue::Journal, log);
                break;
            }
        }
        if self.journal.is_idle() {
            self.journal.dispatch(io, &mut self.tally.journal.sizes);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let flush = self.flush_timers.peek().map(|&Reverse((due, _))| due);
        earliest([
            flush,
            self.memory.is_shrinking.then(Moment::default),
            self.checkpointer.deadline(&self.logs),
            self.queries.deadline(),
            self.scheduler.deadline(),
            self.disk.deadline(),
        ])
    }

    pub fn answers(&mut self) -> impl Iterator<Item = (Ticket, Result<Answer, LogError>)> {
        self.answers.drain(..)
    }

    /// For the key index. After a poll, it has all that [`Self::summary`] shows.
    pub fn news(&mut self) -> impl Iterator<Item = News> {
        self.news.drain(..)
    }

    pub fn layout(&self) -> &Layout {
        self.disk.layout()
    }

    pub fn summary(&self, log: LogId) -> Option<LogSummary> {
        self.logs.get(log).map(Log::summary)
    }

    /// Closes a file whose blocks nobody will ask for again. Returns false while it is being read.
    pub fn release(&mut self, FileId { log, file }: FileId) -> bool {
        self.disk.release(log, |it| it == file)
    }

    /// Refuses new appends, and starts to move everything into synced segments.
    pub fn close(&mut self) {
        self.is_closing = true;
        self.scheduler.close(&mut self.answers);
    }

    pub fn is_closed(&self) -> bool {
        self.checkpointer.is_closed() && self.disk.is_idle()
    }

    /// Whether everything that was accepted is safe, once closed.
    pub fn is_healthy(&self) -> bool {
        !self.checkpointer.journal_is_pinned() && !self.journal.has_failed()
    }
}
