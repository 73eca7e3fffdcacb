//! One log on this node, with its partitions. It alone owns the commit point, and with that the
//! acknowledgements, what consumers may see, and the watches that wait for more.
//!
//! Three positions move along a log, in this order:
//!
//! - An entry is *appended* when [`Partition::prepare`] has accepted it and the [`Log`] has taken it.
//! - It is *synced* when the log reports that it is on this node's stable storage.
//! - It is *committed* when it can no longer be lost. A single node commits what it has synced, in
//!   [`Replica::commit_synced`]. A member of a cluster commits what its [`Replication`] says.
//!
//! Consumers see only committed entries, and `acks=all` waits for the commit. An async topic is the
//! exception: its entries are acknowledged and visible once appended.
//!
//! A replica does not schedule itself. It says what it needs, and the engine asks after every change.

mod appending;
mod checkpoint;
mod commit;
mod committing;
mod deferred;
mod feed;
mod footprint;
mod holds;
mod indexing;
mod member;
mod memory;
mod pending;
mod reading;
mod replication;
mod request;
mod typed;
mod waiting;

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;

pub use self::checkpoint::{Depth, PendingCheckpoint};
use self::commit::Commit;
use self::feed::Feed;
pub use self::feed::{IndexEvent, Indexable, LogSummary};
pub use self::footprint::Budgets;
use self::footprint::Footprint;
pub use self::holds::Holds;
pub use self::pending::{Deferred, PendingAppend};
pub use self::replication::{
    Context, Holding, Holdings, Local, MemberProgress, Original, Peers, Quorum, Readiness,
    ReplicaEvent, Replication, Silence, TICK,
};
pub use self::request::{
    Answer, Answers, Append, Appended, Backlog, BlockRead, Durability, Isolation, Placement,
    ReadRequest, Reader, Records, Request, RetainSet, Seek,
};
pub use self::typed::{ActiveProducer, Found};
use crate::base::ids::{Epoch, LogId, Ticket};
use crate::base::position::LogPosition;
use crate::base::tally::LogTraffic;
use crate::base::time::Moment;
use crate::cache::Cache;
use crate::format::checkpoint::{Marks, Totals};
use crate::format::manifest::Manifest;
use crate::partition::{LogError, Partition};
use crate::storage::{IndexWriter, Log, LogSpec, OpenLog};

/// A partition, and what its replica keeps for it.
struct Slot {
    partition: Partition,
    committed: Totals,
    /// Of the batches that the key index has been told of.
    fed_marks: Marks,
    watchers: BTreeSet<Ticket>,
    /// What the footprint has been charged for it.
    counted_bytes: usize,
}

impl Slot {
    /// All that the partition holds is committed.
    fn new(partition: Partition) -> Self {
        let (committed, fed_marks) = (partition.totals(), partition.marks());
        Self { partition, committed, fed_marks, watchers: BTreeSet::new(), counted_bytes: 0 }
    }

    #[inline]
    fn commit(&mut self, totals: Totals) {
        self.committed = totals;
        self.partition.on_committed(totals.next_offset);
    }

    #[inline]
    fn wake_watchers(&mut self, answers: &mut Answers) {
        answers.extend(take(&mut self.watchers).into_iter().map(|it| (it, Ok(Answer::Grown))));
    }
}

/// All that a checkpoint has to follow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Version {
    end: LogPosition,
    manifest_sequence: u64,
    index_is_damaged: bool,
    applied: u64,
}

pub struct Replica {
    spec: LogSpec,
    log: Log,
    /// One for each of the spec's partitions.
    slots: Vec<Slot>,
    index_writer: IndexWriter,
    index_is_damaged: bool,
    commit: Commit,
    /// `None` on a single node.
    replication: Option<Box<Replication>>,
    feed: Feed,
    /// Appends that wait for memory or for the disk, in the order they came.
    waiting: VecDeque<PendingAppend>,
    deferred: VecDeque<Deferred>,
    /// When an async log has to start its next sync.
    flush_at: Option<Moment>,
    last_append: Moment,
    /// As the latest checkpoint found it.
    checkpointed: Version,
    footprint: Footprint,
    holds: Option<Box<Holds>>,
    /// `None` until a client uses it.
    traffic: Option<Box<LogTraffic>>,
}

