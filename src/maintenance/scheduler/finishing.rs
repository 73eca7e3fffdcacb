//! What the scheduler makes of a job that has ended.

use std::mem::replace;
use std::time::Duration;

use super::{SOON, Scheduler, live, refuse};
use crate::base::ids::{LogFile, LogId};
use crate::base::time::{Moment, Now};
use crate::engine::Engine;
use crate::format::manifest::{Manifest, Partition};
use crate::format::uploaded::Uploaded;
use crate::job::Lane;
use crate::maintenance::due::wants_roll;
use crate::maintenance::job::Outcome;
use crate::maintenance::lanes::{Finished, Purpose};
use crate::maintenance::retention::RetentionReport;
use crate::maintenance::schedule::{MIN_GAP, grace};
use crate::partition::LogError;
use crate::replica::{Answer, Replica};
use crate::storage::Failure;

const RETRY: Duration = Duration::from_secs(5);
const RETRY_REWRITE: Duration = Duration::from_secs(300);

impl Scheduler {
    pub(super) fn finish(&mut self, job: Finished, lane: Lane, engine: &mut Engine, now: Now) {
        let Finished { log, purpose, result } = job;
        // A follower has nothing to publish, so its success says nothing of the bucket.
        let is_follower = engine.replica(log).is_some_and(|it| it.leads_in().is_none());
        let has_reached =
            result.as_ref().is_ok_and(|it| !is_follower || !matches!(it, Outcome::Published));
        if lane == Lane::Upload && has_reached && self.backoff.succeed() {
            tracing::info!("uploads go on");
        }
        let (_, schedule) = live(log, engine, &mut self.schedules);
        match result {
            Ok(Outcome::Retained(report)) => self.on_retained(log, purpose, report, engine, now),
            Ok(Outcome::Drafted(draft)) => {
                schedule.draft = Some(Box::new(draft));
                schedule.run_retention_by(now.moment);
            }
            Ok(Outcome::Uploaded(None)) => schedule.run_retention_soon(now.moment),
            Ok(Outcome::Uploaded(Some(uploaded @ Uploaded { number, owner, .. }))) => {
                if !engine.propose_upload(log, owner.leader_epoch, uploaded, now) {
                    let (_, schedule) = live(log, engine, &mut self.schedules);
                    schedule.publish.abandoned.push(LogFile::Object { number, owner });
                    schedule.publish_thoroughly();
                    schedule.put_off_rewrite(now.moment + MIN_GAP, now.moment);
                }
            }
            Ok(Outcome::Swept { is_done }) => schedule.sweep_at = (!is_done).then_some(now.moment),
            Ok(Outcome::Published) => _ = schedule.publish_backoff.succeed(),
            Err(failure) => self.on_failure(log, purpose, lane, failure, engine, now.moment),
        }
        let (replica, schedule) = live(log, engine, &mut self.schedules);
        self.due.plan(replica, schedule, &self.lanes);
    }

    fn on_retained(
        &mut self,
        log: LogId,
        Purpose { saves_draft, trims, .. }: Purpose,
        RetentionReport {
            manifest,
            expires_unix_ms,
            recheck_unix_ms,
            proposal,
            wanted_starts,
            held_starts,
        }: RetentionReport,
        engine: &mut Engine,
        now: Now,
    ) {
        let (replica, schedule) = live(log, engine, &mut self.schedules);
        let before = replica.log().manifest();
        // A restore works out retention again, but must be told what clients have deleted.
        let has_moved_start = |(slot, it): (usize, &Partition)| {
            it.start > before.partition(slot).start && !it.committed.is_empty()
        };
        let was_asked =
            !trims.is_empty() || manifest.partitions.iter().enumerate().any(has_moved_start);
        let ended = ended_objects(replica, &manifest);
        let bucket_is_outdated = manifest != *before
            && (was_asked || !ended.is_empty() || before.next_object != manifest.next_object);
        let have_moved = saves_draft
            || before.first_segment != manifest.first_segment
            || before.sections().ne(manifest.sections())
            || before.remote_sections().ne(manifest.remote_sections())
            || !ended.is_empty();
        if self.has_tier {
            schedule.wants_publish |= bucket_is_outdated;
            schedule.publish.note_ended(ended);
        }
        let lacks_tier =
            !self.has_tier && replica.replication().is_some_and(|it| it.saved_uploads() > 0);
        if lacks_tier && !replace(&mut self.has_reported_no_tier, true) {
            tracing::error!(
                "other nodes upload topic {}, and this one has no --tier; give all nodes the same",
                replica.spec().topic
            );
        }
        schedule.draft.take_if(|_| saves_draft);
        schedule.retain_set.take_if(|_| saves_draft);
        schedule.sweep_at = schedule.sweep_at.or(have_moved.then_some(now.moment));
        schedule.is_failing = false;
        engine.set_manifest(log, manifest, have_moved);
        engine.note_held_starts(log, &held_starts);
        wanted_starts
            .into_iter()
            .for_each(|(slot, start)| engine.propose_start(log, slot, start, now));

        let (replica, schedule) = live(log, engine, &mut self.schedules);
        let start = |slot| Ok(Answer::Start(replica.start(slot)));
        self.answers.extend(trims.iter().map(|trim| (trim.ticket, start(trim.slot))));
        let roll_unix_ms = match wants_roll(replica, now) {
            true => Some(now.unix_ms),
            false => replica.log().segment_expires_unix_ms(),
        };
        schedule.run_retention_when(roll_unix_ms, SOON, now);
        let lifecycle = replica.spec().lifecycle;
        let gap = if lifecycle.retention_ms.is_some() { grace(lifecycle) } else { MIN_GAP };
        schedule.run_retention_when(expires_unix_ms, gap, now);
        schedule.run_retention_when(recheck_unix_ms, MIN_GAP, now);
        schedule.proposal = proposal.filter(|_| schedule.rewrite_after <= now.moment);
        if proposal != schedule.proposal {
            schedule.run_retention_by(schedule.rewrite_after);
        }
    }

