//! Which nodes get a log's replicas.
//!
//! The replicas go to different racks as far as there are any, and then to the nodes that have the fewest. The
//! preferred leader is the node that has the fewest of those. Its logs take turns at the second replica, so that
//! its loss is shared by all the others.

use std::collections::{BTreeMap, BTreeSet};

use super::Writer;
use crate::base::ids::{LogId, NodeId};
use crate::base::leadership::MAX_REPLICAS;
use crate::format::cluster::{Assignment, Duty};
use crate::format::metadata;
use crate::meta::{ClusterView, MetaError};

/// For a topic that names no replication factor.
pub const DEFAULT_REPLICAS: usize = 3;
/// Of one topic, as for `partition.groups`.
const MAX_LOGS: usize = 1024;

/// For each node, its replicas and how many of them are preferred leaders.
#[derive(Clone, Default)]
pub struct NodeLoads(BTreeMap<NodeId, (usize, usize)>);

impl NodeLoads {
    pub fn count(&mut self, assignment: &Assignment, sign: isize) {
        for (rank, replica) in assignment.wanted().iter().enumerate() {
            let (replicas, leaders) = self.0.entry(replica.node).or_default();
            *replicas = replicas.wrapping_add_signed(sign);
            *leaders = leaders.wrapping_add_signed(if rank == 0 { sign } else { 0 });
        }
    }

    pub fn of(&self, node: NodeId) -> (usize, usize) {
        self.0.get(&node).copied().unwrap_or_default()
    }

    /// The best node for one more replica beside those that are `chosen`, unless there is none. `turn` breaks ties.
    pub fn choose(
        &self,
        chosen: &[NodeId],
        count: usize,
        turn: u16,
        cluster: &ClusterView,
    ) -> Option<NodeId> {
        let free = Vec::from_iter(cluster.staying().filter(|it| !chosen.contains(&it.id)));
        let is_on_all = chosen.len() + free.len() <= count;
        let (early, late) = free.split_at(usize::from(turn) % free.len().max(1));
        let best = late.iter().chain(early).min_by_key(|node| {
            let ((replicas, leaders), is_down) = (self.of(node.id), !cluster.is_up(node.id));
            let is_unfit = node.duty == Duty::Away || node.is_short_of_space;
            match chosen {
                [] => (is_unfit, 0, is_down, leaders),
                // Where every node gets one, only the order is at stake, and the turns decide that.
                _ => (
                    is_unfit,
                    cluster.rack_mates(node.id, chosen),
                    is_down,
                    if is_on_all { 0 } else { replicas },
                ),
            }
        });
        best.map(|it| it.id)
    }

    fn found(&self, count: usize, cluster: &ClusterView) -> Assignment {
        let mut nodes = Vec::from_iter(self.choose(&[], count, 0, cluster));
        let core = nodes.first().map_or(0, |&it| self.of(it).1 as u16);
        while nodes.len() < count
            && let Some(next) = self.choose(&nodes, count, core, cluster)
        {
            nodes.push(next);
        }
        Assignment::founding(nodes, core)
    }
}

impl ClusterView {
    /// How many of the `others` are in a node's rack.
    pub(super) fn rack_mates(&self, node: NodeId, others: &[NodeId]) -> usize {
        let rack = |id| self.find(id)?.registration.as_ref()?.rack.as_ref();
        rack(node).map_or(0, |own| {
            others.iter().filter(|&&it| it != node && rack(it) == Some(own)).count()
        })
    }
}

impl Writer {
    pub(super) fn broker_count(&self) -> usize {
        self.catalog.cluster.as_ref().map_or(1, |it| it.staying().count())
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
            Some(cluster) => cluster.staying().any(|it| it.id == *node),
            None => *node == NodeId::FIRST,
        };
        let distinct = BTreeSet::from_iter(replicas);
        let problem = if replicas.len() != count {
            "each new partition needs one assignment".into()
        } else if distinct.iter().any(|it| it.len() != factor || it.is_empty()) {
            "each partition needs the same number of replicas, and at least one".into()
        } else if !distinct.iter().all(|it| it.iter().all(is_broker)) {
            "a replica is assigned to a broker that does not exist, or is being drained".into()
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

        let mut groups =
            BTreeMap::from_iter(topic.assignments.iter().map(Assignment::wanted_nodes).zip(0..));
        for nodes in replicas {
            let group = *groups.entry(nodes.clone()).or_insert(topic.logs.len() as u16);
            if usize::from(group) == topic.logs.len() {
                let founding =
                    Assignment::founding(nodes.iter().copied(), loads.of(nodes[0]).1 as u16);
                let assignment = Assignment { is_pinned: true, ..founding };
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
            let assignment = loads.found(wanted_replicas(topic), cluster);
            loads.count(&assignment, 1);
            topic.assignments.push(assignment);
        }
    }
}

pub fn wanted_replicas(topic: &metadata::Topic) -> usize {
    topic.replication_factor.map_or(DEFAULT_REPLICAS, usize::from)
}
