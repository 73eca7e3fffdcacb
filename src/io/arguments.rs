//! The arguments of system calls, which are the same whether a ring makes the call or a thread does.

use std::ffi::{CStr, CString};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::message::after;
use super::{DirectBuffer, Message, Slice};

/// The kernel's limit on the parts of one vectored call.
const MAX_PARTS: usize = 1024;
/// Data is for its owner alone.
pub const FILE_MODE: libc::mode_t = 0o600;

/// What a call points to besides the operation's buffers.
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
    /// The first `bytes` of the buffers' room.
    pub fn for_read(&mut self, into: &[DirectBuffer], mut bytes: usize) -> &[libc::iovec] {
        self.parts.clear();
        self.parts.extend(into.iter().map(|buffer| {
            let iov_len = buffer.room().min(bytes);
            bytes -= iov_len;
            libc::iovec { iov_base: buffer.end().cast(), iov_len }
        }));
        &self.parts
    }

    pub fn for_write(&mut self, from: &[Slice], done_bytes: usize) -> &[libc::iovec] {
        self.set_parts(after(done_bytes, from.iter().map(|slice| &**slice)));
        &self.parts
    }

    pub fn for_send(&mut self, message: &Message) -> &libc::msghdr {
        self.set_parts(message.unsent());
        self.header.msg_iov = self.parts.as_mut_ptr();
        self.header.msg_iovlen = self.parts.len() as _;
        &self.header
    }

    pub fn for_open(&mut self, path: &Path) -> &CStr {
        // A path with a zero byte names no file, and neither does the empty one.
        self.path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        &self.path
    }

    fn set_parts<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]>) {
        self.parts.clear();
        self.parts.extend(parts.take(MAX_PARTS).map(|part| libc::iovec {
            iov_base: part.as_ptr().cast_mut().cast(),
            iov_len: part.len(),
        }));
    }
}

/// What is left to send of a message that lies in one piece, and so needs no [`Arguments`].
pub fn plain_rest(message: &Message) -> Option<&[u8]> {
    (message.len() == message.bytes.len()).then(|| &message.bytes[message.sent_bytes..])
}

/// How much a [`SocketOp::ReceiveInto`] may append.
pub fn wanted_bytes(buffer: &DirectBuffer, up_to_bytes: usize) -> usize {
    up_to_bytes.saturating_sub(buffer.len()).min(buffer.room())
}

/// The result of the system call that has just given `returned`, as a ring would report it.
pub fn result_of(returned: isize) -> i32 {
    // No call moves as much as 2 GiB.
    if returned < 0 { -nix::errno::Errno::last_raw() } else { returned as i32 }
}
