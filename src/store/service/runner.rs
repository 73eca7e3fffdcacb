//! Runs the store's routines within the first shard's turns.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use super::client::ShardClient;
use super::link::{Call, Link};
use super::{Core, Origin, Tuning};
use crate::base::time::Moment;
use crate::io::{Executor, Message, Slice};
use crate::mail::{Outcome, Outcomes, Turn};
use crate::meta::Update;
use crate::net::{self, CallKey, Protocol, ProtocolError, Step, WatchId};
use crate::shard::{Service, ServiceFactory, ShardControl};

/// `waker` is the first shard's.
pub fn embed(waker: Waker, shards: Arc<ShardControl>, tuning: Tuning) -> (Link, ServiceFactory) {
    let (link, arrivals) = Link::new(waker);
    let own_link = link.clone();
    let factory: ServiceFactory = Box::new(move |job_sender, catalog| {
        let executor = Executor::default();
        let client = ShardClient::new(job_sender, catalog.clone(), executor.reactor().clone());
        let core = Rc::new(Core::new(client, own_link, tuning));
        Box::new(Runner { core, arrivals, executor, running_calls: 0, shards: Some(shards) })
    });
    (link, factory)
}

struct Runner {
    core: Rc<Core>,
    arrivals: mpsc::Receiver<Call>,
    executor: Executor<Origin>,
    running_calls: usize,
    /// Until they have been told to stop.
    shards: Option<Arc<ShardControl>>,
}

impl Service for Runner {
    fn admit(&mut self, turn: &mut Turn) -> bool {
        let calls_before = self.running_calls;
        self.executor.set_time(turn.now.moment);
        for call in self.arrivals.try_iter().filter(|_| !self.core.is_closing.get()) {
            self.executor.spawn(call(Rc::clone(&self.core)));
            self.running_calls += 1;
        }
        self.running_calls > calls_before
    }

    fn poll(&mut self, turn: &mut Turn) {
        loop {
            while let Some(origin) = self.executor.next_output() {
                self.running_calls -= usize::from(origin == Origin::Caller);
            }
            let background = self.core.background.take();
            if background.is_empty() {
                break;
            }
            background.into_iter().for_each(|routine| self.executor.spawn(routine));
        }
        self.core.client.send(turn);
        if let Some(shards) =
            self.shards.take_if(|_| self.core.is_closing.get() && self.running_calls == 0)
        {
            self.executor.clear();
            shards.request_stop();
        }
    }

    fn on_outcome(&mut self, key: usize, outcome: Outcome) {
        self.core.client.on_outcome(key, outcome);
    }

    fn on_update(&mut self, update: &Update) {
        self.core.client.apply_update(update);
    }

    fn deadline(&self) -> Option<Moment> {
        self.executor.deadline()
    }

    fn memory_bytes(&self) -> usize {
        self.core.sets.used_bytes() + self.core.transactions.budget.used_bytes()
    }
}

/// The protocol of shards that have no listener.
pub struct NoWire;

impl Protocol for NoWire {
    type Call = Infallible;

    fn classify(_: &[u8]) -> net::RequestClass<'_> {
        net::RequestClass::default()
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

    fn proceed(
        &mut self,
        call: &mut Infallible,
        _: &mut Outcomes,
        _: &mut net::Context,
    ) -> Result<bool, ProtocolError> {
        match *call {}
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
