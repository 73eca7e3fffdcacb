//! Tiering: all that a broker keeps in its bucket, apart from the files of the key index.
//!
//! A start takes the prefix through a [`Claimant`], and a [`Mirror`] keeps a copy of the topics there. A
//! log's segments get there by an [`upload`], [`publish`] removes the objects that have expired, and
//! [`take_over`] begins a restore. In a cluster the objects are [`replicated`] through the log.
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
pub mod footers;
mod mirror;
mod ownership;
pub mod publish;
mod relink;
pub mod replicated;
mod restore;
mod start;
pub mod upload;
mod writer;

pub use self::blocking::{on_bucket, on_bucket_with_retries};
pub use self::mirror::{Contents, Mirror};
pub use self::ownership::Ownership;
pub use self::relink::{Gaps, assume_all_objects, relink};
pub use self::restore::{adopt_inventory, leader_epoch_at, take_over};
pub use self::start::Claimant;
