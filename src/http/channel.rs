//! The admin channel, through which the background thread sends tasks to the shards.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use crate::base::ids::{Requester, ShardId};
use crate::base::typed::{Typed, Unpack};
use crate::mail::{
    CallSender, CallServer, Outcome, Outcomes, Reported, Stats, StatsRequest, Task, TaskHandle,
    Tasks, Turn, TypedTask,
};
use crate::meta::Catalog;
use crate::shard::{Service, ServiceFactory};

pub use crate::mail::Stopping;

/// The HTTP connections' side.
#[derive(Clone)]
pub struct AdminChannel {
    calls: CallSender,
    shards: usize,
    readiness: Arc<Readiness>,
}

/// What the first shard says of a cluster's member, so that `/ready` need not wait for that shard.
#[derive(Default)]
struct Readiness {
    lacks_quorum: AtomicBool,
    is_behind: AtomicBool,
    has_stale_access: AtomicBool,
}

impl AdminChannel {
    /// A channel to the first of `shards`, which `waker` wakes and which gets the [`AdminService`].
    pub fn new(waker: Waker, shards: usize) -> (Self, ServiceFactory) {
        let (calls, incoming) = CallSender::new(waker);
        let readiness = Arc::<Readiness>::default();
        let shared = Arc::clone(&readiness);
        let admin_service = || AdminService {
            readiness: shared,
            calls: CallServer::new(incoming, Requester::Service),
        };
        (Self { calls, shards, readiness }, Box::new(|_, _| Box::new(admin_service())))
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Catalog, &mut Tasks) -> T + Send + 'static,
    ) -> Result<(T, Outcomes), Stopping> {
        self.calls.call(plan).await
    }

    pub(super) async fn run<T: Unpack<Outcome> + 'static>(
        &self,
        task: TypedTask<T>,
    ) -> Result<T, Stopping> {
        self.calls.run(task).await
    }

    pub(super) fn lacks_quorum(&self) -> bool {
        self.readiness.lacks_quorum.load(Relaxed)
    }

    pub(super) fn is_behind(&self) -> bool {
        self.readiness.is_behind.load(Relaxed)
    }

    pub(super) fn has_stale_access(&self) -> bool {
        self.readiness.has_stale_access.load(Relaxed)
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.shards as u16).map(ShardId)
    }
}

/// A request for statistics about items on several shards, each of which is answered with a `T`.
pub(super) struct Scattered<Tag, T> {
    /// In the order of the answers.
    tags: Vec<Tag>,
    handles: Vec<TaskHandle<Reported<Vec<T>>>>,
}

impl<Tag: Copy, T> Scattered<Tag, T>
where
    Vec<T>: Unpack<Stats>,
{
    /// Names one task for each shard that has any of `items`.
    pub fn new<Item: Copy>(
        mut items: Vec<(ShardId, Tag, Item)>,
        request: fn(Vec<Item>) -> Typed<StatsRequest, Vec<T>>,
        tasks: &mut Tasks,
    ) -> Self {
        items.sort_by_key(|item| item.0);
        let handles = items.chunk_by(|a, b| a.0 == b.0).map(|items| {
            tasks.push(Task::stats(items[0].0, request(items.iter().map(|item| item.2).collect())))
        });
        Self { handles: handles.collect(), tags: items.iter().map(|item| item.1).collect() }
    }

    /// Each item's tag and answer.
    pub fn gather(self, mut outcomes: Outcomes) -> impl Iterator<Item = (Tag, T)> {
        let answers = self.handles.into_iter().flat_map(move |handle| outcomes.take(handle).0);
        self.tags.into_iter().zip(answers)
    }
}

/// The shard's side.
struct AdminService {
    readiness: Arc<Readiness>,
    calls: CallServer,
}

impl Service for AdminService {
    fn admit(&mut self, turn: &mut Turn) -> bool {
        if let Some(cluster) = &turn.catalog.cluster {
            self.readiness
                .lacks_quorum
                .store(!cluster.has_caught_up || !cluster.has_quorum(), Relaxed);
            self.readiness.is_behind.store(!cluster.has_replicas_in_sync, Relaxed);
            self.readiness.has_stale_access.store(turn.catalog.has_stale_access(), Relaxed);
        }
        self.calls.admit(turn)
    }

    fn on_outcome(&mut self, part: usize, outcome: Outcome) {
        self.calls.on_outcome(part, outcome);
    }
}
