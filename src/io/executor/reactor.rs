//! A routine's access to its executor's driver and clock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::requests::Requests;
use crate::base::time::Moment;
use crate::io::{Completion, DiskError, Io, Op, Operation, Script, Token};

/// Clones stand for the same executor.
#[derive(Clone, Default)]
pub struct Reactor(Rc<State>);

#[derive(Default)]
struct State {
    now: Cell<Moment>,
    operations: Requests<Op, Completion>,
    sleepers: RefCell<BTreeMap<TimerKey, Waker>>,
    timer_count: Cell<u64>,
}

/// When a timer is due, and a number that orders the timers of one moment.
type TimerKey = (Moment, u64);

impl Reactor {
    /// When the executor's present turn began.
    pub fn now(&self) -> Moment {
        self.0.now.get()
    }

    /// Performs an operation that has been built from an `O`. It is queued at once, so several
    /// can be started before any is awaited.
    pub fn perform<O: Operation>(
        &self,
        op: Op,
    ) -> impl Future<Output = io::Result<O::Output>> + use<O> {
        let completion = self.0.operations.send(op);
        async { completion.await.into_result::<O>() }
    }

    pub async fn run(&self, mut script: Script) -> Result<(), DiskError> {
        while let Some(op) = script.next_op() {
            script.handle(self.0.operations.send(op).await);
        }
        script.finish()
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    pub async fn sleep_until(&self, due: Moment) {
        let state = &*self.0;
        let timer = Timer { state, key: (due, state.timer_count.get()) };
        state.timer_count.update(|count| count + 1);
        poll_fn(|context| {
            if due <= self.now() {
                return Poll::Ready(());
            }
            state.sleepers.borrow_mut().insert(timer.key, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub(super) fn set_time(&self, now: Moment) {
        self.0.now.set(now);
        let sleepers = &mut *self.0.sleepers.borrow_mut();
        while let Some(sleeper) = sleepers.first_entry().filter(|it| it.key().0 <= now) {
            sleeper.remove().wake();
        }
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.0.sleepers.borrow().first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn submit(&self, io: &mut dyn Io) {
        self.0.operations.drain(|key, op| io.submit(Token::Routine(key), op));
    }

    pub(super) fn complete(&self, key: usize, completion: Completion) {
        self.0.operations.reply(key, completion);
    }
}

/// Removes a sleep's deadline when the sleep is dropped early.
struct Timer<'a> {
    state: &'a State,
    key: TimerKey,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.state.sleepers.borrow_mut().remove(&self.key);
    }
}
