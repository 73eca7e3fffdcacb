//! What a member of a group keeps, and what it works with.

use std::collections::VecDeque;
use std::sync::Arc;

use super::leader::Leader;
use super::peers::Peers;
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, LeaderEpoch, LogId, NodeId, ReplicaId, Ticket};
use crate::base::limits::GROUP_BYTES;
use crate::base::position::{LogPosition, Offset};
use crate::base::time::{Moment, Now};
use crate::cache::Cache;
use crate::consensus::Group;
use crate::format::batch::Terms;
use crate::format::consensus::{Consensus, Members, Pending, RaftEntry};
use crate::format::peer::{NodeState, RaftMessage};
use crate::partition::{LogEntry, Proposed};
use crate::replica::commit::Commit;
use crate::replica::feed::Feed;
use crate::replica::{Answers, Deferred, Slot};
use crate::storage::{Entries, Log, LogSpec, ReplicaSpec, Standing};

/// Why a replica takes no part in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// It has nothing under its id, and asks the leader for a copy.
    Vacant,
    /// It has lost some of what it stored. It waits for the metadata to give it another id.
    Retired,
    /// Its disk has failed, or the node is stopping. The next start finds all that it has promised.
    Stopped,
    /// A copy is about to take its place.
    Replaced,
}

/// Whether a replica takes its clients' requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Here,
    /// An election or a handover is under way. A request waits for that, since a client that is refused
    /// without being told of a leader pauses for much longer.
    Soon,
    Elsewhere,
}

/// What a replica needs from the rest of its node.
#[derive(Clone, Copy, Debug)]
pub enum ReplicaEvent {
    /// The log's bytes from this position on, for a follower that lags.
    Load {
        follower: ReplicaId,
        position: LogPosition,
        bytes: usize,
    },
    Copy(ReplicaId),
    Elected,
    /// Another leader serves, or the same one in a new epoch. None was known to from `since` on.
    LeaderChanged {
        since: Moment,
        leader: NodeId,
    },
    /// It leads, and has applied all that its predecessors have committed.
    Serves,
    Retired(ReplicaId),
    Damaged(ReplicaId),
    /// Its group has just the replicas of this version of the assignment, all in sync.
    Settled(u32),
    /// Retention has moved a partition's start, or no follower needs the old segments any more.
    Released,
    /// A client has moved a partition's start, or an object has been committed.
    Altered,
}

#[derive(Default)]
pub struct ElectionTimer {
    /// The last in which it has known of a leader that serves, or zero.
    pub epoch: LeaderEpoch,
    /// Since when it has known of none.
    pub since: Option<Moment>,
}

/// The rest of the replica.
pub struct Local<'a> {
    pub spec: &'a LogSpec,
    pub log: &'a mut Log,
    pub(in crate::replica) slots: &'a mut [Slot],
    pub commit: &'a mut Commit,
    pub feed: &'a mut Feed,
    pub terms: &'a Budget,
}

/// The rest of the shard.
pub struct Context<'a> {
    pub peers: &'a mut Peers,
    pub cache: &'a mut Cache,
    pub answers: &'a mut Answers,
    pub events: &'a mut Vec<(LogId, ReplicaEvent)>,
    /// The slots to which entries have been applied, each with how many producers it had before.
    pub applied: &'a mut Vec<(usize, usize)>,
    /// Whether a tail may take another page.
    pub has_memory: bool,
    pub now: Now,
}

