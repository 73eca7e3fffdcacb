//! How callers reach the store's [`service`](super::service): they send it a routine, and wait for
//! the answer. Routines start in the order in which they were sent, and run to their end even if
//! nobody waits any more.

use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::service::{Core, Origin, Routine};
use super::{Error, Result};

/// How long a caller and the shards look for more before they sleep. Waking a core that sleeps takes
/// several times as long as a call that needs no disk.
pub const SPIN: Duration = Duration::from_micros(50);

pub type Call = Box<dyn FnOnce(Rc<Core>) -> Routine + Send>;

#[derive(Clone)]
pub struct Link {
    calls: mpsc::Sender<Call>,
    waker: Waker,
}

impl Link {
    /// A link to the shard that `waker` wakes.
    pub fn new(waker: Waker) -> (Self, mpsc::Receiver<Call>) {
        let (calls, arrivals) = mpsc::channel();
        (Self { calls, waker }, arrivals)
    }

    /// A store that is closed drops the routine.
    pub fn tell(&self, routine: impl AsyncFnOnce(&Rc<Core>) + Send + 'static) {
        _ = self.calls.send(Box::new(|core| {
            Box::pin(async move {
                routine(&core).await;
                Origin::Caller
            })
        }));
        self.waker.wake_by_ref();
    }

    /// The routine is sent at once, not when the result is first polled.
    pub fn ask<T, R>(&self, routine: R) -> impl Future<Output = Result<T>> + Send + use<T, R>
    where
        T: Send + 'static,
        R: AsyncFnOnce(&Rc<Core>) -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.tell(async |core| _ = reply.send(routine(core).await));
        receive(answer)
    }

    /// Like [`Self::ask`], for a routine that may wait long. It is dropped if the result is.
    pub fn ask_while_wanted<T, R>(
        &self,
        routine: R,
    ) -> impl Future<Output = Result<T>> + Send + use<T, R>
    where
        T: Send + 'static,
        R: AsyncFnOnce(&Rc<Core>) -> Result<T> + Send + 'static,
    {
        let (mut reply, answer) = oneshot::channel();
        self.tell(async move |core| {
            let outcome = match select(pin!(routine(core)), pin!(reply.closed())).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(_) => return,
            };
            _ = reply.send(outcome);
        });
        receive(answer)
    }
}

async fn receive<T>(answer: oneshot::Receiver<Result<T>>) -> Result<T> {
    answer.await.unwrap_or(Err(Error::Closed))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // Within a Tokio task a channel would otherwise yield to a runtime that this call holds up.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    #[cfg(test)]
    if let Some(output) = super::tests::simulate(&mut poll) {
        return output;
    }
    let mut spin = Spin::begin();
    loop {
        if let Poll::Ready(output) = poll() {
            return output;
        }
        spin.take_if(|it| it.is_over());
        if spin.is_some() { thread::yield_now() } else { thread::park() }
    }
}

/// One caller at a time stays awake for its answer. More would take the CPU from the shards.
struct Spin(Instant);

static IS_SPINNING: AtomicBool = AtomicBool::new(false);

impl Spin {
    fn begin() -> Option<Self> {
        (!IS_SPINNING.swap(true, Relaxed)).then(|| Self(Instant::now()))
    }

    fn is_over(&self) -> bool {
        self.0.elapsed() >= SPIN
    }
}

impl Drop for Spin {
    fn drop(&mut self) {
        IS_SPINNING.store(false, Relaxed);
    }
}
