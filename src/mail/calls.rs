//! Lets a routine on another thread look at the first shard's catalog, and have tasks done.
//!
//! A caller waits for its answer before it asks again, so the callers bound the queue.

use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;

use slab::Slab;
use tokio::sync::oneshot;

use super::{FIRST_SHARD, Outcome, Outcomes, Tasks, Turn, TypedTask};
use crate::base::ids::{Requester, Ticket};
use crate::base::typed::Unpack;
use crate::meta::Catalog;
use crate::storage::Failure;

#[derive(Debug)]
pub struct Stopping;

/// Runs on the first shard. It names the tasks to be done, and returns what takes their outcomes.
type Call = Box<dyn FnOnce(&Catalog, &mut Tasks) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Outcomes)>;

#[derive(Clone)]
pub struct CallSender {
    calls: Sender<Call>,
    waker: Waker,
}

/// It becomes a [`CallServer`] on the shard's thread.
pub struct CallReceiver(Receiver<Call>);

impl CallSender {
    /// `waker` wakes the first shard.
    pub fn new(waker: Waker) -> (Self, CallReceiver) {
        let (calls, incoming) = mpsc::channel();
        (Self { calls, waker }, CallReceiver(incoming))
    }

    /// Has `plan` look at the catalog, on a shard, so it must be quick. Returns what that gives, and
    /// the outcomes of the tasks that it names.
    pub async fn call<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Catalog, &mut Tasks) -> T + Send + 'static,
    ) -> Result<(T, Outcomes), Stopping> {
        let (reply, answer) = oneshot::channel();
        _ = self.calls.send(Box::new(move |catalog, tasks| {
            let seen = plan(catalog, tasks);
            Box::new(move |outcomes| _ = reply.send((seen, outcomes)))
        }));
        self.waker.wake_by_ref();
        answer.await.map_err(|_| Stopping)
    }

    /// Has one task done, and returns its outcome.
    pub async fn run<T: Unpack<Outcome> + 'static>(
        &self,
        task: TypedTask<T>,
    ) -> Result<T, Stopping> {
        let (handle, mut outcomes) = self.call(|_, tasks| tasks.push(task)).await?;
        Ok(outcomes.take(handle))
    }
}

struct Gathering {
    outcomes: Outcomes,
    missing: usize,
    reply: Reply,
}

pub struct CallServer {
    requester: Requester,
    incoming: Receiver<Call>,
    waiting: Slab<Gathering>,
    /// For each task, its gathering and its place there.
    parts: Slab<(usize, u32)>,
}

impl CallServer {
    pub fn new(receiver: CallReceiver, requester: Requester) -> Self {
        Self { requester, incoming: receiver.0, waiting: Slab::new(), parts: Slab::new() }
    }

    /// Returns whether there were any calls.
    pub fn admit(&mut self, turn: &mut Turn) -> bool {
        let mut has_calls = false;
        for call in self.incoming.try_iter() {
            has_calls = true;
            let (mut tasks, mut outcomes) = (Tasks::default(), Outcomes::default());
            let reply = call(turn.catalog, &mut tasks);
            let missing = tasks.as_slice().len();
            if missing == 0 {
                reply(outcomes);
                continue;
            }
            outcomes.reset(missing);
            let key = self.waiting.insert(Gathering { outcomes, missing, reply });
            for (place, task) in tasks.drain() {
                let part = self.parts.insert((key, place)) as u32;
                turn.ask(
                    Ticket { shard: FIRST_SHARD, requester: self.requester, round: 0, part },
                    task,
                );
            }
        }
        has_calls
    }

    pub fn on_outcome(&mut self, part: usize, outcome: Outcome) {
        let (key, place) = self.parts.remove(part);
        let gathering = &mut self.waiting[key];
        gathering.outcomes.insert(place, outcome);
        gathering.missing -= 1;
        if gathering.missing == 0 {
            let Gathering { outcomes, reply, .. } = self.waiting.remove(key);
            reply(outcomes);
        }
    }
}

impl From<Stopping> for Failure {
    fn from(_: Stopping) -> Self {
        Self::Cancelled
    }
}
