//! Copies a log's oldest local batches into one object, a partition after the other.
//!
//! The order is: the object, the bucket's inventory, the local manifest, and only then the removal
//! of what was copied. So a crash leaves at most an object that nothing names.

use super::ownership::Ownership;
use super::publish;
use super::writer::Writer;
use crate::format::manifest::{self, Manifest};
use crate::job::{Files, Reader, Snapshot};
use crate::storage::{Cursor, Failure, Tiering};

/// How often a log whose uploads are still local looks whether the disk has become full.
const RECHECK_MS: i64 = 60_000;

pub fn is_due(manifest: &Manifest, stable_segment: u32) -> bool {
    let has_local_packs = manifest.packs().any(|pack| pack.remote.is_none());
    has_local_packs || manifest.next_upload() < stable_segment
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
    let mut writer = Writer::new(files, draft.next_pack, files.bucket.owner().epoch.into(), window);
    let (mut room_bytes, mut local) = (snapshot.spec.segment_bytes, Vec::new());
    for slot in snapshot.slots() {
        for (section, pack) in draft.partition(slot).packs.iter().enumerate() {
            if pack.remote.is_none() && (local.is_empty() || pack.totals.bytes <= room_bytes) {
                room_bytes = room_bytes.saturating_sub(pack.totals.bytes);
                local.push((
                    slot,
                    Cursor { section, batch: 0 }..Cursor { section, batch: pack.totals.batches },
                ));
            }
        }
    }
    if local.is_empty() {
        copy_segment(reader, &mut draft, writer).await?;
    } else {
        for (slot, batches) in &local {
            reader.slot = *slot;
            writer.copy(reader, batches.clone()).await?;
        }
        // From the last, since a pack that has nothing left is taken out.
        for ((slot, batches), pack) in local.into_iter().zip(writer.finish().await?).rev() {
            let section = batches.start.section;
            draft.partition_mut(slot).packs.splice(section..=section, pack);
        }
    }
    draft.next_pack += 1;
    publish::put_inventory(files, &draft, snapshot, async || Ok(())).await?;
    Ok(draft)
}

async fn copy_segment(
    reader: &mut Reader<'_>,
    draft: &mut Manifest,
    mut writer: Writer<'_>,
) -> Result<(), Failure> {
    let (snapshot, segment, mut bytes) = (reader.snapshot, draft.next_upload(), 0);
    if segment >= reader.stable_segment().await? {
        return Ok(());
    }
    for slot in snapshot.slots() {
        reader.slot = slot;
        let batches = reader.first_from_segment(segment).await?
            ..reader.first_from_segment(segment + 1).await?;
        bytes += reader
            .look(|view| Ok(view.before(batches.end)?.0 - view.before(batches.start)?.0))
            .await?;
        writer.copy(reader, batches).await?;
    }
    // A clock that was once ahead must not hold the segment on the disk.
    draft
        .uploads
        .push(manifest::Upload { bytes, unix_ms: writer.newest_unix_ms.min(snapshot.unix_ms) });
    for (slot, pack) in writer.finish().await?.into_iter().enumerate() {
        draft.partition_mut(slot).copies.extend(pack);
    }
    Ok(())
}
