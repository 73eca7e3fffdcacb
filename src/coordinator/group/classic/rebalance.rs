//! A rebalance: when it begins, which members it waits for, and what it decides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Classic, Member, Phase};
use crate::base::time::{Moment, Now, earliest};
use crate::coordinator::group::{GroupError, Joined, Reply, Step};
use crate::format::group::{ClassicGroup, Item};

impl Classic {
    pub fn deadline(&self) -> Option<Moment> {
        let sessions = self.members.values().filter(|it| it.waiting.is_none()).map(|it| it.expires);
        let phase = match self.phase {
            Phase::Stable => None,
            Phase::Preparing { delayed_until, deadline } => {
                earliest([delayed_until, Some(deadline)])
            }
            Phase::Completing { deadline } => Some(deadline),
        };
        sessions.chain(self.pending_members.values().copied()).chain(phase).min()
    }

    /// Removes the members whose time is up, and ends the rebalance if it can.
    pub fn advance(&mut self, step: &mut Step) {
        let now = step.now.moment;
        let (is_over, is_joining) = match &mut self.phase {
            Phase::Stable => (false, false),
            Phase::Preparing { delayed_until, deadline } => {
                delayed_until.take_if(|until| *until <= now || *deadline <= now);
                (*deadline <= now, true)
            }
            Phase::Completing { deadline } => (*deadline <= now, false),
        };
        self.pending_members.retain(|_, expires| *expires > now && !is_over);
        // A static member that misses a rebalance keeps its place for as long as its session lasts.
        let is_late = |it: &Member| is_over && !(is_joining && it.stored.instance_id.is_some());
        let gone = self
            .members
            .iter()
            .filter(|(_, it)| it.waiting.is_none() && (it.expires <= now || is_late(it)));
        let gone: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        gone.iter().for_each(|id| _ = self.remove(id, GroupError::UnknownMember, step));
        if !gone.is_empty() || (is_over && !is_joining) {
            self.prepare(step);
        }
        let Phase::Preparing { delayed_until: None, .. } = self.phase else { return };
        let joined = self.members.values().filter(|member| member.waiting.is_some()).count();
        if (joined == self.members.len() && self.pending_members.is_empty())
            || (is_over && joined > 0)
        {
            self.complete(step);
        } else if is_over {
            self.phase = Phase::Preparing {
                delayed_until: None,
                deadline: self.rebalance_deadline(step.now),
            };
        }
    }

    /// Refuses all waiting requests.
    pub fn fail_waiters(&mut self, error: GroupError, step: &mut Step) {
        self.members.values_mut().for_each(|member| member.answer(|_| Err(error), step));
    }

    pub(super) fn prepare(&mut self, step: &mut Step) {
        if !matches!(self.phase, Phase::Preparing { .. }) {
            self.fail_waiters(GroupError::Rebalancing, step);
            self.enter(
                Phase::Preparing {
                    delayed_until: None,
                    deadline: self.rebalance_deadline(step.now),
                },
                step,
            );
        }
    }

    fn complete(&mut self, step: &mut Step) {
        self.stored.generation = self.stored.generation.wrapping_add(1) & i32::MAX;
        self.stored.protocol = self.choose_protocol();
        let joined = self.members.iter().filter(|(_, member)| member.waiting.is_some());
        let joined: Vec<_> = joined.map(|(id, _)| id.clone()).collect();
        if !joined.contains(&self.stored.leader) {
            self.stored.leader = joined.first().cloned().unwrap_or_default();
        }
        if joined.is_empty() {
            self.stored.emptied_unix_ms = step.now.unix_ms;
            return self.enter(Phase::Stable, step);
        }
        self.enter(Phase::Completing { deadline: self.rebalance_deadline(step.now) }, step);
        for id in joined {
            let reply = Ok(Reply::Joined(self.joined(&id)));
            self.members.get_mut(&id).expect("it has joined").answer(|_| reply, step);
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, step: &mut Step) {
        (self.phase, self.stored.is_stable) = (phase, phase == Phase::Stable);
        step.changed.insert(Item::Group);
    }

    /// When a phase that begins now stops waiting for members.
    pub(super) fn rebalance_deadline(&self, now: Now) -> Moment {
        let longest_ms = self.members.values().map(|member| member.stored.rebalance_ms).max();
        now.moment + Duration::from_millis(longest_ms.unwrap_or(0).max(1).into())
    }

    /// Of the protocols that all members support, the one that most members prefer.
    pub(super) fn choose_protocol(&self) -> Option<String> {
        let first = &self.members.values().next()?.stored.protocols;
        let is_shared =
            |name: &&String| self.members.values().all(|it| it.metadata(name).is_some());
        let shared: BTreeSet<_> = first.iter().map(|(name, _)| name).filter(is_shared).collect();
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.members.values() {
            let best =
                member.stored.protocols.iter().map(|(name, _)| name).find(|it| shared.contains(it));
            *votes.entry(best?).or_default() += 1;
        }
        votes.into_iter().max_by_key(|&(_, votes)| votes).map(|(name, _)| name.clone())
    }

    pub(super) fn joined(&self, id: &str) -> Joined {
        let ClassicGroup { generation, protocol_type, protocol, leader, .. } = self.stored.clone();
        let protocol = protocol.unwrap_or_default();
        let members = self.members.iter().filter(|_| id == leader).map(|(id, member)| {
            let metadata = member.metadata(&protocol).cloned().unwrap_or_default();
            (id.clone(), member.stored.instance_id.clone(), metadata)
        });
        let members = members.collect();
        Joined {
            member_id: id.into(),
            generation,
            protocol_type,
            protocol,
            leader,
            skips_assignment: false,
            members,
        }
    }
}
