//! The key index: it finds a topic's messages by key or header, newest first.
//!
//! It has three layers. The *service* is [`Lookup`], which moves each log's [`index`] through its
//! life, and [`find`], which runs a query over all of a topic's logs. The *file* layer writes
//! ([`draft`], [`compact`]) and reads ([`search`]) one file. Below it, [`storage`] fetches blocks,
//! from the disk or, after a [`transfer`], from the bucket.
//!
//! ```text
//! terms → unsealed → sealed → compacted → merged with its neighbours → sketched → expired
//!         └── writing/ ──┘    └─────────────── compacted/ ──────────┘  uploaded/
//! ```
//!
//! What always holds:
//!
//! - A file says which offsets it *covers*, and has every term of those. It may have others too: a
//!   query compares each candidate's real key, and drops those that the log no longer has.
//! - Offsets that may have terms and that nothing covers are a *gap*, whether a crash, damage, a
//!   shortage of memory or a new setting left it. Gaps are [`mend`]ed from the log. A query waits a
//!   little for that, and otherwise says that it is incomplete.
//! - So nothing here is needed for durability, and no append ever waits for the index.

mod best;
mod catalog;
mod compact;
mod draft;
mod find;
mod index;
mod jobs;
mod mend;
mod request;
mod routines;
mod search;
mod shelves;
mod storage;
mod transfer;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use self::draft::MAX_IDLE;
pub use self::find::Find;
use self::index::{Index, Work};
pub use self::index::{Request, Sight};
use self::jobs::Jobs;
pub use self::request::{FindError, Page, Query, Target};
pub use self::routines::{Ask, Reply};
use self::routines::{Done, Routines};
pub use self::transfer::restore;
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{Epoch, LogId, Serial, ShardId, Ticket};
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::engine::Engine;
use crate::io::{Completion, Io};
use crate::job::JobSender;
use crate::replica::{Indexable, News};

const MAX_FINDS: usize = 16;
/// How often it looks for unsealed files that have become old.
const SWEEP: Duration = Duration::from_secs(2);
/// The least time between two looks at what every log holds in memory.
const RELIEF: Duration = Duration::from_millis(10);
/// A log's index, apart from its files.
const INDEX_BYTES: usize = size_of::<Index>() + 64;

pub enum Answer {
    Sight(Option<Box<Sight>>),
    Found(Box<Result<Page, FindError>>),
}

/// One shard's part of the index.
pub struct Lookup {
    shard: ShardId,
    limits: Limits,
    /// Only those of logs that have had a term, or have been asked about.
    indexes: FxHashMap<LogId, Box<Index>>,
    next_serial: Serial,
    /// For unsealed files.
    drafts: Budget,
    /// For the messages that queries hold.
    pages: Budget,
    routines: Routines,
    jobs: Jobs,
    /// Indexes that are to be reviewed, now and later.
    ready: BTreeSet<LogId>,
    timers: BTreeSet<(Moment, LogId)>,
    sweep_at: Option<Moment>,
    relieved: Moment,
    requests: Vec<(Ticket, LogId, Request)>,
    waiting_finds: VecDeque<(Ticket, Find)>,
    running_finds: usize,
    answers: Vec<(Ticket, Answer)>,
    is_closing: bool,
}

impl Lookup {
    pub fn new(shard: ShardId, epoch: Epoch, limits: Limits, job_sender: JobSender) -> Self {
        Self {
            shard,
            limits,
            indexes: FxHashMap::default(),
            next_serial: Serial { epoch, number: 0 },
            drafts: Budget::new(limits.key_bytes),
            pages: Budget::new(limits.request_bytes),
            routines: Routines::new(),
            jobs: Jobs::new(job_sender),
            ready: BTreeSet::new(),
            timers: BTreeSet::new(),
            sweep_at: None,
            relieved: Moment::default(),
            requests: Vec::new(),
            waiting_finds: VecDeque::new(),
            running_finds: 0,
            answers: Vec::new(),
            is_closing: false,
        }
    }

    /// Answers [`Answer::Found`].
    pub fn find(&mut self, ticket: Ticket, find: Find) {
        self.waiting_finds.push_back((ticket, find));
    }

