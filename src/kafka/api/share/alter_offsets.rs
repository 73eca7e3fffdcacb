//! AlterShareGroupOffsets, v0. The group has to be empty, and is created if it does not exist.
//!
//! All messages from the new start offset on are delivered anew, and none before it.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic as AskedTopic;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as PartitionResult,
    AlterShareGroupOffsetsResponseTopic as TopicResult,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, groups, guard};
use crate::auth::Operation;
use crate::base::position::Offset;
use crate::coordinator::group::Ask;
use crate::format::validation::Validate;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::mail::{Outcomes, Task};
use crate::meta::{Command, GroupCommand};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let AlterShareGroupOffsetsRequest { group_id: group, topics, .. } =
        request.decode(&guard::ALTER_SHARE_GROUP_OFFSETS, kafka)?;
    let (version, is_idle) =
        (request.version, groups::submit(context, &group, Ask::require_idle_share(true)));
    Ok(Pending::in_two_rounds(move |outcomes, context| {
        let is_idle = answer(is_idle, outcomes);
        let (error_code, message) = Refusal::of(&is_idle);
        let asked = Vec::from_iter(
            topics.into_iter().filter(|_| is_idle.is_ok()).map(|it| reset(&group, it, context)),
        );
        Pending::after_tasks(version, move |outcomes, _| {
            AlterShareGroupOffsetsResponse::default()
                .with_error_code(error_code)
                .with_error_message(message)
                .with_responses(asked.into_iter().map(|finish| finish(outcomes)).collect())
        })
    }))
}

fn reset(
    group: &str,
    asked: AskedTopic,
    context: &mut Context,
) -> impl FnOnce(&mut Outcomes) -> TopicResult + use<> {
    let (topic, mut starts) =
        (find_topic(context, TopicRef::Name(&asked.topic_name), Operation::Read), BTreeMap::new());
    let checked = Vec::from_iter(asked.partitions.iter().map(|it| {
        let check = find_partition(&topic, it.partition_index, -1).and_then(|route| {
            let start = Offset(it.start_offset)
                .checked()
                .map_err(|_| Refusal::new(Code::InvalidRequest, "there is no such offset"))?;
            starts.insert(route.partition, start);
            Ok(())
        });
        (it.partition_index, check)
    }));
    let id = topic.ok().map(|it| it.stored.id);
    let command = id
        .filter(|_| !starts.is_empty())
        .map(|id| Command::of_group(group, GroupCommand::Reset(id, starts)));
    let handle = command.map(|it| context.tasks.push(Task::meta(it)));
    move |outcomes| {
        let stored = handle.map_or(Ok(()), |it| answer(Ok(it), outcomes).map(drop));
        let partitions = checked.into_iter().map(|(index, check)| {
            let (error_code, message) = Refusal::of(&check.and(stored.clone()));
            PartitionResult::default()
                .with_partition_index(index)
                .with_error_code(error_code)
                .with_error_message(message)
        });
        TopicResult::default()
            .with_topic_name(asked.topic_name)
            .with_topic_id(id.map(|it| it.0).unwrap_or_default())
            .with_partitions(partitions.collect())
    }
}
