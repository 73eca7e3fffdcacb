//! ConsumerGroupDescribe, v0 and v1. A classic group is not found, and the client then asks
//! DescribeGroups. Topics that the client may not describe are left out.

use std::rc::Rc;

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName,
};

use super::{
    ASSIGNORS, Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, by_topic, guard,
    host_name, submit_each,
};
use crate::auth::{Kind, Operation};
use crate::coordinator::group::{Ask, GroupError, Members, Summary};
use crate::format::group::{ConsumerMember, Partitions};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::kafka::targets::visible_name;

const CONSUMER_MEMBER: i8 = 1;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ConsumerGroupDescribeRequest { group_ids, include_authorized_operations, .. } =
        request.decode(&guard::CONSUMER_GROUP_DESCRIBE, kafka)?;
    let report = context.reserve_report(usize::MAX)?;
    let asked = submit_each(context, group_ids, Ask::describe);
    Ok(Streamed::array_of(
        request.version,
        asked,
        move |(asked, name), outcomes, context| {
            let operations =
                authorize::operations(context, Kind::Group, &name, include_authorized_operations);
            let group = answer(asked, outcomes).and_then(|reply| describe(reply, context));
            let (error_code, message) = Refusal::of(&group);
            let mut group = group
                .map(|group| group.with_authorized_operations(operations))
                .unwrap_or_default()
                .with_group_id(name)
                .with_error_code(error_code)
                .with_error_message(message);
            let members = Rc::from(std::mem::take(&mut group.members));
            (group, members)
        },
        |(group, members)| {
            let group = group.clone();
            Encoder::list(move |all| group.clone().with_members(all), members, Clone::clone)
        },
        |groups| ConsumerGroupDescribeResponse::default().with_groups(groups),
    )
    .charged_to(report)
    .into())
}

fn describe(
    (summary, members): (Summary, Members),
    context: &Context,
) -> Result<DescribedGroup, Refusal> {
    let Members::Consumer { epoch, assignor, members } = members else {
        let is_share = matches!(members, Members::Share { .. });
        return Err(if is_share { GroupError::IsShare } else { GroupError::OtherProtocol }.into());
    };
    let (assignor, _) = ASSIGNORS.into_iter().find(|it| it.1 == assignor).expect("each has a name");
    let members =
        members.into_iter().map(|(id, it)| describe_member(it, context).with_member_id(id.into()));
    Ok(DescribedGroup::default()
        .with_group_state(summary.state.into())
        .with_group_epoch(epoch)
        .with_assignment_epoch(epoch)
        .with_assignor_name(assignor.into())
        .with_members(members.collect()))
}

fn describe_member(member: ConsumerMember, context: &Context) -> Member {
    let assignment = |partitions: &Partitions| {
        let topics = by_topic(partitions).into_iter().filter_map(|(id, partitions)| {
            let name = visible_name(context, id)?;
            Some(
                TopicPartitions::default()
                    .with_topic_id(id.0)
                    .with_topic_name(name)
                    .with_partitions(partitions),
            )
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    Member::default()
        .with_instance_id(member.instance_id.map(Into::into))
        .with_rack_id(member.rack_id.map(Into::into))
        .with_member_epoch(member.epoch)
        .with_client_id(member.client_id.into())
        .with_client_host(host_name(member.host))
        .with_subscribed_topic_names(
            member
                .topics
                .into_iter()
                .filter(|it| authorize::may(context, Operation::Describe, Kind::Topic, it))
                .map(|it| TopicName(it.into()))
                .collect(),
        )
        .with_subscribed_topic_regex(
            Some(member.pattern).filter(|it| !it.is_empty()).map(Into::into),
        )
        .with_assignment(assignment(&member.assigned))
        .with_target_assignment(assignment(&member.target))
        .with_member_type(CONSUMER_MEMBER)
}
