//! Makes a [`Directory`]'s blocking calls on other threads, so that an operation can end although its
//! call hangs, as on a network mount whose server has gone.
//!
//! A call may outlive its operation. So it shares no buffer that it writes to, and calls that change
//! the directory take turns: a late one never overtakes the next.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::directory::{Change, Directory};
use super::scatter::scatter;
use crate::base::units::KIB;
use crate::io::{DirectBuffer, ObjectOp, Output, ReadAt, Slice};

const READERS: usize = 4;
pub const THREADS: usize = READERS + 1;
/// The same as for a request to S3.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const PIECE_BYTES: usize = 256 * KIB;

pub struct DirectoryCalls {
    directory: Arc<Directory>,
    readers: Arc<Semaphore>,
    writer: Arc<Semaphore>,
}

impl DirectoryCalls {
    /// A directory that does not answer is no error here. Its operations report that.
    pub fn open(root: &Path) -> io::Result<Self> {
        let (directory, (report, created)) = (Arc::new(Directory::new(root)), mpsc::channel());
        let shared = Arc::clone(&directory);
        thread::Builder::new().name("tier".into()).spawn(move || report.send(shared.create()))?;
        created.recv_timeout(OPEN_TIMEOUT).unwrap_or(Ok(()))?;
        let [readers, writer] = [READERS, 1].map(|threads| Arc::new(Semaphore::new(threads)));
        Ok(Self { directory, readers, writer })
    }

    pub async fn perform(&self, key: &str, op: &mut ObjectOp) -> io::Result<Output> {
        let (key, share) = (key.to_owned(), |from: &Slice| from.slice(0..from.len()));
        let change = match op {
            ObjectOp::Read(ReadAt { at, bytes, into }) => {
                return self.read(key, *at, *bytes, into).await;
            }
            ObjectOp::Get => return self.call(&self.readers, move |it| it.get(&key)).await,
            ObjectOp::List { .. } => {
                return self.call(&self.readers, move |it| it.list(&key)).await;
            }
            ObjectOp::Put { from, condition } => Change::Put(share(from), condition.clone()),
            ObjectOp::Begin => Change::Begin,
            ObjectOp::Part { from, .. } => Change::Part(share(from)),
            ObjectOp::Finish => Change::Finish,
            ObjectOp::Abandon => Change::Abandon,
            ObjectOp::Delete => Change::Delete,
        };
        self.call(&self.writer, move |it| it.change(&key, &change)).await.map(|()| Output::Done)
    }

    async fn read(
        &self,
        key: String,
        at: u64,
        bytes: usize,
        mut into: &mut [DirectBuffer],
    ) -> io::Result<Output> {
        let mut range = self.call(&self.readers, move |it| it.open_range(&key, at, bytes)).await?;
        let mut piece = Vec::with_capacity(bytes.min(PIECE_BYTES));
        loop {
            let next = move |_: &Directory| {
                piece.clear();
                range.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
                // The file is closed on this thread, since that can hang too.
                Ok(((piece.len() == PIECE_BYTES).then_some(range), piece))
            };
            let rest;
            (rest, piece) = self.call(&self.readers, next).await?;
            scatter(&piece, &mut into);
            let Some(rest) = rest else { return Ok(Output::Done) };
            range = rest;
        }
    }

    /// The call keeps its permit until it returns, which bounds the calls that hang.
    async fn call<T: Send + 'static>(
        &self,
        threads: &Arc<Semaphore>,
        call: impl FnOnce(&Directory) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let directory = Arc::clone(&self.directory);
        let called = async {
            let permit = Arc::clone(threads).acquire_owned().await;
            spawn_blocking(move || (call(&directory), permit).0).await?
        };
        match timeout(CALL_TIMEOUT, called).await {
            Ok(result) => result.map_err(without_number),
            Err(_) => Err(io::Error::new(ErrorKind::TimedOut, "the directory does not answer")),
        }
    }
}

/// Its number would get it advice about the data directory. `EIO`, which a network mount gives for a
/// time-out, may pass.
fn without_number(error: io::Error) -> io::Error {
    let kind =
        if error.raw_os_error() == Some(libc::EIO) { ErrorKind::Other } else { error.kind() };
    io::Error::new(kind, error.to_string())
}
