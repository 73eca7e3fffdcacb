//! DescribeTransactions, v0. A group whose offsets are in the transaction is not shown.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, reply, state_name,
    submit,
};
use crate::auth::{Kind, Operation};
use crate::coordinator::txn::{Ask, TxnError};
use crate::format::transaction::{Participant, Stored};
use crate::kafka::api::groups::by_topic;
use crate::kafka::authorize;
use crate::kafka::targets::visible_name;
use crate::meta::Internal;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeTransactionsRequest { transactional_ids, .. } =
        request.decode(&guard::DESCRIBE_TRANSACTIONS, kafka)?;
    let report = context.reserve_report(usize::MAX)?;
    let has_any = context.catalog.has_coordinators(Internal::Transactions);
    // Each is described once, or a small request could ask for a huge reply.
    let ids = BTreeSet::from_iter(transactional_ids);
    let asked = Vec::from_iter(ids.into_iter().map(|id| {
        if has_any {
            return (submit(context, &id, Ask::describe()), id);
        }
        let allowed = authorize::require(context, Operation::Describe, Kind::TransactionalId, &id);
        (allowed.and(Err(TxnError::UnknownId.into())), id)
    }));
    Ok(Streamed::array_of(
        request.version,
        asked,
        move |(asked, id), outcomes, context| {
            let state = match reply(asked, outcomes, true) {
                Ok(stored) => describe(stored, context),
                Err(code) => TransactionState::default().with_error_code(code),
            };
            state.with_transactional_id(id)
        },
        |state| Encoder::whole(state.clone()),
        |states| DescribeTransactionsResponse::default().with_transaction_states(states),
    )
    .charged_to(report)
    .into())
}

fn describe(stored: Stored, context: &Context) -> TransactionState {
    let partitions = stored.participants.into_iter().filter_map(|participant| match participant {
        Participant::Partition(partition) => Some(partition),
        Participant::Group(_) => None,
    });
    let topics = by_topic(&partitions.collect()).into_iter().filter_map(|(id, partitions)| {
        let name = visible_name(context, id)?;
        Some(TopicData::default().with_topic(name).with_partitions(partitions))
    });
    TransactionState::default()
        .with_transaction_state(state_name(stored.state).into())
        .with_transaction_timeout_ms(stored.timeout_ms as i32)
        .with_transaction_start_time_ms(stored.began_unix_ms)
        .with_producer_id(stored.producer.id.into())
        .with_producer_epoch(stored.producer.epoch)
        .with_topics(topics.collect())
}
