//! The admin channel, through which the background thread sends tasks to the shards.
//!
//! An HTTP connection waits for its answer before it asks again, so the connections bound the queue.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;

use slab::Slab;
use tokio::sync::oneshot;

use crate::base::ids::ShardId;
use crate::base::typed::{Typed, Unpack};
use crate::mail::{
    Outcome, Outcomes, Reported, Stats, StatsRequest, Task, TaskHandle, Tasks, Turn, TypedTask,
};
use crate::meta::Catalog;
use crate::shard::{Service, ServiceFactory};

#[derive(Debug)]
pub struct Stopping;

/// Runs on the first shard. It names the tasks to be done, and returns what takes their outcomes.
type AdminCall = Box<dyn FnOnce(&Catalog, &mut Tasks) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Outcomes)>;

/// The HTTP connections' side.
#[derive(Clone)]
pub struct AdminChannel {
    calls: Sender<AdminCall>,
    waker: Waker,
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
        let (calls, incoming) = mpsc::channel();
        let readiness = Arc::<Readiness>::default();
        let shared = Arc::clone(&readiness);
        let admin_service = || AdminService {
            readiness: shared,
            incoming,
            waiting: Slab::new(),
            parts: Slab::new(),
        };
        (Self { calls, waker, shards, readiness }, Box::new(|_, _| Box::new(admin_service())))
    }

    /// Has `plan` look at the catalog, on a shard, so it must be quick. Returns what that gives, and
    /// the outcomes of the tasks that it  names.
    pub(super) async fn call<T: Send + 'static>(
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
    pub(super) async fn run<T: Unpack<Outcome> + 'static>(
        &self,
        task: TypedTask<T>,
    ) -> Result<T, Stopping> {
        let (handle, mut outcomes) = self.call(|_, tasks| tasks.push(task)).await?;
        Ok(outcomes.take(handle))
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

struct Gathering {
    outcomes: Outcomes,
    missing: usize,
    reply: Reply,
}

/// The shard's side.
struct AdminService {
    readiness: Arc<Readiness>,
    incoming: Receiver<AdminCall>,
    waiting: Slab<Gathering>,
    /// For each task, its gathering and its place there.
    parts: Slab<(usize, u32)>,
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
                turn.ask_for_service(self.parts.insert((key, place)), task);
            }
        }
        has_calls
    }

    fn on_outcome(&mut self, part: usize, outcome: Outcome) {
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
