//! Reading from a follower in the consumer's rack (KIP-392).

use crate::base::ids::NodeId;
use crate::meta::{Catalog, Topic};

/// Where a consumer that names its rack should read a partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadPlace {
    Leader,
    /// This node is in its rack, so it serves as a follower too.
    Here,
    /// If this node leads, it sends the consumer on.
    Follower(NodeId),
}

impl ReadPlace {
    #[inline]
    pub fn of(rack: &str, topic: &Topic, partition: u32, catalog: &Catalog) -> Self {
        let Some(cluster) = catalog.cluster.as_ref().filter(|_| !rack.is_empty()) else {
            return Self::Leader;
        };
        let is_in_rack = |node| {
            let registration = cluster.find(node).and_then(|it| it.registration.as_ref());
            registration.is_some_and(|it| it.rack.as_deref() == Some(rack))
        };
        if is_in_rack(cluster.node) {
            return Self::Here;
        }
        let in_sync = catalog.leader(topic, partition).in_sync;
        (topic.replicas(partition).into_iter().enumerate())
            .find(|&(at, node)| in_sync >> at & 1 == 1 && cluster.is_up(node) && is_in_rack(node))
            .map_or(Self::Leader, |(_, node)| Self::Follower(node))
    }
}
