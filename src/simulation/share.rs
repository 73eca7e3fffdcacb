//! A share group's member, as far as its requests and their replies go. Whoever uses it sends them.

use kafka_protocol::messages::describe_share_group_offsets_request::{
    DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::share_fetch_request::{
    AcknowledgementBatch, FetchPartition, FetchTopic,
};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::client::name;
use crate::format::batch::{self, RecordReader};

pub const GAP: i8 = 0;
pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;
const GROUP_RESOURCE: i8 = 32;

fn group_id(group: &str) -> GroupId {
    GroupId(group.to_string().into())
}

pub fn configure_request(
    group: &str,
    settings: &[(&'static str, &str)],
) -> IncrementalAlterConfigsRequest {
    let setting = |&(name, value): &(&'static str, &str)| {
        AlterableConfig::default().with_name(name.into()).with_value(Some(value.to_string().into()))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(GROUP_RESOURCE)
        .with_resource_name(group.to_string().into())
        .with_configs(settings.iter().map(setting).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

pub fn join_request(group: &str, member: u64, topic: &str) -> ShareGroupHeartbeatRequest {
    ShareGroupHeartbeatRequest::default()
        .with_group_id(group_id(group))
        .with_member_id(format!("member-{member}").into())
        .with_subscribed_topic_names(Some(vec![name(topic)]))
}

pub fn assigned_topic(response: &ShareGroupHeartbeatResponse) -> Option<Uuid> {
    Some(response.assignment.as_ref()?.topic_partitions.first()?.topic_id)
}

pub fn lag_request(group: &str, topic: &str, partition: i32) -> DescribeShareGroupOffsetsRequest {
    let topic = DescribeShareGroupOffsetsRequestTopic::default()
        .with_topic_name(name(topic))
        .with_partitions(vec![partition]);
    let group = DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(group_id(group))
        .with_topics(Some(vec![topic]));
    DescribeShareGroupOffsetsRequest::default().with_groups(vec![group])
}

/// `None` if it is not known.
pub fn lag(response: &DescribeShareGroupOffsetsResponse) -> Option<i64> {
    let partition = response.groups[0].topics.first()?.partitions.first()?;
    Some(partition.lag).filter(|&it| it >= 0 && partition.error_code == 0)
}

/// A session with one broker.
pub struct Session {
    pub member: u64,
    group: GroupId,
    topic: Uuid,
    epoch: i32,
}

impl Session {
    pub fn new(group: &str, member: u64, topic: Uuid) -> Self {
        Self { member, group: group_id(group), topic, epoch: 0 }
    }

    /// Adds the partition to the session. The answers are an offset and a type each, and ascend.
    pub fn fetch(
        &mut self,
        partition: i32,
        answers: &[(i64, i8)],
        max_messages: i32,
    ) -> ShareFetchRequest {
        let batch = |run: &[(i64, i8)]| {
            AcknowledgementBatch::default()
                .with_first_offset(run[0].0)
                .with_last_offset(run[run.len() - 1].0)
                .with_acknowledge_types(run.iter().map(|it| it.1).collect())
        };
        let partition =
            FetchPartition::default().with_partition_index(partition).with_acknowledgement_batches(
                answers.chunk_by(|a, b| a.0 + 1 == b.0).map(batch).collect(),
            );
        self.epoch += 1;
        ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(format!("member-{}", self.member).into()))
            .with_share_session_epoch(self.epoch - 1)
            .with_max_records(max_messages)
            .with_max_bytes(if max_messages > 0 { 1 << 20 } else { 0 })
            .with_is_renew_ack(answers.iter().any(|it| it.1 == RENEW))
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic).with_partitions(vec![partition]),
            ])
    }
}

pub fn partitions(response: ShareFetchResponse) -> impl Iterator<Item = PartitionData> {
    response.responses.into_iter().flat_map(|it| it.partitions)
}

/// Each acquired offset with its delivery count, and what `read` makes of its record if it has one.
pub fn acquired<T>(
    data: &PartitionData,
    read: impl Fn(&batch::Record) -> T,
) -> Vec<(i64, u16, Option<T>)> {
    let offsets = data.acquired_records.iter().flat_map(|it| {
        (it.first_offset..=it.last_offset).map(|offset| (offset, it.delivery_count as u16, None))
    });
    let (mut acquired, mut reader) = (Vec::from_iter(offsets), RecordReader::new());
    assert!(acquired.is_sorted_by(|a, b| a.0 < b.0));
    let batches = batch::batches(data.records.as_deref().unwrap_or_default()).map(Result::unwrap);
    for batch in batches.filter(|it| !it.header.is_control()) {
        for record in reader.read(batch).unwrap().map(Result::unwrap) {
            if let Ok(at) = acquired.binary_search_by_key(&record.offset, |it| it.0) {
                acquired[at].2 = Some(read(&record));
            }
        }
    }
    acquired
}
