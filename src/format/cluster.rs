//! What the metadata of a cluster has beyond that of a single node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::validation::Validate;
use crate::base::ids::{Epoch, LogId, NodeId, ReplicaId};
use crate::base::leadership::MAX_REPLICAS;
use crate::base::position::Offset;

/// A release that adds a kind of entry, record or packet raises this, and makes none of that kind while the
/// cluster's level is lower. The cluster's level is the lowest of its members', and never falls.
pub const FEATURE_LEVEL: u32 = 1;

/// Makes a data directory a member of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// This directory's.
    pub node: NodeId,
    /// This directory's starts, from the last one that it knows the cluster to have registered.
    pub starts: Vec<Start>,
    /// Its logs are still those of a single node. The next start gives each its Raft state.
    pub is_founding: bool,
    /// That of the metadata group.
    pub log: LogId,
    /// The founder's epoch when it became that. Every node counts its own from there.
    pub founded: Epoch,
    /// The metadata has the records of that log that lie before this offset.
    pub applied: Offset,
    /// In the order of their ids, which have no gaps.
    pub nodes: Vec<Node>,
}

/// One start of a data directory. Two copies of a directory count their epochs alike, but differ in the tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub epoch: Epoch,
    pub token: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub address: HostPort,
    /// `None` until it has first started.
    pub registration: Option<Registration>,
    /// The node that has joined from its address. It is then no member any more.
    pub successor: Option<NodeId>,
    pub duty: Duty,
    /// It gets no further replica while another node can take that.
    pub is_short_of_space: bool,
    /// Counts the changes of its duty, each of which may change the metadata group.
    pub duty_changes: u32,
    /// The cluster's last [recovery](Recovery::id_block) while it was a member, or zero.
    pub recovery: Epoch,
    /// It has stored the effects of the metadata group's records before this offset, and will not read them again.
    pub applied: Offset,
}

/// Whether a node is to have replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Duty {
    Active,
    /// It has been down for so long that its replicas are rebuilt wherever there is room.
    Away,
    Draining,
    /// It drains, and is removed once it holds nothing.
    Removing,
    Removed,
}

impl Duty {
    /// Whether the cluster counts on the node, now or once it is back.
    pub fn stays(self) -> bool {
        self <= Self::Away
    }
}

/// A host and a port.
pub type HostPort = (String, u16);

/// What a node tells the cluster at each start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub start: Start,
    pub rack: Option<String>,
    /// For clients, in the order of its listeners.
    pub listeners: Vec<HostPort>,
    /// The high bits of the producer ids that this start gives out. No other start has had them.
    pub id_block: Epoch,
    /// Its memory for topics and other state. No topic is made that the smallest node would have no room for.
    pub state_bytes: u64,
    /// The highest [feature level](FEATURE_LEVEL) that its program knows.
    pub feature_level: u32,
    /// The broker's settings that it was started with. They count once all members have the same.
    pub settings: BTreeMap<String, String>,
}

impl Node {
    pub fn new(id: NodeId, address: HostPort) -> Self {
        Self {
            id,
            address,
            registration: None,
            successor: None,
            duty: Duty::Active,
            is_short_of_space: false,
            duty_changes: 0,
            recovery: Epoch(0),
            applied: Offset(0),
        }
    }

    pub fn is_member(&self) -> bool {
        self.successor.is_none() && self.duty != Duty::Removed
    }

    /// Whether a directory that has had these `starts` may be the one that was last registered, and is not a
    /// copy of it from before that.
    pub fn accepts(&self, starts: &[Start]) -> bool {
        self.registration.as_ref().is_none_or(|Registration { start, .. }| {
            starts.contains(start) || starts.first().is_some_and(|first| first.epoch > start.epoch)
        })
    }
}

/// Where a log is to be. Its leader moves its members there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// All that have the log's files. The first is the preferred leader, and the last may be `leaving`.
    pub replicas: Vec<ReplicaId>,
    /// So many are no longer wanted. They keep their files until the log's group has let them go.
    pub leaving: u8,
    /// While replicas move from some nodes to others, the nodes that were wanted before.
    pub former: Vec<NodeId>,
    /// The log's voters are the wanted replicas, and all of them have caught up.
    pub is_settled: bool,
    /// A client has chosen the nodes, so it is not moved for the sake of balance.
    pub is_pinned: bool,
    /// Counts the changes. The replicas of version 0 found the log's Raft group.
    pub version: u32,
    /// Modulo a node's number of shards, the shard that has the log. Nodes of one size then have it on the
    /// shards that are linked to each other.
    pub core: u16,
    /// The last time that the log was left to one replica, since most of the others were lost.
    pub recovery: Option<Recovery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    /// Of the assignment that it has made.
    pub version: u32,
    /// Every producer id from before it lies in a lower block, and every later one in a higher.
    pub id_block: Epoch,
}

