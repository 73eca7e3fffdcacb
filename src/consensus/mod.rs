//! Raft, for one log. Every rule of election and commitment is the `raft` crate's, and only this module names it.
//!
//! The library never sees a record. Its entries are stubs with a number and a term, made from the log's
//! [`Entries`](crate::storage::Entries), and its messages go out in keelmq's own encoding. So no byte from a peer
//! reaches its protobuf parser.
//!
//! A [`Group`] does no I/O. After each call, its owner stores the vote if that has changed and the
//! [unstored](Group::unstored) entries, and sends the messages once what they promise is synced.

mod changes;
mod group;
mod messages;
mod store;

pub use self::group::{ELECTION_TICKS, Group};
pub use self::messages::Outgoing;
