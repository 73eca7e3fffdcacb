//! Whether files bypass the kernel's page cache, and how they act as if they did where they cannot.
//!
//! The layers above count on two things that `O_DIRECT` gives. A read shows what the device has:
//! recovery does not write again a block that it finds right. And a write reports its own failure:
//! its file may be closed before the sync. The cache breaks both. After a failed write-back it keeps
//! the pages, marked clean, for the next process to read; and it reports the failure once, to
//! whichever call on the descriptor asks first. So with buffered I/O:
//!
//! - A write completes only once it is [written out](write_out), and its pages are dropped.
//! - A file's writes and syncs take turns, so that none takes another's failure.
//! - [Opening](settle) writes out what a killed process left, and drops all of the file's pages.
//! - A read drops its pages too. The shard has a cache of its own, within `--memory`.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::DirectBuffer;
use super::arguments::FILE_MODE;

const PROBE: &str = "direct-io-probe";
/// To the kernel, no length means up to the end.
const WHOLE_FILE: Range<u64> = 0..0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    Direct,
    Buffered,
}

impl Caching {
    /// Tries a direct write in `directory`. A failure that is no refusal, such as a full disk, is left
    /// for the real writes to meet and report.
    pub fn of_directory(directory: &Path) -> Self {
        let (path, mut options) = (directory.join(PROBE), fs::File::options());
        options.write(true).create(true).mode(FILE_MODE);
        let file = options.custom_flags(libc::O_DIRECT | libc::O_NOFOLLOW).open(&path);
        let written = file.and_then(|file| file.write_all_at(&DirectBuffer::padded(&[0]), 0));
        // Even an open that is refused has made the file.
        _ = fs::remove_file(&path);
        match written.map_err(|error| error.raw_os_error()) {
            Err(Some(libc::EINVAL | libc::EOPNOTSUPP)) => Self::Buffered,
            _ => Self::Direct,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Buffered => "buffered",
        }
    }

    pub(super) fn open_flags(self, create: bool) -> libc::c_int {
        let direct = if self == Self::Direct { libc::O_DIRECT } else { 0 };
        libc::O_RDWR | libc::O_CLOEXEC | direct | if create { libc::O_CREAT } else { 0 }
    }
}

/// Leaves nothing of a file that has just been opened in the cache, and has nothing read ahead.
pub(super) fn settle(file: BorrowedFd) -> io::Result<()> {
    _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
    write_out(file, WHOLE_FILE)
}

/// Waits until the device has these bytes, as a direct write does. That is not yet durability.
pub(super) fn write_out(file: BorrowedFd, bytes: Range<u64>) -> io::Result<()> {
    const AND_WAIT: libc::c_uint = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    let (at, length) = (bytes.start as _, (bytes.end - bytes.start) as _);
    // SAFETY: it takes no pointer.
    let status = unsafe { libc::sync_file_range(file.as_raw_fd(), at, length, AND_WAIT) };
    let written = match Errno::result(status) {
        // A sandbox may lack the call.
        Err(Errno::ENOSYS | Errno::EPERM | Errno::EOPNOTSUPP) => nix::unistd::fdatasync(file),
        written => written.map(drop),
    };
    // After a failure most of all.
    drop_pages(file, bytes);
    Ok(written?)
}

pub(super) fn drop_pages(file: BorrowedFd, bytes: Range<u64>) {
    let (at, length) = (bytes.start as _, (bytes.end - bytes.start) as _);
    // It fails only where there is no cache to advise.
    _ = posix_fadvise(file, at, length, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}