    /// Answers [`Answer::Sight`].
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
        for news in engine.news() {
            match news {
                News::Batch(log, batch) => self.accept(log, batch, now),
                News::Changed(log) => _ = self.ready.insert(log),
            }
        }
        for (ticket, log, request) in std::mem::take(&mut self.requests) {
            self.serve(ticket, log, request, engine, now);
        }
        while self.timers.first().is_some_and(|&(due, _)| due <= now) {
            self.ready.extend(self.timers.pop_first().map(|(_, log)| log));
        }
        self.close_drafts(now);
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
                    Done::Job(work, outcome) => self.on_job_done(work, outcome, engine, now),
                }
            }
            while let Some(log) = self.ready.pop_first() {
                self.review(log, engine, now);
            }
            if !(self.start_finds() | self.start_jobs(engine, now)) {
                return has_used_engine;
            }
            has_used_engine = true;
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            self.routines.deadline(),
            self.jobs.deadline(),
            self.timers.first().map(|&(due, _)| due),
            self.sweep_at,
        ])
    }

    pub fn memory_bytes(&self) -> usize {
        let held = self.drafts.used_bytes() + self.pages.used_bytes();
        held + self.jobs.memory_bytes() + self.indexes.len() * INDEX_BYTES
    }

    pub fn budgets(&self) -> [(&'static str, Usage); 2] {
        [("key_index", self.drafts.usage()), ("lookups", self.pages.usage())]
    }

    /// Returns true once the log's files are no longer in use; call it again until then.
    pub fn drop_log(&mut self, log: LogId) -> bool {
        let waiters = self.indexes.remove(&log).into_iter().flat_map(|index| index.waiters);
        self.answers.extend(waiters.map(|waiter| (waiter.ticket, Answer::Sight(None))));
        self.jobs.call_off(|_, it| it == log);
        !self.jobs.works_on(log)
    }

    /// Seals the files that would take long to make again, and starts nothing else.
    pub fn close(&mut self) {
        self.is_closing = true;
        self.jobs.call_off(|work, _| work != Work::Write);
        for (&log, index) in &mut self.indexes {
            index.close_draft();
            self.jobs.queue(Work::Write, log, index);
            self.ready.extend((!index.waiters.is_empty()).then_some(log));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.jobs.is_idle()
    }

    fn accept(&mut self, log: LogId, batch: Indexable, now: Moment) {
        let index = self.indexes.entry(log).or_default();
        if batch.terms.is_none() || self.drafts.is_spent() {
            index.is_mending = true;
            self.ready.insert(log);
        } else if !self.is_closing {
            self.add(log, batch, now);
        }
    }

    fn add(&mut self, log: LogId, batch: Indexable, now: Moment) {
        let index = self.indexes.entry(log).or_default();
        let draft = index.add(batch, &self.limits, now, || {
            (take_serial(&mut self.next_serial), self.drafts.permit())
        });
        if draft.is_worth_sealing() {
            self.sweep_at.get_or_insert(now + SWEEP);
        }
        if index.drafts[0].wants_write(&self.limits) {
            self.jobs.queue(Work::Write, log, index);
        }
        if index.has_forgotten_much() {
            self.ready.insert(log);
        }
    }

    /// Closes the unsealed files that are old and, when memory is short, the largest.
    fn close_drafts(&mut self, now: Moment) {
        let is_short =
            self.drafts.free_bytes() < self.limits.key_bytes / 4 && self.relieved + RELIEF <= now;
        if !is_short && self.sweep_at.is_none_or(|due| due > now) {
            return;
        }
        (self.relieved, self.sweep_at) = (now, None);
        let indexes = self.indexes.iter_mut();
        let mut open: Vec<_> = indexes
            .filter_map(|(&log, it)| Some((it.open_draft()?.memory_bytes(), log, it)))
            .collect();
        open.sort_unstable_by_key(|&(bytes, log, _)| (bytes, log));
        let mut kept_bytes = 0;
        for (bytes, log, index) in open {
            kept_bytes += bytes;
            let draft = index.open_draft().expect("it has one");
            let is_excess = is_short && kept_bytes > self.limits.key_bytes / 2;
            // What is being mended must not be forgotten again before it is whole.
            if draft.is_old(now) || (is_excess && (draft.is_worth_sealing() || !index.is_mending)) {
                index.close_draft();
                self.jobs.queue(Work::Write, log, index);
                self.ready.extend(index.has_forgotten_much().then_some(log));
            } else if draft.is_worth_sealing() {
                self.sweep_at = Some(now + SWEEP);
            }
        }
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
            return self.answers.push((ticket, Answer::Sight(None)));
        };
        let index = self.indexes.entry(log).or_default();
        match request {
            Request::Look(look) if index.is_whole(&summary) && !self.ready.contains(&log) => {
                return self.answers.push((ticket, index.show(look, &summary)));
            }
            Request::Look(look) => {
                self.timers.insert((now + look.patience, log));
                index.wait(ticket, look, now);
            }
            Request::Condemn(file) => {
                index.condemn(log.file(file), &summary, engine.layout());
                self.answers.push((ticket, Answer::Sight(None)));
            }
            Request::Seal => {
                index.close_draft();
                self.jobs.queue(Work::Write, log, index);
                self.answers.push((ticket, Answer::Sight(None)));
            }
        }
        self.ready.insert(log);
    }

    /// Answers those who wait for a log's index, and queues the work that it needs.
    fn review(&mut self, log: LogId, engine: &Engine, now: Moment) {
        let Some(summary) = engine.summary(log) else { return };
        let index = self.indexes.entry(log).or_default();
        let wanted = index.review(&summary, &self.limits, now);
        wanted
            .into_iter()
            .filter(|&work| {
                !self.is_closing && (work != Work::Transfer || engine.layout().tier().is_some())
            })
            .for_each(|work| self.jobs.queue(work, log, index));
        let now = if self.is_closing { now + Duration::MAX } else { now };
        self.answers.extend(index.release_waiters(&summary, now));
    }

    fn start_finds(&mut self) -> bool {
        let count = self.waiting_finds.len().min(MAX_FINDS - self.running_finds);
        for (ticket, find) in self.waiting_finds.drain(..count) {
            let (permit, limits) = (self.pages.permit(), self.limits);
            self.routines.start(async move |line| {
                Done::Found(ticket, Box::new(find::run(line, find, permit, &limits).await))
            });
        }
        self.running_finds += count;
        count > 0
    }
}

fn take_serial(next: &mut Serial) -> Serial {
    std::mem::replace(next, Serial { number: next.number + 1, ..*next })
}
