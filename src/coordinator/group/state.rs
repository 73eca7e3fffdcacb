//! One group: its members under any protocol, its offsets, and the rules that involve both.

use std::collections::BTreeSet;

use super::classic::Classic;
use super::consumer::{Consumers, Member};
use super::offsets::Offsets;
use super::share::Sharers;
use super::{Ask, GroupError, GroupKind, Identity, Reply, Step, Summary, Topics};
use crate::base::ids::{Ticket, TopicPartition};
use crate::base::time::{Moment, Now};
use crate::format::group::{Committed, Item, Value};

enum Membership {
    Classic(Classic),
    Consumer(Consumers),
    Share(Sharers),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

#[derive(Default)]
pub struct Group {
    membership: Membership,
    pub offsets: Offsets,
}

impl Group {
    /// Takes over the group's own record and those of its members.
    pub fn restore(&mut self, records: impl Iterator<Item = (Item, Value)>, step: &Step) {
        let (mut own, mut classic, mut consumers, mut sharers) =
            (None, Vec::new(), Vec::new(), Vec::new());
        for record in records {
            match record {
                (Item::Member(id), Value::ClassicMember(member)) => classic.push((id, member)),
                (Item::Member(id), Value::ConsumerMember(member)) => {
                    consumers.push((id, member, Default::default()))
                }
                (Item::Member(id), Value::ConsumerMemberWithEpochs(member, epochs)) => {
                    consumers.push((id, member, epochs))
                }
                (Item::Member(id), Value::ShareMember(member)) => sharers.push((id, member)),
                (_, value) => own = Some(value),
            }
        }
        self.membership = match own {
            Some(Value::ClassicGroup(it)) => {
                Membership::Classic(Classic::restore(it, classic, step.now))
            }
            Some(Value::ConsumerGroup(it)) => {
                Membership::Consumer(Consumers::restore(it, consumers, step))
            }
            Some(Value::ShareGroup(epoch)) => {
                Membership::Share(Sharers::restore(epoch, sharers, step))
            }
            _ => Membership::default(),
        };
    }

    /// What is to be stored for `item`.
    pub fn value(&self, item: &Item) -> Option<Value> {
        Some(match (item, &self.membership) {
            // The coordinator stores a group's timing, which outlasts the group, and its owner.
            (Item::Timing | Item::Owner | Item::Ended(_), _) => return None,
            (Item::Offset(partition), _) => Value::Offset(self.offsets.get(*partition)?.clone()),
            (Item::Staged(partition, producer_id), _) => {
                Value::Offset(self.offsets.get_staged(*partition, *producer_id)?.clone())
            }
            (Item::Group, Membership::Classic(it)) => Value::ClassicGroup(it.stored.clone()),
            (Item::Group, Membership::Consumer(it)) => Value::ConsumerGroup(it.stored.clone()),
            (Item::Group, Membership::Share(it)) => Value::ShareGroup(it.epoch),
            (Item::Member(id), Membership::Share(it)) => {
                Value::ShareMember(it.members.get(id)?.0.clone())
            }
            (Item::Member(id), Membership::Classic(it)) => {
                Value::ClassicMember(it.members.get(id)?.stored.clone())
            }
            (Item::Member(id), Membership::Consumer(it)) => {
                let Member { stored, assignment_epochs, .. } = it.members.get(id)?;
                Value::ConsumerMemberWithEpochs(stored.clone(), assignment_epochs.clone())
            }
        })
    }

