//! An unsealed index file. Its slots are in memory, and so are the items that are not yet written.
//!
//! Adding an item only appends it to a list. Items are linked when they are written, and the first
//! write fixes the number of slots, by how many items the file is likely to get. So a quiet log takes
//! bytes, and has no file at all.
//!
//! A start drops unsealed files and indexes their records again, so no half-written file is ever
//! trusted.

use std::sync::Arc;
use std::time::Duration;

use super::candidates::Candidates;
use super::catalog::IndexFile;
use crate::base::budget::Permit;
use crate::base::ids::{KeyFileState, LogFile, LogId, Serial};
use crate::base::limits::{BLOCK_BYTES, Limits};
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::format::keys::chained::{self, ITEMS_PER_BLOCK, Link, SLOTS_PER_BLOCK};
use crate::format::keys::{Coverage, Header, Hit, Identity, Item, Shape};
use crate::io::{DirectBuffer, FileOp, PathOp};
use crate::job::Files;
use crate::replica::Indexable;
use crate::storage::Failure;

/// A crash loses an unsealed file, so this is the most that one log has to read again.
const MAX_LOG_BYTES: usize = 256 * MIB;
/// A shorter stretch of a log is read again so quickly that it needs no index file.
pub const MIN_SEALED_BYTES: usize = MIB;
pub const MIN_SEALED_OFFSETS: u64 = if cfg!(test) { 64 } else { 1024 };
/// A file is sealed once it has been idle for `MAX_IDLE`, or open for `MAX_AGE`.
pub const MAX_IDLE: Duration = Duration::from_secs(10);
const MAX_AGE: Duration = Duration::from_secs(300);
const MAX_ITEMS_PER_WRITE: usize = 256 * ITEMS_PER_BLOCK;

pub struct UnsealedFile {
    pub serial: Serial,
    pub header: Header,
    pub pin: Arc<()>,
    /// The size of the batches that the file covers.
    pub log_bytes: usize,
    pub is_closed: bool,
    /// Set by the first write.
    shape: Option<chained::Shape>,
    slots: Vec<Link>,
    /// How many items are in the file. Those after them are in `items`.
    written: usize,
    items: Vec<Item>,
    /// The links of the items that are being written.
    links: Vec<Link>,
    /// The greatest time of any item that has been linked.
    linked_ms: i64,
    opened: Moment,
    last_added: Moment,
    permit: Permit,
}

impl UnsealedFile {
    pub fn new(serial: Serial, first: &Indexable, permit: Permit, now: Moment) -> Self {
        Self {
            serial,
            header: Header::new(first.rule.clone(), Coverage::default(), first.generation),
            pin: Arc::default(),
            log_bytes: 0,
            is_closed: false,
            shape: None,
            slots: Vec::new(),
            written: 0,
            items: Vec::new(),
            links: Vec::new(),
            linked_ms: i64::MIN,
            opened: now,
            last_added: now,
            permit,
        }
    }

    pub fn file(&self) -> LogFile {
        LogFile::Keys(KeyFileState::Writing, self.serial)
    }

    pub fn takes(&self, batch: &Indexable, limits: &Limits) -> bool {
        let Header { rule, generation, covers, items, .. } = &self.header;
        let has_room = |shape: chained::Shape| {
            *items < shape.slots && self.header.blocks(covers.ranges().len() + 1) <= shape.slots_at
        };
        (rule, *generation) == (&batch.rule, batch.generation)
            && *items as usize + batch.terms.as_ref().map_or(0, Vec::len) <= limits.keys_per_file
            && self.log_bytes < MAX_LOG_BYTES
            && self.shape.is_none_or(has_room)
    }

    pub fn add(&mut self, batch: Indexable, now: Moment) {
        let (partition, terms) = (batch.partition, batch.terms.unwrap_or_default());
        if self.items.capacity() < self.items.len() + terms.len() {
            self.items.reserve_exact(terms.len() + self.items.len() / 4);
        }
        for term in terms {
            let hit = Hit {
                unix_ms: term.unix_ms,
                offset: batch.base_offset + term.offset_delta,
                partition,
            };
            self.items.push(Item { hash: term.hash, hit });
            self.header.count(hit);
        }
        self.header.covers.insert(partition, batch.covers);
        self.log_bytes += batch.bytes;
        self.last_added = now;
        self.permit.resize(self.memory_bytes());
    }

    pub fn memory_bytes(&self) -> usize {
        let ranges = size_of_val(self.header.covers.ranges());
        size_of::<Self>()
            + 2 * ranges
            + size_of_val(&*self.slots)
            + self.items.capacity() * size_of::<Item>()
    }

    pub fn is_worth_sealing(&self) -> bool {
        self.shape.is_some()
            || self.items.len() >= ITEMS_PER_BLOCK
            || self.log_bytes >= MIN_SEALED_BYTES
            || self.header.covers.offsets() >= MIN_SEALED_OFFSETS
    }

    pub fn is_old(&self, now: Moment) -> bool {
        (now - self.last_added >= MAX_IDLE || now - self.opened >= MAX_AGE)
            && self.is_worth_sealing()
    }

    pub fn wants_write(&self, limits: &Limits) -> bool {
        self.is_closed || self.items.len() >= (limits.keys_per_file / 32).max(ITEMS_PER_BLOCK)
    }

