//! The topics as one shard knows them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::settings::Settings;
use crate::base::ids::{LogId, ShardId, TopicId};
use crate::format::metadata;
use crate::log::LogSpec;

#[derive(Debug)]
pub struct Topic {
    pub stored: metadata::Topic,
    pub settings: Settings,
    /// For each log. This is chosen anew at every start.
    pub(super) shards: Vec<ShardId>,
}

/// Where a partition is.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub shard: ShardId,
    pub log: LogId,
    pub partition: u32,
}

impl Topic {
    pub fn partition_count(&self) -> usize {
        self.stored.groups.len()
    }

    pub fn route(&self, partition: i32) -> Option<Route> {
        let partition = u32::try_from(partition).ok()?;
        let group = usize::from(*self.stored.groups.get(partition as usize)?);
        Some(Route { shard: self.shards[group], log: self.stored.logs[group], partition })
    }

    pub fn logs(&self) -> Vec<(ShardId, LogSpec)> {
        let Settings { segment_bytes, stamps_append_time, is_async, flush_within, .. } =
            self.settings;
        let spec = |&id| LogSpec {
            id,
            topic: self.stored.name.clone(),
            partitions: Vec::new(),
            segment_bytes,
            max_batch_bytes: self.settings.max_batch_bytes,
            stamps_append_time,
            flush_within: is_async.then_some(flush_within),
            lifecycle: self.settings.lifecycle(),
        };
        let mut logs: Vec<_> =
            self.shards.iter().copied().zip(self.stored.logs.iter().map(spec)).collect();
        for (partition, &group) in (0..).zip(&self.stored.groups) {
            logs[usize::from(group)].1.partitions.push(partition);
        }
        logs
    }
}

#[derive(Clone, Debug)]
pub enum Update {
    Add(Arc<Topic>),
    Remove(Arc<Topic>),
}

#[derive(Clone, Default)]
pub struct Catalog {
    by_name: FxHashMap<String, Arc<Topic>>,
    by_id: FxHashMap<TopicId, Arc<Topic>>,
}

impl Catalog {
    pub fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn with_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// In the order of their names.
    pub fn topics(&self) -> Vec<&Arc<Topic>> {
        let mut topics: Vec<_> = self.by_id.values().collect();
        topics.sort_unstable_by_key(|topic| &topic.stored.name);
        topics
    }

    pub fn apply(&mut self, update: &Update) {
        match update {
            Update::Add(topic) => {
                self.by_name.insert(topic.stored.name.clone(), Arc::clone(topic));
                self.by_id.insert(topic.stored.id, Arc::clone(topic));
            }
            Update::Remove(topic) => {
                self.by_name.remove(&topic.stored.name);
                self.by_id.remove(&topic.stored.id);
            }
        }
    }
}
