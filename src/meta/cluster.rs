//! The cluster as one shard knows it: its nodes, which of them are up, and where each log is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use rustc_hash::FxHashMap;

use super::settings::Settings;
use crate::base::ids::{Epoch, LogId, NodeId, ReplicaId, ShardId, TopicId};
use crate::base::leadership::{Leader, Leadership};
use crate::base::limits::MAX_REQUEST_BYTES;
use crate::format::batch::Rule;
use crate::format::cluster::{Assignment, FEATURE_LEVEL, Node, Registration};
use crate::storage::{LogSpec, ReplicaSpec};

/// What the metadata group's log is called in messages. No client can give a topic such a name.
const LOG_NAME: &str = "#metadata";
/// Its records go only when its leader trims them, and their space with their segment.
const LOG_SETTINGS: [(&str, &str); 2] =
    [("retention.ms", "-1"), ("segment.bytes", if cfg!(test) { "16384" } else { "1048576" })];

#[derive(Clone)]
pub struct ClusterView {
    /// This one.
    pub node: NodeId,
    /// That of the metadata group.
    pub log: LogId,
    /// The founder's epoch when it became that.
    pub founded: Epoch,
    /// In the order of their ids, from 1. Those that have been replaced stay.
    pub(super) nodes: Vec<Arc<Node>>,
    /// The others that take clients, as far as this shard can tell.
    pub up: BTreeSet<NodeId>,
    /// The cluster has registered this start, so the catalog has had all changes from before it.
    pub has_caught_up: bool,
    /// Since this start, each of its replicas has been in sync. So another node may be stopped.
    pub has_replicas_in_sync: bool,
    /// Those that have been down for so long that clients are no longer told of them.
    pub gone: BTreeSet<NodeId>,
    /// How many producer ids this process has given out.
    pub producer_ids: Arc<AtomicI64>,
    leadership: Arc<Leadership>,
    pub(super) logs: FxHashMap<LogId, (TopicId, ShardId, Arc<Leadership>)>,
}

impl ClusterView {
    pub(super) fn new(node: NodeId, log: LogId, founded: Epoch, nodes: Vec<Node>) -> Self {
        let (nodes, (up, leadership, logs)) =
            (nodes.into_iter().map(Arc::new).collect(), Default::default());
        Self {
            node,
            log,
            founded,
            nodes,
            up,
            gone: BTreeSet::new(),
            has_caught_up: false,
            has_replicas_in_sync: false,
            producer_ids: Arc::default(),
            leadership,
            logs,
        }
    }

    pub fn find(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.get(usize::from(id.0).checked_sub(1)?)
    }

    pub fn own(&self) -> &Node {
        self.find(self.node).expect("a member's metadata has its own node")
    }

    /// The nodes that have been neither replaced nor removed.
    pub fn members(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|it| it.is_member()).map(|it| &**it)
    }

    /// The members that have started at least once. Only these are given replicas.
    pub fn brokers(&self) -> impl Iterator<Item = (NodeId, &Registration)> {
        self.members().filter_map(|it| Some((it.id, it.registration.as_ref()?)))
    }

    /// The brokers that are not to lose their replicas for good.
    pub fn staying(&self) -> impl Iterator<Item = &Node> {
        self.members().filter(|it| it.registration.is_some() && it.duty.stays())
    }

    /// Those that have joined in the place of another node, and have yet to register.
    pub fn awaited_successors(&self) -> impl Iterator<Item = &Node> {
        let is_successor = |id| self.nodes.iter().any(|it| it.successor == Some(id));
        self.members()
            .filter(move |it| it.registration.is_none() && it.duty.stays() && is_successor(it.id))
    }

    /// The node itself, or the last that has joined in its place.
    pub fn last_successor(&self, node: NodeId) -> Option<&Node> {
        std::iter::successors(self.find(node), |it| self.find(it.successor?)).last().map(|it| &**it)
    }

    pub fn feature_level(&self) -> u32 {
        self.brokers().map(|it| it.1.feature_level).min().unwrap_or(FEATURE_LEVEL)
    }

    /// Producers with lower ids are from before the last recovery, which has ended their transactions.
    pub fn first_unfenced_id(&self) -> i64 {
        self.own().recovery.first_producer_id()
    }

    /// The last block of producer ids that any node has registered with.
    pub fn last_id_block(&self) -> Option<Epoch> {
        self.nodes.iter().filter_map(|it| Some(it.registration.as_ref()?.id_block)).max()
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        node == self.node || self.up.contains(&node)
    }

    /// The shard that has a log, or would have it if this node had a replica.
    #[inline]
    pub fn locate(&self, log: LogId) -> Option<(ShardId, &Leadership)> {
        match self.logs.get(&log) {
            Some((_, shard, leadership)) => Some((*shard, leadership)),
            None => (log == self.log).then_some((ShardId(0), &self.leadership)),
        }
    }

    /// Whether this node is in touch with the metadata's leader. If not, what it knows may be out of date.
    pub fn has_quorum(&self) -> bool {
        self.metadata_leader().node.is_some_and(|it| self.is_up(it))
    }

    pub fn metadata_leader(&self) -> Leader {
        self.leadership.get()
    }

    /// The metadata group has every member. The first three or five vote, since an even number tolerates no
    /// more failures than one less. Two both vote, so that neither alone has what is committed.
    pub fn log_spec(&self) -> LogSpec {
        let replica = |node| ReplicaId { node, incarnation: 0 };
        // One that is away, or has joined and never started, must not keep a vote from the others.
        let mut members = Vec::from_iter(self.members());
        members.sort_by_key(|it| (it.duty, it.registration.is_none()));
        let count = members.iter().filter(|it| it.duty.stays()).count();
        let (voters, learners) = members.split_at(if count == 4 { 3 } else { count.clamp(1, 5) });
        let changes = |it: &Arc<Node>| 1 + u32::from(it.registration.is_some()) + it.duty_changes;
        let version = self.nodes.iter().map(changes).sum::<u32>() - 1;
        let mut given =
            BTreeMap::from(LOG_SETTINGS.map(|(name, value)| (name.into(), value.into())));
        let settings = Settings::parse(&mut given).expect("the settings are valid");
        let replica = ReplicaSpec {
            id: replica(self.node),
            assignment: Assignment {
                version,
                ..Assignment::founding(voters.iter().map(|it| it.id), 0)
            },
            learners: learners.iter().map(|it| replica(it.id)).collect(),
            min_in_sync: 1,
            is_metadata: true,
            leadership: Arc::clone(&self.leadership),
        };
        LogSpec {
            id: self.log,
            topic: LOG_NAME.into(),
            partitions: vec![0],
            losses: 0,
            segment_bytes: settings.segment_bytes(1),
            max_batch_bytes: MAX_REQUEST_BYTES,
            stamps_append_time: false,
            flush_within: None,
            lifecycle: settings.lifecycle(),
            index: Rule::default(),
            replica: Some(replica.into()),
        }
    }
}
