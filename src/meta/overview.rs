//! What a member tells an operator of its cluster, beyond what Kafka's requests have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::base::ids::NodeId;
use crate::base::leadership::Leader;
use crate::format::cluster::{Assignment, Duty};

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub feature_level: u32,
    /// Logs whose replicas are being moved, added or replaced.
    pub moving: usize,
    pub nodes: BTreeMap<NodeId, NodeOverview>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeOverview {
    pub duty: Duty,
    pub is_short_of_space: bool,
    /// Of which it has files, the broker's own included.
    pub logs: usize,
    /// Each of those logs, and the metadata, can do as well without it as its number of replicas allows.
    pub may_stop: bool,
}

impl Overview {
    /// `None` on a single node.
    pub fn of(catalog: &Catalog) -> Option<Self> {
        let cluster = catalog.cluster.as_ref()?;
        let nodes = cluster.members().map(|it| {
            (
                it.id,
                NodeOverview {
                    duty: it.duty,
                    is_short_of_space: it.is_short_of_space,
                    logs: 0,
                    may_stop: true,
                },
            )
        });
        let mut overview =
            Self { feature_level: cluster.feature_level(), moving: 0, nodes: nodes.collect() };
        let is_up = |node| cluster.is_up(node);
        for topic in catalog.stored_topics() {
            for (group, assignment) in topic.stored.assignments.iter().enumerate() {
                overview.moving += usize::from(!assignment.is_settled);
                for replica in &assignment.replicas {
                    overview.nodes.entry(replica.node).and_modify(|it| it.logs += 1);
                }
                overview.note_needed(
                    assignment,
                    catalog.leader_of_group(topic, group),
                    topic.settings.min_in_sync,
                    is_up,
                );
            }
        }
        let metadata = cluster.log_spec().replica?;
        overview.note_needed(&metadata.assignment, cluster.metadata_leader(), 1, is_up);
        Some(overview)
    }

    fn note_needed(
        &mut self,
        assignment: &Assignment,
        leader: Leader,
        min_in_sync: usize,
        is_up: impl Fn(NodeId) -> bool,
    ) {
        let replicas = &assignment.replicas;
        let is_in_sync = |at: &usize| {
            leader.node.is_some() && leader.in_sync >> at & 1 == 1 && is_up(replicas[*at].node)
        };
        let in_sync = (0..replicas.len()).filter(is_in_sync).count();
        let needed = (replicas.len() / 2 + 1).max(min_in_sync).min(replicas.len() - 1);
        for (at, replica) in replicas.iter().enumerate() {
            let may_stop = in_sync - usize::from(is_in_sync(&at)) >= needed;
            self.nodes.entry(replica.node).and_modify(|it| it.may_stop &= may_stop);
        }
    }
}