    pub fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Classic(group) => !group.is_empty(),
            Membership::Consumer(group) => !group.members.is_empty(),
            Membership::Share(group) => !group.members.is_empty(),
        }
    }

    pub fn member_count(&self) -> usize {
        match &self.membership {
            Membership::Classic(group) => group.members.len(),
            Membership::Consumer(group) => group.members.len(),
            Membership::Share(group) => group.members.len(),
        }
    }

    pub fn member_bytes(&self) -> usize {
        match &self.membership {
            Membership::Classic(group) => group.memory_bytes(),
            Membership::Consumer(group) => group.memory_bytes(),
            Membership::Share(group) => group.memory_bytes(),
        }
    }

    pub fn summary(&self) -> Summary {
        let (kind, protocol_type, state) = match &self.membership {
            Membership::Classic(group) => {
                (GroupKind::Classic, group.stored.protocol_type.as_str(), group.state())
            }
            Membership::Consumer(group) => (GroupKind::Consumer, "consumer", group.state()),
            Membership::Share(group) => (GroupKind::Share, "share", group.state()),
        };
        Summary { kind, protocol_type: protocol_type.into(), state }
    }

    /// Whether nothing would be lost with it.
    pub fn is_unused(&self) -> bool {
        !self.has_members()
            && self.offsets.is_empty()
            && !matches!(self.membership, Membership::Share(_))
    }

    pub fn deadline(&self) -> Option<Moment> {
        match &self.membership {
            Membership::Classic(group) => group.deadline(),
            Membership::Consumer(group) => group.deadline(),
            Membership::Share(group) => group.deadline(),
        }
    }

    pub fn advance(&mut self, step: &mut Step) {
        match &mut self.membership {
            Membership::Classic(group) => group.advance(step),
            Membership::Consumer(group) => group.advance(step),
            Membership::Share(group) => group.advance(step),
        }
    }

    pub fn alter_timing(&mut self, step: &mut Step) {
        if let Membership::Consumer(group) = &mut self.membership {
            group.renew_sessions(step);
        }
    }

    /// Refuses all waiting requests.
    pub fn fail_waiters(&mut self, step: &mut Step) {
        if let Membership::Classic(group) = &mut self.membership {
            group.fail_waiters(GroupError::Unavailable, step);
        }
    }

    /// Returns the reply, unless that has to wait.
    pub fn handle(
        &mut self,
        ticket: Ticket,
        ask: Ask,
        step: &mut Step,
    ) -> Result<Option<Reply>, GroupError> {
        let (has_members, is_unused) = (self.has_members(), self.is_unused());
        Ok(Some(match (ask, &mut self.membership) {
            (Ask::ShareHeartbeat(heartbeat), Membership::Share(group)) => {
                Reply::ShareAssigned(group.heartbeat(heartbeat, step)?)
            }
            (Ask::RequireIdleShare { .. }, Membership::Share(_)) if has_members => {
                return Err(GroupError::NotEmpty);
            }
            (Ask::RequireIdleShare { .. }, Membership::Share(_)) => Reply::Idle,
            (Ask::ShareHeartbeat(_) | Ask::RequireIdleShare { .. }, _) if !is_unused => {
                return Err(GroupError::NotShare);
            }
            (Ask::ShareHeartbeat(heartbeat), membership) => {
                let mut group = Sharers::default();
                let assigned = group.heartbeat(heartbeat, step)?;
                *membership = Membership::Share(group);
                Reply::ShareAssigned(assigned)
            }
            (Ask::RequireIdleShare { .. }, membership) => {
                step.reserve(0, 1)?;
                step.changed.insert(Item::Group);
                *membership = Membership::Share(Sharers::default());
                Reply::Idle
            }
            (Ask::Join(_), Membership::Share(_)) => return Err(GroupError::InconsistentProtocol),
            (Ask::Leave(_), Membership::Share(_)) => return Err(GroupError::UnknownMember),
            (Ask::ConsumerHeartbeat(_) | Ask::DeleteOffsets(_), Membership::Share(_)) => {
                return Err(GroupError::IsShare);
            }

            (Ask::Join(join), Membership::Classic(group)) => return group.join(ticket, join, step),
            (Ask::Join(_), _) if has_members => return Err(GroupError::InconsistentProtocol),
            (Ask::Join(join), membership) => {
                let mut group = Classic::default();
                let reply = group.join(ticket, join, step)?;
                *membership = Membership::Classic(group);
                return Ok(reply);
            }
            (Ask::Sync(sync), Membership::Classic(group)) => {
                return group.sync(ticket, sync, step).map(|()| None);
            }
            (Ask::Heartbeat(who), Membership::Classic(group)) => {
                group.heartbeat(&who, step.now).map(|()| Reply::Done)?
            }
            (Ask::Leave(who), Membership::Classic(group)) => {
                Reply::Each(who.iter().map(|it| group.leave(it, step)).collect())
            }
            (Ask::Leave(who), Membership::Consumer(group)) => {
                Reply::Each(who.iter().map(|it| group.evict(it, step)).collect())
            }
            (Ask::Sync(_) | Ask::Heartbeat(_), _) => return Err(GroupError::UnknownMember),

            (Ask::ConsumerHeartbeat(heartbeat), Membership::Consumer(group)) => {
                Reply::Assigned(group.heartbeat(heartbeat, step)?)
            }
            (Ask::ConsumerHeartbeat(_), _) if has_members => return Err(GroupError::OtherProtocol),
            (Ask::ConsumerHeartbeat(heartbeat), membership) => {
                let mut group = Consumers::default();
                let assigned = group.heartbeat(heartbeat, step)?;
                *membership = Membership::Consumer(group);
                Reply::Assigned(assigned)
            }

            (Ask::Commit(who, offsets), _) => {
                self.admit_commit(&who, &offsets, step.now)?;
                self.offsets.commit(offsets, step).map(|()| Reply::Done)?
            }
            (Ask::Stage(who, producer_id, offsets), _) => {
                // Old clients do not say who they are, and a member of this generation need not wait.
                match self.admit_commit(&who, &offsets, step.now) {
                    Err(error)
                        if error == GroupError::IsShare
                            || (error != GroupError::Rebalancing && !who.is_non_member()) =>
                    {
                        return Err(error);
                    }
                    _ => self.offsets.stage(producer_id, offsets, step).map(|()| Reply::Done)?,
                }
            }
            (Ask::Settle(producer_id, verdict), _) => {
                self.offsets.settle(producer_id, verdict, step);
                Reply::Done
            }
            (Ask::Fetch(who, partitions), membership) => {
                if let Membership::Consumer(group) = membership
                    && !who.is_non_member()
                {
                    group.admit_fetch(&who)?;
                }
                self.offsets.fetch(partitions)
            }
            (Ask::DeleteOffsets(partitions), _) => {
                Reply::Each(self.delete_offsets(partitions, step)?)
            }
            (Ask::Delete, _) if has_members => return Err(GroupError::NotEmpty),
            (Ask::Delete, _) => {
                self.offsets.clear(step);
                Reply::Done
            }
            (Ask::Describe, membership) => {
                let members = match membership {
                    Membership::Classic(group) => group.describe(),
                    Membership::Consumer(group) => group.describe(),
                    Membership::Share(group) => group.describe(),
                };
                Reply::Described(self.summary(), members)
            }
            (Ask::List | Ask::ListTimed | Ask::Scan(_) | Ask::AlterTiming(_), _) => {
                unreachable!("the coordinator answers these requests itself, without a group")
            }
        }))
    }

    /// Removes the offsets of deleted topics, and those that have been of no use for the retention:
    /// since the last member left, or else since their commit if no member reads their topic.
    pub fn expire_offsets(&mut self, step: &mut Step) {
        let (topics, now_ms) = (step.topics, step.now.unix_ms);
        let emptied_ms = match &self.membership {
            _ if self.has_members() => 0,
            Membership::Classic(group) => group.stored.emptied_unix_ms,
            Membership::Consumer(group) => group.stored.emptied_unix_ms,
            Membership::Share(_) => return,
        };
        let (read, retention_ms) =
            (self.membership.subscriptions(topics), topics.offsets_retention_ms());
        let goes = |partition: TopicPartition, committed: &Committed| {
            let Some(name) = topics.name_of(partition.topic) else { return true };
            let usual_ms = committed.unix_ms.max(emptied_ms).saturating_add(retention_ms);
            committed.expires_unix_ms.unwrap_or(usual_ms) <= now_ms
                && read.as_ref().is_some_and(|it| !it.contains(name))
        };
        self.offsets.remove(goes, step);
    }

    fn admit_commit(
        &mut self,
        who: &Identity,
        offsets: &[(TopicPartition, Committed)],
        now: Now,
    ) -> Result<(), GroupError> {
        let is_unused = !self.has_members();
        match &mut self.membership {
            Membership::Share(_) => Err(GroupError::IsShare),
            _ if who.generation < 0 && is_unused => Ok(()),
            Membership::Classic(group) => group.admit_commit(who, now),
            Membership::Consumer(group) => group.admit_commit(who, offsets.iter().map(|it| it.0)),
        }
    }

    fn delete_offsets(
        &mut self,
        partitions: Vec<TopicPartition>,
        step: &mut Step,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let topics = step.topics;
        let read = self.membership.subscriptions(topics).ok_or(GroupError::NotEmpty)?;
        let is_read =
            |it: &TopicPartition| topics.name_of(it.topic).is_some_and(|name| read.contains(name));
        let unread: BTreeSet<_> = partitions.iter().filter(|it| !is_read(it)).collect();
        self.offsets.remove(|partition, _| unread.contains(&partition), step);
        Ok(partitions
            .iter()
            .map(|it| if is_read(it) { Err(GroupError::Subscribed) } else { Ok(()) })
            .collect())
    }
}

impl Membership {
    fn subscriptions<'a>(&'a self, topics: &'a dyn Topics) -> Option<BTreeSet<&'a str>> {
        match self {
            Self::Classic(group) => group.subscriptions(),
            Self::Consumer(group) => Some(group.subscriptions(topics)),
            Self::Share(_) => None,
        }
    }
}
