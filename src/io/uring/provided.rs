//! Receive buffers that the kernel picks from when data arrives, so that a waiting socket has none.

use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;

use crate::base::limits::RECEIVE_BYTES;
use crate::io::{DirectBuffer, Region, Slice};

pub const GROUP: u16 = 0;

pub struct Provided {
    /// The ring of entries that is shared with the kernel. It must outlive the `IoUring`.
    entries: DirectBuffer,
    tail: u16,
    buffers: Vec<DirectBuffer>,
    /// Buffers that the kernel has filled, until their slices are dropped.
    lent: Vec<u16>,
}

impl Provided {
    /// `count` is a power of two.
    pub fn register(ring: &IoUring, count: u16) -> io::Result<Self> {
        let entries = DirectBuffer::new(usize::from(count) * size_of::<BufRingEntry>());
        // SAFETY: the memory is ours, page-aligned and large enough, and outlives the ring.
        unsafe {
            entries.end().write_bytes(0, entries.capacity());
            ring.submitter().register_buf_ring_with_flags(entries.end() as u64, count, GROUP, 0)?;
        }
        let buffers = Region::new(count.into(), RECEIVE_BYTES).collect();
        let mut provided = Self { entries, tail: 0, buffers, lent: (0..count).collect() };
        provided.reclaim();
        Ok(provided)
    }

    /// # Safety
    /// The kernel must have reported that it wrote `bytes` bytes to buffer `id`.
    pub unsafe fn take(&mut self, id: u16, bytes: usize) -> Slice {
        let buffer = &mut self.buffers[usize::from(id)];
        // SAFETY: the caller's promise.
        unsafe { buffer.advance(bytes) };
        self.lent.push(id);
        buffer.whole()
    }

    /// Gives the kernel the buffers that are free again, and returns how many it has.
    pub fn reclaim(&mut self) -> usize {
        let entries = self.entries.end().cast::<BufRingEntry>();
        let mask = self.buffers.len() - 1;
        self.lent.retain(|&id| {
            let buffer = &mut self.buffers[usize::from(id)];
            if buffer.is_pinned() {
                return true;
            }
            buffer.truncate(0);
            // SAFETY: there is an entry for each buffer, so the kernel is done with the one at the tail.
            let entry = unsafe { &mut *entries.add(usize::from(self.tail) & mask) };
            entry.set_addr(buffer.end() as u64);
            entry.set_len(RECEIVE_BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            false
        });
        // SAFETY: the tail is an aligned `u16` in the first entry, which the kernel reads atomically.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
        self.buffers.len() - self.lent.len()
    }
}
