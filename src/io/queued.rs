//! How much of what was written to a pipe or a socket is still in the kernel.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// The bytes that the pipe's reader has not read. Either end of the pipe can ask.
pub fn in_pipe(pipe: BorrowedFd<'_>) -> nix::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one `int`, and `bytes` outlives the call.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// The size of the socket's send queue. A Unix socket's is empty once its peer has read everything, or closed.
pub fn in_socket(socket: BorrowedFd<'_>) -> nix::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one `int`, and `bytes` outlives the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes as usize)
}
