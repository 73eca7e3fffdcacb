//! Works out what is left of a cluster that has lost nodes for good, and which replica each log goes on from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::topic::Topic;
use crate::base::ids::{LogId, NodeId, ReplicaId};
use crate::base::position::Offset;
use crate::format::metadata::is_internal;
use crate::replica::{Holding, Holdings};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecoveryPlan {
    /// The members that do not answer.
    pub lost_nodes: Vec<NodeId>,
    /// If the metadata has lost its majority, the node that has most of it.
    pub metadata_from: Option<NodeId>,
    /// Those that have lost their majority.
    pub logs: Vec<LostLog>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostLog {
    pub id: LogId,
    /// Of the assignment that this rests on.
    pub version: u32,
    pub topic: String,
    pub partitions: Vec<u32>,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It goes on from this node's replica, whose partitions end at these offsets.
    Continues { node: NodeId, ends: Vec<Offset> },
    /// No replica is left, so it starts again without records.
    StartsEmpty { node: NodeId },
    /// No sound replica is left, and a new start would destroy what a bucket or a damaged replica has.
    StaysOffline,
}

/// What the nodes that answer have of one log.
type Held<'a> = [(NodeId, &'a Holding)];

impl RecoveryPlan {
    /// `survivors` are the members that have answered.
    pub fn new(catalog: &Catalog, survivors: &BTreeMap<NodeId, Holdings>) -> Option<Self> {
        let cluster = catalog.cluster.as_ref()?;
        let mut by_log = BTreeMap::<_, Vec<_>>::new();
        for (&node, holdings) in survivors {
            holdings.iter().for_each(|(log, it)| by_log.entry(*log).or_default().push((node, it)));
        }
        let held = |log| by_log.get(&log).map_or(&[][..], Vec::as_slice);
        let staying = Vec::from_iter(
            cluster.staying().map(|it| it.id).filter(|it| survivors.contains_key(it)),
        );
        let mut plan = Self {
            lost_nodes: cluster
                .members()
                .map(|it| it.id)
                .filter(|it| !survivors.contains_key(it))
                .collect(),
            metadata_from: best(held(cluster.log))
                .filter(|_| !has_majority(held(cluster.log)))
                .map(|it| it.0),
            logs: Vec::new(),
        };
        for topic in catalog.stored_topics() {
            for (group, (&id, assignment)) in
                topic.stored.logs.iter().zip(&topic.stored.assignments).enumerate()
            {
                let free = staying
                    .iter()
                    .cycle()
                    .skip(plan.logs.len() % staying.len().max(1))
                    .take(staying.len());
                let has_nothing = |node| {
                    held(id).iter().all(|it| it.0 != node || matches!(it.1, Holding::Nothing))
                };
                let free = free.copied().find(|&it| has_nothing(it));
                let is_founding = assignment
                    .refounder()
                    .is_some_and(|it| survivors.contains_key(&it.node) && has_nothing(it.node));
                let left = assignment
                    .replicas
                    .iter()
                    .filter(|it| survivors.contains_key(&it.node))
                    .count();
                // Any other has just been created or recovered, and not all of its replicas know of that.
                let is_known = held(id).len() >= left && !is_founding && !held(id).iter().any(|(_, it)| {
                    matches!(it, Holding::Entries { members, .. } if assignment.recovery.is_some_and(|it| it.id_block > members.recovery))
                });
                if is_known && !has_majority(held(id)) {
                    let (partitions, fate) =
                        (topic.partitions_of(group).collect(), fate(topic, held(id), free));
                    plan.logs.push(LostLog {
                        id,
                        version: assignment.version,
                        topic: topic.stored.name.clone(),
                        partitions,
                        fate,
                    });
                }
            }
        }
        Some(plan)
    }

    /// The part of it that an operator has to agree to.
    pub fn losses(&self) -> Self {
        let logs = self.logs.iter().filter(|it| matches!(it.fate, Fate::StartsEmpty { .. }));
        Self {
            lost_nodes: self.lost_nodes.clone(),
            metadata_from: None,
            logs: logs.cloned().collect(),
        }
    }

    /// Whether it gives up no node, and empties no log, beyond those of the `agreed` plan.
    pub fn is_within(&self, agreed: &Self) -> bool {
        let emptied = BTreeSet::from_iter(agreed.losses().logs.iter().map(|it| it.id));
        self.lost_nodes.iter().all(|it| agreed.lost_nodes.contains(it))
            && self.losses().logs.iter().all(|it| emptied.contains(&it.id))
    }

    /// Whether carrying it out would change anything.
    pub fn has_work(&self) -> bool {
        !self.lost_nodes.is_empty()
            || self.metadata_from.is_some()
            || self.logs.iter().any(|it| it.fate != Fate::StaysOffline)
    }
}

/// The replica that would win an election.
fn best<'a>(held: &Held<'a>) -> Option<(NodeId, &'a Holding)> {
    let rank = |&(node, holding): &(NodeId, &'a Holding)| match *holding {
        Holding::Entries { last: (index, epoch), .. } => Some(((epoch, index), (node, holding))),
        Holding::Nothing | Holding::Unusable => None,
    };
    held.iter().filter_map(rank).max_by_key(|it| it.0).map(|it| it.1)
}

fn has_majority(held: &Held) -> bool {
    let is_left = |id: ReplicaId| {
        held.iter().any(|it| matches!(it.1, Holding::Entries { replica, .. } if *replica == id))
    };
    held.iter().any(|it| matches!(it.1, Holding::Entries { is_leader: true, .. }))
        || matches!(best(held), Some((_, Holding::Entries { members, .. })) if members.have_quorum(is_left))
}

/// `free` is a node that has nothing of the log. The broker's own topics cannot be deleted, so they must not stay offline.
fn fate(topic: &Topic, held: &Held, free: Option<NodeId>) -> Fate {
    let has_remains = topic.settings.lifecycle().tiering.is_some()
        || held.iter().any(|it| matches!(it.1, Holding::Unusable));
    match (best(held), free) {
        (Some((node, Holding::Entries { ends, .. })), _) => {
            Fate::Continues { node, ends: ends.clone() }
        }
        (_, Some(node)) if !has_remains || is_internal(&topic.stored.name) => {
            Fate::StartsEmpty { node }
        }
        _ => Fate::StaysOffline,
    }
}
