//! The topics, the users and the ACLs as one shard knows them.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cluster::ClusterView;
use super::settings::broker::BrokerSettings;
use super::share_groups::{ShareGroup, ShareGroups};
use super::topic::Topic;
use crate::auth::{Access, Delta};
use crate::base::ids::{LeaderEpoch, LogId, NodeId, Route, TopicId};
use crate::base::leadership::Leader;
use crate::format::checksum::crc32c;
use crate::format::cluster::{Assignment, Node};
use crate::format::manifest::leader_epoch_after;
use crate::format::metadata::Change;
use crate::quota::Registry;

/// A topic's entries in one shard's catalog, apart from its name.
const ENTRY_BYTES: usize = 144;

/// The broker's own topics, in which coordinators keep their state. Clients do not see them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Internal {
    Groups,
    Transactions,
}

impl Internal {
    /// No client can give a topic such a name.
    pub const NAMES: [&str; 2] = ["#groups", "#transactions"];

    pub fn topic_name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Clone, Debug)]
pub enum Update {
    Add(Arc<Topic>),
    Alter {
        before: Arc<Topic>,
        after: Arc<Topic>,
    },
    Remove(Arc<Topic>),
    Access(Delta),
    ShareGroup {
        before: Arc<ShareGroup>,
        after: Arc<ShareGroup>,
    },
    /// An [`Update::Alter`] follows for each topic whose defaults it changes.
    BrokerSettings {
        before: Arc<BrokerSettings>,
        after: Arc<BrokerSettings>,
    },
    /// Only the undoing of a new node has none `after`.
    Node {
        before: Option<Arc<Node>>,
        after: Option<Arc<Node>>,
    },
}

impl Update {
    pub fn altered(&self) -> Option<&Arc<Topic>> {
        if let Self::Alter { after, .. } = self { Some(after) } else { None }
    }

    /// The topic as it was, and as it is.
    pub fn sides(&self) -> (Option<&Arc<Topic>>, Option<&Arc<Topic>>) {
        match self {
            Self::Add(topic) => (None, Some(topic)),
            Self::Alter { before, after } => (Some(before), Some(after)),
            Self::Remove(topic) => (Some(topic), None),
            _ => (None, None),
        }
    }

    pub(super) fn inverse(&self) -> Self {
        match self.clone() {
            Self::Add(topic) => Self::Remove(topic),
            Self::Alter { before, after } => Self::Alter { before: after, after: before },
            Self::Remove(topic) => Self::Add(topic),
            Self::Access(delta) => Self::Access(delta.inverse()),
            Self::ShareGroup { before, after } => Self::ShareGroup { before: after, after: before },
            Self::BrokerSettings { before, after } => {
                Self::BrokerSettings { before: after, after: before }
            }
            Self::Node { before, after } => Self::Node { before: after, after: before },
        }
    }

    /// `None` if it follows from a change of the defaults.
    pub fn stored(&self) -> Option<Change> {
        Some(match self {
            Self::Alter { before, after }
                if before.settings != after.settings && before.stored == after.stored =>
            {
                return None;
            }
            Self::BrokerSettings { after, .. } => Change::BrokerSettings(after.dynamic().clone()),
            Self::Add(topic) => Change::Create(topic.stored.clone()),
            Self::Alter { before, after } if after.is_reassigned(before) => {
                let both = (0..).zip(&after.stored.assignments).zip(&before.stored.assignments);
                let changed = both
                    .filter(|((_, new), old)| new != old)
                    .map(|((group, it), _)| (group, it.clone()));
                Change::Assign(after.stored.id, changed.collect())
            }
            Self::Alter { after, .. } => Change::Alter(after.stored.clone()),
            Self::Remove(topic) => Change::Delete(topic.stored.id),
            Self::Access(delta) => Change::Access(delta.stored()),
            Self::ShareGroup { after, .. } => Change::ShareGroup(after.stored.clone()),
            Self::Node { after, .. } => {
                Change::Node(Node::clone(after.as_ref().expect("an undoing is not stored")))
            }
        })
    }
}

/// Sorts topics by their names, without a copy of each name.
#[derive(Clone)]
struct ByName(Arc<Topic>);

impl Borrow<str> for ByName {
    fn borrow(&self) -> &str {
        &self.0.stored.name
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.stored.name.cmp(&other.0.stored.name)
    }
}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByName {}

