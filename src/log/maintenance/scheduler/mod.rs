//! A shard's side of maintenance: it orders its logs' jobs, and adopts the manifests that they save.

mod reports;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use super::job::{Job, Outcome, Rewrite, Snapshot};
use super::survey::Survey;
use super::{Files, JobHandle, JobSender, Lane, Schedule, obsolete};
use crate::base::ids::{LogId, Ticket};
use crate::base::limits::{BLOCK_BYTES, Limits};
use crate::base::position::Offset;
use crate::base::time::{Backoff, Moment, Now, earliest};
use crate::cache::Cache;
use crate::log::checkpoint::Checkpointer;
use crate::log::disk::Disk;
use crate::log::logs::{Logs, Queue};
use crate::log::memory::Memory;
use crate::log::query::Queries;
use crate::log::state::{Answers, Log};
use crate::log::{Answer, Lifecycle, LogError, News, RetainSet};

/// How soon it looks again at a file that is in use, and at a shard without memory to spare.
const SOON: Duration = Duration::from_millis(10);

/// Those of the maintenance worker's lanes that it uses.
const LANES: [Lane; 4] = [Lane::Quick, Lane::Reclaim, Lane::Compact, Lane::Upload];

/// The parts of the engine that maintenance works on.
pub struct Parts<'a> {
    pub logs: &'a mut Logs,
    pub disk: &'a mut Disk,
    pub cache: &'a mut Cache,
    pub checkpointer: &'a mut Checkpointer,
    pub memory: &'a Memory,
    pub queries: &'a mut Queries,
    pub answers: &'a mut Answers,
    pub news: &'a mut Vec<News>,
}

struct Trim {
    ticket: Ticket,
    slot: usize,
    before: Offset,
}

/// A job that the maintenance worker has.
struct Ordered {
    log: LogId,
    /// Dropping it calls the job off.
    lease: Option<Arc<()>>,
    job_handle: JobHandle<Outcome>,
    memory_bytes: usize,
    /// It reads no segment and no pack.
    is_publish: bool,
    survey: Option<Surveying>,
}

/// What depends on a survey that has been ordered.
struct Surveying {
    saves_draft: bool,
    trims: Vec<Trim>,
}

pub struct Scheduler {
    job_sender: JobSender,
    limits: Limits,
    timers: BTreeSet<(Moment, LogId)>,
    /// Those that no survey has taken yet.
    trims: BTreeMap<LogId, Vec<Trim>>,
    /// For each lane, its job and the logs that wait for a rewrite in it.
    ordered: [Option<Ordered>; LANES.len()],
    waiting: [VecDeque<LogId>; LANES.len()],
    /// They go before the uploads, in the same lane.
    unpublished: VecDeque<LogId>,
    backoff: Backoff,
    has_tier: bool,
    is_closed: bool,
}

impl Scheduler {
    pub fn new(job_sender: JobSender, limits: Limits, has_tier: bool) -> Self {
        Self {
            job_sender,
            has_tier,
            unpublished: VecDeque::new(),
            backoff: Backoff::default(),
            limits,
            timers: BTreeSet::new(),
            trims: BTreeMap::new(),
            ordered: Default::default(),
            waiting: Default::default(),
            is_closed: false,
        }
    }

    pub fn adopt(&mut self, log: &mut Log) {
        log.schedule.wants_publish = self.has_tier && log.saved.end.segment() > 0;
        self.plan(log);
    }

    /// Has a log whose settings have changed surveyed again.
    pub fn reconsider(&mut self, log: &mut Log, now: Moment) {
        log.schedule.survey_by(now);
        self.plan(log);
    }

    pub fn retain(&mut self, log: &mut Log, retain_set: RetainSet, now: Moment) {
        log.schedule.retain_set = Some(retain_set);
        self.reconsider(log, now);
    }

    /// Calls off a deleted log's jobs. Its files are in use until [`Self::works_on`] is false.
    pub fn forget(&mut self, log: &mut Log, answers: &mut Answers) {
        self.set_timer(log, None);
        refuse(
            self.trims.remove(&log.id()).unwrap_or_default(),
            LogError::UnknownPartition,
            answers,
        );
        self.call_off(|id| id == log.id(), LogError::UnknownPartition, answers);
    }

