//! The index's routines on a shard: each is `async`, and waits for one thing at a time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use slab::Slab;

use super::index::{Request, Sight, Work};
use super::jobs::Outcome;
use super::{FindError, Page};
use crate::base::ids::{Home, Route, Ticket};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::io::{Completion, Io, Port, Routine, Token};
use crate::job::Files;
use crate::partition::LogError;
use crate::replica::{self, Answer, Isolation, Question, Records};
use crate::storage::Failure;

/// A question for a log, or for its index, on whichever shard.
pub enum Ask {
    Log(Route, replica::Request),
    Index(Home, Request),
}

pub enum Reply {
    Log(Result<Answer, LogError>),
    Index(Option<Box<Sight>>),
}

pub enum Done {
    Found(Ticket, Box<Result<Page, FindError>>),
    Job(Work, Result<Outcome, Failure>),
}

#[derive(Default)]
struct Exchange {
    ask: Cell<Option<Ask>>,
    reply: RefCell<Option<Reply>>,
    done: Cell<Option<Done>>,
}

/// A routine's way to the disk, the clock and the shards.
pub struct Line {
    pub port: Port,
    exchange: Rc<Exchange>,
}

impl Line {
    pub async fn ask_log(&self, route: Route, question: Question) -> Result<Answer, LogError> {
        match self.ask(Ask::Log(route, replica::Request::Query(question))).await {
            Reply::Log(answer) => answer,
            Reply::Index(_) => unreachable!("a log was asked"),
        }
    }

    /// Waits until the log shows every record that it has acknowledged so far.
    pub async fn await_acknowledged(&self, home: Home) {
        self.ask(Ask::Log(home.route(0), replica::Request::Barrier)).await;
    }

    pub async fn ask_index(&self, home: Home, request: Request) -> Option<Box<Sight>> {
        match self.ask(Ask::Index(home, request)).await {
            Reply::Index(sight) => sight,
            Reply::Log(_) => unreachable!("an index was asked"),
        }
    }

    /// Whole batches up to the limit, from the first that ends after `offset`; none at the end.
    pub async fn read(
        &self,
        route: Route,
        offset: Offset,
        limit_bytes: usize,
    ) -> Result<Vec<u8>, LogError> {
        let records = self.records(route, offset, limit_bytes, Isolation::Uncommitted).await?;
        Ok(Vec::from_iter(records.iter().flat_map(|it| &it.slices).map(|slice| &**slice)).concat())
    }

    /// Whether a consumer of committed records gets the one at `offset`.
    pub async fn is_committed(&self, route: Route, offset: Offset) -> Result<bool, LogError> {
        Ok(self
            .records(route, offset, 0, Isolation::Committed)
            .await?
            .is_some_and(|it| it.aborted.is_empty()))
    }

    async fn records(
        &self,
        route: Route,
        offset: Offset,
        limit_bytes: usize,
        isolation: Isolation,
    ) -> Result<Option<Records>, LogError> {
        loop {
            if let Answer::Records(records) =
                self.ask_log(route, Question::Read { offset, limit_bytes, isolation }).await?
                && records.bytes > 0
            {
                return Ok(Some(records));
            }
            // It may only have been short of memory.
            if let Answer::Backlog(backlog) =
                self.ask_log(route, Question::Probe(offset, isolation)).await?
                && backlog.bytes == 0
            {
                return Ok(None);
            }
            self.pause().await;
        }
    }

    /// Lets the shard finish its turn, which cached data alone would never make it do.
    pub async fn pause(&self) {
        self.sleep(Duration::from_nanos(1)).await;
    }

    pub async fn sleep(&self, duration: Duration) {
        self.port.sleep_until(self.port.now() + duration).await;
    }

    async fn ask(&self, ask: Ask) -> Reply {
        self.exchange.ask.set(Some(ask));
        poll_fn(|_| self.exchange.reply.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

#[derive(Default)]
pub struct Routines {
    routines: Slab<(Routine, Rc<Exchange>)>,
    ready: VecDeque<usize>,
    sleeping: BTreeSet<(Moment, usize)>,
    pub asks: Vec<(usize, Ask)>,
}

impl Routines {
    pub fn start(&mut self, routine: impl AsyncFnOnce(Line) -> Done + 'static) {
        let exchange = Rc::new(Exchange::default());
        let own = Rc::clone(&exchange);
        let routine = Routine::new(async move |port| {
            own.done.set(Some(routine(Line { port, exchange: Rc::clone(&own) }).await))
        });
        self.ready.push_back(self.routines.insert((routine, exchange)));
    }

    /// Starts a job on the files that `open` gives it.
    pub fn start_job(
        &mut self,
        work: Work,
        open: impl FnOnce(Port) -> Files + 'static,
        job: impl AsyncFnOnce(&Files) -> Result<Outcome, Failure> + 'static,
    ) {
        self.start(async move |line| {
            let files = open(line.port);
            let outcome = job(&files).await;
            files.close(|_| true).await;
            Done::Job(work, outcome)
        });
    }

    pub fn handle(&mut self, key: usize, completion: Completion) {
        self.routines[key].0.handle(completion);
        self.ready.push_back(key);
    }

    pub fn reply(&mut self, key: usize, reply: Reply) {
        self.routines[key].1.reply.replace(Some(reply));
        self.ready.push_back(key);
    }

    /// Runs those that can go on, until one ends. `now` is when the shard's turn began.
    pub fn next_done(&mut self, io: &mut dyn Io, now: Moment) -> Option<Done> {
        while self.deadline().is_some_and(|due| due <= now) {
            self.ready.extend(self.sleeping.pop_first().map(|(_, key)| key));
        }
        while let Some(key) = self.ready.pop_front() {
            let (routine, exchange) = &mut self.routines[key];
            if routine.poll(Token::Routine(key), io) {
                return self.routines.remove(key).1.done.take();
            }
            self.asks.extend(exchange.ask.take().map(|ask| (key, ask)));
            self.sleeping.extend(routine.deadline().map(|due| (due, key)));
        }
        None
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.sleeping.first().map(|&(due, _)| due)
    }
}
