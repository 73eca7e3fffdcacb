//! A broker's counters at one time, summed over the nodes of a cluster.

use std::time::Duration;

use super::{Settings, host};
use crate::base::stages::Stages;
use crate::client::Connection;

/// A figure is absent if any node lacks it.
pub struct Reading {
    /// Of each process.
    cpu: Option<Vec<Duration>>,
    pub disk_read_bytes: Option<u64>,
    pub stages: Option<Stages>,
}

impl Reading {
    /// The CPU time that each process has used since `earlier`. Empty if it is not known.
    pub fn cpu_since(&self, earlier: &Self) -> Vec<Duration> {
        let pairs = self.cpu.iter().flatten().zip(earlier.cpu.iter().flatten());
        pairs.map(|(now, then)| now.saturating_sub(*then)).collect()
    }
}

/// Where readings come from: the broker's processes, and a connection to each node.
pub struct Gauges {
    pids: Vec<u32>,
    connections: Vec<Connection>,
}

impl Gauges {
    pub fn connect(settings: &Settings, pids: Vec<u32>, addresses: &[&str]) -> Self {
        let connect =
            |address: &&str| Connection::connect(address, &settings.security, settings.timeout);
        let connections: Result<_, _> = addresses.iter().map(connect).collect();
        Self { pids, connections: connections.unwrap_or_default() }
    }

    pub fn pids(&self) -> &[u32] {
        &self.pids
    }

    pub fn read(&mut self) -> Reading {
        Reading {
            cpu: self.pids.iter().copied().map(host::cpu_time).collect(),
            disk_read_bytes: host::total(&self.pids, host::disk_read_bytes),
            stages: self.stages(),
        }
    }

    /// A node that does not answer fails the run by other means, so here it only loses a figure.
    fn stages(&mut self) -> Option<Stages> {
        let each = self.connections.iter_mut().map(|it| it.stages().ok().flatten());
        let Some(each) = each.collect::<Option<Vec<_>>>() else {
            self.connections.clear();
            return None;
        };
        each.into_iter().reduce(|mut sum, stages| {
            sum.add(&stages);
            sum
        })
    }
}
