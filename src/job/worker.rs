//! The maintenance worker, which runs every shard's slow jobs, and the queue through which they reach it.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Waker;

use super::bucket::{Bucket, ClaimLock};
use super::files::Files;
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::format::layout::Layout;
use crate::io::{Completion, Io, Routine, Token};
use crate::storage::Failure;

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
    LiveSets,
}

const LANES: usize = Lane::LiveSets as usize + 1;

/// A sender that wakes its receiver's thread, also when it is dropped.
struct WakingSender<T> {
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

impl<T> WakingSender<T> {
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

impl<T> Clone for WakingSender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: self.bell.clone() }
    }
}

pub struct QueuedJob {
    lane: Lane,
    /// The job stops at its next step once this is dead.
    lease: Weak<()>,
    start: Box<dyn FnOnce(Layout, Limits, ClaimLock) -> Routine + Send>,
}

/// The maintenance worker ends when this and every job sender are gone.
pub struct JobQueue(WakingSender<QueuedJob>);

impl JobQueue {
    /// `waker` is the maintenance worker's, and the receiver is for [`MaintenanceWorker::new`].
    pub fn new(waker: Waker) -> (Self, Receiver<QueuedJob>) {
        let (line, orders) = WakingSender::new(waker);
        (Self(line), orders)
    }

    /// A job sender for the shard that `waker` wakes.
    pub fn job_sender(&self, waker: Waker) -> JobSender {
        JobSender { orders: self.0.clone(), waker }
    }
}

/// A shard has at most two jobs in each lane, which bounds the maintenance worker's queues.
#[derive(Clone)]
pub struct JobSender {
    orders: WakingSender<QueuedJob>,
    waker: Waker,
}

/// Gives a job's outcome. The shard is woken when that is ready.
pub struct JobHandle<T>(Receiver<Result<T, Failure>>);

impl<T> JobHandle<T> {
    /// The job no longer uses any file by then.
    pub fn outcome(&self) -> Option<Result<T, Failure>> {
        match self.0.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(Failure::Cancelled)),
        }
    }
}

impl JobSender {
    /// Has the maintenance worker run `job` on a log's files, unless `lease` ends first.
    pub fn order<T: Send + 'static>(
        &self,
        lane: Lane,
        log: LogId,
        lease: Weak<()>,
        job: impl AsyncFnOnce(&Files, &Limits) -> Result<T, Failure> + Send + 'static,
    ) -> JobHandle<T> {
        let ((report, job_handle), own_lease) =
            (WakingSender::new(self.waker.clone()), lease.clone());
        let start = Box::new(move |layout, limits, claim_lock| {
            Routine::new(async move |port| {
                let files = Files::new(port, layout, log, own_lease, &limits).sharing(claim_lock);
                let outcome = job(&files, &limits).await;
                files.close(|_| true).await;
                report.send(outcome);
                files.rest().await;
            })
        });
        self.orders.send(QueuedJob { lane, lease, start });
        JobHandle(job_handle)
    }

    /// Likewise for a job that is of no one log.
    pub fn order_on_bucket<T: Send + 'static>(
        &self,
        lane: Lane,
        lease: Weak<()>,
        job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + Send + 'static,
    ) -> JobHandle<T> {
        let ((report, job_handle), own_lease) =
            (WakingSender::new(self.waker.clone()), lease.clone());
        let start = Box::new(move |layout, _, claim_lock| {
            Routine::new(async move |port| {
                let bucket = Bucket::new(port, layout, Some(own_lease)).sharing(claim_lock);
                report.send(job(&bucket).await)
            })
        });
        self.orders.send(QueuedJob { lane, lease, start });
        JobHandle(job_handle)
    }

    /// Has the maintenance worker look for leases that have ended.
    pub fn nudge(&self) {
        self.orders.bell.0.wake_by_ref();
    }
}

pub struct MaintenanceWorker {
    orders: Receiver<QueuedJob>,
    layout: Layout,
    limits: Limits,
    claim_lock: ClaimLock,
    /// For each lane, the orders that wait and the one in hand.
    lanes: [(VecDeque<QueuedJob>, Option<Routine>); LANES],
    is_dismissed: bool,
}

impl MaintenanceWorker {
    pub fn new(orders: Receiver<QueuedJob>, layout: Layout, limits: Limits) -> Self {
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
            if self.is_dismissed && self.lanes.iter().all(|(_, routine)| routine.is_none()) {
                return;
            }
            io.wait(self.deadline(), &mut completions);
        }
    }

    pub fn turn(&mut self, io: &mut dyn Io, completions: &mut Vec<Completion>) {
        for completion in completions.drain(..) {
            let Token::Routine(lane) = completion.token else {
                unreachable!("it runs only routines")
            };
            self.lanes[lane].1.as_mut().expect("it waits for this").handle(completion);
        }
        self.is_dismissed = loop {
            match self.orders.try_recv() {
                Ok(order) => self.lanes[order.lane as usize].0.push_back(order),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        for (lane, (waiting, routine)) in self.lanes.iter_mut().enumerate() {
            // A topic's deletion waits for its jobs, but must not wait for those ahead of them.
            waiting.retain(|order| order.lease.strong_count() > 0);
            while routine.as_mut().is_none_or(|routine| routine.poll(Token::Routine(lane), io)) {
                *routine = waiting.pop_front().map(|it| {
                    (it.start)(self.layout.clone(), self.limits, self.claim_lock.clone())
                });
                if routine.is_none() {
                    break;
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest(self.lanes.iter().map(|(_, routine)| routine.as_ref()?.deadline()))
    }
}
