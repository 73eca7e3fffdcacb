//! CreateTopics, v2 to v7. The reply comes when the topics are durable and usable on every shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};

use super::describe_configs::source_code;
use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, repeated};
use crate::auth::{Kind, Operation};
use crate::base::ids::NodeId;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::mail::{Outcomes, Task};
use crate::meta::{BrokerSettings, Command, NewTopic, Summary};

pub const FIRST_REFUSABLE_VERSION: i16 = 6;

/// With the defaults of its settings, if the client may see those.
type Created = (Summary, Option<Arc<BrokerSettings>>);

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let CreateTopicsRequest { topics, validate_only, .. } =
        request.decode(&guard::CREATE_TOPICS, kafka)?;
    let twice = repeated(topics.iter().map(|topic| &topic.name));
    let command = if validate_only { Command::Validate } else { Command::Create };
    let ask = |topic: &CreatableTopic| {
        let new = if let Err(denial) = authorize::require_creation(context, &topic.name) {
            Err(denial)
        } else if twice.contains(&topic.name) {
            Err(Refusal::new(Code::InvalidRequest, "the topic is named twice"))
        } else {
            interpret(topic, kafka.identity.creation.default_partitions, context).and_then(|new| {
                let is_mutation = !validate_only && context.catalog.named(&new.name).is_none();
                if let (true, Ok(count)) = (is_mutation, usize::try_from(new.partitions)) {
                    request.admit_mutations(
                        count.min(kafka.max_partitions()),
                        FIRST_REFUSABLE_VERSION,
                        context,
                    )?;
                }
                Ok(new)
            })
        };
        (topic.name.clone(), new.map(|new| context.tasks.push(Task::meta(command(new)))))
    };
    let asked: Vec<_> = topics.iter().map(ask).collect();
    let resolve = |(name, asked): (TopicName, _), outcomes: &mut Outcomes, context: &Context| {
        let may_see = authorize::may(context, Operation::DescribeConfigs, Kind::Topic, &name);
        let defaults = may_see.then(|| Arc::clone(&context.catalog.broker_settings));
        let created = answer(asked, outcomes).map(|topic: Summary| (topic, defaults));
        (name, created)
    };
    let encode = |(name, created): &(TopicName, Result<Created, Refusal>)| {
        let (error_code, message) = Refusal::of(created);
        let result = created.as_ref().map(describe).unwrap_or_default();
        Encoder::whole(
            result.with_name(name.clone()).with_error_code(error_code).with_error_message(message),
        )
    };
    let around = |results| CreateTopicsResponse::default().with_topics(results);
    Ok(Streamed::array_of(request.version, asked, resolve, encode, around).into())
}

fn interpret(
    topic: &CreatableTopic,
    default_partitions: i32,
    context: &Context,
) -> Result<NewTopic, Refusal> {
    let partitions = match (topic.num_partitions, topic.replication_factor, &topic.assignments[..])
    {
        (_, factor, []) if factor.unsigned_abs() != 1 && context.catalog.cluster.is_none() => {
            return Err(Refusal::new(
                Code::InvalidReplicationFactor,
                "this is a single node, so the replication factor must be 1",
            ));
        }
        (-1, _, []) => default_partitions,
        (partitions, _, []) => partitions,
        (-1, -1, assignments) => assignments.len() as i32,
        _ => {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "give either replica assignments or counts, not both",
            ));
        }
    };
    let setting = |CreatableTopicConfig { name, value, .. }: &_| match value {
        Some(value) => Ok((name.to_string(), value.to_string())),
        None => {
            Err(Refusal::new(Code::InvalidConfig, format!("{:.64} has no value", name.as_str())))
        }
    };
    let settings = topic.configs.iter().map(setting).collect::<Result<_, _>>()?;
    let owner = Some(Arc::clone(context.client.claim.account()));
    let replicas = in_order(&topic.assignments)?;
    let given = (topic.replication_factor != -1).then(|| topic.replication_factor.max(0) as u16);
    let replication_factor = replicas.first().map(|it| it.len() as u16).or(given);
    Ok(NewTopic {
        name: topic.name.to_string(),
        partitions,
        replication_factor,
        replicas,
        settings,
        owner,
    })
}

fn in_order(assignments: &[CreatableReplicaAssignment]) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let sorted =
        BTreeMap::from_iter(assignments.iter().map(|it| (it.partition_index, &it.broker_ids)));
    if sorted.keys().copied().eq(0..assignments.len() as i32) {
        return Ok(sorted.into_values().map(|it| super::nodes(it)).collect());
    }
    Err(Refusal::new(
        Code::InvalidReplicaAssignment,
        "partitions count from 0, and each has one assignment",
    ))
}

fn describe((topic, defaults): &Created) -> CreatableTopicResult {
    let result = CreatableTopicResult::default()
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions as i32)
        .with_replication_factor(topic.replication_factor as i16);
    let Some(defaults) = defaults else {
        return result.with_topic_config_error_code(Code::TopicAuthorizationFailed.code());
    };
    let settings =
        defaults.describe_new_topic(&topic.settings, topic.has_tier).into_iter().map(|it| {
            CreatableTopicConfigs::default()
                .with_name(it.name.into())
                .with_value(Some(it.value().to_string().into()))
                .with_config_source(source_code(it.source()))
        });
    result.with_configs(Some(settings.collect()))
}
