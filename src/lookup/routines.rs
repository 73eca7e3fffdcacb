//! The index's `async` routines on a shard, and their requests to logs and to other indexes.

use std::rc::Rc;
use std::time::Duration;

use super::index::{Request, Sight, Work};
use super::jobs::Outcome;
use super::{FindError, Page};
use crate::base::ids::{Home, Route, Ticket};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::io::{Completion, Executor, Io, Reactor, Requests};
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

/// A routine's access to the logs and indexes of all shards, and to the clock.
pub struct Line {
    reactor: Reactor,
    to_logs: Requests<(Route, replica::Request), Result<Answer, LogError>>,
    to_indexes: Requests<(Home, Request), Option<Box<Sight>>>,
}

impl Line {
    pub fn now(&self) -> Moment {
        self.reactor.now()
    }

    pub async fn ask_log(&self, route: Route, question: Question) -> Result<Answer, LogError> {
        self.to_logs.send((route, replica::Request::Query(question))).await
    }

    /// Waits until the log shows every record that it has acknowledged so far.
    pub async fn await_acknowledged(&self, home: Home) {
        _ = self.to_logs.send((home.route(0), replica::Request::Barrier)).await;
    }

    pub async fn ask_index(&self, home: Home, request: Request) -> Option<Box<Sight>> {
        self.to_indexes.send((home, request)).await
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
        self.reactor.sleep(duration).await;
    }
}

pub struct Routines {
    executor: Executor<Done>,
    line: Rc<Line>,
    asks: Vec<(usize, Ask)>,
}

impl Routines {
    pub fn new() -> Self {
        let executor = Executor::default();
        let line = Rc::new(Line {
            reactor: executor.reactor().clone(),
            to_logs: Requests::default(),
            to_indexes: Requests::default(),
        });
        Self { executor, line, asks: Vec::new() }
    }

    pub fn start(&mut self, routine: impl AsyncFnOnce(&Line) -> Done + 'static) {
        let line = Rc::clone(&self.line);
        self.executor.spawn(Box::pin(async move { routine(&line).await }));
    }

    /// Starts a job on the files that `open` gives it.
    pub fn start_job(
        &mut self,
        work: Work,
        open: impl FnOnce(Reactor) -> Files + 'static,
        job: impl AsyncFnOnce(&Files) -> Result<Outcome, Failure> + 'static,
    ) {
        self.start(async move |line| {
            let files = open(line.reactor.clone());
            let outcome = job(&files).await;
            files.close(|_| true).await;
            Done::Job(work, outcome)
        });
    }

    pub fn handle(&mut self, key: usize, completion: Completion) {
        self.executor.handle(key, completion);
    }

    /// The requests since the last call, each with the key for its reply.
    pub fn asks(&mut self) -> impl Iterator<Item = (usize, Ask)> {
        let Line { to_logs, to_indexes, .. } = &*self.line;
        to_logs.drain(|key, (route, request)| self.asks.push((key, Ask::Log(route, request))));
        to_indexes.drain(|key, (home, request)| self.asks.push((key, Ask::Index(home, request))));
        self.asks.drain(..)
    }

    pub fn reply(&mut self, key: usize, reply: Reply) {
        match reply {
            Reply::Log(answer) => self.line.to_logs.reply(key, answer),
            Reply::Index(sight) => self.line.to_indexes.reply(key, sight),
        }
    }

    /// Runs the routines that can go on, until one ends. `now` is when the shard's turn began.
    pub fn next_done(&mut self, io: &mut dyn Io, now: Moment) -> Option<Done> {
        self.executor.set_time(now);
        let done = self.executor.next_output();
        self.executor.submit(io);
        done
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.executor.deadline()
    }
}
