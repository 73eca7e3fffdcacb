//! The classic protocol. Members join in rounds, and the leader among them assigns the partitions.
//!
//! ```text
//! Stable ─ a member comes, goes or changes → Preparing ─ all have joined → Completing
//!   ↑─────────────────────────── the leader has assigned ────────────────────┘
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{GroupError, Identity, Join, Joined, Members, Reply, Step, Sync};
use crate::base::ids::Ticket;
use crate::base::time::{Moment, Now, earliest};
use crate::format::group::{ClassicGroup, ClassicMember, Item};

const SESSION_MS: std::ops::RangeInclusive<u32> = 6_000..=1_800_000;
/// A new group waits until no member has come for this long, to save rounds when many start at once.
const GATHER: Duration = Duration::from_millis(300);
const MEMBER_BYTES: usize = 512;
const MAX_PROTOCOLS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Also that of an empty group.
    #[default]
    Stable,
    Preparing {
        gathers_until: Option<Moment>,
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
        member.hear(now);
        member
    }

    fn hear(&mut self, now: Now) {
        self.expires = now.moment + Duration::from_millis(self.stored.session_ms.into());
    }

    fn answer(&mut self, reply: impl FnOnce(&Self) -> Result<Reply, GroupError>, step: &mut Step) {
        if let Some(ticket) = self.waiting.take() {
            step.replies.push((ticket, reply(self)));
            self.hear(step.now);
        }
    }

    fn metadata(&self, protocol: &str) -> Option<&Vec<u8>> {
        self.stored.protocols.iter().find(|(name, _)| name == protocol).map(|(_, bytes)| bytes)
    }
}

fn weigh(id: &str, member: &ClassicMember) -> usize {
    let protocols = member.protocols.iter().map(|(name, bytes)| 96 + name.len() + bytes.len());
    let names =
        id.len() + member.client_id.len() + member.instance_id.as_ref().map_or(0, String::len);
    MEMBER_BYTES + names + protocols.sum::<usize>() + member.assignment.len()
}

#[derive(Default)]
pub struct Classic {
    pub stored: ClassicGroup,
    pub members: BTreeMap<String, Member>,
    /// Ids that have been given out, and when they lapse unless their clients join.
    promised: BTreeMap<String, Moment>,
    phase: Phase,
}

impl Classic {
    pub fn restore(stored: ClassicGroup, members: Vec<(String, ClassicMember)>, now: Now) -> Self {
        let members =
            members.into_iter().map(|(id, member)| (id, Member::new(member, now))).collect();
        let mut group = Self { stored, members, ..Self::default() };
        if !group.stored.is_stable && !group.members.is_empty() {
            group.phase = Phase::Preparing { gathers_until: None, deadline: group.patience(now) };
        }
        group
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.promised.is_empty()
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
        let members = self.members.iter().map(|(id, member)| weigh(id, &member.stored));
        members.sum::<usize>()
            + self.promised.len() * MEMBER_BYTES
            + self.stored.protocol_type.len()
    }

