//! A group's committed offsets. They name a topic by its id, so a new topic of that name has none.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use super::{GroupError, Reply, Step};
use crate::base::ids::TopicPartition;
use crate::format::group::{Committed, Item, Partitions};
use crate::format::transaction::Verdict;

/// With its share of the map's nodes.
const ENTRY_BYTES: usize = 192;

#[derive(Default)]
pub struct Offsets {
    committed: BTreeMap<TopicPartition, Committed>,
    /// Those of open transactions, each with its producer id.
    staged: BTreeMap<(TopicPartition, i64), Committed>,
    metadata_bytes: usize,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.staged.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        (self.committed.len() + self.staged.len()) * ENTRY_BYTES + self.metadata_bytes
    }

    pub fn get(&self, partition: TopicPartition) -> Option<&Committed> {
        self.committed.get(&partition)
    }

    /// In order, from this partition on or from the first.
    pub fn starting_at(
        &self,
        first: Option<TopicPartition>,
    ) -> impl Iterator<Item = (TopicPartition, i64)> {
        let range = (first.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded);
        self.committed.range(range).map(|(&partition, committed)| (partition, committed.offset))
    }

    /// Those of `partitions` that have one, or all.
    pub fn fetch(&self, partitions: Option<Vec<TopicPartition>>) -> Reply {
        let staged: Partitions = self.staged.keys().map(|&(partition, _)| partition).collect();
        let partitions =
            partitions.unwrap_or_else(|| self.committed.keys().chain(&staged).copied().collect());
        let partitions = Partitions::from_iter(partitions);
        let offsets = partitions.iter().filter_map(|&it| Some((it, self.get(it)?.clone())));
        Reply::Offsets(offsets.collect(), &partitions & &staged)
    }

    /// The ids of those that have staged offsets, once for each partition.
    pub fn staging_producers(&self) -> impl Iterator<Item = i64> {
        self.staged.keys().map(|it| it.1)
    }

    pub fn get_staged(&self, partition: TopicPartition, producer_id: i64) -> Option<&Committed> {
        self.staged.get(&(partition, producer_id))
    }

    pub fn set_staged(
        &mut self,
        partition: TopicPartition,
        producer_id: i64,
        staged: Option<Committed>,
    ) {
        put(&mut self.staged, (partition, producer_id), staged, &mut self.metadata_bytes);
    }

    pub fn set(&mut self, partition: TopicPartition, committed: Option<Committed>) {
        put(&mut self.committed, partition, committed, &mut self.metadata_bytes);
    }

    /// Takes all of them or none. They supersede what transactions have staged so far.
    pub fn commit(
        &mut self,
        offsets: Vec<(TopicPartition, Committed)>,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        let growth = |(partition, new): &(TopicPartition, Committed)| match self.get(*partition) {
            Some(old) => new.metadata.len().saturating_sub(old.metadata.len()),
            None => new.metadata.len() + ENTRY_BYTES,
        };
        step.reserve(0, offsets.iter().map(growth).sum())?;
        for (partition, committed) in offsets {
            self.set(partition, Some(committed));
            step.changed.insert(Item::Offset(partition));
            self.unstage((partition, i64::MIN)..=(partition, i64::MAX), |_| true, step);
        }
        Ok(())
    }

    pub fn stage(
        &mut self,
        producer_id: i64,
        offsets: Vec<(TopicPartition, Committed)>,
        step: &mut Step,
    ) -> Result<(), GroupError> {
        step.reserve(0, offsets.iter().map(|(_, it)| it.metadata.len() + ENTRY_BYTES).sum())?;
        for (partition, staged) in offsets {
            self.set_staged(partition, producer_id, Some(staged));
            step.changed.insert(Item::Staged(partition, producer_id));
        }
        Ok(())
    }

    pub fn settle(&mut self, producer_id: i64, verdict: Verdict, step: &mut Step) {
        for (partition, staged) in self.unstage(.., |it| it == producer_id, step) {
            if verdict == Verdict::Commit && step.topics.name_of(partition.topic).is_some() {
                self.set(partition, Some(staged));
                step.changed.insert(Item::Offset(partition));
            }
        }
    }

    pub fn clear(&mut self, step: &mut Step) {
        self.unstage(.., |_| true, step);
        self.remove(|_, _| true, step);
    }

    fn unstage(
        &mut self,
        range: impl RangeBounds<(TopicPartition, i64)>,
        picks: impl Fn(i64) -> bool,
        step: &mut Step,
    ) -> Vec<(TopicPartition, Committed)> {
        let picked = self.staged.extract_if(range, |&(_, producer_id), _| picks(producer_id));
        let take = |((partition, producer_id), staged): (_, Committed)| {
            self.metadata_bytes -= staged.metadata.len();
            step.changed.insert(Item::Staged(partition, producer_id));
            (partition, staged)
        };
        picked.map(take).collect()
    }

    pub fn remove(&mut self, picks: impl Fn(TopicPartition, &Committed) -> bool, step: &mut Step) {
        for (partition, committed) in
            self.committed.extract_if(.., |&it, committed| picks(it, committed))
        {
            self.metadata_bytes -= committed.metadata.len();
            step.changed.insert(Item::Offset(partition));
        }
    }
}

fn put<K: Ord>(
    map: &mut BTreeMap<K, Committed>,
    key: K,
    new: Option<Committed>,
    metadata_bytes: &mut usize,
) {
    *metadata_bytes += new.as_ref().map_or(0, |it| it.metadata.len());
    let before = match new {
        Some(new) => map.insert(key, new),
        None => map.remove(&key),
    };
    *metadata_bytes -= before.map_or(0, |it| it.metadata.len());
}
