//! The first shard's part of the backup: it starts and stops the jobs, and passes their tasks on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tokio::sync::watch;

use super::nodes::Nodes;
use super::session::Shared;
use super::{rounds, upload};
use crate::base::ids::{Epoch, LeaderEpoch, Requester};
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::format::backup::ObjectId;
use crate::job::{Bucket, JobHandle, JobSender, Lane, Upload};
use crate::mail::backup::{Order, Progress, Status, Written};
use crate::mail::{CallSender, CallServer, Outcome, Turn};

/// The rounds that this node leads in one epoch. Dropping it ends them.
struct Leading {
    epoch: LeaderEpoch,
    shared: Arc<Shared>,
    /// As of the last round.
    status: Status,
    reports: Receiver<Status>,
    /// When the stopping broker had given its last acknowledgement.
    finishing_since: Option<Moment>,
    _lease: Arc<()>,
    _awake: watch::Sender<()>,
}

struct Job {
    object: ObjectId,
    handle: JobHandle<Written>,
    progress: Progress,
    _lease: Arc<()>,
}

pub struct Backup {
    limits: Limits,
    sender: CallSender,
    calls: CallServer,
    leading: Option<Leading>,
    /// The latest orders that this node has had: one that a restore point waits for, and one in the background.
    jobs: [Option<Job>; 2],
    // Declared last, so that the worker finds all the rest gone when this wakes it.
    job_sender: JobSender,
}

impl Backup {
    pub fn new(job_sender: JobSender, limits: Limits) -> Self {
        let (sender, receiver) = CallSender::new(job_sender.shard_waker());
        let calls = CallServer::new(receiver, Requester::Backup);
        Self { limits, sender, calls, leading: None, jobs: Default::default(), job_sender }
    }

    /// `mirrored_version` is that of the latest catalog which the bucket has.
    #[inline]
    pub fn poll(&mut self, mirrored_version: Option<u64>, turn: &mut Turn) {
        let epoch = match &turn.catalog.cluster {
            Some(cluster) => {
                let leader = cluster.metadata_leader();
                (leader.node == Some(cluster.node) && cluster.has_caught_up).then_some(leader.epoch)
            }
            None => Some(LeaderEpoch(0)),
        };
        if self.leading.as_ref().map(|it| it.epoch) != epoch {
            self.leading = epoch.map(|it| self.lead(it, turn.now.moment));
            self.job_sender.wake_worker();
        }
        if let (Some(leading), Some(version)) = (&self.leading, mirrored_version) {
            leading.shared.unmirrored_version.store(version + 1, Relaxed);
        }
        if self.calls.admit(turn) {
            if let Some(Leading { status, reports, .. }) = &mut self.leading {
                reports.try_iter().for_each(|it| *status = it);
            }
            self.job_sender.wake_worker();
        }
    }

    pub fn on_outcome(&mut self, part: usize, outcome: Outcome) {
        self.calls.on_outcome(part, outcome);
        self.job_sender.wake_worker();
    }

    /// `None` unless this node leads the backup.
    pub fn status(&self, now: Moment) -> Option<Status> {
        let (interval_ms, age_ms) =
            (self.limits.backup_interval.as_millis() as u64, self.age(now)?.as_millis() as u64);
        let Leading { shared, status, .. } = self.leading.as_ref()?;
        Some(Status { interval_ms, age_ms, is_age_known: shared.is_age_known(), ..status.clone() })
    }

    /// For a broker that acknowledges nothing more. Returns whether the bucket has all that there was at the first call.
    pub fn finish(&mut self, now: Moment) -> bool {
        let Some(Leading { shared, finishing_since, .. }) = &mut self.leading else { return true };
        if finishing_since.is_none() {
            shared.hurry.notify_one();
            self.job_sender.wake_worker();
        }
        shared.covers(*finishing_since.get_or_insert(now))
    }

    /// `epoch` is that of this start.
    pub fn take_order(&mut self, order: Order, epoch: Epoch) -> Progress {
        let (job, object) = (&mut self.jobs[usize::from(order.is_background)], order.object);
        let is_for_this_start = order.start.is_none_or(|it| it == epoch);
        if is_for_this_start
            && !order.parts.is_empty()
            && job.as_ref().is_none_or(|it| it.object < object)
        {
            let lane = if order.is_background { Lane::BackupRefresh } else { Lane::BackupUpload };
            let (lease, sender, window) =
                (Arc::new(()), self.sender.clone(), self.limits.upload_parts);
            let run =
                async move |bucket: &Bucket| upload::run(bucket, &sender, order, window).await;
            let handle = self.job_sender.submit_on_bucket(lane, Arc::downgrade(&lease), run);
            *job = Some(Job { object, handle, progress: Progress::Running, _lease: lease });
        }
        let Some(job) = job.as_mut().filter(|it| it.object == object) else {
            return Progress::Failed("it has restarted, or taken a later order".into());
        };
        if let Progress::Running = job.progress
            && let Some(outcome) = job.handle.outcome()
        {
            job.progress =
                outcome.map_or_else(|it| Progress::Failed(it.to_string()), Progress::Done);
        }
        job.progress.clone()
    }

    /// `None` unless this node leads the backup.
    pub fn age(&self, now: Moment) -> Option<Duration> {
        self.leading.as_ref().map(|it| it.shared.age(now))
    }

    pub fn memory_bytes(&self) -> usize {
        let running =
            self.jobs.iter().flatten().filter(|it| matches!(it.progress, Progress::Running));
        running.count() * (MIB + Upload::memory_bytes(self.limits.upload_parts))
            + self.leading.as_ref().map_or(0, |it| it.shared.memory_bytes())
    }

    fn lead(&self, epoch: LeaderEpoch, now: Moment) -> Leading {
        let (lease, shared, (awake, sleeper)) =
            (Arc::new(()), Arc::new(Shared::new(now)), watch::channel(()));
        let (sender, limits, own) = (self.sender.clone(), self.limits, Arc::clone(&shared));
        let (reporter, reports) = mpsc::channel();
        let run = async move |bucket: &Bucket| {
            let nodes = Nodes::new(sender, bucket.reactor().clone(), sleeper);
            rounds::run(bucket, &nodes, &own, reporter, epoch, &limits).await;
            Ok(())
        };
        self.job_sender.submit_on_bucket(Lane::BackupRounds, Arc::downgrade(&lease), run);
        Leading {
            epoch,
            shared,
            status: Status::default(),
            reports,
            finishing_since: None,
            _lease: lease,
            _awake: awake,
        }
    }
}
