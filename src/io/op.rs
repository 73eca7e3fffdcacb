//! The operations that a driver performs, and what comes back.

use std::io;
use std::path::PathBuf;

use super::{DirectBuffer, Lease, Listing, Message, ObjectOp, Slice, Version};

/// An open file. It stays open until [`FileOp::Close`], which needs its other operations done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File(pub(super) i32);

/// A listening or connected socket. Any shard's driver may use it, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
pub enum FileOp {
    /// Fills the empty, unshared buffers in turn, with `bytes` in all.
    Read {
        at: u64,
        bytes: usize,
        into: Vec<DirectBuffer>,
    },
    Write {
        at: u64,
        from: Vec<Slice>,
    },
    /// `fdatasync`.
    Sync,
    /// Syncs every file and directory of the file system that holds this file. It is only a
    /// shortcut: after any failure the caller syncs the files one by one. A failure other than
    /// [`SYNC_EACH_FILE`](super::SYNC_EACH_FILE) is a failed sync of this file.
    SyncFileSystem,
    /// Reserves space that reads as zeros, and grows the file to hold it.
    Allocate {
        at: u64,
        bytes: u64,
    },
    Truncate {
        bytes: u64,
    },
    Close,
}

#[derive(Debug)]
pub enum PathOp {
    /// Gives [`Output::File`].
    Open {
        create: bool,
    },
    /// Succeeds if the directory is there already.
    MakeDirectory,
    SyncDirectory,
    /// Gives [`Output::Entries`], sorted by name.
    List,
    Rename {
        to: PathBuf,
    },
    /// Removes a file, or a directory with its files. Succeeds if there is none.
    Remove,
    /// Gives [`Output::FreeBytes`] of the file system that holds the path.
    MeasureSpace,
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

#[derive(Debug)]
pub enum Output {
    Done,
    File(File),
    Entries(Vec<DirectoryEntry>),
    FreeBytes(u64),
    Socket(Socket),
    Received(Slice),
    Object(Vec<u8>, Version),
    Listing(Listing),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirectoryEntry {
    pub name: String,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct Completion {
    pub token: Token,
    /// The operation, with its buffers.
    pub op: Op,
    pub result: io::Result<Output>,
}

impl FileOp {
    /// For messages that go "cannot … PATH".
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Read { .. } => "read",
            Self::Write { .. } => "write",
            Self::Sync | Self::SyncFileSystem => "sync",
            Self::Allocate { .. } => "reserve space for",
            Self::Truncate { .. } => "truncate",
            Self::Close => "close",
        }
    }
}

impl PathOp {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Open { create: false } => "open",
            Self::Open { create: true } | Self::MakeDirectory => "create",
            Self::SyncDirectory => "sync",
            Self::List => "list",
            Self::Rename { .. } => "rename",
            Self::Remove => "remove",
            Self::MeasureSpace => "measure the free space of",
        }
    }
}
