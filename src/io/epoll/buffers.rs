//! The few buffers that sockets receive into. One is taken only when data has come.

use crate::base::limits::RECEIVE_BYTES;
use crate::io::{DirectBuffer, Region, Slice};

pub struct Buffers {
    /// The last is used next, so a light load touches few.
    free: Vec<DirectBuffer>,
    /// Filled, until their slices are dropped.
    lent: Vec<DirectBuffer>,
}

impl Buffers {
    pub fn new(count: usize) -> Self {
        Self { free: Region::new(count, RECEIVE_BYTES).collect(), lent: Vec::with_capacity(count) }
    }

    pub fn next(&self) -> Option<&DirectBuffer> {
        self.free.last()
    }

    /// # Safety
    /// The kernel must have written `bytes` bytes to [`Self::next`].
    pub unsafe fn take(&mut self, bytes: usize) -> Slice {
        let mut buffer = self.free.pop().expect("it was received into");
        // SAFETY: the caller's promise.
        unsafe { buffer.advance(bytes) };
        let slice = buffer.whole();
        self.lent.push(buffer);
        slice
    }

    /// Takes back the buffers that are free again, and returns how many it has.
    pub fn reclaim(&mut self) -> usize {
        for mut buffer in self.lent.extract_if(.., |buffer| !buffer.is_pinned()) {
            buffer.truncate(0);
            self.free.push(buffer);
        }
        self.free.len()
    }
}
