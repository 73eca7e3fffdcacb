//! The one writer of metadata: the rules for creating, altering and deleting topics, and where logs go.

mod broker_settings;
mod extent;
mod file;
mod moves;
mod nodes;
mod operations;
mod placement;
mod planner;
mod recovery;
mod room;
mod share_groups;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::iter::repeat_with;
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::StdRng;
use uuid::Uuid;

use self::placement::NodeLoads;
use super::catalog::Internal;
use super::settings::{self, Settings};
use super::topic::settings_bytes;
use super::{
    Alteration, Catalog, Command, MetaError, NewTopic, Summary, Topic, Update, check_name,
    is_reserved,
};
use crate::auth::{AccessError, Amendment, Delta};
use crate::base::ids::{Epoch, LogAddress, LogId, NodeId, ShardId, TopicId};
use crate::base::limits::{GROUP_BYTES, LOG_BYTES, PARTITION_BYTES, QUEUE_BYTES};
use crate::format::cluster::Start;
use crate::format::metadata;
use crate::quota::Account;

pub use self::extent::{Extent, Persist};
pub use self::nodes::{NodeCommand, NodeError};
pub use self::operations::{Operation, Planned};
pub use self::placement::DEFAULT_REPLICAS;
pub use self::planner::Observed;
pub use self::room::Room;

const PARTITIONS_PER_LOG: usize = 8;
/// How many coordinators there are of each kind, and so how many cores can serve that.
const COORDINATORS: usize = 8;
/// Small segments keep short what a start has to read.
const INTERNAL_SETTINGS: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "3600000"),
    ("partition.groups", "8"),
    ("segment.bytes", "4194304"),
];

pub struct Writer {
    catalog: Catalog,
    pub cluster: Uuid,
    pub epoch: Epoch,
    /// That of the last snapshot.
    sequence: u64,
    /// How many journals may hold records.
    pub journals: u16,
    /// Logs of deleted topics whose directories may still exist.
    pub deleted_logs: BTreeSet<LogId>,
    /// Those that may still have objects in a bucket. Nothing else lets a topic's objects be deleted.
    pub deleted_in_bucket: BTreeSet<LogId>,
    /// It has had a tier, although it may have none at this start.
    may_have_objects: bool,
    /// How many logs each shard has.
    loads: Vec<usize>,
    partitions: usize,
    queue_bytes: usize,
    room: Room,
    extent: Extent,
    has_tier: bool,
    pub is_drill: bool,
    /// In a cluster: this directory's latest starts, whether its logs are still a single node's, and what
    /// each node has been assigned.
    pub starts: Vec<Start>,
    pub is_founding: bool,
    node_loads: NodeLoads,
    /// The broker's settings in the flags of this start.
    started_with: metadata::GivenSettings,
    random: StdRng,
}

impl Writer {
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn room(&self) -> &Room {
        &self.room
    }

    /// For a directory that has never had a tier.
    pub fn forget_objects(&mut self) {
        (self.deleted_in_bucket, self.may_have_objects) = Default::default();
    }

