//! One topic: what is stored of it, where its logs are, and what they are to be.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::settings::Settings;
use crate::base::ids::{LogAddress, NodeId, Route, ShardId};
use crate::base::leadership::Leadership;
use crate::base::limits::{PARTITION_BYTES, QUEUE_BYTES};
use crate::format::cluster::Assignment;
use crate::format::manifest::leader_epoch_after;
use crate::format::queue::{Subscription, hidden_partitions};
use crate::format::{metadata, store};
use crate::quota::Account;
use crate::storage::{LogSpec, ReplicaSpec};

/// What the allocator adds to a small allocation, at most.
const ALLOCATION_BYTES: usize = 32;
/// About what a topic's settings take. They are kept as they were given, and parsed.
pub(super) fn settings_bytes(settings: &BTreeMap<String, String>) -> usize {
    const NODE_BYTES: usize = 560;
    let each = settings.iter().map(|(name, it)| 2 * ALLOCATION_BYTES + name.len() + it.len());
    settings.len().div_ceil(6) * NODE_BYTES + each.sum::<usize>()
}

#[derive(Debug)]
pub struct Topic {
    pub stored: metadata::Topic,
    pub settings: Settings,
    /// For each log. This is chosen anew at every start.
    pub(super) shards: Vec<ShardId>,
    pub owner: Option<Arc<Account>>,
    /// In a cluster: this node, and who leads each log.
    pub(super) node: Option<NodeId>,
    pub(super) leaders: Vec<Arc<Leadership>>,
}

impl Topic {
    /// About what it takes, once for all shards.
    pub(super) fn memory_bytes(&self) -> usize {
        let metadata::Topic { name, settings, logs, groups, .. } = &self.stored;
        let lists =
            size_of_val(&logs[..]) + size_of_val(&groups[..]) + size_of_val(&self.shards[..]);
        // Each log has the name too, and a snapshot of the metadata has it twice.
        let name_bytes = name.len() * (3 + logs.len());
        let replicas = self.stored.assignments.iter().map(|it| size_of_val(&it.replicas[..]));
        let assignment_bytes: usize =
            replicas.map(|bytes| bytes + size_of::<Assignment>() + 3 * ALLOCATION_BYTES).sum();
        assignment_bytes
            + size_of::<Self>()
            + 4 * ALLOCATION_BYTES
            + name_bytes
            + lists
            + settings_bytes(settings)
    }

    /// The share groups that read it.
    pub fn subscriptions(&self) -> impl Iterator<Item = (&String, &Subscription)> {
        self.stored.queues.iter().flat_map(|it| &it.groups)
    }

    pub fn subscription(&self, group: &str) -> Option<&Subscription> {
        self.stored.queues.as_ref()?.groups.get(group)
    }

    /// About what its queues and their hidden partitions take.
    pub(super) fn queue_bytes(&self) -> usize {
        let names: usize = self.subscriptions().map(|it| it.0.len()).sum();
        self.subscriptions().count() * self.partition_count() * QUEUE_BYTES
            + self.stored.anchors().len() * 2 * PARTITION_BYTES
            + names * (3 + self.stored.logs.len())
    }

    pub fn partition_count(&self) -> usize {
        self.stored.groups.len()
    }

    /// Kafka's, for a partition that exists.
    #[inline]
    pub fn leader_epoch(&self, partition: u32) -> i32 {
        self.leadership(partition)
            .map_or(leader_epoch_after(self.stored.losses), |it| it.get().epoch.0 as i32)
    }

    /// `None` on a single node.
    pub fn assignment(&self, partition: u32) -> Option<&Assignment> {
        self.stored.assignments.get(usize::from(self.stored.groups[partition as usize]))
    }

    /// The nodes that have a partition, the preferred leader first.
    pub fn replicas(&self, partition: u32) -> Vec<NodeId> {
        self.assignment(partition)
            .map_or(vec![NodeId::FIRST], |it| it.replicas.iter().map(|it| it.node).collect())
    }

    #[inline]
    fn leadership(&self, partition: u32) -> Option<&Leadership> {
        self.leaders.get(usize::from(*self.stored.groups.get(partition as usize)?)).map(|it| &**it)
    }

