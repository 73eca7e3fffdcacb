//! One replica's side of a Raft group.

use std::ops::Range;
use std::sync::LazyLock;

use raft::eraftpb::{Entry, EntryType, Message, MessageType};
use raft::{Config, ProgressState, Raft, StateRole};

use super::changes::changes;
use super::messages::{Outgoing, context_of, from_library, round_of, to_library};
use super::store::{Store, raft_id, replica_id, stub};
use crate::base::ids::{LeaderEpoch, ReplicaId};
use crate::base::leadership::MAX_REPLICAS;
use crate::format::consensus::{Members, Pending, RaftEntry, Vote};
use crate::format::peer::{RaftBody, RaftMessage};
use crate::storage::Entries;

/// The first follower stands for election after so many ticks without a leader, and a leader steps down
/// after so many without a majority.
pub const ELECTION_TICKS: usize = 10;
/// Each further follower waits this much longer. The library would draw lots, which no seed could repeat.
const TICKS_PER_RANK: usize = 2;
const HEARTBEAT_TICKS: usize = 2;
/// Appends that a follower has not confirmed.
const MAX_APPENDS_IN_FLIGHT: usize = 128;

pub struct Group {
    raft: Raft<Store>,
}

/// What a leader knows of a follower.
#[derive(Clone, Copy, Default)]
pub struct FollowerProgress {
    /// It has synced the entries up to this one.
    pub matched: u64,
    pub committed: u64,
    /// It is not known where its log ends.
    pub is_probed: bool,
}

impl Group {
    /// All of `entries` are synced. Unless it `tells_commits`, followers learn of a commit only with the
    /// next append or heartbeat.
    pub fn new(id: ReplicaId, entries: Entries, tells_commits: bool) -> Self {
        static LOGGER: LazyLock<slog::Logger> =
            LazyLock::new(|| slog::Logger::root(slog::Discard, slog::o!()));
        let config = Config {
            id: raft_id(id),
            election_tick: ELECTION_TICKS,
            max_election_tick: ELECTION_TICKS + TICKS_PER_RANK * MAX_REPLICAS + 1,
            heartbeat_tick: HEARTBEAT_TICKS,
            applied: entries.applied(),
            max_size_per_msg: raft::NO_LIMIT,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            check_quorum: true,
            pre_vote: true,
            skip_bcast_commit: !tells_commits,
            ..Config::default()
        };
        let store = Store { last: entries.last(), entries, need_copies: Vec::new().into() };
        Self {
            raft: Raft::new(&config, store, &LOGGER)
                .expect("a checkpoint's members have been validated"),
        }
    }

    #[inline]
    pub fn entries(&self) -> &Entries {
        &self.raft.store().entries
    }

    /// For what does not add or remove an entry that is pending.
    pub fn entries_mut(&mut self) -> &mut Entries {
        &mut self.raft.mut_store().entries
    }

