//! Aligned memory with one writer and many readers.
//!
//! A [`DirectBuffer`] only grows at its end, and a [`Slice`] only covers bytes before that end. So
//! the kernel and other threads may read a page while its owner appends to it. Bytes change only
//! when no slice of the buffer is left, which makes a slice the pin that keeps a page in memory.

use std::alloc::{self, Layout};
use std::ops::{Deref, Range};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::{fmt, slice};

use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;

/// Larger buffers are mapped, so that dropping one gives its memory back to the system.
const MAX_HEAP_BYTES: usize = 128 * KIB;

struct Memory {
    start: NonNull<u8>,
    layout: Layout,
    origin: Origin,
}

enum Origin {
    Heap,
    Mapped,
    Part { _whole: Arc<Memory> },
}

// SAFETY: `Memory` is plain bytes, and the rule at the top of this file orders all access to them.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    fn new(bytes: usize, align: usize) -> Self {
        let layout = Layout::from_size_align(bytes.max(1), align).expect("sizes are bounded");
        let (start, origin) = if bytes <= MAX_HEAP_BYTES {
            // SAFETY: the layout's size is not zero.
            (unsafe { alloc::alloc(layout) }, Origin::Heap)
        } else {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: a new anonymous mapping overlaps nothing.
            let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) };
            (if start == libc::MAP_FAILED { ptr::null_mut() } else { start.cast() }, Origin::Mapped)
        };
        let start = NonNull::new(start).unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self { start, layout, origin }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        match self.origin {
            // SAFETY: `new` allocated it with this layout, and nothing refers to it any more.
            Origin::Heap => unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) },
            Origin::Mapped => {
                // SAFETY: `new` mapped this range, and nothing refers to it any more.
                _ = unsafe { libc::munmap(self.start.as_ptr().cast(), self.layout.size()) }
            }
            Origin::Part { .. } => {}
        }
    }
}

/// One reservation of address space that yields equal buffers. Memory is touched only when used.
pub struct Region {
    whole: Arc<Memory>,
    each: Layout,
    remaining: Range<usize>,
}

impl Region {
    pub fn new(count: usize, each_bytes: usize) -> Self {
        assert!(each_bytes > 0 && each_bytes.is_multiple_of(BLOCK_BYTES));
        let each = Layout::from_size_align(each_bytes, BLOCK_BYTES).expect("sizes are bounded");
        let bytes = count.checked_mul(each_bytes).expect("sizes are bounded");
        let region =
            Self { whole: Arc::new(Memory::new(bytes, BLOCK_BYTES)), each, remaining: 0..count };
        region.use_huge_pages(false);
        region
    }

    /// Asks the kernel to use huge pages, or not to. It is only a hint.
    pub fn use_huge_pages(&self, are_wanted: bool) {
        let Memory { start, layout, origin } = &*self.whole;
        let advice = if are_wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        if let Origin::Mapped = origin {
            // SAFETY: the range is this region's own mapping, and the advice changes no content.
            unsafe { libc::madvise(start.as_ptr().cast(), layout.size(), advice) };
        }
    }
}

impl Iterator for Region {
    type Item = DirectBuffer;

    fn next(&mut self) -> Option<DirectBuffer> {
        let index = self.remaining.next()?;
        // SAFETY: each index is given out once, and its part lies within the whole.
        let start = unsafe { self.whole.start.add(index * self.each.size()) };
        let origin = Origin::Part { _whole: Arc::clone(&self.whole) };
        Some(DirectBuffer::over(Memory { start, layout: self.each, origin }))
    }
}

/// A block-aligned buffer of fixed capacity, fit for direct I/O.
pub struct DirectBuffer {
    memory: Arc<Memory>,
    len: usize,
}

impl DirectBuffer {
    /// An empty buffer that holds `bytes`, rounded up to whole blocks.
    pub fn new(bytes: usize) -> Self {
        Self::over(Memory::new(bytes.max(1).next_multiple_of(BLOCK_BYTES), BLOCK_BYTES))
    }

    /// An empty buffer that takes no more memory than `bytes`, and is not for the disk.
    pub fn unaligned(bytes: usize) -> Self {
        Self::over(Memory::new(bytes, 1))
    }

    /// A copy of `bytes`, filled with zeros to whole blocks.
    pub fn padded(bytes: &[u8]) -> Self {
        let mut buffer = Self::new(bytes.len());
        buffer.append(bytes);
        buffer.fill_block();
        buffer
    }

