//! Copies a log's oldest local batches into one object, a partition after the other.
//!
//! The order is: the object, the bucket's inventory, the local manifest, and only then the removal
//! of what was copied. So a crash leaves at most an object that nothing names.

use super::ownership::Ownership;
use super::publish;
use super::writer::{self, Run};
use crate::format::manifest::{self, Manifest};
use crate::format::section::{self, Section};
use crate::job::{Files, Reader, Snapshot};
use crate::storage::{Cursor, Failure, Tiering};

/// How often a log whose uploads are still local looks whether the disk has become full.
const RECHECK_MS: i64 = 60_000;

pub fn is_due(manifest: &Manifest, stable_segment: u32) -> bool {
    manifest.local_packs().next().is_some() || manifest.next_upload() < stable_segment
}

/// The first segment that is to stay on the disk, and when that may change by itself.
pub async fn first_local(
    files: &Files,
    snapshot: &Snapshot,
    manifest: &Manifest,
    tiering: Tiering,
) -> (u32, Option<i64>) {
    let unix_ms = &snapshot.unix_ms;
    if manifest.uploads.is_empty() || files.room().await.is_short {
        return (manifest.next_upload(), None);
    }
    let bytes_of =
        |slot: usize| snapshot.partitions[slot].1.bytes - manifest.partition(slot).base.bytes;
    let mut local_bytes: u64 = snapshot.slots().map(bytes_of).sum();
    let limit_bytes =
        tiering.local_bytes.map(|it| it.saturating_mul(snapshot.slots().len() as u64));
    for (segment, upload) in (manifest.first_segment..).zip(&manifest.uploads) {
        let leaves_unix_ms = upload.unix_ms.saturating_add(tiering.local_ms.unwrap_or(i64::MAX));
        if leaves_unix_ms > *unix_ms && limit_bytes.is_none_or(|limit| local_bytes <= limit) {
            return (segment, Some(leaves_unix_ms.min(unix_ms + RECHECK_MS)));
        }
        local_bytes = local_bytes.saturating_sub(upload.bytes);
    }
    (manifest.next_upload(), None)
}

/// Local packs are older than any segment, so they go first.
pub async fn run(files: &Files, snapshot: &Snapshot, window: usize) -> Result<Manifest, Failure> {
    Ownership(&files.bucket).claim().await?;
    let (reader, mut draft) = (&mut Reader::new(files, snapshot), snapshot.manifest.clone());
    let (owner, mut runs) = (files.bucket.owner().epoch.into(), runs_in_packs(snapshot));
    let sections = Vec::from_iter(runs.iter().map(|it| it.batches.start.section));
    let segment_bytes = match runs.is_empty() {
        true => add_runs_in_segment(reader, &mut runs).await?,
        false => None,
    };
    let written =
        writer::write(files, reader, &snapshot.manifest, owner, &mut runs, window).await?;
    if written.packs.iter().any(Option::is_some) {
        draft.objects.insert(draft.next_pack, owner);
    }
    for (at, (run, pack)) in runs.iter().zip(written.packs).enumerate() {
        let (partition, pack) = (draft.partition_mut(run.slot), pack.map(Section::Chain));
        match sections.get(at) {
            Some(&section) => {
                let later = partition.packs.split_off(section);
                section::append(
                    &mut partition.packs,
                    pack.into_iter().chain(later.into_iter().skip(1)),
                );
            }
            None => section::append(&mut partition.copies, pack),
        }
    }
    // A clock that was once ahead must not hold the segment on the disk.
    let unix_ms = written.newest_unix_ms.min(snapshot.unix_ms);
    draft.uploads.extend(segment_bytes.map(|bytes| manifest::Upload { bytes, unix_ms }));
    draft.next_pack += 1;
    publish::put_inventory(files, &draft, snapshot, async || Ok(())).await?;
    Ok(draft)
}

/// Each partition's first local pack, as far as they fit a segment.
fn runs_in_packs(snapshot: &Snapshot) -> Vec<Run> {
    let (mut room_bytes, mut runs) = (snapshot.spec.segment_bytes, Vec::new());
    for slot in snapshot.slots() {
        let packs = &snapshot.manifest.partition(slot).packs;
        let Some(section) = packs.iter().position(|it| !it.is_remote()) else { continue };
        let (start, totals) = (Cursor { section, batch: 0 }, packs[section].bounds().end);
        if runs.is_empty() || totals.bytes <= room_bytes {
            room_bytes = room_bytes.saturating_sub(totals.bytes);
            runs.push(Run {
                slot,
                batches: start..start.at(totals.batches),
                follows: packs[..section].last().copied(),
            });
        }
    }
    runs
}

/// Returns the bytes of the batches in the first segment that the bucket lacks, unless that is not stable.
async fn add_runs_in_segment(
    reader: &mut Reader<'_>,
    runs: &mut Vec<Run>,
) -> Result<Option<u64>, Failure> {
    let Snapshot { manifest, .. } = reader.snapshot;
    let (segment, mut bytes) = (manifest.next_upload(), 0);
    if segment >= reader.stable_segment().await? {
        return Ok(None);
    }
    for slot in reader.snapshot.slots() {
        reader.slot = slot;
        let batches = reader.first_from_segment(segment).await?
            ..reader.first_from_segment(segment + 1).await?;
        if !batches.is_empty() {
            bytes += reader
                .look(|view| Ok(view.before(batches.end)?.0 - view.before(batches.start)?.0))
                .await?;
            runs.push(Run {
                slot,
                batches,
                follows: manifest.partition(slot).remote_sections().next_back().copied(),
            });
        }
    }
    Ok(Some(bytes))
}