    /// The topics that its members read. `None` if they are not consumers, or not known yet.
    pub fn subscriptions(&self) -> Option<BTreeSet<&str>> {
        if !self.promised.is_empty() {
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

    /// Returns the reply, unless that has to wait for the others.
    pub fn join(
        &mut self,
        ticket: Ticket,
        join: Join,
        step: &mut Step,
    ) -> Result<Option<Reply>, GroupError> {
        let Join { mut member_id, protocol_type, mut member, takes_id_first, may_skip_assignment } =
            join;
        if !SESSION_MS.contains(&member.session_ms) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let instance_id = member.instance_id.clone();
        let known = match member_id.as_str() {
            "" => self.holder_of(&instance_id).cloned(),
            id if self.promised.contains_key(id) && instance_id.is_none() => None,
            _ => Some(self.identify(&Identity {
                member_id: member_id.clone(),
                instance_id,
                generation: 0,
            })?),
        };
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != known.as_ref());
        let is_shared =
            |(name, _): &(String, _)| others().all(|(_, other)| other.metadata(name).is_some());
        let fits = protocol_type == self.stored.protocol_type || others().next().is_none();
        if protocol_type.is_empty()
            || !fits
            || member.protocols.len() > MAX_PROTOCOLS
            || !member.protocols.iter().any(is_shared)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        let bytes_before = known.as_ref().map_or(0, |id| weigh(id, &self.members[id].stored));
        step.reserve(bytes_before, weigh(&member_id, &member))?;
        if member_id.is_empty() {
            member_id =
                step.new_member_id(member.instance_id.as_ref().unwrap_or(&member.client_id));
            if takes_id_first && member.instance_id.is_none() {
                self.promised.insert(member_id.clone(), Member::new(member, step.now).expires);
                return Ok(Some(Reply::Named(member_id)));
            }
        }
        self.promised.remove(&member_id);

        let (was_empty, old_leader) = (self.members.is_empty(), self.stored.leader.clone());
        let is_replacement = known.as_ref().is_some_and(|id| *id != member_id);
        let superseded =
            if is_replacement { GroupError::FencedInstance } else { GroupError::Rebalancing };
        let before = known.as_ref().and_then(|id| self.remove(id, superseded, step));
        let is_unchanged =
            before.as_ref().is_some_and(|before| before.protocols == member.protocols);
        member.assignment = before.map(|before| before.assignment).unwrap_or_default();
        self.members.insert(member_id.clone(), Member::new(member, step.now));
        step.change_member(&member_id);
        step.changed.insert(Item::Group);
        let is_same_type = std::mem::replace(&mut self.stored.protocol_type, protocol_type)
            == self.stored.protocol_type;
        let is_leader = known.is_some_and(|id| id == old_leader);
        if is_leader {
            self.stored.leader.clone_from(&member_id);
        }
        let keeps_generation = match self.phase {
            // A static member that comes back gets what it had.
            Phase::Stable if is_replacement => self.choose_protocol() == self.stored.protocol,
            // A leader joins again when the topics have changed.
            Phase::Stable => is_unchanged && !is_leader,
            Phase::Completing { .. } => is_unchanged && !is_replacement,
            Phase::Preparing { .. } => false,
        };
        if keeps_generation && is_same_type {
            let mut joined = self.joined(&member_id);
            if is_replacement && is_leader && may_skip_assignment {
                joined.skips_assignment = true;
            } else if is_replacement && is_leader {
                (joined.leader, joined.members) = (old_leader, Vec::new());
            }
            return Ok(Some(Reply::Joined(joined)));
        }
        self.prepare(step);
        if let Phase::Preparing { gathers_until, .. } = &mut self.phase
            && (was_empty || gathers_until.is_some())
        {
            *gathers_until = Some(step.now.moment + GATHER);
        }
        self.members.get_mut(&member_id).expect("it has been added").waiting = Some(ticket);
        self.advance(step);
        Ok(None)
    }

    pub fn sync(&mut self, ticket: Ticket, sync: Sync, step: &mut Step) -> Result<(), GroupError> {
        let id = self.hear(&sync.identity, step.now)?;
        let ClassicGroup { protocol_type, protocol, leader, .. } = self.stored.clone();
        if sync.protocol_type.is_some_and(|it| it != protocol_type)
            || (sync.protocol.is_some() && sync.protocol != protocol)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        match self.phase {
            Phase::Preparing { .. } => return Err(GroupError::Rebalancing),
            Phase::Completing { .. } if id == leader => {
                let before: usize =
                    self.members.values().map(|it| it.stored.assignment.len()).sum();
                let after: usize = sync.assignments.iter().map(|(_, bytes)| bytes.len()).sum();
                step.reserve(before, after)?;
                let mut assignments = BTreeMap::from_iter(sync.assignments);
                for (id, member) in &mut self.members {
                    member.stored.assignment = assignments.remove(id).unwrap_or_default();
                    step.change_member(id);
                }
                self.enter(Phase::Stable, step);
            }
            Phase::Completing { .. } | Phase::Stable => {}
        }
        let member = self.members.get_mut(&id).expect("it has been identified");
        member.answer(|_| Err(GroupError::Rebalancing), step);
        member.waiting = Some(ticket);
        let synced = |member: &Member| {
            let (protocol_type, protocol) = (protocol_type.clone(), protocol.clone());
            Ok(Reply::Synced {
                protocol_type,
                protocol,
                assignment: member.stored.assignment.clone(),
            })
        };
        if self.phase == Phase::Stable {
            self.members.values_mut().for_each(|member| member.answer(synced, step));
        }
        Ok(())
    }

    pub fn heartbeat(&mut self, identity: &Identity, now: Now) -> Result<(), GroupError> {
        self.hear(identity, now)?;
        if let Phase::Preparing { .. } = self.phase { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    /// A member may commit while others are joining, but not between joining and its assignment.
    pub fn admit_commit(&mut self, identity: &Identity, now: Now) -> Result<(), GroupError> {
        self.hear(identity, now)?;
        if let Phase::Completing { .. } = self.phase {
            Err(GroupError::Rebalancing)
        } else {
            Ok(())
        }
    }

    pub fn leave(&mut self, identity: &Identity, step: &mut Step) -> Result<(), GroupError> {
        if self.promised.remove(&identity.member_id).is_none() {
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

    pub fn deadline(&self) -> Option<Moment> {
        let sessions = self.members.values().filter(|it| it.waiting.is_none()).map(|it| it.expires);
        let phase = match self.phase {
            Phase::Stable => None,
            Phase::Preparing { gathers_until, deadline } => {
                earliest([gathers_until, Some(deadline)])
            }
            Phase::Completing { deadline } => Some(deadline),
        };
        sessions.chain(self.promised.values().copied()).chain(phase).min()
    }

    /// Removes the members whose time is up, and ends the round if it can.
    pub fn advance(&mut self, step: &mut Step) {
        let now = step.now.moment;
        let (is_over, is_joining) = match &mut self.phase {
            Phase::Stable => (false, false),
            Phase::Preparing { gathers_until, deadline } => {
                gathers_until.take_if(|until| *until <= now || *deadline <= now);
                (*deadline <= now, true)
            }
            Phase::Completing { deadline } => (*deadline <= now, false),
        };
        self.promised.retain(|_, lapses| *lapses > now && !is_over);
        // A static member that misses a round keeps its place for as long as its session lasts.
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
        let Phase::Preparing { gathers_until: None, .. } = self.phase else { return };
        let joined = self.members.values().filter(|member| member.waiting.is_some()).count();
        if (joined == self.members.len() && self.promised.is_empty()) || (is_over && joined > 0) {
            self.complete(step);
        } else if is_over {
            self.phase =
                Phase::Preparing { gathers_until: None, deadline: self.patience(step.now) };
        }
    }

    /// Answers all who wait.
    pub fn dismiss(&mut self, error: GroupError, step: &mut Step) {
        self.members.values_mut().for_each(|member| member.answer(|_| Err(error), step));
    }

    fn prepare(&mut self, step: &mut Step) {
        if !matches!(self.phase, Phase::Preparing { .. }) {
            self.dismiss(GroupError::Rebalancing, step);
            self.enter(
                Phase::Preparing { gathers_until: None, deadline: self.patience(step.now) },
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
        self.enter(Phase::Completing { deadline: self.patience(step.now) }, step);
        for id in joined {
            let reply = Ok(Reply::Joined(self.joined(&id)));
            self.members.get_mut(&id).expect("it has joined").answer(|_| reply, step);
        }
    }

    fn enter(&mut self, phase: Phase, step: &mut Step) {
        (self.phase, self.stored.is_stable) = (phase, phase == Phase::Stable);
        step.changed.insert(Item::Group);
    }

    /// When a phase that begins now stops waiting for members.
    fn patience(&self, now: Now) -> Moment {
        let longest_ms = self.members.values().map(|member| member.stored.rebalance_ms).max();
        now.moment + Duration::from_millis(longest_ms.unwrap_or(0).max(1).into())
    }

    /// Of those that all members speak, the one that most like best.
    fn choose_protocol(&self) -> Option<String> {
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

    fn joined(&self, id: &str) -> Joined {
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
    fn hear(&mut self, identity: &Identity, now: Now) -> Result<String, GroupError> {
        let id = self.identify(identity)?;
        if identity.generation != self.stored.generation {
            return Err(GroupError::IllegalGeneration);
        }
        self.members.get_mut(&id).expect("it has been identified").hear(now);
        Ok(id)
    }
}
