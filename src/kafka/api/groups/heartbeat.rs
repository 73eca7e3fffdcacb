//! Heartbeat, v0 to v4. It is how a member learns that it has to join again.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, identity, submit};
use crate::coordinator::group::Ask;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let HeartbeatRequest { group_id, generation_id, member_id, group_instance_id, .. } =
        request.decode(&guard::HEARTBEAT, kafka)?;
    let asked = submit(
        context,
        &group_id,
        Ask::heartbeat(identity(&member_id, group_instance_id, generation_id)),
    );
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        HeartbeatResponse::default().with_error_code(Refusal::of(&answer(asked, outcomes)).0)
    }))
}
