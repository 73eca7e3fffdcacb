//! What a replicated log stores beside its batches: control frames, and its Raft state in a checkpoint.
//!
//! An *entry* is a batch's frame, or a control frame that has an epoch. Entries are numbered by
//! counting, and a batch's leader epoch is its Raft term. All other frames, and every position, belong to
//! one replica alone.
//!
//! ```text
//! control payload = CRC u32 | postcard( Control )
//! ```
//!
//! An empty batch may lie beyond its partition's end, and then uses up the offsets before it too. A
//! checkpoint has the pending entries, so recovery reads nothing before the checkpoint's end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::batch::{BatchHeader, TermSources};
use super::checksum::crc32c;
use super::segment::{CONTROL_LEAD_BYTES, control_body};
use super::time::Arrival;
use super::transaction::{Ended, Verdict};
use super::uploaded::Uploaded;
use super::validation::{FAR, Validate};
use crate::base::ids::{Epoch, LeaderEpoch, ReplicaId};
use crate::base::leadership::MAX_REPLICAS;
use crate::base::position::{LogPosition, Offset};
use crate::format::batch;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// A leader's first entry. Committing it commits all that came before.
    Noop(LeaderEpoch),
    Members(LeaderEpoch, Members),
    /// This replica's vote, and an entry that it knows to be committed.
    State {
        vote: Vote,
        committed: u64,
    },
    /// The entries from this one on are void. Their frames stay, since no block is written twice.
    Cut(u64),
    Trim(LeaderEpoch, Trim),
    Uploaded(LeaderEpoch, Uploaded),
    /// This replica has taken the log over from a majority that is lost, and these are the members from here on.
    Recovered(Members),
}

/// Retention or a client has removed a partition's records before an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trim {
    pub partition: u32,
    pub before: Offset,
    /// By a client, who may be waiting for the space.
    pub is_asked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub epoch: LeaderEpoch,
    pub candidate: Option<ReplicaId>,
}

/// Who has a copy of the log, and whose copies count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    pub voters: Vec<ReplicaId>,
    /// While the voters change, the former ones. A majority of these is needed as well.
    pub outgoing: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
    /// Of the placement that they are on their way to. A leader that knows only an earlier one changes nothing.
    pub version: u32,
    /// Rises with each recovery from the loss of a majority. An entry with a lower one changes no members.
    pub recovery: Epoch,
}

impl Members {
    /// Each of them once.
    pub fn all(&self) -> impl Iterator<Item = ReplicaId> {
        let leaving = self.outgoing.iter().filter(|it| !self.voters.contains(it));
        self.voters.iter().chain(leaving).chain(&self.learners).copied()
    }

    /// Any so many of all the members include a quorum.
    pub fn sure_quorum(&self) -> usize {
        let sets = [&self.voters, &self.outgoing].into_iter().filter(|it| !it.is_empty());
        let spare = sets.map(|it| (it.len() - 1) / 2).min().unwrap_or(0);
        self.all().collect::<BTreeSet<_>>().len().saturating_sub(spare)
    }

    /// Whether those that `counts` picks can elect a leader and commit.
    pub fn have_quorum(&self, counts: impl Fn(ReplicaId) -> bool) -> bool {
        let has_majority = |voters: &[ReplicaId]| {
            voters.iter().filter(|&&it| counts(it)).count() > voters.len() / 2
        };
        has_majority(&self.voters) && (self.outgoing.is_empty() || has_majority(&self.outgoing))
    }
}

/// All that a replica knows of its Raft log at a checkpoint's end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Consensus {
    /// `None` while it waits for its first copy of the log.
    pub replica: Option<ReplicaId>,
    pub vote: Vote,
    /// The checkpoint's partitions have the entries up to this one, which are committed.
    pub applied: u64,
    /// As of `applied`.
    pub members: Members,
    /// The first entry of each epoch, as far back as entries can be sent.
    pub epochs: Vec<(u64, LeaderEpoch)>,
    /// Some applied entries, the closer together the newer they are.
    pub anchors: Vec<Anchor>,
    /// The frames of void entries lie in these.
    pub cuts: Vec<Range<LogPosition>>,
    /// The entries after `applied`.
    pub pending: VecDeque<Pending>,
    /// Any producer with a lower id may have been forgotten, from when the log was a single node's.
    pub first_remembered: i64,
    /// For each block of producer ids, the highest that has been forgotten since.
    pub forgotten: BTreeMap<u32, i64>,
    /// The partitions' starts, as of `applied`. The manifest follows them.
    pub starts: BTreeMap<u32, Offset>,
    /// By partition and producer id, as of `applied`.
    pub ended: BTreeMap<(u32, i64), Ended>,
    /// The objects that the manifest has yet to take in, as of `applied`. Each is with the number of its entry.
    pub uploaded: Vec<(u64, Uploaded)>,
}

