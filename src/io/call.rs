//! An operation as a driver holds it while it is in flight: which thread makes its system call, and
//! what the call's result means. Each kind has its own type, so no thread is given one that it cannot make.

use std::io;
use std::path::PathBuf;

use super::{
    Completion, File, FileOp, Lease, ObjectOp, Op, Output, PathOp, ReadAt, Slice, Socket, SocketOp,
    Token,
};

/// An operation, sorted by who can perform it.
pub enum Call {
    /// A ring or the disk's thread pool performs it.
    Disk(DiskCall),
    /// The driver's own thread performs it.
    Socket(SocketCall),
    /// A ring has no such call, so the blocking pool performs it.
    Blocking(Token, BlockingOp),
    /// The bucket's thread performs it.
    Object(ObjectCall),
}

pub struct DiskCall {
    pub token: Token,
    pub op: DiskOp,
}

pub enum DiskOp {
    Open {
        path: PathBuf,
        create: bool,
    },
    Read(File, ReadAt),
    /// The kernel has taken `done_bytes` so far.
    Write {
        file: File,
        at: u64,
        from: Vec<Slice>,
        done_bytes: usize,
        /// `RWF_DSYNC`, or none.
        flags: libc::c_int,
    },
    Sync(File),
    Allocate {
        file: File,
        at: u64,
        bytes: u64,
    },
    Close(File),
}

pub struct SocketCall {
    pub token: Token,
    pub socket: Socket,
    pub op: SocketOp,
}

pub enum BlockingOp {
    SyncFileSystem(File),
    Truncate { file: File, bytes: u64 },
    MakeDirectory(PathBuf),
    SyncDirectory(PathBuf),
    List(PathBuf),
    Rename { from: PathBuf, to: PathBuf },
    Remove(PathBuf),
    MeasureSpace(PathBuf),
}

pub struct ObjectCall {
    pub token: Token,
    pub key: String,
    pub op: ObjectOp,
    pub lease: Lease,
}

pub enum Progress {
    Finished(io::Result<Output>),
    /// Make the call again, for what is left.
    Partial,
}

impl Call {
    #[inline]
    pub fn new(token: Token, op: Op) -> Self {
        let disk = |op| Self::Disk(DiskCall { token, op });
        let blocking = |op| Self::Blocking(token, op);
        match op {
            Op::Socket(socket, op) => Self::Socket(SocketCall { token, socket, op }),
            Op::File(file, op) => match op {
                FileOp::Read(read) => disk(DiskOp::Read(file, read)),
                FileOp::Write { at, from } => {
                    disk(DiskOp::Write { file, at, from, done_bytes: 0, flags: 0 })
                }
                FileOp::DurableWrite { at, from } => {
                    disk(DiskOp::Write { file, at, from, done_bytes: 0, flags: libc::RWF_DSYNC })
                }
                FileOp::Sync => disk(DiskOp::Sync(file)),
                FileOp::Allocate { at, bytes } => disk(DiskOp::Allocate { file, at, bytes }),
                FileOp::Close => disk(DiskOp::Close(file)),
                FileOp::SyncFileSystem => blocking(BlockingOp::SyncFileSystem(file)),
                FileOp::Truncate { bytes } => blocking(BlockingOp::Truncate { file, bytes }),
            },
            Op::Path(path, op) => match op {
                PathOp::Open { create } => disk(DiskOp::Open { path, create }),
                PathOp::MakeDirectory => blocking(BlockingOp::MakeDirectory(path)),
                PathOp::SyncDirectory => blocking(BlockingOp::SyncDirectory(path)),
                PathOp::List => blocking(BlockingOp::List(path)),
                PathOp::Rename { to } => blocking(BlockingOp::Rename { from: path, to }),
                PathOp::Remove => blocking(BlockingOp::Remove(path)),
                PathOp::MeasureSpace => blocking(BlockingOp::MeasureSpace(path)),
            },
            Op::Object(key, op, lease) => Self::Object(ObjectCall { token, key, op, lease }),
        }
    }
}

