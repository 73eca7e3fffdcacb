//! Metadata, v0 to v13. A missing topic is created if the broker and the request allow it, which
//! those before v4 always do, and the reply waits until it is there.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::kafka::error::Refusal;
use crate::kafka::identity::Endpoint;
use crate::kafka::leaders;
use crate::kafka::leaders::{LedTopic, PartitionState};
use crate::kafka::targets::{find_topic, is_visible};
use crate::kafka::wire::TopicRef;
use crate::kafka::{Identity, authorize};
use crate::mail::{Outcomes, Task};
use crate::meta::{Command, MetaError, NewTopic, Topic, check_name, is_reserved};

const FIRST_VERSION_WITH_NULL_NAMES: i16 = 12;
/// A wider topic is encoded a partition at a time.
const MAX_WHOLE_PARTITIONS: usize = 32;

/// A topic, and the operations that the client may do on it.
type Found = (Rc<LedTopic>, i32);

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let version = request.version;
    let asking: MetadataRequest = request.decode(&guard::METADATA, kafka)?;
    if let Some(cluster) = &context.catalog.cluster {
        let is_unled = |it: &MetadataRequestTopic| {
            look_up(context, it).is_ok_and(|it| leaders::lacks_leader(it, context))
        };
        if !cluster.has_quorum() || asking.topics.iter().flatten().any(is_unled) {
            leaders::send_away_in_time(context)?;
        }
    }
    let has_quorum = context.catalog.cluster.as_ref().is_none_or(|it| it.has_quorum());
    let operations = authorize::operations(
        context,
        Kind::Cluster,
        CLUSTER,
        asking.include_cluster_authorized_operations,
    );
    let response = describe_cluster(&kafka.identity, has_quorum, context)
        .with_cluster_authorized_operations(operations);
    let respond = move |topics| response.clone().with_topics(topics);
    let has_operations = asking.include_topic_authorized_operations;
    let Some(mut asked) = asking.topics.filter(|topics| version > 0 || !topics.is_empty()) else {
        // Each slice goes on after the last name, so it does not matter what is created or deleted between.
        let mut last: Option<Arc<Topic>> = None;
        let next = move |_: &mut Outcomes, context: &Context| {
            let after = last.as_ref().map_or("", |topic| &topic.stored.name);
            let topic = context.catalog.topics_after(after).find(|it| is_visible(context, it))?;
            Some(with_operations(last.insert(Arc::clone(topic)), context, has_operations))
        };
        return Ok(Streamed::array(version, next, describe, respond).into());
    };
    // A topic is described once, or a small request could ask for a huge reply.
    let mut seen = BTreeSet::new();
    asked.retain(|topic| {
        seen.insert(topic.name.clone().filter(|_| topic.topic_id.is_nil()).ok_or(topic.topic_id))
    });

    let creation = kafka.identity.creation;
    let may_create = creation.is_automatic && asking.allow_auto_topic_creation;
    let create = |topic: &MetadataRequestTopic| match reference(topic) {
        // The others may have the topic, and a client that is told that there is none gives up.
        _ if !has_quorum && look_up(context, topic).is_err_and(|it| is_unknown(&it)) => {
            Err(Refusal::new(Code::LeaderNotAvailable, MetaError::NoQuorum))
        }
        TopicRef::Name(name)
            if may_create && !is_reserved(name) && context.catalog.named(name).is_none() =>
        {
            authorize::require(context, Operation::Describe, Kind::Topic, name)?;
            authorize::require_creation(context, name)?;
            request.admit_mutations(creation.default_partitions as usize, i16::MAX, context)?;
            let new = NewTopic {
                owner: Some(Arc::clone(context.client.claim.account())),
                name: name.into(),
                partitions: creation.default_partitions,
                replication_factor: None,
                replicas: Vec::new(),
                settings: Default::default(),
            };
            Ok(Some(context.tasks.push(Task::meta(Command::Create(new)))))
        }
        _ => Ok(None),
    };
    let creations: Vec<Result<_, Refusal>> = asked.iter().map(create).collect();
    Ok(Streamed::array_of(
        version,
        asked.into_iter().zip(creations),
        move |(topic, creation), outcomes, context| {
            let found = creation.and_then(|creation| match creation.map(|it| outcomes.take(it)) {
                // Clients ask again for a topic that has no leader.
                Some(Err(error @ MetaError::NoQuorum)) => {
                    Err(Refusal::new(Code::LeaderNotAvailable, error))
                }
                Some(Err(error)) if error != MetaError::Exists => Err(error.into()),
                _ => look_up(context, &topic),
            });
            found.map(|found| with_operations(found, context, has_operations)).map_err(|refusal| {
                let error_code = refusal.code_about(reference(&topic), context.catalog);
                let name = topic
                    .name
                    .or_else(|| (version < FIRST_VERSION_WITH_NULL_NAMES).then(TopicName::default));
                MetadataResponseTopic::default()
                    .with_error_code(error_code)
                    .with_name(name)
                    .with_topic_id(topic.topic_id)
            })
        },
        |found| found.as_ref().map_or_else(|refused| Encoder::whole(refused.clone()), describe),
        respond,
    )
    .into())
}

