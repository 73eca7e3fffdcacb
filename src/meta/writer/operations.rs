//! What an operator asks of a cluster's nodes, and why that may be refused.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Writer;
use super::nodes::NodeError;
use super::placement::DEFAULT_REPLICAS;
use super::planner::Planner;
use crate::base::ids::{NodeId, ReplicaId};
use crate::format::cluster::Duty;
use crate::meta::{RecoveryPlan, Topic, Update};

/// No more are listed.
const LISTED_MOVES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Moves a node's replicas away. If it `allows_fewer`, a topic that names no replication factor may lose one.
    Drain { node: NodeId, removes: bool, allows_fewer: bool },
    /// Lets a node that drains have replicas again.
    Undrain(NodeId),
    /// Lets the logs that clients have placed move too.
    Rebalance,
    /// Goes on without the plan's lost nodes. The node that is asked works out the rest of the plan.
    Recover(RecoveryPlan),
}

/// The moves that an operation calls for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Planned {
    pub count: usize,
    pub moves: Vec<Move>,
    pub recovery: Option<RecoveryPlan>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub partitions: Vec<u32>,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

impl Writer {
    /// Like [`Self::execute`]. The metadata's leader starts the moves, a few at a time.
    pub fn operate(
        &mut self,
        operation: Operation,
        is_dry_run: bool,
        updates: &mut Vec<Update>,
    ) -> Result<Planned, NodeError> {
        let (extent, first) = (self.extent, updates.len());
        match operation {
            Operation::Drain { node, removes, allows_fewer } => {
                self.check_drain(node, allows_fewer).map_err(NodeError::Refused)?;
                self.set_duty(node, if removes { Duty::Removing } else { Duty::Draining }, updates);
            }
            Operation::Undrain(node) => {
                if !self.duty_of(node).map_err(NodeError::Refused)?.stays() {
                    self.set_duty(node, Duty::Active, updates);
                }
            }
            Operation::Recover(plan) => {
                self.recover(&plan, updates)?;
                return Ok(Planned { recovery: Some(plan), ..Planned::default() });
            }
            Operation::Rebalance => {
                let has_pinned =
                    |it: &&Arc<Topic>| it.stored.assignments.iter().any(|it| it.is_pinned);
                for topic in Vec::from_iter(self.catalog.topics().filter(has_pinned).cloned()) {
                    let mut assignments = topic.stored.assignments.clone();
                    assignments.iter_mut().for_each(|it| it.is_pinned = false);
                    self.apply(updates.push_mut(self.with_assignments(&topic, assignments)));
                }
            }
        }
        let planned = self.preview();
        if is_dry_run {
            self.undo(&updates.split_off(first), extent);
        }
        Ok(planned)
    }

    fn duty_of(&self, node: NodeId) -> Result<Duty, String> {
        let member = self.cluster().members().find(|it| it.id == node);
        member.map(|it| it.duty).ok_or_else(|| format!("the cluster has no node {node}"))
    }

    fn check_drain(&self, node: NodeId, allows_fewer: bool) -> Result<(), String> {
        let cluster = self.cluster();
        self.duty_of(node)?;
        let others = Vec::from_iter(cluster.staying().map(|it| it.id).filter(|&it| it != node));
        let up = others.iter().filter(|&&it| cluster.is_up(it)).count();
        if up <= others.len() / 2 {
            return Err(format!(
                "only {up} of the {} other nodes would be up, which is no majority",
                others.len()
            ));
        }
        let fit = Vec::from_iter(
            cluster
                .staying()
                .filter(|it| cluster.is_up(it.id) && !it.is_short_of_space)
                .map(|it| it.id),
        );
        // It may have yet to inherit the replicas of the node in whose place it has joined.
        let is_its =
            |it: &ReplicaId| cluster.last_successor(it.node).is_some_and(|it| it.id == node);
        for topic in self.catalog.stored_topics() {
            let name = &topic.stored.name;
            for assignment in
                topic.stored.assignments.iter().filter(|it| it.replicas.iter().any(is_its))
            {
                let count = assignment.wanted().len();
                let voters = if assignment.former.is_empty() {
                    assignment.wanted_nodes()
                } else {
                    assignment.former.clone()
                };
                let may_shrink = topic.stored.replication_factor.is_none() && !assignment.is_pinned;
                if voters.iter().filter(|&&it| cluster.is_up(it)).count() <= voters.len() / 2 {
                    return Err(format!(
                        "most replicas of a partition of topic {name} are down, so it cannot move; start their nodes, or delete the topic"
                    ));
                } else if count <= others.len()
                    && assignment.wanted_nodes().contains(&node)
                    && !fit.iter().any(|it| !assignment.wanted_nodes().contains(it))
                {
                    return Err(format!(
                        "the nodes that could take a replica of topic {name} are down or short of space; start or add one"
                    ));
                } else if count > others.len() && !(may_shrink && allows_fewer) {
                    let remedy = if may_shrink {
                        "allow fewer replicas"
                    } else {
                        "lower its replication factor"
                    };
                    return Err(format!(
                        "topic {name} has {count} replicas, and only {} nodes would be left; add a node first, or {remedy}",
                        others.len()
                    ));
                }
            }
        }
        if others.len() < DEFAULT_REPLICAS
            && !allows_fewer
            && cluster.staying().chain(cluster.awaited_successors()).any(|it| it.id == node)
        {
            return Err(format!(
                "only {} nodes would be left for the metadata and for new topics; add a node first, or allow fewer replicas",
                others.len()
            ));
        }
        Ok(())
    }

    fn preview(&self) -> Planned {
        let (mut planner, mut planned) = (Planner::new(self, usize::MAX), Planned::default());
        for topic in self.catalog.stored_topics() {
            let both = planner.next(topic).into_iter().flatten().zip(&topic.stored.assignments);
            for (group, (after, before)) in
                both.enumerate().filter(|(_, (after, before))| after != *before)
            {
                planned.count += 1;
                planned.moves.extend((planned.count <= LISTED_MOVES).then(|| Move {
                    topic: topic.stored.name.clone(),
                    partitions: topic.partitions_of(group).collect(),
                    from: before.wanted_nodes(),
                    to: after.wanted_nodes(),
                }));
            }
        }
        planned
    }
}
