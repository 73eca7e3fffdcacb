//! What clients are told of where a partition is: in metadata, and with a refusal that sends them elsewhere.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::BrokerId;

use super::error::Refusal;
use super::identity::Endpoint;
use super::wire::{LeaderHint, NodeEndpoint, TopicRef};
use crate::base::ids::{LeaderEpoch, NodeId, TopicId};
use crate::base::leadership::Leader;
use crate::format::manifest::leader_epoch_after;
use crate::mail::Client;
use crate::meta::{ClusterView, Internal, Topic};
use crate::net::{Context, ProtocolError};

/// A topic with its leaders as they were at one moment, so that a reply is as long as it was measured.
pub struct LedTopic {
    pub topic: Arc<Topic>,
    /// For each log, with a bit for each replica that is down. Empty on a single node.
    logs: Vec<(Leader, u16)>,
}

pub struct PartitionState {
    pub error_code: i16,
    pub leader: BrokerId,
    pub leader_epoch: i32,
    pub replicas: Vec<BrokerId>,
    pub in_sync: Vec<BrokerId>,
    pub offline: Vec<BrokerId>,
}

impl LedTopic {
    pub fn new(topic: &Arc<Topic>, context: &Context) -> Self {
        let logs = context.catalog.cluster.iter().flat_map(|cluster| {
            topic.stored.assignments.iter().enumerate().map(|(group, assignment)| {
                let down = assignment
                    .replicas
                    .iter()
                    .rev()
                    .fold(0, |bits, it| bits << 1 | u16::from(!cluster.is_up(it.node)));
                let leader = context.catalog.leader_of_group(topic, group);
                // A new log's first replica is about to be elected. Some clients fail on any partition without a leader.
                let is_new = leader.epoch == LeaderEpoch(0)
                    && assignment.version == 0
                    && down == 0
                    && cluster.has_caught_up;
                (
                    Leader {
                        node: leader.node.or(is_new.then_some(assignment.replicas[0].node)),
                        ..leader
                    },
                    down,
                )
            })
        });
        Self { topic: Arc::clone(topic), logs: logs.collect() }
    }

    pub fn partition(&self, index: usize) -> PartitionState {
        let stored = &self.topic.stored;
        let alone = Leader {
            epoch: LeaderEpoch(leader_epoch_after(stored.losses) as u32),
            node: Some(NodeId::FIRST),
            in_sync: 1,
        };
        let (leader, down) =
            self.logs.get(usize::from(stored.groups[index])).copied().unwrap_or((alone, 0));
        let (nodes, id) =
            (self.topic.replicas(index as u32), |node: NodeId| BrokerId(node.0.into()));
        let pick = |picks: &dyn Fn(u16, NodeId) -> bool| {
            (0..)
                .zip(&nodes)
                .filter(|&(at, &node)| picks(1 << at, node))
                .map(|(_, &node)| id(node))
                .collect()
        };
        PartitionState {
            error_code: leader.node.map_or(Code::LeaderNotAvailable.code(), |_| 0),
            leader: leader.node.map_or(BrokerId(-1), id),
            leader_epoch: if leader.epoch.0 == 0 && !self.logs.is_empty() {
                -1
            } else {
                leader.epoch.0 as i32
            },
            replicas: pick(&|_, _| true),
            // A follower hears of a new leader before that has said who is in sync.
            in_sync: pick(&|bit, node| leader.in_sync & bit != 0 || leader.node == Some(node)),
            offline: pick(&|bit, _| down & bit != 0),
        }
    }
}

/// The leaders that one reply sends its client to (KIP-951).
#[derive(Default)]
pub struct Hints(Vec<NodeEndpoint>);

impl Hints {
    #[inline]
    pub fn for_error(
        &mut self,
        code: i16,
        topic: TopicRef,
        index: i32,
        context: &Context,
    ) -> Option<LeaderHint> {
        let is_misdirected =
            code == Code::NotLeaderOrFollower.code() || code == Code::FencedLeaderEpoch.code();
        if is_misdirected { self.find(topic, index, context) } else { None }
    }

    pub fn endpoints(&self) -> &[NodeEndpoint] {
        &self.0
    }

    #[cold]
    fn find(&mut self, topic: TopicRef, index: i32, context: &Context) -> Option<LeaderHint> {
        let topic = match topic {
            TopicRef::Name(name) => context.catalog.named(name)?,
            TopicRef::Id(id) => context.catalog.with_id(TopicId(id))?,
        };
        let leader = context.catalog.leader(topic, topic.route(index)?.partition);
        let Endpoint { id, host, port, rack, .. } = Endpoint::of(leader.node?, context)?;
        if self.0.iter().all(|it| it.id != id) {
            self.0.push(NodeEndpoint {
                id,
                host: host.to_string(),
                port,
                rack: rack.map(|it| it.to_string()),
            });
        }
        Some(LeaderHint { id, epoch: leader.epoch.0 as i32 })
    }
}

/// A client may ask this node in vain for so long, before it is sent away.
const PATIENCE: Duration = Duration::from_millis(400);

/// For a request that will be told of no leader or coordinator. A stock client asks the node that it is connected to
/// again and again, although another may know better. So a connection that does nothing else is closed.
pub fn send_away_in_time(context: &Context) -> Result<(), ProtocolError> {
    let (Client { seeks_leader, traffic, .. }, now) = (context.client, context.now.moment);
    let since =
        seeks_leader.get().filter(|&(_, last)| traffic.requests <= last + 1).map_or(now, |it| it.0);
    seeks_leader.set(Some((since, traffic.requests)));
    let is_cut_off =
        |it: &ClusterView| !it.has_quorum() || it.brokers().any(|(node, _)| !it.is_up(node));
    if now - since >= PATIENCE && context.catalog.cluster.as_ref().is_some_and(is_cut_off) {
        return Err(
            "it asks for a leader that this node cannot reach, and had better ask another node"
                .into(),
        );
    }
    Ok(())
}

/// Whether some partition of the topic has no leader, as far as this node knows.
pub fn lacks_leader(topic: &Topic, context: &Context) -> bool {
    (0..topic.stored.logs.len())
        .any(|group| context.catalog.leader_of_group(topic, group).node.is_none())
}

/// Refuses a request for a group or a transactional id whose coordinator is known to be on another node. Some clients
/// look for it again only after this error.
#[inline]
pub fn require_coordinator(of: Internal, name: &str, context: &Context) -> Result<(), Refusal> {
    let is_elsewhere = |it: &ClusterView| {
        context.catalog.coordinator_node(of, name).is_some_and(|node| node != it.node)
    };
    match context.catalog.cluster.as_ref().is_some_and(is_elsewhere) {
        true => Err(Refusal::new(Code::NotCoordinator, "another node is the coordinator")),
        false => Ok(()),
    }
}
