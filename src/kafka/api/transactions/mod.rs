//! The requests of transactions. Each names a task for the coordinator of its transactional id.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_transactions;
pub mod end_txn;
pub mod list_transactions;
pub mod txn_offset_commit;
pub mod write_txn_markers;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ProducerId;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard};
use crate::auth::{Kind, Operation};
use crate::base::typed::Unpack;
use crate::coordinator::txn::{self, Ask, Reply, TxnError, TypedAsk};
use crate::format::transaction::{Producer, State, Verdict};
use crate::kafka::error::Refusal;
use crate::kafka::submitted::Submitted;
use crate::kafka::{authorize, leaders};
use crate::mail::{Outcomes, Task};
use crate::meta::{Internal, Route};

const MAX_ID_BYTES: usize = 512;

const STATES: [(&str, State); 6] = [
    ("Empty", State::Empty),
    ("Ongoing", State::Open),
    ("PrepareCommit", State::Decided(Verdict::Commit)),
    ("PrepareAbort", State::Decided(Verdict::Abort)),
    ("CompleteCommit", State::Complete(Verdict::Commit)),
    ("CompleteAbort", State::Complete(Verdict::Abort)),
];

pub fn submit<T>(context: &mut Context, id: &str, ask: TypedAsk<T>) -> Submitted<T> {
    let route = admit(context, id, ask.request())?;
    let task = if context.catalog.cluster.is_some() { txn::task_in_cluster } else { txn::task };
    Ok(context.tasks.push(task(route, id.into(), ask)))
}

/// Checks the client's rights and the transactional id, and finds the id's coordinator.
fn admit(context: &Context, id: &str, ask: &Ask<Task>) -> Result<Route, Refusal> {
    let operation = if let Ask::Describe = ask { Operation::Describe } else { Operation::Write };
    authorize::require(context, operation, Kind::TransactionalId, id)?;
    if !(1..=MAX_ID_BYTES).contains(&id.len()) {
        return Err(Refusal::new(
            Code::InvalidRequest,
            format!("a transactional id has 1 to {MAX_ID_BYTES} bytes"),
        ));
    }
    if let &Ask::Init { timeout_ms, .. } = ask
        && i64::from(timeout_ms) > context.catalog.broker_settings.max_transaction_timeout_ms()
    {
        return Err(TxnError::InvalidTimeout.into());
    }
    // A write goes to its participant's node.
    if !matches!(ask, Ask::Write { .. }) {
        leaders::require_coordinator(Internal::Transactions, id, context)?;
    }
    // Without a coordinator the client asks FindCoordinator, which creates the internal topic.
    Ok(context.catalog.coordinator_of(Internal::Transactions, id).ok_or(TxnError::Unavailable)?)
}

/// The coordinator's reply, or the error's code. Early versions of each request call a fenced producer's
/// epoch invalid.
fn reply<T: Unpack<Reply>>(
    submitted: Submitted<Result<T, TxnError>>,
    outcomes: &mut Outcomes,
    knows_fencing: bool,
) -> Result<T, i16> {
    outcomes.take(submitted.map_err(|refusal| refusal.code())?).map_err(|error| match error {
        TxnError::Fenced if !knows_fencing => {
            Refusal::new(Code::InvalidProducerEpoch, error).code()
        }
        error => Refusal::from(error).code(),
    })
}

/// The error's code, and the producer that may go on.
pub fn next_producer(
    submitted: Submitted<Result<Producer, TxnError>>,
    outcomes: &mut Outcomes,
    knows_fencing: bool,
) -> (i16, Producer) {
    match reply(submitted, outcomes, knows_fencing) {
        Ok(producer) => (0, producer),
        Err(code) => (code, Producer { id: -1, epoch: -1 }),
    }
}

pub fn producer(ProducerId(id): ProducerId, epoch: i16) -> Producer {
    Producer { id, epoch }
}

fn state_name(state: State) -> &'static str {
    STATES.iter().find(|(_, it)| *it == state).expect("each has one").0
}
