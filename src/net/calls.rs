//! Scatter and gather: the one way in which a request reaches the shards that it needs.

use std::collections::BTreeSet;

use super::timing::{Arrival, CallTiming};
use super::{CallKey, WatchId};
use crate::base::ids::{LogId, Requester, ShardId, Ticket};
use crate::base::time::Moment;
use crate::mail::queue::QueueRequest;
use crate::mail::{Mail, Outcome, Outcomes, Task, Tasks, Turn};
use crate::meta::Route;
use crate::replica::Request;

/// A slot keeps its list of outcomes for the next call, unless it is longer than this.
const MAX_KEPT_PARTS: usize = 16;
/// A task takes several times more memory on its way than in a list, so a round has only so many on their way.
/// Appends and watches all go at once, since the one must keep their order and the other may never end.
const MAX_TASKS_ON_THEIR_WAY: usize = 256;

struct Slot<C> {
    call: Option<C>,
    connection: usize,
    round: u32,
    outcomes: Outcomes,
    missing: usize,
    /// Set for a round that ends at its first outcome.
    wake_by: Option<Moment>,
    /// Thousands of produces may be in progress, and their slots should stay in the CPU's cache.
    lists: Option<Box<Lists>>,
    /// The call changes users or ACLs.
    is_amendment: bool,
    timing: CallTiming,
}

/// A partition that a round watches, and what makes the task that withdraws the watch.
type Watch = (Route, fn(Route) -> Task);

/// What only some rounds have.
#[derive(Default)]
struct Lists {
    watches: Vec<Watch>,
    /// The round's tasks that wait for the outcome of another, last first.
    unsent: Vec<(u32, Task)>,
}

pub struct Calls<C> {
    shard: ShardId,
    slots: Vec<Slot<C>>,
    free: Vec<CallKey>,
    deadlines: BTreeSet<(Moment, CallKey)>,
}

impl<C> Calls<C> {
    pub fn new(shard: ShardId) -> Self {
        Self { shard, slots: Vec::new(), free: Vec::new(), deadlines: BTreeSet::new() }
    }

