//! The operations that a driver performs, and what comes back.

use std::io;
use std::path::PathBuf;

use super::{
    DirectBuffer, DirectoryEntry, File, FileOp, Lease, Listing, Message, ObjectOp, PathOp, Slice,
    Version,
};

/// A listening or connected socket. Any shard's driver may use it, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket(pub(super) i32);

impl Socket {
    /// Names a listener, which the caller keeps open for as long as a driver accepts from it.
    pub fn of_listener(listener: &std::net::TcpListener) -> Self {
        Self(std::os::fd::AsRawFd::as_raw_fd(listener))
    }

    /// Takes over a connection, which stays open until [`SocketOp::Close`].
    pub fn of_stream(stream: std::net::TcpStream) -> Self {
        Self(std::os::fd::IntoRawFd::into_raw_fd(stream))
    }
}

/// Says whom a completion is for. The driver only hands it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Journal,
    LogFile(usize),
    Script,
    Space,
    Routine(usize),
    Listener,
    Connection(usize),
    /// A link to another node.
    Link(usize),
    /// The files of a log that is copied from another node.
    Replacement(usize),
    Nobody,
}

#[derive(Debug)]
pub enum Op {
    File(File, FileOp),
    Path(PathBuf, PathOp),
    Socket(Socket, SocketOp),
    Object(String, ObjectOp, Lease),
}

#[derive(Debug)]
pub enum SocketOp {
    /// Gives [`Output::Socket`].
    Accept,
    /// Gives [`Output::Received`], empty at the end of the stream. The bytes lie in one of the
    /// driver's few buffers, so an idle socket holds none; dropping them returns it.
    Receive,
    /// Appends to the buffer until it holds at most `up_to_bytes`; nothing at the end of the stream.
    ReceiveInto {
        buffer: DirectBuffer,
        up_to_bytes: usize,
    },
    /// Sends some of what is left of the message.
    Send(Message),
    /// Ends the socket's receives and sends, and tells the peer.
    Shutdown,
    Close,
}

/// What an [`Op`] yields beside its buffers. An [`Operation`](super::Operation) names its own variant.
#[derive(Debug)]
pub enum Output {
    Done,
    File(File),
    Entries(Vec<DirectoryEntry>),
    Space(DiskSpace),
    Socket(Socket),
    Received(Slice),
    Object(Vec<u8>, Version),
    Listing(Listing),
}

#[derive(Debug)]
pub struct Completion {
    pub token: Token,
    /// The operation, with its buffers.
    pub op: Op,
    pub result: io::Result<Output>,
}

/// Of a file system. Both are `u64::MAX` if it keeps no count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskSpace {
    pub free_bytes: u64,
    pub size_bytes: u64,
}
