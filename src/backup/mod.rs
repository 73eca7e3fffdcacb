//! The backup: it keeps in the bucket what uploaded segments do not have yet, or never will.
//!
//! One node leads it: a single node, or the leader of a cluster's metadata. On its maintenance worker, that
//! node runs [`rounds`]:
//!
//! 1. A [`cut`] notes where every partition ends, while no transaction commits.
//! 2. The [`catalog`] says what the bucket lacks of that, and each leader [uploads](upload) its part as one object.
//! 3. A new restore point names the objects.
//!
//! Beside them, the [`upkeep`] merges objects. [`restore`] and [`verify`] need no broker.
//!
//! What always holds:
//!
//! - The restore point has each transaction whole or not at all.
//! - It has no record that a power cut could still take from the broker.
//! - It names only objects that are there, and is replaced only by an owner that is no older than its writer.
//! - An object never changes. It is deleted some time after a restore point has left it out.
//! - While nothing changes, nothing is asked of the bucket.

mod archive;
mod catalog;
mod cut;
mod groups;
mod merge;
mod nodes;
mod object;
mod restore;
mod rounds;
mod service;
mod session;
mod survey;
mod upkeep;
mod upload;
pub mod verify;

pub use self::restore::{Loss, Restorer};
pub use self::rounds::round_period;
pub use self::service::Backup;
pub use self::survey::survey;
