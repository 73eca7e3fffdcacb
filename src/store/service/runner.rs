//! Runs the store's routines within the first shard's turns.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::hub::Hub;
use super::{Core, Routine, Tuning};
use crate::base::time::Moment;
use crate::io::{Message, Slice};
use crate::mail::{Outcome, Outcomes, Turn};
use crate::meta::Update;
use crate::net::{self, CallKey, Protocol, ProtocolError, Step, WatchId};
use crate::shard::{Service, ServiceFactory, ShardControl};
use crate::store::link::{Call, Link};

/// `waker` is the first shard's.
pub fn embed(waker: Waker, shards: Arc<ShardControl>, tuning: Tuning) -> (Link, ServiceFactory) {
    let (link, arrivals) = Link::new(waker);
    let own_link = link.clone();
    let factory: ServiceFactory = Box::new(move |job_sender, catalog| {
        let core = Rc::new(Core::new(Hub::new(job_sender, catalog.clone()), own_link, tuning));
        Box::new(Runner {
            core,
            arrivals,
            calls: FuturesUnordered::new(),
            blocking_pool: FuturesUnordered::new(),
            is_woken: Arc::default(),
            shards: Some(shards),
        })
    });
    (link, factory)
}

/// It does not ring the shard's bell. Another thread wakes a routine only to call it off, which can wait.
#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Runner {
    core: Rc<Core>,
    arrivals: mpsc::Receiver<Call>,
    calls: FuturesUnordered<Routine>,
    blocking_pool: FuturesUnordered<Routine>,
    is_woken: Arc<Flag>,
    /// Until they have been told to stop.
    shards: Option<Arc<ShardControl>>,
}

impl Service for Runner {
    fn admit(&mut self, turn: &mut Turn) -> bool {
        let calls = self.calls.len();
        self.core.hub.begin_turn(turn.now.moment);
        for call in self.arrivals.try_iter().filter(|_| !self.core.is_closing.get()) {
            self.calls.push(call(Rc::clone(&self.core)));
            self.is_woken.0.store(true, Relaxed);
        }
        self.calls.len() > calls
    }

    fn poll(&mut self, turn: &mut Turn) {
        if !self.is_woken.0.load(Relaxed) {
            return;
        }
        let waker = Waker::from(Arc::clone(&self.is_woken));
        let context = &mut Context::from_waker(&waker);
        while self.is_woken.0.swap(false, Relaxed) {
            while let Poll::Ready(Some(())) = self.calls.poll_next_unpin(context) {}
            self.blocking_pool.extend(self.core.blocking_pool.take());
            while let Poll::Ready(Some(())) = self.blocking_pool.poll_next_unpin(context) {}
        }
        self.core.hub.send(turn);
        if let Some(shards) =
            self.shards.take_if(|_| self.core.is_closing.get() && self.calls.is_empty())
        {
            self.blocking_pool.clear();
            shards.request_stop();
        }
    }

    fn on_outcome(&mut self, key: usize, outcome: Outcome) {
        self.core.hub.on_outcome(key, outcome);
    }

    fn on_update(&mut self, update: &Update) {
        self.core.hub.learn(update);
    }

    fn deadline(&self) -> Option<Moment> {
        self.core.hub.deadline()
    }

    fn memory_bytes(&self) -> usize {
        self.core.sets.used_bytes() + self.core.transactions.budget.used_bytes()
    }
}

/// The protocol of shards that have no listener.
pub struct NoWire;

impl Protocol for NoWire {
    type Call = Infallible;

    fn may_overlap(_: &[u8]) -> bool {
        false
    }

    fn memory_bytes(&self) -> usize {
        0
    }

    fn on_watch(&mut self, _: WatchId) -> Option<CallKey> {
        None
    }

    fn begin(&mut self, _: &Slice, _: &mut net::Context) -> Result<Infallible, ProtocolError> {
        Err("a store takes no requests".into())
    }

    fn resume(
        &mut self,
        call: &mut Infallible,
        _: &mut Outcomes,
        _: &mut net::Context,
        _: &mut Message,
    ) -> Result<Step, ProtocolError> {
        match *call {}
    }
}
