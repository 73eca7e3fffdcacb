//! Heartbeat, v0 to v4. It is how a member learns that it has to join again.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Context, Kafka, Pending, Request, Violation, ask, guard, identity};
use crate::group::Ask;
use crate::kafka::error::Refusal;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let HeartbeatRequest { group_id, generation_id, member_id, group_instance_id, .. } =
        request.decode(&guard::HEARTBEAT, kafka)?;
    let asked = ask(
        context,
        &group_id,
        Ask::Heartbeat(identity(&member_id, group_instance_id, generation_id)),
    );
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        HeartbeatResponse::default().with_error_code(Refusal::of(&asked.reply(outcomes)).0)
    }))
}
