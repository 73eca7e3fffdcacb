//! Tiering for a replicated log. Its leader uploads, its group commits, and each replica takes the objects in.
//!
//! 1. The leader [uploads](upload) what follows each partition's current packs, and proposes the object.
//! 2. Once a checkpoint of its own has that entry, a replica [adopts](adopt) the object: it fetches the footer.
//! 3. A retention pass [counts](count_uploads) the segments that the objects cover, and for those that leave the
//!    disk has the objects [take over](take_over).
//!
//! An object has its leader's epoch in its name, so no other leader overwrites it. A leader that serves knows the fate
//! of every object up to its own epoch, and deletes no later one. So it need not know that it has been deposed.

use super::footers;
use super::ownership::Ownership;
use super::publish::put_inventory;
use super::writer::{self, Run};
use crate::base::ids::Uploader;
use crate::format::bucket::object_key;
use crate::format::chain::Chain;
use crate::format::manifest::{self, Manifest};
use crate::format::section::Section;
use crate::format::uploaded::{MAX_UPLOADED_PACKS, Uploaded, UploadedPack};
use crate::job::{Ages, Files, Reader, Snapshot};
use crate::storage::{Cursor, Failure};

/// Whether this replica has something to upload.
pub async fn is_due(files: &Files, reader: &mut Reader<'_>) -> Result<bool, Failure> {
    let Some(leader_epoch) = reader.snapshot.leads_in else { return Ok(false) };
    Ok(!next_runs(reader, files.bucket.uploader(leader_epoch)).await?.is_empty())
}

/// Returns the object, unless there was nothing to upload. It may be proposed in its owner's leader epoch.
pub async fn upload(
    files: &Files,
    snapshot: &Snapshot,
    window: usize,
) -> Result<Option<Uploaded>, Failure> {
    let Some(owner) = snapshot.leads_in.map(|it| files.bucket.uploader(it)) else {
        return Ok(None);
    };
    Ownership(&files.bucket).claim().await?;
    let (reader, manifest) = (&mut Reader::new(files, snapshot), snapshot.with_uploaded());
    let mut runs = next_runs(reader, owner).await?;
    let written = writer::write(files, reader, &manifest, owner, &mut runs, window).await?;
    let packs = Vec::from_iter(runs.iter().zip(written.packs).filter_map(|(run, pack)| {
        let Chain { before, last: link, .. } = pack?;
        let restarts =
            run.follows.is_none() && manifest.partition(run.slot).current().next().is_some();
        Some(UploadedPack { partition: snapshot.spec.partitions[run.slot], before, link, restarts })
    }));
    Ok((!packs.is_empty()).then_some(Uploaded { number: manifest.next_pack, owner, packs }))
}

/// Returns a draft that has the objects which a restart would know of. The leader also names them in the inventory.
pub async fn adopt(files: &Files, snapshot: &Snapshot) -> Result<Manifest, Failure> {
    let (mut draft, new) =
        (snapshot.manifest.clone(), &snapshot.uploaded[..snapshot.saved_uploads]);
    new.iter().for_each(|it| draft.adopt(it, &snapshot.spec.partitions));
    draft.list_copies();
    // A footer that is here already may be that of another object with the number, which was never committed.
    for uploaded in new {
        if let Some(lost) = footers::fetch(files, &draft, uploaded.number).await? {
            let reason = "the log's leader has uploaded it, and it is missing or cut short; do all nodes have the same --tier?";
            return Err(files.bucket.refusal("read", &object_key(files.log.file(lost)), reason));
        }
    }
    put_inventory(files, &snapshot.with_uploaded(), snapshot, async || {
        Ownership(&files.bucket).claim().await
    })
    .await?;
    Ok(draft)
}

/// Adds the further segments whose batches are all in the manifest's objects to its uploads.
pub async fn count_uploads(
    reader: &mut Reader<'_>,
    manifest: &mut Manifest,
) -> Result<(), Failure> {
    let snapshot = reader.snapshot;
    let ages = Ages::new(manifest, snapshot.unix_ms);
    while manifest.next_upload() < snapshot.settled_segment {
        let (segment, mut upload) =
            (manifest.next_upload(), manifest::Upload { bytes: 0, unix_ms: 0 });
        for slot in snapshot.slots() {
            reader.slot = slot;
            let (first, end) = (
                reader.first_from_segment(segment).await?,
                reader.first_from_segment(segment + 1).await?,
            );
            if first_lacking(reader, manifest).await? < end {
                return Ok(());
            } else if first < end {
                let measure = reader
                    .look(|view| Ok((view.before(first)?.0, view.entry(end.at(end.batch - 1))?)));
                let (bytes_before, last) = measure.await?;
                upload.bytes += last.total_bytes - bytes_before;
                // A clock that was once ahead must not hold the segment on the disk.
                upload.unix_ms =
                    upload.unix_ms.max(ages.arrival_unix_ms(&last).min(snapshot.unix_ms));
            }
        }
        manifest.uploads.push(upload);
    }
    Ok(())
}

