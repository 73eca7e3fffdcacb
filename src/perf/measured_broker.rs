//! The broker under measurement, and the most that it has used, over a restart too. A cluster's
//! figures are the sums over its nodes.

use std::path::Path;
use std::time::{Duration, Instant};

use super::own_cluster::OwnCluster;
use super::report::BrokerUse;
use super::spawn::OwnBroker;
use super::{Error, footprint, host};

#[derive(Default)]
pub struct MeasuredBroker<'a> {
    own: Option<&'a mut OwnCluster>,
    outside_pids: Vec<u32>,
    /// What its data directories took before there were topics.
    empty_disk_bytes: u64,
    peak_rss_bytes: Option<u64>,
    page_cache_bytes: Option<u64>,
    cgroup_page_cache_bytes: Option<u64>,
}

impl<'a> MeasuredBroker<'a> {
    pub fn own(cluster: &'a mut OwnCluster) -> Self {
        let broker = Self { own: Some(cluster), ..Self::default() };
        Self { empty_disk_bytes: broker.disk_bytes(), ..broker }
    }

    pub fn outside(pids: &[u32]) -> Self {
        Self { outside_pids: pids.to_vec(), ..Self::default() }
    }

    /// Empty if its processes are not known.
    pub fn pids(&self) -> Vec<u32> {
        self.own_nodes().iter().map(OwnBroker::pid).chain(self.outside_pids.clone()).collect()
    }

    /// A broker of the run's own, unless that is a cluster.
    pub fn lone_broker(&self) -> Option<&OwnBroker> {
        if let [only] = self.own_nodes() { Some(only) } else { None }
    }

    /// Empty for an outside broker.
    pub fn data_dirs(&self) -> Vec<&Path> {
        self.own_nodes().iter().map(OwnBroker::data_dir).collect()
    }

    fn own_nodes(&self) -> &[OwnBroker] {
        self.own.as_deref().map_or(&[], OwnCluster::nodes)
    }

    fn disk_bytes(&self) -> u64 {
        self.data_dirs().into_iter().map(footprint::disk_bytes).sum()
    }

    /// Kills a broker of the run's own and starts it again. Returns when it was spawned, and where
    /// it listens. Like [`OwnBroker::start`], it moves the calling thread to the broker's CPUs.
    pub fn restart(&mut self, timeout: Duration) -> Result<(Instant, &str), Error> {
        self.note_process();
        let broker = self.own.as_deref_mut().and_then(OwnCluster::lone_mut);
        let broker = broker.expect("a run refuses to restart an outside broker or a cluster");
        broker.end();
        // Only now, because the walk would give the broker time to tidy up.
        let cached_bytes = footprint::page_cache_bytes(broker.data_dir());
        self.page_cache_bytes = self.page_cache_bytes.max(cached_bytes);
        let spawned_at = Instant::now();
        broker.start_again(timeout)?;
        Ok((spawned_at, &broker.address))
    }

    fn note_process(&mut self) {
        let pids = self.pids();
        self.peak_rss_bytes = self.peak_rss_bytes.max(host::total(&pids, host::peak_rss_bytes));
        let cached_bytes = footprint::cgroup_page_cache_bytes("/".as_ref(), &pids);
        self.cgroup_page_cache_bytes = self.cgroup_page_cache_bytes.max(cached_bytes);
    }

    /// Fills in its memory and disk space, at the end of a run on so many `topics`.
    pub fn describe(mut self, topics: usize, broker: &mut BrokerUse) {
        self.note_process();
        broker.peak_rss_bytes = self.peak_rss_bytes;
        broker.cgroup_page_cache_bytes = self.cgroup_page_cache_bytes;
        if self.own.is_none() {
            return;
        }
        let disk_bytes = self.disk_bytes();
        broker.disk_bytes = Some(disk_bytes);
        broker.disk_bytes_per_topic =
            disk_bytes.saturating_sub(self.empty_disk_bytes).checked_div(topics as u64);
        let cached_bytes = self.data_dirs().into_iter().map(footprint::page_cache_bytes).sum();
        broker.page_cache_bytes = self.page_cache_bytes.max(cached_bytes);
    }
}
