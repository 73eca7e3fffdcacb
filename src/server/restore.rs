//! Fills an empty data directory from the bucket. The metadata gets its name last, so a restore that
//! is interrupted leaves nothing that could be served, and can be run again.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use uuid::Uuid;

use crate::base::limits::Limits;
use crate::format::bucket::{Claims, Owner};
use crate::format::layout::{Layout, METADATA, RESTORING, Tier};
use crate::io::{Blocking, PathOp, Script};
use crate::job::Files;
use crate::meta::Writer;
use crate::storage::Failure;
use crate::storage::recovery::RecoveryError;
use crate::{lookup, tier};

/// `start` is random, and names this restore as the bucket's owner.
pub fn restore(
    io: &Blocking,
    layout: &Layout,
    url: &str,
    limits: Limits,
    start: Uuid,
) -> Result<(), RecoveryError> {
    let entries = io.list(layout.root())?;
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    if has(METADATA) || !(has(RESTORING) || io.list(&layout.logs())?.is_empty()) {
        return Err(RecoveryError::NotEmpty(layout.root().into()));
    }
    let tiered =
        |owner| layout.clone().with_tier(Some(Tier { url: url.into(), owner, is_shared: false }));
    let (owner, snapshot) =
        tier::on_bucket_with_retries(io, &tiered(Owner::default()), async move |it| {
            tier::take_over(it, start).await
        })?;
    let layout = tiered(owner);
    tier::on_bucket_with_retries(io, &layout, async move |it| {
        tier::Ownership(it).save_claims(&Claims::of(owner)).await
    })?;

    let mut script = Script::default();
    script.replace(layout.root(), RESTORING, &snapshot.encode());
    script.path(layout.logs(), PathOp::Remove);
    script.path(layout.logs(), PathOp::MakeDirectory);
    script.path(layout.root(), PathOp::SyncDirectory);
    io.run(script)?;

    let writer = Writer::restore(
        snapshot,
        Vec::new(),
        1,
        crate::meta::Room::none(),
        true,
        StdRng::seed_from_u64(0),
    )
    .map_err(|cause| RecoveryError::unreadable(&layout.object(METADATA), 0, cause))?;
    for (_, spec) in writer.catalog().stored_topics().flat_map(|topic| topic.logs()) {
        let (layout, lease) = (layout.clone(), Arc::new(()));
        io.complete(async move |port| {
            let files = Files::new(port, layout.clone(), spec.id, Arc::downgrade(&lease), &limits)
                .without_pauses();
            let restored: Result<(), Failure> =
                match tier::restore_log(&files, &layout, &spec).await {
                    Ok(Some(manifest)) => lookup::restore(&files, &spec, &manifest).await,
                    other => other.map(drop),
                };
            files.close(|_| true).await;
            restored
        })?;
    }

    let mut script = Script::default();
    script.path(layout.logs(), PathOp::SyncDirectory);
    script.path(layout.root().join(RESTORING), PathOp::Rename { to: layout.metadata() });
    script.path(layout.root(), PathOp::SyncDirectory);
    io.run(script)?;
    tracing::info!("restored {} topic(s) from {url}", writer.catalog().topics().len());
    Ok(())
}
