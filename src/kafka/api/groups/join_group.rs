//! JoinGroup, v0 to v9. The reply comes when the rebalance is complete. In v0 the session time-out is
//! also the time that a rebalance waits.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, owned, submit,
};
use crate::coordinator::group::{Ask, Join, JoinReply, Joined};
use crate::format::group::ClassicMember;
use crate::kafka::submitted::answer;
use crate::mail::Outcomes;

/// Its id, its instance id and its metadata, which it shares with the coordinator.
type Member = (String, Option<String>, Bytes);

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: JoinGroupRequest = request.decode(&guard::JOIN_GROUP, kafka)?;
    let (version, member_id) = (request.version, asking.member_id.to_string());
    let rebalance_ms =
        if version == 0 { asking.session_timeout_ms } else { asking.rebalance_timeout_ms };
    let member = ClassicMember {
        instance_id: owned(asking.group_instance_id),
        client_id: request.client_id.into(),
        host: context.client.principal.host,
        session_ms: asking.session_timeout_ms.max(0) as u32,
        rebalance_ms: rebalance_ms.max(0) as u32,
        protocols: asking
            .protocols
            .iter()
            .map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)))
            .collect(),
        assignment: Bytes::new(),
    };
    let join = Join {
        member_id: member_id.clone(),
        protocol_type: asking.protocol_type.to_string(),
        member,
        takes_id_first: version >= 4,
        may_skip_assignment: version >= 9,
        _frame: request.hand_over(),
    };
    let asked = submit(context, &asking.group_id, Ask::join(join));
    let respond = move |outcomes: &mut Outcomes, _: &Context| {
        let (error_code, member_id) = match answer(asked, outcomes) {
            Ok(JoinReply::Joined(joined)) => return describe(joined),
            Ok(JoinReply::MemberIdRequired(member_id)) => {
                (Code::MemberIdRequired.code(), member_id)
            }
            Err(refusal) => (refusal.code(), member_id),
        };
        let response = JoinGroupResponse::default()
            .with_error_code(error_code)
            .with_member_id(member_id.into())
            .with_protocol_name((version < 7).then(Default::default));
        (response, Rc::default())
    };
    let encode = |(response, members): &(JoinGroupResponse, Rc<[Member]>)| {
        let response = response.clone();
        Encoder::list(move |all| response.clone().with_members(all), members, describe_member)
    };
    Ok(Streamed::single(version, respond, encode).charged_to_lane().into())
}

fn describe_member((id, instance_id, metadata): &Member) -> JoinGroupResponseMember {
    JoinGroupResponseMember::default()
        .with_member_id(id.clone().into())
        .with_group_instance_id(instance_id.clone().map(Into::into))
        .with_metadata(metadata.clone())
}

fn describe(joined: Joined) -> (JoinGroupResponse, Rc<[Member]>) {
    let response = JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skips_assignment)
        .with_member_id(joined.member_id.into());
    (response, joined.members.into())
}
