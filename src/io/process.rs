//! Hints to the allocator and the scheduler. Nothing is wrong if they are not taken.

/// Has the allocator map large blocks, so that freeing one gives its memory back. By default glibc
/// raises its threshold with each that is freed, and then keeps them.
pub fn map_large_allocations() {
    // SAFETY: it only sets a parameter, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10)
    };
}

/// Gives the allocator's free memory back to the system. It locks every thread's heap in turn.
pub fn trim_heap() {
    // SAFETY: it touches no memory that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// A multiple of any size of page.
const PIECE_BYTES: usize = 64 << 10;

/// Cuts the mapping of the program into pieces, by giving every other one a flag that makes no difference.
/// A fault maps all of the kernel's folio, which may be 2 MiB, but never goes beyond its own mapping.
pub fn map_code_in_pieces() {
    (1..code_pieces()).step_by(2).for_each(|piece| advise_code(piece, 1, libc::MADV_DONTDUMP));
}

/// Unmaps the program's own pages, which come back from the kernel's cache when they are used again.
pub fn release_code() {
    advise_code(0, code_pieces(), libc::MADV_DONTNEED);
}

unsafe extern "C" {
    /// The linker defines both, and puts nothing that is written to between them.
    static __executable_start: u8;
    static etext: u8;
}

fn code_pieces() -> usize {
    ((&raw const etext).addr() - (&raw const __executable_start).addr()) / PIECE_BYTES
}

fn advise_code(first_piece: usize, pieces: usize, advice: i32) {
    let start = (&raw const __executable_start).wrapping_add(first_piece * PIECE_BYTES);
    // SAFETY: these pages are a read-only mapping of the program's file, and read the same afterwards.
    unsafe { libc::madvise(start.cast_mut().cast(), pieces * PIECE_BYTES, advice) };
}

/// How much of the resident set is pages of files: the program and its libraries.
pub fn code_bytes() -> Option<usize> {
    let counts = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = counts.split(' ').nth(2)?.parse().ok()?;
    // SAFETY: it takes no pointer.
    Some(pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}

/// Leaves the calling thread about a tenth of a CPU that another thread wants.
pub fn lower_priority() {
    // SAFETY: it takes no pointer. On Linux it applies to the calling thread alone.
    unsafe { libc::nice(10) };
}
