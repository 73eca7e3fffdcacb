//! The index's `async` routines on a shard: its queries, and the jobs that are too short for the
//! maintenance worker.

use std::rc::Rc;

use super::client::{Ask, Reply, ShardClient};
use super::work::{Outcome, Work};
use super::{FindError, Page};
use crate::base::ids::Ticket;
use crate::base::time::Moment;
use crate::io::{Completion, Executor, Io, Reactor};
use crate::job::Files;
use crate::storage::Failure;

pub enum Done {
    Found(Ticket, Box<Result<Page, FindError>>),
    Job(Work, Result<Outcome, Failure>),
}

pub struct Routines {
    executor: Executor<Done>,
    client: Rc<ShardClient>,
    asks: Vec<(usize, Ask)>,
}

impl Routines {
    pub fn new() -> Self {
        let executor = Executor::default();
        let client = Rc::new(ShardClient::new(executor.reactor().clone()));
        Self { executor, client, asks: Vec::new() }
    }

    pub fn start(&mut self, routine: impl AsyncFnOnce(&ShardClient) -> Done + 'static) {
        let client = Rc::clone(&self.client);
        self.executor.spawn(Box::pin(async move { routine(&client).await }));
    }

    /// Starts a job on the files that `open` gives it.
    pub fn start_job(
        &mut self,
        work: Work,
        open: impl FnOnce(Reactor) -> Files + 'static,
        job: impl AsyncFnOnce(&Files) -> Result<Outcome, Failure> + 'static,
    ) {
        let reactor = self.executor.reactor().clone();
        self.start(async move |_| {
            let files = open(reactor);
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
        self.client.take_requests(&mut self.asks);
        self.asks.drain(..)
    }

    pub fn reply(&mut self, key: usize, reply: Reply) {
        self.client.reply(key, reply);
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