impl DiskCall {
    pub fn end(self, result: io::Result<Output>) -> Completion {
        let op = match self.op {
            DiskOp::Open { path, create } => Op::Path(path, PathOp::Open { create }),
            DiskOp::Read(file, read) => Op::File(file, FileOp::Read(read)),
            DiskOp::Write { file, at, from, flags: 0, .. } => {
                Op::File(file, FileOp::Write { at, from })
            }
            DiskOp::Write { file, at, from, .. } => {
                Op::File(file, FileOp::DurableWrite { at, from })
            }
            DiskOp::Sync(file) => Op::File(file, FileOp::Sync),
            DiskOp::Allocate { file, at, bytes } => Op::File(file, FileOp::Allocate { at, bytes }),
            DiskOp::Close(file) => Op::File(file, FileOp::Close),
        };
        Completion { token: self.token, op, result }
    }

    /// # Safety
    /// `result` must be the kernel's for this operation's last system call.
    pub unsafe fn complete(&mut self, result: i32) -> Progress {
        let Ok(mut count) = usize::try_from(result) else { return failure(-result) };
        match &mut self.op {
            DiskOp::Open { .. } => return Progress::Finished(Ok(Output::File(File(result)))),
            DiskOp::Read(_, read) => {
                for buffer in &mut read.into {
                    let filled = count.min(buffer.room());
                    // SAFETY: the kernel filled the buffers in turn, with `count` bytes in all.
                    unsafe { buffer.advance(filled) };
                    count -= filled;
                }
            }
            DiskOp::Write { from, done_bytes, .. } => {
                *done_bytes += count;
                if *done_bytes < from.iter().map(|slice| slice.len()).sum() {
                    return match count {
                        0 => Progress::Finished(Err(io::ErrorKind::WriteZero.into())),
                        _ => Progress::Partial,
                    };
                }
            }
            DiskOp::Sync(_) | DiskOp::Allocate { .. } | DiskOp::Close(_) => {}
        }
        Progress::Finished(Ok(Output::Done))
    }
}

impl SocketCall {
    pub fn end(self, result: io::Result<Output>) -> Completion {
        Completion { token: self.token, op: Op::Socket(self.socket, self.op), result }
    }

    /// # Safety
    /// `result` must be the kernel's for this operation's last system call.
    pub unsafe fn complete(&mut self, result: i32) -> Progress {
        let Ok(count) = usize::try_from(result) else { return failure(-result) };
        Progress::Finished(Ok(match &mut self.op {
            SocketOp::Accept => Output::Socket(Socket(result)),
            SocketOp::Receive => Output::Received(Slice::copy_of(&[])),
            SocketOp::ReceiveInto { buffer, .. } => {
                // SAFETY: the kernel wrote `count` bytes at the buffer's end.
                unsafe { buffer.advance(count) };
                Output::Done
            }
            SocketOp::Send(message) => {
                message.sent_bytes += count;
                Output::Done
            }
            SocketOp::Shutdown | SocketOp::Close => Output::Done,
        }))
    }
}

impl BlockingOp {
    pub fn end(self, token: Token, result: io::Result<Output>) -> Completion {
        let op = match self {
            Self::SyncFileSystem(file) => Op::File(file, FileOp::SyncFileSystem),
            Self::Truncate { file, bytes } => Op::File(file, FileOp::Truncate { bytes }),
            Self::MakeDirectory(path) => Op::Path(path, PathOp::MakeDirectory),
            Self::SyncDirectory(path) => Op::Path(path, PathOp::SyncDirectory),
            Self::List(path) => Op::Path(path, PathOp::List),
            Self::Rename { from, to } => Op::Path(from, PathOp::Rename { to }),
            Self::Remove(path) => Op::Path(path, PathOp::Remove),
            Self::MeasureSpace(path) => Op::Path(path, PathOp::MeasureSpace),
        };
        Completion { token, op, result }
    }
}

impl ObjectCall {
    pub fn end(self, result: io::Result<Output>) -> Completion {
        Completion { token: self.token, op: Op::Object(self.key, self.op, self.lease), result }
    }
}

fn failure(code: i32) -> Progress {
    match code {
        libc::EINTR => Progress::Partial,
        code => Progress::Finished(Err(io::Error::from_raw_os_error(code))),
    }
}