/// Has the current objects serve all that lies before each partition's base, where they cover that. The last of
/// them may reach beyond, since the leader has sealed its segments elsewhere. The base then moves to its end.
pub async fn take_over(reader: &mut Reader<'_>, manifest: &mut Manifest) -> Result<(), Failure> {
    for slot in 0..manifest.partitions.len() {
        let manifest::Partition { start, base, .. } = manifest.partitions[slot];
        reader.slot = slot;
        let at_base = Cursor {
            section: reader.snapshot.manifest.partition(slot).packs.len(),
            batch: base.batches,
        };
        if base.next_offset <= start || first_lacking(reader, manifest).await? < at_base {
            continue;
        }
        let partition = manifest.partition_mut(slot);
        let mut packs = Vec::from_iter(partition.current().filter(|it| it.end() > start).copied());
        packs.truncate(1 + packs.partition_point(|it| it.end() < base.next_offset));
        if let Some(Section::Chain(chain)) = packs.last_mut() {
            // For most partitions nothing has changed, and that takes no search.
            match partition.packs.last().and_then(Section::chain).map(|it| it.last) {
                Some(last) if chain.has(last) && last.end.next_offset == base.next_offset => {
                    chain.last = last
                }
                _ => reader.truncate(chain, base.next_offset).await?,
            }
        }
        if let Some(end) = packs.last().map(Section::end).filter(|&it| it > base.next_offset) {
            let cursor = reader.look(|view| view.find(end)).await?;
            reader.move_base(partition, cursor).await?;
        }
        partition.packs = packs;
    }
    Ok(())
}

/// The first batch that is served, and that the manifest's current objects lack.
async fn first_lacking(reader: &mut Reader<'_>, manifest: &Manifest) -> Result<Cursor, Failure> {
    let partition = manifest.partition(reader.slot);
    let end =
        partition.current().next_back().map_or(partition.start, |it| it.end().max(partition.start));
    reader.look(|view| view.find(end)).await
}

/// Packs are older than any segment, so they go first.
async fn next_runs(reader: &mut Reader<'_>, own: Uploader) -> Result<Vec<Run>, Failure> {
    let (snapshot, mut firsts) = (reader.snapshot, Vec::new());
    let manifest = snapshot.with_uploaded();
    for slot in snapshot.slots() {
        reader.slot = slot;
        firsts.push(first_lacking(reader, &manifest).await?);
    }
    let mut runs = runs_in_packs(reader, &manifest, &firsts, own).await?;
    if runs.is_empty() {
        runs = runs_in_segment(reader, &manifest, &firsts).await?;
    }
    runs.truncate(MAX_UPLOADED_PACKS);
    Ok(runs)
}

/// Compaction may have taken a tombstone from a pack, while an earlier object still has the key's value. So only
/// objects that come from these very packs are continued.
async fn runs_in_packs(
    reader: &mut Reader<'_>,
    manifest: &Manifest,
    firsts: &[Cursor],
    own: Uploader,
) -> Result<Vec<Run>, Failure> {
    let (mut room_bytes, mut runs) = (reader.snapshot.spec.segment_bytes, Vec::new());
    for (slot, &first) in firsts.iter().enumerate() {
        let partition @ manifest::Partition { packs, .. } = manifest.partition(slot);
        if first.section == packs.len() {
            continue;
        }
        let follows = partition.current().next_back().copied();
        let restarts = follows.is_some_and(|last| {
            manifest.objects.owner(last.number()) != Some(own)
                || packs.iter().any(|it| !it.is_remote() && it.number() > last.number())
        });
        reader.slot = slot;
        let first = if restarts { reader.first().await? } else { first };
        // A pack at a time, also of a chain.
        let Some(linked) = reader.look(|view| view.pack_at(first)).await? else { continue };
        let bytes = linked.pack.totals.bytes;
        if runs.is_empty() || bytes <= room_bytes {
            room_bytes = room_bytes.saturating_sub(bytes);
            runs.push(Run {
                slot,
                batches: first..first.at(linked.batches().end),
                follows: follows.filter(|_| !restarts),
            });
        }
    }
    Ok(runs)
}

/// What the objects lack of the first segment that they do not cover, if that is stable.
async fn runs_in_segment(
    reader: &mut Reader<'_>,
    manifest: &Manifest,
    firsts: &[Cursor],
) -> Result<Vec<Run>, Failure> {
    let (stable_segment, mut runs) = (reader.stable_segment().await?, Vec::new());
    let mut segment = stable_segment;
    for (slot, &first) in firsts.iter().enumerate() {
        reader.slot = slot;
        let entry =
            reader.look(|view| view.onward(first).map(|it| view.entry(it)).transpose()).await?;
        segment = entry.map_or(segment, |it| segment.min(it.position.segment()));
    }
    for (slot, &first) in firsts.iter().enumerate().filter(|_| segment < stable_segment) {
        reader.slot = slot;
        let end = reader.first_from_segment(segment + 1).await?;
        let follows = manifest.partition(slot).current().next_back().copied();
        runs.extend((first < end).then_some(Run { slot, batches: first..end, follows }));
    }
    Ok(runs)
}
