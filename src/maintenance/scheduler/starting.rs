//! Starts the jobs that logs are ready for, as their lanes become free.

use std::mem::{replace, take};

use super::{SOON, Scheduler, live, refuse};
use crate::base::ids::LogId;
use crate::base::time::Now;
use crate::engine::Engine;
use crate::format::manifest::Manifest;
use crate::job::{Lane, Snapshot};
use crate::maintenance::due::{may_publish, ready_rewrite, sweep_at, wants_roll};
use crate::maintenance::job::Job;
use crate::maintenance::retention::Retention;
use crate::maintenance::rewrite::Rewrite;
use crate::maintenance::schedule::Schedule;
use crate::partition::LogError;
use crate::replica::Replica;

impl Scheduler {
    pub(super) fn start_slow_jobs(&mut self, engine: &Engine, now: Now) {
        let may_upload = self.backoff.until <= now.moment;
        while may_upload
            && self.lanes.is_free(Lane::Upload)
            && let Some(log) = self.due.pop_publish()
        {
            engine.replica(log).into_iter().for_each(|replica| self.start_publish(replica, now));
        }
        for lane in [Lane::Reclaim, Lane::Compact, Lane::Upload] {
            while self.lanes.is_free(lane)
                && (may_upload || lane != Lane::Upload)
                && let Some(log) = self.due.pop_rewrite(lane)
            {
                engine.replica(log).into_iter().for_each(|it| self.start_rewrite(it, lane, now));
            }
        }
    }

    /// Gives a log whose timer is due the sweep or the retention pass that it needs.
    pub(super) fn start_quick_job(&mut self, log: LogId, engine: &mut Engine, now: Now) {
        let (replica, schedule) = live(log, engine, &mut self.schedules);
        self.due.set_timer(log, schedule, None);
        schedule.publish_at.take_if(|due| *due <= now.moment);
        if replica.has_failed() {
            return refuse(take(&mut schedule.trims), LogError::Storage, &mut self.answers);
        }
        // Clients that wait for a trim take turns with a long sweep.
        let yields = replace(&mut schedule.was_swept, false) && !schedule.trims.is_empty();
        if !yields && sweep_at(log, schedule, &self.lanes).is_some_and(|due| due <= now.moment) {
            return self.start_sweep(log, engine, now);
        }
        if schedule.retention_at.is_none_or(|due| due > now.moment) {
            return self.due.plan(replica, schedule, &self.lanes);
        }
        schedule.begin_retention(replica.spec().lifecycle, now.moment);
        let has_rolled = wants_roll(replica, now) && engine.roll(log, now.moment);
        self.start_retention(log, has_rolled, engine, now);
    }

    fn start_sweep(&mut self, log: LogId, engine: &mut Engine, now: Now) {
        let is_released = engine.release_obsolete(log);
        let (replica, schedule) = live(log, engine, &mut self.schedules);
        if !is_released {
            return self.due.set_timer(log, schedule, Some(now.moment + SOON));
        }
        schedule.was_swept = true;
        let snapshot = snapshot(replica, schedule, replica.log().manifest().clone(), now);
        self.lanes.start(Job::Sweep, snapshot, Vec::new());
    }

    fn start_retention(&mut self, log: LogId, has_rolled: bool, engine: &Engine, now: Now) {
        let (replica, schedule) = live(log, engine, &mut self.schedules);
        let (last, checkpointed) =
            (replica.log().end().segment(), replica.log().checkpointed_segment());
        let trims = take(&mut schedule.trims);
        // In a cluster, those that the log's group has committed.
        let committed = (0..replica.partitions().len()).map(|slot| (slot, replica.start(slot)));
        let mut starts = Vec::from_iter(
            committed.filter(|&(slot, it)| it > replica.log().manifest().partition(slot).start),
        );
        starts.extend(trims.iter().map(|trim| (trim.slot, trim.before)));
        if replica.spec().lifecycle.tiering.is_some() {
            schedule.awaited_segment = checkpointed + 1;
        } else if has_rolled || (!starts.is_empty() && checkpointed < last) {
            schedule.awaited_segment = last;
        }
        let durable = replica.log().manifest();
        let mut manifest = schedule.draft.as_deref().unwrap_or(durable).clone();
        manifest.sequence = durable.sequence;
        manifest.upgraded_unix_ms = durable.upgraded_unix_ms;
        for (slot, partition) in durable.partitions.iter().enumerate() {
            manifest.partition_mut(slot).start = partition.start;
        }
        let pass = Retention {
            trims: starts,
            held: replica.held(),
            may_drop: !self.lanes.reads(log),
            is_draft: schedule.draft.is_some(),
        };
        self.lanes.start(Job::Retention(pass), snapshot(replica, schedule, manifest, now), trims);
    }

    /// A log that is not ready has a quick job to come, after which it is queued again.
    fn start_rewrite(&mut self, replica: &Replica, lane: Lane, now: Now) {
        let Some(schedule) = self.schedules.get_mut(&replica.id()) else { return };
        schedule.awaits_rewrite = false;
        let ready = ready_rewrite(replica, schedule, &self.lanes);
        let Some(rewrite) = ready.filter(|it| it.lane() == lane) else {
            // Another kind of rewrite may have been proposed while it waited.
            return self.due.plan(replica, schedule, &self.lanes);
        };
        schedule.proposal = None;
        let mut manifest = replica.log().manifest().clone();
        if rewrite == Rewrite::Upload {
            let committed = replica.replication().and_then(|it| it.entries().uploaded().last());
            let unused = committed.map_or(0, |it| it.1.number + 1).max(schedule.next_object);
            manifest.next_pack = manifest.next_pack.max(unused);
            schedule.next_object = manifest.next_pack + 1;
        }
        self.lanes.start(
            Job::Rewrite(rewrite),
            snapshot(replica, schedule, manifest, now),
            Vec::new(),
        );
    }

    fn start_publish(&mut self, replica: &Replica, now: Now) {
        let Some(schedule) = self.schedules.get_mut(&replica.id()) else { return };
        schedule.awaits_publish = false;
        schedule.wants_publish &= self.has_tier;
        if may_publish(replica, schedule) {
            schedule.wants_publish = false;
            // If this fails to delete those that were abandoned, a later leader does.
            schedule.publish.damaged_footers.clone_from(&schedule.damaged_footers);
            let job = Job::Publish(take(&mut schedule.publish));
            let snapshot = snapshot(replica, schedule, replica.log().manifest().clone(), now);
            self.lanes.start(job, snapshot, Vec::new());
        }
    }
}

fn snapshot(replica: &Replica, schedule: &Schedule, manifest: Manifest, now: Now) -> Snapshot {
    Snapshot::of(replica, manifest, schedule.retain_set.clone(), now.unix_ms)
}
