//! Changes to single logs' assignments: those that a client asks for, and those that their replicas report.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Writer;
use crate::base::ids::{LogId, NodeId, ReplicaId, TopicId};
use crate::base::leadership::MAX_REPLICAS;
use crate::format::cluster::Assignment;
use crate::format::metadata;
use crate::meta::{MetaError, Topic, Update};

impl Writer {
    /// A plan for one topic is taken whole, or not at all.
    pub(super) fn reassign(
        &self,
        id: TopicId,
        moves: &BTreeMap<u32, Option<Vec<NodeId>>>,
    ) -> Result<Update, MetaError> {
        let before = self.catalog.with_id(id).ok_or(MetaError::Unknown)?;
        let mut by_log = BTreeMap::new();
        for (&partition, nodes) in moves {
            let group = *before.stored.groups.get(partition as usize).ok_or(MetaError::Unknown)?;
            by_log.insert(usize::from(group), (partition, nodes));
            if let Some(nodes) = nodes {
                self.check_replicas(std::slice::from_ref(nodes), 1, nodes.len(), 0)?;
            }
        }
        let mut stored = before.stored.clone();
        for (group, (partition, nodes)) in by_log {
            let Some(assignment) = stored.assignments.get_mut(group) else {
                nodes.as_ref().ok_or(MetaError::NotMoving)?;
                continue;
            };
            let present = Some(assignment.wanted_nodes());
            if let Some(other) =
                before.partitions_of(group).find(|it| moves.get(it).unwrap_or(&present) != nodes)
            {
                let shared =
                    Vec::from_iter(before.partitions_of(group).take(20).map(|it| it.to_string()))
                        .join(", ");
                return Err(MetaError::InvalidAssignment(format!(
                    "partitions {partition} and {other} share a log, so they move together; give the same replicas to all of {shared}"
                )));
            }
            self.redirect(assignment, nodes.as_deref())?;
        }
        let mut factors = stored.assignments.iter().map(|it| it.wanted().len() as u16);
        let common = factors.next().filter(|first| factors.all(|it| it == *first));
        if common.is_some_and(|it| {
            before.stored.assignments.iter().any(|old| old.wanted().len() != usize::from(it))
        }) {
            stored.replication_factor = common;
        }
        let after = self.place(stored, before.settings.clone(), Some(before));
        Ok(Update::Alter { before: Arc::clone(before), after })
    }

    fn redirect(
        &self,
        assignment: &mut Assignment,
        nodes: Option<&[NodeId]>,
    ) -> Result<(), MetaError> {
        // A former node may have been replaced meanwhile. A new replica then stays in its place, so that calling a move
        // off leaves the log as many replicas as it had.
        let mut former = assignment.former.clone();
        former.retain(|&it| assignment.replica_on(it).is_some());
        let newcomers = assignment.replicas.iter().map(|it| it.node);
        let newcomers = newcomers.filter(|it| !assignment.former.contains(it));
        former.extend(newcomers.take(assignment.former.len() - former.len()));
        let nodes =
            nodes.or((!former.is_empty()).then_some(&former[..])).ok_or(MetaError::NotMoving)?;
        assignment.move_to(nodes);
        assignment.is_pinned = true;
        let problem = || {
            format!("a partition has at most {MAX_REPLICAS} replicas, the old and the new together")
        };
        (assignment.replicas.len() <= MAX_REPLICAS)
            .then_some(())
            .ok_or_else(|| MetaError::InvalidAssignment(problem()))
    }

    pub(super) fn settle(&mut self, log: LogId, version: u32, updates: &mut Vec<Update>) {
        self.change_log(log, updates, |it| {
            (it.version == version && !it.is_settled).then(|| it.settle())
        });
    }

    /// The only replica of a log keeps its id, since nothing could take its place.
    pub(super) fn reincarnate(
        &mut self,
        log: LogId,
        replica: ReplicaId,
        updates: &mut Vec<Update>,
    ) {
        self.change_log(log, updates, |assignment| {
            let at = assignment
                .replicas
                .iter()
                .position(|&it| it == replica)
                .filter(|_| assignment.replicas.len() > 1)?;
            assignment.unsettle();
            assignment.replicas[at].incarnation = assignment.version;
            Some(())
        });
    }

    /// A log replaces one replica at a time, so two that are damaged do not take its majority away.
    pub(super) fn replace(&mut self, log: LogId, replica: ReplicaId, updates: &mut Vec<Update>) {
        let Some((topic, group)) = self.catalog.find_log(log) else { return };
        let (assignment, leader) =
            (&topic.stored.assignments[group], self.catalog.leader_of_group(topic, group));
        let others = assignment.replicas.iter().enumerate().filter(|it| *it.1 != replica);
        let sound = others
            .filter(|(at, it)| leader.in_sync >> at & 1 == 1 && self.cluster().is_up(it.node));
        let is_led_elsewhere = leader.node.is_some_and(|it| it != replica.node);
        if assignment.is_settled
            && is_led_elsewhere
            && sound.count() > assignment.replicas.len() / 2
        {
            self.reincarnate(log, replica, updates);
        }
    }

    /// `change` returns `None` if it has made none.
    fn change_log(
        &mut self,
        log: LogId,
        updates: &mut Vec<Update>,
        change: impl FnOnce(&mut Assignment) -> Option<()>,
    ) {
        let Some((topic, group)) = self.catalog.find_log(log) else { return };
        let mut assignments = topic.stored.assignments.clone();
        if change(&mut assignments[group]).is_some() {
            self.apply(updates.push_mut(self.with_assignments(topic, assignments)));
        }
    }

    pub(super) fn with_assignments(
        &self,
        before: &Arc<Topic>,
        assignments: Vec<Assignment>,
    ) -> Update {
        let stored = metadata::Topic { assignments, ..before.stored.clone() };
        Update::Alter {
            before: Arc::clone(before),
            after: self.place(stored, before.settings.clone(), Some(before)),
        }
    }
}
