//! ShareGroupDescribe, v1. Topics that the client may not describe are left out.

use std::rc::Rc;

use kafka_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ShareGroupDescribeRequest, ShareGroupDescribeResponse, TopicName};

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, groups, guard};
use crate::auth::{Kind, Operation};
use crate::coordinator::group::{Ask, GroupError, Members, Summary};
use crate::format::group::ShareMember;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::kafka::targets::visible_name;

/// A member without its partitions' numbers, and how many each of its topics has. Listing them takes far more memory.
type Listed = (Member, Vec<u32>);

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ShareGroupDescribeRequest { group_ids, include_authorized_operations, .. } =
        request.decode(&guard::SHARE_GROUP_DESCRIBE, kafka)?;
    let report = context.reserve_report(usize::MAX)?;
    let asked = groups::submit_each(context, group_ids, Ask::describe);
    Ok(Streamed::array_of(
        request.version,
        asked,
        move |(asked, name), outcomes, context| {
            let operations =
                authorize::operations(context, Kind::Group, &name, include_authorized_operations);
            let described = answer(asked, outcomes).and_then(|it| describe(it, context));
            let (error_code, message) = Refusal::of(&described);
            let (group, members) = described
                .map(|it| (it.0.with_authorized_operations(operations), it.1))
                .unwrap_or_default();
            (
                group.with_group_id(name).with_error_code(error_code).with_error_message(message),
                Rc::from(members),
            )
        },
        |(group, members)| {
            let group = group.clone();
            Encoder::list(move |all| group.clone().with_members(all), members, list_partitions)
        },
        |groups| ShareGroupDescribeResponse::default().with_groups(groups),
    )
    .charged_to(report)
    .into())
}

fn describe(
    (summary, members): (Summary, Members),
    context: &Context,
) -> Result<(DescribedGroup, Vec<Listed>), Refusal> {
    let Members::Share { epoch, members } = members else {
        return Err(GroupError::NotShare.into());
    };
    let group = DescribedGroup::default()
        .with_group_state(summary.state.into())
        .with_group_epoch(epoch)
        .with_assignment_epoch(epoch)
        .with_assignor_name("simple".into());
    Ok((group, members.into_iter().map(|(id, it)| describe_member(id, it, context)).collect()))
}

fn describe_member(id: String, member: ShareMember, context: &Context) -> Listed {
    let assigned = member.assigned.iter().filter_map(|(&id, &count)| {
        Some((
            TopicPartitions::default()
                .with_topic_id(id.0)
                .with_topic_name(visible_name(context, id)?),
            count,
        ))
    });
    let (topics, counts) = assigned.unzip();
    let names = member
        .topics
        .into_iter()
        .filter(|it| authorize::may(context, Operation::Describe, Kind::Topic, it));
    let member = Member::default()
        .with_member_id(id.into())
        .with_rack_id(member.rack_id.map(Into::into))
        .with_member_epoch(member.epoch)
        .with_client_id(member.client_id.into())
        .with_client_host(groups::host_name(member.host))
        .with_subscribed_topic_names(names.map(|it| TopicName(it.into())).collect())
        .with_assignment(Assignment::default().with_topic_partitions(topics));
    (member, counts)
}

fn list_partitions((member, counts): &Listed) -> Member {
    let mut member = member.clone();
    for (topic, &count) in member.assignment.topic_partitions.iter_mut().zip(counts) {
        topic.partitions = (0..count as i32).collect();
    }
    member
}
