//! SyncGroup, v0 to v5. Each member gets the leader's bytes for it, untouched, once they are durable.

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, identity, owned,
    submit,
};
use crate::coordinator::group::{Ask, Sync, SyncReply};
use crate::kafka::submitted::answer;
use crate::mail::Outcomes;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: SyncGroupRequest = request.decode(&guard::SYNC_GROUP, kafka)?;
    let sync = Sync {
        identity: identity(&asking.member_id, asking.group_instance_id, asking.generation_id),
        protocol_type: owned(asking.protocol_type),
        protocol: owned(asking.protocol_name),
        assignments: asking
            .assignments
            .iter()
            .map(|it| (it.member_id.to_string(), Bytes::copy_from_slice(&it.assignment)))
            .collect(),
        _frame: request.hand_over(),
    };
    let asked = submit(context, &asking.group_id, Ask::sync(sync));
    let respond = |outcomes: &mut Outcomes, _: &Context| match answer(asked, outcomes) {
        Ok(SyncReply { protocol_type, protocol, assignment }) => SyncGroupResponse::default()
            .with_protocol_type(Some(protocol_type.into()))
            .with_protocol_name(protocol.map(Into::into))
            .with_assignment(assignment),
        Err(refusal) => SyncGroupResponse::default().with_error_code(refusal.code()),
    };
    Ok(Streamed::single(request.version, respond, |it| Encoder::whole(it.clone())).into())
}
