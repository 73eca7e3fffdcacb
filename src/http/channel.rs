//! How the background thread puts questions to the shards.
//!
//! An HTTP connection waits for its answer before it asks again, so the connections bound the queue.

use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;

use slab::Slab;
use tokio::sync::oneshot;

use crate::base::ids::ShardId;
use crate::meta::Catalog;
use crate::shard::{Inquiry, Outcome, Report, Service, ServiceFactory, Task, Turn};

#[derive(Debug)]
pub struct Stopping;

/// Runs on the first shard. It names the tasks to be done, and returns what takes their outcomes.
type AdminCall = Box<dyn FnOnce(&Catalog, &mut Vec<Task>) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Vec<Outcome>)>;

/// The HTTP connections' side.
#[derive(Clone)]
pub struct AdminChannel {
    calls: Sender<AdminCall>,
    waker: Waker,
    shards: usize,
}

impl AdminChannel {
    /// A channel to the first of `shards`, which `waker` wakes and which gets the [`AdminService`].
    pub fn new(waker: Waker, shards: usize) -> (Self, ServiceFactory) {
        let (calls, arrivals) = mpsc::channel();
        let admin_service = || AdminService { arrivals, waiting: Slab::new(), parts: Slab::new() };
        (Self { calls, waker, shards }, Box::new(|_, _| Box::new(admin_service())))
    }

    /// Has `plan` look at the catalog, on a shard, so it must be quick. Returns what that gives, and
    /// the outcomes of the tasks that it names, in their order.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Catalog, &mut Vec<Task>) -> T + Send + 'static,
    ) -> Result<(T, Vec<Outcome>), Stopping> {
        let (reply, answer) = oneshot::channel();
        _ = self.calls.send(Box::new(move |catalog, tasks| {
            let seen = plan(catalog, tasks);
            Box::new(move |outcomes| _ = reply.send((seen, outcomes)))
        }));
        self.waker.wake_by_ref();
        answer.await.map_err(|_| Stopping)
    }

    /// The same inquiry for every shard.
    pub(super) fn to_all(&self, inquiry: impl Fn() -> Inquiry) -> Vec<Task> {
        let task = |shard| Task::Inquiry(ShardId(shard), Box::new(inquiry()));
        (0..self.shards as u16).map(task).collect()
    }
}

/// Makes one inquiry for each shard that has any of `items`. Returns their tags, in the order in
/// which the reports will have the answers.
pub(super) fn scatter<Tag: Copy, T: Copy>(
    mut items: Vec<(ShardId, Tag, T)>,
    inquiry: fn(Vec<T>) -> Inquiry,
    tasks: &mut Vec<Task>,
) -> Vec<Tag> {
    items.sort_by_key(|item| item.0);
    tasks.extend(items.chunk_by(|a, b| a.0 == b.0).map(|items| {
        Task::Inquiry(items[0].0, Box::new(inquiry(items.iter().map(|item| item.2).collect())))
    }));
    items.into_iter().map(|item| item.1).collect()
}

pub(super) fn reports(outcomes: Vec<Outcome>) -> impl Iterator<Item = Report> {
    outcomes.into_iter().map(|outcome| match outcome {
        Outcome::Report(report) => *report,
        _ => unreachable!("an inquiry gets a report"),
    })
}

struct Gathering {
    outcomes: Vec<Option<Outcome>>,
    missing: usize,
    reply: Reply,
}

/// The shard's side.
struct AdminService {
    arrivals: Receiver<AdminCall>,
    waiting: Slab<Gathering>,
    /// For each task, its gathering and its place there.
    parts: Slab<(usize, usize)>,
}

impl Service for AdminService {
    fn admit(&mut self, turn: &mut Turn) -> bool {
        let mut has_calls = false;
        for call in self.arrivals.try_iter() {
            has_calls = true;
            let mut tasks = Vec::new();
            let reply = call(turn.catalog, &mut tasks);
            if tasks.is_empty() {
                reply(Vec::new());
                continue;
            }
            let outcomes = tasks.iter().map(|_| None).collect();
            let key = self.waiting.insert(Gathering { outcomes, missing: tasks.len(), reply });
            for (place, task) in tasks.into_iter().enumerate() {
                turn.order(self.parts.insert((key, place)), task);
            }
        }
        has_calls
    }

    fn on_outcome(&mut self, part: usize, outcome: Outcome) {
        let (key, place) = self.parts.remove(part);
        let gathering = &mut self.waiting[key];
        gathering.outcomes[place] = Some(outcome);
        gathering.missing -= 1;
        if gathering.missing == 0 {
            let Gathering { outcomes, reply, .. } = self.waiting.remove(key);
            reply(outcomes.into_iter().flatten().collect());
        }
    }
}
