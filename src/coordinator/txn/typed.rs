//! The typed form of each [`Ask`]: its constructor says what it is answered with.

use super::{Ask, Reply, TxnError};
use crate::base::typed::{Typed, Unpack, unpack};
use crate::format::transaction::{Participant, Producer, Stored, Verdict};
use crate::mail::{Outcome, Task, TypedTask};

/// A request to a transaction's coordinator whose outcome is a `T`.
pub type TypedAsk<T> = Typed<Ask<Task>, T>;

/// The participant's outcome of a transactional write, or the error with which the coordinator has refused
/// to forward it.
pub struct Forwarded<T>(pub Result<T, TxnError>);

impl Ask<Task> {
    /// Takes the id over, and aborts its open transaction. A producer that had the id before names itself
    /// in `own`, and is refused if another has the id now.
    pub fn init(timeout_ms: i32, own: Option<Producer>) -> TypedAsk<Result<Producer, TxnError>> {
        Typed::new(Self::Init { timeout_ms, own })
    }

    pub fn enlist(
        producer: Producer,
        participants: Vec<Participant>,
    ) -> TypedAsk<Result<(), TxnError>> {
        Typed::new(Self::Enlist(producer, participants))
    }

    /// Forwards `write` to the participant `to`. If it `enlists`, the participant is added when necessary.
    pub fn write<T>(
        producer: Producer,
        to: Participant,
        enlists: bool,
        write: TypedTask<T>,
    ) -> TypedAsk<Forwarded<T>> {
        Typed::new(Self::Write { producer, to, enlists, write: write.split().0 })
    }

    /// Like [`Self::write`], for a write that stays where it is. Gives the transaction's number.
    pub fn grant(
        producer: Producer,
        to: Participant,
        enlists: bool,
    ) -> TypedAsk<Result<u32, TxnError>> {
        Typed::new(Self::Grant { producer, to, enlists })
    }

    /// Gives the producer that may go on. If it `renews`, that has a new epoch, so that no delayed request
    /// can be taken for one of the next transaction.
    pub fn end(
        producer: Producer,
        verdict: Verdict,
        renews: bool,
    ) -> TypedAsk<Result<Producer, TxnError>> {
        Typed::new(Self::End { producer, verdict, renews })
    }

    /// Has no more commits decided for a moment. Is answered once those under way are complete.
    pub fn hold(number: u64) -> TypedAsk<Result<(), TxnError>> {
        Typed::new(Self::Hold(number))
    }

    /// Succeeds only if that hold has lasted until now.
    pub fn release(number: u64) -> TypedAsk<Result<(), TxnError>> {
        Typed::new(Self::Release(number))
    }

    pub fn describe() -> TypedAsk<Result<Stored, TxnError>> {
        Typed::new(Self::Describe)
    }

    /// Aborts this producer's open transaction, whatever its id, as a time-out would. Is answered once that is complete.
    pub fn abort(producer: Producer) -> TypedAsk<Result<(), TxnError>> {
        Typed::new(Self::Abort(producer))
    }

    /// Like [`Self::list`], for the oldest of the transactions that hold readers back, with some of their participants.
    pub fn list_open() -> TypedAsk<Result<Vec<(String, Stored)>, TxnError>> {
        Typed::new(Self::ListOpen)
    }

    /// Gives all the coordinator's ids, but not their participants.
    pub fn list() -> TypedAsk<Result<Vec<(String, Stored)>, TxnError>> {
        Typed::new(Self::List)
    }
}

unpack!(Reply {
    (): Reply::Done | Reply::Released => (),
    u32: Reply::Granted(number) => number,
    Producer: Reply::Producer(producer) => producer,
    Stored: Reply::Described(stored) => stored,
    Vec<(String, Stored)>: Reply::Listed(ids) => ids,
});

impl<T: Unpack<Reply>> Unpack<Outcome> for Result<T, TxnError> {
    fn unpack(outcome: Outcome) -> Option<Self> {
        let Outcome::Coordinator(reply) = outcome else { return None };
        match *reply.downcast::<Result<Reply, TxnError>>().ok()? {
            Ok(reply) => T::unpack(reply).map(Ok),
            Err(error) => Some(Err(error)),
        }
    }
}

impl<T: Unpack<Outcome>> Unpack<Outcome> for Forwarded<T> {
    fn unpack(outcome: Outcome) -> Option<Self> {
        if let Outcome::Coordinator(reply) = &outcome
            && let Some(Err(error)) = reply.downcast_ref::<Result<Reply, TxnError>>()
        {
            return Some(Self(Err(*error)));
        }
        T::unpack(outcome).map(|outcome| Self(Ok(outcome)))
    }
}
