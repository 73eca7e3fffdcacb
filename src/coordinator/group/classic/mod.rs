//! The classic protocol. Members join in rebalances, and the leader among them assigns the partitions.
//!
//! ```text
//! Stable ─ a member comes, goes or changes → Preparing ─ all have joined → Completing
//!   ↑─────────────────────────── the leader has assigned ────────────────────┘
//! ```
//!
//! This file keeps the members and their sessions, [`join`] lets them in, and [`rebalance`] moves the
//! group between its phases.

mod join;
mod rebalance;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use super::{GroupError, Identity, Members, Reply, Step};
use crate::base::ids::Ticket;
use crate::base::time::{Moment, Now};
use crate::format::group::{ClassicGroup, ClassicMember};

const MEMBER_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// An empty group is in this phase too.
    #[default]
    Stable,
    Preparing {
        delayed_until: Option<Moment>,
        deadline: Moment,
    },
    Completing {
        deadline: Moment,
    },
}

pub struct Member {
    pub stored: ClassicMember,
    expires: Moment,
    /// Its join or its sync, whichever the phase is for. It does not expire while it waits.
    waiting: Option<Ticket>,
}

impl Member {
    fn new(stored: ClassicMember, now: Now) -> Self {
        let mut member = Self { stored, expires: now.moment, waiting: None };
        member.renew_session(now);
        member
    }

    fn renew_session(&mut self, now: Now) {
        self.expires = now.moment + Duration::from_millis(self.stored.session_ms.into());
    }

    fn answer(&mut self, reply: impl FnOnce(&Self) -> Result<Reply, GroupError>, step: &mut Step) {
        if let Some(ticket) = self.waiting.take() {
            step.replies.push((ticket, reply(self)));
            self.renew_session(step.now);
        }
    }

    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.stored.protocols.iter().find(|(name, _)| name == protocol).map(|(_, bytes)| bytes)
    }
}

fn memory_bytes_of(id: &str, member: &ClassicMember) -> usize {
    let protocols = member.protocols.iter().map(|(name, bytes)| 96 + name.len() + bytes.len());
    let names =
        id.len() + member.client_id.len() + member.instance_id.as_ref().map_or(0, String::len);
    MEMBER_BYTES + names + protocols.sum::<usize>() + member.assignment.len()
}

#[derive(Default)]
pub struct Classic {
    pub stored: ClassicGroup,
    pub members: BTreeMap<String, Member>,
    /// Member ids that have been given out, and when they expire unless their clients join.
    pending_members: BTreeMap<String, Moment>,
    phase: Phase,
}

impl Classic {
    pub fn restore(stored: ClassicGroup, members: Vec<(String, ClassicMember)>, now: Now) -> Self {
        let members =
            members.into_iter().map(|(id, member)| (id, Member::new(member, now))).collect();
        let mut group = Self { stored, members, ..Self::default() };
        if !group.stored.is_stable && !group.members.is_empty() {
            group.phase =
                Phase::Preparing { delayed_until: None, deadline: group.rebalance_deadline(now) };
        }
        group
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.pending_members.is_empty()
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Stable if self.members.is_empty() => "Empty",
            Phase::Stable => "Stable",
            Phase::Preparing { .. } => "PreparingRebalance",
            Phase::Completing { .. } => "CompletingRebalance",
        }
    }

    pub fn describe(&self) -> Members {
        let members = self.members.iter().map(|(id, member)| (id.clone(), member.stored.clone()));
        Members::Classic(
            self.stored.protocol.clone().filter(|_| self.stored.is_stable),
            members.collect(),
        )
    }

    pub fn memory_bytes(&self) -> usize {
        let members = self.members.iter().map(|(id, member)| memory_bytes_of(id, &member.stored));
        members.sum::<usize>()
            + self.pending_members.len() * MEMBER_BYTES
            + self.stored.protocol_type.len()
    }

    /// The topics that its members read. `None` if they are not consumers, or not known yet.
    pub fn subscriptions(&self) -> Option<BTreeSet<&str>> {
        if !self.pending_members.is_empty() {
            return None;
        }
        let mut topics = BTreeSet::new();
        for (_, metadata) in self.members.values().flat_map(|member| &member.stored.protocols) {
            let metadata = Some(metadata).filter(|_| self.stored.protocol_type == "consumer")?;
            // A version, and then an array of strings.
            let (count, mut rest) = metadata.get(2..)?.split_first_chunk()?;
            for _ in 0..i32::from_be_bytes(*count) {
                let (length, after) = rest.split_first_chunk()?;
                let name;
                (name, rest) = after.split_at_checked(u16::from_be_bytes(*length).into())?;
                topics.insert(str::from_utf8(name).ok()?);
            }
        }
        Some(topics)
    }

    pub fn heartbeat(&mut self, identity: &Identity, now: Now) -> Result<(), GroupError> {
        self.renew_session(identity, now)?;
        if let Phase::Preparing { .. } = self.phase { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    /// A member may commit while others are joining, but not between joining and its assignment.
    pub fn admit_commit(&mut self, identity: &Identity, now: Now) -> Result<(), GroupError> {
        self.renew_session(identity, now)?;
        if let Phase::Completing { .. } = self.phase {
            Err(GroupError::Rebalancing)
        } else {
            Ok(())
        }
    }

    pub fn leave(&mut self, identity: &Identity, step: &mut Step) -> Result<(), GroupError> {
        if self.pending_members.remove(&identity.member_id).is_none() {
            // An operator can remove a static member by its instance id alone.
            let holder =
                self.holder_of(&identity.instance_id).filter(|_| identity.member_id.is_empty());
            let id = holder.cloned().map_or_else(|| self.identify(identity), Ok)?;
            self.remove(&id, GroupError::UnknownMember, step);
            self.prepare(step);
        }
        self.advance(step);
        Ok(())
    }

    fn remove(&mut self, id: &str, error: GroupError, step: &mut Step) -> Option<ClassicMember> {
        let mut member = self.members.remove(id)?;
        member.answer(|_| Err(error), step);
        step.change_member(id);
        Some(member.stored)
    }

    fn holder_of(&self, instance_id: &Option<String>) -> Option<&String> {
        instance_id.as_ref()?;
        self.members.iter().find(|(_, it)| it.stored.instance_id == *instance_id).map(|(id, _)| id)
    }

    fn identify(
        &self,
        Identity { member_id, instance_id, .. }: &Identity,
    ) -> Result<String, GroupError> {
        match (self.members.get(member_id), instance_id) {
            (Some(member), _)
                if instance_id.is_none() || member.stored.instance_id == *instance_id =>
            {
                Ok(member_id.clone())
            }
            _ if self.holder_of(instance_id).is_some() => Err(GroupError::FencedInstance),
            _ => Err(GroupError::UnknownMember),
        }
    }

    /// Renews the session of a member of this generation.
    fn renew_session(&mut self, identity: &Identity, now: Now) -> Result<String, GroupError> {
        let id = self.identify(identity)?;
        if identity.generation != self.stored.generation {
            return Err(GroupError::IllegalGeneration);
        }
        self.members.get_mut(&id).expect("it has been identified").renew_session(now);
        Ok(id)
    }
}
