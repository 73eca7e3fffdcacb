//! How a member enters a generation: it joins, and then syncs to learn its assignment.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Classic, Member, Phase, memory_bytes_of};
use crate::base::ids::Ticket;
use crate::coordinator::group::timing::SESSION_MS;
use crate::coordinator::group::{GroupError, Identity, Join, Reply, Step, Sync};
use crate::format::group::ClassicMember;
use crate::format::group::{ClassicGroup, Item};

/// A new group waits until no member has come for this long, to save rebalances when many start at once.
const INITIAL_DELAY: Duration = Duration::from_millis(300);
const MAX_PROTOCOLS: usize = 64;

impl Classic {
    /// Returns the reply, unless that has to wait for the others.
    pub fn join(
        &mut self,
        ticket: Ticket,
        join: Join,
        step: &mut Step,
    ) -> Result<Option<Reply>, GroupError> {
        let Join {
            mut member_id,
            protocol_type,
            mut member,
            takes_id_first,
            may_skip_assignment,
            ..
        } = join;
        if !SESSION_MS.contains(&member.session_ms) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let instance_id = member.instance_id.clone();
        let known = match member_id.as_str() {
            "" => self.holder_of(&instance_id).cloned(),
            id if self.pending_members.contains_key(id) && instance_id.is_none() => None,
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
        let bytes_before =
            known.as_ref().map_or(0, |id| memory_bytes_of(id, &self.members[id].stored));
        step.reserve(bytes_before, memory_bytes_of(&member_id, &member))?;
        if member_id.is_empty() {
            member_id =
                step.new_member_id(member.instance_id.as_ref().unwrap_or(&member.client_id));
            if takes_id_first && member.instance_id.is_none() {
                self.pending_members
                    .insert(member_id.clone(), Member::new(member, step.now).expires);
                return Ok(Some(Reply::Named(member_id)));
            }
        }
        self.pending_members.remove(&member_id);

        let (was_empty, old_leader) = (self.members.is_empty(), self.stored.leader.clone());
        let is_replacement = known.as_ref().is_some_and(|id| *id != member_id);
        let superseded =
            if is_replacement { GroupError::FencedInstance } else { GroupError::Rebalancing };
        let before = known.as_ref().and_then(|id| self.remove(id, superseded, step));
        let is_unchanged =
            before.as_ref().is_some_and(|before| before.protocols == member.protocols);
        let ClassicMember { protocols, assignment, .. } = before.unwrap_or_default();
        member.assignment = assignment;
        if is_unchanged {
            // Replies that are still on their way share these bytes.
            member.protocols = protocols;
        }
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
        if let Phase::Preparing { delayed_until, .. } = &mut self.phase
            && (was_empty || delayed_until.is_some())
        {
            *delayed_until = Some(step.now.moment + INITIAL_DELAY);
        }
        self.members.get_mut(&member_id).expect("it has been added").waiting = Some(ticket);
        self.advance(step);
        Ok(None)
    }

    pub fn sync(&mut self, ticket: Ticket, sync: Sync, step: &mut Step) -> Result<(), GroupError> {
        let id = self.renew_session(&sync.identity, step.now)?;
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
}
