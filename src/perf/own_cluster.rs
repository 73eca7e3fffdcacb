//! The nodes that a run starts, on loopback and all on the same CPUs. One node is a plain broker,
//! with no peer port. Dropping them ends their processes and removes their directories.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::spawn::{DYING_TIME, OwnBroker};
use super::{Error, Spawn, Workload, check_interrupt};

pub struct OwnCluster {
    /// Never empty. The founder comes first.
    nodes: Vec<OwnBroker>,
}

/// Refuses what a run cannot do on so many nodes, before any is started.
pub fn check(workload: &Workload, spawn: &Spawn, nodes: u16) -> Result<(), String> {
    let factor = workload.replication_factor.unwrap_or(1);
    let problem = if i32::from(factor) > i32::from(nodes) {
        format!("a replication factor of {factor} needs as many nodes; add --nodes {factor}")
    } else if nodes > 1 && workload.restart {
        "a cluster is not restarted; add --restart=false".to_owned()
    } else if nodes > 1 && workload.lookups.is_some() {
        "look-ups are measured only on a single node; add --lookups 0".to_owned()
    } else if nodes > 1 && spawn.tier.is_some() {
        "--tier goes only with a single node".to_owned()
    } else {
        return Ok(());
    };
    Err(problem)
}

impl OwnCluster {
    /// Starts the nodes one after another, and waits until each listens. Like [`OwnBroker::start`],
    /// it leaves the calling thread on their CPUs.
    pub fn start(
        spawn: &Spawn,
        count: u16,
        dir: &Path,
        timeout: Duration,
        interrupt: &AtomicBool,
    ) -> Result<Self, Error> {
        let start = if count > 1 { OwnBroker::found } else { OwnBroker::start };
        let mut cluster = Self { nodes: vec![start(spawn, dir, timeout)?] };
        for _ in 1..count {
            check_interrupt(interrupt)?;
            let node = cluster.first().start_peer(dir, timeout);
            let node = node.map_err(|error| cluster.explain(error))?;
            cluster.nodes.push(node);
        }
        Ok(cluster)
    }

    pub fn nodes(&self) -> &[OwnBroker] {
        &self.nodes
    }

    pub fn first(&self) -> &OwnBroker {
        &self.nodes[0]
    }

    /// Kills the node that joined last, and removes its directory. The founder stays.
    pub fn kill_last(&mut self) {
        self.nodes.truncate((self.nodes.len() - 1).max(1));
    }

    /// The only node, unless there are more.
    pub fn lone_mut(&mut self) -> Option<&mut OwnBroker> {
        if let [only] = &mut self.nodes[..] { Some(only) } else { None }
    }

    /// The last log lines of a node that has exited as an error; otherwise `error`.
    pub fn explain(&mut self, error: Error) -> Error {
        std::thread::sleep(DYING_TIME);
        self.exit().unwrap_or(error)
    }

    /// The last log lines of the first node that has exited by itself.
    pub fn exit(&mut self) -> Option<Error> {
        let nodes = self.nodes.len();
        let (number, words) =
            (1..).zip(&mut self.nodes).find_map(|(number, node)| Some((number, node.exit()?)))?;
        Some(match nodes {
            1 => Error::BrokerExited(words),
            _ => Error::NodeExited { number, nodes, words },
        })
    }
}

impl Drop for OwnCluster {
    /// Removing a directory takes a while, in which the other nodes must not go on writing.
    fn drop(&mut self) {
        self.nodes.iter_mut().for_each(|node| drop(node.end()));
    }
}