#[derive(Clone, Default)]
pub struct Catalog {
    sorted: BTreeSet<ByName>,
    by_name: FxHashMap<String, Arc<Topic>>,
    by_id: FxHashMap<TopicId, Arc<Topic>>,
    containers: BTreeMap<String, Arc<Topic>>,
    internal: [Option<Arc<Topic>>; Internal::NAMES.len()],
    pub access: Access,
    pub share_groups: ShareGroups,
    pub broker_settings: Arc<BrokerSettings>,
    pub registry: Arc<Registry>,
    /// `None` on a single node.
    pub cluster: Option<ClusterView>,
    pub shards: usize,
    /// Counts the updates of topics, and of their defaults.
    pub version: u64,
    /// Counts the topics that have been deleted.
    pub deletions: u64,
    /// The memory of the topics, which all shards share, and of this catalog's entries for them.
    shared_bytes: usize,
    own_bytes: usize,
}

impl Catalog {
    pub(super) fn new(shards: usize) -> Self {
        Self { registry: Registry::new(shards).into(), shards, ..Self::default() }
    }

    /// What it costs each of so many shards. The metadata's writer has one more catalog.
    #[inline]
    pub fn memory_bytes(&self, shards: usize) -> usize {
        let own_bytes = self.own_bytes + self.access.own_bytes();
        own_bytes
            + (own_bytes
                + self.shared_bytes
                + self.access.shared_bytes()
                + self.share_groups.memory_bytes())
                / shards
    }

    #[inline]
    pub fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn with_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// Grows with each change of the topics, users, ACLs, quotas or share groups.
    pub fn stored_version(&self) -> u64 {
        self.version + self.access.version + self.share_groups.version
    }

    /// In a cluster, a log's topic and its number there.
    pub fn find_log(&self, log: LogId) -> Option<(&Arc<Topic>, usize)> {
        let topic = self.stored_with_id(self.cluster.as_ref()?.logs.get(&log)?.0)?;
        Some((topic, topic.stored.logs.iter().position(|&it| it == log)?))
    }

