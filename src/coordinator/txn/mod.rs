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

mod coordinator;
mod effect;
mod entry;
mod eviction;
mod request;
mod rules;
mod state_machine;
#[cfg(test)]
mod tests;
mod typed;

pub use self::coordinator::Coordinator;
pub use self::effect::Effect;
pub use self::eviction::CLI_ID_PREFIX;
pub use self::request::{Ask, Reply, Request, TxnError};
pub use self::rules::MAX_TIMEOUT_MS;
pub(super) use self::state_machine::Transactions;
pub use self::state_machine::task;
pub use self::typed::{Forwarded, TypedAsk};