    /// Offers the matches that are in memory. Returns the file and the chain that may have more.
    pub fn search(
        &self,
        log: LogId,
        hash: u64,
        needed: &Coverage,
        best: &mut Candidates,
    ) -> Option<(Arc<IndexFile>, Link)> {
        let matches = self.items.iter().rev().filter(|item| item.hash == hash).map(|item| item.hit);
        matches
            .filter(|hit| needed.contains(hit.partition, hit.offset))
            .for_each(|hit| best.offer(hit));
        let mut link = self.slots[self.shape?.slot_of(hash)];
        while let Some(unwritten) = link.toward(hash)?.checked_sub(self.written) {
            link = self.links[unwritten];
        }
        let header = Header { items: self.written as u64, ..self.header.clone() };
        Some((Arc::new(self.as_file(log, header)), link))
    }

    /// Links the next items, and encodes what is to be written. Call [`Self::on_written`] after it.
    pub fn begin_write(&mut self, log: LogId, limits: &Limits) -> Write {
        let mut write = Write {
            file: self.file(),
            creates: self.shape.is_none(),
            parts: Vec::new(),
            header: None,
        };
        let mut shape = self.shape.unwrap_or_else(|| self.choose_shape(limits));
        self.slots.resize(shape.slots as usize, Link::default());
        let seals = self.is_closed && self.items.len() <= MAX_ITEMS_PER_WRITE;
        let whole_blocks =
            self.items.len().min(MAX_ITEMS_PER_WRITE) / ITEMS_PER_BLOCK * ITEMS_PER_BLOCK;
        let items = &self.items[..if seals { self.items.len() } else { whole_blocks }];
        for (number, item) in (self.written..).zip(items) {
            let slot = &mut self.slots[shape.slot_of(item.hash)];
            shape.used_slots += u64::from(slot.is_end());
            self.links.push(std::mem::replace(slot, slot.behind(number, item.hash)));
        }
        (self.shape, self.header.shape) = (Some(shape), Shape::Chained(shape));
        let identity = Identity { log, serial: self.serial };
        let blocks = items.chunks(ITEMS_PER_BLOCK).zip(self.links.chunks(ITEMS_PER_BLOCK));
        write.add(
            identity,
            shape.items_at + (self.written / ITEMS_PER_BLOCK) as u64,
            blocks,
            |(items, links), body| {
                self.linked_ms =
                    items.iter().fold(self.linked_ms, |newest, item| item.hit.unix_ms.max(newest));
                chained::encode_items(items, links, self.linked_ms, body);
            },
        );
        if seals {
            write.add(
                identity,
                shape.slots_at,
                self.slots.chunks(SLOTS_PER_BLOCK),
                chained::encode_slots,
            );
            write.header = Some(identity.encode_header(&self.header));
        }
        self.permit.resize(self.memory_bytes());
        write
    }

    pub fn on_written(&mut self) {
        self.written += self.items.drain(..self.links.len()).len();
        self.links = Vec::new();
    }

    pub fn into_file(self, log: LogId) -> IndexFile {
        self.as_file(log, self.header.clone())
    }

    fn as_file(&self, log: LogId, header: Header) -> IndexFile {
        IndexFile {
            log,
            file_state: KeyFileState::Writing,
            serial: self.serial,
            header,
            pin: Arc::clone(&self.pin),
        }
    }

    fn choose_shape(&self, limits: &Limits) -> chained::Shape {
        let expected = MAX_LOG_BYTES * self.items.len() / self.log_bytes.clamp(1, MAX_LOG_BYTES);
        let slots =
            if self.is_closed { self.items.len() } else { expected.min(limits.keys_per_file) };
        chained::Shape::new(self.header.blocks(2 * self.header.covers.ranges().len()), slots as u64)
    }
}

/// One step in the writing of a file.
pub struct Write {
    file: LogFile,
    creates: bool,
    /// Each with the number of its first block.
    parts: Vec<(u64, DirectBuffer)>,
    /// If it seals the file.
    header: Option<Vec<u8>>,
}

impl Write {
    pub fn bytes(&self) -> usize {
        let header_bytes =
            self.header.as_ref().map_or(0, |it| it.len().next_multiple_of(BLOCK_BYTES));
        header_bytes + self.parts.iter().map(|(_, part)| part.len()).sum::<usize>()
    }

    /// Returns whether it has sealed the file. Its name is not synced: if that is lost, it is a gap.
    pub async fn run(self, files: &Files) -> Result<bool, Failure> {
        if self.creates {
            files
                .on_path(files.keys_directory(KeyFileState::Writing), PathOp::MakeDirectory)
                .await?;
            files.create(self.file).await?;
        }
        for (block, part) in self.parts {
            let at = block * BLOCK_BYTES as u64;
            files.perform(self.file, FileOp::Write { at, from: vec![part.whole()] }).await?;
        }
        let Some(header) = self.header else { return Ok(false) };
        super::directories::finish(files, self.file, &header).await.map(|()| true)
    }

    fn add<T>(
        &mut self,
        identity: Identity,
        first: u64,
        blocks: impl ExactSizeIterator<Item = T>,
        mut encode: impl FnMut(T, &mut Vec<u8>),
    ) {
        let (mut part, mut body) = (DirectBuffer::new(blocks.len() * BLOCK_BYTES), Vec::new());
        for (number, block) in (first..).zip(blocks) {
            encode(block, &mut body);
            identity.put_block(number, &body, &mut part);
        }
        self.parts.extend((!part.is_empty()).then_some((first, part)));
    }
}
