//! The consumer protocol (KIP-848). The broker computes each member's *target*, and heartbeats move
//! the members there one by one: a member first gives up what is no longer its own, and a partition
//! goes to its new owner only once the old one has said that it has let go, or is gone.
//!
//! A member's epoch rises with every rebalance, so a commit that crosses one carries an older epoch. It
//! counts if the member has held each of its partitions ever since that epoch (KIP-1251).

mod pattern;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::pattern::compile as compile_pattern;
use self::pattern::matching;
use super::timing::{DEFAULT_HEARTBEAT_MS, DEFAULT_SESSION_MS, EAGER_HEARTBEAT_MS};
use super::{Assigned, ConsumerHeartbeat, GroupError, Identity, Members, Step, Topics};
use crate::base::ids::TopicPartition;
use crate::base::time::Moment;
use crate::format::group::{AssignmentEpochs, ConsumerGroup, ConsumerMember, Item, Partitions};

/// About what a member and each of its names take, beside their text.
const MEMBER_BYTES: usize = 1536;
const NAME_BYTES: usize = 64;
/// In a member's target, its assignment and its assignment epochs, with their share of the trees' nodes.
const PARTITION_BYTES: usize = 6 * size_of::<TopicPartition>();

/// The epochs with which a member joins and leaves.
const JOINS: i32 = 0;
const LEAVES: i32 = -1;
/// A static member's epoch while it is away.
const AWAY: i32 = -2;

pub struct Member {
    pub stored: ConsumerMember,
    pub assignment_epochs: AssignmentEpochs,
    expires: Moment,
    revokes_by: Moment,
}

impl Member {
    /// A partition that is not in `earlier` counts as assigned in the member's present epoch.
    fn new(stored: ConsumerMember, earlier: &AssignmentEpochs, step: &Step) -> Self {
        let since = |&it| (it, earlier.get(&it).copied().unwrap_or(stored.epoch.max(JOINS)));
        let assignment_epochs = stored.assigned.iter().chain(&stored.revoking).map(since).collect();
        let revokes_by = step.now.moment + Duration::from_millis(stored.rebalance_ms.into());
        Self { stored, assignment_epochs, expires: session_end(step), revokes_by }
    }

    fn deadline(&self) -> Moment {
        if self.stored.revoking.is_empty() {
            self.expires
        } else {
            self.expires.min(self.revokes_by)
        }
    }
}

/// When a session that is renewed now expires.
fn session_end(step: &Step) -> Moment {
    let session_ms = step.timing.session_ms.unwrap_or(DEFAULT_SESSION_MS);
    step.now.moment + Duration::from_millis(session_ms.into())
}

fn memory_bytes_of(id: &str, member: &ConsumerMember) -> usize {
    let ConsumerMember { topics, assigned, revoking, target, .. } = member;
    let names = [id, &member.client_id, &member.pattern].into_iter();
    let names = names.chain(
        [&member.instance_id, &member.rack_id]
            .into_iter()
            .flatten()
            .chain(topics)
            .map(String::as_str),
    );
    let partitions = target.len().max(assigned.len() + revoking.len());
    MEMBER_BYTES
        + names.map(|name| NAME_BYTES + name.len()).sum::<usize>()
        + partitions * PARTITION_BYTES
}

#[derive(Default)]
pub struct Consumers {
    pub stored: ConsumerGroup,
    pub members: BTreeMap<String, Member>,
    /// The version of the topics that the targets are for. `None` once the members have changed.
    assigned_for: Option<u64>,
}

impl Consumers {
    pub fn restore(
        stored: ConsumerGroup,
        members: Vec<(String, ConsumerMember, AssignmentEpochs)>,
        step: &Step,
    ) -> Self {
        let members = members
            .into_iter()
            .map(|(id, member, epochs)| (id, Member::new(member, &epochs, step)));
        Self { stored, members: members.collect(), assigned_for: None }
    }

