//! The system calls that only the benchmark makes, and that no dependency wraps safely.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, ptr};

/// How much of a file is mapped at a time. A multiple of every page size.
const WINDOW_BYTES: usize = 1 << 30;

/// How much of `file` is in the kernel's page cache. Asking reads none of it.
pub fn cached_bytes(file: &File) -> io::Result<u64> {
    // SAFETY: it takes no pointer.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (fd, file_bytes) = (file.as_raw_fd(), file.metadata()?.len());
    let mut cached_pages = 0;
    for start in (0..file_bytes).step_by(WINDOW_BYTES) {
        let bytes = (file_bytes - start).min(WINDOW_BYTES as u64) as usize;
        let mut pages = vec![0_u8; bytes.div_ceil(page_bytes)];
        // SAFETY: the mapping is new, is never accessed, and is the only thing unmapped. `pages`
        // has the byte for each of its pages that `mincore` writes.
        unsafe {
            let offset = start as libc::off_t;
            let map =
                libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, libc::MAP_SHARED, fd, offset);
            if map == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let outcome = check(libc::mincore(map, bytes, pages.as_mut_ptr()));
            libc::munmap(map, bytes);
            outcome?;
        }
        cached_pages += pages.iter().filter(|&&page| page & 1 == 1).count() as u64;
    }
    Ok(cached_pages * page_bytes as u64)
}

/// Makes the calling thread give way at once to any ordinary thread that wakes on its CPU. A high
/// nice value would still let it finish its time slice.
pub fn run_only_when_idle() -> io::Result<()> {
    // SAFETY: zeros are a valid `sched_param`, which outlives the call.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) })
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
