//! An operation in flight: how it becomes a submission, and what a completion means for it.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::{io, mem, ptr};

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::provided;
use crate::io::{File, FileOp, Op, Output, PathOp, Socket, SocketOp, Token};

/// The kernel's limit on the parts of one vectored call.
const MAX_PARTS: usize = 1024;
/// Waits for data first, instead of trying a socket that has just been drained.
const RECV_POLL_FIRST: u16 = 1;

/// What a submission points to besides the operation's buffers. Boxed, so that it never moves.
pub struct Arguments {
    parts: Vec<libc::iovec>,
    header: libc::msghdr,
    path: CString,
}

impl Default for Arguments {
    fn default() -> Self {
        // SAFETY: all zeros is an empty `msghdr`.
        Self { parts: Vec::new(), header: unsafe { mem::zeroed() }, path: CString::default() }
    }
}

impl Arguments {
    fn set_parts<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]>, mut skip_bytes: usize) {
        let unsent = parts.filter_map(|part| {
            let skipped = skip_bytes.min(part.len());
            skip_bytes -= skipped;
            let rest = &part[skipped..];
            let iov_base = rest.as_ptr().cast_mut().cast();
            (!rest.is_empty()).then_some(libc::iovec { iov_base, iov_len: rest.len() })
        });
        self.parts.clear();
        self.parts.extend(unsent.take(MAX_PARTS));
    }
}

pub struct Flight {
    pub token: Token,
    pub op: Op,
    pub arguments: Option<Box<Arguments>>,
    /// How much of a write the kernel has taken so far.
    done_bytes: usize,
}

pub enum Progress {
    Finished(io::Result<Output>),
    /// Submit it again.
    Partial,
}

impl Flight {
    pub fn new(token: Token, op: Op) -> Self {
        Self { token, op, arguments: None, done_bytes: 0 }
    }

    /// The submission for what is left to do. It points into heap memory that `self` owns.
    pub fn entry(&mut self, spare: impl FnOnce() -> Box<Arguments>) -> squeue::Entry {
        let arguments = || &mut **self.arguments.get_or_insert_with(spare);
        match &self.op {
            Op::File(file, op) => file_entry(Fd(file.0), op, self.done_bytes, arguments),
            Op::Socket(socket, op) => socket_entry(Fd(socket.0), op, arguments),
            Op::Path(path, PathOp::Open { create }) => {
                let arguments = arguments();
                // A path with a zero byte names no file, and neither does the empty one.
                arguments.path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
                let create = if *create { libc::O_CREAT } else { 0 };
                opcode::OpenAt::new(Fd(libc::AT_FDCWD), arguments.path.as_ptr())
                    .flags(libc::O_RDWR | libc::O_DIRECT | libc::O_CLOEXEC | create)
                    .mode(0o600)
                    .build()
            }
            Op::Path(..) | Op::Object(..) => unreachable!("a chore"),
        }
    }

    /// # Safety
    /// `result` must be the kernel's for this flight's last submission.
    pub unsafe fn complete(&mut self, result: i32) -> Progress {
        let Ok(mut count) = usize::try_from(result) else {
            return match -result {
                libc::EINTR => Progress::Partial,
                code => Progress::Finished(Err(io::Error::from_raw_os_error(code))),
            };
        };
        let output = match &mut self.op {
            Op::Path(..) => Output::File(File(result)),
            Op::Socket(_, SocketOp::Accept) => Output::Socket(Socket(result)),
            Op::Socket(_, SocketOp::Receive) => Output::Received(crate::io::Slice::copy_of(&[])),
            Op::Socket(_, SocketOp::ReceiveInto { buffer, .. }) => {
                // SAFETY: the kernel wrote `count` bytes at the buffer's end.
                unsafe { buffer.advance(count) };
                Output::Done
            }
            Op::File(_, FileOp::Read { into, .. }) => {
                for buffer in into {
                    let filled = count.min(buffer.room());
                    // SAFETY: the kernel filled the buffers in turn, with `count` bytes in all.
                    unsafe { buffer.advance(filled) };
                    count -= filled;
                }
                Output::Done
            }
            Op::File(_, FileOp::Write { from, .. }) => {
                let total_bytes = from.iter().map(|slice| slice.len()).sum();
                return self.written(count, total_bytes);
            }
            Op::Socket(_, SocketOp::Send(message)) => {
                message.sent_bytes += count;
                Output::Done
            }
            Op::File(..) | Op::Socket(..) => Output::Done,
            Op::Object(..) => unreachable!("a chore"),
        };
        Progress::Finished(Ok(output))
    }

