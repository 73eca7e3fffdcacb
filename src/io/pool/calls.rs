//! Performs an operation on a file with blocking calls.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};

use crate::io::arguments::{Arguments, FILE_MODE, result_of};
use crate::io::call::{DiskCall, DiskOp, Progress};
use crate::io::{Caching, Completion, Output, caching};

pub fn perform(mut call: DiskCall, caching: Caching, arguments: &mut Arguments) -> Completion {
    let result = loop {
        let result = system_call(&call.op, caching, arguments);
        // SAFETY: it is the result of this operation's system call.
        match unsafe { call.complete(result) } {
            Progress::Partial => {}
            // The cache gives the bytes before a bad block, and the error only to the next read.
            Progress::Finished(Ok(_))
                if caching == Caching::Buffered && result > 0 && is_short_read(&call.op) => {}
            Progress::Finished(result) => break result,
        }
    };
    let result = match caching {
        Caching::Direct => result,
        Caching::Buffered => leave_the_cache(&mut call.op, result),
    };
    call.end(result)
}

/// Makes one call for what is left to do.
fn system_call(op: &DiskOp, caching: Caching, arguments: &mut Arguments) -> i32 {
    // SAFETY: each call points only to the arguments and to the operation's buffers, which outlive it.
    // A read's parts are room that no slice covers. A file is closed once, after its operations.
    result_of(unsafe {
        match op {
            DiskOp::Open { path, create } => {
                let path = arguments.for_open(path).as_ptr();
                libc::open(path, caching.open_flags(*create), FILE_MODE) as isize
            }
            DiskOp::Read(file, read) => {
                let done_bytes = read.filled_bytes();
                let parts = arguments.for_read(&read.into, read.bytes - done_bytes);
                let at = (read.at + done_bytes as u64) as _;
                libc::preadv(file.0, parts.as_ptr(), parts.len() as _, at)
            }
            DiskOp::Write { file, at, from, done_bytes, flags } => {
                let parts = arguments.for_write(from, *done_bytes);
                let at = (at + *done_bytes as u64) as _;
                libc::pwritev2(file.0, parts.as_ptr(), parts.len() as _, at, *flags)
            }
            DiskOp::Sync(file) => libc::fdatasync(file.0) as isize,
            DiskOp::Allocate { file, at, bytes } => {
                libc::fallocate(file.0, 0, *at as _, *bytes as _) as isize
            }
            DiskOp::Close(file) => close(file.0),
        }
    })
}

/// # Safety
/// The descriptor must be the caller's to close.
unsafe fn close(fd: RawFd) -> isize {
    // SAFETY: the caller's promise.
    let status = unsafe { libc::close(fd) } as isize;
    // Even then the number is free, and a second try could close another thread's file.
    if result_of(status) == -libc::EINTR { 0 } else { status }
}

fn is_short_read(op: &DiskOp) -> bool {
    matches!(op, DiskOp::Read(_, read) if read.filled_bytes() < read.bytes)
}

fn leave_the_cache(op: &mut DiskOp, result: io::Result<Output>) -> io::Result<Output> {
    // SAFETY: a file is closed only when its operations have completed.
    let borrow = |fd| unsafe { BorrowedFd::borrow_raw(fd) };
    match (op, &result) {
        (_, Ok(Output::File(file))) => caching::settle(borrow(file.0)).inspect_err(|_| {
            // SAFETY: nobody has been given it.
            unsafe { close(file.0) };
        })?,
        (DiskOp::Write { file, at, done_bytes: done_bytes @ 1.., .. }, _) => {
            caching::write_out(borrow(file.0), *at..*at + *done_bytes as u64)?
        }
        (DiskOp::Read(file, read), _) => {
            caching::drop_pages(borrow(file.0), read.at..read.at + read.bytes as u64);
            if result.is_err() {
                read.reset();
            }
        }
        _ => {}
    }
    result
}
