//! Hints to the allocator and the scheduler. Nothing is wrong if they are not taken.

use std::ffi::c_void;
use std::ops::Range;
use std::slice;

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

/// The code that runs is scattered, so the smaller the pieces are, the less else comes in with it.
fn piece_bytes() -> usize {
    page_bytes().max(16 << 10)
}

fn page_bytes() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Cuts the mapping of the program into pieces, by giving every other one a flag that makes no difference.
/// A fault maps all of the kernel's folio, which may be 2 MiB, but never goes beyond its own mapping.
pub fn map_code_in_pieces() {
    let bytes = piece_bytes();
    let pieces = read_only_segments().into_iter().flat_map(|it| it.step_by(2 * bytes));
    pieces.for_each(|start| advise_code(start..start + bytes, libc::MADV_DONTDUMP));
}

/// Unmaps the program's own pages, which come back from the kernel's cache when they are used again.
pub fn release_code() {
    read_only_segments().into_iter().for_each(|it| advise_code(it, libc::MADV_DONTNEED));
}

/// The addresses of the program's code and constants, in whole pieces.
fn read_only_segments() -> Vec<Range<usize>> {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> i32 {
        // SAFETY: the loader describes an object, and passes on the pointer that it was given below.
        let (object, segments) = unsafe { (&*object, &mut *to.cast::<Vec<Range<usize>>>()) };
        // SAFETY: an object has this many headers, and they stay mapped.
        let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        for it in
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
        {
            let start = (object.dlpi_addr + it.p_vaddr) as usize;
            let end = (start + it.p_memsz as usize) / piece_bytes() * piece_bytes();
            segments.push(start.next_multiple_of(piece_bytes()).min(end)..end);
        }
        // The first object is the program, and this ends the walk.
        1
    }
    let mut segments = Vec::<Range<usize>>::new();
    // SAFETY: `visit` gets what it expects, and only during the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut segments).cast()) };
    segments
}

fn advise_code(addresses: Range<usize>, advice: i32) {
    // SAFETY: these pages are a read-only mapping of the program's file, and read the same afterwards.
    unsafe { libc::madvise(addresses.start as *mut c_void, addresses.len(), advice) };
}

/// How much of the resident set is pages of files: the program and its libraries.
pub fn code_bytes() -> Option<usize> {
    let counts = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = counts.split(' ').nth(2)?.parse().ok()?;
    Some(pages * page_bytes())
}

/// Leaves the calling thread about a tenth of a CPU that another thread wants.
pub fn lower_priority() {
    // SAFETY: it takes no pointer. On Linux it applies to the calling thread alone.
    unsafe { libc::nice(10) };
}
