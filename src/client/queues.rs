//! Administers share groups: their progress, and where they start.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequest,
};

use super::error::only;
use super::groups::group_id;
use super::topic::topic_name;
use super::{ClientError, Cluster, Connection, Offsets};
use crate::kafka::wire::queues::Row;

/// Of a share group in one partition.
#[derive(Clone, Copy)]
pub struct Progress {
    /// All messages before it are finished.
    pub start: i64,
    /// The unfinished messages. Brokers before Kafka 4.2 do not say.
    pub lag: Option<i64>,
}

impl Cluster {
    /// By group, topic and partition. `None` unless the broker is a keelmq.
    pub fn queues(&mut self) -> Result<Option<Vec<Row>>, ClientError> {
        self.with_retries(|cluster| {
            let mut all = BTreeMap::new();
            for node in cluster.brokers()? {
                let Some(rows) = cluster.on(node, Connection::queues)? else { return Ok(None) };
                all.extend(
                    rows.into_iter()
                        .map(|it| ((it.1.group.clone(), it.0.clone(), it.1.partition), it)),
                );
            }
            Ok(Some(all.into_values().collect()))
        })
    }

    /// By topic, for the partitions that the group has begun.
    pub fn share_progress(
        &mut self,
        group: &str,
    ) -> Result<BTreeMap<String, BTreeMap<i32, Progress>>, ClientError> {
        let asked = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(group_id(group))
            .with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]);
        let subject = || format!("group {group}");
        self.coordinated(group, |cluster, node| {
            let found = only(cluster.call(node, &request)?.groups, subject)?;
            ClientError::check(found.error_code, found.error_message.as_ref(), subject)?;
            let mut topics = BTreeMap::<_, BTreeMap<_, _>>::new();
            for topic in found.topics {
                let partitions = topics.entry(topic.topic_name.to_string()).or_default();
                for it in topic.partitions {
                    ClientError::check(it.error_code, it.error_message.as_ref(), subject)?;
                    let progress =
                        Progress { start: it.start_offset, lag: (it.lag >= 0).then_some(it.lag) };
                    partitions
                        .extend((progress.start >= 0).then_some((it.partition_index, progress)));
                }
            }
            Ok(topics)
        })
    }

    /// The group must have no members.
    pub fn delete_share_offsets(&mut self, group: &str, topic: &str) -> Result<(), ClientError> {
        let topic =
            DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(topic_name(topic));
        let request = DeleteShareGroupOffsetsRequest::default()
            .with_group_id(group_id(group))
            .with_topics(vec![topic]);
        let subject = || format!("group {group}");
        self.coordinated(group, |cluster, node| {
            let reply = cluster.call(node, &request)?;
            ClientError::check(reply.error_code, reply.error_message.as_ref(), subject)?;
            reply.responses.iter().try_for_each(|it| {
                ClientError::check(it.error_code, it.error_message.as_ref(), subject)
            })
        })
    }

    /// The group must have no members. All messages from these offsets on are delivered anew.
    pub fn set_share_offsets(
        &mut self,
        group: &str,
        topic: &str,
        offsets: &Offsets,
    ) -> Result<(), ClientError> {
        let partitions = offsets.iter().map(|(&index, &offset)| {
            AlterShareGroupOffsetsRequestPartition::default()
                .with_partition_index(index)
                .with_start_offset(offset)
        });
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(topic_name(topic))
            .with_partitions(partitions.collect());
        let request = AlterShareGroupOffsetsRequest::default()
            .with_group_id(group_id(group))
            .with_topics(vec![topic]);
        let subject = || format!("group {group}");
        self.coordinated(group, |cluster, node| {
            let reply = cluster.call(node, &request)?;
            ClientError::check(reply.error_code, reply.error_message.as_ref(), subject)?;
            let mut results = reply.responses.iter().flat_map(|it| &it.partitions);
            results.try_for_each(|it| {
                ClientError::check(it.error_code, it.error_message.as_ref(), subject)
            })
        })
    }
}
