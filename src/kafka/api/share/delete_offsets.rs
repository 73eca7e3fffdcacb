//! DeleteShareGroupOffsets, v0. An empty group forgets all about whole topics, also their delayed messages.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as TopicResult;
use kafka_protocol::messages::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, groups, guard};
use crate::auth::Operation;
use crate::coordinator::group::Ask;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::TopicRef;
use crate::mail::Task;
use crate::meta::{Command, GroupCommand};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DeleteShareGroupOffsetsRequest { group_id: group, topics, .. } =
        request.decode(&guard::DELETE_SHARE_GROUP_OFFSETS, kafka)?;
    let (version, is_idle) =
        (request.version, groups::submit(context, &group, Ask::require_idle_share(false)));
    Ok(Pending::in_two_rounds(move |outcomes, context| {
        let is_idle = answer(is_idle, outcomes);
        let (error_code, message) = Refusal::of(&is_idle);
        let asked = Vec::from_iter(topics.into_iter().filter(|_| is_idle.is_ok()).map(|asked| {
            let found = find_topic(context, TopicRef::Name(&asked.topic_name), Operation::Read)
                .and_then(|topic| {
                    let unread = || {
                        Refusal::new(
                            Code::UnknownTopicOrPartition,
                            "the group has no offsets in the topic",
                        )
                    };
                    topic.subscription(&group).map(|_| topic.stored.id).ok_or_else(unread)
                });
            let id = found.as_ref().map(|it| it.0).unwrap_or_default();
            let command =
                found.map(|id| Command::of_group(&group, GroupCommand::Unsubscribe(Some(id))));
            (asked.topic_name, id, command.map(|it| context.tasks.push(Task::meta(it))))
        }));
        Pending::after_tasks(version, move |outcomes, _| {
            let results = asked.into_iter().map(|(name, id, asked)| {
                let (error_code, message) = Refusal::of(&answer(asked, outcomes));
                TopicResult::default()
                    .with_topic_name(name)
                    .with_topic_id(id)
                    .with_error_code(error_code)
                    .with_error_message(message)
            });
            DeleteShareGroupOffsetsResponse::default()
                .with_error_code(error_code)
                .with_error_message(message)
                .with_responses(results.collect())
        })
    }))
}
