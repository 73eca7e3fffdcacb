//! Decides which replicas move, as the nodes come and go.
//!
//! A log gets the first of these that applies:
//!
//! 1. A node that has joined from another's address takes over its replica, and a log that lacks replicas gains them.
//! 2. A replica leaves a node that drains or is away.
//! 3. A replica moves to a rack that has fewer of them, or to a node that has at least two fewer replicas.
//! 4. Another replica becomes the preferred leader, if its node has at least two fewer of those.
//!
//! Each step of 3 and 4 lessens the unevenness, and none of 4 undoes one of 3. So the placement comes to rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Writer;
use super::placement::{NodeLoads, wanted_replicas};
use crate::base::ids::{NodeId, ReplicaId};
use crate::base::leadership::MAX_REPLICAS;
use crate::format::cluster::{Assignment, Duty, Node};
use crate::meta::{ClusterView, Topic, Update};

/// One record changes at most so many topics.
const TOPICS_PER_PLAN: usize = 256;
/// So many replicas are on their way to one node at a time. Those that make up for lost ones do not wait.
const MOVES_PER_NODE: usize = 32;

/// What the metadata's leader knows beyond the metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub up: BTreeSet<NodeId>,
    /// Those that have been down for longer than `--rebuild-after`.
    pub away: BTreeSet<NodeId>,
    /// Those that are being removed, and that the metadata group and the clients have had time to leave.
    pub vacated: BTreeSet<NodeId>,
}

pub struct Planner<'a> {
    cluster: &'a ClusterView,
    loads: NodeLoads,
    staying: usize,
    /// Nodes that have joined in the place of another, and have yet to register.
    awaited: usize,
    /// The nodes that may be given more, and how many more at present.
    targets: BTreeMap<NodeId, usize>,
}

impl<'a> Planner<'a> {
    pub fn new(writer: &'a Writer, moves_per_node: usize) -> Self {
        let cluster = writer.cluster();
        let is_fit =
            |it: &&Node| it.duty == Duty::Active && !it.is_short_of_space && cluster.is_up(it.id);
        let mut targets =
            BTreeMap::from_iter(cluster.staying().filter(is_fit).map(|it| (it.id, moves_per_node)));
        // One that waits for a node to come back keeps no other waiting.
        let is_under_way = |it: &&Assignment| {
            !it.former.is_empty() && it.wanted().iter().all(|it| cluster.is_up(it.node))
        };
        for assignment in writer.catalog.assignments().map(|it| it.0).filter(is_under_way) {
            for new in assignment.wanted().iter().filter(|it| !assignment.former.contains(&it.node))
            {
                targets.entry(new.node).and_modify(|room| *room = room.saturating_sub(1));
            }
        }
        Self {
            cluster,
            loads: writer.node_loads.clone(),
            staying: cluster.staying().count(),
            awaited: cluster.awaited_successors().count(),
            targets,
        }
    }

    /// The topic's assignments, if they should change.
    pub fn next(&mut self, topic: &Topic) -> Option<Vec<Assignment>> {
        let mut changed = None::<Vec<Assignment>>;
        for (group, before) in topic.stored.assignments.iter().enumerate() {
            let count = if before.is_pinned {
                before.wanted().len()
            } else {
                wanted_replicas(&topic.stored)
            };
            let after = (self.restore(before, count.min(self.staying)))
                .or_else(|| self.evacuate(before, count.min(self.staying + self.awaited)))
                .or_else(|| self.balance(before));
            if let Some(after) = after {
                self.loads.count(before, -1);
                self.loads.count(&after, 1);
                changed.get_or_insert_with(|| topic.stored.assignments.clone())[group] = after;
            }
        }
        changed
    }

    fn heir(&self, node: NodeId) -> Option<NodeId> {
        let last = self.cluster.last_successor(node)?;
        (last.id != node && last.registration.is_some() && last.is_member()).then_some(last.id)
    }

    fn restore(&self, before: &Assignment, count: usize) -> Option<Assignment> {
        let inherit = |(at, it): (usize, &ReplicaId)| Some((at, self.heir(it.node)?));
        let inherited = Vec::from_iter(before.wanted().iter().enumerate().filter_map(inherit));
        if inherited.is_empty()
            && (before.wanted().len() >= count || before.replicas.len() == MAX_REPLICAS)
        {
            return None;
        }
        let (mut after, mut nodes) = (before.clone(), before.wanted_nodes());
        for (at, heir) in inherited.into_iter().rev() {
            if nodes.contains(&heir) {
                nodes.remove(at);
            } else {
                nodes[at] = heir;
            }
        }
        while nodes.len() < count.min(MAX_REPLICAS - usize::from(before.leaving))
            && let Some(next) = self.loads.choose(&nodes, count, before.core, self.cluster)
        {
            nodes.push(next);
        }
        after.move_to(&nodes);
        // A node that has been replaced has no files to keep, and nobody could call this off.
        after.replicas.retain(|it| self.heir(it.node).is_none());
        after.leaving = (after.replicas.len() - nodes.len()) as u8;
        let is_new = |it: &NodeId| nodes.contains(it) && !before.former.contains(it);
        after.former =
            before.former.iter().map(|&it| self.heir(it).filter(is_new).unwrap_or(it)).collect();
        Some(after)
    }