    /// Like [`Self::with_id`], and the broker's own topics count too.
    pub(super) fn stored_with_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.with_id(id).or_else(|| self.internal.iter().flatten().find(|it| it.stored.id == id))
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.sorted.iter().map(|topic| &topic.0)
    }

    pub fn topics_after(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.sorted.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|topic| &topic.0)
    }

    /// By their topics' names.
    pub fn containers(&self) -> &BTreeMap<String, Arc<Topic>> {
        &self.containers
    }

    /// The clients' topics, the broker's own, and the store's.
    pub fn stored_topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics().chain(self.internal.iter().flatten()).chain(self.containers.values())
    }

    /// Who leads a partition that exists. A leader that this node cannot reach counts as none, since clients
    /// ask again soon only when they are told of none.
    pub fn leader(&self, topic: &Topic, partition: u32) -> Leader {
        self.leader_of_group(topic, topic.stored.groups[partition as usize].into())
    }

    pub fn leader_of_group(&self, topic: &Topic, group: usize) -> Leader {
        match (&self.cluster, topic.leaders.get(group)) {
            (Some(cluster), Some(leadership)) => {
                let leader = leadership.get();
                Leader { node: leader.node.filter(|&it| cluster.is_up(it)), ..leader }
            }
            _ => Leader {
                epoch: LeaderEpoch(leader_epoch_after(topic.stored.losses) as u32),
                node: Some(NodeId::FIRST),
                in_sync: 1,
            },
        }
    }

    /// Each log of a cluster, with its leader as this node knows it.
    pub fn assignments(&self) -> impl Iterator<Item = (&Assignment, Leader)> {
        self.stored_topics().flat_map(move |topic| {
            let all = topic.stored.assignments.iter().enumerate();
            all.map(move |(group, it)| (it, self.leader_of_group(topic, group)))
        })
    }

    /// Whether its users and ACLs may have been revoked while this node was down.
    pub fn has_stale_access(&self) -> bool {
        self.cluster.as_ref().is_some_and(|it| !it.has_caught_up)
            && !(self.access.users().is_empty() && self.access.acls().is_empty())
    }

    pub fn own_node(&self) -> NodeId {
        self.cluster.as_ref().map_or(NodeId::FIRST, |it| it.node)
    }

    /// Those on this node. There are none until the first client asks.
    pub fn coordinators(&self, of: Internal) -> impl Iterator<Item = Route> {
        self.coordinators_with_epochs(of).map(|(route, _)| route)
    }

    /// Those of the whole cluster, each with its node if it has one now.
    pub fn all_coordinators(&self, of: Internal) -> impl Iterator<Item = (Route, Option<NodeId>)> {
        self.internal[of as usize].iter().flat_map(move |topic| {
            let routes = (0..).map_while(|partition| topic.route(partition));
            routes.map(move |route| (route, self.leader(topic, route.partition).node))
        })
    }

    /// Each with the leader epoch in which it is here.
    pub fn coordinators_with_epochs(
        &self,
        of: Internal,
    ) -> impl Iterator<Item = (Route, LeaderEpoch)> {
        self.internal[of as usize].iter().flat_map(move |topic| {
            (0..).map_while(|partition| topic.route(partition)).filter_map(move |route| {
                let leader = self.leader(topic, route.partition);
                (leader.node == Some(self.own_node())).then_some((route, leader.epoch))
            })
        })
    }

    /// It changes whenever [`Self::coordinators_with_epochs`] does, and is much cheaper.
    #[inline]
    pub fn coordinators_version(&self, of: Internal) -> u64 {
        let leaders =
            self.internal[of as usize].iter().flat_map(|it| &it.leaders).map(|it| it.get());
        leaders.map(|it| 2 * u64::from(it.epoch.0) + u64::from(it.node.is_none())).sum()
    }

    /// The node of the coordinator for a name, if there is one now.
    pub fn coordinator_node(&self, of: Internal, name: &str) -> Option<NodeId> {
        self.leader(self.internal[of as usize].as_ref()?, self.coordinator_of(of, name)?.partition)
            .node
    }

    pub fn has_coordinators(&self, of: Internal) -> bool {
        self.internal[of as usize].is_some()
    }

    pub fn coordinator_of(&self, of: Internal, name: &str) -> Option<Route> {
        let topic = self.internal[of as usize].as_ref()?;
        topic.route((crc32c(name.as_bytes()) as usize % topic.partition_count()) as i32)
    }

    pub fn apply(&mut self, update: &Update) {
        match (update, &mut self.cluster) {
            (Update::Access(delta), _) => return self.access.apply(delta),
            (Update::ShareGroup { after, .. }, _) => return self.share_groups.set(after),
            (Update::BrokerSettings { after, .. }, _) => {
                (self.broker_settings, self.version) = (Arc::clone(after), self.version + 1);
                return;
            }
            (Update::Node { before, after }, Some(ClusterView { nodes, .. })) => {
                let at = before.as_ref().map_or(nodes.len()..nodes.len(), |it| {
                    usize::from(it.id.0) - 1..it.id.0.into()
                });
                return nodes.splice(at, after.clone()).for_each(drop);
            }
            (_, Some(ClusterView { logs, .. })) => {
                let (before, after) = update.sides();
                before.iter().flat_map(|it| &it.stored.logs).for_each(|log| _ = logs.remove(log));
                for topic in after.iter() {
                    let places = topic.addresses().zip(&topic.leaders);
                    logs.extend(places.map(|(at, leader)| {
                        (at.log, (topic.stored.id, at.shard, Arc::clone(leader)))
                    }));
                }
            }
            (_, None) => {}
        }
        self.version += 1;
        let (before, after) = update.sides();
        self.deletions += u64::from(after.is_none());
        for (topic, sign) in [(before, -1), (after, 1)] {
            let Some(topic) = topic else { continue };
            let add = |sum: usize, bytes: usize| sum.wrapping_add_signed(sign * bytes as isize);
            self.shared_bytes = add(self.shared_bytes, topic.memory_bytes());
            self.own_bytes = add(
                self.own_bytes,
                ENTRY_BYTES + topic.stored.name.len() + topic.leaders.len() * ENTRY_BYTES / 2,
            );
        }
        let name = before.or(after).map(|topic| topic.stored.name.as_str());
        if let Some(number) = Internal::NAMES.iter().position(|&it| Some(it) == name) {
            self.internal[number] = after.cloned();
        } else if let Some(topic) = after {
            if topic.is_container() {
                self.containers.insert(topic.stored.name.clone(), Arc::clone(topic));
            } else {
                self.sorted.replace(ByName(Arc::clone(topic)));
                self.by_name.insert(topic.stored.name.clone(), Arc::clone(topic));
            }
            self.by_id.insert(topic.stored.id, Arc::clone(topic));
        } else if let Some(topic) = before {
            self.by_name.remove(topic.stored.name.as_str());
            self.sorted.remove(topic.stored.name.as_str());
            self.containers.remove(&topic.stored.name);
            self.by_id.remove(&topic.stored.id);
        }
    }
}
