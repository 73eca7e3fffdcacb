//! Work queues: what each share group has delivered and finished in each partition that this shard leads.
//!
//! ```text
//! service ── log ──┬── load, store       one log's queues, in one leader epoch
//!                  └── queue ──┬── partition ── window, delays      the rules, without I/O
//!                              └── fetch, chunks, dead_letters, hold
//! ```
//!
//! The queues are clients of their log. They read its messages, and append their [state](crate::format::queue) to it.
//!
//! What always holds:
//!
//! - An acknowledgement is answered only once it is committed, and a message that is finished then never comes again.
//! - A message is finished only by its holder, by the limit on its deliveries, or because the partition no longer has it.
//!   With a dead-letter topic, a failed one is finished only after its copy is durable.
//! - Messages are handed out only by a leader that its replicas have confirmed since the request arrived.
//! - Locks are not stored. After a crash or a change of leader, what was held is ready again.

mod batches;
mod chunks;
mod dead_letters;
mod delays;
mod fetch;
mod hold;
mod host;
mod load;
mod log;
mod partition;

#[expect(clippy::module_inception)]
mod queue;
mod service;
mod store;
#[cfg(test)]
mod tests;
mod waits;
mod window;

pub use self::dead_letters::append_dead_letters;
pub use self::service::Queues;