    /// Whether this node has the log of a partition group.
    pub(super) fn is_local(&self, group: usize) -> bool {
        self.node.is_none_or(|node| self.stored.assignments[group].replica_on(node).is_some())
    }

    /// Whether it is `before` with other assignments.
    pub(super) fn is_reassigned(&self, before: &Self) -> bool {
        let (new, old) = (&self.stored, &before.stored);
        new.assignments != old.assignments
            && (&new.settings, &new.groups, new.replication_factor, new.losses)
                == (&old.settings, &old.groups, old.replication_factor, old.losses)
            && new.queues == old.queues
    }

    /// The partitions of one log.
    pub fn partitions_of(&self, group: usize) -> impl Iterator<Item = u32> {
        (0..).zip(&self.stored.groups).filter(move |it| usize::from(*it.1) == group).map(|it| it.0)
    }

    /// Whether it holds a list or a map of the embedded store. Clients do not see those.
    pub(super) fn is_container(&self) -> bool {
        store::Kind::split(&self.stored.name).is_some()
    }

    pub fn route(&self, partition: i32) -> Option<Route> {
        let partition = u32::try_from(partition).ok()?;
        let group = usize::from(*self.stored.groups.get(partition as usize)?);
        Some(Route { shard: self.shards[group], log: self.stored.logs[group], partition })
    }

    /// Those of all partitions, the hidden ones too.
    pub fn stored_routes(&self) -> impl Iterator<Item = Route> {
        let hidden = self.addresses().zip(self.stored.anchors());
        let hidden =
            hidden.flat_map(|(log, &anchor)| hidden_partitions(anchor).map(|it| log.route(it)));
        (0..).map_while(|partition| self.route(partition)).chain(hidden)
    }

    pub fn addresses(&self) -> impl Iterator<Item = LogAddress> {
        self.shards.iter().zip(&self.stored.logs).map(|(&shard, &log)| LogAddress { shard, log })
    }

    /// Those that this node has.
    pub fn logs(&self) -> Vec<(ShardId, LogSpec)> {
        let Settings { stamps_append_time, is_async, flush_within, .. } = self.settings;
        let mut lifecycle = self.settings.lifecycle();
        lifecycle.compaction.iter_mut().for_each(|it| it.retains_by_set = self.is_container());
        let spec = |&id| LogSpec {
            id,
            topic: self.stored.name.clone(),
            partitions: Vec::new(),
            losses: self.stored.losses,
            segment_bytes: 0,
            max_batch_bytes: self.settings.max_batch_bytes,
            stamps_append_time,
            flush_within: (is_async && self.node.is_none()).then_some(flush_within),
            lifecycle,
            index: self.settings.index.clone(),
            replica: None,
        };
        let mut logs: Vec<_> =
            self.shards.iter().copied().zip(self.stored.logs.iter().map(spec)).collect();
        for (partition, &group) in (0..).zip(&self.stored.groups) {
            logs[usize::from(group)].1.partitions.push(partition);
        }
        logs.iter_mut().for_each(|(_, log)| {
            log.segment_bytes = self.settings.segment_bytes(log.partitions.len())
        });
        for ((_, log), &anchor) in logs.iter_mut().zip(self.stored.anchors()) {
            let at = log.partitions.partition_point(|&it| it <= anchor);
            log.partitions.splice(at..at, hidden_partitions(anchor));
        }
        let Some(node) = self.node else { return logs };
        let places = self.stored.assignments.iter().zip(&self.leaders);
        let local =
            logs.into_iter().zip(places).filter_map(|((shard, spec), (assignment, leadership))| {
                let replica = ReplicaSpec {
                    id: assignment.replica_on(node)?,
                    assignment: assignment.clone(),
                    learners: Vec::new(),
                    min_in_sync: self.settings.min_in_sync,
                    is_metadata: false,
                    leadership: Arc::clone(leadership),
                };
                Some((shard, LogSpec { replica: Some(replica.into()), ..spec }))
            });
        local.collect()
    }
}
