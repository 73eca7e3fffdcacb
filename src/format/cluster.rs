//! What the metadata of a cluster has beyond that of a single node.

use serde::{Deserialize, Serialize};

use super::validation::Validate;
use crate::base::ids::{Epoch, LogId, NodeId, ReplicaId};
use crate::base::leadership::MAX_REPLICAS;
use crate::base::position::Offset;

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
}

impl Node {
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
    /// The first is the preferred leader.
    pub replicas: Vec<ReplicaId>,
    /// Counts the changes. The replicas of version 0 found the log's Raft group.
    pub version: u32,
    /// Modulo a node's number of shards, the shard that has the log. Nodes of one size then have it on the
    /// shards that are linked to each other.
    pub core: u16,
}

impl Assignment {
    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas.iter().copied().find(|it| it.node == node)
    }
}

impl Validate for Assignment {
    fn is_valid(&self) -> bool {
        (1..=MAX_REPLICAS).contains(&self.replicas.len())
            && self.replicas.iter().all(|&it| it.is_valid() && self.replica_on(it.node) == Some(it))
    }
}

impl Validate for Membership {
    fn is_valid(&self) -> bool {
        self.applied.is_valid()
            && (1..=self.nodes.len()).contains(&self.node.0.into())
            && self.nodes.iter().zip(1_usize..).all(|(node, id)| usize::from(node.id.0) == id)
    }
}
