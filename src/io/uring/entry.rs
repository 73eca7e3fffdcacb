//! How an operation becomes a submission.

use std::ptr;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::provided;
use crate::io::flight::{Arguments, FILE_MODE, Flight, plain_rest, wanted_bytes};
use crate::io::{Caching, FileOp, Op, PathOp, SocketOp};

/// Waits for data first, instead of trying a socket that has just been drained.
const RECV_POLL_FIRST: u16 = 1;

/// The submission for what is left to do. It points into the flight's buffers and the arguments.
pub fn of<'a>(flight: &Flight, arguments: impl FnOnce() -> &'a mut Arguments) -> squeue::Entry {
    match &flight.op {
        Op::File(file, op) => file_entry(Fd(file.0), op, flight.done_bytes, arguments),
        Op::Socket(socket, op) => socket_entry(Fd(socket.0), op, arguments),
        Op::Path(path, PathOp::Open { create }) => {
            opcode::OpenAt::new(Fd(libc::AT_FDCWD), arguments().for_open(path).as_ptr())
                .flags(Caching::Direct.open_flags(*create))
                .mode(FILE_MODE)
                .build()
        }
        Op::Path(..) | Op::Object(..) => unreachable!("a chore"),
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
            let parts = arguments().for_read(into, *bytes);
            opcode::Readv::new(fd, parts.as_ptr(), parts.len() as u32).offset(*at).build()
        }
        FileOp::Write { at, from } => {
            let parts = arguments().for_write(from, done_bytes);
            opcode::Writev::new(fd, parts.as_ptr(), parts.len() as u32)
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
            opcode::Recv::new(fd, buffer.end(), wanted_bytes(buffer, *up_to_bytes) as u32).build()
        }
        SocketOp::Send(message) => match plain_rest(message) {
            Some(rest) => opcode::Send::new(fd, rest.as_ptr(), rest.len() as u32)
                .flags(libc::MSG_NOSIGNAL)
                .build(),
            None => opcode::SendMsg::new(fd, arguments().for_send(message))
                .flags(libc::MSG_NOSIGNAL as u32)
                .build(),
        },
        SocketOp::Shutdown => opcode::Shutdown::new(fd, libc::SHUT_RDWR).build(),
        SocketOp::Close => opcode::Close::new(fd).build(),
    }
}
