//! AddOffsetsToTxn, v0 to v4: lets a transaction commit offsets for a group.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{Asked, Context, Kafka, Pending, Request, Violation, guard, producer};
use crate::auth::{Kind, Operation};
use crate::format::transaction::Participant;
use crate::kafka::api::groups::check_name;
use crate::kafka::rights;
use crate::txn::Ask;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id, .. } =
        request.decode(&guard::ADD_OFFSETS_TO_TXN, kafka)?;
    let enlist = Ask::Enlist(
        producer(producer_id, producer_epoch),
        vec![Participant::Group(group_id.to_string())],
    );
    let allowed = rights::require(context, Operation::Read, Kind::Group, &group_id);
    let asked = Asked(
        allowed
            .and(check_name(&group_id))
            .and_then(|()| Asked::new(context, &transactional_id, enlist).0),
    );
    let version = request.version;
    Ok(Pending::after_tasks(version, move |outcomes, _| {
        AddOffsetsToTxnResponse::default()
            .with_error_code(asked.reply(outcomes, version >= 2).err().unwrap_or(0))
    }))
}
