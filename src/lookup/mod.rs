//! The key index: it finds a topic's messages by key or header, newest first.
//!
//! It has three layers. The *service* is [`Lookup`], which moves each log's [`index`] through its
//! life, and [`find`], which runs a query over all of a topic's logs. The *file* layer writes
//! ([`unsealed`], [`compact`]) and reads ([`search`]) one file. Below it, [`storage`] fetches blocks,
//! from the disk or, after a [`transfer`], from the bucket.
//!
//! ```text
//! terms → unsealed → sealed → compacted → merged with its neighbours → stub → expired
//!         └── writing/ ──┘    └─────────────── compacted/ ──────────┘  uploaded/
//! ```
//!
//! What always holds:
//!
//! - A file says which offsets it *covers*, and has every term of those. It may have others too: a
//!   query compares each candidate's real key, and drops those that the log no longer has.
//! - Offsets that may have terms and that nothing covers are a *gap*, whether a crash, damage, a
//!   shortage of memory or a new setting left it. Gaps are [`backfill`]ed from the log. A query waits a
//!   little for that, and otherwise says that it is incomplete.
//! - So nothing here is needed for durability, and no append ever waits for the index.

mod backfill;
mod bucket_files;
mod candidates;
mod catalog;
mod client;
mod compact;
mod directories;
mod find;
mod index;
mod indexes;
mod jobs;
mod merge;
mod newest;
mod request;
mod routines;
mod search;
mod storage;
mod transfer;
mod unsealed;
mod work;

use std::collections::VecDeque;
use std::time::Duration;

use self::indexes::Indexes;
use self::jobs::Jobs;
use self::routines::{Done, Routines};
use self::work::Work;
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{Epoch, LogId, NodeId, ShardId, Ticket};
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::engine::Engine;
use crate::io::{Completion, Io};
use crate::job::JobSender;
use crate::replica::IndexEvent;

pub use self::client::{Ask, Reply};
pub use self::find::Find;
pub use self::request::{
    Answer, FindError, IndexSnapshot, Page, PagePart, Query, Request, Stretch, Target, Uncommitted,
};
pub use self::transfer::restore;
pub use self::unsealed::MAX_IDLE;

const MAX_FINDS: usize = 16;
/// One shard's part of the index.
pub struct Lookup {
    indexes: Indexes,
    /// For the messages that queries hold.
    pages: Budget,
    routines: Routines,
    jobs: Jobs,
    requests: Vec<(Ticket, LogId, Request)>,
    waiting_finds: VecDeque<(Ticket, Find)>,
    running_finds: usize,
    answers: Vec<(Ticket, Answer)>,
}

impl Lookup {
    pub fn new(
        shard: ShardId,
        epoch: Epoch,
        node: Option<NodeId>,
        limits: Limits,
        job_sender: JobSender,
    ) -> Self {
        Self {
            indexes: Indexes::new(epoch, node, limits),
            pages: Budget::new(limits.request_bytes),
            routines: Routines::new(),
            jobs: Jobs::new(shard, job_sender),
            requests: Vec::new(),
            waiting_finds: VecDeque::new(),
            running_finds: 0,
            answers: Vec::new(),
        }
    }

    /// Answers [`Answer::Found`].
    pub fn find(&mut self, ticket: Ticket, find: Find) {
        self.waiting_finds.push_back((ticket, find));
    }

    /// Answers [`Answer::IndexSnapshot`].
    pub fn submit(&mut self, ticket: Ticket, log: LogId, request: Request) {
        self.requests.push((ticket, log, request));
    }

    pub fn handle(&mut self, routine: usize, completion: Completion) {
        self.routines.handle(routine, completion);
    }

    /// Takes what a routine has asked for.
    pub fn reply(&mut self, routine: usize, reply: Reply) {
        self.routines.reply(routine, reply);
    }

    /// Each with the routine that waits for its reply.
    pub fn asks(&mut self) -> impl Iterator<Item = (usize, Ask)> {
        self.routines.asks()
    }

    pub fn answers(&mut self) -> impl Iterator<Item = (Ticket, Answer)> {
        self.answers.drain(..)
    }

