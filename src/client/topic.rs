//! A topic's name, its id and the leaders and replicas of its partitions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::ClientError;

/// A broker's number.
pub type NodeId = i32;

/// What the cluster last said about a topic.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    /// Nil on brokers older than Kafka 2.8.
    pub id: Uuid,
    pub is_internal: bool,
    /// Each partition's leader, or -1 while it has none. Never empty.
    pub leaders: Vec<NodeId>,
    /// Each partition's replicas.
    pub replicas: Vec<Replicas>,
}

/// The brokers that hold one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicas {
    pub assigned: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    /// Rises with every election. It is -1 on brokers older than Kafka 2.1.
    pub leader_epoch: i32,
}

impl Topic {
    pub(super) fn new(topic: MetadataResponseTopic) -> Result<Self, ClientError> {
        let name = topic.name.unwrap_or_default();
        let subject = || format!("topic {}", name.0);
        ClientError::check(topic.error_code, None, subject)?;
        let mut partitions = topic.partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        if partitions.is_empty() || (0..).zip(&partitions).any(|(i, p)| i != p.partition_index) {
            return Err(ClientError::Incomplete { subject: format!("part of {}", subject()) });
        }
        let leaders = partitions.iter().map(|partition| partition.leader_id.0).collect();
        let numbers = |nodes: &[BrokerId]| nodes.iter().map(|node| node.0).collect();
        let replicas = partitions.iter().map(|partition| Replicas {
            assigned: numbers(&partition.replica_nodes),
            in_sync: numbers(&partition.isr_nodes),
            leader_epoch: partition.leader_epoch,
        });
        let replicas = replicas.collect();
        Ok(Self { name, id: topic.topic_id, is_internal: topic.is_internal, leaders, replicas })
    }

    pub fn partitions(&self) -> std::ops::Range<i32> {
        0..self.leaders.len() as i32
    }

    pub fn check_partition(&self, partition: i32) -> Result<(), ClientError> {
        if self.partitions().contains(&partition) {
            return Ok(());
        }
        let (topic, last) = (self.name.to_string(), self.partitions().end - 1);
        Err(ClientError::NoSuchPartition { topic, partition, last })
    }

    pub fn leader(&self, partition: i32) -> Result<NodeId, ClientError> {
        self.check_partition(partition)?;
        let leader = self.leaders[partition as usize];
        let code = if leader < 0 { ResponseError::LeaderNotAvailable.code() } else { 0 };
        ClientError::check(code, None, || self.describe(partition)).map(|()| leader)
    }

    /// Names a partition in an error.
    pub fn describe(&self, partition: i32) -> String {
        format!("topic {}, partition {partition}", self.name.0)
    }
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}
