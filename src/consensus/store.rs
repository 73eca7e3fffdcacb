//! A log's entries, as the library reads them.

use std::cell::RefCell;

use raft::eraftpb::{ConfState, Entry, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::base::ids::{LeaderEpoch, NodeId, ReplicaId};
use crate::format::consensus::RaftEntry;
use crate::storage::Entries;

/// How many stubs the library gets for one message to a follower that lags.
const STUBS_PER_MESSAGE: u64 = 128;

pub struct Store {
    pub entries: Entries,
    /// The last entry that the library knows to be stored. A leader stores its batches before it proposes them.
    pub last: u64,
    /// The followers for which the library has asked for a snapshot.
    pub need_copies: RefCell<Vec<ReplicaId>>,
}

pub fn raft_id(ReplicaId { node, incarnation }: ReplicaId) -> u64 {
    u64::from(node.0) << 32 | u64::from(incarnation)
}

/// `None` for the library's "nobody".
pub fn replica_id(id: u64) -> Option<ReplicaId> {
    (id != raft::INVALID_ID)
        .then_some(ReplicaId { node: NodeId((id >> 32) as u16), incarnation: id as u32 })
}

#[inline]
pub fn stub(index: u64, epoch: LeaderEpoch, entry: Option<&RaftEntry>) -> Entry {
    let entry_type = match entry {
        Some(RaftEntry::Members(..)) => EntryType::EntryConfChange,
        _ => EntryType::EntryNormal,
    };
    Entry { entry_type, term: epoch.0.into(), index, ..Entry::default() }
}

impl Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let (vote, members) = (self.entries.vote(), self.entries.members());
        let ids = |replicas: &[ReplicaId]| replicas.iter().copied().map(raft_id).collect();
        let hard_state = HardState {
            term: vote.epoch.0.into(),
            vote: vote.candidate.map_or(raft::INVALID_ID, raft_id),
            commit: self.entries.applied(),
            ..HardState::default()
        };
        let conf_state = ConfState {
            voters: ids(&members.voters),
            voters_outgoing: ids(&members.outgoing),
            learners: ids(&members.learners),
            ..ConfState::default()
        };
        Ok(RaftState { hard_state, conf_state })
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        _: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let high = if context.can_async() { high.min(low + STUBS_PER_MESSAGE) } else { high };
        let stub = |index| {
            let epoch = self.entries.epoch_of(index).ok_or(StorageError::Compacted)?;
            Ok(stub(index, epoch, self.entries.get(index).map(|it| &it.entry)))
        };
        (low..high).map(stub).collect()
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        // A replica that has nothing yet is asked about entry 0.
        Ok(self.entries.epoch_of(index).map_or(0, |epoch| epoch.0.into()))
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.entries.first())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last)
    }

    /// A copy of the log's files takes the place of a snapshot, and the library hears only of its result.
    fn snapshot(&self, _: u64, to: u64) -> raft::Result<Snapshot> {
        self.need_copies.borrow_mut().extend(replica_id(to));
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