    fn evacuate(&mut self, before: &Assignment, count: usize) -> Option<Assignment> {
        // A successor may have been removed before it has inherited anything.
        let is_active = |it: &ReplicaId| {
            self.cluster.last_successor(it.node).is_some_and(|it| it.duty == Duty::Active)
        };
        let at = before.wanted().iter().position(|it| !is_active(it))?;
        // There would be nothing to copy from.
        before.replicas.iter().find(|it| self.cluster.is_up(it.node))?;
        let (mut after, mut nodes) = (before.clone(), before.wanted_nodes());
        let source = nodes.remove(at);
        let stays = self.cluster.find(source).is_some_and(|it| it.duty.stays());
        if stays || nodes.len() < count {
            let rank = |&it: &NodeId| (self.cluster.rack_mates(it, &nodes), self.loads.of(it).0);
            let target =
                self.targets.keys().copied().filter(|it| !nodes.contains(it)).min_by_key(rank)?;
            self.admit(target, before)?;
            nodes.insert(at, target);
        }
        after.move_to(&nodes);
        Some(after)
    }

    fn balance(&mut self, before: &Assignment) -> Option<Assignment> {
        if before.is_pinned
            || !before.is_settled
            || !before.replicas.iter().all(|it| self.cluster.is_up(it.node))
        {
            return None;
        }
        let mut nodes = before.wanted_nodes();
        if let Some((at, target)) = self.best_move(&nodes) {
            self.admit(target, before)?;
            nodes[at] = target;
        } else {
            let leaders = |at: usize| self.loads.of(nodes[at]).1;
            let at = (1..nodes.len())
                .min_by_key(|&at| leaders(at))
                .filter(|&at| leaders(at) + 1 < leaders(0))?;
            nodes.swap(0, at);
        }
        let mut after = before.clone();
        after.move_to(&nodes);
        Some(after)
    }

    /// The place of a replica, and a better node for it.
    fn best_move(&self, nodes: &[NodeId]) -> Option<(usize, NodeId)> {
        let rank = |node, others: &[NodeId]| {
            (self.cluster.rack_mates(node, others), self.loads.of(node).0)
        };
        let gains = (0..nodes.len()).filter_map(|at| {
            let (others, (mates, load)) =
                ([&nodes[..at], &nodes[at + 1..]].concat(), rank(nodes[at], nodes));
            // Most are passed over for their load, which spares comparing the racks.
            let free = self.targets.keys().filter(|&it| {
                (mates > 0 || self.loads.of(*it).0 + 1 < load) && !nodes.contains(it)
            });
            let ((new_mates, new_load), target) = free.map(|&it| (rank(it, &others), it)).min()?;
            let gain = (mates as isize - new_mates as isize, load as isize - new_load as isize - 1);
            (gain > (0, 0)).then_some((gain, at, target))
        });
        gains.max().map(|(_, at, target)| (at, target))
    }

    fn admit(&mut self, target: NodeId, assignment: &Assignment) -> Option<()> {
        let room =
            self.targets.get_mut(&target).filter(|_| assignment.replicas.len() < MAX_REPLICAS)?;
        room.checked_sub(1).map(|less| *room = less)
    }
}

impl Writer {
    /// Whether [`Self::plan`] would change anything. It visits every log.
    pub fn needs_plan(&self, observed: &Observed) -> bool {
        let mut planner = Planner::new(self, MOVES_PER_NODE);
        !self.next_duties(observed).is_empty()
            || self.catalog.stored_topics().any(|it| planner.next(it).is_some())
    }

    pub(super) fn plan(&mut self, observed: &Observed, updates: &mut Vec<Update>) {
        for (node, duty) in self.next_duties(observed) {
            self.set_duty(node, duty, updates);
        }
        let mut planner = Planner::new(self, MOVES_PER_NODE);
        let due =
            self.catalog.stored_topics().filter_map(|it| Some((Arc::clone(it), planner.next(it)?)));
        for (topic, assignments) in Vec::from_iter(due.take(TOPICS_PER_PLAN)) {
            self.apply(updates.push_mut(self.with_assignments(&topic, assignments)));
        }
    }

    fn next_duties(&self, observed: &Observed) -> Vec<(NodeId, Duty)> {
        let holds = |node| self.catalog.assignments().any(|it| it.0.replica_on(node).is_some());
        let next = |&Node { id, duty, .. }| match duty {
            Duty::Active if observed.away.contains(&id) => Some((id, Duty::Away)),
            Duty::Away if self.cluster().is_up(id) => Some((id, Duty::Active)),
            Duty::Removing if observed.vacated.contains(&id) && !holds(id) => {
                Some((id, Duty::Removed))
            }
            _ => None,
        };
        self.cluster().members().filter_map(next).collect()
    }
}
