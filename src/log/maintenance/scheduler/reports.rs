//! What the scheduler makes of a job that has ended.

use std::collections::BTreeSet;
use std::mem::replace;
use std::time::Duration;

use super::{Ordered, Parts, SOON, Scheduler, Surveying, refuse, wants_roll};
use crate::base::time::{Moment, Now};
use crate::format::manifest::Manifest;
use crate::log::disk::Disk;
use crate::log::logs::{Queue, Queues};
use crate::log::maintenance::Lane;
use crate::log::maintenance::job::{Failure, Outcome};
use crate::log::maintenance::schedule::{MIN_GAP, grace};
use crate::log::maintenance::survey::Findings;
use crate::log::state::Log;
use crate::log::{Answer, LogError};

const RETRY: Duration = Duration::from_secs(5);
const RETRY_REWRITE: Duration = Duration::from_secs(300);

impl Scheduler {
    pub(super) fn on_outcome(
        &mut self,
        job: Ordered,
        lane: Lane,
        outcome: Outcome,
        parts: &mut Parts,
        now: Now,
    ) {
        let (log, queues) = parts.logs.get_mut(job.log).expect("its job has not been called off");
        if lane == Lane::Upload && self.backoff.succeed() {
            tracing::info!("uploads go on");
        }
        match outcome {
            Outcome::Surveyed(findings) => {
                let Surveying { saves_draft, trims } =
                    job.survey.expect("it was ordered as a survey");
                log.schedule.draft.take_if(|_| saves_draft);
                log.schedule.retain_set.take_if(|_| saves_draft);
                if findings.manifest != log.manifest {
                    log.announce(parts.news);
                    queues.push(Queue::Unsettled, log);
                    // A restore works out retention again, but must be told what clients have deleted.
                    let is_outdated =
                        !trims.is_empty() || loses_objects(&log.manifest, &findings.manifest);
                    log.schedule.wants_publish |= self.has_tier && is_outdated;
                }
                if adopt_findings(log, findings, saves_draft, now) {
                    parts.queries.on_moved(log.id());
                }
                let start = |slot| Ok(Answer::Start(log.manifest.partition(slot).start));
                parts.answers.extend(trims.iter().map(|trim| (trim.ticket, start(trim.slot))));
            }
            Outcome::Drafted(draft) => {
                log.schedule.draft = Some(Box::new(draft));
                log.schedule.survey_by(now.moment);
            }
            Outcome::Swept { is_done } => log.schedule.sweep_at = (!is_done).then_some(now.moment),
            Outcome::Published => _ = log.schedule.publish_backoff.succeed(),
        }
        self.plan(log);
    }

    pub(super) fn on_failure(
        &mut self,
        job: Ordered,
        lane: Lane,
        failure: Failure,
        parts: &mut Parts,
        now: Moment,
    ) {
        let (log, queues) = parts.logs.get_mut(job.log).expect("its job has not been called off");
        if lane == Lane::Quick {
            let is_full = matches!(&failure, Failure::Disk(error) if error.is_out_of_space());
            let error = if is_full { LogError::DiskFull } else { LogError::Storage };
            match job.survey {
                Some(survey) => {
                    refuse(survey.trims, error, parts.answers);
                    log.schedule.survey_by(now + RETRY);
                }
                None => log.schedule.sweep_at = Some(now + RETRY),
            }
            if !replace(&mut log.schedule.is_failing, true) {
                complain(log, queues, &failure, parts.disk);
            }
        } else if job.is_publish || matches!(failure, Failure::Bucket(_)) {
            if self.backoff.fail(now) {
                tracing::error!("{failure}; local copies stay, and uploads are tried again");
            }
            log.schedule.wants_publish = self.has_tier;
            if job.is_publish {
                let own = &mut log.schedule.publish_backoff;
                own.fail(now);
                log.schedule.publish_at = Some(own.until.max(self.backoff.until) + SOON);
            } else {
                log.schedule.put_off_rewrite(self.backoff.until, now);
            }
        } else {
            complain(log, queues, &failure, parts.disk);
            log.schedule.wants_publish |= lane == Lane::Upload;
            log.schedule.put_off_rewrite(now + RETRY_REWRITE, now);
        }
        self.plan(log);
    }
}

fn loses_objects(old: &Manifest, new: &Manifest) -> bool {
    let kept: BTreeSet<_> = new.remote_packs().map(|pack| pack.number).collect();
    old.remote_packs().any(|pack| !kept.contains(&pack.number))
}

/// Returns whether batches have moved or gone.
fn adopt_findings(log: &mut Log, findings: Findings, was_draft: bool, now: Now) -> bool {
    let Findings { manifest, expires_unix_ms, look_unix_ms, proposal } = findings;
    let before = replace(&mut log.manifest, manifest);
    let has_moved = was_draft
        || before.first_segment != log.manifest.first_segment
        || before.packs().ne(log.manifest.packs())
        || before.remote_packs().ne(log.manifest.remote_packs());
    log.count_manifest();
    let roll_unix_ms =
        if wants_roll(log, now) { Some(now.unix_ms) } else { log.segment_expires_unix_ms() };
    let schedule = &mut log.schedule;
    schedule.sweep_at = schedule.sweep_at.or(has_moved.then_some(now.moment));
    schedule.is_failing = false;
    schedule.survey_when(roll_unix_ms, SOON, now);
    let gap =
        if log.spec.lifecycle.retention_ms.is_some() { grace(log.spec.lifecycle) } else { MIN_GAP };
    schedule.survey_when(expires_unix_ms, gap, now);
    schedule.survey_when(look_unix_ms, MIN_GAP, now);
    schedule.proposal = proposal.filter(|_| schedule.rewrite_after <= now.moment);
    if proposal != schedule.proposal {
        schedule.survey_by(schedule.rewrite_after);
    }
    has_moved
}

fn complain(log: &mut Log, queues: &mut Queues, failure: &Failure, disk: &Disk) {
    let cause = match *failure {
        Failure::Damaged { file, at } => {
            let path = disk.layout().file(file);
            format!("{path:?} is damaged at byte {at}; {}", queues.note_damage(log, file))
        }
        _ => failure.to_string(),
    };
    tracing::error!("old records of topic {} cannot be removed for now: {cause}", log.spec.topic);
}
