//! Metadata, v0 to v13. A missing topic is created if the broker and the request allow it, which
//! those before v4 always do, and the reply waits until it is there.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::kafka::error::Refusal;
use crate::kafka::targets::{find_topic, is_visible};
use crate::kafka::wire::TopicRef;
use crate::kafka::{Identity, NODE_ID, authorize};
use crate::mail::{Outcomes, Task};
use crate::meta::{Command, MetaError, NewTopic, Topic, check_name};

const FIRST_VERSION_WITH_NULL_NAMES: i16 = 12;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let version = request.version;
    let asking: MetadataRequest = request.decode(&guard::METADATA, kafka)?;
    let operations = authorize::operations(
        context,
        Kind::Cluster,
        CLUSTER,
        asking.include_cluster_authorized_operations,
    );
    let response =
        describe_cluster(&kafka.identity, context).with_cluster_authorized_operations(operations);
    let respond = move |topics| response.clone().with_topics(topics);
    let has_operations = asking.include_topic_authorized_operations;
    let Some(mut asked) = asking.topics.filter(|topics| version > 0 || !topics.is_empty()) else {
        // Each slice goes on after the last name, so it does not matter what is created or deleted between.
        let mut last: Option<Arc<Topic>> = None;
        let next = move |_: &mut Outcomes, context: &Context| {
            let after = last.as_ref().map_or("", |topic| &topic.stored.name);
            let topic = context.catalog.topics_after(after).find(|it| is_visible(context, it))?;
            Some(describe(last.insert(Arc::clone(topic)), context, has_operations))
        };
        return Ok(Pending::array(version, next, respond));
    };
    // A topic is described once, or a small request could ask for a huge reply.
    let mut seen = BTreeSet::new();
    asked.retain(|topic| {
        seen.insert(topic.name.clone().filter(|_| topic.topic_id.is_nil()).ok_or(topic.topic_id))
    });

    let creation = kafka.identity.creation;
    let may_create = creation.is_automatic && asking.allow_auto_topic_creation;
    let create = |topic: &MetadataRequestTopic| match reference(topic) {
        TopicRef::Name(name) if may_create && context.catalog.named(name).is_none() => {
            authorize::require(context, Operation::Describe, Kind::Topic, name)?;
            authorize::require_creation(context, name)?;
            let new = NewTopic {
                name: name.into(),
                partitions: creation.default_partitions,
                settings: Default::default(),
            };
            Ok(Some(context.tasks.push(Task::meta(Command::Create(new)))))
        }
        _ => Ok(None),
    };
    let creations: Vec<Result<_, Refusal>> = asked.iter().map(create).collect();
    Ok(Pending::array_of(
        version,
        asked.into_iter().zip(creations),
        move |(topic, creation), outcomes, context| {
            let found = creation.and_then(|creation| match creation.map(|it| outcomes.take(it)) {
                Some(Err(error)) if error != MetaError::Exists => Err(error.into()),
                _ => look_up(context, &topic),
            });
            found.map(|found| describe(found, context, has_operations)).unwrap_or_else(|refusal| {
                let name = topic
                    .name
                    .or_else(|| (version < FIRST_VERSION_WITH_NULL_NAMES).then(TopicName::default));
                MetadataResponseTopic::default()
                    .with_error_code(refusal.code())
                    .with_name(name)
                    .with_topic_id(topic.topic_id)
            })
        },
        respond,
    ))
}

fn reference(topic: &MetadataRequestTopic) -> TopicRef<'_> {
    match &topic.name {
        Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name),
        _ => TopicRef::Id(topic.topic_id),
    }
}

fn look_up<'a>(context: &Context<'a>, topic: &MetadataRequestTopic) -> Result<&'a Topic, Refusal> {
    if let TopicRef::Name(name) = reference(topic) {
        check_name(name)?;
    }
    Ok(find_topic(context, reference(topic), Operation::Describe)?)
}

fn describe_cluster(identity: &Identity, context: &Context) -> MetadataResponse {
    let (host, port) = identity.address(context);
    let broker = MetadataResponseBroker::default()
        .with_node_id(NODE_ID.into())
        .with_host(host)
        .with_port(port);
    MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(Some(identity.cluster_id().into()))
        .with_controller_id(NODE_ID.into())
}

fn describe(topic: &Topic, context: &Context, has_operations: bool) -> MetadataResponseTopic {
    let operations =
        authorize::operations(context, Kind::Topic, &topic.stored.name, has_operations);
    let partition = |index| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(NODE_ID.into())
            .with_leader_epoch(topic.leader_epoch())
            .with_replica_nodes(vec![BrokerId(NODE_ID)])
            .with_isr_nodes(vec![BrokerId(NODE_ID)])
    };
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.stored.name.clone().into())))
        .with_topic_id(topic.stored.id.0)
        .with_topic_authorized_operations(operations)
        .with_partitions((0..topic.partition_count() as i32).map(partition).collect())
}
