//! AddOffsetsToTxn, v0 to v4: lets a transaction commit offsets for a group.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, producer, reply, submit};
use crate::auth::{Kind, Operation};
use crate::coordinator::txn::Ask;
use crate::format::transaction::Participant;
use crate::kafka::api::groups::check_name;
use crate::kafka::authorize;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id, .. } =
        request.decode(&guard::ADD_OFFSETS_TO_TXN, kafka)?;
    let enlist = Ask::enlist(
        producer(producer_id, producer_epoch),
        vec![Participant::Group(group_id.to_string())],
    );
    let allowed = authorize::require(context, Operation::Read, Kind::Group, &group_id);
    let asked = allowed
        .and(check_name(&group_id))
        .and_then(|()| submit(context, &transactional_id, enlist));
    let version = request.version;
    Ok(Pending::after_tasks(version, move |outcomes, _| {
        AddOffsetsToTxnResponse::default()
            .with_error_code(reply(asked, outcomes, version >= 2).err().unwrap_or(0))
    }))
}
