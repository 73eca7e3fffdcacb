//! A retention pass: it decides what can go from a log now and what a rewrite could gain, and saves the
//! manifest. It reads only indexes.

use super::rewrite::Rewrite;
use super::{compact, reclaim};
use crate::base::limits::Limits;
use crate::base::position::Offset;
use crate::format::manifest::Manifest;
use crate::format::mirrored::MANIFEST_FILES;
use crate::io::Script;
use crate::job::{Ages, Files, Reader, Snapshot};
use crate::storage::{Cursor, Failure, Interrupt, View};
use crate::tier::{replicated, upload};

pub struct Retention {
    /// Starts that clients have asked for, each with its partition's slot.
    pub trims: Vec<(usize, Offset)>,
    /// For each slot, the first offset that share groups still need.
    pub held: Vec<Option<Offset>>,
    /// False while a rewrite reads the files.
    pub may_drop: bool,
    /// The snapshot's manifest is a draft.
    pub is_draft: bool,
}

pub struct RetentionReport {
    /// It is durable.
    pub manifest: Manifest,
    /// When something that is there now expires.
    pub expires_unix_ms: Option<i64>,
    /// When an uploaded segment may have to leave the disk, or a transaction may have ended.
    pub recheck_unix_ms: Option<i64>,
    pub proposal: Option<Rewrite>,
    /// For a replicated log: the starts that retention calls for, by slot. They count once its group has committed them.
    pub wanted_starts: Vec<(usize, Offset)>,
    /// Those that it would call for, if share groups did not hold it back.
    pub held_starts: Vec<(usize, Offset)>,
}

pub async fn run(
    files: &Files,
    snapshot: &Snapshot,
    pass: Retention,
    limits: &Limits,
) -> Result<RetentionReport, Failure> {
    let (reader, lifecycle) = (&mut Reader::new(files, snapshot), snapshot.spec.lifecycle);
    let mut manifest = snapshot.manifest.clone();
    for &(slot, before) in &pass.trims {
        manifest.partition_mut(slot).start = before.max(manifest.partition(slot).start);
    }
    let minds_age = lifecycle.retention_ms.is_some()
        || lifecycle.compaction.is_some_and(|it| it.min_lag_ms > 0 || lifecycle.is_backed_up);
    let (mut firsts, mut expiries, mut wanted_starts) = (Vec::new(), Vec::new(), Vec::new());
    let mut held_starts = Vec::new();
    for slot in snapshot.slots() {
        reader.slot = slot;
        let start = manifest.partition(slot).start;
        let mut first = reader.look(|view| view.find(start)).await?;
        let (first_before, has_messages) = (first, !snapshot.spec.is_hidden(slot));
        if let Some(limit_bytes) = lifecycle.retention_bytes.filter(|_| has_messages) {
            first = reader.look(|view| pass_excess(view, first, limit_bytes)).await?;
        }
        if minds_age && manifest.upgraded_unix_ms.is_none() {
            let oldest =
                reader.look(|view| view.onward(first).map(|it| view.entry(it)).transpose());
            let is_undated = oldest.await?.is_some_and(|entry| entry.time.arrival().is_none());
            manifest.upgraded_unix_ms = is_undated.then_some(snapshot.unix_ms);
        }
        if let Some(retention_ms) = lifecycle.retention_ms.filter(|_| has_messages) {
            let (ages, mut progress) = (Ages::new(&manifest, snapshot.unix_ms), (first, first));
            let arrival = reader.look(|view| ages.pass_older(view, &mut progress, retention_ms));
            expiries.extend(arrival.await?.map(|it| it.saturating_add(retention_ms)));
            first = progress.0;
        }
        if let Some(held) = pass.held[slot].filter(|_| first != first_before) {
            let needed = reader.look(|view| view.find(held.max(start))).await?;
            if needed < first {
                held_starts.push((slot, reader.offset_before(first).await?));
                first = needed;
                expiries.push(snapshot.unix_ms);
            }
        }
        if first != first_before {
            let start = reader.offset_before(first).await?.max(start);
            if snapshot.spec.replica.is_some() {
                wanted_starts.push((slot, start));
                first = first_before;
            } else {
                manifest.partition_mut(slot).start = start;
            }
        }
        firsts.push(reader.look(|view| Ok(view.onward(first).unwrap_or(view.end()))).await?);
    }
    let (mut proposal, mut recheck_unix_ms) = (None, None);
    if pass.may_drop {
        recheck_unix_ms = drop_files(files, reader, &mut manifest, &firsts).await?;
        reader.release_objects(&mut manifest).await?;
        let stable_segment = reader.stable_segment().await?;
        if stable_segment < snapshot.settled_segment {
            recheck_unix_ms = Some(snapshot.unix_ms);
        }
        proposal = match lifecycle.compaction {
            _ if snapshot.saved_uploads > 0 && files.bucket.is_shared() => Some(Rewrite::Adopt),
            Some(mut compaction) => {
                // What the backup lacks is left alone, or that would need a full copy again.
                if lifecycle.is_backed_up {
                    compaction.min_lag_ms =
                        compaction.min_lag_ms.max(limits.backup_interval.as_millis() as i64);
                }
                expiries.extend(compact::tombstones_expire_unix_ms(&manifest, compaction));
                if compaction.min_lag_ms > 0 && manifest.first_segment < snapshot.settled_segment {
                    expiries.push(snapshot.unix_ms.saturating_add(compaction.min_lag_ms / 8));
                }
                compact::propose(files, reader, &manifest, stable_segment, compaction).await?
            }
            None if lifecycle.tiering.is_some() && snapshot.spec.replica.is_some() => {
                replicated::is_due(files, reader).await?.then_some(Rewrite::Upload)
            }
            None if lifecycle.tiering.is_some() => {
                upload::is_due(&manifest, stable_segment).then_some(Rewrite::Upload)
            }
            None => {
                reclaim::propose(files, reader, manifest.first_segment..stable_segment, &firsts)
                    .await?
            }
        };
    }
    if pass.is_draft || manifest != snapshot.manifest {
        manifest.sequence += 1;
        let mut script = Script::default();
        script.replace_each(&files.directory(), &MANIFEST_FILES, &manifest.encode(files.log));
        files.run(script).await?;
    }
    Ok(RetentionReport {
        manifest,
        expires_unix_ms: expiries.into_iter().min(),
        // The leader may be lost before it has proposed them.
        recheck_unix_ms: if wanted_starts.is_empty() {
            recheck_unix_ms
        } else {
            Some(snapshot.unix_ms)
        },
        proposal,
        wanted_starts,
        held_starts,
    })
}

