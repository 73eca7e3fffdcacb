//! OffsetFetch, v1 to v9. The broker stores no offsets, so no group has committed one.
//!
//! A consumer with a group id asks this even when it is assigned its partitions by hand, and then
//! starts where its `auto.offset.reset` says.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::{Context, Kafka, Pending, Request, Violation, guard};

const NOT_COMMITTED: i64 = -1;

pub fn begin(kafka: &mut Kafka, request: &Request, _: &mut Context) -> Result<Pending, Violation> {
    // Up to v7 a request has topics, and from v8 groups. Null topics are all that have an offset.
    let OffsetFetchRequest { topics, groups, .. } = request.decode(&guard::OFFSET_FETCH, kafka)?;
    let response = OffsetFetchResponse::default()
        .with_topics(topics.into_iter().flatten().map(describe_topic).collect())
        .with_groups(groups.into_iter().map(describe_group).collect());
    Ok(Pending::reply(request.version, response))
}

fn describe_topic(topic: OffsetFetchRequestTopic) -> OffsetFetchResponseTopic {
    let partition = |index| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(index)
            .with_committed_offset(NOT_COMMITTED)
    };
    OffsetFetchResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(topic.partition_indexes.into_iter().map(partition).collect())
}

fn describe_group(group: OffsetFetchRequestGroup) -> OffsetFetchResponseGroup {
    let partition = |index| {
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(NOT_COMMITTED)
    };
    let topic = |topic: OffsetFetchRequestTopics| {
        OffsetFetchResponseTopics::default()
            .with_name(topic.name)
            .with_partitions(topic.partition_indexes.into_iter().map(partition).collect())
    };
    OffsetFetchResponseGroup::default()
        .with_group_id(group.group_id)
        .with_topics(group.topics.into_iter().flatten().map(topic).collect())
}
