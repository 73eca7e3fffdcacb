//! ConsumerGroupHeartbeat, v0 and v1: all that a member of a KIP-848 group says and is told.
//!
//! A pattern may match topics that the member may not describe. It is not told of those.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use super::{
    ASSIGNORS, Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, by_topic, guard,
    identity, owned, submit,
};
use crate::auth::{Kind, Operation};
use crate::base::ids::{TopicId, TopicPartition};
use crate::coordinator::group::{Ask, Assigned, ConsumerHeartbeat};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::mail::Outcomes;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: ConsumerGroupHeartbeatRequest =
        request.decode(&guard::CONSUMER_GROUP_HEARTBEAT, kafka)?;
    let group = asking.group_id.clone();
    let asked = interpret(asking, request, context)
        .and_then(|heartbeat| submit(context, &group, Ask::consumer_heartbeat(heartbeat)));
    let respond = |outcomes: &mut Outcomes, context: &Context| match answer(asked, outcomes) {
        Ok(assigned) => describe(assigned, context),
        Err(refusal) => ConsumerGroupHeartbeatResponse::default()
            .with_error_code(refusal.code())
            .with_error_message(refusal.text()),
    };
    Ok(Streamed::single(request.version, respond, |it| Encoder::whole(it.clone())).vital().into())
}

fn interpret(
    asking: ConsumerGroupHeartbeatRequest,
    request: &Request,
    context: &Context,
) -> Result<ConsumerHeartbeat, Refusal> {
    authorize::require(context, Operation::Read, Kind::Group, &asking.group_id)?;
    for topic in asking.subscribed_topic_names.iter().flatten() {
        authorize::require(context, Operation::Describe, Kind::Topic, topic)?;
    }
    let (epoch, joins) = (asking.member_epoch, asking.member_epoch == 0);
    let subscribes =
        asking.subscribed_topic_names.is_some() || asking.subscribed_topic_regex.is_some();
    let is_blank = |text: &Option<StrBytes>| text.as_ref().is_some_and(|it| it.trim().is_empty());
    let rules = [
        (asking.group_id.trim().is_empty(), "the group has no name"),
        (asking.member_id.is_empty() && (!joins || request.version > 0), "the member has no id"),
        (
            is_blank(&asking.instance_id) || is_blank(&asking.rack_id),
            "an instance or rack id is empty",
        ),
        (epoch < -2 || (epoch == -2 && asking.instance_id.is_none()), "there is no such epoch"),
        (joins && asking.rebalance_timeout_ms < 0, "a member joins with a rebalance time-out"),
        (joins && !subscribes, "a member joins with a subscription"),
        (
            joins && asking.topic_partitions.as_ref().is_some_and(|it| !it.is_empty()),
            "a member joins without partitions",
        ),
    ];
    if let Some((_, rule)) = rules.into_iter().find(|&(is_broken, _)| is_broken) {
        return Err(Refusal::new(Code::InvalidRequest, rule));
    }
    let assignor = asking.server_assignor.map(|name| {
        let found = ASSIGNORS.into_iter().find(|it| it.0 == name.as_str());
        found.ok_or_else(|| {
            Refusal::new(Code::UnsupportedAssignor, "the assignors are uniform and range")
        })
    });
    let partitions = asking.topic_partitions.map(|topics| {
        let named =
            topics.iter().flat_map(|topic| topic.partitions.iter().map(|&it| (topic.topic_id, it)));
        named.map(|(id, index)| TopicPartition { topic: TopicId(id), index }).collect()
    });
    Ok(ConsumerHeartbeat {
        identity: identity(&asking.member_id, asking.instance_id, epoch),
        client_id: request.client_id.into(),
        host: context.client.principal.host,
        rack_id: owned(asking.rack_id),
        rebalance_ms: asking.rebalance_timeout_ms.try_into().ok(),
        topics: asking
            .subscribed_topic_names
            .map(|names| names.iter().map(|it| it.to_string()).collect()),
        pattern: owned(asking.subscribed_topic_regex),
        assignor: assignor.transpose()?.map(|(_, assignor)| assignor),
        owned: partitions,
    })
}

fn describe(assigned: Assigned, context: &Context) -> ConsumerGroupHeartbeatResponse {
    let assignment = assigned.partitions.map(|partitions| {
        let topics = by_topic(&partitions).into_iter().filter(|(id, _)| {
            context.catalog.with_id(*id).is_none_or(|it| {
                authorize::may(context, Operation::Describe, Kind::Topic, &it.stored.name)
            })
        });
        let topics = topics
            .map(|(id, it)| TopicPartitions::default().with_topic_id(id.0).with_partitions(it));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(assigned.member_id.into()))
        .with_member_epoch(assigned.epoch)
        .with_heartbeat_interval_ms(assigned.heartbeat_ms)
        .with_assignment(assignment)
}
