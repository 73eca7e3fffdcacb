//! The broker under measurement, and the most that it has used, over a restart too.

use std::path::Path;
use std::time::{Duration, Instant};

use super::report::BrokerUse;
use super::spawn::OwnBroker;
use super::{Error, footprint, host};

#[derive(Default)]
pub struct MeasuredBroker<'a> {
    own: Option<&'a mut OwnBroker>,
    outside_pid: Option<u32>,
    /// What its data directory took before there were topics.
    empty_disk_bytes: u64,
    peak_rss_bytes: Option<u64>,
    page_cache_bytes: Option<u64>,
    cgroup_page_cache_bytes: Option<u64>,
}

impl<'a> MeasuredBroker<'a> {
    pub fn own(broker: &'a mut OwnBroker) -> Self {
        let empty_disk_bytes = footprint::disk_bytes(broker.data_dir());
        Self { own: Some(broker), empty_disk_bytes, ..Self::default() }
    }

    pub fn outside(pid: Option<u32>) -> Self {
        Self { outside_pid: pid, ..Self::default() }
    }

    pub fn pid(&self) -> Option<u32> {
        self.own.as_deref().map(OwnBroker::pid).or(self.outside_pid)
    }

    pub fn own_broker(&self) -> Option<&OwnBroker> {
        self.own.as_deref()
    }

    pub fn data_dir(&self) -> Option<&Path> {
        self.own.as_deref().map(OwnBroker::data_dir)
    }

    /// Kills a broker of the run's own and starts it again. Returns when it was spawned, and where
    /// it listens. Like [`OwnBroker::start`], it moves the calling thread to the broker's CPUs.
    pub fn restart(&mut self, timeout: Duration) -> Result<(Instant, &str), Error> {
        self.note_process();
        let broker = self.own.as_deref_mut().expect("a run refuses to restart an outside broker");
        broker.end();
        // Only now, because the walk would give the broker time to tidy up.
        let cached_bytes = footprint::page_cache_bytes(broker.data_dir());
        self.page_cache_bytes = self.page_cache_bytes.max(cached_bytes);
        let spawned_at = Instant::now();
        broker.start_again(timeout)?;
        Ok((spawned_at, &broker.address))
    }

    fn note_process(&mut self) {
        let Some(pid) = self.pid() else { return };
        self.peak_rss_bytes = self.peak_rss_bytes.max(host::peak_rss_bytes(pid));
        let cached_bytes = footprint::cgroup_page_cache_bytes("/".as_ref(), pid);
        self.cgroup_page_cache_bytes = self.cgroup_page_cache_bytes.max(cached_bytes);
    }

    /// Fills in its memory and disk space, at the end of a run on so many `topics`.
    pub fn describe(mut self, topics: usize, broker: &mut BrokerUse) {
        self.note_process();
        broker.peak_rss_bytes = self.peak_rss_bytes;
        broker.cgroup_page_cache_bytes = self.cgroup_page_cache_bytes;
        let Some(dir) = self.data_dir() else { return };
        let disk_bytes = footprint::disk_bytes(dir);
        broker.disk_bytes = Some(disk_bytes);
        broker.disk_bytes_per_topic =
            disk_bytes.saturating_sub(self.empty_disk_bytes).checked_div(topics as u64);
        broker.page_cache_bytes = self.page_cache_bytes.max(footprint::page_cache_bytes(dir));
    }
}
