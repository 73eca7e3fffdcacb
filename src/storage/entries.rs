//! A replicated log as Raft sees it: numbered entries with their epochs, and where their frames lie.
//!
//! It holds no records and does no I/O. The entries that are not applied are listed one by one. The others are
//! found by counting frames from an *anchor*. There are few anchors, each about as far from the next as it is
//! from the end. So memory does not grow with the log, and the count takes less reading than the entries after it.

use std::collections::VecDeque;

use crate::base::ids::{LeaderEpoch, ReplicaId};
use crate::base::position::{LogPosition, Offset};
use crate::base::units::KIB;
use crate::format::consensus::{Anchor, Consensus, Members, Pending, RaftEntry, Vote};
use crate::format::manifest::Manifest;
use crate::format::transaction::Ended;
use crate::format::uploaded::Uploaded;
use crate::partition::LogEntry;

const MAX_ANCHORS: usize = 64;
const ANCHOR_BYTES: usize = 256 * KIB;
/// A follower that has missed more elections than this gets a whole copy.
const MAX_EPOCHS: usize = 64;
/// Old transactions are forgotten whenever so many new producers have ended one.
const ENDED_PER_SWEEP: usize = 64;

#[derive(Default)]
pub struct Entries(Consensus);

impl Entries {
    pub fn restore(saved: Consensus) -> Self {
        Self(saved)
    }

    pub fn saved(&self) -> &Consensus {
        &self.0
    }

    /// The state for `replica`, whose log is a copy of this one up to `end`. It has only the applied entries.
    pub fn for_copy(&self, replica: ReplicaId, end: LogPosition) -> Consensus {
        let mut copy = Self(self.0.clone());
        copy.cut(self.applied() + 1, end);
        let epoch = copy.epoch_of(copy.applied()).expect("the last applied entry has its epoch");
        Consensus { replica: Some(replica), vote: Vote { epoch, candidate: None }, ..copy.0 }
    }

    pub fn vote(&self) -> Vote {
        self.0.vote
    }

    pub fn set_vote(&mut self, vote: Vote) {
        self.0.vote = vote;
    }

    pub fn members(&self) -> &Members {
        &self.0.members
    }

    /// Takes members that no entry has brought. The lost entries may have had any earlier producer's first batches.
    pub fn recover(&mut self, members: Members) {
        self.0.first_remembered = self.0.first_remembered.max(members.recovery.first_producer_id());
        self.0.members = members;
    }

    #[inline]
    pub fn applied(&self) -> u64 {
        self.0.applied
    }

    #[inline]
    pub fn last(&self) -> u64 {
        self.0.applied + self.0.pending.len() as u64
    }

    /// The first entry that can be sent.
    #[inline]
    pub fn first(&self) -> u64 {
        self.0.anchors.first().map_or(self.0.applied + 1, |it| it.index)
    }

    /// It is known from the entry before the first on.
    #[inline]
    pub fn epoch_of(&self, index: u64) -> Option<LeaderEpoch> {
        let run = self.0.epochs.iter().rfind(|run| run.0 <= index);
        run.filter(|_| index <= self.last()).map(|run| run.1)
    }

    #[inline]
    pub fn pending(&self) -> &VecDeque<Pending> {
        &self.0.pending
    }

    /// `None` unless it is pending.
    #[inline]
    pub fn get(&self, index: u64) -> Option<&Pending> {
        self.0.pending.get(index.checked_sub(self.0.applied + 1)? as usize)
    }

    /// The last place from which entry `index` can be counted to.
    pub fn anchor_for(&self, index: u64) -> Option<Anchor> {
        let own = self.get(index).map(|it| anchor(index, it));
        own.or_else(|| self.0.anchors.iter().rfind(|it| it.index <= index).copied())
    }

    /// Where the void entries end, if `at` is among them.
    pub fn end_of_cut(&self, at: LogPosition) -> Option<LogPosition> {
        self.0.cuts.iter().rfind(|cut| cut.contains(&at)).map(|cut| cut.end)
    }