    fn written(&mut self, bytes: usize, total_bytes: usize) -> Progress {
        self.done_bytes += bytes;
        if self.done_bytes == total_bytes {
            Progress::Finished(Ok(Output::Done))
        } else if bytes == 0 {
            Progress::Finished(Err(io::ErrorKind::WriteZero.into()))
        } else {
            Progress::Partial
        }
    }
}

fn file_entry<'a>(
    fd: Fd,
    op: &FileOp,
    done_bytes: usize,
    arguments: impl FnOnce() -> &'a mut Arguments,
) -> squeue::Entry {
    match op {
        FileOp::Read { at, bytes, into } => {
            let (parts, mut left_bytes) = (&mut arguments().parts, *bytes);
            parts.clear();
            parts.extend(into.iter().map(|buffer| {
                let iov_len = buffer.room().min(left_bytes);
                left_bytes -= iov_len;
                libc::iovec { iov_base: buffer.end().cast(), iov_len }
            }));
            opcode::Readv::new(fd, parts.as_ptr(), parts.len() as u32).offset(*at).build()
        }
        FileOp::Write { at, from } => {
            let arguments = arguments();
            arguments.set_parts(from.iter().map(|slice| &**slice), done_bytes);
            opcode::Writev::new(fd, arguments.parts.as_ptr(), arguments.parts.len() as u32)
                .offset(at + done_bytes as u64)
                .build()
        }
        FileOp::Sync => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        FileOp::Allocate { at, bytes } => opcode::Fallocate::new(fd, *bytes).offset(*at).build(),
        FileOp::Close => opcode::Close::new(fd).build(),
        FileOp::SyncFileSystem | FileOp::Truncate { .. } => unreachable!("a chore"),
    }
}

fn socket_entry<'a>(
    fd: Fd,
    op: &SocketOp,
    arguments: impl FnOnce() -> &'a mut Arguments,
) -> squeue::Entry {
    match op {
        SocketOp::Accept => opcode::Accept::new(fd, ptr::null_mut(), ptr::null_mut())
            .flags(libc::SOCK_CLOEXEC)
            .build(),
        SocketOp::Receive => opcode::Recv::new(fd, ptr::null_mut(), 0)
            .buf_group(provided::GROUP)
            .ioprio(RECV_POLL_FIRST)
            .build()
            .flags(squeue::Flags::BUFFER_SELECT),
        SocketOp::ReceiveInto { buffer, up_to_bytes } => {
            let wanted_bytes = up_to_bytes.saturating_sub(buffer.len()).min(buffer.room());
            opcode::Recv::new(fd, buffer.end(), wanted_bytes as u32).build()
        }
        SocketOp::Send(message) if message.len() == message.bytes.len() => {
            let rest = &message.bytes[message.sent_bytes..];
            opcode::Send::new(fd, rest.as_ptr(), rest.len() as u32)
                .flags(libc::MSG_NOSIGNAL)
                .build()
        }
        SocketOp::Send(message) => {
            let arguments = arguments();
            arguments.set_parts(message.parts(), message.sent_bytes);
            arguments.header.msg_iov = arguments.parts.as_mut_ptr();
            arguments.header.msg_iovlen = arguments.parts.len() as _;
            opcode::SendMsg::new(fd, &arguments.header).flags(libc::MSG_NOSIGNAL as u32).build()
        }
        SocketOp::Shutdown => opcode::Shutdown::new(fd, libc::SHUT_RDWR).build(),
        SocketOp::Close => opcode::Close::new(fd).build(),
    }
}
