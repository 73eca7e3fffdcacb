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

/// Leaves the calling thread about a tenth of a CPU that another thread wants.
pub fn lower_priority() {
    // SAFETY: it takes no pointer. On Linux it applies to the calling thread alone.
    unsafe { libc::nice(10) };
}
