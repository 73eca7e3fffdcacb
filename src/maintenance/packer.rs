//! Writes batches into packs, a partition at a time.

use std::mem::take;

use crate::base::ids::LogFile;
use crate::base::units::{KIB, MIB};
use crate::format::checkpoint::Totals;
use crate::format::index::Shape;
use crate::format::manifest::Manifest;
use crate::format::pack::{Pack, Provenance};
use crate::format::section::Section;
use crate::io::{DirectBuffer, FileOp};
use crate::job::Files;
use crate::storage::{Failure, LogSpec};

/// Their entries wait in memory until the pack ends, and take a megabyte.
const MAX_BATCHES: u64 = 24 * 1024;
const MAX_BYTES: u64 = 256 * MIB as u64;
const WRITE_BYTES: usize = 256 * KIB;

pub struct Packer<'a> {
    files: &'a Files,
    limit_bytes: u64,
    /// The one being written, which has no file until it has a batch.
    pack: Pack,
    entries: Vec<u64>,
    buffer: DirectBuffer,
    written_bytes: u64,
    finished: Vec<Section>,
}

impl<'a> Packer<'a> {
    pub fn new(files: &'a Files, spec: &LogSpec, manifest: &Manifest) -> Self {
        Self {
            files,
            limit_bytes: spec.segment_bytes.min(MAX_BYTES),
            pack: Pack { number: manifest.next_pack, totals: Totals::NONE, remote: None },
            entries: Vec::new(),
            buffer: DirectBuffer::new(WRITE_BYTES),
            written_bytes: 0,
            finished: Vec::new(),
        }
    }

    /// Whether a pack ends once it has this much.
    pub fn is_full(&self, batches: u64, bytes: u64) -> bool {
        batches >= MAX_BATCHES || bytes >= self.limit_bytes
    }

    pub async fn push(
        &mut self,
        partition: u32,
        batch: &[u8],
        provenance: Provenance,
    ) -> Result<(), Failure> {
        let log = self.files.log;
        if self.pack.totals.batches == 0 {
            self.files.create(self.file()).await?;
            self.append(&self.pack.header(log)).await?;
        }
        let (frame, entry) = self.pack.push(log, partition, batch, provenance)?;
        self.append(&frame).await?;
        self.append(batch).await?;
        self.entries.extend(entry.encode());
        let Totals { batches, bytes, .. } = self.pack.totals;
        if self.is_full(batches, bytes) { self.end_pack().await } else { Ok(()) }
    }

    /// Puts a pack that exists after those written so far.
    pub async fn keep(&mut self, pack: Pack) -> Result<(), Failure> {
        self.end_pack().await?;
        self.finished.push(Section::Pack(pack));
        Ok(())
    }

    /// The packs since the last call.
    pub async fn end_partition(&mut self) -> Result<Vec<Section>, Failure> {
        self.end_pack().await?;
        Ok(take(&mut self.finished))
    }

    /// Makes the packs' names durable, so that `draft` can be saved.
    pub async fn finish(self, draft: &mut Manifest) -> Result<(), Failure> {
        draft.next_pack = self.pack.number;
        self.files.sync_directory().await
    }

    async fn end_pack(&mut self) -> Result<(), Failure> {
        if self.pack.totals.batches == 0 {
            return Ok(());
        }
        self.buffer.fill_block();
        let (entries, per_cell) = (take(&mut self.entries), Shape::PACKED.items_per_cell());
        let cells = entries.chunks(per_cell * Shape::PACKED.fields);
        for (first, fields) in (0..).step_by(per_cell).zip(cells) {
            self.append(&self.pack.cell(self.files.log, first).encode(fields)).await?;
        }
        self.buffer.fill_block();
        self.flush().await?;
        self.files.perform(self.file(), FileOp::Sync).await?;
        self.finished.push(Section::Pack(self.pack));
        self.pack = Pack { number: self.pack.number + 1, totals: Totals::NONE, remote: None };
        self.written_bytes = 0;
        Ok(())
    }

    /// It leaves the buffer with at least a byte.
    async fn append(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while !bytes.is_empty() {
            if self.buffer.room() == 0 {
                Box::pin(self.flush()).await?;
            }
            let (part, rest) = bytes.split_at(bytes.len().min(self.buffer.room()));
            self.buffer.append(part);
            bytes = rest;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let (file, at) = (self.file(), self.written_bytes);
        self.written_bytes += self.buffer.len() as u64;
        self.files.write(file, at, &mut self.buffer).await
    }

    fn file(&self) -> LogFile {
        LogFile::Pack(self.pack.number)
    }
}