    #[inline]
    pub fn push(&mut self, pending: Pending) {
        let epoch = pending.entry.epoch();
        self.0.pending.push_back(pending);
        if self.0.epochs.last().is_none_or(|run| run.1 != epoch) {
            self.0.epochs.push((self.last(), epoch));
        }
    }

    /// Voids the pending entries from `index` on. `end` is the log's.
    pub fn cut(&mut self, index: u64, end: LogPosition) {
        let Some(start) = self.get(index).map(|it| it.frame.start) else { return };
        self.0.pending.truncate((index - self.0.applied - 1) as usize);
        self.0.epochs.retain(|run| run.0 < index);
        self.0.cuts.retain(|cut| cut.start < start);
        self.0.cuts.push(start..end);
    }

    /// Counts the first pending entry as applied, unless it comes after `committed`.
    #[inline]
    pub fn apply_next(&mut self, committed: u64) -> Option<Pending> {
        let next = self.0.pending.pop_front_if(|_| self.0.applied < committed)?;
        self.0.applied += 1;
        if self
            .0
            .anchors
            .last()
            .is_none_or(|it| next.frame.start.since(it.position) >= ANCHOR_BYTES)
        {
            self.add_anchor(anchor(self.0.applied, &next));
        }
        match &next.entry {
            RaftEntry::Batch { entry: LogEntry { number: 0, .. }, .. } => {}
            RaftEntry::Batch { partition, entry } => self.note_marker(*partition, entry),
            RaftEntry::Noop(_) => self.bound_epochs(),
            RaftEntry::Uploaded(_, it) => {
                self.0.uploaded.push((self.0.applied, Uploaded::clone(it)))
            }
            RaftEntry::Trim(_, trim) => {
                _ = self
                    .0
                    .starts
                    .insert(trim.partition, self.start_of(trim.partition).max(trim.before))
            }
            RaftEntry::Members(_, members) if members.recovery < self.0.members.recovery => {}
            RaftEntry::Members(_, members) => self.0.members = Members::clone(members),
        }
        Some(next)
    }

    /// The committed objects that the manifest lacks, each with the number of its entry.
    pub fn uploaded(&self) -> &[(u64, Uploaded)] {
        &self.0.uploaded
    }

    /// Forgets the entries whose segments are gone, and the objects that a durable manifest has.
    pub fn follow_manifest(&mut self, manifest: &Manifest) {
        let segment = manifest.first_segment;
        self.0.uploaded.retain(|(_, it)| it.number >= manifest.next_object);
        self.0.anchors.retain(|it| it.position.segment() >= segment);
        self.0.cuts.retain(|cut| cut.end.segment() >= segment);
        self.drop_unneeded_epochs();
    }

    /// No earlier offset of the partition is served.
    #[inline]
    pub fn start_of(&self, partition: u32) -> Offset {
        self.0.starts.get(&partition).copied().unwrap_or_default()
    }

    /// The number of the producer's last transaction that has ended in the partition, or 0.
    pub fn ended(&self, partition: u32, producer_id: i64) -> u32 {
        self.0.ended.get(&(partition, producer_id)).map_or(0, |it| it.number)
    }

    pub fn may_have_forgotten(&self, producer_id: i64) -> bool {
        producer_id < self.0.first_remembered
            || self.0.forgotten.get(&block_of(producer_id)).is_some_and(|&it| producer_id <= it)
    }

    pub fn note_forgotten(&mut self, producer_id: i64) {
        let highest = self.0.forgotten.entry(block_of(producer_id)).or_insert(producer_id);
        *highest = producer_id.max(*highest);
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.pending.capacity() * size_of::<Pending>()
            + self.0.anchors.capacity() * size_of::<Anchor>()
            + self.0.ended.len() * 2 * size_of::<((u32, i64), Ended)>()
    }

    pub fn shrink(&mut self) {
        self.0.pending.shrink_to_fit();
    }

