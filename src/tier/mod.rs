//! What a broker does with its bucket as a whole: it [`claim`]s the prefix, keeps a [`Mirror`] of
//! its topics there, and can [restore](restore_log) a log from it. Each log and each key index moves its own data.
//!
//! What always holds:
//!
//! - Nothing is written or deleted under a prefix whose `owner` is another broker.
//! - The bucket's metadata and inventories name only objects that are there: an object is put
//!   before it is named, and deleted after it no longer is.
//! - Whatever is there and is not named is deleted in the end.

mod claim;
mod mirror;
mod restore;

pub use claim::{claim, inspect};
pub use mirror::Mirror;
pub use restore::{restore_log, take_over};
