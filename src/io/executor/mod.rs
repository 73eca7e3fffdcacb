//! The executor of `async` routines: the maintenance worker's jobs, the key index's queries and
//! writes, the embedded store's calls, and the start's requests to the bucket.
//!
//! A long sequence of operations reads better as a routine than as a state machine. The executor
//! keeps routines as deterministic as state machines:
//!
//! - It has no thread and no clock. Routines move only within [`Executor::next_output`], and see
//!   only the time that [`Executor::set_time`] has given.
//! - It polls only routines that have been woken, in the order in which they were woken.
//! - A routine reaches a driver and the clock through the [`Reactor`], and anything else through
//!   [`Requests`] that the executor's owner serves.
//!
//! Another thread may wake a routine. That does not end the driver's wait, so the routine goes on in
//! the owner's next turn.

mod reactor;
mod requests;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

pub use self::reactor::Reactor;
pub use self::requests::Requests;
use super::{Completion, Io, Token};
use crate::base::time::Moment;

pub type Routine<T> = Pin<Box<dyn Future<Output = T>>>;

/// Runs routines that each end with a `T`.
pub struct Executor<T> {
    routines: FuturesUnordered<Routine<T>>,
    reactor: Reactor,
    /// Set while some routine may be able to go on, so that an idle executor costs one load.
    is_woken: Arc<WakeFlag>,
    /// Sets `is_woken`.
    waker: Waker,
}

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

impl<T> Default for Executor<T> {
    fn default() -> Self {
        let is_woken = Arc::<WakeFlag>::default();
        Self {
            routines: FuturesUnordered::new(),
            reactor: Reactor::default(),
            waker: Arc::clone(&is_woken).into(),
            is_woken,
        }
    }
}

impl<T> Executor<T> {
    pub fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    /// Routines start in the order in which they are spawned.
    pub fn spawn(&mut self, routine: Routine<T>) {
        self.routines.push(routine);
        self.is_woken.0.store(true, Ordering::Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.routines.is_empty()
    }

    /// Drops every routine where it stands.
    pub fn clear(&mut self) {
        self.routines.clear();
    }

    /// Wakes the routines whose sleep has ended by `now`.
    pub fn set_time(&mut self, now: Moment) {
        self.reactor.set_time(now);
    }

    /// When the next sleep ends.
    pub fn deadline(&self) -> Option<Moment> {
        self.reactor.deadline()
    }

    /// Runs the routines that have been woken, until one ends or all of them wait.
    pub fn next_output(&mut self) -> Option<T> {
        let is_woken = &self.is_woken.0;
        while is_woken.load(Ordering::Relaxed) && is_woken.swap(false, Ordering::Acquire) {
            let context = &mut Context::from_waker(&self.waker);
            if let Poll::Ready(Some(output)) = self.routines.poll_next_unpin(context) {
                // Other routines may still be ready.
                is_woken.store(true, Ordering::Relaxed);
                return Some(output);
            }
        }
        None
    }

    /// Submits the operations that routines have started, each under a [`Token::Routine`].
    pub fn submit(&mut self, io: &mut dyn Io) {
        self.reactor.submit(io);
    }

    /// Wakes the routine that waits for the operation of `Token::Routine(key)`.
    pub fn handle(&mut self, key: usize, completion: Completion) {
        self.reactor.complete(key, completion);
    }

    /// Begins a turn on a driver that serves only this executor.
    pub fn begin_turn(&mut self, io: &dyn Io, completions: &mut Vec<Completion>) {
        for completion in completions.drain(..) {
            if let Token::Routine(key) = completion.token {
                self.handle(key, completion);
            }
        }
        self.set_time(io.now().moment);
    }
}
