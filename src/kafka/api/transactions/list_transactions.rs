//! ListTransactions, v0 to v2. It is refused if any coordinator cannot answer.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{
    ListTransactionsRequest, ListTransactionsResponse, TransactionalId,
};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, STATES, Streamed, guard, reply,
    state_name,
};
use crate::auth::{Kind, Operation};
use crate::coordinator::group::compile_pattern;
use crate::coordinator::txn::{self, Ask};
use crate::format::transaction::Stored;
use crate::kafka::authorize;
use crate::mail::Outcomes;
use crate::meta::Internal;

/// Kafka's other states, which no id here is ever in.
const UNUSED_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ListTransactionsRequest {
        state_filters,
        producer_id_filters,
        duration_filter,
        transactional_id_pattern,
        ..
    } = request.decode(&guard::LIST_TRANSACTIONS, kafka)?;
    let pattern = transactional_id_pattern.filter(|it| !it.is_empty());
    let Ok(pattern) = pattern.map(|it| compile_pattern(&it)).transpose() else {
        let code = ResponseError::InvalidRegularExpression.code();
        return Ok(Pending::reply(
            request.version,
            ListTransactionsResponse::default().with_error_code(code),
        ));
    };
    let report = context.reserve_report(usize::MAX)?;
    let coordinators = context.catalog.coordinators(Internal::Transactions);
    let list = |route| context.tasks.push(txn::task(route, String::new(), Ask::list()));
    let (handles, now_ms) = (Vec::from_iter(coordinators.map(list)), context.now.unix_ms);
    let gather = move |outcomes: &mut Outcomes, context: &Context| {
        let states = BTreeSet::from_iter(state_filters.iter().map(|it| it.as_str()));
        let producers = BTreeSet::from_iter(producer_id_filters.iter().map(|it| it.0));
        let passes = |id: &str, it: &Stored| {
            authorize::may(context, Operation::Describe, Kind::TransactionalId, id)
                && pattern.as_ref().is_none_or(|it| it.is_match(id))
                && (states.is_empty() || states.contains(state_name(it.state)))
                && (producers.is_empty() || producers.contains(&it.producer.id))
                && (duration_filter < 0
                    || (it.began_unix_ms >= 0 && now_ms - it.began_unix_ms > duration_filter))
        };
        let (response, mut listed) = (ListTransactionsResponse::default(), Vec::new());
        for handle in handles {
            let all = match reply(Ok(handle), outcomes, true) {
                Ok(all) => all,
                Err(code) => return (response.with_error_code(code), Rc::default()),
            };
            listed.extend(all.into_iter().filter(|(id, it)| passes(id, it)).map(|(id, it)| {
                TransactionState::default()
                    .with_transactional_id(TransactionalId(id.into()))
                    .with_producer_id(it.producer.id.into())
                    .with_transaction_state(state_name(it.state).into())
            }));
        }
        let is_known =
            |name: &str| UNUSED_STATES.contains(&name) || STATES.iter().any(|it| it.0 == name);
        let unknown = state_filters.iter().filter(|it| !is_known(it)).cloned().collect();
        (response.with_unknown_state_filters(unknown), Rc::from(listed))
    };
    let respond = |(response, states): &(ListTransactionsResponse, Rc<[TransactionState]>)| {
        let response = response.clone();
        Encoder::list(
            move |all| response.clone().with_transaction_states(all),
            states,
            Clone::clone,
        )
    };
    Ok(Streamed::single(request.version, gather, respond).charged_to(report).into())
}