pub struct Replication {
    pub(super) spec: Arc<ReplicaSpec>,
    pub(super) group: Group,
    pub(super) silence: Option<Silence>,
    /// For each slot.
    pub(super) proposed: Vec<Proposed>,
    /// Set from an election until it steps down.
    pub(super) leader: Option<Box<Leader>>,
    /// The leader that the node has last been told of.
    pub(super) followed: Option<(LeaderEpoch, NodeId)>,
    /// Where the frames of the latest vote and of the latest entry end.
    pub(super) vote_end: LogPosition,
    pub(super) entries_end: LogPosition,
    /// The entry up to which a restart would know the log to be committed, and the same of the last checkpoint.
    pub(super) stored_commit: u64,
    pub(super) saved_commit: u64,
    /// Each until the log is synced up to its position.
    pub(super) unsent: VecDeque<(LogPosition, RaftMessage)>,
    /// Each until this is the leader, and a round of that number or a later one has confirmed it.
    pub(super) reads: VecDeque<(u64, Deferred)>,
    /// Clients that wait for the preferred replica to lead.
    pub(super) elections: Vec<Ticket>,
    /// Consumers may be watching it as a follower.
    pub(super) has_rack_readers: bool,
    pub(super) is_asleep: bool,
    pub(super) leaderless_ticks: usize,
    /// It has resigned so that the others elect one of themselves, and does not stand for so many ticks.
    pub(super) abstaining_ticks: usize,
    /// The node has been told that this replica is retired.
    pub(super) has_reported: bool,
    pub(super) has_unreported_damage: bool,
    /// Some of its records cannot be read.
    pub(super) has_damage: bool,
    /// Its directory has had entries, under whichever id.
    pub(super) has_remains: bool,
    /// The last that an operator has asked of it directly.
    pub(super) ordered_recovery: Epoch,
    pub(super) election_timer: ElectionTimer,
}

/// For so many ticks after it has lost its leader, a replica expects another soon.
pub(super) const PATIENCE_TICKS: usize = 10;

impl Replication {
    pub fn new(spec: Arc<ReplicaSpec>, standing: Standing, local: &mut Local) -> Self {
        let Standing { consensus, has_amnesia } = standing;
        #[cfg(test)]
        let has_amnesia = has_amnesia && !crate::base::planted::Bug::VotesAfterDamage.is_planted();
        let silence = match consensus.replica {
            // What is damaged may have been this replica's, unless its checkpoint names an earlier one.
            stored if has_amnesia && stored.is_none_or(|it| it == spec.id) => {
                Some(Silence::Retired)
            }
            None if local.log.has_failed() => Some(Silence::Stopped),
            stored if stored != Some(spec.id) => Some(Silence::Vacant),
            _ => local.log.has_failed().then_some(Silence::Stopped),
        };
        let (id, applied, end) =
            (consensus.replica.unwrap_or(spec.id), consensus.applied, local.log.end());
        let has_remains = has_amnesia || consensus.replica.is_some() || local.log.has_failed();
        let mut entries = Entries::restore(consensus);
        entries.follow_manifest(local.log.manifest());
        *local.commit = Commit::new(entries.pending().front().map_or(end, |it| it.frame.start));
        let mut replication = Self {
            group: Group::new(id, entries, spec.is_metadata),
            spec,
            silence,
            proposed: Vec::new(),
            leader: None,
            followed: None,
            vote_end: end,
            entries_end: end,
            stored_commit: applied,
            saved_commit: applied,
            unsent: VecDeque::new(),
            reads: VecDeque::new(),
            elections: Vec::new(),
            has_rack_readers: false,
            is_asleep: true,
            leaderless_ticks: 0,
            abstaining_ticks: 0,
            has_reported: false,
            has_unreported_damage: false,
            has_damage: false,
            has_remains,
            ordered_recovery: Epoch(0),
            election_timer: ElectionTimer::default(),
        };
        replication.recount_proposed(local);
        for Pending { frame, entry } in replication.group.entries().pending() {
            if let RaftEntry::Batch { partition, entry } = entry
                && let Some(slot) = local.spec.slot(*partition)
            {
                local.feed_unread(slot, entry, frame.end);
            }
        }
        replication
    }

    #[inline]
    pub fn entries(&self) -> &Entries {
        self.group.entries()
    }

    pub fn members(&self) -> &Members {
        self.entries().members()
    }

    pub fn is_awake(&self) -> bool {
        !self.is_asleep && self.silence.is_none()
    }

    pub fn is_silent(&self) -> bool {
        self.silence.is_some()
    }

    pub fn is_leader(&self) -> bool {
        self.leader.is_some()
    }

    /// Whether it is a member in the place that the metadata has for it, and no change of voters is under way.
    pub fn has_its_place(&self) -> bool {
        let (members, id) = (self.members(), &self.spec.id);
        let is_learner = self.spec.learners.contains(id) && members.learners.contains(id);
        self.silence.is_none()
            && members.outgoing.is_empty()
            && (is_learner || members.voters.contains(id))
    }

