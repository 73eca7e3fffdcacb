//! Makes one compacted file out of sealed files, which it sorts in memory, or out of compacted
//! ones, which it merges as they stream by. Items that have expired are left out. The maintenance
//! worker runs it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use super::catalog::IndexFile;
use super::directories;
use super::storage::{Storage, Streamed, damage};
use crate::base::ids::{KeyFileState, LogFile, Serial};
use crate::base::limits::BLOCK_BYTES;
use crate::format::keys::sorted::{self, FILTER_BODY_BYTES, Packed};
use crate::format::keys::{Coverage, Header, Identity, Item, Shape, chained};
use crate::io::{DirectBuffer, PathOp};
use crate::job::Files;
use crate::replica::LogSummary;
use crate::storage::Failure;

const WRITE_BYTES: usize = 64 * BLOCK_BYTES;

pub struct Compaction {
    inputs: Vec<Arc<IndexFile>>,
    serial: Serial,
    header: Header,
}

impl Compaction {
    /// The inputs are fresh, and either all sealed or all compacted.
    pub fn new(inputs: Vec<Arc<IndexFile>>, serial: Serial, summary: &LogSummary) -> Self {
        let mut covers = Coverage::default();
        inputs.iter().for_each(|input| covers.add(&input.header.covers));
        let header =
            Header::new(summary.rule.clone(), covers.within(&summary.needed), summary.generation);
        Self { inputs, serial, header }
    }

    pub fn memory_bytes(&self) -> usize {
        let input_bytes = |input: &Arc<IndexFile>| match input.header.shape {
            Shape::Chained(_) => input.header.items as usize * size_of::<Item>(),
            Shape::Sorted(_) => Streamed::WINDOW_BYTES + 8 * BLOCK_BYTES,
        };
        Streamed::WINDOW_BYTES
            + 3 * WRITE_BYTES
            + self.inputs.iter().map(input_bytes).sum::<usize>()
    }

    /// The result is durable, so the inputs may go. It also returns how much it has written.
    pub async fn run(self, files: &Files) -> Result<(IndexFile, u64), Failure> {
        let Self { inputs, serial, header } = self;
        let items = inputs.iter().map(|input| input.header.items).sum();
        let mut scans: Vec<_> =
            inputs.iter().map(|input| Scan::new(Streamed::new(files), input)).collect();
        if inputs.iter().all(|input| input.file_state == KeyFileState::Writing) {
            let mut all = Vec::with_capacity(items as usize);
            for mut scan in scans {
                while scan.refill().await? {
                    all.append(&mut scan.items);
                }
            }
            all.sort_unstable();
            let hashes = all.chunk_by(|a, b| a.hash == b.hash).count() as u64;
            let mut writer = Writer::create(files, serial, header, items, hashes).await?;
            for item in all {
                writer.push(item).await?;
            }
            return writer.finish().await;
        }
        let hashes = |input: &Arc<IndexFile>| match input.header.shape {
            Shape::Sorted(shape) => shape.hashes,
            Shape::Chained(_) => input.header.items,
        };
        let mut writer =
            Writer::create(files, serial, header, items, inputs.iter().map(hashes).sum()).await?;
        let mut heads = BinaryHeap::new();
        for (number, scan) in scans.iter_mut().enumerate() {
            heads.extend(scan.next().await?.map(|item| Reverse((item, number))));
        }
        while let Some(mut head) = heads.peek_mut() {
            let Reverse((item, number)) = *head;
            writer.push(item).await?;
            match scans[number].next().await? {
                Some(next) => *head = Reverse((next, number)),
                None => _ = PeekMut::pop(head),
            }
        }
        writer.finish().await
    }
}

/// A file's items, from its first to its last.
struct Scan<'a, S> {
    storage: S,
    file: &'a IndexFile,
    blocks: Range<u64>,
    /// What is left of the last block, in reverse.
    items: Vec<Item>,
}

impl<'a, S: Storage> Scan<'a, S> {
    fn new(storage: S, file: &'a IndexFile) -> Self {
        Self {
            storage,
            file,
            blocks: file.header.items_at()..file.header.file_blocks(),
            items: Vec::new(),
        }
    }

    async fn next(&mut self) -> Result<Option<Item>, Failure> {
        if self.items.is_empty() {
            Box::pin(self.refill()).await?;
        }
        Ok(self.items.pop())
    }

    /// Returns false at the end.
    async fn refill(&mut self) -> Result<bool, Failure> {
        let Some(block) = self.blocks.next() else { return Ok(false) };
        let body = self.storage.body(self.file, block).await?;
        match self.file.header.shape {
            Shape::Chained(_) => {
                let (_, items) = chained::decode_items(&body).ok_or(damage(self.file, block))?;
                self.items.extend(items.map(|(item, _)| item));
            }
            Shape::Sorted(_) => self.items.extend(sorted::unpack(&body)),
        }
        self.items.reverse();
        Ok(true)
    }
}

