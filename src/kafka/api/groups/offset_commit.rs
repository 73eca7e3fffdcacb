//! OffsetCommit, v2 to v9. The reply comes when the offsets are synced. A partition that does not
//! exist or has too much metadata is refused by itself; the others are stored together.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{Context, Kafka, Pending, Request, Violation, ask, guard, identity, locate, owned};
use crate::format::group::Committed;
use crate::group::{Ask, GroupError};
use crate::kafka::error::Refusal;

/// Kafka's `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4096;
const FIRST_VERSION_WITH_UNKNOWN_GROUPS: i16 = 9;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let asking: OffsetCommitRequest = request.decode(&guard::OFFSET_COMMIT, kafka)?;
    let (version, unix_ms) = (request.version, context.now.unix_ms);
    let expires_unix_ms =
        (asking.retention_time_ms >= 0).then(|| unix_ms.saturating_add(asking.retention_time_ms));
    let (mut offsets, mut topics) = (Vec::new(), Vec::new());
    for topic in asking.topics {
        let partitions = topic.partitions.into_iter().map(|it| {
            let metadata = owned(it.committed_metadata).unwrap_or_default();
            let error_code = match locate(context.catalog, &topic.name, it.partition_index) {
                Err(refusal) => refusal.code(),
                Ok(_) if metadata.len() > MAX_METADATA_BYTES => Code::OffsetMetadataTooLarge.code(),
                Ok(partition) => {
                    let (offset, leader_epoch) = (it.committed_offset, it.committed_leader_epoch);
                    offsets.push((
                        partition,
                        Committed { offset, leader_epoch, metadata, unix_ms, expires_unix_ms },
                    ));
                    0
                }
            };
            OffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(error_code)
        });
        topics.push(
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name),
        );
    }
    let who =
        identity(&asking.member_id, asking.group_instance_id, asking.generation_id_or_member_epoch);
    let asked = ask(context, &asking.group_id, Ask::Commit(who, offsets));
    Ok(Pending::after_tasks(version, move |outcomes, _| {
        let error_code = match asked.0.map(|()| outcomes.next_reply()) {
            Ok(Err(GroupError::UnknownGroup)) if version < FIRST_VERSION_WITH_UNKNOWN_GROUPS => {
                Code::IllegalGeneration.code()
            }
            Ok(Err(GroupError::NoRoom)) => Code::InvalidCommitOffsetSize.code(),
            reply => Refusal::of(&reply.and_then(|reply| Ok(reply?))).0,
        };
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|it| it.error_code == 0).for_each(|it| it.error_code = error_code);
        OffsetCommitResponse::default().with_topics(topics)
    }))
}
