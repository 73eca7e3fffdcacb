//! What a transaction's coordinator asks its runtime to do.

use super::{Reply, TxnError};
use crate::base::ids::Ticket;
use crate::format::transaction::{Participant, Producer, Verdict};

#[derive(Debug)]
pub enum Effect<W> {
    Reply(Ticket, Result<Reply, TxnError>),
    /// When a write or a marker is done, the coordinator's `on_done` is called with its transactional id.
    Write(String, Ticket, W),
    /// With the transaction's number.
    Mark(String, Participant, Producer, Verdict, u32),
}
