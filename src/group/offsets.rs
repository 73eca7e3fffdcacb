//! A group's committed offsets. They name a topic by its id, so a new topic of that name has none.

use std::collections::BTreeMap;

use super::{GroupError, Step};
use crate::base::ids::TopicPartition;
use crate::format::group::{Committed, Item};

/// With its share of the map's nodes.
const ENTRY_BYTES: usize = 192;

#[derive(Default)]
pub struct Offsets {
    committed: BTreeMap<TopicPartition, Committed>,
    metadata_bytes: usize,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.committed.len() * ENTRY_BYTES + self.metadata_bytes
    }

    pub fn get(&self, partition: TopicPartition) -> Option<&Committed> {
        self.committed.get(&partition)
    }

    /// Those of `partitions` that have one, or all.
    pub fn fetch(
        &self,
        partitions: Option<Vec<TopicPartition>>,
    ) -> Vec<(TopicPartition, Committed)> {
        let partitions = partitions.unwrap_or_else(|| self.committed.keys().copied().collect());
        partitions.into_iter().filter_map(|it| Some((it, self.get(it)?.clone()))).collect()
    }

    pub fn set(&mut self, partition: TopicPartition, committed: Option<Committed>) {
        self.metadata_bytes += committed.as_ref().map_or(0, |it| it.metadata.len());
        let before = match committed {
            Some(committed) => self.committed.insert(partition, committed),
            None => self.committed.remove(&partition),
        };
        self.metadata_bytes -= before.map_or(0, |it| it.metadata.len());
    }

    /// Takes all of them or none.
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
        }
        Ok(())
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
