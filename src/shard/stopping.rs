//! How a shard stops.
//!
//! 1. A member of a cluster hands its logs over, and goes on serving until the others lead them.
//! 2. A single node with a bucket lets its requests end, and then brings the backup up to date.
//! 3. The shard syncs and closes its logs, and serves the other shards until they have done so too.
//!
//! The first two steps have a time limit, and nothing that is on the disk depends on them.

use std::time::Duration;

use super::Shard;
use crate::base::time::{Moment, Now};
use crate::mail::Turn;
use crate::net::Protocol;

/// The time limits of the handover, and of the last backup with the wait for requests before it.
const HANDOVER: Duration = Duration::from_secs(5);
const LAST_BACKUP: Duration = Duration::from_secs(10);
/// How often a shard looks whether those are done.
const CHECK: Duration = Duration::from_millis(10);
/// How long a shard waits for clients to take their last replies.
const GRACE: Duration = Duration::from_secs(2);

/// Why a shard has not stopped cleanly.
#[derive(Debug, thiserror::Error)]
pub enum Unclean {
    #[error("stopped, but some logs had failed; the errors logged before name them")]
    FailedLogs,
    #[error("stopped, because {0}")]
    Expelled(String),
    #[error(
        "stopped, because the cluster's metadata cannot be stored here; the errors logged before say why"
    )]
    Metadata,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    Running,
    /// A step that comes before the logs are closed.
    Preparing {
        step: Step,
        began: Moment,
        check_at: Moment,
    },
    Closing {
        grace_ends: Moment,
    },
    Stopped,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    HandOver,
    Drain,
    BackUp,
}

impl<P: Protocol> Shard<P> {
    /// Call it early in each turn, once a stop has been requested.
    pub(super) fn advance_stop(&mut self, now: Now) {
        let (next, began) = match self.phase {
            Phase::Running => (self.begin_stop(), now.moment),
            Phase::Preparing { step, began, check_at } if check_at <= now.moment => {
                (self.next_step(step, now.moment - began, now.moment), began)
            }
            _ => return,
        };
        match next {
            Some(step) => {
                self.phase = Phase::Preparing { step, began, check_at: now.moment + CHECK }
            }
            None => self.close(now),
        }
    }

    fn begin_stop(&mut self) -> Option<Step> {
        if let Some(member) = self.member.as_mut().filter(|it| it.expulsion().is_none()) {
            member.leave(&mut self.engine);
            return Some(Step::HandOver);
        }
        self.refuse_clients();
        self.backs_up_at_stop.then_some(Step::Drain)
    }

    /// `None` once the logs are to be closed.
    fn next_step(&mut self, step: Step, elapsed: Duration, now: Moment) -> Option<Step> {
        let is_over = match step {
            Step::HandOver => {
                let is_expelled = self.member.as_ref().is_some_and(|it| it.expulsion().is_some());
                is_expelled || elapsed >= HANDOVER || self.engine.has_handed_over()
            }
            Step::Drain if self.processor.is_idle() || elapsed >= GRACE => {
                self.mailbox.report_drained();
                return Some(Step::BackUp);
            }
            Step::Drain => false,
            Step::BackUp => self.has_backed_up(elapsed, now),
        };
        (!is_over).then_some(step)
    }

    /// The first shard has the backup. The others keep their logs open for it until it says so.
    fn has_backed_up(&mut self, elapsed: Duration, now: Moment) -> bool {
        let Some(backup) = &mut self.backup else { return self.mailbox.backup_has_ended() };
        if !(self.mailbox.all_have_drained() && backup.finish(now)) {
            if elapsed < LAST_BACKUP {
                return false;
            }
            tracing::warn!(
                "the last backup has not finished within {LAST_BACKUP:?}, so the bucket lacks the latest changes until the next start"
            );
        }
        self.mailbox.report_backup_ended();
        true
    }

    fn refuse_clients(&mut self) {
        self.listener = None;
        self.processor.stop();
    }

    fn close(&mut self, now: Now) {
        self.phase = Phase::Closing { grace_ends: now.moment + GRACE };
        self.refuse_clients();
        (self.mirror, self.backup) = (None, None);
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        self.coordinators.stop(turn);
        self.queues.stop(turn);
        self.member.iter_mut().for_each(|member| member.stop(turn));
        self.engine.close(now);
        self.maintenance.close();
        self.lookup.close();
    }

    /// Call it late in each turn.
    #[inline]
    pub(super) fn finish_stop(&mut self, now: Moment) {
        if let Phase::Closing { grace_ends } = self.phase
            && self.is_closed()
            && (self.processor.is_idle() || now >= grace_ends)
        {
            self.phase = Phase::Stopped;
            self.mailbox.report_stopped();
        }
    }

    pub(super) fn stop_deadline(&self) -> Option<Moment> {
        match self.phase {
            Phase::Preparing { check_at, .. } => Some(check_at),
            Phase::Closing { grace_ends } if self.is_closed() => Some(grace_ends),
            _ => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.mailbox.all_have_stopped()
    }

    /// How it has ended.
    pub(super) fn outcome(&self) -> Result<(), Unclean> {
        match self.member.as_ref().and_then(|it| it.expulsion()) {
            Some(reason) => Err(Unclean::Expelled(reason.into())),
            None if self.has_lost_metadata() => Err(Unclean::Metadata),
            None => self.engine.is_healthy().then_some(()).ok_or(Unclean::FailedLogs),
        }
    }

    fn is_closed(&self) -> bool {
        self.engine.is_closed() && self.lookup.is_closed()
    }
}
