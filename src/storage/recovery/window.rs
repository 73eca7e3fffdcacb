//! Reads a file forwards through one buffer.

use std::path::Path;

use crate::base::limits::BLOCK_BYTES;
use crate::base::units::MIB;
use crate::io::{DirectBuffer, DiskError, OpenFile};

const MAX_READ_BYTES: usize = MIB;

/// Is told of every read. With an observer, a block that cannot be read counts as zeros.
pub trait ReadObserver {
    fn on_read(&self, bytes: usize);
    fn on_unreadable(&self, path: &Path);
}

pub struct Window<'b, 'io> {
    /// A file that is missing reads as empty.
    file: Option<OpenFile<'b, 'io>>,
    observer: Option<&'b dyn ReadObserver>,
    /// Bytes that are seen in place of the file's, each with where they go.
    patches: Vec<(u64, &'b [u8])>,
    start: u64,
    buffer: DirectBuffer,
    reaches_end: bool,
    /// Where the last byte that is not zero ends, of all that it has read.
    pub data_end: u64,
}

impl<'b, 'io> Window<'b, 'io> {
    pub fn new(file: Option<OpenFile<'b, 'io>>, observer: Option<&'b dyn ReadObserver>) -> Self {
        let buffer = DirectBuffer::new(BLOCK_BYTES);
        Self {
            file,
            observer,
            patches: Vec::new(),
            start: 0,
            buffer,
            reaches_end: false,
            data_end: 0,
        }
    }

    pub fn patched(self, patches: Vec<(u64, &'b [u8])>) -> Self {
        Self { patches, ..self }
    }

    /// The file's bytes from `at` on: at least `min_bytes`, unless it ends first.
    pub fn from(&mut self, at: u64, min_bytes: usize) -> Result<&[u8], DiskError> {
        let end = self.start + self.buffer.len() as u64;
        if at < self.start || (at + min_bytes as u64 > end && !self.reaches_end) {
            self.start = at - at % BLOCK_BYTES as u64;
            // Most files need one small read, so reads start small and double.
            let bytes = ((at - self.start) as usize + min_bytes)
                .max((2 * self.buffer.len()).min(MAX_READ_BYTES));
            let buffer = std::mem::replace(&mut self.buffer, DirectBuffer::new(BLOCK_BYTES));
            let buffer = if buffer.capacity() < bytes { DirectBuffer::new(bytes) } else { buffer };
            self.buffer = self.read(buffer)?;
            self.patch();
            if let Some(last) = self.buffer.iter().rposition(|&byte| byte != 0) {
                self.data_end = self.data_end.max(self.start + last as u64 + 1);
            }
            self.reaches_end = self.buffer.room() > 0;
        }
        Ok(self.buffer.get((at - self.start) as usize..).unwrap_or_default())
    }

    fn read(&self, mut buffer: DirectBuffer) -> Result<DirectBuffer, DiskError> {
        let capacity = buffer.capacity();
        let Some(file) = &self.file else {
            buffer.truncate(0);
            return Ok(buffer);
        };
        let read = file.read_into(self.start, buffer);
        let Some(observer) = self.observer else { return read };
        let buffer = read.unwrap_or_else(|_| {
            let mut buffer = DirectBuffer::new(capacity);
            for at in (self.start..self.start + capacity as u64).step_by(BLOCK_BYTES) {
                match file.read(at, BLOCK_BYTES) {
                    Ok(block) if block.is_empty() => break,
                    Ok(block) => buffer.append(&block),
                    Err(_) => {
                        observer.on_unreadable(file.path());
                        buffer.append(&[0; BLOCK_BYTES]);
                    }
                }
            }
            buffer
        });
        observer.on_read(buffer.len());
        Ok(buffer)
    }

    fn patch(&mut self) {
        let limit = self.start + self.buffer.capacity() as u64;
        for &(at, bytes) in &self.patches {
            let end = (at + bytes.len() as u64).min(limit);
            let filled = self.start + self.buffer.len() as u64;
            self.buffer.append(&vec![0; end.saturating_sub(filled) as usize]);
            let start = at.max(self.start);
            if start < end {
                let within = |base: u64| (start - base) as usize..(end - base) as usize;
                self.buffer.contents_mut()[within(self.start)].copy_from_slice(&bytes[within(at)]);
            }
        }
    }
}
