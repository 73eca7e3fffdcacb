//! SyncGroup, v0 to v5. Each member gets the leader's bytes for it, untouched, once they are durable.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{Context, Kafka, Pending, Request, Violation, ask, guard, identity, owned};
use crate::group::{Ask, Reply, Sync};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let asking: SyncGroupRequest = request.decode(&guard::SYNC_GROUP, kafka)?;
    request.hand_over();
    let sync = Sync {
        identity: identity(&asking.member_id, asking.group_instance_id, asking.generation_id),
        protocol_type: owned(asking.protocol_type),
        protocol: owned(asking.protocol_name),
        assignments: asking
            .assignments
            .iter()
            .map(|it| (it.member_id.to_string(), it.assignment.to_vec()))
            .collect(),
    };
    let asked = ask(context, &asking.group_id, Ask::Sync(sync));
    Ok(Pending::after_tasks(request.version, |outcomes, _| match asked.reply(outcomes) {
        Ok(Reply::Synced { protocol_type, protocol, assignment }) => SyncGroupResponse::default()
            .with_protocol_type(Some(protocol_type.into()))
            .with_protocol_name(protocol.map(Into::into))
            .with_assignment(assignment.into()),
        Ok(_) => unreachable!("the task was a sync"),
        Err(refusal) => SyncGroupResponse::default().with_error_code(refusal.code()),
    }))
}
