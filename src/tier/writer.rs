//! Writes one object, a partition after the other.

use std::ops::Range;

use crate::base::ids::Uploader;
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;
use crate::format::bucket::object_key;
use crate::format::checkpoint::Totals;
use crate::format::envelope;
use crate::format::index::{CELL_BYTES, Shape};
use crate::format::pack::{Pack, Remote};
use crate::io::{DirectBuffer, FileOp};
use crate::job::{Ages, Files, Reader, Upload};
use crate::storage::{Cursor, Failure};

const FOOTER_BUFFER_BYTES: usize = if cfg!(test) { BLOCK_BYTES } else { 256 * KIB };

/// Frames go to the bucket as they come. Cells go to the local footer, which follows them at the end.
pub struct Writer<'a> {
    files: &'a Files,
    upload: Upload<'a>,
    /// The one being written.
    pack: Pack,
    /// For each run that has been copied, unless nothing of it is served.
    packs: Vec<Option<Pack>>,
    pub newest_unix_ms: i64,
    /// The entries of the cell being filled, and the footer after its first `written_bytes`.
    fields: Vec<u64>,
    cells: DirectBuffer,
    written_bytes: u64,
}

impl<'a> Writer<'a> {
    pub fn new(files: &'a Files, number: u32, owner: Uploader, window: usize) -> Self {
        let frames_at = envelope::HEADER_BYTES as u32;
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
    pub async fn copy(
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
    pub async fn finish(mut self) -> Result<Vec<Option<Pack>>, Failure> {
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
