//! What can be asked of a transactional id, and what it answers.

use crate::format::transaction::{Participant, Producer, Stored, Verdict};

/// `W` is a write, which only its participant understands.
#[derive(Debug)]
pub struct Request<W> {
    pub id: String,
    pub ask: Ask<W>,
}

/// Each variant has a typed constructor, which describes it and names its reply.
#[derive(Debug)]
pub enum Ask<W> {
    Init { timeout_ms: i32, own: Option<Producer> },
    Enlist(Producer, Vec<Participant>),
    Write { producer: Producer, to: Participant, enlists: bool, write: W },
    Grant { producer: Producer, to: Participant, enlists: bool },
    End { producer: Producer, verdict: Verdict, renews: bool },
    Describe,
    List,
    ListOpen,
    Abort(Producer),
    Hold(u64),
    Release(u64),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    Released,
    Producer(Producer),
    Granted(u32),
    Described(Stored),
    Listed(Vec<(String, Stored)>),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
pub enum TxnError {
    #[error("the transaction's coordinator is not available")]
    Unavailable,
    #[error("the transaction's coordinator is still loading")]
    Loading,
    #[error("the last transaction has not reached all its partitions yet")]
    Busy,
    #[error("the transactional id is not known")]
    UnknownId,
    #[error("the transactional id has expired, or belongs to another producer id")]
    UnknownProducer,
    #[error("the producer has been replaced, or its transaction has timed out")]
    Fenced,
    #[error("the partition is not part of an open transaction")]
    NotEnlisted,
    #[error("there is no transaction that could end so")]
    NotOpen,
    #[error("a transaction's time-out must be from 1 ms to the broker's --transaction-max-timeout")]
    InvalidTimeout,
    #[error("open transactions have used up their memory; raise the broker's --memory")]
    NoRoom,
    #[error(
        "transactional ids have used up their memory, so new ones are refused until some have been idle for a day; \
         reuse ids, or raise the broker's --memory"
    )]
    TooManyIds,
}
