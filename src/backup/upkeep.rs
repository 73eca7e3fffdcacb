//! The backup's work that no restore point waits for: merges, full extents of compacted logs, and deletions.
//!
//! It does one thing at a time. The next restore point names what has come of it.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::select;

use super::catalog::Merge;
use super::merge;
use super::nodes::BackupError;
use super::object::READ_BYTES;
use super::session::{Refresh, Session};
use crate::base::time::Backoff;
use crate::format::backup::Extent;
use crate::io::ObjectOp;
use crate::job::Upload;

pub async fn run(session: &Session<'_>) {
    let mut backoff = Backoff::default();
    loop {
        let pause = match step(session).await {
            Ok(true) => {
                backoff.succeed();
                continue;
            }
            Ok(false) => wait_for_work(session).await,
            Err(BackupError::Ended) => return,
            Err(error) => {
                if backoff.fail(session.nodes.now()) {
                    tracing::warn!("{error}; the backup keeps more than it needs for now");
                }
                session.nodes.sleep(backoff.until - session.nodes.now()).await
            }
        };
        if pause.is_err() {
            return;
        }
    }
}

async fn wait_for_work(session: &Session<'_>) -> Result<(), BackupError> {
    let due = session.retired.borrow().front().map(|it| it.0);
    let news = session.has_news.notified();
    match due {
        Some(due) => {
            let timer = session.bucket.reactor().sleep_until(due);
            session.nodes.unless_ended(async { _ = select(pin!(news), pin!(timer)).await }).await
        }
        None => session.nodes.unless_ended(news).await,
    }
}

/// Returns false if there was nothing to do.
async fn step(session: &Session<'_>) -> Result<bool, BackupError> {
    let due = session.retired.borrow().front().copied().filter(|it| it.0 <= session.nodes.now());
    if let Some(refresh) = session.refresh.take() {
        session.is_refreshing.set(true);
        let outcome = self::refresh(session, refresh).await;
        session.is_refreshing.set(false);
        outcome?;
    } else if let Some((_, object)) = due {
        session.bucket.delete(&object.key()).await?;
        session.retired.borrow_mut().pop_front();
    } else {
        let chosen =
            session.has_taken_over.get().then(|| session.catalog.borrow_mut().begin_merge());
        let Some(merge) = chosen.flatten() else { return Ok(false) };
        self::merge(session, merge).await?;
    }
    Ok(true)
}

async fn refresh(
    session: &Session<'_>,
    Refresh { rank, node, arrival, parts }: Refresh,
) -> Result<(), BackupError> {
    let (loads, parts) = (session.loads.get(), parts.into_iter().map(|it| it.0).collect());
    let uploaded = session.upload(node, parts, arrival, true).await?;
    match loads == session.loads.get() {
        true => session.catalog.borrow_mut().insert_late(rank, uploaded.object, uploaded.extents),
        false => session.retire(uploaded.object.id),
    }
    Ok(())
}

async fn merge(session: &Session<'_>, merge: Merge) -> Result<(), BackupError> {
    let (id, loads) = (session.next_id(), session.loads.get());
    let extents: usize = merge.objects.iter().map(|it| it.1.len()).sum();
    let memory_bytes = Upload::memory_bytes(1)
        + (merge.objects.len() + 1) * READ_BYTES
        + 2 * extents * size_of::<Extent>();
    session.shared.merge_bytes.store(memory_bytes, Relaxed);
    let outcome = merge::run(session.bucket, &merge, id).await;
    session.shared.merge_bytes.store(0, Relaxed);
    let (merged, failure) = match outcome {
        Ok(Ok(merged)) if loads == session.loads.get() => {
            session.catalog.borrow_mut().end_merge(Some(merged));
            return Ok(());
        }
        Ok(merged) => (merged.map(drop), None),
        Err(failure) => (Ok(()), Some(failure)),
    };
    session.retire(id);
    if loads == session.loads.get() {
        let catalog = &mut session.catalog.borrow_mut();
        catalog.end_merge(None);
        if let Err(damaged) = merged {
            tracing::error!(
                "{} in the bucket is damaged or missing, so the backup is made anew",
                damaged.key()
            );
            catalog.clear();
            session.loads.update(|it| it + 1);
            session.refresh.take();
        }
    }
    session.bucket.perform(&id.key(), ObjectOp::Abandon).await?;
    failure.map_or(Ok(()), |it| Err(it.into()))
}
