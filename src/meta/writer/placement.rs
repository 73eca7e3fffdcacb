//! Which nodes get a log's replicas.
//!
//! The replicas go to different racks as far as there are any, and then to the nodes that have the fewest. The
//! preferred leader is the node that has the fewest of those. Its logs take turns at the second replica, so that
//! its loss is shared by all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use super::Writer;
use crate::base::ids::{LogId, NodeId, ReplicaId};
use crate::base::leadership::MAX_REPLICAS;
use crate::format::cluster::Assignment;
use crate::format::metadata;
use crate::meta::{ClusterView, MetaError, Topic};

/// For a topic that names no replication factor.
pub const DEFAULT_REPLICAS: usize = 3;
/// Of one topic, as for `partition.groups`.
const MAX_LOGS: usize = 1024;

/// For each node, its replicas and how many of them are preferred leaders.
#[derive(Clone, Default)]
pub struct NodeLoads(BTreeMap<NodeId, (usize, usize)>);

impl NodeLoads {
    pub fn count(&mut self, assignment: &Assignment, sign: isize) {
        for (rank, replica) in assignment.replicas.iter().enumerate() {
            let (replicas, leaders) = self.0.entry(replica.node).or_default();
            *replicas = replicas.wrapping_add_signed(sign);
            *leaders = leaders.wrapping_add_signed(if rank == 0 { sign } else { 0 });
        }
    }

    fn of(&self, node: NodeId) -> (usize, usize) {
        self.0.get(&node).copied().unwrap_or_default()
    }

    /// Adds replicas until there are `count`, or no node is left.
    fn fill(&self, assignment: &mut Assignment, count: usize, cluster: &ClusterView) {
        let brokers = Vec::from_iter(cluster.brokers().map(|(id, it)| (id, it.rack.as_ref())));
        while assignment.replicas.len() < count {
            let has = |node| assignment.replica_on(node).is_some();
            let in_rack = |rack: Option<_>| {
                brokers.iter().filter(|it| rack.is_some() && it.1 == rack && has(it.0)).count()
            };
            let free = Vec::from_iter(brokers.iter().filter(|it| !has(it.0)));
            let turn = usize::from(assignment.core) % free.len().max(1);
            let best = free[turn..].iter().chain(&free[..turn]).min_by_key(|&&&(node, rack)| {
                let (replicas, leaders) = self.of(node);
                match assignment.replicas.is_empty() {
                    true => (0, !cluster.is_up(node), leaders),
                    // Where every node gets one, only the order is at stake, and the turns decide that.
                    false => (
                        in_rack(rack),
                        !cluster.is_up(node),
                        if brokers.len() <= count { 0 } else { replicas },
                    ),
                }
            });
            let Some(&&(node, _)) = best else { return };
            if assignment.replicas.is_empty() {
                assignment.core = self.of(node).1 as u16;
            }
            assignment.replicas.push(ReplicaId { node, incarnation: assignment.version });
        }
    }
}

impl Writer {
    pub(super) fn broker_count(&self) -> usize {
        self.catalog.cluster.as_ref().map_or(1, |it| it.brokers().count())
    }

    /// How many replicas a new topic gets.
    pub(super) fn check_factor(&self, factor: Option<u16>) -> Result<usize, MetaError> {
        let most = self.broker_count().min(MAX_REPLICAS);
        let factor = factor.map_or(DEFAULT_REPLICAS.min(most), usize::from);
        match most {
            0 => Err(MetaError::NoQuorum),
            _ => Some(factor)
                .filter(|it| (1..=most).contains(it))
                .ok_or(MetaError::ReplicationFactor(most)),
        }
    }

