//! The routines' way to the shards, the maintenance worker and the clock.
//!
//! A task is ordered when it is asked for, not when its future is first polled. So tasks reach a log in
//! the order of the calls here.

use std::cell::{Ref, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::base::ids::{LogId, Route};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::io::{Reactor, Requests};
use crate::job::{Files, JobSender, Lane};
use crate::mail::{Outcome, Task, Turn};
use crate::meta::{Catalog, Command, MetaError, Summary, Update};
use crate::partition::LogError;
use crate::replica::{Answer, Backlog, Isolation, Question, Records, Request};
use crate::storage::Failure;

pub struct Hub {
    job_sender: JobSender,
    catalog: RefCell<Catalog>,
    reactor: Reactor,
    tasks: Requests<Task, Outcome>,
}

impl Hub {
    pub fn new(job_sender: JobSender, catalog: Catalog, reactor: Reactor) -> Self {
        Self { job_sender, catalog: catalog.into(), reactor, tasks: Requests::default() }
    }

    pub fn learn(&self, update: &Update) {
        self.catalog.borrow_mut().apply(update);
    }

    pub fn send(&self, turn: &mut Turn) {
        self.tasks.drain(|key, task| turn.order(key, task));
    }

    pub fn on_outcome(&self, key: usize, outcome: Outcome) {
        self.tasks.reply(key, outcome);
    }

    pub fn catalog(&self) -> Ref<'_, Catalog> {
        self.catalog.borrow()
    }

    pub fn now(&self) -> Moment {
        self.reactor.now()
    }

    pub fn ask(&self, task: Task) -> impl Future<Output = Outcome> + use<> {
        self.tasks.send(task)
    }

    pub fn ask_log(
        &self,
        route: Route,
        request: Request,
    ) -> impl Future<Output = Result<Answer, LogError>> + use<> {
        let outcome = self.ask(Task::Log(route, request));
        async {
            let Outcome::Log(answer) = outcome.await else { unreachable!("a log was asked") };
            answer
        }
    }

    pub async fn ask_meta(&self, command: Command) -> Result<Summary, MetaError> {
        let Outcome::Meta(summary) = self.ask(Task::Meta(command)).await else {
            unreachable!("the controller was asked")
        };
        summary
    }

    pub async fn probe(
        &self,
        route: Route,
        offset: u64,
        isolation: Isolation,
    ) -> Result<Backlog, LogError> {
        let probe = Request::Query(Question::Probe(Offset(offset as i64), isolation));
        let Answer::Backlog(backlog) = self.ask_log(route, probe).await? else {
            unreachable!("a probe gives a backlog")
        };
        Ok(backlog)
    }

    /// Whole batches up to the limit, from the first that ends after `offset`; none at the end.
    pub async fn read(
        &self,
        route: Route,
        offset: u64,
        limit_bytes: usize,
        isolation: Isolation,
    ) -> Result<Option<Records>, LogError> {
        loop {
            let read = Question::Read { offset: Offset(offset as i64), limit_bytes, isolation };
            match self.ask_log(route, Request::Query(read)).await? {
                Answer::Records(records) if records.bytes > 0 => return Ok(Some(records)),
                _ if self.probe(route, offset, isolation).await?.bytes == 0 => return Ok(None),
                // Memory was short.
                _ => self.sleep(Duration::from_millis(1)).await,
            }
        }
    }

    /// Has the maintenance worker run `job` on a log's files.
    pub async fn on_files<T: Send + 'static>(
        &self,
        log: LogId,
        job: impl AsyncFnOnce(&Files) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let lease = Arc::new(());
        let job_handle =
            self.job_sender.order(Lane::LiveSets, log, Arc::downgrade(&lease), async |files, _| {
                job(files).await
            });
        job_handle.wait().await
    }

    /// Returns whether `event` has come before `deadline`.
    pub async fn wait(&self, event: impl Future<Output = ()>, deadline: Moment) -> bool {
        matches!(
            select(pin!(event), pin!(self.reactor.sleep_until(deadline))).await,
            Either::Left(_)
        )
    }

    pub async fn sleep(&self, duration: Duration) {
        self.reactor.sleep(duration).await;
    }
}
