//! What the engine tells an operator. It all comes from memory, so that looking causes no I/O.

use std::cmp::Reverse;

use super::Engine;
use crate::base::budget::Usage;
use crate::base::ids::{LogId, Route};
use crate::base::limits::Limits;
use crate::base::position::Offset;
use crate::base::tally::Traffic;
use crate::io::DiskSpace;
use crate::replica::{Holdings, Quorum, Replica, Replication};

/// What some logs hold. Batches count until their file goes, also those that are no longer served.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct LogTotals {
    pub partitions: u64,
    /// From each partition's start to its end, without the gaps.
    pub offsets: u64,
    pub local_bytes: u64,
    pub remote_bytes: u64,
    /// What is to be uploaded and has not been, and how many sealed segments are among it.
    pub tier_lag_bytes: u64,
    pub tier_lag_segments: u64,
    pub failed_logs: u64,
    /// Of the logs that are led here, the committed entries that each one's slowest follower lacks.
    pub follower_lag_entries: u64,
    /// Since each log was opened here.
    pub produced: Traffic,
    pub fetched: Traffic,
}

impl LogTotals {
    pub fn add(&mut self, other: Self) {
        self.partitions += other.partitions;
        self.offsets += other.offsets;
        self.local_bytes += other.local_bytes;
        self.remote_bytes += other.remote_bytes;
        self.tier_lag_bytes += other.tier_lag_bytes;
        self.tier_lag_segments += other.tier_lag_segments;
        self.failed_logs += other.failed_logs;
        self.follower_lag_entries += other.follower_lag_entries;
        self.produced.add(other.produced.messages, other.produced.bytes as usize);
        self.fetched.add(other.fetched.messages, other.fetched.bytes as usize);
    }

    fn of(replica: &Replica) -> Self {
        let log = replica.log();
        let mut all = Self {
            produced: replica.traffic().produced,
            fetched: replica.traffic().fetched,
            failed_logs: log.has_failed().into(),
            follower_lag_entries: replica.replication().map_or(0, Replication::lag_entries),
            ..Self::default()
        };
        for (slot, partition) in replica.partitions().enumerate() {
            let (kept, end) = (log.manifest().partition(slot), replica.visible(slot));
            if !replica.spec().is_hidden(slot) {
                all.partitions += 1;
                all.offsets += partition.index().count(replica.start(slot)..end.next_offset, kept);
            }
            all.local_bytes += end.bytes.saturating_sub(kept.base.bytes);
            for pack in kept.packs.iter().chain(&kept.copies) {
                match pack.is_remote() {
                    true => all.remote_bytes += pack.bytes(),
                    false => all.local_bytes += pack.bytes(),
                }
            }
        }
        if replica.spec().lifecycle.tiering.is_some() {
            let uploaded_bytes = log.manifest().uploads.iter().map(|upload| upload.bytes).sum();
            all.tier_lag_bytes = all.local_bytes.saturating_sub(uploaded_bytes);
            all.tier_lag_segments =
                log.end().segment().saturating_sub(log.manifest().next_upload()).into();
        }
        all
    }
}

impl Engine {
    /// A log that has gone holds nothing.
    pub fn log_totals(&self, log: LogId) -> LogTotals {
        self.replicas.get(log).map(LogTotals::of).unwrap_or_default()
    }

    /// What a log holds here and in the bucket, with the batches that are not yet committed or appended.
    pub fn stored_bytes(&self, log: LogId) -> u64 {
        let Some(replica) = self.replicas.get(log) else { return 0 };
        let LogTotals { local_bytes, remote_bytes, .. } = LogTotals::of(replica);
        let partitions = replica.partitions().enumerate();
        let uncommitted = partitions
            .map(|(slot, it)| it.totals().bytes.saturating_sub(replica.visible(slot).bytes));
        local_bytes + remote_bytes + uncommitted.sum::<u64>() + replica.waiting_bytes() as u64
    }

    /// It visits every log.
    pub fn all_totals(&self) -> LogTotals {
        let mut all = LogTotals::default();
        self.replicas.iter().for_each(|replica| all.add(LogTotals::of(replica)));
        all
    }

    /// The offset after the partition's last visible record.
    pub fn end_of(&self, route: Route) -> Option<Offset> {
        let (replica, slot) = self.replicas.partition(route.log, route.partition).ok()?;
        Some(replica.visible(slot).next_offset)
    }

    pub fn quorum(&self, log: LogId) -> Option<Quorum> {
        self.replicas.get(log)?.replication()?.quorum()
    }

    pub fn holdings(&self) -> Holdings {
        self.replicas.iter().filter_map(|it| Some((it.id(), it.replication()?.holding()))).collect()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn budgets(&self) -> [(&'static str, Usage); 6] {
        let [tails, logs] = self.memory.usage(&self.cache);
        let [backlog, tail, slow] = self.queries.usage();
        [("pages", self.cache.usage()), ("tails", tails), backlog, tail, slow, ("logs", logs)]
    }

    pub fn journal_usage(&self) -> Usage {
        Usage { used_bytes: self.journal.used_bytes(), limit_bytes: self.limits.journal_bytes }
    }

    pub fn journal_has_failed(&self) -> bool {
        self.journal.has_failed()
    }

    /// As of the last measurement.
    pub fn disk_is_full(&self) -> bool {
        self.disk.is_full()
    }

    /// Has the disk's space measured. [`Self::disk_report`] takes what this returns.
    pub fn measure_disk(&mut self) -> u64 {
        self.disk.space().refresh()
    }

    /// `None` until that measurement has been made.
    pub fn disk_report(&mut self, asked: u64) -> Option<DiskReport> {
        let (is_full, reserve_bytes, space) =
            (self.disk.is_full(), self.limits.disk_reserve_bytes, self.disk.space());
        (space.measurements() > asked).then(|| DiskReport {
            space: space.last(),
            reserve_bytes,
            is_full,
        })
    }

    /// The partition's start, the beginning of its first open transaction or else its end, and its end.
    pub fn bounds_of(&self, route: Route) -> Option<[Offset; 3]> {
        let (replica, slot) = self.replicas.partition(route.log, route.partition).ok()?;
        let backlog = replica.empty_backlog(slot);
        Some([backlog.start, backlog.stable, backlog.end])
    }

    /// The topics of the `count` logs with the most traffic, each with that log's bytes.
    pub fn busiest(&self, count: usize) -> Vec<(u64, String)> {
        let bytes = |it: &Replica| it.traffic().produced.bytes + it.traffic().fetched.bytes;
        let mut all = Vec::from_iter(
            self.replicas
                .iter()
                .map(|it| (Reverse(bytes(it)), &it.spec().topic))
                .filter(|it| it.0.0 > 0),
        );
        if all.len() > count {
            all.select_nth_unstable(count);
        }
        all.into_iter().take(count).map(|(Reverse(bytes), topic)| (bytes, topic.clone())).collect()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DiskReport {
    /// `None` if the file system does not say.
    pub space: Option<DiskSpace>,
    pub reserve_bytes: u64,
    pub is_full: bool,
}
