//! Operations whose type says what comes back.
//!
//! A driver has one queue for all kinds of operation, so a [`Completion`] does not say statically
//! which kind it holds. This file alone relies on the drivers' promise that an operation comes back
//! as it was submitted, with the output of its kind.

use std::io;
use std::path::PathBuf;

use super::{
    Completion, DirectoryEntry, File, FileOp, Listing, ObjectOp, Op, Output, PathOp, ReadAt,
    SocketOp, Version,
};

/// An operation with the type of its output. It converts into the [`FileOp`], [`PathOp`] or
/// [`ObjectOp`] that is submitted. Those enums are operations too, which only succeed or fail.
pub trait Operation {
    type Output;

    /// Takes the output from the operation's successful completion.
    fn output(op: Op, output: Output) -> Self::Output;
}

/// Opens the file at a path.
pub struct Open {
    pub create: bool,
}

/// Lists a directory, sorted by name.
pub struct ListDirectory;

/// Measures the free bytes of the file system that holds a path.
pub struct MeasureSpace;

/// Reads all of a small object, and its version.
pub struct GetObject;

/// Lists a page of what lies directly under a key, which is empty or ends with `/`.
pub struct ListObjects {
    pub page: Option<String>,
}

macro_rules! operation {
    ($operation:ty => $output:ty, $completed:pat => $value:expr) => {
        impl Operation for $operation {
            type Output = $output;

            fn output(op: Op, output: Output) -> $output {
                let $completed = (op, output) else { mismatch() };
                $value
            }
        }
    };
}

operation!(Open => File, (_, Output::File(file)) => file);
operation!(ListDirectory => Vec<DirectoryEntry>, (_, Output::Entries(entries)) => entries);
operation!(MeasureSpace => u64, (_, Output::Space(space)) => space.free_bytes);
operation!(GetObject => (Vec<u8>, Version), (_, Output::Object(bytes, version)) => (bytes, version));
operation!(ListObjects => Listing, (_, Output::Listing(listing)) => listing);
operation!(ReadAt => ReadAt, (Op::File(_, FileOp::Read(read)) | Op::Object(_, ObjectOp::Read(read), _), _) => read);
operation!(FileOp => (), (Op::File(..), _) => ());
operation!(PathOp => (), (Op::Path(..), _) => ());
operation!(ObjectOp => (), (Op::Object(..), _) => ());

impl From<Open> for PathOp {
    fn from(Open { create }: Open) -> Self {
        Self::Open { create }
    }
}

impl From<ListDirectory> for PathOp {
    fn from(_: ListDirectory) -> Self {
        Self::List
    }
}

impl From<MeasureSpace> for PathOp {
    fn from(_: MeasureSpace) -> Self {
        Self::MeasureSpace
    }
}

impl From<ReadAt> for FileOp {
    fn from(read: ReadAt) -> Self {
        Self::Read(read)
    }
}

impl From<ReadAt> for ObjectOp {
    fn from(read: ReadAt) -> Self {
        Self::Read(read)
    }
}

impl From<GetObject> for ObjectOp {
    fn from(_: GetObject) -> Self {
        Self::Get
    }
}

impl From<ListObjects> for ObjectOp {
    fn from(ListObjects { page }: ListObjects) -> Self {
        Self::List { page }
    }
}

/// For a state machine, whose [`Token`](super::Token) stands for one kind of operation.
impl Completion {
    /// The result of an operation that was submitted as an `O`.
    pub fn into_result<O: Operation>(self) -> io::Result<O::Output> {
        self.result.map(|output| O::output(self.op, output))
    }

    /// An operation on a file, with its buffers. A read of an object comes back as a read of a file.
    pub fn into_file_op(self) -> (FileOp, io::Result<()>) {
        let op = match self.op {
            Op::File(_, op) => op,
            Op::Object(_, ObjectOp::Read(read), _) => FileOp::Read(read),
            _ => mismatch(),
        };
        (op, self.result.map(drop))
    }

    pub fn into_path_op(self) -> (PathBuf, PathOp, io::Result<Output>) {
        let Op::Path(path, op) = self.op else { mismatch() };
        (path, op, self.result)
    }

    pub fn into_socket_op(self) -> (SocketOp, io::Result<Output>) {
        let Op::Socket(_, op) = self.op else { mismatch() };
        (op, self.result)
    }
}

#[cold]
fn mismatch() -> ! {
    unreachable!("a driver returns each operation under its own token, with the output of its kind")
}
