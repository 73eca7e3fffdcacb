//! Reads a file forwards through one buffer.

use crate::base::limits::BLOCK_BYTES;
use crate::base::units::MIB;
use crate::io::{DirectBuffer, DiskError, OpenFile};

const MAX_READ_BYTES: usize = MIB;

pub struct Window<'b, 'io> {
    file: OpenFile<'b, 'io>,
    start: u64,
    buffer: DirectBuffer,
    reaches_end: bool,
}

impl<'b, 'io> Window<'b, 'io> {
    pub fn new(file: OpenFile<'b, 'io>) -> Self {
        Self { file, start: 0, buffer: DirectBuffer::new(BLOCK_BYTES), reaches_end: false }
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
            self.buffer = self.file.read_into(self.start, buffer)?;
            self.reaches_end = self.buffer.room() > 0;
        }
        Ok(self.buffer.get((at - self.start) as usize..).unwrap_or_default())
    }
}
