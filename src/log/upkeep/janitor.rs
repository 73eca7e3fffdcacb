//! The janitor, which does every shard's slow jobs, and the desks from which shards order them.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Waker;

use super::files::Files;
use super::job::Failure;
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::format::layout::Layout;
use crate::io::{Completion, Errand, Io, Token};
use crate::log::bucket::{Bucket, ClaimLock};

/// A lane runs one job at a time. There are several, so that no long job holds up a shorter kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Quick,
    Reclaim,
    Compact,
    Upload,
    Mirror,
    SortKeys,
    MergeKeys,
    Rosters,
}

const LANES: usize = Lane::Rosters as usize + 1;

/// A sender that wakes its receiver's thread, also when it is dropped.
struct Line<T> {
    // Declared first, so that the receiver finds it gone when it wakes.
    sender: Sender<T>,
    bell: Bell,
}

#[derive(Clone)]
struct Bell(Waker);

impl Drop for Bell {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

impl<T> Line<T> {
    fn new(waker: Waker) -> (Self, Receiver<T>) {
        let (sender, receiver) = mpsc::channel();
        (Self { sender, bell: Bell(waker) }, receiver)
    }

    /// A receiver that has gone has stopped, and has no use for it.
    fn send(&self, message: T) {
        _ = self.sender.send(message);
        self.bell.0.wake_by_ref();
    }
}

impl<T> Clone for Line<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: self.bell.clone() }
    }
}

pub struct Order {
    lane: Lane,
    /// The job stops at its next step once this is dead.
    lease: Weak<()>,
    start: Box<dyn FnOnce(Layout, Limits, ClaimLock) -> Errand + Send>,
}

/// The way to the janitor, which ends when this and every desk are gone.
pub struct Hotline(Line<Order>);

impl Hotline {
    /// `waker` is the janitor's, and the receiver is for [`Janitor::new`].
    pub fn new(waker: Waker) -> (Self, Receiver<Order>) {
        let (line, orders) = Line::new(waker);
        (Self(line), orders)
    }

    /// A desk for the shard that `waker` wakes.
    pub fn desk(&self, waker: Waker) -> Desk {
        Desk { orders: self.0.clone(), waker }
    }
}

/// A shard has at most two orders in each lane, which bounds the janitor's queues.
#[derive(Clone)]
pub struct Desk {
    orders: Line<Order>,
    waker: Waker,
}

/// What will come of an order. The shard is woken when it has.
pub struct Receipt<T>(Receiver<Result<T, Failure>>);

impl<T> Receipt<T> {
    /// The job no longer uses any file by then.
    pub fn outcome(&self) -> Option<Result<T, Failure>> {
        match self.0.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(Failure::Cancelled)),
        }
    }
}

impl Desk {
    /// Has the janitor run `job` on a log's files, unless `lease` ends first.
    pub fn order<T: Send + 'static>(
        &self,
        lane: Lane,
        log: LogId,
        lease: Weak<()>,
        job: impl AsyncFnOnce(&Files, &Limits) -> Result<T, Failure> + Send + 'static,
    ) -> Receipt<T> {
        let ((report, receipt), own_lease) = (Line::new(self.waker.clone()), lease.clone());
        let start = Box::new(move |layout, limits, claim_lock| {
            Errand::new(async move |port| {
                let files = Files::new(port, layout, log, own_lease, &limits).sharing(claim_lock);
                let outcome = job(&files, &limits).await;
                files.close(|_| true).await;
                report.send(outcome);
                files.rest().await;
            })
        });
        self.orders.send(Order { lane, lease, start });
        Receipt(receipt)
    }

    /// Likewise for a job that is of no one log.
    pub fn order_on_bucket<T: Send + 'static>(
        &self,
        lane: Lane,
        lease: Weak<()>,
        job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + Send + 'static,
    ) -> Receipt<T> {
        let ((report, receipt), own_lease) = (Line::new(self.waker.clone()), lease.clone());
        let start = Box::new(move |layout, _, claim_lock| {
            Errand::new(async move |port| {
                let bucket = Bucket::new(port, layout, Some(own_lease)).sharing(claim_lock);
                report.send(job(&bucket).await)
            })
        });
        self.orders.send(Order { lane, lease, start });
        Receipt(receipt)
    }

    /// Has the janitor look for leases that have ended.
    pub fn nudge(&self) {
        self.orders.bell.0.wake_by_ref();
    }
}

pub struct Janitor {
    orders: Receiver<Order>,
    layout: Layout,
    limits: Limits,
    claim_lock: ClaimLock,
    /// For each lane, the orders that wait and the one in hand.
    lanes: [(VecDeque<Order>, Option<Errand>); LANES],
    is_dismissed: bool,
}

impl Janitor {
    pub fn new(orders: Receiver<Order>, layout: Layout, limits: Limits) -> Self {
        Self {
            orders,
            layout,
            limits,
            claim_lock: ClaimLock::default(),
            lanes: Default::default(),
            is_dismissed: false,
        }
    }

    pub fn run(mut self, io: &mut dyn Io) {
        let mut completions = Vec::new();
        loop {
            self.turn(io, &mut completions);
            if self.is_dismissed && self.lanes.iter().all(|(_, errand)| errand.is_none()) {
                return;
            }
            io.wait(self.deadline(), &mut completions);
        }
    }

    pub fn turn(&mut self, io: &mut dyn Io, completions: &mut Vec<Completion>) {
        for completion in completions.drain(..) {
            let Token::Errand(lane) = completion.token else { unreachable!("it has only errands") };
            self.lanes[lane].1.as_mut().expect("it waits for this").handle(completion);
        }
        self.is_dismissed = loop {
            match self.orders.try_recv() {
                Ok(order) => self.lanes[order.lane as usize].0.push_back(order),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        for (lane, (waiting, errand)) in self.lanes.iter_mut().enumerate() {
            // A topic's deletion waits for its jobs, but must not wait for those ahead of them.
            waiting.retain(|order| order.lease.strong_count() > 0);
            while errand.as_mut().is_none_or(|errand| errand.poll(Token::Errand(lane), io)) {
                *errand = waiting.pop_front().map(|it| {
                    (it.start)(self.layout.clone(), self.limits, self.claim_lock.clone())
                });
                if errand.is_none() {
                    break;
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest(self.lanes.iter().map(|(_, errand)| errand.as_ref()?.deadline()))
    }
}