    pub fn state(&self) -> &'static str {
        let is_settled = |Member { stored, .. }: &Member| {
            stored.epoch == self.stored.epoch && stored.assigned == stored.target
        };
        match self.members.values().all(is_settled) {
            _ if self.members.is_empty() => "Empty",
            true => "Stable",
            false => "Reconciling",
        }
    }

    pub fn describe(&self) -> Members {
        let members = self.members.iter().map(|(id, member)| (id.clone(), member.stored.clone()));
        Members::Consumer {
            epoch: self.stored.epoch,
            assignor: self.assignor(),
            members: members.collect(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.members.iter().map(|(id, member)| memory_bytes_of(id, &member.stored)).sum()
    }

    /// The topics that its members read.
    pub fn subscriptions<'a>(&'a self, topics: &'a dyn Topics) -> BTreeSet<&'a str> {
        let members = || self.members.values().map(|member| &member.stored);
        let patterns: BTreeSet<_> =
            members().map(|it| &it.pattern).filter(|it| !it.is_empty()).collect();
        let matched = patterns.into_iter().flat_map(|pattern| matching(pattern, topics));
        members().flat_map(|it| &it.topics).map(String::as_str).chain(matched).collect()
    }

    /// Checks a member that commits offsets of `partitions`.
    pub fn admit_commit(
        &self,
        identity: &Identity,
        mut partitions: impl Iterator<Item = TopicPartition>,
    ) -> Result<(), GroupError> {
        let member = self.members.get(&identity.member_id).ok_or(GroupError::UnknownMember)?;
        let epoch = identity.generation;
        let has_held = |it| member.assignment_epochs.get(&it).is_some_and(|&since| since <= epoch);
        if epoch == member.stored.epoch || (epoch < member.stored.epoch && partitions.all(has_held))
        {
            Ok(())
        } else {
            Err(GroupError::StaleEpoch)
        }
    }

    /// Checks a member that fetches offsets.
    pub fn admit_fetch(&self, identity: &Identity) -> Result<(), GroupError> {
        let member = self.members.get(&identity.member_id).ok_or(GroupError::UnknownMember)?;
        if member.stored.epoch == identity.generation {
            Ok(())
        } else {
            Err(GroupError::StaleEpoch)
        }
    }

    pub fn heartbeat(
        &mut self,
        mut heartbeat: ConsumerHeartbeat,
        step: &mut Step,
    ) -> Result<Assigned, GroupError> {
        let (epoch, mut id) = (heartbeat.identity.generation, heartbeat.identity.member_id.clone());
        if epoch == JOINS && id.is_empty() {
            id = step.new_member_id(&heartbeat.client_id);
        }
        let known = self.identify(&id, &heartbeat)?;
        if epoch < JOINS {
            self.leave(&id, epoch, step);
            return Ok(Assigned { member_id: id, epoch, heartbeat_ms: 0, partitions: None });
        }
        let is_full = epoch == JOINS || (heartbeat.topics.is_some() && heartbeat.owned.is_some());
        let owned = heartbeat.owned.take().or((epoch == JOINS).then(Partitions::new));
        self.update(&id, known, heartbeat, step)?;
        // Without room for new targets, the members that have partitions go on with them.
        if self.compute_targets(step).is_err() && self.members[&id].stored.target.is_empty() {
            return Err(GroupError::NoRoom);
        }
        let has_changed = self.reconcile(&id, owned.as_ref(), step);

        let member = self.members.get_mut(&id).expect("it is a member");
        member.expires = session_end(step);
        let ConsumerMember { assigned, target, epoch: new_epoch, .. } = &member.stored;
        let tells = is_full
            || has_changed
            || epoch != *new_epoch
            || owned.is_some_and(|it| it != *assigned);
        let usual_ms = step.timing.heartbeat_ms.unwrap_or(DEFAULT_HEARTBEAT_MS);
        Ok(Assigned {
            member_id: id,
            epoch: *new_epoch,
            heartbeat_ms: if assigned == target { usual_ms } else { EAGER_HEARTBEAT_MS } as i32,
            partitions: tells.then(|| assigned.clone()),
        })
    }

    /// Removes a member at an operator's request, by its id or its instance id.
    pub fn evict(&mut self, who: &Identity, step: &mut Step) -> Result<(), GroupError> {
        let is_meant = |(id, member): &(&String, &Member)| match who.instance_id {
            Some(_) => member.stored.instance_id == who.instance_id,
            None => **id == who.member_id,
        };
        let id = self.members.iter().find(is_meant).ok_or(GroupError::UnknownMember)?.0.clone();
        self.leave(&id, LEAVES, step);
        Ok(())
    }

    pub fn renew_sessions(&mut self, step: &Step) {
        self.members.values_mut().for_each(|member| member.expires = session_end(step));
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.members.values().map(Member::deadline).min()
    }

    /// Removes the members whose time is up.
    pub fn advance(&mut self, step: &mut Step) {
        let gone = self.members.iter().filter(|(_, member)| member.deadline() <= step.now.moment);
        for id in gone.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.leave(&id, LEAVES, step);
        }
    }

    /// The id under which the sender is known: its own, or that of the static member it succeeds.
    fn identify(
        &self,
        id: &str,
        heartbeat: &ConsumerHeartbeat,
    ) -> Result<Option<String>, GroupError> {
        let Identity { instance_id, generation: epoch, .. } = &heartbeat.identity;
        let holds = |(_, it): &(&String, &Member)| it.stored.instance_id == *instance_id;
        let holder = instance_id.as_ref().and_then(|_| self.members.iter().find(holds));
        match (holder.filter(|(other, _)| *other != id), self.members.get(id)) {
            (Some((other, it)), None) if *epoch == JOINS && it.stored.epoch == AWAY => {
                Ok(Some(other.clone()))
            }
            (Some(_), _) if *epoch == JOINS => Err(GroupError::UnreleasedInstance),
            (Some(_), _) => Err(GroupError::FencedInstance),
            (None, None) if *epoch == JOINS => Ok(None),
            (None, None) => Err(GroupError::UnknownMember),
            (None, Some(Member { stored, .. })) => {
                // It may have missed the reply with its new epoch.
                let is_behind = *epoch == stored.previous_epoch
                    && stored.epoch != AWAY
                    && heartbeat
                        .owned
                        .as_ref()
                        .is_some_and(|owned| owned.is_subset(&stored.assigned));
                let is_valid = *epoch <= JOINS || *epoch == stored.epoch || is_behind;
                if is_valid { Ok(Some(id.into())) } else { Err(GroupError::FencedEpoch) }
            }
        }
    }

    /// Stores what the heartbeat says of the member.
    fn update(
        &mut self,
        id: &str,
        known: Option<String>,
        heartbeat: ConsumerHeartbeat,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        let ConsumerHeartbeat {
            identity,
            client_id,
            host,
            rack_id,
            rebalance_ms,
            topics,
            pattern,
            assignor,
            ..
        } = heartbeat;
        let has_changes = rack_id.is_some()
            || rebalance_ms.is_some()
            || topics.is_some()
            || pattern.is_some()
            || assignor.is_some();
        if !has_changes && identity.generation != JOINS {
            return Ok(());
        }
        pattern.as_deref().map(compile_pattern).transpose()?;
        let before = known.as_ref().map(|known| &self.members[known].stored);
        let old = before.cloned().unwrap_or_default();
        // A heartbeat that joins carries all the member's fields.
        let kept =
            if identity.generation == JOINS { ConsumerMember::default() } else { old.clone() };
        let member = ConsumerMember {
            instance_id: identity.instance_id.or(kept.instance_id),
            rack_id: rack_id.or(kept.rack_id),
            client_id,
            host,
            rebalance_ms: rebalance_ms.unwrap_or(kept.rebalance_ms),
            topics: topics.unwrap_or(kept.topics),
            pattern: pattern.unwrap_or(kept.pattern),
            assignor: assignor.or(kept.assignor),
            ..old
        };
        if before == Some(&member) && known.as_deref() == Some(id) {
            return Ok(());
        }
        step.reserve(before.map_or(0, |it| memory_bytes_of(id, it)), memory_bytes_of(id, &member))?;
        let replaced = known.and_then(|known| {
            step.change_member(&known);
            self.members.remove(&known)
        });
        let epochs = replaced.map(|it| it.assignment_epochs).unwrap_or_default();
        self.members.insert(id.into(), Member::new(member, &epochs, step));
        step.change_member(id);
        step.changed.insert(Item::Group);
        self.assigned_for = None;
        Ok(())
    }

    fn leave(&mut self, id: &str, epoch: i32, step: &mut Step) {
        step.change_member(id);
        match self.members.get_mut(id) {
            Some(Member { stored, assignment_epochs, .. })
                if epoch == AWAY && stored.instance_id.is_some() =>
            {
                assignment_epochs.retain(|partition, _| stored.assigned.contains(partition));
                (stored.epoch, stored.revoking) = (AWAY, Partitions::new());
            }
            _ => {
                self.members.remove(id);
                (self.assigned_for, self.stored.emptied_unix_ms) = (None, step.now.unix_ms);
                step.changed.insert(Item::Group);
            }
        }
    }
}