    fn over(memory: Memory) -> Self {
        Self { memory: Arc::new(memory), len: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.memory.layout.size()
    }

    pub fn room(&self) -> usize {
        self.capacity() - self.len
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        // SAFETY: the bytes fit, and no slice covers anything past `len`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.end(), bytes.len()) };
        self.len += bytes.len();
    }

    /// Appends zeros up to the next block boundary.
    pub fn fill_block(&mut self) {
        self.append(&[0; BLOCK_BYTES][..self.len.next_multiple_of(BLOCK_BYTES) - self.len]);
    }

    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Slice {
        assert!(range.start <= range.end && range.end <= self.len);
        Slice { memory: Arc::clone(&self.memory), range }
    }

    pub fn whole(&self) -> Slice {
        self.slice(0..self.len)
    }

    /// Whether any slice of this buffer exists.
    pub fn is_pinned(&self) -> bool {
        let pinned = Arc::strong_count(&self.memory) > 1;
        // Pairs with the release in the last slice's drop: its reads precede our next writes.
        fence(Ordering::Acquire);
        pinned
    }

    /// Shortens an unpinned buffer.
    pub fn truncate(&mut self, len: usize) {
        assert!(!self.is_pinned());
        self.len = self.len.min(len);
    }

    /// Empties an unpinned buffer, and gives its memory back to the system until it is used again.
    pub fn discard(&mut self) {
        self.truncate(0);
        let Ok(Some(page_bytes)) = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE) else {
            return;
        };
        if (self.end() as usize | self.capacity()).is_multiple_of(page_bytes as usize) {
            // SAFETY: these are whole pages of this buffer alone, and it holds no bytes.
            unsafe { libc::madvise(self.end().cast(), self.capacity(), libc::MADV_DONTNEED) };
        }
    }

    /// The contents of an unpinned buffer.
    pub fn contents_mut(&mut self) -> &mut [u8] {
        assert!(!self.is_pinned());
        // SAFETY: the first `len` bytes are initialised, and nothing else refers to them.
        unsafe { slice::from_raw_parts_mut(self.memory.start.as_ptr(), self.len) }
    }

    /// Where the kernel may write up to [`Self::room`] bytes.
    pub(super) fn end(&self) -> *mut u8 {
        self.memory.start.as_ptr().wrapping_add(self.len)
    }

    /// # Safety
    /// `bytes` bytes at [`Self::end`] must have been written.
    pub(super) unsafe fn advance(&mut self, bytes: usize) {
        assert!(bytes <= self.room());
        self.len += bytes;
    }
}

impl Deref for DirectBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are initialised, and change only through `&mut self`.
        unsafe { slice::from_raw_parts(self.memory.start.as_ptr(), self.len) }
    }
}

/// Bytes that do not change, shared without a copy.
#[derive(Clone)]
pub struct Slice {
    memory: Arc<Memory>,
    range: Range<usize>,
}

impl Slice {
    /// A copy that takes no more memory than its length. It is not aligned.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = DirectBuffer::unaligned(bytes.len());
        buffer.append(bytes);
        buffer.whole()
    }

    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.range.len());
        let start = self.range.start;
        Self { memory: Arc::clone(&self.memory), range: start + range.start..start + range.end }
    }

    /// Drops the first `bytes` bytes.
    #[inline]
    pub fn skip(&mut self, bytes: usize) {
        assert!(bytes <= self.range.len());
        self.range.start += bytes;
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let start = self.memory.start.as_ptr().wrapping_add(self.range.start);
        // SAFETY: the range was initialised when the slice was made, and this slice pins it.
        unsafe { slice::from_raw_parts(start, self.range.len()) }
    }
}

impl fmt::Debug for DirectBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DirectBuffer({} of {} bytes)", self.len, self.capacity())
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Slice({} bytes)", self.range.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_keeps_its_bytes_while_the_buffer_grows_and_after_it_is_gone() {
        let mut buffer = Region::new(64, BLOCK_BYTES).nth(63).unwrap();
        buffer.append(b"abc");
        let slice = buffer.slice(1..3);
        buffer.append(b"def");
        assert!(buffer.is_pinned());
        assert_eq!(&*buffer, b"abcdef");
        assert_eq!(buffer.as_ptr() as usize % BLOCK_BYTES, 0);
        drop(buffer);
        assert_eq!(&*slice, b"bc");
    }

    #[test]
    #[should_panic(expected = "is_pinned")]
    fn a_pinned_buffer_cannot_be_reused() {
        let mut buffer = DirectBuffer::padded(b"abc");
        let _pin = buffer.whole();
        buffer.truncate(0);
    }
}
