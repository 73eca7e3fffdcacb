//! The jobs that the maintenance worker has from one shard: at most one in each lane.

use std::sync::Arc;

use super::job::{Job, Outcome};
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::engine::Trim;
use crate::job::{Files, JobHandle, JobSender, Lane, Snapshot};
use crate::storage::Failure;

pub const LANES: [Lane; 4] = [Lane::Quick, Lane::Reclaim, Lane::Compact, Lane::Upload];

/// What the scheduler has to remember of a job until it ends.
pub struct Purpose {
    pub is_retention: bool,
    pub saves_draft: bool,
    /// It reads no segment and no pack.
    pub is_publish: bool,
    /// They are answered when the job ends.
    pub trims: Vec<Trim>,
}

pub struct Finished {
    pub log: LogId,
    pub purpose: Purpose,
    pub result: Result<Outcome, Failure>,
}

struct Running {
    log: LogId,
    /// Dropping it cancels the job.
    lease: Option<Arc<()>>,
    handle: JobHandle<Outcome>,
    memory_bytes: usize,
    purpose: Purpose,
}

pub struct Lanes {
    job_sender: JobSender,
    limits: Limits,
    running: [Option<Running>; LANES.len()],
    is_closed: bool,
}

impl Lanes {
    pub fn new(job_sender: JobSender, limits: Limits) -> Self {
        Self { job_sender, limits, running: Default::default(), is_closed: false }
    }

    pub fn is_free(&self, lane: Lane) -> bool {
        !self.is_closed && self.running[lane as usize].is_none()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    #[inline]
    pub fn has_jobs(&self) -> bool {
        self.running.iter().any(Option::is_some)
    }

    pub fn works_on(&self, log: LogId) -> bool {
        self.running.iter().flatten().any(|job| job.log == log)
    }

    /// Whether a job needs the files of the log to stay.
    pub fn reads(&self, log: LogId) -> bool {
        self.running.iter().flatten().any(|job| job.log == log && !job.purpose.is_publish)
    }

    pub fn publishes(&self, log: LogId) -> bool {
        self.running.iter().flatten().any(|job| job.log == log && job.purpose.is_publish)
    }

    pub fn memory_bytes(&self) -> usize {
        self.running.iter().flatten().map(|job| job.memory_bytes).sum()
    }

    /// The job's lane is free.
    pub fn start(&mut self, job: Job, snapshot: Snapshot, trims: Vec<Trim>) {
        let purpose = Purpose {
            is_retention: matches!(job, Job::Retention(_)),
            saves_draft: matches!(&job, Job::Retention(pass) if pass.is_draft),
            is_publish: matches!(job, Job::Publish { .. }),
            trims,
        };
        let (lane, log, lease) = (job.lane(), snapshot.spec.id, Arc::new(()));
        let memory_bytes = job.memory_bytes(&snapshot.spec, &self.limits) + snapshot.memory_bytes();
        let run =
            async move |files: &Files, limits: &Limits| job.run(files, &snapshot, limits).await;
        let handle = self.job_sender.submit(lane, log, Arc::downgrade(&lease), run);
        self.running[lane as usize] =
            Some(Running { log, lease: Some(lease), handle, memory_bytes, purpose });
    }

    /// Frees the lane if its job has ended, and returns that job unless it was cancelled.
    pub fn take_finished(&mut self, lane: Lane) -> Option<Finished> {
        let running = &mut self.running[lane as usize];
        let result = running.as_ref()?.handle.outcome()?;
        let Running { log, lease, purpose, .. } = running.take()?;
        lease.map(|_| Finished { log, purpose, result })
    }

    /// Cancels the jobs of one log, or of all, and returns the trims that waited for them.
    pub fn cancel(&mut self, log: Option<LogId>) -> Vec<Trim> {
        let mut trims = Vec::new();
        for job in
            self.running.iter_mut().flatten().filter(|job| log.is_none_or(|it| it == job.log))
        {
            job.lease = None;
            trims.append(&mut job.purpose.trims);
            self.job_sender.wake_worker();
        }
        trims
    }

    /// Starts no more jobs.
    pub fn close(&mut self) {
        self.is_closed = true;
    }
}
