//! OffsetCommit, v2 to v9. The reply comes when the offsets are synced. A partition that does not
//! exist or has too much metadata is refused by itself; the others are stored together.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, identity, locate, submit};
use crate::auth::Operation;
use crate::base::ids::TopicPartition;
use crate::coordinator::group::{Ask, GroupError};
use crate::format::group::Committed;
use crate::kafka::authorize::is_denial;
use crate::kafka::error::Refusal;

/// Kafka's `offset.metadata.max.bytes`.
pub const MAX_METADATA_BYTES: usize = 4096;
const FIRST_VERSION_WITH_UNKNOWN_GROUPS: i16 = 9;

/// The offsets of a request that can be stored.
pub struct Commits<'a> {
    context: &'a Context<'a>,
    expires_unix_ms: Option<i64>,
    pub offsets: Vec<(TopicPartition, Committed)>,
}

impl<'a> Commits<'a> {
    pub fn new(context: &'a Context, expires_unix_ms: Option<i64>) -> Self {
        Self { context, expires_unix_ms, offsets: Vec::new() }
    }

    /// Returns the partition's own error code.
    pub fn add(
        &mut self,
        topic: &str,
        index: i32,
        (offset, leader_epoch): (i64, i32),
        metadata: Option<StrBytes>,
    ) -> i16 {
        let committed = Committed {
            offset,
            leader_epoch,
            metadata: metadata.map(|it| it.as_str().into()).unwrap_or_default(),
            unix_ms: self.context.now.unix_ms,
            expires_unix_ms: self.expires_unix_ms,
        };
        match locate(self.context, topic, index, Operation::Read) {
            Err(refusal) => refusal.code(),
            Ok(_) if committed.metadata.len() > MAX_METADATA_BYTES => {
                Refusal::new(Code::OffsetMetadataTooLarge, "an offset's metadata is too long")
                    .code()
            }
            Ok(partition) => {
                self.offsets.push((partition, committed));
                0
            }
        }
    }
}

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: OffsetCommitRequest = request.decode(&guard::OFFSET_COMMIT, kafka)?;
    let (version, unix_ms) = (request.version, context.now.unix_ms);
    let expires_unix_ms =
        (asking.retention_time_ms >= 0).then(|| unix_ms.saturating_add(asking.retention_time_ms));
    let (mut commits, mut topics) = (Commits::new(context, expires_unix_ms), Vec::new());
    for topic in asking.topics {
        let partitions = topic.partitions.into_iter().map(|it| {
            let place = (it.committed_offset, it.committed_leader_epoch);
            let error_code =
                commits.add(&topic.name, it.partition_index, place, it.committed_metadata);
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
    let commit = Ask::commit(who, commits.offsets);
    let asked = submit(context, &asking.group_id, commit);
    Ok(Pending::after_tasks(version, move |outcomes, _| {
        let error_code = match asked.map(|handle| outcomes.take(handle)) {
            Ok(Err(GroupError::UnknownGroup)) if version < FIRST_VERSION_WITH_UNKNOWN_GROUPS => {
                Refusal::from(GroupError::IllegalGeneration).code()
            }
            Ok(Err(GroupError::NoRoom)) => {
                Refusal::new(Code::InvalidCommitOffsetSize, GroupError::NoRoom).code()
            }
            reply => Refusal::of(&reply.and_then(|reply| Ok(reply?))).0,
        };
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions
            .filter(|it| it.error_code == 0 || is_denial(error_code))
            .for_each(|it| it.error_code = error_code);
        OffsetCommitResponse::default().with_topics(topics)
    }))
}
