//! The maintenance worker, which runs every shard's slow jobs, and the queue through which they reach it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Waker;

use tokio::sync::oneshot;

use super::bucket::{Bucket, ClaimLock};
use super::files::Files;
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::format::layout::Layout;
use crate::io::{Completion, Executor, Io, Reactor, Routine};
use crate::storage::Failure;

/// A lane runs one job at a time. There are several, so that no long job holds up a shorter kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Quick,
    Reclaim,
    Compact,
    Upload,
    Mirror,
    /// The rounds of the backup, which go on for as long as this node leads them.
    BackupRounds,
    BackupUpload,
    BackupRefresh,
    SortKeys,
    MergeKeys,
    LiveSets,
}

const LANES: usize = Lane::LiveSets as usize + 1;

/// The sending end of a channel, which wakes the receiver's thread when it is dropped.
#[derive(Clone)]
struct WakingSender<S> {
    // Declared first, so that the receiver finds it gone when it wakes.
    sender: S,
    waker: WakeOnDrop,
}

#[derive(Clone)]
struct WakeOnDrop(Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

impl<T> WakingSender<oneshot::Sender<T>> {
    /// A receiver that has gone has no use for the outcome.
    fn report(self, outcome: T) {
        _ = self.sender.send(outcome);
    }
}

pub struct QueuedJob {
    lane: Lane,
    /// The job stops at its next step once this is dead.
    lease: Weak<()>,
    start: Box<dyn FnOnce(Reactor, Layout, Limits, ClaimLock) -> Routine<Lane> + Send>,
}

/// The maintenance worker ends when this and every job sender are gone.
pub struct JobQueue(WakingSender<Sender<QueuedJob>>);

impl JobQueue {
    /// `waker` is the maintenance worker's, and the receiver is for [`MaintenanceWorker::new`].
    pub fn new(waker: Waker) -> (Self, Receiver<QueuedJob>) {
        let (sender, jobs) = mpsc::channel();
        (Self(WakingSender { sender, waker: WakeOnDrop(waker) }), jobs)
    }

    /// A job sender for the shard that `waker` wakes.
    pub fn job_sender(&self, waker: Waker) -> JobSender {
        JobSender { jobs: self.0.clone(), waker }
    }
}

/// A shard has at most two jobs in each lane, which bounds the maintenance worker's queues.
#[derive(Clone)]
pub struct JobSender {
    jobs: WakingSender<Sender<QueuedJob>>,
    waker: Waker,
}

/// Gives a job's outcome. The shard is woken when that is ready.
pub struct JobHandle<T>(RefCell<oneshot::Receiver<Result<T, Failure>>>);

impl<T> JobHandle<T> {
    /// The job no longer uses any file by then.
    pub fn outcome(&self) -> Option<Result<T, Failure>> {
        match self.0.borrow_mut().try_recv() {
            Ok(outcome) => Some(outcome),
            Err(oneshot::error::TryRecvError::Empty) => None,
            Err(oneshot::error::TryRecvError::Closed) => Some(Err(Failure::Cancelled)),
        }
    }

    /// Like [`Self::outcome`], for a routine on the shard that has submitted the job.
    pub async fn wait(self) -> Result<T, Failure> {
        self.0.into_inner().await.unwrap_or(Err(Failure::Cancelled))
    }
}

impl JobSender {
    /// Has the maintenance worker run `job` on a log's files, unless `lease` ends first.
    pub fn submit<T: Send + 'static>(
        &self,
        lane: Lane,
        log: LogId,
        lease: Weak<()>,
        job: impl AsyncFnOnce(&Files, &Limits) -> Result<T, Failure> + Send + 'static,
    ) -> JobHandle<T> {
        let ((sender, job_handle), own_lease) = (self.outcome_channel(), lease.clone());
        let start = Box::new(move |reactor, layout, limits, claim_lock| -> Routine<Lane> {
            Box::pin(async move {
                let files =
                    Files::new(reactor, layout, log, own_lease, &limits).sharing(claim_lock);
                let outcome = job(&files, &limits).await;
                files.close(|_| true).await;
                sender.report(outcome);
                files.pause().await;
                lane
            })
        });
        self.send(QueuedJob { lane, lease, start });
        job_handle
    }

    /// Likewise for a job that is of no one log.
    pub fn submit_on_bucket<T: Send + 'static>(
        &self,
        lane: Lane,
        lease: Weak<()>,
        job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + Send + 'static,
    ) -> JobHandle<T> {
        let ((sender, job_handle), own_lease) = (self.outcome_channel(), lease.clone());
        let start = Box::new(move |reactor, layout, _, claim_lock| -> Routine<Lane> {
            Box::pin(async move {
                let bucket = Bucket::new(reactor, layout, Some(own_lease)).sharing(claim_lock);
                sender.report(job(&bucket).await);
                lane
            })
        });
        self.send(QueuedJob { lane, lease, start });
        job_handle
    }

    pub fn shard_waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Has the maintenance worker look for leases that have ended, and for routines that a shard has woken.
    pub fn wake_worker(&self) {
        self.jobs.waker.0.wake_by_ref();
    }

    /// A maintenance worker that has stopped drops the job, which cancels it.
    fn send(&self, job: QueuedJob) {
        _ = self.jobs.sender.send(job);
        self.wake_worker();
    }

    fn outcome_channel<T>(
        &self,
    ) -> (WakingSender<oneshot::Sender<Result<T, Failure>>>, JobHandle<T>) {
        let (sender, receiver) = oneshot::channel();
        (WakingSender { sender, waker: WakeOnDrop(self.waker.clone()) }, JobHandle(receiver.into()))
    }
}

