//! The janitor, which does every shard's jobs, and the desks from which shards order them.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Waker;

use super::files::Files;
use super::job::{Failure, Job, LANES, Lane, Outcome, Snapshot};
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::format::layout::Layout;
use crate::io::{Completion, Errand, Io, Token};

pub type Report = (Lane, Result<Outcome, Failure>);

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

    fn share(&self) -> Self {
        Self { sender: self.sender.clone(), bell: self.bell.clone() }
    }

    /// A receiver that has gone has stopped, and has no use for it.
    fn send(&self, message: T) {
        _ = self.sender.send(message);
        self.bell.0.wake_by_ref();
    }
}

pub struct Order {
    job: Job,
    snapshot: Snapshot,
    /// The job stops at its next step once this is dead.
    lease: Weak<()>,
    reports: Line<Report>,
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
        let (return_line, reports) = Line::new(waker);
        Desk { orders: self.0.share(), return_line, reports }
    }
}

/// Each order is answered by one report. A shard has at most one in each lane, which bounds both.
pub struct Desk {
    orders: Line<Order>,
    return_line: Line<Report>,
    reports: Receiver<Report>,
}

impl Desk {
    pub(super) fn order(&self, job: Job, snapshot: Snapshot, lease: Weak<()>) {
        self.orders.send(Order { job, snapshot, lease, reports: self.return_line.share() });
    }

    /// Has the janitor look for leases that have ended.
    pub(super) fn nudge(&self) {
        self.orders.bell.0.wake_by_ref();
    }

    pub(super) fn next_report(&self) -> Option<Report> {
        self.reports.try_recv().ok()
    }
}

pub struct Janitor {
    orders: Receiver<Order>,
    layout: Layout,
    limits: Limits,
    /// For each lane, the orders that wait and the one in hand.
    lanes: [(VecDeque<Order>, Option<Errand>); LANES],
    is_dismissed: bool,
}

impl Janitor {
    pub fn new(orders: Receiver<Order>, layout: Layout, limits: Limits) -> Self {
        Self { orders, layout, limits, lanes: Default::default(), is_dismissed: false }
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
                Ok(order) => self.lanes[order.job.lane() as usize].0.push_back(order),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        for (lane, (waiting, errand)) in self.lanes.iter_mut().enumerate() {
            // A topic's deletion waits for its jobs, but must not wait for those ahead of them.
            waiting.retain(|Order { job, lease, reports, .. }| {
                let is_wanted = lease.strong_count() > 0;
                if !is_wanted {
                    reports.send((job.lane(), Err(Failure::Cancelled)));
                }
                is_wanted
            });
            while errand.as_mut().is_none_or(|errand| errand.poll(Token::Errand(lane), io)) {
                *errand = waiting.pop_front().map(|it| start(it, self.layout.clone(), self.limits));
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

fn start(Order { job, snapshot, lease, reports }: Order, layout: Layout, limits: Limits) -> Errand {
    Errand::new(async move |port| {
        let (lane, files) =
            (job.lane(), Files::new(port, layout, snapshot.spec.id, lease, &limits));
        let outcome = job.run(&files, &snapshot, &limits).await;
        files.close(|_| true).await;
        drop(snapshot);
        reports.send((lane, outcome));
        files.rest().await;
    })
}
