//! DeleteTopics, v1 to v6. The reply comes when the deletion is durable and the files are gone.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, repeated};
use crate::auth::Operation;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::TopicRef;
use crate::mail::Task;
use crate::meta::Command;

pub const FIRST_REFUSABLE_VERSION: i16 = 5;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DeleteTopicsRequest { topics, topic_names, .. } =
        request.decode(&guard::DELETE_TOPICS, kafka)?;
    let by_name = topic_names.into_iter().map(|name| (Some(name), uuid::Uuid::nil()));
    let named: Vec<_> =
        topics.into_iter().map(|topic| (topic.name, topic.topic_id)).chain(by_name).collect();
    let twice = repeated(&named);
    let ask = |key @ (name, id): &(Option<TopicName>, uuid::Uuid)| {
        let topic = match name {
            _ if twice.contains(key) => {
                Err(Refusal::new(Code::InvalidRequest, "the topic is named twice"))
            }
            Some(name) if id.is_nil() => {
                find_topic(context, TopicRef::Name(name), Operation::Delete)
            }
            None if !id.is_nil() => find_topic(context, TopicRef::Id(*id), Operation::Delete),
            _ => Err(Refusal::new(Code::InvalidRequest, "give either a topic's name or its id")),
        };
        let topic = topic?;
        request.admit_mutations(topic.partition_count(), FIRST_REFUSABLE_VERSION, context)?;
        Ok(context.tasks.push(Task::meta(Command::Delete(topic.stored.id))))
    };
    let asked: Vec<_> = named.iter().map(ask).collect();
    Ok(Pending::after_tasks(request.version, move |outcomes, _| {
        let results = named.into_iter().zip(asked).map(|((name, id), asked)| {
            let result = DeletableTopicResult::default();
            match answer(asked, outcomes) {
                Ok(topic) => {
                    result.with_name(Some(TopicName(topic.name.into()))).with_topic_id(topic.id.0)
                }
                Err(refusal) => result
                    .with_name(name)
                    .with_topic_id(id)
                    .with_error_code(refusal.code())
                    .with_error_message(refusal.text()),
            }
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }))
}
