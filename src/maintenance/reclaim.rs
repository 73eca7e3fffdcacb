//! Frees the space that a slow partition pins, by copying its batches out of the first segments.
//!
//! That is done only when it frees at least as much as it copies, so a log takes at most about twice
//! what it serves, plus a few files. Unless the disk is full, what is dead in the very first segment
//! does not count: partitions that keep in step free that one soon enough.

use std::ops::Range;

use super::packer::Packer;
use super::rewrite::Rewrite;
use crate::format::manifest::Manifest;
use crate::job::{Files, Reader, Snapshot};
use crate::storage::{Cursor, Failure};

/// One rewrite takes on no more than this of segments, since nothing is dropped while it runs.
const MAX_SPAN_BYTES: u64 = 4 << 30;

/// `firsts` are the partitions' first batches that are served.
pub async fn propose(
    files: &Files,
    reader: &mut Reader<'_>,
    Range { start: first_segment, end: stable_segment }: Range<u32>,
    firsts: &[Cursor],
) -> Result<Option<Rewrite>, Failure> {
    // For each partition, the bytes that it had stored by the end of its last dead batch.
    let (mut dead_ends, mut last_dead_segment) = (Vec::new(), 0);
    for (slot, &first) in firsts.iter().enumerate() {
        reader.slot = slot;
        let last_dead = reader.look(|view| {
            let has_dead = first > view.start_of(view.last_section());
            has_dead.then(|| view.entry(first.at(first.batch - 1))).transpose()
        });
        let last_dead = last_dead.await?;
        dead_ends.push(last_dead.map_or(0, |entry| entry.total_bytes));
        last_dead_segment = last_dead_segment.max(last_dead.map_or(0, |it| it.position.segment()));
    }
    let segment_bytes = reader.snapshot.spec.segment_bytes;
    let mut weigh = async |span: u32| {
        let (mut dead_bytes, mut live_bytes) = (0, 0);
        for (slot, &dead_end) in dead_ends.iter().enumerate() {
            reader.slot = slot;
            let base_bytes = reader.snapshot.manifest.partition(slot).base.bytes;
            let (end, dead_end) = (
                reader.bytes_before_segment(first_segment + span).await?,
                dead_end.max(base_bytes),
            );
            dead_bytes += end.min(dead_end);
            live_bytes += end.saturating_sub(dead_end);
        }
        Ok::<_, Failure>((dead_bytes, live_bytes))
    };
    let mut span = (last_dead_segment + 1).min(stable_segment).saturating_sub(first_segment);
    if span == 0 || dead_ends.iter().all(|&bytes| bytes == 0) {
        return Ok(None);
    }
    let room = files.room().await;
    let uncounted_bytes = if room.is_short { 0 } else { weigh(1).await?.0 };
    let mut pays = false;
    while span >= if room.is_short { 1 } else { 2 } {
        let (dead_bytes, live_bytes) = weigh(span).await?;
        // A part of what pays is a step towards it.
        pays |= dead_bytes > uncounted_bytes + live_bytes;
        if pays && live_bytes <= room.bytes && u64::from(span) * segment_bytes <= MAX_SPAN_BYTES {
            return Ok(Some(Rewrite::Reclaim { until: first_segment + span }));
        }
        span /= 2;
    }
    Ok(None)
}

pub async fn run(files: &Files, snapshot: &Snapshot, until: u32) -> Result<Manifest, Failure> {
    let (reader, mut packer) =
        (&mut Reader::new(files, snapshot), Packer::new(files, &snapshot.spec, &snapshot.manifest));
    let (mut draft, mut batch) = (snapshot.manifest.clone(), Vec::new());
    draft.forget_uploads();
    for (slot, &partition) in snapshot.spec.partitions.iter().enumerate() {
        reader.slot = slot;
        let (first, end) = (reader.first().await?, reader.first_from_segment(until).await?);
        let base = snapshot.manifest.partition(slot).base;
        let from = first.max(end.at(base.batches));
        if from >= end {
            continue;
        }
        let mut batches = end.batch - from.batch;
        let sizes =
            reader.look(|view| Ok(view.before(end)?.0.saturating_sub(view.before(from)?.0)));
        let mut bytes = sizes.await?;
        // Small packs join the new one, as the digits of a counter carry, so that they stay few.
        let packs = &mut draft.partition_mut(slot).packs;
        while let Some(pack) = packs.pop_if(|pack| {
            let older = pack.bounds().end;
            !pack.is_remote()
                && older.bytes <= 2 * bytes
                && !packer.is_full(batches + older.batches, bytes + older.bytes)
        }) {
            (batches, bytes) = (batches + pack.bounds().end.batches, bytes + pack.bytes());
        }
        let mut next = reader.look(|view| Ok(first.max(view.start_of(packs.len())))).await?;
        while let Some(provenance) = reader.read(&mut next, end, &mut batch).await? {
            packer.push(partition, &batch, provenance).await?;
        }
        packs.extend(packer.end_partition().await?);
    }
    reader.rebase(&mut draft, until).await?;
    reader.release_objects(&mut draft).await?;
    packer.finish(&mut draft).await?;
    Ok(draft)
}
