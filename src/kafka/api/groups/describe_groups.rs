//! DescribeGroups, v0 to v6, for classic groups. Any other is "Dead", and from v6 also an error.

use std::rc::Rc;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, host_name,
    submit_each,
};
use crate::auth::Kind;
use crate::coordinator::group::{Ask, GroupError, Members, Summary};
use crate::format::group::ClassicMember;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeGroupsRequest { groups, include_authorized_operations, .. } =
        request.decode(&guard::DESCRIBE_GROUPS, kafka)?;
    let report = context.reserve_report(usize::MAX)?;
    let (version, asked) = (request.version, submit_each(context, groups, Ask::describe));
    Ok(Streamed::array_of(
        version,
        asked,
        move |(asked, name), outcomes, context| {
            let operations =
                authorize::operations(context, Kind::Group, &name, include_authorized_operations);
            let mut group = describe(answer(asked, outcomes), version).with_group_id(name);
            if group.error_code == 0 {
                group.authorized_operations = operations;
            }
            let members = Rc::from(std::mem::take(&mut group.members));
            (group, members)
        },
        |(group, members)| {
            let group = group.clone();
            Encoder::list(move |all| group.clone().with_members(all), members, Clone::clone)
        },
        |groups| DescribeGroupsResponse::default().with_groups(groups),
    )
    .charged_to(report)
    .into())
}

fn describe(reply: Result<(Summary, Members), Refusal>, version: i16) -> DescribedGroup {
    let group = DescribedGroup::default();
    let refusal = match reply {
        Ok((summary, Members::Classic(protocol, members))) => {
            let members = members
                .into_iter()
                .map(|(id, it)| describe_member(it, &protocol).with_member_id(id.into()));
            return group
                .with_members(members.collect())
                .with_group_state(summary.state.into())
                .with_protocol_type(summary.protocol_type.into())
                .with_protocol_data(protocol.unwrap_or_default().into());
        }
        Ok((_, Members::Share { .. })) => GroupError::IsShare.into(),
        Ok(_) => GroupError::OtherProtocol.into(),
        Err(refusal) => refusal,
    };
    let is_dead = refusal.is(kafka_protocol::ResponseError::GroupIdNotFound);
    let group = if is_dead { group.with_group_state("Dead".into()) } else { group };
    match version {
        6.. => group.with_error_code(refusal.code()).with_error_message(refusal.text()),
        _ if is_dead => group,
        _ => group.with_error_code(refusal.code()),
    }
}

/// Only a stable group has a protocol, and with it metadata and assignments that hold.
fn describe_member(member: ClassicMember, protocol: &Option<String>) -> DescribedGroupMember {
    let metadata = member.protocols.into_iter().find(|(name, _)| Some(name) == protocol.as_ref());
    let (metadata, assignment) =
        metadata.map(|(_, it)| (it, member.assignment)).unwrap_or_default();
    DescribedGroupMember::default()
        .with_group_instance_id(member.instance_id.map(Into::into))
        .with_client_id(member.client_id.into())
        .with_client_host(host_name(member.host))
        .with_member_metadata(metadata)
        .with_member_assignment(assignment)
}
