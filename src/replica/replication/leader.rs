//! What a replica keeps while it leads.

use std::collections::VecDeque;

use super::follower::Follower;
use crate::base::ids::{LeaderEpoch, NodeId, ReplicaId, Ticket};
use crate::base::position::LogPosition;
use crate::storage::Entries;

pub struct Leader {
    pub epoch: LeaderEpoch,
    /// It serves once this entry is applied: its first, or the last gap of a recovery.
    pub noop: u64,
    pub followers: Vec<Follower>,
    /// The last entry with which it has changed the members.
    pub members_entry: u64,
    /// The last with which it has proposed an object.
    pub upload_entry: u64,
    /// The bits of those in sync, as the cluster has last been told them.
    pub announced: Option<u16>,
    /// The version of the assignment that it has last told the metadata to be settled.
    pub reported: u32,
    /// Fewer replicas are in sync than `min.insync.replicas`.
    pub lacks_replicas: bool,
    /// Entries up to this one may be shown: they are committed, and synced on `min.insync.replicas`.
    pub visible: u64,
    /// The last round of confirmation that has been started, and the last that has succeeded.
    pub started_round: u64,
    pub confirmed_round: u64,
    /// A round that a majority has answered, and the entry that has to be applied before it counts. A follower may
    /// have shown that entry while this leader's own sync was still under way.
    pub answered_rounds: VecDeque<(u64, u64)>,
    /// It takes no appends while it hands over. With the ticks that it has been at it.
    pub handover: Option<(ReplicaId, usize)>,
    /// No handover starts for so many ticks.
    pub pause_ticks: usize,
    /// How far its own log is synced, and for how many ticks a sync has been due in vain.
    pub stall: (LogPosition, usize),
    /// It cannot read entries that a follower needs.
    pub has_unreadable: bool,
    /// The last entry, and for how many ticks there has been nothing to do.
    pub idle: (u64, usize),
    /// A follower needs segments that maintenance could otherwise remove.
    pub holds_segments: bool,
    /// Clients that wait for the entry of this number, which moves a partition's start.
    pub trims: VecDeque<(u64, Ticket)>,
    /// The follower that has last confirmed an entry which was next to be acknowledged.
    pub awaited_last: Option<NodeId>,
}

impl Leader {
    pub fn new(epoch: LeaderEpoch, noop: u64) -> Self {
        Self {
            epoch,
            noop,
            followers: Vec::new(),
            members_entry: 0,
            upload_entry: 0,
            announced: None,
            reported: 0,
            lacks_replicas: false,
            visible: 0,
            started_round: 0,
            confirmed_round: 0,
            answered_rounds: VecDeque::new(),
            handover: None,
            pause_ticks: 0,
            stall: Default::default(),
            has_unreadable: false,
            idle: (0, 0),
            holds_segments: false,
            trims: VecDeque::new(),
            awaited_last: None,
        }
    }

    #[inline]
    pub fn is_ready(&self, entries: &Entries) -> bool {
        #[cfg(test)]
        if crate::base::planted::Bug::ServesWhenElected.is_planted() {
            return true;
        }
        entries.applied() >= self.noop
    }

    pub fn follower(&mut self, id: ReplicaId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|it| it.id == id)
    }

    /// Has a follower for each member but `own`.
    pub fn follow_members(&mut self, own: ReplicaId, entries: &Entries) {
        let members = entries.members();
        self.followers.retain(|follower| members.all().any(|it| it == follower.id));
        for id in members.all().filter(|&it| it != own) {
            if self.follower(id).is_none() {
                self.followers.reserve_exact(1);
                self.followers.push(Follower::new(id, entries.last()));
            }
        }
    }
}
