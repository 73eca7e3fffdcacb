//! Computes the members' targets, and moves each member towards its own.

use std::collections::BTreeMap;

use super::pattern::matching;
use super::{Consumers, Member, PARTITION_BYTES};
use crate::coordinator::group::assignors::{Demand, assign};
use crate::coordinator::group::{GroupError, Step};
use crate::format::group::{Assignor, Item, Partitions};

impl Consumers {
    /// The one that most members ask for.
    pub(super) fn assignor(&self) -> Assignor {
        let votes =
            |it| self.members.values().filter(|member| member.stored.assignor == Some(it)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) {
            Assignor::Range
        } else {
            Assignor::Uniform
        }
    }

    /// Computes the targets again if the members or the topics have changed.
    pub(super) fn compute_targets(&mut self, step: &mut Step) -> Result<(), GroupError> {
        let topics = step.topics;
        if self.assigned_for == Some(topics.version()) {
            return Ok(());
        }
        let assignor = self.assignor();
        let mut members: Vec<_> = self.members.iter_mut().collect();
        // So that a static member keeps its place in a range when its id changes.
        members.sort_by(|a, b| a.1.stored.instance_id.cmp(&b.1.stored.instance_id));
        let (mut demand, mut matches) = (Demand::new(), BTreeMap::<&str, Vec<&str>>::new());
        for (number, (_, Member { stored, .. })) in members.iter().enumerate() {
            let matched =
                matches.entry(&stored.pattern).or_insert_with(|| matching(&stored.pattern, topics));
            let names = stored.topics.iter().map(String::as_str).chain(matched.iter().copied());
            for (topic, count) in names.filter_map(|name| topics.find(name)) {
                let (_, readers) = demand.entry(topic).or_insert((count, Vec::new()));
                readers.extend((readers.last() != Some(&number)).then_some(number));
            }
        }
        let before: Vec<_> = members.iter().map(|(_, member)| &member.stored.target).collect();
        let wanted: usize = demand.values().map(|(count, _)| count).sum();
        step.reserve(
            before.iter().map(|it| it.len() * PARTITION_BYTES).sum(),
            wanted * PARTITION_BYTES,
        )?;
        self.assigned_for = Some(topics.version());
        let mut has_changed = self.stored.epoch == 0;
        for (target, (id, member)) in assign(assignor, &demand, &before).into_iter().zip(members) {
            if member.stored.target != target {
                (member.stored.target, has_changed) = (target, true);
                step.change_member(id);
            }
        }
        if has_changed {
            self.stored.epoch = self.stored.epoch % i32::MAX + 1;
            step.changed.insert(Item::Group);
        }
        Ok(())
    }

    /// Moves a member as far towards its target as is safe. Returns whether its partitions changed.
    pub(super) fn reconcile(
        &mut self,
        id: &str,
        owned: Option<&Partitions>,
        step: &mut Step,
    ) -> bool {
        let Member { stored: member, assignment_epochs, .. } = &self.members[id];
        let has_let_go =
            |it: &Partitions| it.is_empty() || owned.is_some_and(|owned| owned.is_disjoint(it));
        let is_there = member.epoch == self.stored.epoch && member.assigned == member.target;
        if (is_there && member.revoking.is_empty()) || !has_let_go(&member.revoking) {
            return false;
        }
        let mut next = member.clone();
        next.revoking = &member.assigned - &member.target;
        next.assigned = &member.assigned & &member.target;
        if has_let_go(&next.revoking) {
            let mut free = &member.target - &member.assigned;
            let others = self.members.iter().filter(|(other, _)| *other != id);
            for (_, Member { stored, .. }) in others {
                for held in stored.assigned.iter().chain(&stored.revoking) {
                    free.remove(held);
                }
            }
            next.assigned.append(&mut free);
            next.revoking.clear();
            if next.epoch != self.stored.epoch {
                (next.previous_epoch, next.epoch) = (next.epoch, self.stored.epoch);
            }
        }
        let has_changed = next.assigned != member.assigned;
        if next != *member {
            // A partition that it has revoked and now gets back starts a new assignment.
            let mut epochs = assignment_epochs.clone();
            epochs.retain(|partition, _| member.assigned.contains(partition));
            self.members.insert(id.into(), Member::new(next, &epochs, step));
            step.change_member(id);
        }
        has_changed
    }
}