impl Replica {
    pub fn new(open: OpenLog, epoch: Epoch, budgets: &Budgets) -> Self {
        let (spec, log, partitions, standing) = open.into_parts(epoch);
        let mut replica = Self {
            spec,
            slots: partitions.into_iter().map(Slot::new).collect(),
            index_writer: IndexWriter::default(),
            index_is_damaged: false,
            commit: Commit::new(log.end()),
            log,
            replication: None,
            feed: Feed::default(),
            waiting: VecDeque::new(),
            traffic: None,
            deferred: VecDeque::new(),
            flush_at: None,
            last_append: Moment::default(),
            checkpointed: Version::default(),
            footprint: Footprint::new(budgets),
            holds: None,
        };
        if let Some(member) = replica.spec.replica.clone() {
            let Self { spec, log, slots, commit, feed, footprint, .. } = &mut replica;
            let local = &mut Local { spec, log, slots, commit, feed, terms: footprint.terms() };
            replica.replication = Some(Replication::new(member, standing, local).into());
        }
        replica.checkpointed = replica.version();
        replica.shrink();
        replica
    }

    /// Takes new settings, and any partitions that `spec` has after the present ones.
    pub fn alter(&mut self, spec: LogSpec) {
        let added = spec.partitions.iter().skip(self.slots.len());
        let empty =
            |&number| Slot::new(Partition::starting_at(spec.id, number, &Default::default()));
        self.slots.extend(added.map(empty));
        self.log.configure(&spec);
        self.spec = spec;
        self.shrink();
    }

    pub fn id(&self) -> LogId {
        self.spec.id
    }

    pub fn traffic(&self) -> LogTraffic {
        self.traffic.as_deref().copied().unwrap_or_default()
    }

    pub fn traffic_mut(&mut self) -> &mut LogTraffic {
        self.traffic.get_or_insert_default()
    }

    #[inline]
    pub fn spec(&self) -> &LogSpec {
        &self.spec
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn has_failed(&self) -> bool {
        self.log.has_failed()
    }

    pub fn slot(&self, partition: u32) -> Result<usize, LogError> {
        self.spec.slot(partition).ok_or(LogError::UnknownPartition)
    }

    pub fn partition(&self, slot: usize) -> &Partition {
        &self.slots[slot].partition
    }

    /// In the order of their slots.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = &Partition> {
        self.slots.iter().map(|slot| &slot.partition)
    }

    /// Takes a manifest that maintenance has made durable.
    pub fn set_manifest(&mut self, manifest: Manifest) {
        self.replication.iter_mut().for_each(|it| it.entries_mut().follow_manifest(&manifest));
        self.log.set_manifest(manifest);
        self.count_manifest();
    }

    /// Seals the last segment.
    pub fn roll(&mut self, cache: &mut Cache) {
        self.log.roll(cache);
    }

    /// Has the next checkpoint record that the offset index is to be rebuilt at the next start.
    pub fn note_damaged_index(&mut self) {
        self.index_is_damaged |= !self.has_failed();
    }

    /// Ends all appends, and gives `error` to every client that waits for one.
    pub fn fail(&mut self, error: LogError, cache: &mut Cache, answers: &mut Answers) {
        // Another replica takes over, and may commit what this one has sent it.
        let is_in_doubt = self.replication.is_some() && error == LogError::Storage;
        self.commit.refuse_all(if is_in_doubt { LogError::Deposed } else { error }, answers);
        let waiting = take(&mut self.waiting).into_iter().map(|pending| pending.ticket);
        let watchers = self.slots.iter_mut().flat_map(|slot| take(&mut slot.watchers));
        answers.extend(waiting.chain(watchers).map(|ticket| (ticket, Err(error))));
        self.log.fail(cache);
        self.index_writer.abandon(cache);
    }

    fn version(&self) -> Version {
        Version {
            end: self.log.end(),
            manifest_sequence: self.log.manifest().sequence,
            index_is_damaged: self.index_is_damaged,
            applied: self.replication().map_or(0, |it| it.entries().applied()),
        }
    }
}