impl Assignment {
    /// For a new log.
    pub fn founding(nodes: impl IntoIterator<Item = NodeId>, core: u16) -> Self {
        let replicas = nodes.into_iter().map(|node| ReplicaId { node, incarnation: 0 }).collect();
        Self {
            replicas,
            leaving: 0,
            former: Vec::new(),
            is_settled: true,
            is_pinned: false,
            version: 0,
            core,
            recovery: None,
        }
    }

    #[inline]
    pub fn wanted(&self) -> &[ReplicaId] {
        &self.replicas[..self.replicas.len() - usize::from(self.leaving)]
    }

    pub fn wanted_nodes(&self) -> Vec<NodeId> {
        self.wanted().iter().map(|it| it.node).collect()
    }

    /// How many wanted replicas a leader's bits count as in sync.
    pub fn count_in_sync(&self, in_sync: u16) -> usize {
        (u32::from(in_sync) & ((1 << self.wanted().len()) - 1)).count_ones() as usize
    }

    /// Begins another version, which the log's leader has to carry out.
    pub fn unsettle(&mut self) {
        (self.version, self.is_settled) = (self.version + 1, false);
    }

    /// Has the replicas move to `nodes`. Another order of the same nodes moves nothing.
    pub fn move_to(&mut self, nodes: &[NodeId]) {
        let before = self.wanted_nodes();
        if before.len() != nodes.len() || !nodes.iter().all(|it| before.contains(it)) {
            self.unsettle();
            if self.former.is_empty() {
                self.former = before;
            }
        }
        let replica = |&node: &NodeId| {
            self.replica_on(node).unwrap_or(ReplicaId { node, incarnation: self.version })
        };
        let leaving = self.replicas.iter().copied().filter(|it| !nodes.contains(&it.node));
        self.replicas = nodes.iter().map(replica).chain(leaving).collect();
        self.leaving = (self.replicas.len() - nodes.len()) as u8;
    }

    /// Leaves the log to the replica on `node`, or to a new and empty one there unless it `continues`. The other
    /// `survivors` get new ids, and so keep their files only until they have a copy of that one.
    pub fn recover_on(
        &mut self,
        node: NodeId,
        continues: bool,
        survivors: impl Fn(NodeId) -> bool,
        id_block: Epoch,
    ) {
        self.unsettle();
        let new = |node| ReplicaId { node, incarnation: self.version };
        let first = self.replica_on(node).filter(|_| continues).unwrap_or(new(node));
        let others =
            self.replicas.iter().map(|it| it.node).filter(|&it| it != node && survivors(it));
        let (wanted, count) = (self.wanted().len(), self.replicas.len().min(MAX_REPLICAS));
        self.replicas = std::iter::once(first).chain(others.map(new)).take(count).collect();
        (self.leaving, self.former) =
            (self.replicas.len().saturating_sub(wanted) as u8, Vec::new());
        (self.is_pinned, self.recovery) =
            (false, Some(Recovery { version: self.version, id_block }));
    }

    /// The replica with which a recovery has started the log empty, if that is still the first.
    pub fn refounder(&self) -> Option<ReplicaId> {
        Some(self.replicas[0])
            .filter(|first| self.recovery.is_some_and(|it| it.version == first.incarnation))
    }

    /// Whether a replica that is new in this version starts the log's group, and is not given a copy.
    pub fn is_founded_by(&self, replica: ReplicaId) -> bool {
        self.version == 0
            || (self.version == replica.incarnation && self.refounder() == Some(replica))
    }

    pub fn settle(&mut self) {
        self.replicas.truncate(self.wanted().len());
        (self.leaving, self.former, self.is_settled) = (0, Vec::new(), true);
    }

    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas.iter().copied().find(|it| it.node == node)
    }
}

impl Validate for Assignment {
    fn is_valid(&self) -> bool {
        (usize::from(self.leaving) + 1..=MAX_REPLICAS).contains(&self.replicas.len())
            && self.former.len() <= MAX_REPLICAS
            && self.recovery.is_none_or(|it| it.id_block.is_valid())
            && self.replicas.iter().all(|&it| it.is_valid() && self.replica_on(it.node) == Some(it))
    }
}

impl Validate for Membership {
    fn is_valid(&self) -> bool {
        self.applied.is_valid()
            && (1..=self.nodes.len()).contains(&self.node.0.into())
            && self
                .nodes
                .iter()
                .zip(1_usize..)
                .all(|(node, id)| usize::from(node.id.0) == id && node.recovery.is_valid())
    }
}
