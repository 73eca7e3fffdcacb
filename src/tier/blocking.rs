//! Runs a job on the bucket before any shard runs.

use std::sync::Arc;

use crate::format::layout::Layout;
use crate::io::Blocking;
use crate::job::Bucket;
use crate::storage::Failure;

pub fn on_bucket<T: 'static>(
    io: &Blocking,
    layout: &Layout,
    job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + 'static,
) -> Result<T, Failure> {
    let layout = layout.clone();
    io.complete(async |reactor| job(&Bucket::new(reactor, layout, None)).await)
}

/// Likewise for a restore, which cannot go on without the bucket. The lease gets it a job's retries.
pub fn on_bucket_with_retries<T: 'static>(
    io: &Blocking,
    layout: &Layout,
    job: impl AsyncFnOnce(&Bucket) -> Result<T, Failure> + 'static,
) -> Result<T, Failure> {
    let layout = layout.clone();
    let lease = Arc::new(());
    io.complete(async move |reactor| {
        job(&Bucket::new(reactor, layout, Some(Arc::downgrade(&lease)))).await
    })
}
