//! When one log is next looked at, and what maintenance has left to do for it.

use std::time::Duration;

use super::rewrite::Rewrite;
use crate::base::position::LogPosition;
use crate::base::time::{Backoff, Moment, Now, earliest};
use crate::engine::Trim;
use crate::format::manifest::Manifest;
use crate::replica::RetainSet;
use crate::storage::Lifecycle;
use crate::tier::publish::Publish;

/// The least time between two retention passes that only appends call for.
pub const MIN_GAP: Duration = Duration::from_secs(1);
/// Kafka's `log.retention.check.interval.ms`.
const MAX_GAP: Duration = Duration::from_secs(300);
/// The wall clock may be set while a timer runs.
const MAX_WAIT: Duration = Duration::from_secs(3600);

pub struct Schedule {
    /// Its entry among the scheduler's timers.
    pub timer: Option<Moment>,
    pub retention_at: Option<Moment>,
    /// Appends call for no retention pass before this.
    quiet_until: Moment,
    /// Segments before this one may go as soon as a checkpoint has reached it. Zero is none.
    pub awaited_segment: u32,
    pub rewrite_after: Moment,
    /// Set while there may be files to remove.
    pub sweep_at: Option<Moment>,
    /// Its last job was a sweep.
    pub was_swept: bool,
    pub proposal: Option<Rewrite>,
    /// Kept until a rewrite has been saved.
    pub retain_set: Option<RetainSet>,
    /// The trims that no retention pass has taken yet.
    pub trims: Vec<Trim>,
    pub awaits_rewrite: bool,
    /// The bucket may differ from the manifest. Nothing is uploaded until that has been put right.
    pub wants_publish: bool,
    pub awaits_publish: bool,
    /// Set after a publish has failed, so that a log whose publishes always fail holds up no other.
    pub publish_at: Option<Moment>,
    pub publish_backoff: Backoff,
    /// To be fetched again. The shard may go on reading the old files, so they are remembered.
    pub damaged_footers: Vec<u32>,
    /// What the next publish has to do.
    pub publish: Publish,
    /// An upload that has failed may yet take effect, so its number is not used again.
    pub next_object: u32,
    pub draft: Option<Box<Manifest>>,
    /// The last retention pass or sweep failed, and that has been logged.
    pub is_failing: bool,
}

impl Schedule {
    /// For a log that ends at `end`.
    pub fn new(end: LogPosition, now: Moment) -> Self {
        Self {
            timer: None,
            retention_at: (end > LogPosition::default()).then_some(now + MIN_GAP),
            quiet_until: now,
            rewrite_after: now,
            awaited_segment: 0,
            sweep_at: None,
            was_swept: false,
            proposal: None,
            retain_set: None,
            trims: Vec::new(),
            awaits_rewrite: false,
            wants_publish: false,
            awaits_publish: false,
            publish_at: None,
            publish_backoff: Backoff::default(),
            damaged_footers: Vec::new(),
            publish: Publish::thorough(),
            next_object: 0,
            draft: None,
            is_failing: false,
        }
    }

    pub fn note_damaged_footer(&mut self, number: u32) {
        if !self.damaged_footers.contains(&number) {
            self.damaged_footers.push(number);
            self.wants_publish = true;
        }
    }

    /// Has the next publish rely on nothing that is remembered here.
    pub fn publish_thoroughly(&mut self) {
        (self.wants_publish, self.publish.is_thorough) = (true, true);
    }

    pub fn run_retention_by(&mut self, moment: Moment) {
        self.retention_at = earliest([self.retention_at, Some(moment)]);
    }

    /// Such a pass may move the start again, so it must not follow the last at once.
    pub fn run_retention_soon(&mut self, now: Moment) {
        self.run_retention_by(self.quiet_until.max(now + MIN_GAP));
    }

    /// After a rewrite has failed: what it has left is swept, and no other starts before `until`.
    pub fn put_off_rewrite(&mut self, until: Moment, now: Moment) {
        self.sweep_at = Some(now);
        self.rewrite_after = until;
        self.run_retention_by(now);
    }

    /// Notes a checkpoint that ends in `segment`.
    pub fn on_checkpoint(&mut self, segment: u32, now: Moment) {
        let is_awaited = (1..=segment).contains(&self.awaited_segment);
        if is_awaited {
            self.awaited_segment = 0;
        }
        self.run_retention_by(if is_awaited { now } else { self.quiet_until.max(now) });
    }

    /// Has a retention pass made at a time of the wall clock, but not within `gap` from now.
    pub fn run_retention_when(&mut self, unix_ms: Option<i64>, gap: Duration, now: Now) {
        let Some(unix_ms) = unix_ms else { return };
        let wait = Duration::from_millis(unix_ms.saturating_sub(now.unix_ms).max(0) as u64);
        self.run_retention_by(now.moment + wait.clamp(gap, MAX_WAIT));
    }

    pub fn begin_retention(&mut self, lifecycle: Lifecycle, now: Moment) {
        let follows_size = lifecycle.retention_bytes.is_some()
            || lifecycle.compaction.is_some()
            || lifecycle.tiering.is_some_and(|it| it.local_bytes.is_some());
        self.retention_at = None;
        self.quiet_until = now + if follows_size { MIN_GAP } else { grace(lifecycle) };
    }
}

/// How precisely `retention.ms` is kept.
pub fn grace(lifecycle: Lifecycle) -> Duration {
    let eighth = |retention_ms: i64| Duration::from_millis(retention_ms as u64 / 8);
    lifecycle.retention_ms.map_or(MAX_GAP, eighth).clamp(MIN_GAP, MAX_GAP)
}