/// A place from which entries can be counted: the first entry at or after `position` is number `index`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub index: u64,
    pub position: LogPosition,
    /// That of the batches up to the next clock frame.
    pub clock: Option<Arrival>,
}

/// An entry that is in the log and is not applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub frame: Range<LogPosition>,
    pub entry: RaftEntry,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RaftEntry {
    Batch { partition: u32, entry: LogEntry },
    Noop(LeaderEpoch),
    Members(LeaderEpoch, Box<Members>),
    Trim(LeaderEpoch, Trim),
    Uploaded(LeaderEpoch, Box<Uploaded>),
}

/// A batch that has its offsets, without its records. A partition's state depends on nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    pub header: BatchHeader,
    pub traits: TermSources,
    /// Set if the batch is the marker that ends a transaction.
    pub verdict: Option<Verdict>,
    /// Of the transaction that it ends in a cluster, or else 0.
    pub number: u32,
    pub arrival: Arrival,
}

impl LogEntry {
    /// `body` is what follows the batch's header. Only a marker's is looked at.
    #[inline]
    pub fn new(header: BatchHeader, body: &[u8], traits: TermSources, arrival: Arrival) -> Self {
        Self {
            header,
            traits,
            verdict: batch::verdict(&header, body),
            number: batch::marker_number(&header, body),
            arrival,
        }
    }
}

impl RaftEntry {
    #[inline]
    pub fn epoch(&self) -> LeaderEpoch {
        match self {
            Self::Batch { entry, .. } => LeaderEpoch(entry.header.leader_epoch as u32),
            Self::Noop(epoch)
            | Self::Members(epoch, _)
            | Self::Trim(epoch, _)
            | Self::Uploaded(epoch, _) => *epoch,
        }
    }

    /// What its frame holds, unless it is a batch.
    pub fn control(&self) -> Option<Control> {
        match self {
            Self::Batch { .. } => None,
            Self::Noop(epoch) => Some(Control::Noop(*epoch)),
            Self::Trim(epoch, trim) => Some(Control::Trim(*epoch, *trim)),
            Self::Uploaded(epoch, it) => Some(Control::Uploaded(*epoch, Uploaded::clone(it))),
            Self::Members(epoch, members) => {
                Some(Control::Members(*epoch, Members::clone(members)))
            }
        }
    }

    #[inline]
    pub fn arrival(&self) -> Option<Arrival> {
        if let Self::Batch { entry, .. } = self { Some(entry.arrival) } else { None }
    }
}

impl Control {
    pub fn encode(&self) -> Vec<u8> {
        let mut payload =
            postcard::to_extend(self, vec![0; CONTROL_LEAD_BYTES]).expect("plain data");
        let crc = crc32c(&payload[CONTROL_LEAD_BYTES..]);
        payload[..CONTROL_LEAD_BYTES].copy_from_slice(&crc.to_le_bytes());
        payload
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        postcard::from_bytes(control_body(payload)?).ok().filter(Self::is_valid)
    }

    /// `None` for a frame that is one replica's alone.
    pub fn into_entry(self) -> Option<RaftEntry> {
        match self {
            Self::Noop(epoch) => Some(RaftEntry::Noop(epoch)),
            Self::Trim(epoch, trim) => Some(RaftEntry::Trim(epoch, trim)),
            Self::Uploaded(epoch, it) => Some(RaftEntry::Uploaded(epoch, it.into())),
            Self::Members(epoch, members) => Some(RaftEntry::Members(epoch, members.into())),
            Self::State { .. } | Self::Cut(_) | Self::Recovered(_) => None,
        }
    }
}

