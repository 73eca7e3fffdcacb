//! Blocking calls that a ring cannot make. Both drivers send them to the background thread.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Completion, DirectoryEntry, FileOp, Op, Output, PathOp, Token, file_system};

/// One slow `syncfs` must not hold up the rest, nor a burst start hundreds of threads.
const MAX_AT_ONCE: usize = 8;

pub(super) struct BlockingCall {
    pub token: Token,
    pub op: Op,
    pub reply: mpsc::Sender<Completion>,
    pub waker: Waker,
}

/// Where drivers send blocking calls. The queue is bounded by its senders' operations in flight.
#[derive(Clone)]
pub struct BlockingPool {
    files: UnboundedSender<BlockingCall>,
    /// If the broker has a bucket.
    pub(super) objects: Option<UnboundedSender<BlockingCall>>,
}

impl BlockingPool {
    pub(super) fn send(&self, call: BlockingCall) {
        let objects = self.objects.as_ref().filter(|_| matches!(call.op, Op::Object(..)));
        assert!(
            objects.unwrap_or(&self.files).send(call).is_ok(),
            "its thread outlives the drivers"
        );
    }
}

impl BlockingCall {
    pub fn complete(self, result: io::Result<Output>) {
        _ = self.reply.send(Completion { token: self.token, op: self.op, result });
        self.waker.wake();
    }
}

pub struct Worker(UnboundedReceiver<BlockingCall>);

pub fn channel() -> (BlockingPool, Worker) {
    let (sender, receiver) = unbounded_channel();
    (BlockingPool { files: sender, objects: None }, Worker(receiver))
}

impl Worker {
    /// [`Self::run`], for a thread that has nothing else to do.
    pub fn run_alone(self) {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.expect("without drivers it needs nothing of the system").block_on(self.run());
    }

    /// Serves blocking calls until the last sender is gone.
    pub async fn run(mut self) {
        let threads = Arc::new(Semaphore::new(MAX_AT_ONCE));
        while let Some(call) = self.0.recv().await {
            let permit = Arc::clone(&threads).acquire_owned().await;
            tokio::task::spawn_blocking(move || {
                let result = perform(&call.op);
                call.complete(result);
                drop(permit);
            });
        }
    }
}

pub(super) fn is_blocking(op: &Op) -> bool {
    match op {
        Op::File(_, op) => matches!(op, FileOp::SyncFileSystem | FileOp::Truncate { .. }),
        Op::Path(_, op) => !matches!(op, PathOp::Open { .. }),
        Op::Socket(..) => false,
        Op::Object(..) => true,
    }
}

fn perform(op: &Op) -> io::Result<Output> {
    match op {
        Op::File(file, op) => {
            // SAFETY: a file is closed only when its operations have completed.
            let fd = unsafe { BorrowedFd::borrow_raw(file.0) };
            if let FileOp::Truncate { bytes } = op {
                nix::unistd::ftruncate(fd, *bytes as i64)?;
            } else {
                let kind = nix::sys::statfs::fstatfs(fd).ok().map(|it| it.filesystem_type());
                file_system::sync(kind, || Ok(nix::unistd::syncfs(fd)?))?;
                // `syncfs` may skip the device's cache when only direct overwrites are unsynced.
                nix::unistd::fdatasync(fd)?;
            }
        }
        Op::Path(path, PathOp::MakeDirectory) => fs::create_dir_all(path)?,
        Op::Path(path, PathOp::SyncDirectory) => fs::File::open(path)?.sync_all()?,
        Op::Path(path, PathOp::List) => return list(path).map(Output::Entries),
        Op::Path(path, PathOp::MeasureSpace) => {
            let space = nix::sys::statvfs::statvfs(path)?;
            // Some, such as ramfs, keep no count.
            let blocks = if space.blocks() == 0 { u64::MAX } else { space.blocks_available() };
            return Ok(Output::FreeBytes(blocks.saturating_mul(space.fragment_size())));
        }
        Op::Path(path, PathOp::Rename { to }) => fs::rename(path, to)?,
        Op::Path(path, PathOp::Remove) => {
            let removed =
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.or_else(|e| if e.kind() == ErrorKind::NotFound { Ok(()) } else { Err(e) })?;
        }
        Op::Path(_, PathOp::Open { .. }) | Op::Socket(..) => unreachable!("the driver does these"),
        Op::Object(..) => return Err(io::Error::other("the broker has no --tier")),
    }
    Ok(Output::Done)
}

fn list(path: &Path) -> io::Result<Vec<DirectoryEntry>> {
    measure(fs::read_dir(path)?)
}

/// Leaves out what another job has removed or renamed since its name was read.
fn measure(
    found: impl Iterator<Item = io::Result<fs::DirEntry>>,
) -> io::Result<Vec<DirectoryEntry>> {
    let mut entries = Vec::new();
    for entry in found {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        match fs::metadata(&path) {
            // A link that leads nowhere has not gone, and may stand for records.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {}
            metadata => entries.push(DirectoryEntry { name, bytes: metadata?.len() }),
        }
    }
    entries.sort();
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_leaves_out_a_file_that_goes_meanwhile_but_not_a_broken_link() {
        let directory = tempfile::tempdir().unwrap();
        let [stays, goes] = ["stays", "goes"].map(|name| directory.path().join(name));
        fs::write(&stays, "abc").unwrap();
        fs::write(&goes, "").unwrap();
        let found = Vec::from_iter(fs::read_dir(&directory).unwrap());
        fs::remove_file(&goes).unwrap();
        let entries = measure(found.into_iter()).unwrap();
        assert_eq!(entries, [DirectoryEntry { name: "stays".into(), bytes: 3 }]);

        std::os::unix::fs::symlink("nowhere", &goes).unwrap();
        assert_eq!(list(directory.path()).unwrap_err().kind(), ErrorKind::NotFound);
    }
}
