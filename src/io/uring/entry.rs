//! How an operation becomes a submission.

use std::ptr;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::provided;
use crate::base::limits::RECEIVE_BYTES;
use crate::io::arguments::{Arguments, FILE_MODE, plain_rest, wanted_bytes};
use crate::io::call::DiskOp;
use crate::io::{Caching, Socket, SocketOp};

/// Waits for data first, instead of trying a socket that has just been drained.
const RECV_POLL_FIRST: u16 = 1;

/// The submission for what is left to do. It points into the operation's buffers and the arguments.
pub fn for_disk<'a>(op: &DiskOp, arguments: impl FnOnce() -> &'a mut Arguments) -> squeue::Entry {
    match op {
        DiskOp::Open { path, create } => {
            opcode::OpenAt::new(Fd(libc::AT_FDCWD), arguments().for_open(path).as_ptr())
                .flags(Caching::Direct.open_flags(*create))
                .mode(FILE_MODE)
                .build()
        }
        DiskOp::Read(file, read) => {
            let parts = arguments().for_read(&read.into, read.bytes);
            opcode::Readv::new(Fd(file.0), parts.as_ptr(), parts.len() as u32)
                .offset(read.at)
                .build()
        }
        DiskOp::Write { file, at, from, done_bytes, flags } => {
            let parts = arguments().for_write(from, *done_bytes);
            opcode::Writev::new(Fd(file.0), parts.as_ptr(), parts.len() as u32)
                .offset(at + *done_bytes as u64)
                .rw_flags(*flags)
                .build()
        }
        DiskOp::Sync(file) => opcode::Fsync::new(Fd(file.0)).flags(FsyncFlags::DATASYNC).build(),
        DiskOp::Allocate { file, at, bytes } => {
            opcode::Fallocate::new(Fd(file.0), *bytes).offset(*at).build()
        }
        DiskOp::Close(file) => opcode::Close::new(Fd(file.0)).build(),
    }
}

/// Like [`for_disk`], for an operation on a socket.
pub fn for_socket<'a>(
    socket: Socket,
    op: &SocketOp,
    arguments: impl FnOnce() -> &'a mut Arguments,
) -> squeue::Entry {
    let fd = Fd(socket.0);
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
    use crate::io::call::Call;
    use crate::io::{File, FileOp, Op, Token};

    #[test]
    fn only_a_durable_write_has_the_flag_that_makes_it_so() {
        let flags_of = |op| {
            let Call::Disk(call) = Call::new(Token::Journal, Op::File(File(0), op)) else {
                panic!()
            };
            let mut arguments = Arguments::default();
            // SAFETY: an entry is the kernel's `io_uring_sqe`, which is 64 bytes of integers.
            let words: [i32; 16] =
                unsafe { std::mem::transmute(for_disk(&call.op, || &mut arguments)) };
            words[7]
        };
        assert_eq!(flags_of(FileOp::DurableWrite { at: 0, from: Vec::new() }), libc::RWF_DSYNC);
        assert_eq!(flags_of(FileOp::Write { at: 0, from: Vec::new() }), 0);
    }

    #[test]
    fn a_receive_states_its_length_as_linux_5_19_needs() {
        let entry =
            for_socket(Socket(0), &SocketOp::Receive, || panic!("a receive has no arguments"));
        // SAFETY: an entry is the kernel's `io_uring_sqe`, which is 64 bytes of integers.
        let words: [u32; 16] = unsafe { std::mem::transmute(entry) };
        assert_eq!(words[6], RECEIVE_BYTES as u32, "`len` lies at byte 24");
    }
}
