//! What a leader tells an operator of its group.

use serde::{Deserialize, Serialize};

use super::state::Replication;
use crate::base::ids::{LeaderEpoch, NodeId, ReplicaId};

/// All counts are of entries.
#[derive(Debug, Serialize, Deserialize)]
pub struct Quorum {
    pub leader: NodeId,
    pub epoch: LeaderEpoch,
    pub committed: u64,
    pub members: Vec<MemberProgress>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberProgress {
    pub node: NodeId,
    pub is_voter: bool,
    pub is_in_sync: bool,
    pub stored: u64,
}

impl Replication {
    /// `None` unless it leads.
    pub fn quorum(&self) -> Option<Quorum> {
        let leader = self.leader.as_ref()?;
        let member = |id: ReplicaId, is_in_sync, stored| MemberProgress {
            node: id.node,
            is_voter: !self.members().learners.contains(&id),
            is_in_sync,
            stored,
        };
        let followers = (leader.followers.iter())
            .map(|it| member(it.id, it.in_sync.is_some(), self.group.progress(it.id).matched));
        let mut members = Vec::from_iter(followers);
        members.push(member(self.spec.id, true, self.entries().last()));
        members.sort_by_key(|it| it.node);
        Some(Quorum {
            leader: self.spec.id.node,
            epoch: leader.epoch,
            committed: self.group.committed(),
            members,
        })
    }

    /// The committed entries that this leader's slowest follower is not known to have.
    pub fn lag_entries(&self) -> u64 {
        let followers = self.leader.iter().flat_map(|it| &it.followers);
        let least = followers.map(|it| self.group.progress(it.id).matched).min();
        least.map_or(0, |it| self.group.committed().saturating_sub(it))
    }
}
