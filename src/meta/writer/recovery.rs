//! Carries out a [`RecoveryPlan`], in one record of the metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Writer;
use super::nodes::NodeError;
use crate::base::ids::Epoch;
use crate::format::cluster::{Duty, Node};
use crate::format::metadata::is_internal;
use crate::meta::catalog::Update;
use crate::meta::recovery::{Fate, RecoveryPlan};

/// The lost part of the metadata may have given out so many blocks of producer ids.
const SKIPPED_BLOCKS: u32 = 1000;

impl Writer {
    pub(super) fn recover(
        &mut self,
        plan: &RecoveryPlan,
        updates: &mut Vec<Update>,
    ) -> Result<(), NodeError> {
        if let Some(node) = plan.lost_nodes.iter().find(|&&it| self.cluster().is_up(it)) {
            return Err(NodeError::Refused(format!(
                "node {node} is up, and has not answered in time; try again"
            )));
        }
        let id_block = Epoch(self.last_id_block().0 + SKIPPED_BLOCKS);
        plan.lost_nodes.iter().for_each(|&it| self.set_duty(it, Duty::Removed, updates));
        for (mut node, step) in Vec::from_iter(self.cluster().members().cloned().zip(1..)) {
            node.registration.iter_mut().for_each(|it| it.id_block = Epoch(id_block.0 + step));
            self.set_node(Node { recovery: id_block, ..node }, updates);
        }

        let mut changed = BTreeMap::new();
        for log in &plan.logs {
            let (Fate::Continues { node, .. } | Fate::StartsEmpty { node }) = log.fate else {
                continue;
            };
            let Some((topic, group)) = self.catalog.find_log(log.id) else { continue };
            // One that has moved meanwhile is left to the next attempt.
            if topic.stored.assignments[group].version == log.version {
                let (_, stored) = changed
                    .entry(topic.stored.id)
                    .or_insert_with(|| (Arc::clone(topic), topic.stored.clone()));
                let survives = |it| self.cluster().members().any(|member| member.id == it);
                stored.assignments[group].recover_on(
                    node,
                    matches!(log.fate, Fate::Continues { .. }),
                    survives,
                    id_block,
                );
            }
        }
        for (before, mut stored) in changed.into_values() {
            stored.losses = stored.losses.saturating_add((!is_internal(&stored.name)).into());
            let after = self.place(stored, before.settings.clone(), Some(&before));
            self.apply(updates.push_mut(Update::Alter { before, after }));
        }
        Ok(())
    }
}
