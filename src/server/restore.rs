//! Fills an empty data directory from the bucket. The metadata gets its name last, so a restore that
//! is interrupted leaves nothing that could be served, and can be run again.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use uuid::Uuid;

use crate::backup::{Loss, Restorer};
use crate::base::ids::TopicId;
use crate::base::limits::Limits;
use crate::format::backup::Point;
use crate::format::bucket::{Claims, Owner};
use crate::format::layout::{Layout, METADATA, RESTORING, Tier};
use crate::format::metadata::Snapshot;
use crate::io::{Blocking, PathOp, Reactor, Script};
use crate::job::{Bucket, Files};
use crate::meta::{Internal, Writer};
use crate::storage::recovery::RecoveryError;
use crate::storage::{Failure, LogSpec};
use crate::{lookup, tier};

/// What a restore has brought back.
#[derive(Debug)]
pub struct Restored {
    pub topics: usize,
    /// It has all that was acknowledged before this time. `None` if the bucket had only uploaded segments.
    pub unix_ms: Option<i64>,
    /// The topics that have a log which is older than that.
    pub behind: BTreeSet<String>,
    pub losses: Vec<Loss>,
}

/// A drill changes nothing in the bucket, and makes a directory that never will. `start` is random, and names this restore as the bucket's owner.
pub fn restore(
    io: &Blocking,
    layout: &Layout,
    url: &str,
    limits: Limits,
    start: Uuid,
    is_drill: bool,
) -> Result<Restored, RecoveryError> {
    let entries = io.list(layout.root())?;
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    if has(METADATA) || !(has(RESTORING) || io.list(&layout.logs())?.is_empty()) {
        return Err(RecoveryError::NotEmpty(layout.root().into()));
    }
    let tiered = |owner| {
        layout.clone().with_tier(Some(Tier { url: url.into(), owner, is_shared: false, is_drill }))
    };
    let (owner, snapshot) =
        tier::on_bucket_with_retries(io, &tiered(Owner::default()), async move |it| {
            tier::take_over(it, start).await
        })?;
    let (layout, snapshot) = (tiered(owner), Snapshot { is_drill, ..snapshot });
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
    let catalog = writer.catalog();
    let mut logs = Vec::from_iter(
        catalog
            .stored_topics()
            .flat_map(|topic| topic.logs().into_iter().map(|(_, spec)| (topic.stored.id, spec))),
    );
    // In the order of the backup's objects. Groups' offsets are checked against all the others.
    logs.sort_by_key(|(_, spec)| (spec.topic == Internal::Groups.topic_name(), spec.id));
    let own = layout.clone();
    let (point, losses) =
        io.complete(async move |reactor| restore_logs(reactor, own, logs, &limits).await)?;

    let mut script = Script::default();
    script.path(layout.logs(), PathOp::SyncDirectory);
    script.path(layout.root().join(RESTORING), PathOp::Rename { to: layout.metadata() });
    script.path(layout.root(), PathOp::SyncDirectory);
    io.run(script)?;
    let behind = BTreeSet::from_iter(point.iter().flat_map(|it| &it.behind));
    let behind = catalog
        .stored_topics()
        .map(|it| &it.stored)
        .filter(|it| it.logs.iter().any(|it| behind.contains(it)));
    let behind = behind.map(|it| it.name.clone()).collect();
    Ok(Restored {
        topics: catalog.topics().len(),
        unix_ms: point.map(|it| it.unix_ms),
        behind,
        losses,
    })
}

async fn restore_logs(
    reactor: Reactor,
    layout: Layout,
    logs: Vec<(TopicId, LogSpec)>,
    limits: &Limits,
) -> Result<(Option<Point>, Vec<Loss>), Failure> {
    let lease = Arc::new(());
    let bucket = Bucket::new(reactor.clone(), layout.clone(), Some(Arc::downgrade(&lease)));
    let mut restorer = Restorer::open(&bucket).await?;
    for (topic, spec) in logs {
        let files =
            Files::new(reactor.clone(), layout.clone(), spec.id, Arc::downgrade(&lease), limits)
                .without_pauses();
        let restored = match restorer.restore_log(&files, &layout, topic, &spec).await {
            Ok(Some(manifest)) if spec.losses > 0 => {
                lookup::restore(&files, &spec, &manifest).await
            }
            other => other.map(drop),
        };
        files.close(|_| true).await;
        restored?;
    }
    Ok((restorer.point, restorer.losses))
}

impl Restored {
    /// One sentence.
    pub fn summary(&self) -> String {
        let topics = self.topics;
        let Some(unix_ms) = self.unix_ms else {
            return format!(
                "restored the uploaded segments of {topics} topic(s); the bucket has no restore point"
            );
        };
        let time = jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default();
        let older = Vec::from_iter(self.behind.iter().map(String::as_str)).join(", ");
        let exception = if older.is_empty() {
            older
        } else {
            format!(", apart from these, which are older: {older}")
        };
        format!("restored {topics} topic(s) up to {time}{exception}")
    }
}