    /// Call it after the engine's own poll, and poll that again if it returns true.
    pub fn poll(&mut self, engine: &mut Engine, io: &mut dyn Io, now: Moment) -> bool {
        for index_events in engine.index_events() {
            match index_events {
                IndexEvent::Batch(log, batch) => self.indexes.accept(log, batch, now),
                IndexEvent::Changed(log) => _ = self.indexes.ready.insert(log),
            }
        }
        for (ticket, log, request) in std::mem::take(&mut self.requests) {
            self.serve(ticket, log, request, engine, now);
        }
        self.indexes.on_time(now);
        let mut has_used_engine = false;
        loop {
            while let Some(done) =
                self.routines.next_done(io, now).or_else(|| self.jobs.next_report())
            {
                match done {
                    Done::Found(ticket, page) => {
                        self.running_finds -= 1;
                        self.answers.push((ticket, Answer::Found(page)));
                    }
                    Done::Job(work, outcome) => {
                        self.jobs.on_done(&mut self.indexes, work, outcome, engine, now)
                    }
                }
            }
            while let Some(log) = self.indexes.ready.pop_first() {
                self.review(log, engine, now);
            }
            if !(self.start_finds()
                | self.jobs.start_waiting(&mut self.indexes, &mut self.routines, engine, now))
            {
                return has_used_engine;
            }
            has_used_engine = true;
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            self.routines.deadline(),
            self.jobs.deadline(&self.indexes.queue),
            self.indexes.deadline(),
        ])
    }

    pub fn memory_bytes(&self) -> usize {
        self.indexes.memory_bytes() + self.pages.used_bytes() + self.jobs.memory_bytes()
    }

    pub fn budgets(&self) -> [(&'static str, Usage); 2] {
        [("key_index", self.indexes.memory.usage()), ("lookups", self.pages.usage())]
    }

    /// Returns true once the log's files are no longer in use; call it again until then.
    pub fn drop_log(&mut self, log: LogId) -> bool {
        let waiters = self.indexes.by_log.remove(&log).into_iter().flat_map(|index| index.waiters);
        self.answers.extend(waiters.map(|waiter| (waiter.ticket, Answer::IndexSnapshot(None))));
        self.jobs.cancel(&mut self.indexes.queue, |_, it| it == log);
        !self.jobs.works_on(log)
    }

    /// Seals the files that would take long to make again, and starts nothing else.
    pub fn close(&mut self) {
        self.indexes.is_closing = true;
        self.jobs.cancel(&mut self.indexes.queue, |work, _| work != Work::Write);
        for (&log, index) in &mut self.indexes.by_log {
            index.close_open_file();
            self.indexes.queue.push(Work::Write, log, index);
            self.indexes.ready.extend((!index.waiters.is_empty()).then_some(log));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.jobs.is_idle(&self.indexes.queue)
    }

    fn serve(
        &mut self,
        ticket: Ticket,
        log: LogId,
        request: Request,
        engine: &Engine,
        now: Moment,
    ) {
        let Some(summary) = engine.summary(log) else {
            return self.answers.push((ticket, Answer::IndexSnapshot(None)));
        };
        let index = self.indexes.by_log.entry(log).or_default();
        match request {
            Request::Query(query)
                if index.is_whole(&summary) && !self.indexes.ready.contains(&log) =>
            {
                return self.answers.push((ticket, index.view_for(query, &summary)));
            }
            Request::Query(query) => {
                self.indexes.timers.insert((now + query.timeout, log));
                index.wait(ticket, query, now);
            }
            Request::Discard(file) => {
                index.discard_damaged(log.file(file), &summary, engine.layout());
                self.answers.push((ticket, Answer::IndexSnapshot(None)));
            }
            Request::Seal => {
                index.close_open_file();
                self.indexes.queue.push(Work::Write, log, index);
                self.answers.push((ticket, Answer::IndexSnapshot(None)));
            }
        }
        self.indexes.ready.insert(log);
    }

    /// Answers the queries that wait for a log's index, and queues the work that it needs.
    fn review(&mut self, log: LogId, engine: &Engine, now: Moment) {
        let Some(summary) = engine.summary(log) else { return };
        let index = self.indexes.by_log.entry(log).or_default();
        let wanted = index.review(&summary, &self.indexes.limits, now);
        wanted
            .into_iter()
            .filter(|&work| {
                !self.indexes.is_closing && (work != Work::Transfer || engine.layout().may_upload())
            })
            .for_each(|work| self.indexes.queue.push(work, log, index));
        let now = if self.indexes.is_closing { now + Duration::MAX } else { now };
        self.answers.extend(index.release_waiters(&summary, now));
    }

    fn start_finds(&mut self) -> bool {
        let count = self.waiting_finds.len().min(MAX_FINDS - self.running_finds);
        for (ticket, find) in self.waiting_finds.drain(..count) {
            let (permit, limits) = (self.pages.permit(), self.indexes.limits);
            self.routines.start(async move |client| {
                let page = match &find.query.target {
                    Target::Newest(stretches) => {
                        newest::run(client, &find, stretches, permit, &limits).await
                    }
                    _ => find::run(client, find, permit, &limits).await,
                };
                Done::Found(ticket, Box::new(page))
            });
        }
        self.running_finds += count;
        count > 0
    }
}
