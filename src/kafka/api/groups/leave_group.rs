//! LeaveGroup, v0 to v5. From v3 it names any number of members, also by instance id alone.

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, identity, submit};
use crate::coordinator::group::Ask;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let LeaveGroupRequest { group_id, member_id, members, .. } =
        request.decode(&guard::LEAVE_GROUP, kafka)?;
    let names_one = request.version < 3;
    let leavers =
        members.iter().map(|it| identity(&it.member_id, it.group_instance_id.clone(), -1));
    let leavers = leavers.chain(names_one.then(|| identity(&member_id, None, -1))).collect();
    let asked = submit(context, &group_id, Ask::leave(leavers));
    Ok(Pending::after_tasks(request.version, move |outcomes, _| {
        let response = LeaveGroupResponse::default();
        let mut codes = match answer(asked, outcomes) {
            Ok(results) => results.into_iter().map(|it| Refusal::of(&it.map_err(Into::into)).0),
            Err(refusal) => return response.with_error_code(refusal.code()),
        };
        let results = members.into_iter().zip(&mut codes).map(|(member, code)| {
            MemberResponse::default()
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
                .with_error_code(code)
        });
        response.with_members(results.collect()).with_error_code(codes.next().unwrap_or(0))
    }))
}
