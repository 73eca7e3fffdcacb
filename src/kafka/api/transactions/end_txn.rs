//! EndTxn, v0 to v5. The reply comes when every partition and group has the outcome, so what was
//! committed can be read at once. From v5 on it also gives the producer a new epoch (KIP-890).

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::{
    Context, Kafka, Pending, ProtocolError, Request, Verdict, guard, next_producer, producer,
    submit,
};
use crate::coordinator::txn::Ask;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let EndTxnRequest { transactional_id, producer_id, producer_epoch, committed, .. } =
        request.decode(&guard::END_TXN, kafka)?;
    let (version, verdict) =
        (request.version, if committed { Verdict::Commit } else { Verdict::Abort });
    let end = Ask::end(producer(producer_id, producer_epoch), verdict, version >= 5);
    let asked = submit(context, &transactional_id, end);
    Ok(Pending::after_tasks(version, move |outcomes, _| {
        let (error_code, next) = next_producer(asked, outcomes, version >= 2);
        EndTxnResponse::default()
            .with_error_code(error_code)
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch)
    }))
}
