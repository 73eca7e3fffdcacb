//! How callers reach the store's service: they send it a routine, and wait for
//! the answer. Routines start in the order in which they were sent, and run to their end even if
//! nobody waits any more.

use std::pin::pin;
use std::rc::Rc;
use std::sync::mpsc;
use std::task::Waker;

use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::{Core, Origin, Routine};
use crate::store::{Error, Result};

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