    pub fn close(&mut self, answers: &mut Answers) {
        self.is_closed = true;
        let trims = std::mem::take(&mut self.trims).into_values().flatten().collect();
        refuse(trims, LogError::Stopping, answers);
        self.call_off(|_| true, LogError::Stopping, answers);
    }

    pub fn works_on(&self, log: LogId) -> bool {
        self.ordered.iter().flatten().any(|job| job.log == log)
    }

    /// Whether a job needs the files of the log to stay.
    fn reads(&self, log: LogId) -> bool {
        self.ordered.iter().flatten().any(|job| job.log == log && !job.is_publish)
    }

    pub fn memory_bytes(&self) -> usize {
        self.ordered.iter().flatten().map(|job| job.memory_bytes).sum()
    }

    /// Returns the answer, unless that has to wait for a survey.
    pub fn trim(
        &mut self,
        ticket: Ticket,
        log: &mut Log,
        partition: u32,
        before: Option<Offset>,
    ) -> Result<Option<Answer>, LogError> {
        let slot = log.slot(partition)?;
        let (start, end) = (log.manifest.partition(slot).start, log.visible(slot).next_offset);
        match before.unwrap_or(end) {
            _ if log.has_failed => Err(LogError::Storage),
            before if !(Offset(0)..=end).contains(&before) => Err(LogError::OffsetOutOfRange),
            before if before <= start => Ok(Some(Answer::Start(start))),
            before => {
                self.trims.entry(log.id()).or_default().push(Trim { ticket, slot, before });
                // Someone waits for it, so it goes before all that is only due.
                log.schedule.survey_by(Moment::default());
                self.set_timer(log, log.schedule.survey_at);
                Ok(None)
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let has_uploads =
            !self.unpublished.is_empty() || !self.waiting[Lane::Upload as usize].is_empty();
        earliest([
            self.next_visit(),
            (has_uploads && self.is_free(Lane::Upload)).then_some(self.backoff.until),
        ])
    }

    fn next_visit(&self) -> Option<Moment> {
        self.timers.first().filter(|_| self.is_free(Lane::Quick)).map(|&(due, _)| due)
    }

    fn is_free(&self, lane: Lane) -> bool {
        !self.is_closed && self.ordered[lane as usize].is_none()
    }

    pub fn poll(&mut self, parts: &mut Parts, now: Now) {
        for lane in LANES {
            let ordered = &mut self.ordered[lane as usize];
            let Some(outcome) = ordered.as_ref().and_then(|job| job.job_handle.outcome()) else {
                continue;
            };
            let job = ordered.take().expect("the lane has a job");
            match outcome {
                _ if job.lease.is_none() => {}
                Ok(outcome) => self.on_outcome(job, lane, outcome, parts, now),
                Err(failure) => self.on_failure(job, lane, failure, parts, now.moment),
            }
        }
        while let Some((log, _)) = parts.logs.pop(Queue::Saved) {
            log.schedule.on_saved(log.saved.end.segment(), now.moment);
            log.schedule.survey_when(log.segment_expires_unix_ms(), Duration::ZERO, now);
            self.plan(log);
        }
        let may_upload = self.backoff.until <= now.moment;
        while may_upload
            && self.is_free(Lane::Upload)
            && let Some(id) = self.unpublished.pop_front()
        {
            if let Some((log, _)) = parts.logs.get_mut(id) {
                self.publish(log, now);
            }
        }
        for lane in [Lane::Reclaim, Lane::Compact, Lane::Upload] {
            while self.is_free(lane)
                && (may_upload || lane != Lane::Upload)
                && let Some(id) = self.waiting[lane as usize].pop_front()
            {
                if let Some((log, _)) = parts.logs.get_mut(id) {
                    self.rewrite(log, lane, now);
                }
            }
        }
        while self.next_visit().is_some_and(|due| due <= now.moment) {
            let (_, id) = self.timers.pop_first().expect("one is due");
            self.visit(id, parts, now);
        }
    }

    /// Gives a log whose time has come the quick job that it needs.
    fn visit(&mut self, id: LogId, parts: &mut Parts, now: Now) {
        let (log, queues) = parts.logs.get_mut(id).expect("a deleted log has no timer");
        log.schedule.timer = None;
        log.schedule.publish_at.take_if(|due| *due <= now.moment);
        if log.has_failed {
            return refuse(
                self.trims.remove(&id).unwrap_or_default(),
                LogError::Storage,
                parts.answers,
            );
        }
        // Clients that wait for a trim take turns with a long sweep.
        let yields = replace(&mut log.schedule.was_swept, false) && self.trims.contains_key(&id);
        if !yields && self.sweep_at(log).is_some_and(|due| due <= now.moment) {
            let index = |slot: usize| &log.partitions[slot].index;
            if !parts.disk.release(id, obsolete(&log.spec, &log.manifest, index)) {
                return self.set_timer(log, Some(now.moment + SOON));
            }
            log.schedule.was_swept = true;
            return self.order(
                Job::Sweep,
                Snapshot::of(log, log.manifest.clone(), now.unix_ms),
                None,
            );
        }
        if log.schedule.survey_at.is_none_or(|due| due > now.moment) {
            return self.plan(log);
        }
        log.schedule.begin_survey(log.spec.lifecycle, now.moment);
        if wants_roll(log, now) && parts.memory.admits_appends(parts.cache) {
            log.roll(parts.cache);
            queues.push(Queue::Ready, log);
            queues.push(Queue::Unsettled, log);
            parts.checkpointer.note_append(BLOCK_BYTES, now.moment);
            log.schedule.awaited_segment = log.tail.end().segment();
        }
        self.survey(log, now);
    }

    fn survey(&mut self, log: &mut Log, now: Now) {
        let trims = self.trims.remove(&log.id()).unwrap_or_default();
        if !trims.is_empty() && log.saved.end.segment() < log.tail.end().segment() {
            log.schedule.awaited_segment = log.tail.end().segment();
        }
        if log.spec.lifecycle.tiering.is_some() {
            log.schedule.awaited_segment = log.saved.end.segment() + 1;
        }
        let (is_draft, mut manifest) = match &log.schedule.draft {
            Some(draft) => (true, (**draft).clone()),
            None => (false, log.manifest.clone()),
        };
        manifest.sequence = log.manifest.sequence;
        manifest.upgraded_unix_ms = log.manifest.upgraded_unix_ms;
        for (slot, partition) in log.manifest.partitions.iter().enumerate() {
            manifest.partition_mut(slot).start = partition.start;
        }
        let survey = Survey {
            trims: trims.iter().map(|trim| (trim.slot, trim.before)).collect(),
            may_drop: !self.reads(log.id()),
            is_draft,
        };
        let snapshot = Snapshot::of(log, manifest, now.unix_ms);
        self.order(Job::Survey(survey), snapshot, Some(Surveying { saves_draft: is_draft, trims }));
    }

    /// A log that is not ready has a quick job to come, after which it is queued again.
    fn rewrite(&mut self, log: &mut Log, lane: Lane, now: Now) {
        log.schedule.awaits_rewrite = false;
        let Some(rewrite) = self.proposal(log).filter(|&it| Job::Rewrite(it).lane() == lane) else {
            // It may have been proposed another kind while it waited.
            return self.plan(log);
        };
        log.schedule.proposal = None;
        let mut snapshot = Snapshot::of(log, log.manifest.clone(), now.unix_ms);
        if rewrite == Rewrite::Upload {
            snapshot.manifest.next_pack = log.manifest.next_pack.max(log.schedule.next_object);
            log.schedule.next_object = snapshot.manifest.next_pack + 1;
        }
        self.order(Job::Rewrite(rewrite), snapshot, None);
    }

    fn publish(&mut self, log: &mut Log, now: Now) {
        log.schedule.awaits_publish = false;
        log.schedule.wants_publish &= self.has_tier;
        if may_publish(log) {
            log.schedule.wants_publish = false;
            self.order(Job::Publish, Snapshot::of(log, log.manifest.clone(), now.unix_ms), None);
        }
    }

    fn order(&mut self, job: Job, snapshot: Snapshot, survey: Option<Surveying>) {
        let lease = Arc::new(());
        let (lane, log, is_publish) = (job.lane(), snapshot.spec.id, matches!(job, Job::Publish));
        let memory_bytes = job.memory_bytes(&snapshot.spec, &self.limits) + snapshot.memory_bytes();
        let run =
            async move |files: &Files, limits: &Limits| job.run(files, &snapshot, limits).await;
        let job_handle = self.job_sender.order(lane, log, Arc::downgrade(&lease), run);
        self.ordered[lane as usize] =
            Some(Ordered { log, lease: Some(lease), job_handle, memory_bytes, is_publish, survey });
    }

    /// Sets the log's timer, and queues it for the slow jobs that it needs.
    fn plan(&mut self, log: &mut Log) {
        self.set_timer(
            log,
            earliest([self.sweep_at(log), log.schedule.survey_at, log.schedule.publish_at]),
        );
        if may_publish(log) && !replace(&mut log.schedule.awaits_publish, true) {
            self.unpublished.push_back(log.id());
        }
        if let Some(rewrite) = self.proposal(log)
            && !replace(&mut log.schedule.awaits_rewrite, true)
        {
            self.waiting[Job::Rewrite(rewrite).lane() as usize].push_back(log.id());
        }
    }

    fn sweep_at(&self, log: &Log) -> Option<Moment> {
        log.schedule.sweep_at.filter(|_| log.schedule.draft.is_none() && !self.reads(log.id()))
    }

    /// The rewrite that the log is ready for.
    fn proposal(&self, log: &Log) -> Option<Rewrite> {
        let Lifecycle { compaction, tiering, .. } = log.spec.lifecycle;
        let is_tidy = log.schedule.sweep_at.is_none() && log.schedule.draft.is_none();
        // The policy may have changed since the survey.
        let is_wanted = |rewrite: &Rewrite| match rewrite {
            Rewrite::Reclaim { .. } => compaction.is_none() && tiering.is_none(),
            Rewrite::Compact { .. } => {
                compaction.is_some_and(|it| !it.retains_by_set || log.schedule.retain_set.is_some())
            }
            Rewrite::Upload => tiering.is_some() && !log.schedule.wants_publish,
        };
        log.schedule
            .proposal
            .filter(is_wanted)
            .filter(|_| is_tidy && !log.has_failed && !self.reads(log.id()))
    }

    fn set_timer(&mut self, log: &mut Log, due: Option<Moment>) {
        if let Some(before) = replace(&mut log.schedule.timer, due) {
            self.timers.remove(&(before, log.id()));
        }
        self.timers.extend(due.map(|due| (due, log.id())));
    }

    fn call_off(&mut self, picks: impl Fn(LogId) -> bool, error: LogError, answers: &mut Answers) {
        for job in self.ordered.iter_mut().flatten().filter(|job| picks(job.log)) {
            job.lease = None;
            if let Some(survey) = job.survey.take() {
                refuse(survey.trims, error, answers);
            }
            self.job_sender.nudge();
        }
    }
}

/// A draft may name an object that the manifest does not, and a failed log may hold more than it shows.
fn may_publish(log: &Log) -> bool {
    let Schedule { wants_publish, publish_at, draft, .. } = &log.schedule;
    *wants_publish && publish_at.is_none() && draft.is_none() && !log.has_failed
}

/// Whether the last segment is to be sealed: it is old, or nothing in it is served any more.
fn wants_roll(log: &Log, now: Now) -> bool {
    let is_empty = |slot: usize| {
        log.manifest.partition(slot).start >= log.partitions[slot].index.totals().next_offset
    };
    log.segment_opened_unix_ms.is_some()
        && (log.segment_is_old(now) || (0..log.partitions.len()).all(is_empty))
}

fn refuse(trims: Vec<Trim>, error: LogError, answers: &mut Answers) {
    answers.extend(trims.into_iter().map(|trim| (trim.ticket, Err(error))));
}
