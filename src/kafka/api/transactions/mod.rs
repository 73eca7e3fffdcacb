//! The requests of transactions. Each names a task for the coordinator of its transactional id.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_transactions;
pub mod end_txn;
pub mod list_transactions;
pub mod txn_offset_commit;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ProducerId;

use super::{Context, Kafka, Pending, Request, Violation, guard};
use crate::auth::{Kind, Operation};
use crate::format::transaction::{Producer, State, Verdict};
use crate::kafka::error::Refusal;
use crate::kafka::pending::Outcomes;
use crate::kafka::rights;
use crate::meta::Internal;
use crate::shard::Task;
use crate::txn::{self, Ask, Reply, TxnError};

const MAX_ID_BYTES: usize = 512;

const STATES: [(&str, State); 6] = [
    ("Empty", State::Empty),
    ("Ongoing", State::Open),
    ("PrepareCommit", State::Decided(Verdict::Commit)),
    ("PrepareAbort", State::Decided(Verdict::Abort)),
    ("CompleteCommit", State::Complete(Verdict::Commit)),
    ("CompleteAbort", State::Complete(Verdict::Abort)),
];

pub fn task(context: &Context, id: &str, ask: Ask<Task>) -> Result<Task, Refusal> {
    let operation = if let Ask::Describe = ask { Operation::Describe } else { Operation::Write };
    rights::require(context, operation, Kind::TransactionalId, id)?;
    if !(1..=MAX_ID_BYTES).contains(&id.len()) {
        return Err(Refusal::new(
            Code::InvalidRequest,
            format!("a transactional id has 1 to {MAX_ID_BYTES} bytes"),
        ));
    }
    // Without one the client asks FindCoordinator, which sets them up.
    let route =
        context.catalog.coordinator_of(Internal::Transactions, id).ok_or(TxnError::Unavailable)?;
    Ok(Task::Txn(route, Box::new(txn::Request { id: id.into(), ask })))
}

/// A question that has a task, unless it has been refused already.
pub struct Asked(Result<(), Refusal>);

impl Asked {
    pub fn new(context: &mut Context, id: &str, ask: Ask<Task>) -> Self {
        Self(task(context, id, ask).map(|task| context.tasks.push(task)))
    }

    /// The reply, or the error's code. Early versions of each request call a fenced producer's epoch
    /// invalid.
    pub fn reply(self, outcomes: &mut Outcomes, knows_fencing: bool) -> Result<Reply, i16> {
        match self.0.map(|()| outcomes.next_transaction()) {
            Ok(Err(TxnError::Fenced)) if !knows_fencing => Err(Code::InvalidProducerEpoch.code()),
            reply => reply.and_then(|reply| Ok(reply?)).map_err(|refusal| refusal.code()),
        }
    }

    /// The error's code, and the producer that may go on.
    pub fn producer(self, outcomes: &mut Outcomes, knows_fencing: bool) -> (i16, Producer) {
        match self.reply(outcomes, knows_fencing) {
            Ok(Reply::Producer(producer)) => (0, producer),
            Ok(_) => unreachable!("the task was to begin or to end"),
            Err(code) => (code, Producer { id: -1, epoch: -1 }),
        }
    }
}

/// For a write that its coordinator has not let through. A client that `knows_abortable` can be
/// told that it need only abort.
pub fn refuse_write(error: TxnError, knows_abortable: bool) -> Refusal {
    match error {
        TxnError::Fenced => Refusal::new(Code::InvalidProducerEpoch, error),
        TxnError::NotEnlisted if knows_abortable => Refusal::new(Code::TransactionAbortable, error),
        _ => error.into(),
    }
}

pub fn producer(ProducerId(id): ProducerId, epoch: i16) -> Producer {
    Producer { id, epoch }
}

fn state_name(state: State) -> &'static str {
    STATES.iter().find(|(_, it)| *it == state).expect("each has one").0
}
