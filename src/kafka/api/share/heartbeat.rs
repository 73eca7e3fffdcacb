//! ShareGroupHeartbeat, v1. It also subscribes the group to those of the member's topics that it does not read yet.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, check_member_id, groups,
    guard,
};
use crate::auth::{Kind, Operation};
use crate::coordinator::group::{Ask, GroupError, ShareAssigned, ShareHeartbeat};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::kafka::targets::visible_name;
use crate::mail::{Outcomes, Task, TaskHandle};
use crate::meta::{Command, GroupCommand, MetaError, Summary};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: ShareGroupHeartbeatRequest =
        request.decode(&guard::SHARE_GROUP_HEARTBEAT, kafka)?;
    let (version, group, member_id) =
        (request.version, asking.group_id.clone(), asking.member_id.clone());
    let asked = interpret(asking, request, context)
        .and_then(|it| groups::submit(context, &group, Ask::share_heartbeat(it)));
    Ok(Pending::in_two_rounds(move |outcomes, context| {
        let assigned = answer(asked, outcomes);
        let subscribed =
            assigned.as_ref().map(|it| subscribe(&group, it, context)).unwrap_or_default();
        let respond = move |outcomes: &mut Outcomes, context: &Context| {
            let refusal =
                subscribed.into_iter().find_map(|it| refusal_for(outcomes.take(it).err()?));
            match refusal.map_or(assigned, Err) {
                Ok(assigned) => describe(assigned, context).with_member_id(Some(member_id)),
                Err(refusal) => ShareGroupHeartbeatResponse::default()
                    .with_error_code(refusal.code())
                    .with_error_message(refusal.text()),
            }
        };
        Streamed::single(version, respond, |it| Encoder::whole(it.clone())).vital().into()
    }))
}

fn interpret(
    asking: ShareGroupHeartbeatRequest,
    request: &Request,
    context: &Context,
) -> Result<ShareHeartbeat, Refusal> {
    authorize::require(context, Operation::Read, Kind::Group, &asking.group_id)?;
    for topic in asking.subscribed_topic_names.iter().flatten() {
        authorize::require(context, Operation::Describe, Kind::Topic, topic)?;
    }
    check_member_id(&asking.member_id)?;
    let (epoch, names) = (asking.member_epoch, asking.subscribed_topic_names);
    let rules = [
        (asking.group_id.trim().is_empty(), "the group has no name"),
        (asking.rack_id.as_ref().is_some_and(|it| it.trim().is_empty()), "the rack id is empty"),
        (epoch < -1, "there is no such epoch"),
        (
            epoch == 0 && names.as_ref().is_none_or(Vec::is_empty),
            "a member joins with a subscription",
        ),
    ];
    if let Some((_, rule)) = rules.into_iter().find(|&(is_broken, _)| is_broken) {
        return Err(Refusal::new(Code::InvalidRequest, rule));
    }
    Ok(ShareHeartbeat {
        member_id: asking.member_id.to_string(),
        epoch,
        client_id: request.client_id.into(),
        host: context.client.principal.host,
        rack_id: asking.rack_id.map(|it| it.to_string()),
        topics: names.map(|names| names.iter().map(|it| it.to_string()).collect()),
    })
}

/// A subscription takes memory and may hold retention back, so it needs the right to read the topic.
fn subscribe(
    group: &str,
    assigned: &ShareAssigned,
    context: &mut Context,
) -> Vec<TaskHandle<Result<Summary, MetaError>>> {
    let mut handles = Vec::new();
    for &(topic, _, is_new) in &assigned.topics {
        let unread = context.catalog.with_id(topic).filter(|it| it.subscription(group).is_none());
        if unread.is_some_and(|it| {
            authorize::may(context, Operation::Read, Kind::Topic, &it.stored.name)
        }) {
            handles.push(context.tasks.push(Task::meta(Command::of_group(
                group,
                GroupCommand::Subscribe { topic, is_new },
            ))));
        }
    }
    handles
}

/// Clients know what to do about these.
fn refusal_for(error: MetaError) -> Option<Refusal> {
    match error {
        MetaError::Unknown => None,
        MetaError::NoRoom => Some(GroupError::NoRoom.into()),
        _ => Some(Refusal::new(Code::CoordinatorLoadInProgress, error)),
    }
}

fn describe(assigned: ShareAssigned, context: &Context) -> ShareGroupHeartbeatResponse {
    let topics = assigned.topics.iter().filter(|it| visible_name(context, it.0).is_some());
    let topics = topics.map(|&(id, count, _)| {
        TopicPartitions::default().with_topic_id(id.0).with_partitions((0..count as i32).collect())
    });
    ShareGroupHeartbeatResponse::default()
        .with_member_epoch(assigned.epoch)
        .with_heartbeat_interval_ms(assigned.heartbeat_ms as i32)
        .with_assignment(
            assigned.is_news.then(|| Assignment::default().with_topic_partitions(topics.collect())),
        )
}