    fn on_failure(
        &mut self,
        log: LogId,
        purpose: Purpose,
        lane: Lane,
        failure: Failure,
        engine: &mut Engine,
        now: Moment,
    ) {
        let (_, schedule) = live(log, engine, &mut self.schedules);
        if lane == Lane::Quick {
            let is_full = matches!(&failure, Failure::Disk(error) if error.is_out_of_space());
            let error = if is_full { LogError::DiskFull } else { LogError::Storage };
            refuse(purpose.trims, error, &mut self.answers);
            // No footer is fetched again while there is a draft, and the draft may not be saved without that.
            if matches!(failure, Failure::Damaged { .. }) && schedule.draft.take().is_some() {
                schedule.publish_thoroughly();
                schedule.put_off_rewrite(now + RETRY, now);
            }
            match purpose.is_retention {
                true => schedule.run_retention_by(now + RETRY),
                false => schedule.sweep_at = Some(now + RETRY),
            }
            if !replace(&mut schedule.is_failing, true) {
                report(log, &failure, engine);
            }
        } else if purpose.is_publish || matches!(failure, Failure::Bucket(_)) {
            if self.backoff.fail(now) {
                tracing::error!("{failure}; local copies stay, and uploads are tried again");
            }
            schedule.publish_thoroughly();
            if purpose.is_publish {
                let own = &mut schedule.publish_backoff;
                own.fail(now);
                schedule.publish_at = Some(own.until.max(self.backoff.until) + SOON);
            } else {
                schedule.put_off_rewrite(self.backoff.until, now);
            }
        } else {
            if lane == Lane::Upload {
                schedule.publish_thoroughly();
            }
            schedule.put_off_rewrite(now + RETRY_REWRITE, now);
            report(log, &failure, engine);
        }
    }
}

/// The objects that a replica has no more use for with its next manifest. One may have expired before it was taken in.
fn ended_objects(replica: &Replica, new: &Manifest) -> Vec<LogFile> {
    let old = replica.log().manifest();
    let uploaded = replica.replication().map_or(&[][..], |it| it.entries().uploaded());
    let adopted = uploaded.iter().map(|(_, it)| (it.number, it.owner)).filter(|&(number, _)| {
        (old.next_object..new.next_object).contains(&number) && new.objects.owner(number).is_none()
    });
    let chained = old.objects.removed_in(&new.objects).chain(adopted);
    let listed = &old.listed_objects() - &new.listed_objects();
    chained.map(|(number, owner)| LogFile::Object { number, owner }).chain(listed).collect()
}

fn report(log: LogId, failure: &Failure, engine: &mut Engine) {
    let cause = match *failure {
        Failure::Damaged { file, at } => {
            let path = engine.layout().file(file);
            format!("{path:?} is damaged at byte {at}; {}", engine.note_damage(file))
        }
        _ => failure.to_string(),
    };
    let topic = engine.replica(log).map_or("", |replica| &replica.spec().topic);
    tracing::error!("old records of topic {topic} cannot be removed for now: {cause}");
}