    fn note_marker(&mut self, partition: u32, entry: &LogEntry) {
        let ended = Ended { number: entry.number, unix_ms: entry.arrival.unix_ms() };
        let is_new = self.0.ended.insert((partition, entry.header.producer_id), ended).is_none();
        if is_new && self.0.ended.len().is_multiple_of(ENDED_PER_SWEEP) {
            self.0.ended.retain(|_, it| !it.has_expired(ended.unix_ms));
        }
    }

    /// Where there are too many, the one goes that leaves the least gap for its distance from the end.
    fn add_anchor(&mut self, anchor: Anchor) {
        let anchors = &mut self.0.anchors;
        anchors.reserve_exact(1);
        anchors.push(anchor);
        if anchors.len() > MAX_ANCHORS {
            let gap = |&at: &usize| {
                let (before, after) = (anchors[at - 1].index, anchors[at + 1].index);
                (u128::from(after - before) << 32) / u128::from(anchor.index - after + 1)
            };
            let least = (1..MAX_ANCHORS).min_by_key(gap).expect("the range is not empty");
            anchors.remove(least);
        }
    }

    fn bound_epochs(&mut self) {
        while self.0.epochs.len() > MAX_EPOCHS && !self.0.anchors.is_empty() {
            self.0.anchors.remove(0);
            self.drop_unneeded_epochs();
        }
    }

    fn drop_unneeded_epochs(&mut self) {
        let first = self.first();
        let before = self.0.epochs.partition_point(|run| run.0 < first);
        self.0.epochs.drain(..before.saturating_sub(1));
    }
}

fn anchor(index: u64, pending: &Pending) -> Anchor {
    Anchor { index, position: pending.frame.start, clock: pending.entry.arrival() }
}

/// Within a block, ids are given out in order. Each start of a node has one for transactional producers, and one for the others.
fn block_of(producer_id: i64) -> u32 {
    (producer_id >> 39) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::NodeId;

    const REPLICA: ReplicaId = ReplicaId { node: NodeId(1), incarnation: 0 };

    fn entries() -> Entries {
        Entries::restore(Consensus::founding(REPLICA, vec![REPLICA], LeaderEpoch(1)))
    }

    fn push(entries: &mut Entries, epoch: u32) {
        let start = LogPosition::start_of(entries.last() as u32);
        entries
            .push(Pending { frame: start..start + 40, entry: RaftEntry::Noop(LeaderEpoch(epoch)) });
    }

    #[test]
    fn an_anchor_is_never_further_from_an_entry_than_that_is_from_the_end() {
        let mut entries = entries();
        for _ in 0..200_000 {
            push(&mut entries, 1);
            entries.apply_next(u64::MAX);
        }
        assert_eq!((entries.first(), entries.saved().anchors.len()), (2, MAX_ANCHORS));
        for index in 2..=entries.last() {
            assert!(index - entries.anchor_for(index).unwrap().index <= entries.last() - index);
        }
    }

    #[test]
    fn a_cut_takes_its_epochs_and_leaves_its_frames_void() {
        let mut entries = entries();
        [2, 2, 3].into_iter().for_each(|epoch| push(&mut entries, epoch));
        let (void, end) = (entries.get(3).unwrap().frame.start, LogPosition::start_of(9));
        entries.cut(3, end);
        assert_eq!((entries.last(), entries.epoch_of(3)), (2, None));
        assert_eq!(entries.end_of_cut(void), Some(end));
        assert_eq!(entries.end_of_cut(entries.get(2).unwrap().frame.start), None);
        push(&mut entries, 4);
        assert_eq!([1, 2, 3].map(|it| entries.epoch_of(it).unwrap().0), [1, 2, 4]);
    }

    #[test]
    fn elections_without_end_take_bounded_memory() {
        let mut entries = entries();
        for epoch in 2..1000 {
            push(&mut entries, epoch);
            entries.apply_next(u64::MAX);
            assert!(entries.saved().epochs.len() <= MAX_EPOCHS);
            assert!(entries.epoch_of(entries.first() - 1).is_some());
        }
    }
}
