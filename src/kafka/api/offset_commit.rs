//! OffsetCommit, v2 to v9. The broker has no groups, so it knows no member and refuses each commit.
//!
//! Consumers commit by default, and this is the refusal that they all read on after. Where the
//! request is not served, aiokafka raises at its first automatic commit and then never closes.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{Context, Kafka, Pending, Request, Violation, guard};

pub fn begin(kafka: &mut Kafka, request: &Request, _: &mut Context) -> Result<Pending, Violation> {
    let OffsetCommitRequest { topics, .. } = request.decode(&guard::OFFSET_COMMIT, kafka)?;
    let topics = topics.into_iter().map(refuse).collect();
    Ok(Pending::reply(request.version, OffsetCommitResponse::default().with_topics(topics)))
}

fn refuse(topic: OffsetCommitRequestTopic) -> OffsetCommitResponseTopic {
    let partition = |partition: &OffsetCommitRequestPartition| {
        OffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(Code::UnknownMemberId.code())
    };
    OffsetCommitResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(topic.partitions.iter().map(partition).collect())
}