/// The last batch from `cursor` on that still leaves the partition `limit_bytes`.
fn pass_excess(view: &mut View, mut cursor: Cursor, limit_bytes: u64) -> Result<Cursor, Interrupt> {
    let mut excess_bytes = view.bytes_from(cursor)?.saturating_sub(limit_bytes);
    while let Some(next) = view.onward(cursor).filter(|_| excess_bytes > 0) {
        let (passed_bytes, end) = (view.before(next)?.0, view.bounds(next.section).end);
        let Some(rest) = excess_bytes.checked_sub(end.bytes.saturating_sub(passed_bytes)) else {
            return view.search(next, |entry| entry.total_bytes <= passed_bytes + excess_bytes);
        };
        (cursor, excess_bytes) = (next.at(end.batches), rest);
    }
    Ok(cursor)
}

/// Drops what is dead, and what has been uploaded and may leave the disk. Returns when more of that may.
async fn drop_files(
    files: &Files,
    reader: &mut Reader<'_>,
    manifest: &mut Manifest,
    firsts: &[Cursor],
) -> Result<Option<i64>, Failure> {
    let snapshot = reader.snapshot;
    let (is_replicated, tiering) =
        (snapshot.spec.replica.is_some(), snapshot.spec.lifecycle.tiering);
    let (mut local_segment, mut recheck_unix_ms) = (0, None);
    if let Some(tiering) = tiering {
        if is_replicated {
            replicated::count_uploads(reader, manifest).await?;
        }
        (local_segment, recheck_unix_ms) =
            upload::first_local(files, snapshot, manifest, tiering).await;
    }
    if !is_replicated {
        return drop_dead_files(reader, manifest, firsts, local_segment)
            .await
            .map(|()| recheck_unix_ms);
    }
    // A replica's copies do not end where its segments do.
    manifest.partitions.iter_mut().for_each(|it| it.copies.clear());
    drop_dead_files(reader, manifest, firsts, local_segment).await?;
    if tiering.is_some() {
        replicated::take_over(reader, manifest).await?;
    }
    manifest.list_copies();
    Ok(recheck_unix_ms)
}

/// `firsts` are the partitions' first batches that stay. The segments before `local_segment` go in
/// any case.
async fn drop_dead_files(
    reader: &mut Reader<'_>,
    manifest: &mut Manifest,
    firsts: &[Cursor],
    local_segment: u32,
) -> Result<(), Failure> {
    let mut first_segment = reader.snapshot.settled_segment;
    for (slot, &first) in firsts.iter().enumerate() {
        reader.slot = slot;
        let needed = reader.look(|view| {
            let cursor = view.onward(first.max(view.start_of(view.last_section())));
            cursor.map(|cursor| view.entry(cursor)).transpose()
        });
        if let Some(entry) = needed.await? {
            first_segment = first_segment.min(entry.position.segment());
        }
        if let Some(partition) = manifest.partitions.get_mut(slot) {
            partition.packs.drain(..first.section);
            for row in [&mut partition.packs, &mut partition.copies, &mut partition.committed] {
                reader.take_until(row, partition.start).await?;
            }
            partition.horizons.retain(|horizon| horizon.before > partition.start);
        }
    }
    reader.rebase(manifest, first_segment.max(local_segment)).await
}
