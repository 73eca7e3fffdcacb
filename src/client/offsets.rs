//! A group's committed offsets. Each names the next message to read.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;

use super::groups::{check, group_id};
use super::topic::topic_name;
use super::{ClientError, Cluster};

/// By partition.
pub type Offsets = BTreeMap<i32, i64>;

impl Cluster {
    /// All that a group has committed, by topic.
    pub fn committed(&mut self, group: &str) -> Result<BTreeMap<String, Offsets>, ClientError> {
        self.fetch_offsets(group, false)
    }

    /// Commits from outside the group, which the broker allows only while it has no members.
    pub fn set_offsets(
        &mut self,
        group: &str,
        topic: &str,
        offsets: &Offsets,
    ) -> Result<(), ClientError> {
        self.commit_as(group, (-1, &StrBytes::default()), topic, offsets)
    }

    /// The broker allows it only while no member reads the topic.
    pub fn delete_offsets(
        &mut self,
        group: &str,
        topic: &str,
        partitions: &[i32],
    ) -> Result<(), ClientError> {
        let partitions = partitions
            .iter()
            .map(|&it| OffsetDeleteRequestPartition::default().with_partition_index(it));
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(partitions.collect());
        let request =
            OffsetDeleteRequest::default().with_group_id(group_id(group)).with_topics(vec![topic]);
        self.coordinated(group, |cluster, node| {
            let reply = cluster.call(node, &request)?;
            let codes = reply.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error_code);
            [reply.error_code].into_iter().chain(codes).try_for_each(|code| check(code, group))
        })
    }

    /// With `stable`, waits for any transaction that is committing offsets.
    pub(super) fn fetch_offsets(
        &mut self,
        group: &str,
        stable: bool,
    ) -> Result<BTreeMap<String, Offsets>, ClientError> {
        self.coordinated(group, |cluster, node| {
            let version = cluster.on(node, |c| c.version::<OffsetFetchRequest>())?;
            let request = OffsetFetchRequest::default()
                .with_group_id(group_id(group))
                .with_topics(None)
                .with_require_stable(stable && version >= 7);
            let reply = cluster.call(node, &request)?;
            check(reply.error_code, group)?;
            let mut committed = BTreeMap::<_, Offsets>::new();
            for topic in reply.topics {
                for found in topic.partitions {
                    check(found.error_code, group)?;
                    if found.committed_offset >= 0 {
                        let offsets = committed.entry(topic.name.to_string()).or_default();
                        offsets.insert(found.partition_index, found.committed_offset);
                    }
                }
            }
            Ok(committed)
        })
    }

    pub(super) fn commit_as(
        &mut self,
        group: &str,
        (generation, member_id): (i32, &StrBytes),
        topic: &str,
        offsets: &Offsets,
    ) -> Result<(), ClientError> {
        let partitions = offsets.iter().map(|(&partition, &offset)| {
            let entry = OffsetCommitRequestPartition::default().with_partition_index(partition);
            entry.with_committed_offset(offset)
        });
        let entry = OffsetCommitRequestTopic::default().with_name(topic_name(topic));
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(member_id.clone())
            .with_topics(vec![entry.with_partitions(partitions.collect())]);
        self.coordinated(group, |cluster, node| {
            let reply = cluster.call(node, &request)?;
            let results = reply.topics.iter().flat_map(|topic| &topic.partitions);
            let codes: BTreeMap<_, _> =
                results.map(|it| (it.partition_index, it.error_code)).collect();
            offsets.keys().try_for_each(|partition| {
                let subject =
                    || format!("group {group}'s offset in topic {topic}, partition {partition}");
                let code = codes
                    .get(partition)
                    .ok_or_else(|| ClientError::Incomplete { subject: subject() })?;
                ClientError::check(*code, None, subject)
            })
        })
    }
}