#[derive(Default)]
struct LaneState {
    waiting: VecDeque<QueuedJob>,
    is_busy: bool,
}

pub struct MaintenanceWorker {
    jobs: Receiver<QueuedJob>,
    layout: Layout,
    limits: Limits,
    claim_lock: ClaimLock,
    lanes: [LaneState; LANES],
    /// Each job's routine ends with its lane.
    executor: Executor<Lane>,
    is_stopping: bool,
}

impl MaintenanceWorker {
    pub fn new(jobs: Receiver<QueuedJob>, layout: Layout, limits: Limits) -> Self {
        Self {
            jobs,
            layout,
            limits,
            claim_lock: ClaimLock::default(),
            lanes: Default::default(),
            executor: Executor::default(),
            is_stopping: false,
        }
    }

    pub fn run(mut self, io: &mut dyn Io) {
        let mut completions = Vec::new();
        loop {
            self.turn(io, &mut completions);
            if self.is_stopping && self.executor.is_empty() {
                return;
            }
            io.wait(self.deadline(), &mut completions);
        }
    }

    pub fn turn(&mut self, io: &mut dyn Io, completions: &mut Vec<Completion>) {
        self.executor.begin_turn(io, completions);
        self.is_stopping = loop {
            match self.jobs.try_recv() {
                Ok(job) => self.lanes[job.lane as usize].waiting.push_back(job),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        for lane in 0..LANES {
            // A topic's deletion waits for its jobs, but must not wait for those ahead of them.
            self.lanes[lane].waiting.retain(|job| job.lease.strong_count() > 0);
            self.start_next(lane);
        }
        while let Some(lane) = self.executor.next_output() {
            self.lanes[lane as usize].is_busy = false;
            self.start_next(lane as usize);
        }
        self.executor.submit(io);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.executor.deadline()
    }

    fn start_next(&mut self, lane: usize) {
        let lane = &mut self.lanes[lane];
        if !lane.is_busy
            && let Some(job) = lane.waiting.pop_front()
        {
            lane.is_busy = true;
            let (reactor, layout) = (self.executor.reactor().clone(), self.layout.clone());
            self.executor.spawn((job.start)(reactor, layout, self.limits, self.claim_lock.clone()));
        }
    }
}