    #[inline]
    pub fn epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.raft.term as u32)
    }

    #[inline]
    pub fn vote(&self) -> Vote {
        Vote { epoch: self.epoch(), candidate: replica_id(self.raft.vote) }
    }

    #[inline]
    pub fn leader(&self) -> Option<ReplicaId> {
        replica_id(self.raft.leader_id)
    }

    #[inline]
    pub fn is_leader(&self) -> bool {
        self.raft.state == StateRole::Leader
    }

    /// From now on, whenever it leads, followers hear of each commit at once.
    pub fn tell_commits(&mut self) {
        self.raft.skip_bcast_commit(false);
    }

    pub fn is_follower(&self) -> bool {
        self.raft.state == StateRole::Follower
    }

    #[inline]
    pub fn committed(&self) -> u64 {
        self.raft.raft_log.committed
    }

    /// The last entry that is synced here.
    #[inline]
    pub fn synced(&self) -> u64 {
        self.raft.raft_log.persisted
    }

    #[inline]
    pub fn progress(&self, follower: ReplicaId) -> FollowerProgress {
        self.raft.prs().get(raft_id(follower)).map_or_else(FollowerProgress::default, |it| {
            FollowerProgress {
                matched: it.matched,
                committed: it.committed_index,
                is_probed: it.state == ProgressState::Probe,
            }
        })
    }

    /// Takes a message, with the entries of an append.
    pub fn step<'a>(&mut self, message: RaftMessage, entries: impl Iterator<Item = &'a RaftEntry>) {
        self.propose();
        let mut converted = to_library(message);
        match message.body {
            RaftBody::Append { previous: (previous, _), .. } => {
                let stubs = entries
                    .zip(previous + 1..)
                    .map(|(it, index)| stub(index, it.epoch(), Some(it)));
                converted.entries = stubs.collect();
            }
            // The library would take it for granted, and commit what nobody has.
            RaftBody::Appended { index, refused: None, .. }
                if message.epoch == self.epoch() && index > self.entries().last() =>
            {
                return;
            }
            _ => {}
        }
        _ = self.raft.step(converted);
    }

    /// `rank` is this replica's place in the line of those that stand for election.
    pub fn tick(&mut self, rank: usize) {
        self.propose();
        self.raft.set_randomized_election_timeout(timeout(rank));
        self.raft.tick();
    }

    /// A tick for a follower that cannot stand for election now.
    pub fn tick_without_standing(&mut self) {
        self.raft.election_elapsed += 1;
        if self.raft.election_elapsed >= ELECTION_TICKS {
            self.raft.leader_id = raft::INVALID_ID;
        }
    }

    /// Gives up on the leader, as if the ticks had passed without a word from it. So many `others` are ahead
    /// in the line. With none, the next tick starts an election.
    pub fn give_up_leader(&mut self, rank: usize, others: usize) {
        self.raft.leader_id = raft::INVALID_ID;
        self.raft.election_elapsed = timeout(rank) - TICKS_PER_RANK * others.min(rank) - 1;
    }

    /// For a group that wakes, and has had no heartbeats because none were due.
    pub fn restart_timer(&mut self) {
        self.raft.election_elapsed = 0;
    }

    /// Makes this replica the only voter, and the leader after `epoch`, whatever the others have committed. All of
    /// its entries have to be synced, and those that are committed applied.
    pub fn take_over(&mut self, members: Members, epoch: LeaderEpoch) -> Result<(), raft::Error> {
        self.raft.become_follower(epoch.0.into(), raft::INVALID_ID);
        changes(self.entries().members(), &members)
            .iter()
            .try_for_each(|it| self.raft.apply_conf_change(it).map(drop))?;
        self.entries_mut().recover(members);
        self.raft.step(self.local(MessageType::MsgHup))
    }

    /// For a leader that cannot go on.
    pub fn step_down(&mut self) {
        self.propose();
        self.raft.become_follower(self.raft.term, raft::INVALID_ID);
    }

    /// The entries that the library has accepted and that have yet to be stored. Any that are stored under these
    /// numbers are void. A new leader has one, its no-op.
    #[inline]
    pub fn unstored(&self) -> Range<u64> {
        let unstable = self.raft.raft_log.unstable();
        unstable.offset..unstable.offset + unstable.entries.len() as u64
    }

    /// They have been added to the [`Self::entries`], and to the log.
    pub fn on_stored(&mut self) {
        let Some(&Entry { index, term, .. }) = self.raft.raft_log.unstable_entries().last() else {
            return;
        };
        self.raft.mut_store().last = index;
        self.raft.raft_log.stable_entries(index, term);
    }

    /// Has the library take the entries that this leader has added since the last call.
    #[inline]
    pub fn propose(&mut self) {
        let Store { entries, last, .. } = self.raft.store();
        if *last >= entries.last() {
            return;
        }
        let new = entries.pending().range((*last - entries.applied()) as usize..);
        let mut stubs = Vec::from_iter(new.map(|it| stub(0, LeaderEpoch(0), Some(&it.entry))));
        if !entries.members().outgoing.is_empty() {
            // The library takes an empty change of this kind for the one that leaves a joint configuration.
            let changes = stubs.iter_mut().filter(|it| it.entry_type == EntryType::EntryConfChange);
            changes.for_each(|it| it.entry_type = EntryType::EntryConfChangeV2);
        }
        let proposal = Message { entries: stubs.into(), ..self.local(MessageType::MsgPropose) };
        self.raft.step(proposal).expect("only a leader that is not handing over adds entries");
        self.on_stored();
    }

    /// Whether a leader may add a change of the members.
    pub fn may_change_members(&self) -> bool {
        !self.raft.has_pending_conf() && !self.is_handing_over()
    }

    /// The entries up to this one are synced here.
    #[inline]
    pub fn on_synced(&mut self, index: u64) {
        if let Some(epoch) = self.entries().epoch_of(index).filter(|_| index > self.synced()) {
            self.raft.on_persist_entries(index, epoch.0.into());
        }
    }

    /// The next entry up to `limit` that is committed, and synced here. It now counts as applied.
    #[inline]
    pub fn apply_next(&mut self, limit: u64) -> Result<Option<Pending>, raft::Error> {
        let limit = limit.min(self.committed()).min(self.synced());
        let entries = self.entries();
        let changes = match entries.pending().front().filter(|_| entries.applied() < limit) {
            None => return Ok(None),
            Some(Pending { entry: RaftEntry::Members(_, next), .. }) => {
                changes(entries.members(), next)
            }
            Some(_) => Vec::new(),
        };
        changes.iter().try_for_each(|it| self.raft.apply_conf_change(it).map(drop))?;
        let next = self.entries_mut().apply_next(limit);
        self.raft.commit_apply(self.entries().applied());
        Ok(next)
    }

    #[inline]
    pub fn has_messages(&self) -> bool {
        !self.raft.msgs.is_empty()
    }

    pub fn messages(&mut self) -> impl Iterator<Item = Outgoing> + use<> {
        std::mem::take(&mut self.raft.msgs).into_iter().filter_map(from_library)
    }

    /// A follower that lacks entries which the log no longer has.
    pub fn next_needing_copy(&mut self) -> Option<ReplicaId> {
        self.raft.mut_store().need_copies.get_mut().pop()
    }

    /// Asks the followers whether this is still the leader. Rounds count from 1.
    pub fn start_round(&mut self, round: u64) {
        let entries = vec![Entry { data: context_of(round).into(), ..Entry::default() }].into();
        _ = self.raft.step(Message { entries, ..self.local(MessageType::MsgReadIndex) });
    }

    /// The latest round that a majority has answered since the last call.
    #[inline]
    pub fn confirmed_round(&mut self) -> Option<u64> {
        self.raft.read_states.drain(..).map(|it| round_of(&it.request_ctx)).max()
    }

    /// Appends to it may have been lost.
    pub fn on_unreachable(&mut self, follower: ReplicaId) {
        _ = self
            .raft
            .step(Message { from: raft_id(follower), ..self.local(MessageType::MsgUnreachable) });
    }

    /// No entry may be added while [`Self::is_handing_over`].
    pub fn hand_over(&mut self, to: ReplicaId) {
        self.propose();
        _ = self
            .raft
            .step(Message { from: raft_id(to), ..self.local(MessageType::MsgTransferLeader) });
    }

    #[inline]
    pub fn is_handing_over(&self) -> bool {
        self.raft.lead_transferee.is_some()
    }

    /// Frees what only a busy group needs.
    pub fn shrink(&mut self) {
        self.raft.maybe_free_inflight_buffers();
        self.raft.raft_log.unstable.entries.shrink_to_fit();
        self.raft.read_states.shrink_to_fit();
        self.entries_mut().shrink();
    }

    pub fn memory_bytes(&self) -> usize {
        self.entries().memory_bytes()
            + self.raft.raft_log.unstable.entries.capacity() * size_of::<Entry>()
    }

    fn local(&self, msg_type: MessageType) -> Message {
        Message { msg_type, from: self.raft.id, ..Message::default() }
    }
}

fn timeout(rank: usize) -> usize {
    ELECTION_TICKS + TICKS_PER_RANK * rank.min(MAX_REPLICAS)
}