    /// Checks the nodes that a client has named for `count` partitions of a topic that has `logs` already.
    pub(super) fn check_replicas(
        &self,
        replicas: &[Vec<NodeId>],
        count: usize,
        factor: usize,
        logs: usize,
    ) -> Result<(), MetaError> {
        if replicas.is_empty() {
            return Ok(());
        }
        let is_broker = |node: &NodeId| match &self.catalog.cluster {
            Some(cluster) => cluster.brokers().any(|it| it.0 == *node),
            None => *node == NodeId::FIRST,
        };
        let distinct = BTreeSet::from_iter(replicas);
        let problem = if replicas.len() != count {
            "each new partition needs one assignment".into()
        } else if distinct.iter().any(|it| it.len() != factor || it.is_empty()) {
            "each partition needs the same number of replicas, and at least one".into()
        } else if !distinct.iter().all(|it| it.iter().all(is_broker)) {
            "a replica is assigned to a broker that does not exist".into()
        } else if distinct.iter().any(|it| BTreeSet::from_iter(*it).len() < factor) {
            "a partition has two replicas on one broker".into()
        } else if logs + distinct.len() > MAX_LOGS {
            format!("a topic's partitions can have at most {MAX_LOGS} different assignments")
        } else if distinct.len() * self.log_bytes() > self.free_bytes() {
            return Err(MetaError::NoRoom);
        } else {
            return Ok(());
        };
        Err(MetaError::InvalidAssignment(problem))
    }

    /// Adds a partition for each list of nodes. Those with the same list share a log.
    pub(super) fn widen_onto(
        &mut self,
        mut topic: metadata::Topic,
        replicas: &[Vec<NodeId>],
    ) -> metadata::Topic {
        let mut loads = self.node_loads.clone();
        let nodes_of = |it: &Assignment| Vec::from_iter(it.replicas.iter().map(|it| it.node));
        let mut groups = BTreeMap::from_iter(topic.assignments.iter().map(nodes_of).zip(0..));
        for nodes in replicas {
            let group = *groups.entry(nodes.clone()).or_insert(topic.logs.len() as u16);
            if usize::from(group) == topic.logs.len() {
                let replicas =
                    nodes.iter().map(|&node| ReplicaId { node, incarnation: 0 }).collect();
                let assignment =
                    Assignment { replicas, version: 0, core: loads.of(nodes[0]).1 as u16 };
                loads.count(&assignment, 1);
                topic.assignments.push(assignment);
                topic.logs.push(LogId(self.new_uuid()));
            }
            topic.groups.push(group);
        }
        topic
    }

    pub(super) fn assign_new_logs(&self, topic: &mut metadata::Topic) {
        let Some(cluster) = &self.catalog.cluster else { return };
        let mut loads = self.node_loads.clone();
        while topic.assignments.len() < topic.logs.len() {
            let mut assignment = Assignment { replicas: Vec::new(), version: 0, core: 0 };
            loads.fill(&mut assignment, wanted_replicas(topic), cluster);
            loads.count(&assignment, 1);
            topic.assignments.push(assignment);
        }
    }

    /// The topic's assignments, if they should change: a node has taken over from another, or has joined while
    /// the topic lacks replicas.
    pub(super) fn reassign(&self, topic: &Topic) -> Option<Vec<Assignment>> {
        let cluster = self.catalog.cluster.as_ref()?;
        let heir = |node| {
            let last = successors(cluster.find(node), |it| cluster.find(it.successor?)).last()?;
            (last.id != node && last.registration.is_some()).then_some(last.id)
        };
        let count = wanted_replicas(&topic.stored).min(self.broker_count());
        let is_due = |it: &Assignment| {
            it.replicas.len() < count || it.replicas.iter().any(|it| heir(it.node).is_some())
        };
        if !topic.stored.assignments.iter().any(is_due) {
            return None;
        }
        let mut assignments = topic.stored.assignments.clone();
        for assignment in assignments.iter_mut().filter(|it| is_due(it)) {
            assignment.version += 1;
            for at in (0..assignment.replicas.len()).rev() {
                match heir(assignment.replicas[at].node) {
                    Some(node) if assignment.replica_on(node).is_some() => {
                        _ = assignment.replicas.remove(at)
                    }
                    Some(node) => {
                        assignment.replicas[at] =
                            ReplicaId { node, incarnation: assignment.version }
                    }
                    None => {}
                }
            }
            self.node_loads.fill(assignment, count, cluster);
        }
        Some(assignments)
    }
}

fn wanted_replicas(topic: &metadata::Topic) -> usize {
    topic.replication_factor.map_or(DEFAULT_REPLICAS, usize::from)
}