    pub fn new_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.random()).into_uuid()
    }

    /// If anything changes, that is added to `updates`.
    pub fn execute(
        &mut self,
        command: Command,
        updates: &mut Vec<Update>,
    ) -> Result<Summary, MetaError> {
        let update = match command {
            Command::Validate(new) => return Ok(self.check(self.check_name(new)?)?.0),
            Command::Create(new) => {
                let owner = new.owner.as_ref().map(|it| it.user().to_string());
                let (factor, replicas) = (new.replication_factor, new.replicas.clone());
                let (summary, settings) = self.check(self.check_name(new)?)?;
                Update::Add(self.create_topic(summary, settings, owner, factor, &replicas))
            }
            Command::CreateContainer(new) => {
                let (summary, settings) = self.check(new)?;
                Update::Add(self.create_topic(summary, settings, None, None, &[]))
            }
            Command::CreateInternal(kind) => {
                let (summary, settings) = self.check_internal(kind)?;
                Update::Add(self.create_topic(summary, settings, None, None, &[]))
            }
            Command::Alter { topic, alteration, only_validates } => {
                let before = Arc::clone(self.catalog.with_id(topic).ok_or(MetaError::Unknown)?);
                let replicas = if let Alteration::Partitions(_, it) = &alteration {
                    it.clone()
                } else {
                    Vec::new()
                };
                let (summary, settings) = self.check_alteration(&before, alteration)?;
                if only_validates {
                    return Ok(Summary { settings: BTreeMap::new(), ..summary });
                }
                let stored =
                    metadata::Topic { settings: summary.settings, ..before.stored.clone() };
                let mut stored = self.widen(stored, summary.partitions, &settings, &replicas);
                share_groups::anchor_new_logs(&mut stored);
                Update::Alter { after: self.place(stored, settings, Some(&before)), before }
            }
            Command::ShareGroup(group, command) => {
                return self
                    .execute_for_group(&group, *command, updates)
                    .map(|()| Summary::empty());
            }
            Command::AlterBroker { node, edits, replaces, only_validates } => {
                let after = self.check_broker_settings(node, edits, replaces)?;
                if !only_validates {
                    self.set_broker_settings(after, updates);
                }
                return Ok(Summary::empty());
            }
            Command::Reassign(id, moves) => self.reassign(id, &moves)?,
            Command::Delete(id) => {
                Update::Remove(Arc::clone(self.catalog.with_id(id).ok_or(MetaError::Unknown)?))
            }
        };
        self.apply(&update);
        let (before, after) = updates.push_mut(update).sides();
        let mut summary = Summary::of(after.or(before).expect("an update has a topic"));
        // One request may name thousands of topics, and has not paid for what they had already.
        summary.settings.retain(|_, _| before.is_none());
        Ok(summary)
    }

    /// Like [`Self::execute`], for users, ACLs and quotas.
    pub fn amend(
        &mut self,
        amendment: Amendment,
        updates: &mut Vec<Update>,
    ) -> Result<(), AccessError> {
        let deltas = self.catalog.access.decide(amendment)?;
        if !self.room.admits_access() && deltas.iter().any(Delta::adds_entry) {
            return Err(AccessError::NoRoom);
        }
        for delta in deltas {
            self.apply(updates.push_mut(Update::Access(delta)));
        }
        Ok(())
    }

    fn check_alteration(
        &self,
        topic: &Topic,
        alteration: Alteration,
    ) -> Result<(Summary, Settings), MetaError> {
        let mut summary = Summary::of(topic);
        match alteration {
            Alteration::Settings(given) => summary.settings = given,
            Alteration::Edits(edits) => {
                settings::edit(&mut summary.settings, edits, &self.catalog.broker_settings)
                    .map_err(MetaError::InvalidSetting)?
            }
            Alteration::Partitions(count, replicas) => {
                let added = usize::try_from(count).unwrap_or(0).saturating_sub(summary.partitions);
                if added == 0 {
                    return Err(MetaError::NotMorePartitions(summary.partitions));
                }
                self.check_room(added, topic.owner.as_deref())?;
                self.check_replicas(
                    &replicas,
                    added,
                    summary.replication_factor,
                    topic.stored.logs.len(),
                )?;
                if added * topic.subscriptions().count() * QUEUE_BYTES > self.free_bytes() {
                    return Err(MetaError::NoRoom);
                }
                summary.partitions += added;
            }
        }
        settings::keep_fixed(&mut summary.settings, &topic.stored.settings);
        self.check_growth(&topic.stored.settings, &summary.settings)?;
        let settings =
            Settings::parse(&mut summary.settings).and_then(|it| it.may_follow(&topic.settings));
        let settings = settings.map_err(MetaError::InvalidSetting)?;
        self.check_memory(&summary, &settings, (topic.stored.logs.len(), topic.partition_count()))?;
        Ok((summary, settings))
    }

    fn check_room(&self, partitions: usize, owner: Option<&Account>) -> Result<(), MetaError> {
        let room = self.room.partitions.saturating_sub(self.partitions);
        if partitions > room {
            return Err(MetaError::TooManyPartitions(room));
        }
        Ok(owner.map_or(Ok(()), |owner| owner.admit_partitions(partitions))?)
    }

    /// Whether a topic that has `logs` and `partitions` may grow to what `summary` says.
    fn check_memory(
        &self,
        summary: &Summary,
        settings: &Settings,
        (logs, partitions): (usize, usize),
    ) -> Result<(), MetaError> {
        let added = summary.partitions - partitions;
        let added_logs =
            self.logs_for(summary.partitions, settings).saturating_sub(logs).min(added);
        let bytes = added * PARTITION_BYTES + added_logs * (self.log_bytes() + summary.name.len());
        if bytes <= self.free_bytes() { Ok(()) } else { Err(MetaError::NoRoom) }
    }

    /// The room for topics, on the smallest node.
    fn free_bytes(&self) -> usize {
        let (budget, nodes) =
            (self.room.budget(), self.catalog.cluster.iter().flat_map(|it| it.brokers()));
        let surplus_bytes = nodes
            .map(|(_, it)| budget.usage().limit_bytes.saturating_sub(it.state_bytes as usize))
            .max();
        budget.free_bytes().saturating_sub(surplus_bytes.unwrap_or(0))
    }

    /// How many logs a topic should have.
    fn logs_for(&self, partitions: usize, settings: &Settings) -> usize {
        let by_width =
            partitions.div_ceil(PARTITIONS_PER_LOG).min(self.loads.len() * self.broker_count());
        settings.groups.map_or(by_width, usize::from)
    }

    /// Settings that shrink are always taken, so that an operator can make room.
    fn check_growth(
        &self,
        before: &BTreeMap<String, String>,
        after: &BTreeMap<String, String>,
    ) -> Result<(), MetaError> {
        let grows = settings_bytes(after) > settings_bytes(before);
        if grows && self.room.budget().is_spent() { Err(MetaError::NoRoom) } else { Ok(()) }
    }

    fn check_name(&self, new: NewTopic) -> Result<NewTopic, MetaError> {
        check_name(&new.name)?;
        match self.catalog.named(&new.name) {
            Some(_) => Err(MetaError::Exists),
            None if is_reserved(&new.name) => Err(MetaError::Reserved),
            None => Ok(new),
        }
    }

    /// Builds nothing for each partition: a validated topic uses up no room, so nothing bounds how
    /// many one request asks about.
    fn check(&self, new: NewTopic) -> Result<(Summary, Settings), MetaError> {
        let NewTopic { name, partitions, replication_factor, replicas, settings: mut given, owner } =
            new;
        self.check_replicas(&replicas, replicas.len(), replication_factor.unwrap_or(0).into(), 0)?;
        let replication_factor = self.check_factor(replication_factor)?;
        let partitions = usize::try_from(partitions)
            .ok()
            .filter(|&count| count > 0)
            .ok_or(MetaError::NoPartitions)?;
        self.check_room(partitions, owner.as_deref())?;
        let settings = Settings::parse(&mut given).map_err(MetaError::InvalidSetting)?;
        let summary = Summary {
            id: TopicId(Uuid::nil()),
            name,
            partitions,
            replication_factor,
            settings: given,
            has_tier: self.has_tier,
        };
        self.check_memory(&summary, &settings, (0, 0))?;
        Ok((summary, settings))
    }

    /// The broker's own topics are made whatever room is left.
    fn check_internal(&self, kind: Internal) -> Result<(Summary, Settings), MetaError> {
        if self.catalog.has_coordinators(kind) {
            return Err(MetaError::Exists);
        }
        let mut given =
            BTreeMap::from(INTERNAL_SETTINGS.map(|(name, value)| (name.into(), value.into())));
        let settings = Settings::parse(&mut given).map_err(MetaError::InvalidSetting)?;
        let summary = Summary {
            id: TopicId(Uuid::nil()),
            name: kind.topic_name().into(),
            partitions: COORDINATORS,
            replication_factor: self.check_factor(None)?,
            settings: given,
            has_tier: self.has_tier,
        };
        Ok((summary, settings))
    }

    fn create_topic(
        &mut self,
        summary: Summary,
        settings: Settings,
        owner: Option<String>,
        factor: Option<u16>,
        replicas: &[Vec<NodeId>],
    ) -> Arc<Topic> {
        let Summary { name, partitions, settings: given, .. } = summary;
        let id = TopicId(self.new_uuid());
        let empty = metadata::Topic {
            id,
            name,
            settings: given,
            logs: Vec::new(),
            groups: Vec::new(),
            losses: 0,
            owner,
            assignments: Vec::new(),
            replication_factor: factor.filter(|_| self.catalog.cluster.is_some()),
            queues: None,
        };
        let stored = self.widen(empty, partitions, &settings, replicas);
        self.place(stored, settings, None)
    }

    /// Adds the logs that `partitions` call for, and assigns each new partition to the log that has the
    /// fewest. Every log gets one, so the room for partitions bounds the broker's logs too.
    fn widen(
        &mut self,
        mut stored: metadata::Topic,
        partitions: usize,
        settings: &Settings,
        replicas: &[Vec<NodeId>],
    ) -> metadata::Topic {
        if self.catalog.cluster.is_some() && !replicas.is_empty() {
            return self.widen_onto(stored, replicas);
        }
        let added = partitions - stored.groups.len();
        let logs = self.logs_for(partitions, settings).min(stored.logs.len() + added);
        stored.logs.extend((stored.logs.len()..logs).map(|_| LogId(self.new_uuid())));
        self.assign_new_logs(&mut stored);
        let mut sizes = vec![0; stored.logs.len()];
        stored.groups.iter().for_each(|&group| sizes[usize::from(group)] += 1);
        let mut smallest: BinaryHeap<_> = sizes.into_iter().zip(0_u16..).map(Reverse).collect();
        for _ in 0..added {
            let Reverse((size, group)) = &mut *smallest.peek_mut().expect("there is a log");
            *size += 1;
            stored.groups.push(*group);
        }
        stored
    }

    /// Spreads a topic's logs over the shards, those with the fewest logs first. The logs that it had `before`
    /// stay where they are.
    fn place(
        &self,
        stored: metadata::Topic,
        mut settings: Settings,
        before: Option<&Topic>,
    ) -> Arc<Topic> {
        let node = self.catalog.cluster.as_ref().map(|it| it.node);
        // Neither the broker's own topics nor the embedded store's take the defaults.
        if metadata::is_topic_name(&stored.name) {
            self.catalog.broker_settings.fill(&mut settings, &stored.settings);
        }
        (settings.has_tier, settings.is_replicated) = (self.has_tier, node.is_some());
        let (placed, known) = before.map_or((&[][..], &[][..]), |it| (&it.shards, &it.leaders));
        let mut shards: Vec<_> = (0..self.loads.len() as u16).map(ShardId).collect();
        shards.sort_by_key(|shard| (placed.contains(shard), self.loads[shard.index()]));
        let shards = match node {
            Some(_) => {
                stored.assignments.iter().map(|it| ShardId(it.core % shards.len() as u16)).collect()
            }
            None => placed
                .iter()
                .chain(shards.iter().cycle())
                .copied()
                .take(stored.logs.len())
                .collect(),
        };
        let leaders = known
            .iter()
            .cloned()
            .chain(repeat_with(Arc::default))
            .take(stored.assignments.len())
            .collect();
        let owner = stored.owner.as_ref().map(|user| self.catalog.registry.account(user));
        Arc::new(Topic { stored, settings, shards, owner, node, leaders })
    }

    /// About what an idle log takes.
    fn log_bytes(&self) -> usize {
        LOG_BYTES + self.catalog.cluster.as_ref().map_or(0, |_| GROUP_BYTES)
    }

    fn apply(&mut self, update: &Update) {
        self.catalog.apply(update);
        let (before, after) = update.sides();
        if let Some(topic) = before {
            self.partitions -= topic.partition_count();
            self.queue_bytes -= topic.queue_bytes();
            topic.owner.iter().for_each(|it| it.add_partitions(-(topic.partition_count() as i64)));
            local_logs(topic).for_each(|it| self.loads[it.shard.index()] -= 1);
            topic.stored.assignments.iter().for_each(|it| self.node_loads.count(it, -1));
        }
        if let Some(topic) = after {
            self.partitions += topic.partition_count();
            self.queue_bytes += topic.queue_bytes();
            topic.owner.iter().for_each(|it| it.add_partitions(topic.partition_count() as i64));
            local_logs(topic).for_each(|it| self.loads[it.shard.index()] += 1);
            topic.stored.assignments.iter().for_each(|it| self.node_loads.count(it, 1));
        }
        let (logs, shards) = (self.loads.iter().sum::<usize>(), self.loads.len());
        let catalog_bytes = shards * self.catalog.memory_bytes(shards);
        self.room.charge(
            logs * self.log_bytes()
                + self.partitions * PARTITION_BYTES
                + self.queue_bytes
                + catalog_bytes,
        );
        if let Update::Alter { before, after } = update {
            self.deleted_logs.extend(local_logs(before).map(|it| it.log));
            local_logs(after).for_each(|it| _ = self.deleted_logs.remove(&it.log));
        } else if let Update::Remove(topic) = update {
            self.deleted_logs.extend(local_logs(topic).map(|it| it.log));
            self.deleted_in_bucket
                .extend(topic.stored.logs.iter().filter(|_| self.may_have_objects));
        }
    }
}

fn local_logs(topic: &Topic) -> impl Iterator<Item = LogAddress> {
    topic
        .addresses()
        .enumerate()
        .filter(|&(group, _)| topic.is_local(group))
        .map(|(_, address)| address)
}
