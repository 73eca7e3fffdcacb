//! A shard's side of maintenance: it follows the engine's events, starts its logs' jobs, and gives the
//! engine the manifests that they save.

mod finishing;
mod starting;

use std::mem::take;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::due::DueLogs;
use super::lanes::{LANES, Lanes};
use super::schedule::Schedule;
use crate::base::ids::{LogId, Ticket};
use crate::base::limits::Limits;
use crate::base::time::{Backoff, Moment, Now, earliest};
use crate::engine::{Engine, LogEvent, Trim};
use crate::job::{JobSender, Lane};
use crate::partition::LogError;
use crate::replica::{Answer, Answers, Replica};

/// How soon it looks again at a file that is in use, and at a shard without memory to spare.
const SOON: Duration = Duration::from_millis(10);

pub struct Scheduler {
    schedules: FxHashMap<LogId, Box<Schedule>>,
    due: DueLogs,
    lanes: Lanes,
    /// For the bucket as a whole.
    backoff: Backoff,
    has_tier: bool,
    has_reported_no_tier: bool,
    answers: Answers,
}

impl Scheduler {
    pub fn new(job_sender: JobSender, limits: Limits, has_tier: bool) -> Self {
        Self {
            schedules: FxHashMap::default(),
            due: DueLogs::default(),
            lanes: Lanes::new(job_sender, limits),
            backoff: Backoff::default(),
            has_tier,
            has_reported_no_tier: false,
            answers: Answers::new(),
        }
    }

    /// Call it after each poll of the engine. Returns whether the engine may have more to do now.
    pub fn poll(&mut self, engine: &mut Engine, now: Now) -> bool {
        for (log, event) in engine.take_events() {
            self.on_event(log, event, engine.replica(log), now);
        }
        let mut has_acted = false;
        for lane in LANES {
            if let Some(job) = self.lanes.take_finished(lane) {
                self.finish(job, lane, engine, now);
                has_acted = true;
            }
        }
        self.start_slow_jobs(engine, now);
        while let Some((_, log)) = self.next_timer().filter(|&(due, _)| due <= now.moment) {
            self.start_quick_job(log, engine, now);
            has_acted = true;
        }
        has_acted
    }

    pub fn deadline(&self) -> Option<Moment> {
        let may_upload = self.due.has_uploads() && self.lanes.is_free(Lane::Upload);
        earliest([self.next_timer().map(|(due, _)| due), may_upload.then_some(self.backoff.until)])
    }

    /// The answers to trims.
    pub fn answers(&mut self) -> impl Iterator<Item = (Ticket, Result<Answer, LogError>)> {
        self.answers.drain(..)
    }

    #[inline]
    pub fn has_jobs(&self) -> bool {
        self.lanes.has_jobs()
    }

    /// Whether a log that the engine has dropped may still have files in use by a job.
    pub fn works_on(&self, log: LogId) -> bool {
        self.schedules.contains_key(&log) || self.lanes.works_on(log)
    }

    /// Whether the bucket's inventory of a log is known to agree with its manifest.
    pub fn is_published(&self, log: LogId) -> bool {
        self.schedules.get(&log).is_some_and(|it| !it.wants_publish) && !self.lanes.publishes(log)
    }

    pub fn memory_bytes(&self) -> usize {
        self.lanes.memory_bytes()
    }

    /// Cancels all jobs, and starts no more.
    pub fn close(&mut self) {
        self.lanes.close();
        let waiting = self.schedules.values_mut().flat_map(|schedule| take(&mut schedule.trims));
        refuse(waiting.chain(self.lanes.cancel(None)), LogError::Stopping, &mut self.answers);
    }

    fn next_timer(&self) -> Option<(Moment, LogId)> {
        self.due.first_timer().filter(|_| self.lanes.is_free(Lane::Quick))
    }

    /// `replica` is `None` if the log has been dropped, which may be a later event.
    fn on_event(&mut self, log: LogId, event: LogEvent, replica: Option<&Replica>, now: Now) {
        let Some(replica) = replica else {
            if let LogEvent::Trim(trim) = event {
                refuse([trim], LogError::UnknownPartition, &mut self.answers);
            }
            return self.forget(log);
        };
        let (end, checkpointed) = (replica.log().end(), replica.log().checkpointed_segment());
        let schedule =
            self.schedules.entry(log).or_insert_with(|| Box::new(Schedule::new(end, now.moment)));
        match event {
            LogEvent::Opened { has_obsolete_files } => {
                schedule.sweep_at = has_obsolete_files.then_some(now.moment);
                schedule.wants_publish =
                    self.has_tier && (checkpointed > 0 || replica.log().manifest().next_pack > 0);
            }
            LogEvent::Altered => schedule.run_retention_by(now.moment),
            LogEvent::Leads => {
                schedule.publish_thoroughly();
                schedule.run_retention_by(now.moment);
            }
            LogEvent::Released => schedule.run_retention_soon(now.moment),
            LogEvent::Retain(retain_set) => {
                schedule.retain_set = Some(retain_set);
                schedule.run_retention_by(now.moment);
            }
            LogEvent::Checkpointed => {
                schedule.on_checkpoint(checkpointed, now.moment);
                if replica.replication().is_some_and(|it| it.saved_uploads() > 0) {
                    schedule.run_retention_by(now.moment);
                }
                let roll_unix_ms = replica.log().segment_expires_unix_ms();
                schedule.run_retention_when(roll_unix_ms, Duration::ZERO, now);
            }
            LogEvent::DamagedFooter(number) => schedule.note_damaged_footer(number),
            LogEvent::Trim(trim) if self.lanes.is_closed() => {
                refuse([trim], LogError::Stopping, &mut self.answers)
            }
            LogEvent::Trim(trim) => {
                schedule.trims.push(trim);
                // A client waits for it, so it goes before all that is only due.
                schedule.run_retention_by(Moment::default());
            }
            LogEvent::Dropped => {}
        }
        self.due.plan(replica, schedule, &self.lanes);
    }

    fn forget(&mut self, log: LogId) {
        let Some(mut schedule) = self.schedules.remove(&log) else { return };
        self.due.set_timer(log, &mut schedule, None);
        let trims = schedule.trims.into_iter().chain(self.lanes.cancel(Some(log)));
        refuse(trims, LogError::UnknownPartition, &mut self.answers);
    }
}

/// A log that has a timer or a job that was not cancelled, once the engine's events have been taken.
fn live<'a, 'b>(
    log: LogId,
    engine: &'a Engine,
    schedules: &'b mut FxHashMap<LogId, Box<Schedule>>,
) -> (&'a Replica, &'b mut Schedule) {
    let found = engine.replica(log).zip(schedules.get_mut(&log).map(Box::as_mut));
    found.expect("a dropped log has no timer and no job")
}

fn refuse(trims: impl IntoIterator<Item = Trim>, error: LogError, answers: &mut Answers) {
    answers.extend(trims.into_iter().map(|trim| (trim.ticket, Err(error))));
}
