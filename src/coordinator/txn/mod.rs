//! Transactions: writes to any partitions and groups that count together or not at all.
//!
//! A [`Coordinator`] is a state machine without I/O. *Every write of a transaction passes through
//! it*, and it sends the markers the same way. So no write can overtake a marker, or arrive where no
//! marker will, and the participants need no rules of their own. In order:
//!
//! 1. A participant is enlisted, durably, before a write to it is let through.
//! 2. Every write is answered only when it is synced. The decision waits for them all.
//! 3. The decision is one record. When that is durable, each participant gets a marker.
//! 4. When those are synced, the client is told, and the id is free for its next transaction.
//!
//! After a crash, step 3 is done again for what was decided, and what was open stays open until its
//! producer ends it, is replaced, or times out.
//!
//! In a cluster no path keeps that order, since a deposed coordinator's message may follow its successor's. So the
//! transactions of an id are numbered. A write stays at its participant, which gets a *grant* with the number once it
//! is enlisted, and the marker has the number too. A participant remembers the last number that has ended there, and
//! takes no grant or marker up to that. A client that commits has had its writes answered, so the decision need not
//! wait for any.

mod coordinator;
mod effect;
mod entry;
mod eviction;
mod grants;
mod hold;
mod markers;
mod request;
mod rules;
mod state_machine;
#[cfg(test)]
mod tests;
mod typed;

pub use self::coordinator::Coordinator;
pub use self::coordinator::LISTED;
pub use self::effect::Effect;
pub use self::eviction::CLI_ID_PREFIX;
pub use self::grants::Grants;
pub use self::markers::mark;
pub use self::request::{Ask, Reply, Request, TxnError};
pub(super) use self::state_machine::Transactions;
pub use self::state_machine::{task, task_in_cluster};
pub use self::typed::{Forwarded, TypedAsk};
