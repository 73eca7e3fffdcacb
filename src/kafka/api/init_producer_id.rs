//! InitProducerId, v0 to v5: a new id for an idempotent producer, or the next epoch of a
//! transactional one.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::transactions::{self, producer};
use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::{Kind, Operation};
use crate::coordinator::txn::{Ask, TxnError};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let InitProducerIdRequest {
        transactional_id,
        transaction_timeout_ms: timeout_ms,
        producer_id,
        producer_epoch,
        ..
    } = request.decode(&guard::INIT_PRODUCER_ID, kafka)?;
    let (version, response) = (request.version, InitProducerIdResponse::default());
    let Some(id) = transactional_id else {
        let take =
            |()| kafka.producer_ids.take(context.catalog).ok_or_else(|| TxnError::Loading.into());
        let response = match require_writing(context).and_then(take) {
            Ok(id) => response.with_producer_id(id.into()),
            Err(refusal) => response.with_error_code(refusal.code()).with_producer_epoch(-1),
        };
        return Ok(Pending::reply(version, response));
    };
    let own = Some(producer(producer_id, producer_epoch)).filter(|it| it.id >= 0);
    let asked = transactions::submit(context, &id, Ask::init(timeout_ms, own));
    Ok(Pending::after_tasks(version, move |outcomes, _| {
        let (error_code, next) = transactions::next_producer(asked, outcomes, version >= 4);
        response
            .with_error_code(error_code)
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch)
    }))
}

/// Whoever may write to some topic may do so idempotently (KIP-679).
fn require_writing(context: &Context) -> Result<(), Refusal> {
    if context.catalog.access.allows_any(&context.client.principal, Operation::Write, Kind::Topic) {
        return Ok(());
    }
    authorize::require_on_cluster(context, Operation::IdempotentWrite)
}
