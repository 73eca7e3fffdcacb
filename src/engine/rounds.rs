//! Times the journal's rounds, and tells those who plan by them: the pacer, and the shards that make way for small commits.

use super::pacer::Pacer;
use super::recorder::Recorder;
use crate::base::tally::Tally;
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::storage::{Disk, SmallCommits};

/// Clients that send larger batches are after throughput, so nothing has to make way for them.
const SMALL_APPEND_BYTES: usize = 16 * KIB;

pub struct Rounds {
    pub pacer: Pacer,
    small_commits: SmallCommits,
    /// Of the round that is on the device.
    began: Moment,
    sync_began: Moment,
    heavy_ops_before: u64,
}

impl Rounds {
    pub fn new(pacer: Pacer, small_commits: SmallCommits, now: Moment) -> Self {
        Self { pacer, small_commits, began: now, sync_began: now, heavy_ops_before: 0 }
    }

    /// Returns whether a client with small batches waits for the round.
    #[inline]
    pub fn on_started(&mut self, disk: &Disk, now: Moment) -> bool {
        (self.began, self.sync_began, self.heavy_ops_before) = (now, now, disk.heavy_ops());
        let is_small = self.pacer.on_started(now).is_some_and(|bytes| bytes <= SMALL_APPEND_BYTES);
        if is_small {
            self.small_commits.note_start();
        }
        is_small
    }

    pub fn on_written(&mut self, now: Moment) {
        self.sync_began = now;
    }

    #[inline]
    pub fn on_synced(
        &mut self,
        disk: &Disk,
        tally: &mut Tally,
        recorder: &mut Recorder,
        now: Moment,
    ) {
        tally.journal.syncs.record(now - self.sync_began, 1);
        recorder.note_commit(self.began, self.sync_began, now);
        self.small_commits.note_synced(now - self.began);
        self.pacer.on_synced(disk.heavy_ops() != self.heavy_ops_before, now);
    }
}
