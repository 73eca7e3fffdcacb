//! The routines' way to the shards, the maintenance worker and the clock.
//!
//! A task is ordered when it is asked for, not when its future is first polled. So tasks reach a log in
//! the order of the calls here.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, pending, select};
use slab::Slab;
use tokio::sync::{Notify, oneshot};

use crate::base::ids::{LogId, Route};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::job::{Files, JobSender, Lane};
use crate::mail::{Outcome, Task, Turn};
use crate::meta::{Catalog, Command, MetaError, Summary, Update};
use crate::partition::LogError;
use crate::replica::{Answer, Backlog, Isolation, Question, Records, Request};
use crate::storage::Failure;

pub struct Hub {
    job_sender: JobSender,
    catalog: RefCell<Catalog>,
    now: Cell<Moment>,
    unsent: RefCell<Vec<(usize, Task)>>,
    waiting: RefCell<Slab<oneshot::Sender<Outcome>>>,
    /// Each has a number, to tell apart those of one moment.
    alarms: RefCell<BTreeMap<(Moment, u64), oneshot::Sender<()>>>,
    alarm_count: Cell<u64>,
    turns: Notify,
}

impl Hub {
    pub fn new(job_sender: JobSender, catalog: Catalog) -> Self {
        Self {
            job_sender,
            catalog: catalog.into(),
            now: Cell::default(),
            unsent: RefCell::default(),
            waiting: RefCell::default(),
            alarms: RefCell::default(),
            alarm_count: Cell::new(0),
            turns: Notify::new(),
        }
    }

    pub fn begin_turn(&self, now: Moment) {
        self.now.set(now);
        self.turns.notify_waiters();
        let alarms = &mut *self.alarms.borrow_mut();
        while let Some(alarm) = alarms.first_entry().filter(|it| it.key().0 <= now) {
            _ = alarm.remove().send(());
        }
    }

    pub fn learn(&self, update: &Update) {
        self.catalog.borrow_mut().apply(update);
    }

    pub fn send(&self, turn: &mut Turn) {
        self.unsent.borrow_mut().drain(..).for_each(|(key, task)| turn.order(key, task));
    }

    pub fn on_outcome(&self, key: usize, outcome: Outcome) {
        _ = self.waiting.borrow_mut().remove(key).send(outcome);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.alarms.borrow().first_key_value().map(|(&(due, _), _)| due)
    }

    pub fn catalog(&self) -> Ref<'_, Catalog> {
        self.catalog.borrow()
    }

    pub fn now(&self) -> Moment {
        self.now.get()
    }

    pub fn ask(&self, task: Task) -> impl Future<Output = Outcome> + use<> {
        let (reply, outcome) = oneshot::channel();
        self.unsent.borrow_mut().push((self.waiting.borrow_mut().insert(reply), task));
        async { outcome.await.expect("the hub outlives its routines") }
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
        loop {
            self.turns.notified().await;
            if let Some(outcome) = job_handle.outcome() {
                return outcome;
            }
        }
    }

    /// Returns whether `event` has come before `deadline`.
    pub async fn wait(&self, event: impl Future<Output = ()>, deadline: Moment) -> bool {
        self.alarm_count.update(|count| count + 1);
        let alarm = Alarm { hub: self, key: (deadline, self.alarm_count.get()) };
        let (ring, rung) = oneshot::channel();
        self.alarms.borrow_mut().insert(alarm.key, ring);
        matches!(select(pin!(event), rung).await, Either::Left(_))
    }

    pub async fn sleep(&self, duration: Duration) {
        self.wait(pending(), self.now() + duration).await;
    }
}

/// Takes an alarm back when nobody waits for it any more.
struct Alarm<'a> {
    hub: &'a Hub,
    key: (Moment, u64),
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.hub.alarms.borrow_mut().remove(&self.key);
    }
}
