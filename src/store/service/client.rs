//! The routines' access to the shards, the maintenance worker and the clock.
//!
//! A task is sent when it is asked for, not when its future is first polled. So tasks reach a log in
//! the order of the calls here.

use std::cell::{Ref, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::base::ids::{LogId, Route};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::base::typed::{Typed, Unpack};
use crate::io::{Reactor, Requests};
use crate::job::{Files, JobSender, Lane};
use crate::mail::{Outcome, Task, Turn, TypedTask};
use crate::meta::{Catalog, Command, MetaError, Summary, Update};
use crate::partition::LogError;
use crate::replica::{Answer, Backlog, Isolation, Records, Request};
use crate::storage::Failure;

pub struct ShardClient {
    job_sender: JobSender,
    catalog: RefCell<Catalog>,
    reactor: Reactor,
    tasks: Requests<Task, Outcome>,
}

impl ShardClient {
    pub fn new(job_sender: JobSender, catalog: Catalog, reactor: Reactor) -> Self {
        Self { job_sender, catalog: catalog.into(), reactor, tasks: Requests::default() }
    }

    pub fn apply_update(&self, update: &Update) {
        self.catalog.borrow_mut().apply(update);
    }

    pub fn send(&self, turn: &mut Turn) {
        self.tasks.drain(|key, task| turn.ask_for_service(key, task));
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

    pub fn ask<T: Unpack<Outcome>>(&self, task: TypedTask<T>) -> impl Future<Output = T> + use<T> {
        let (task, expected) = task.split();
        let outcome = self.tasks.send(task);
        async { expected.unpack(outcome.await) }
    }

    pub fn ask_log<T: Unpack<Answer>>(
        &self,
        route: Route,
        request: Typed<Request, T>,
    ) -> impl Future<Output = Result<T, LogError>> + use<T> {
        self.ask(Task::log(route, request))
    }

    pub async fn ask_meta(&self, command: Command) -> Result<Summary, MetaError> {
        self.ask(Task::meta(command)).await
    }

    pub async fn probe(
        &self,
        route: Route,
        offset: u64,
        isolation: Isolation,
    ) -> Result<Backlog, LogError> {
        self.ask_log(route, Request::probe(Offset(offset as i64), isolation)).await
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
            let read = Request::read(Offset(offset as i64), limit_bytes, isolation);
            match self.ask_log(route, read).await? {
                records if records.bytes > 0 => return Ok(Some(records)),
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
        let job_handle = self.job_sender.submit(
            Lane::LiveSets,
            log,
            Arc::downgrade(&lease),
            async |files, _| job(files).await,
        );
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