fn reference(topic: &MetadataRequestTopic) -> TopicRef<'_> {
    match &topic.name {
        Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name),
        _ => TopicRef::Id(topic.topic_id),
    }
}

fn look_up<'a>(
    context: &Context<'a>,
    topic: &MetadataRequestTopic,
) -> Result<&'a Arc<Topic>, Refusal> {
    if let TopicRef::Name(name) = reference(topic) {
        check_name(name)?;
    }
    find_topic(context, reference(topic), Operation::Describe)
}

fn is_unknown(refusal: &Refusal) -> bool {
    refusal.is(Code::UnknownTopicOrPartition) || refusal.is(Code::UnknownTopicId)
}

/// Clients forget a broker that is not listed, so a node that may be the one that is cut off lists them all.
fn describe_cluster(identity: &Identity, has_quorum: bool, context: &Context) -> MetadataResponse {
    let is_gone = |it: &Endpoint| {
        context
            .catalog
            .cluster
            .iter()
            .flat_map(|it| &it.gone)
            .any(|node| it.id == i32::from(node.0))
    };
    let up = identity
        .endpoints(context)
        .into_iter()
        .filter(|it| it.is_up || !has_quorum || !is_gone(it));
    let broker = |Endpoint { id, host, port, rack, .. }| {
        MetadataResponseBroker::default()
            .with_node_id(id.into())
            .with_host(host)
            .with_port(port)
            .with_rack(rack)
    };
    // Any node takes administrative requests, and this one is known to be up.
    MetadataResponse::default()
        .with_brokers(up.map(broker).collect())
        .with_cluster_id(Some(identity.cluster_id().into()))
        .with_controller_id(i32::from(context.catalog.own_node().0).into())
}

fn with_operations(topic: &Arc<Topic>, context: &Context, is_asked: bool) -> Found {
    (
        LedTopic::new(topic, context).into(),
        authorize::operations(context, Kind::Topic, &topic.stored.name, is_asked),
    )
}

fn describe(&(ref led, operations): &Found) -> Encoder<MetadataResponseTopic> {
    let (topic, count, own) = (&led.topic, led.topic.partition_count(), Rc::clone(led));
    let partition = move |index| {
        let PartitionState { error_code, leader, leader_epoch, replicas, in_sync, offline } =
            own.partition(index);
        MetadataResponsePartition::default()
            .with_error_code(error_code)
            .with_partition_index(index as i32)
            .with_leader_id(leader)
            .with_leader_epoch(leader_epoch)
            .with_replica_nodes(replicas)
            .with_isr_nodes(in_sync)
            .with_offline_replicas(offline)
    };
    let topic = MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.stored.name.clone().into())))
        .with_topic_id(topic.stored.id.0)
        .with_topic_authorized_operations(operations);
    if count <= MAX_WHOLE_PARTITIONS {
        return Encoder::whole(topic.with_partitions((0..count).map(partition).collect()));
    }
    let around = move |partitions| topic.clone().with_partitions(partitions);
    Encoder::array(around, count, move |index| Encoder::whole(partition(index)))
}