    pub fn insert(&mut self, connection: usize, call: C, arrival: Arrival) -> CallKey {
        let key = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot {
                call: None,
                connection,
                round: 0,
                outcomes: Outcomes::default(),
                missing: 0,
                wake_by: None,
                lists: None,
                is_amendment: false,
                timing: CallTiming::default(),
            });
            self.slots.len() as CallKey - 1
        });
        let slot = &mut self.slots[key as usize];
        (slot.call, slot.connection, slot.timing) =
            (Some(call), connection, CallTiming::new(arrival));
        key
    }

    /// Outcomes that are still on their way are dropped when they arrive.
    pub fn remove(&mut self, key: CallKey, outbox: &mut Vec<(ShardId, Mail)>) {
        self.end_round(key, outbox);
        let slot = &mut self.slots[key as usize];
        (slot.call, slot.is_amendment) = (None, false);
        slot.outcomes.reset(0);
        slot.outcomes.shrink_to(MAX_KEPT_PARTS);
        self.free.push(key);
    }

    pub fn log_of(&self, key: CallKey) -> Option<LogId> {
        Some(self.slots[key as usize].timing.log?.1)
    }

    pub fn mark_as_amendment(&mut self, key: CallKey) {
        self.slots[key as usize].is_amendment = true;
    }

    pub fn is_amendment(&self, key: CallKey) -> bool {
        self.slots[key as usize].is_amendment
    }

    /// Keeps the call from being resumed until it has scattered.
    pub fn hold(&mut self, key: CallKey) {
        self.slots[key as usize].missing = 1;
    }

    /// A call that is being held, and the outcomes of its last round.
    pub fn held(&mut self, key: CallKey) -> (&mut C, &mut Outcomes) {
        let slot = &mut self.slots[key as usize];
        (slot.call.as_mut().expect("a long job ends when its call is removed"), &mut slot.outcomes)
    }

    /// Starts a round with the tasks that it takes out of `tasks`.
    pub fn scatter(
        &mut self,
        key: CallKey,
        tasks: &mut Tasks,
        wake_by: Option<Moment>,
        is_ordered: bool,
        Turn { now, outbox, .. }: &mut Turn,
    ) {
        let slot = &mut self.slots[key as usize];
        let log = tasks.as_slice().first().and_then(Task::route).map(|it| (it.shard, it.log));
        slot.timing.on_scattered(log, wake_by.is_some(), now.moment);
        if let Some(deadline) = wake_by {
            self.deadlines.insert((deadline, key));
            slot.outcomes.reset(0);
            slot.missing = 1;
        } else {
            slot.missing = tasks.as_slice().len();
            slot.outcomes.reset(slot.missing);
        }
        slot.wake_by = wake_by;
        if tasks.as_slice().len() > MAX_TASKS_ON_THEIR_WAY && wake_by.is_none() && !is_ordered {
            slot.lists.get_or_insert_default().unsent = tasks.split_off(MAX_TASKS_ON_THEIR_WAY);
        }
        for (part, task) in tasks.drain() {
            if let Some(watch) = as_watch(&task) {
                slot.lists.get_or_insert_default().watches.push(watch);
            }
            let ticket = Ticket {
                shard: self.shard,
                requester: Requester::Call(key),
                round: slot.round,
                part,
            };
            outbox.push((task.owner(), Mail::Task(ticket, task)));
        }
        tasks.shrink_to(MAX_TASKS_ON_THEIR_WAY);
    }

    /// Returns the call's connection if this outcome ends the round.
    pub fn gather(
        &mut self,
        key: CallKey,
        ticket: Ticket,
        outcome: Outcome,
        Turn { now, outbox, .. }: &mut Turn,
    ) -> Option<usize> {
        let slot = &mut self.slots[key as usize];
        if slot.round != ticket.round || slot.missing == 0 {
            return None;
        }
        slot.outcomes.insert(ticket.part, outcome);
        slot.missing -= 1;
        slot.timing.on_gathered(now.moment);
        if let Some((part, task)) = slot.lists.as_mut().and_then(|lists| lists.unsent.pop()) {
            outbox.push((task.owner(), Mail::Task(Ticket { part, ..ticket }, task)));
        }
        (slot.missing == 0).then_some(slot.connection)
    }

    /// Ends the call's round if that only waits for a watch to fire.
    pub fn end_wait(&mut self, key: CallKey) {
        let slot = &mut self.slots[key as usize];
        if slot.wake_by.is_some() {
            slot.missing = 0;
        }
    }

    /// Like [`Self::end_wait`], for a call that may have ended. Returns its connection if it has not.
    pub fn wake(&mut self, key: CallKey) -> Option<usize> {
        self.end_wait(key);
        let slot = &self.slots[key as usize];
        slot.call.is_some().then_some(slot.connection)
    }

    /// Sends the tasks that it takes out of `watches`.
    pub fn send_watches(
        &self,
        watches: &mut Vec<(WatchId, Task)>,
        outbox: &mut Vec<(ShardId, Mail)>,
    ) {
        outbox.extend(watches.drain(..).map(|(WatchId { owner, part }, task)| {
            (
                task.owner(),
                Mail::Task(
                    Ticket {
                        shard: self.shard,
                        requester: Requester::SessionWatch,
                        round: owner,
                        part,
                    },
                    task,
                ),
            )
        }));
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// Ends a round whose time is up, and returns the call's connection.
    pub fn expire_wait(&mut self, now: Moment) -> Option<usize> {
        self.next_deadline().filter(|&deadline| deadline <= now)?;
        let (_, key) = self.deadlines.pop_first()?;
        self.end_wait(key);
        Some(self.slots[key as usize].connection)
    }

    /// The call and the round's outcomes, if the round is over.
    pub fn take_gathered(
        &mut self,
        key: CallKey,
        outbox: &mut Vec<(ShardId, Mail)>,
    ) -> Option<(&mut C, &mut Outcomes, &CallTiming)> {
        if self.slots[key as usize].missing > 0 {
            return None;
        }
        self.end_round(key, outbox);
        let slot = &mut self.slots[key as usize];
        Some((slot.call.as_mut()?, &mut slot.outcomes, &slot.timing))
    }

    fn end_round(&mut self, key: CallKey, outbox: &mut Vec<(ShardId, Mail)>) {
        let slot = &mut self.slots[key as usize];
        if let Some(deadline) = slot.wake_by.take() {
            self.deadlines.remove(&(deadline, key));
        }
        let watches = slot.lists.take().map(|lists| lists.watches);
        for (part, (route, withdraw)) in (0..).zip(watches.into_iter().flatten()) {
            let ticket = Ticket {
                shard: self.shard,
                requester: Requester::Call(key),
                round: slot.round,
                part,
            };
            outbox.push((route.shard, Mail::Task(ticket, withdraw(route))));
        }
        slot.round = slot.round.wrapping_add(1);
    }
}

#[inline]
fn as_watch(task: &Task) -> Option<Watch> {
    match *task {
        Task::Log(route, Request::Watch(_)) => Some((route, |it| Task::Log(it, Request::Unwatch))),
        Task::Queue(route, QueueRequest::Watch(_)) => {
            Some((route, |it| Task::Queue(it, QueueRequest::Unwatch)))
        }
        _ => None,
    }
}
