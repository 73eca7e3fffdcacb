//! How an operation becomes a submission.

use std::ptr;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::provided;
use crate::base::limits::RECEIVE_BYTES;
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
        Op::Path(..) | Op::Object(..) => unreachable!("the blocking pool does it"),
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
        FileOp::SyncFileSystem | FileOp::Truncate { .. } => {
            unreachable!("the blocking pool does it")
        }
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
        // A length of 0 means the whole buffer only from Linux 6.0. Before, it reads nothing.
        SocketOp::Receive => opcode::Recv::new(fd, ptr::null_mut(), RECEIVE_BYTES as u32)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::{Socket, Token};

    #[test]
    fn a_receive_states_its_length_as_linux_5_19_needs() {
        let flight = Flight::new(Token::Nobody, Op::Socket(Socket(0), SocketOp::Receive));
        let entry = of(&flight, || unreachable!("a receive has no arguments"));
        // SAFETY: an entry is the kernel's `io_uring_sqe`, which is 64 bytes of integers.
        let words: [u32; 16] = unsafe { std::mem::transmute(entry) };
        assert_eq!(words[6], RECEIVE_BYTES as u32, "`len` lies at byte 24");
    }
}
