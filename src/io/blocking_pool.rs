//! Blocking calls that a ring cannot make. Both drivers send them to the background thread.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::call::{BlockingOp, ObjectCall};
use super::{Completion, DirectoryEntry, File, Output, Token, file_system};

/// One slow `syncfs` must not hold up the rest, nor a burst start hundreds of threads.
const MAX_AT_ONCE: usize = 8;

/// Takes a completion back to the driver that submitted the operation.
#[derive(Clone)]
pub(super) struct CompletionSender {
    pub sender: mpsc::Sender<Completion>,
    pub waker: Waker,
}

impl CompletionSender {
    pub fn send(&self, completion: Completion) {
        _ = self.sender.send(completion);
        self.waker.wake_by_ref();
    }
}

/// Where drivers send blocking calls. The queue is bounded by its senders' operations in flight.
#[derive(Clone)]
pub struct BlockingPool {
    files: UnboundedSender<(Token, BlockingOp, CompletionSender)>,
    /// If the broker has a bucket.
    pub(super) objects: Option<UnboundedSender<(ObjectCall, CompletionSender)>>,
}

impl BlockingPool {
    pub(super) fn send(&self, token: Token, op: BlockingOp, reply: &CompletionSender) {
        let sent = self.files.send((token, op, reply.clone()));
        assert!(sent.is_ok(), "the blocking pool's thread outlives the drivers");
    }

    pub(super) fn send_to_bucket(&self, call: ObjectCall, reply: &CompletionSender) {
        let Some(objects) = &self.objects else {
            return reply.send(call.end(Err(io::Error::other("the broker has no --tier"))));
        };
        assert!(
            objects.send((call, reply.clone())).is_ok(),
            "the bucket's thread outlives the drivers"
        );
    }
}

pub struct Worker(UnboundedReceiver<(Token, BlockingOp, CompletionSender)>);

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
        while let Some((token, op, reply)) = self.0.recv().await {
            let permit = Arc::clone(&threads).acquire_owned().await;
            tokio::task::spawn_blocking(move || {
                let result = perform(&op);
                reply.send(op.end(token, result));
                drop(permit);
            });
        }
    }
}

fn perform(op: &BlockingOp) -> io::Result<Output> {
    // SAFETY: a file is closed only when its operations have completed.
    let borrow = |file: &File| unsafe { BorrowedFd::borrow_raw(file.0) };
    match op {
        BlockingOp::Truncate { file, bytes } => {
            nix::unistd::ftruncate(borrow(file), *bytes as i64)?
        }
        BlockingOp::SyncFileSystem(file) => {
            let fd = borrow(file);
            let kind = nix::sys::statfs::fstatfs(fd).ok().map(|it| it.filesystem_type());
            file_system::sync(kind, || Ok(nix::unistd::syncfs(fd)?))?;
            // `syncfs` may skip the device's cache when only direct overwrites are unsynced.
            nix::unistd::fdatasync(fd)?;
        }
        BlockingOp::MakeDirectory(path) => fs::create_dir_all(path)?,
        BlockingOp::SyncDirectory(path) => fs::File::open(path)?.sync_all()?,
        BlockingOp::List(path) => return list(path).map(Output::Entries),
        BlockingOp::MeasureSpace(path) => {
            let space = nix::sys::statvfs::statvfs(path)?;
            // Some, such as ramfs, keep no count.
            let blocks = if space.blocks() == 0 {
                [u64::MAX; 2]
            } else {
                [space.blocks_available(), space.blocks()]
            };
            let [free_bytes, size_bytes] =
                blocks.map(|it| it.saturating_mul(space.fragment_size()));
            return Ok(Output::Space(super::DiskSpace { free_bytes, size_bytes }));
        }
        BlockingOp::Rename { from, to } => fs::rename(from, to)?,
        BlockingOp::Remove(path) => {
            let removed =
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.or_else(|e| if e.kind() == ErrorKind::NotFound { Ok(()) } else { Err(e) })?;
        }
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
