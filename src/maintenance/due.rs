//! Which logs wait for which lane, and which job a log is ready for.

use std::collections::{BTreeSet, VecDeque};
use std::mem::replace;

use super::lanes::{LANES, Lanes};
use super::rewrite::Rewrite;
use super::schedule::Schedule;
use crate::base::ids::LogId;
use crate::base::time::{Moment, Now, earliest};
use crate::job::Lane;
use crate::replica::Replica;
use crate::storage::Lifecycle;

#[derive(Default)]
pub struct DueLogs {
    /// For the quick lane.
    timers: BTreeSet<(Moment, LogId)>,
    rewrites: [VecDeque<LogId>; LANES.len()],
    /// They go before the uploads, in the same lane.
    publishes: VecDeque<LogId>,
}

impl DueLogs {
    /// Sets the log's timer, and queues it for the slow jobs that it needs.
    pub fn plan(&mut self, replica: &Replica, schedule: &mut Schedule, lanes: &Lanes) {
        let log = replica.id();
        let due = [sweep_at(log, schedule, lanes), schedule.retention_at, schedule.publish_at];
        self.set_timer(log, schedule, earliest(due));
        if may_publish(replica, schedule) && !replace(&mut schedule.awaits_publish, true) {
            self.publishes.push_back(log);
        }
        if let Some(rewrite) = ready_rewrite(replica, schedule, lanes)
            && !replace(&mut schedule.awaits_rewrite, true)
        {
            self.rewrites[rewrite.lane() as usize].push_back(log);
        }
    }

    pub fn set_timer(&mut self, log: LogId, schedule: &mut Schedule, due: Option<Moment>) {
        if let Some(before) = replace(&mut schedule.timer, due) {
            self.timers.remove(&(before, log));
        }
        self.timers.extend(due.map(|due| (due, log)));
    }

    pub fn first_timer(&self) -> Option<(Moment, LogId)> {
        self.timers.first().copied()
    }

    pub fn has_uploads(&self) -> bool {
        !self.publishes.is_empty() || !self.rewrites[Lane::Upload as usize].is_empty()
    }

    /// It may have been dropped meanwhile.
    pub fn pop_publish(&mut self) -> Option<LogId> {
        self.publishes.pop_front()
    }

    /// It may have been dropped meanwhile.
    pub fn pop_rewrite(&mut self, lane: Lane) -> Option<LogId> {
        self.rewrites[lane as usize].pop_front()
    }
}

pub fn sweep_at(log: LogId, schedule: &Schedule, lanes: &Lanes) -> Option<Moment> {
    schedule.sweep_at.filter(|_| schedule.draft.is_none() && !lanes.reads(log))
}

pub fn ready_rewrite(replica: &Replica, schedule: &Schedule, lanes: &Lanes) -> Option<Rewrite> {
    let Lifecycle { compaction, tiering, .. } = replica.spec().lifecycle;
    let is_tidy = schedule.sweep_at.is_none() && schedule.draft.is_none();
    // The policy may have changed since the retention pass that proposed it.
    let is_wanted = |rewrite: &Rewrite| match rewrite {
        Rewrite::Reclaim { .. } => compaction.is_none() && tiering.is_none(),
        Rewrite::Compact { .. } => {
            compaction.is_some_and(|it| !it.retains_by_set || schedule.retain_set.is_some())
        }
        Rewrite::Upload => {
            tiering.is_some()
                && !schedule.wants_publish
                && replica.leads_in().is_some()
                && !replica.awaits_upload()
        }
        Rewrite::Adopt => true,
    };
    let is_ready = is_tidy && !replica.has_failed() && !lanes.reads(replica.id());
    schedule.proposal.filter(is_wanted).filter(|_| is_ready)
}

/// A draft or a pending entry may name an object that the manifest does not, and a failed log may hold more than it shows.
pub fn may_publish(replica: &Replica, schedule: &Schedule) -> bool {
    let Schedule { wants_publish, publish_at, draft, .. } = schedule;
    *wants_publish
        && publish_at.is_none()
        && draft.is_none()
        && !replica.has_failed()
        && !replica.awaits_upload()
}

/// Whether the last segment is to be sealed: it is old, or none of its messages is served any more.
pub fn wants_roll(replica: &Replica, now: Now) -> bool {
    let (log, mut partitions) = (replica.log(), replica.partitions().enumerate());
    log.segment_expires_unix_ms().is_some()
        && (log.segment_is_old(now)
            || partitions.all(|(slot, it)| {
                replica.spec().is_hidden(slot) || replica.start(slot) >= it.end()
            }))
}
