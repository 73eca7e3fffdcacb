//! Copies a log's oldest local batches into one object, a partition after the other.
//!
//! The order is: the object, the bucket's inventory, the local manifest, and only then the removal
//! of what was copied. So a crash leaves at most an object that nothing names.

use std::ops::Range;

use super::ownership::Ownership;
use super::publish;
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;
use crate::format::bucket::object_key;
use crate::format::checkpoint::Totals;
use crate::format::envelope;
use crate::format::index::{CELL_BYTES, Shape};
use crate::format::manifest::{self, Manifest};
use crate::format::pack::{Pack, Remote};
use crate::io::{DirectBuffer, FileOp};
use crate::job::{Ages, Files, Reader, Snapshot, Upload};
use crate::storage::{Cursor, Failure, Tiering};

const FOOTER_BUFFER_BYTES: usize = if cfg!(test) { BLOCK_BYTES } else { 256 * KIB };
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
    tiering: Tiering,
) -> (u32, Option<i64>) {
    let Snapshot { manifest, unix_ms, .. } = snapshot;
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
    let mut writer = Writer::new(files, draft.next_pack, window);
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

/// Frames go to the bucket as they come. Cells go to the local footer, which follows them at the end.
struct Writer<'a> {
    files: &'a Files,
    upload: Upload<'a>,
    /// The one being written.
    pack: Pack,
    /// For each run that has been copied, unless nothing of it is served.
    packs: Vec<Option<Pack>>,
    newest_unix_ms: i64,
    /// The entries of the cell being filled, and the footer after its first `written_bytes`.
    fields: Vec<u64>,
    cells: DirectBuffer,
    written_bytes: u64,
}

impl<'a> Writer<'a> {
    fn new(files: &'a Files, number: u32, window: usize) -> Self {
        let (owner, frames_at) = (files.bucket.owner().epoch, envelope::HEADER_BYTES as u32);
        let remote = Some(Remote { owner, frames_at, footer_at: 0, cells_at: 0 });
        let pack = Pack { number, totals: Totals::NONE, remote };
        Self {
            files,
            upload: files.bucket.upload(object_key(files.log.file(pack.frames_file())), window),
            pack,
            packs: Vec::new(),
            newest_unix_ms: 0,
            fields: Vec::new(),
            cells: DirectBuffer::new(FOOTER_BUFFER_BYTES),
            written_bytes: 0,
        }
    }

    /// Makes a pack of those of `batches` that are served.
    async fn copy(
        &mut self,
        reader: &mut Reader<'_>,
        batches: Range<Cursor>,
    ) -> Result<(), Failure> {
        let (log, partition) = (self.files.log, reader.snapshot.spec.partitions[reader.slot]);
        let ages = Ages::new(&reader.snapshot.manifest, reader.snapshot.unix_ms);
        let (mut next, mut batch) = (reader.first().await?.max(batches.start), Vec::new());
        while let Some(provenance) = reader.read(&mut next, batches.end, &mut batch).await? {
            if self.is_empty() {
                self.files.create(self.pack.file()).await?;
                self.upload.append(&self.pack.header(log)).await?;
            }
            let (frame, entry) = self.pack.push(log, partition, &batch, provenance)?;
            self.upload.append(&frame).await?;
            self.upload.append(&batch).await?;
            self.newest_unix_ms = self.newest_unix_ms.max(ages.arrival_unix_ms(&entry));
            self.fields.extend(entry.encode());
            if self.fields.len() == Shape::PACKED.items_per_cell() * Shape::PACKED.fields {
                self.end_cell().await?;
            }
        }
        if !self.fields.is_empty() {
            self.end_cell().await?;
        }
        self.packs.push(Some(self.pack).filter(|pack| pack.totals.batches > 0));
        let (frames_at, cells_at) = (self.pack.end().in_file() as u32, self.footer_bytes() as u32);
        self.pack.remote = self.pack.remote.map(|it| Remote { frames_at, cells_at, ..it });
        self.pack.totals = Totals::NONE;
        Ok(())
    }

    /// The object and the local footer are durable when it returns. Without packs there are neither.
    async fn finish(mut self) -> Result<Vec<Option<Pack>>, Failure> {
        if self.is_empty() {
            return Ok(self.packs);
        }
        let (files, footer, frames_end) = (self.files, self.pack.file(), self.pack.end().in_file());
        self.cells.fill_block();
        self.flush().await?;
        files.perform(footer, FileOp::Sync).await?;
        files.sync_directory().await?;

        let footer_at = frames_end.next_multiple_of(BLOCK_BYTES as u64);
        self.upload.append(&[0; BLOCK_BYTES][..(footer_at - frames_end) as usize]).await?;
        for at in (0..self.written_bytes).step_by(FOOTER_BUFFER_BYTES) {
            self.upload.append(&files.read(footer, at, FOOTER_BUFFER_BYTES).await?).await?;
        }
        self.upload.finish().await?;
        let remotes = self.packs.iter_mut().flatten().filter_map(|pack| pack.remote.as_mut());
        remotes.for_each(|remote| remote.footer_at = footer_at as u32);
        Ok(self.packs)
    }

    fn is_empty(&self) -> bool {
        self.pack.end().in_file() == envelope::HEADER_BYTES as u64
    }

    fn footer_bytes(&self) -> u64 {
        self.written_bytes + self.cells.len() as u64
    }

    /// It leaves the buffer with at least a cell.
    async fn end_cell(&mut self) -> Result<(), Failure> {
        if self.cells.room() < CELL_BYTES {
            Box::pin(self.flush()).await?;
        }
        let cell = self.pack.cell(self.files.log, self.pack.totals.batches - 1);
        self.cells.append(&cell.encode(&self.fields));
        self.fields.clear();
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let at = self.written_bytes;
        self.written_bytes = self.footer_bytes();
        self.files.write(self.pack.file(), at, &mut self.cells).await
    }
}
