//! Operations on files and directories.

use std::path::PathBuf;

use super::{DirectBuffer, Slice};

/// An open file. It stays open until [`FileOp::Close`], which needs its other operations done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File(pub(super) i32);

/// A read of a file or of an object. It fills the empty, unshared buffers in turn, with `bytes` in
/// all, or as many as there are from `at` on. It comes back with the buffers filled.
#[derive(Debug)]
pub struct ReadAt {
    pub at: u64,
    pub bytes: usize,
    pub into: Vec<DirectBuffer>,
}

impl ReadAt {
    /// A read into one new buffer.
    pub fn new(at: u64, bytes: usize) -> Self {
        Self { at, bytes, into: vec![DirectBuffer::new(bytes)] }
    }

    /// The buffer of a read that has only one.
    pub fn into_buffer(mut self) -> DirectBuffer {
        self.into.swap_remove(0)
    }

    pub(super) fn filled_bytes(&self) -> usize {
        self.into.iter().map(|buffer| buffer.len()).sum()
    }

    /// Empties the buffers again.
    pub(super) fn reset(&mut self) {
        self.into.iter_mut().for_each(|buffer| buffer.truncate(0));
    }
}

#[derive(Debug)]
pub enum FileOp {
    Read(ReadAt),
    Write {
        at: u64,
        from: Vec<Slice>,
    },
    /// A write with `RWF_DSYNC`. Its own bytes are durable when it completes, and no others need be.
    DurableWrite {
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
    /// [`Open`](super::Open) gives the file.
    Open {
        create: bool,
    },
    /// Succeeds if the directory is there already.
    MakeDirectory,
    SyncDirectory,
    /// [`ListDirectory`](super::ListDirectory) gives the entries.
    List,
    Rename {
        to: PathBuf,
    },
    /// Removes a file, or a directory with its files. Succeeds if there is none.
    Remove,
    /// [`MeasureSpace`](super::MeasureSpace) gives the free space.
    MeasureSpace,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirectoryEntry {
    pub name: String,
    pub bytes: u64,
}

impl FileOp {
    /// How much it reads or writes.
    pub fn transferred_bytes(&self) -> usize {
        match self {
            Self::Read(read) => read.bytes,
            Self::Write { from, .. } | Self::DurableWrite { from, .. } => {
                from.iter().map(|slice| slice.len()).sum()
            }
            _ => 0,
        }
    }

    /// For messages that go "cannot … PATH".
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Read(_) => "read",
            Self::Write { .. } | Self::DurableWrite { .. } => "write",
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