/// One of the three parts of a file that is being written.
struct Part<'a> {
    files: &'a Files,
    identity: Identity,
    next_block: u64,
    buffer: DirectBuffer,
    written_bytes: u64,
}

impl Part<'_> {
    async fn put(&mut self, body: &[u8]) -> Result<(), Failure> {
        self.identity.put_block(self.next_block, body, &mut self.buffer);
        self.next_block += 1;
        if self.buffer.room() == 0 { Box::pin(self.flush()).await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let (file, bytes) = (
            LogFile::Keys(KeyFileState::Compacted, self.identity.serial),
            self.buffer.len() as u64,
        );
        self.written_bytes += bytes;
        if bytes == 0 {
            Ok(())
        } else {
            self.files
                .write(file, self.next_block * BLOCK_BYTES as u64 - bytes, &mut self.buffer)
                .await
        }
    }
}

struct Writer<'a> {
    header: Header,
    shape: sorted::Shape,
    last: Option<Item>,
    /// Each part is followed by the body of its next block.
    filter: Part<'a>,
    bits: Box<[u8; FILTER_BODY_BYTES]>,
    directory: Part<'a>,
    fences: Vec<u8>,
    items: Part<'a>,
    packed: Packed,
}

impl<'a> Writer<'a> {
    /// For at most so many items and different hashes.
    async fn create(
        files: &'a Files,
        serial: Serial,
        header: Header,
        items: u64,
        hashes: u64,
    ) -> Result<Self, Failure> {
        files.on_path(files.keys_directory(KeyFileState::Compacted), PathOp::MakeDirectory).await?;
        files.create(LogFile::Keys(KeyFileState::Compacted, serial)).await?;
        let shape = sorted::Shape::new(header.blocks(header.covers.ranges().len()), items, hashes);
        let identity = Identity { log: files.log, serial };
        let part = |next_block| Part {
            files,
            identity,
            next_block,
            buffer: DirectBuffer::new(WRITE_BYTES),
            written_bytes: 0,
        };
        Ok(Self {
            header,
            shape,
            last: None,
            filter: part(shape.filter_at),
            bits: Box::new([0; FILTER_BODY_BYTES]),
            directory: part(shape.directory_at),
            fences: Vec::new(),
            items: part(shape.items_at),
            packed: Packed::default(),
        })
    }

    /// Takes items in order.
    async fn push(&mut self, item: Item) -> Result<(), Failure> {
        if self.last == Some(item)
            || !self.header.covers.contains(item.hit.partition, item.hit.offset)
        {
            return Ok(());
        }
        if self.last.replace(item).is_none_or(|last| last.hash != item.hash) {
            let probe = self.shape.probe(item.hash);
            if self.filter.next_block < probe.block {
                Box::pin(self.fill_filter(probe.block)).await?;
            }
            probe.set(&mut self.bits);
            self.shape.hashes += 1;
        }
        self.header.count(item.hit);
        if self.packed.push(item) { Box::pin(self.end_block()).await } else { Ok(()) }
    }

    async fn fill_filter(&mut self, end_block: u64) -> Result<(), Failure> {
        while self.filter.next_block < end_block {
            self.filter.put(&*self.bits).await?;
            self.bits.fill(0);
        }
        Ok(())
    }

    async fn end_block(&mut self) -> Result<(), Failure> {
        self.items.put(&self.packed.body).await?;
        self.shape.item_blocks += 1;
        if sorted::push_fence(self.packed.last(), &mut self.fences) {
            self.directory.put(&std::mem::take(&mut self.fences)).await?;
        }
        self.packed.clear();
        Ok(())
    }

    async fn finish(mut self) -> Result<(IndexFile, u64), Failure> {
        if !self.packed.body.is_empty() {
            self.end_block().await?;
        }
        if !self.fences.is_empty() {
            self.directory.put(&self.fences).await?;
        }
        self.fill_filter(self.shape.directory_at).await?;
        let (files, Identity { log, serial }) = (self.items.files, self.items.identity);
        let mut written_bytes = self.shape.filter_at * BLOCK_BYTES as u64;
        for mut part in [self.filter, self.directory, self.items] {
            part.flush().await?;
            written_bytes += part.written_bytes;
        }
        let header = Header { shape: Shape::Sorted(self.shape), ..self.header };
        let file = IndexFile {
            log,
            file_state: KeyFileState::Compacted,
            serial,
            header,
            pin: Arc::default(),
        };
        directories::finish_durably(files, &file).await?;
        Ok((file, written_bytes))
    }
}