impl Consensus {
    /// The state that each of a log's first replicas starts from. All that the log has so far counts as entry 1.
    pub fn founding(replica: ReplicaId, voters: Vec<ReplicaId>, epoch: LeaderEpoch) -> Self {
        Self {
            replica: Some(replica),
            vote: Vote { epoch, candidate: None },
            applied: 1,
            members: Members { voters, ..Members::default() },
            epochs: vec![(1, epoch)],
            ..Self::default()
        }
    }

    /// Whether a batch's frame before the checkpoint's end is that of an applied entry.
    pub fn has_applied(&self, at: LogPosition) -> bool {
        self.pending.front().is_none_or(|first| at < first.frame.start)
            && !self.cuts.iter().any(|cut| cut.contains(&at))
    }
}

/// Raft takes a term of 0 for that of any entry that it lacks.
impl Validate for LeaderEpoch {
    fn is_valid(&self) -> bool {
        (1..i32::MAX as u32).contains(&self.0)
    }
}

impl Validate for ReplicaId {
    fn is_valid(&self) -> bool {
        self.node.0 != 0
    }
}

impl Validate for Members {
    fn is_valid(&self) -> bool {
        let are_distinct = |mut ids: Vec<ReplicaId>| {
            ids.sort_unstable();
            ids.is_sorted_by(|a, b| a < b) && ids.iter().all(Validate::is_valid)
        };
        (1..=2 * MAX_REPLICAS).contains(&self.voters.len())
            && self.outgoing.len() <= 2 * MAX_REPLICAS
            && self.recovery.is_valid()
            && are_distinct(self.all().collect())
            && are_distinct(self.outgoing.clone())
    }
}

impl Validate for Vote {
    fn is_valid(&self) -> bool {
        self.epoch.is_valid() && self.candidate.is_none_or(|it| it.is_valid())
    }
}

impl Validate for Control {
    fn is_valid(&self) -> bool {
        match self {
            Self::Noop(epoch) => epoch.is_valid(),
            Self::Trim(epoch, trim) => epoch.is_valid() && trim.before.is_valid(),
            Self::Uploaded(epoch, it) => epoch.is_valid() && it.is_valid(),
            Self::Members(epoch, members) => epoch.is_valid() && members.is_valid(),
            Self::State { vote, committed } => vote.is_valid() && *committed < FAR,
            Self::Cut(index) => *index < FAR,
            Self::Recovered(members) => members.is_valid(),
        }
    }
}

impl Validate for RaftEntry {
    fn is_valid(&self) -> bool {
        self.epoch().is_valid()
            && match self {
                Self::Batch { entry: LogEntry { header, .. }, .. } => {
                    Offset(header.base_offset).is_valid()
                        && header.last_offset_delta >= 0
                        && header.length > 0
                }
                Self::Noop(_) => true,
                Self::Trim(_, trim) => trim.before.is_valid(),
                Self::Uploaded(_, it) => it.is_valid(),
                Self::Members(_, members) => members.is_valid(),
            }
    }
}

impl Validate for Consensus {
    fn is_valid(&self) -> bool {
        let Some(replica) = self.replica else { return *self == Self::default() };
        let (first, last) = (
            self.anchors.first().map_or(self.applied, |it| it.index.saturating_sub(1)),
            self.applied.saturating_add(self.pending.len() as u64),
        );
        replica.is_valid()
            && self.vote.is_valid()
            && (1..FAR).contains(&self.applied)
            && self.members.is_valid()
            && self.starts.values().all(Validate::is_valid)
            && self.uploaded.iter().all(|it| it.1.is_valid())
            && self.epochs.first().is_some_and(|it| (1..=first).contains(&it.0))
            && self.epochs.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)
            && self
                .epochs
                .iter()
                .all(|it| it.0 <= last && it.1.is_valid() && it.1 <= self.vote.epoch)
            && self.anchors.is_sorted_by(|a, b| a.index < b.index && a.position < b.position)
            && self.anchors.iter().all(|it| it.index <= self.applied)
            && self.pending.iter().all(|it| it.frame.start < it.frame.end && it.entry.is_valid())
    }
}
