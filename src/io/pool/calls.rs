//! Performs an operation on a file with blocking calls.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};

use crate::io::flight::{Arguments, FILE_MODE, Flight, Progress, result_of};
use crate::io::{Caching, Completion, DirectBuffer, FileOp, Op, Output, PathOp, caching};

pub fn perform(mut flight: Flight, caching: Caching, arguments: &mut Arguments) -> Completion {
    let result = loop {
        let result = call(&flight, caching, arguments);
        // SAFETY: it is the result of this flight's call.
        match unsafe { flight.complete(result) } {
            Progress::Partial => {}
            // The cache gives the bytes before a bad block, and the error only to the next read.
            Progress::Finished(Ok(_))
                if caching == Caching::Buffered && result > 0 && is_short_read(&flight.op) => {}
            Progress::Finished(result) => break result,
        }
    };
    let result = match caching {
        Caching::Direct => result,
        Caching::Buffered => leave_the_cache(&mut flight, result),
    };
    flight.end(result)
}

/// Makes one call for what is left to do.
fn call(flight: &Flight, caching: Caching, arguments: &mut Arguments) -> i32 {
    // SAFETY: each call points only to the arguments and to the flight's buffers, which outlive it.
    // A read's parts are room that no slice covers. A file is closed once, after its operations.
    result_of(unsafe {
        match &flight.op {
            Op::Path(path, PathOp::Open { create }) => {
                let path = arguments.for_open(path).as_ptr();
                libc::open(path, caching.open_flags(*create), FILE_MODE) as isize
            }
            Op::File(file, FileOp::Read { at, bytes, into }) => {
                let done_bytes = filled_bytes(into);
                let parts = arguments.for_read(into, bytes - done_bytes);
                let at = (at + done_bytes as u64) as _;
                libc::preadv(file.0, parts.as_ptr(), parts.len() as _, at)
            }
            Op::File(file, FileOp::Write { at, from }) => {
                let parts = arguments.for_write(from, flight.done_bytes);
                let at = (at + flight.done_bytes as u64) as _;
                libc::pwritev(file.0, parts.as_ptr(), parts.len() as _, at)
            }
            Op::File(file, FileOp::Sync) => libc::fdatasync(file.0) as isize,
            Op::File(file, FileOp::Allocate { at, bytes }) => {
                libc::fallocate(file.0, 0, *at as _, *bytes as _) as isize
            }
            Op::File(file, FileOp::Close) => close(file.0),
            _ => unreachable!("the blocking pool or the shard does it"),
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

fn filled_bytes(buffers: &[DirectBuffer]) -> usize {
    buffers.iter().map(|buffer| buffer.len()).sum()
}

fn is_short_read(op: &Op) -> bool {
    matches!(op, Op::File(_, FileOp::Read { bytes, into, .. }) if filled_bytes(into) < *bytes)
}

fn leave_the_cache(flight: &mut Flight, result: io::Result<Output>) -> io::Result<Output> {
    // SAFETY: a file is closed only when its operations have completed.
    let borrow = |fd| unsafe { BorrowedFd::borrow_raw(fd) };
    match (&mut flight.op, &result) {
        (_, Ok(Output::File(file))) => caching::settle(borrow(file.0)).inspect_err(|_| {
            // SAFETY: nobody has been given it.
            unsafe { close(file.0) };
        })?,
        (Op::File(file, FileOp::Write { at, .. }), _) if flight.done_bytes > 0 => {
            caching::write_out(borrow(file.0), *at..*at + flight.done_bytes as u64)?
        }
        (Op::File(file, FileOp::Read { at, bytes, into }), _) => {
            caching::drop_pages(borrow(file.0), *at..*at + *bytes as u64);
            if result.is_err() {
                into.iter_mut().for_each(|buffer| buffer.truncate(0));
            }
        }
        _ => {}
    }
    result
}
