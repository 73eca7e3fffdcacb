//! What one node says of its cluster, from its replies to DescribeCluster, Metadata and keelmq's own request.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
};
use serde::Serialize;

use crate::client::{ClientError, Connection, Security};
use crate::format::cluster::Duty;
use crate::meta::Overview;

/// The first version of DescribeCluster that can list the nodes that are down.
const LISTS_FENCED: i16 = 2;

#[derive(Serialize)]
pub struct View {
    pub cluster: String,
    pub seen_by: String,
    /// `None` without a quorum.
    pub metadata_leader: Option<i32>,
    /// These two, and the last three of a node, are `None` unless a member of a keelmq cluster tells them.
    pub feature_level: Option<u32>,
    pub moving_log_count: Option<usize>,
    pub nodes: Vec<Node>,
    pub partition_count: usize,
    pub leaderless_count: usize,
    /// Those that have a leader, and a replica that is not in sync.
    pub under_replicated_count: usize,
    /// The leaderless partitions, and then the under-replicated ones.
    pub ailing_partitions: Vec<Partition>,
}

#[derive(Default, Serialize)]
pub struct Node {
    pub id: i32,
    /// `None` for a node that is known only as a replica.
    pub address: Option<String>,
    pub rack: Option<String>,
    pub is_up: bool,
    /// These two count partitions.
    pub leads: usize,
    pub holds: usize,
    pub duty: Option<Duty>,
    pub is_short_of_space: Option<bool>,
    pub may_stop: Option<bool>,
}

#[derive(Serialize)]
pub struct Partition {
    pub topic: String,
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl View {
    pub fn fetch(
        address: &str,
        security: &Security,
        timeout: Duration,
    ) -> Result<Self, ClientError> {
        let mut connection = Connection::connect(address, security, timeout)?;
        let lists_fenced = connection.version::<DescribeClusterRequest>()? >= LISTS_FENCED;
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(lists_fenced);
        let cluster = connection.call(&request)?;
        let subject = || format!("the cluster at {address}");
        ClientError::check(cluster.error_code, cluster.error_message.as_ref(), subject)?;
        let metadata = connection.call(&MetadataRequest::default().with_topics(None))?;
        let mut view = Self::new(address, &cluster, &metadata);
        if let Some((_, Ok((overview, _)))) = connection.nodes(&Default::default())? {
            view.add(overview);
        }
        Ok(view)
    }

    fn add(&mut self, overview: Overview) {
        (self.feature_level, self.moving_log_count) =
            (Some(overview.feature_level), Some(overview.moving));
        for (id, it) in overview.nodes {
            let id = i32::from(id.0);
            // One that has joined and never started is no broker.
            let at = self.nodes.binary_search_by_key(&id, |it| it.id).unwrap_or_else(|at| {
                self.nodes.insert(at, Node { id, ..Node::default() });
                at
            });
            let node = &mut self.nodes[at];
            (node.duty, node.is_short_of_space, node.may_stop) =
                (Some(it.duty), Some(it.is_short_of_space), Some(it.may_stop));
        }
    }

    fn new(address: &str, cluster: &DescribeClusterResponse, metadata: &MetadataResponse) -> Self {
        let listed = cluster.brokers.iter().map(|it| (it.broker_id.0, Node::from(it)));
        let mut nodes = BTreeMap::from_iter(listed);
        let ids = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
        let (mut partition_count, mut ailing) = (0, Vec::new());
        for topic in &metadata.topics {
            partition_count += topic.partitions.len();
            for it in &topic.partitions {
                for &BrokerId(id) in &it.replica_nodes {
                    nodes.entry(id).or_insert_with(|| Node { id, ..Node::default() }).holds += 1;
                }
                let leader = nodes.get_mut(&it.leader_id.0).filter(|node| node.is_up);
                let leader = leader.map(|node| {
                    node.leads += 1;
                    node.id
                });
                if leader.is_none() || it.isr_nodes.len() < it.replica_nodes.len() {
                    ailing.push(Partition {
                        topic: topic.name.as_ref().map(|it| it.to_string()).unwrap_or_default(),
                        partition: it.partition_index,
                        leader,
                        replicas: ids(&it.replica_nodes),
                        in_sync: ids(&it.isr_nodes),
                    });
                }
            }
        }
        ailing.sort_by(|a, b| a.rank().cmp(&b.rank()));
        let leaderless_count = ailing.partition_point(|it| it.leader.is_none());
        Self {
            cluster: cluster.cluster_id.to_string(),
            seen_by: address.into(),
            metadata_leader: Some(cluster.controller_id.0).filter(|&id| id >= 0),
            feature_level: None,
            moving_log_count: None,
            nodes: nodes.into_values().collect(),
            partition_count,
            leaderless_count,
            under_replicated_count: ailing.len() - leaderless_count,
            ailing_partitions: ailing,
        }
    }
}

impl Partition {
    fn rank(&self) -> (bool, &str, i32) {
        (self.leader.is_some(), &self.topic, self.partition)
    }
}

impl From<&DescribeClusterBroker> for Node {
    fn from(broker: &DescribeClusterBroker) -> Self {
        let (host, port) = (broker.host.trim_matches(['[', ']']), broker.port);
        let address =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        Self {
            id: broker.broker_id.0,
            address: Some(address),
            rack: broker.rack.as_ref().map(|rack| rack.to_string()),
            is_up: !broker.is_fenced,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::TopicName;
    use kafka_protocol::messages::metadata_response::{
        MetadataResponsePartition, MetadataResponseTopic,
    };

    use super::*;

    #[test]
    fn a_partition_whose_leader_is_down_has_none_and_is_listed_first() {
        let broker = |id: i32| {
            DescribeClusterBroker::default().with_broker_id(id.into()).with_is_fenced(id == 2)
        };
        let partition = |index, leader: i32, in_sync: usize| {
            let replicas = Vec::from([1, 2, 3].map(BrokerId));
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(leader.into())
                .with_isr_nodes(replicas[..in_sync].into())
                .with_replica_nodes(replicas)
        };
        let partitions =
            vec![partition(0, 1, 3), partition(1, 1, 2), partition(2, 2, 3), partition(3, -1, 0)];
        let topic = MetadataResponseTopic::default()
            .with_name(Some(TopicName("t".into())))
            .with_partitions(partitions);
        let view = View::new(
            "a:1",
            &DescribeClusterResponse::default().with_brokers(vec![broker(2), broker(1)]),
            &MetadataResponse::default().with_topics(vec![topic]),
        );
        let nodes = view.nodes.iter().map(|it| (it.id, it.is_up, it.leads, it.holds));
        assert_eq!(Vec::from_iter(nodes), [(1, true, 2, 4), (2, false, 0, 4), (3, false, 0, 4)]);
        assert_eq!(Vec::from_iter(view.ailing_partitions.iter().map(|it| it.partition)), [2, 3, 1]);
        assert_eq!((view.leaderless_count, view.under_replicated_count), (2, 1));
        assert_eq!(view.metadata_leader, None);
    }
}