    /// Whether a change of the node's state matters to it.
    pub fn involves(&self, node: NodeId) -> bool {
        self.members()
            .all()
            .chain(self.spec.assignment.replicas.iter().copied())
            .any(|it| it.node == node)
    }

    #[inline]
    pub fn service(&self) -> Service {
        match &self.leader {
            Some(leader) if leader.is_ready(self.entries()) => Service::Here,
            Some(_) => Service::Soon,
            None if self.is_awake()
                && self.group.leader().is_none()
                && self.leaderless_ticks < PATIENCE_TICKS =>
            {
                Service::Soon
            }
            None => Service::Elsewhere,
        }
    }

    /// The offset that the partition's next entry gets.
    pub fn proposed_end(&self, slot: usize) -> Offset {
        self.proposed[slot].end()
    }

    pub fn entries_mut(&mut self) -> &mut Entries {
        self.group.entries_mut()
    }

    /// How many of the objects that the manifest lacks a restart would know of.
    pub fn saved_uploads(&self) -> usize {
        self.entries().uploaded().partition_point(|it| it.0 <= self.saved_commit)
    }

    pub fn has_unsaved_commits(&self) -> bool {
        self.saved_commit != self.entries().applied()
    }

    pub fn on_checkpoint_saved(&mut self, saved: &Consensus) {
        self.saved_commit = saved.applied;
    }

    pub fn memory_bytes(&self) -> usize {
        GROUP_BYTES + self.group.memory_bytes() + self.proposed.capacity() * size_of::<Proposed>()
    }

    pub fn shrink(&mut self) {
        self.group.shrink();
        self.unsent.shrink_to_fit();
        self.reads.shrink_to_fit();
    }

    /// Whether the node takes part in this group. Until its start is registered, a node does so only in the
    /// metadata group: it may be an old copy of a directory.
    #[inline]
    pub(super) fn counts(&self, state: Option<NodeState>) -> bool {
        state.is_some_and(|it| it != NodeState::Starting || self.spec.is_metadata)
    }

    #[inline]
    pub(super) fn reaches(&self, replica: ReplicaId, peers: &Peers) -> bool {
        self.counts(Some(peers.own_state()))
            && (replica.node == self.spec.id.node || self.counts(peers.state(replica.node)))
    }

    /// Forgets all that only a leader needs of the pending entries.
    pub(super) fn recount_proposed(&mut self, local: &Local) {
        self.proposed = local.slots.iter().map(|it| Proposed::new(it.partition.end())).collect();
        for Pending { entry, .. } in self.group.entries().pending() {
            if let RaftEntry::Batch { partition, entry } = entry
                && let Some(slot) = local.spec.slot(*partition)
            {
                self.proposed[slot].follow(&entry.header);
            }
        }
    }
}

impl Local<'_> {
    /// Tells the key index of a batch whose records this node has not looked at.
    #[inline]
    pub(super) fn feed_unread(&mut self, slot: usize, entry: &LogEntry, end: LogPosition) {
        let terms = Terms { rule: self.spec.index.clone(), traits: entry.traits, list: None };
        self.feed.push(slot, &entry.header, end, terms, self.terms);
    }
}

#[cfg(test)]
impl std::fmt::Debug for Replication {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (group, entries) = (&self.group, self.entries());
        let followers = self.leader.iter().flat_map(|it| &it.followers);
        let followers =
            followers.map(|it| (it.id.node.0, group.progress(it.id).matched, it.in_sync));
        f.debug_struct("Replication")
            .field("silence", &self.silence)
            .field("is_asleep", &self.is_asleep)
            .field("leader", &group.leader())
            .field("known", &self.spec.leadership.get())
            .field(
                "entries",
                &[
                    entries.first(),
                    entries.applied(),
                    group.committed(),
                    group.synced(),
                    entries.last(),
                ],
            )
            .field("followers", &Vec::from_iter(followers))
            .field("members", self.members())
            .field("assignment", &self.spec.assignment)
            .finish()
    }
}
