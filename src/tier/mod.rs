//! Tiering: all that a broker keeps in its bucket, apart from the files of the key index.
//!
//! A start takes the prefix through a [`Claimant`], and a [`Mirror`] keeps a copy of the topics there. A
//! log's segments get there by an [`upload`], [`publish`] removes the objects that have expired, and
//! [`restore_log`] brings a log back. In a cluster the objects are [`replicated`] through the log.
//!
//! What always holds:
//!
//! - A job changes the bucket only after [`Ownership::claim`] has shown that
//!   the data directory knows of every earlier change.
//! - A job that is overtaken after that harms no successor. Objects have their owner in their names, and
//!   the metadata and the inventories are replaced only by a start that is no older than their writer.
//! - The bucket's metadata and inventories name only objects that are there: an object is put
//!   before it is named, and deleted after it no longer is.
//! - Nothing is deleted for being unknown, only because a durable record says that it has ended.

mod blocking;
mod claim;
mod mirror;
mod ownership;
pub mod publish;
pub mod replicated;
mod restore;
mod start;
pub mod upload;
mod writer;

pub use self::blocking::{on_bucket, on_bucket_with_retries};
pub use self::mirror::Mirror;
pub use self::ownership::Ownership;
pub use self::restore::{leader_epoch_at, restore_log, take_over};
pub use self::start::Claimant;
