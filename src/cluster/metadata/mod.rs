//! The node's side of the metadata group, on its first shard.
//!
//! The group's log has one record for each batch of changes, and every node applies them in order. Any node decides
//! on its own clients' commands, by the metadata that it has, and proposes the changes for the offset that comes
//! next. If another record takes that offset, the proposal is void, and the node decides again on what it knows by
//! then. So every decision rests on all that came before it, no command or user has to be forwarded, and a node
//! answers only when it shows the change itself.
//!
//! A batch that changes nothing, such as a refusal, is answered once the leader has confirmed where the log ends.

mod elections;
mod group;
mod leader;
mod reader;
mod request;
mod trimming;

pub use self::group::MetadataGroup;
pub use self::request::{Asker, Request};
