//! What a broker does with its bucket as a whole: it takes the prefix through a [`Claimant`], keeps a
//! [`Mirror`] of its topics there, and can [restore](restore_log) a log from it. Each log and each key index
//! moves its own data.
//!
//! What always holds:
//!
//! - A job changes the bucket only after [`Bucket::claim`](crate::log::Bucket::claim) has shown that
//!   the data directory knows of every earlier change.
//! - A job that is overtaken after that harms no successor. Objects have their owner in their names, and
//!   the metadata and the inventories are replaced only by a start that is no older than their writer.
//! - The bucket's metadata and inventories name only objects that are there: an object is put
//!   before it is named, and deleted after it no longer is.
//! - Nothing is deleted for being unknown, only because a durable record says that it has ended.

mod claim;
mod mirror;
mod restore;
mod start;

use std::sync::Arc;

pub use mirror::Mirror;
pub use restore::{leader_epoch_at, restore_log, take_over};
pub use start::Claimant;

use crate::format::layout::Layout;
use crate::io::Blocking;
use crate::log::{Bucket, Failure};

/// Runs a job before any shard does.
pub fn on_bucket<T: 'static>(
    io: &Blocking,
    layout: &Layout,
    job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + 'static,
) -> Result<T, Failure> {
    let layout = layout.clone();
    io.complete(async |port| job(&Bucket::new(port, layout, None)).await)
}

/// Likewise for a restore, which cannot go on without the bucket. The lease gets it a job's retries.
pub fn on_bucket_patiently<T: 'static>(
    io: &Blocking,
    layout: &Layout,
    job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + 'static,
) -> Result<T, Failure> {
    let layout = layout.clone();
    let lease = Arc::new(());
    io.complete(async move |port| {
        job(&Bucket::new(port, layout, Some(Arc::downgrade(&lease)))).await
    })
}
