//! A job's access to its log's files. It does one small step at a time and pauses as long as it has
//! worked, so a commit finds the device free at least half of the time, and never waits long.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::Weak;
use std::time::Duration;

use futures_util::future::join_all;

use super::bucket::{Bucket, ClaimLock};
use crate::base::ids::{KeyFileState, LogFile, LogId};
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::format::bucket::object_key;
use crate::format::layout::Layout;
use crate::io::{
    DirectBuffer, DirectoryEntry, DiskError, File, FileOp, ListDirectory, MeasureSpace, Op, Open,
    Operation, PathOp, Reactor, ReadAt, Script,
};
use crate::storage::Failure;

const MAX_OPEN: usize = 4;
const MIN_PAUSE: Duration = Duration::from_micros(500);
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// The free space is measured each time this much has been written.
const MEASURE_EVERY_BYTES: usize = 4 * MIB;

/// What a job may write. It leaves the reserve alone, so as not to stop the producers. But it frees
/// space, so where they are about to stop anyway it may use half of that.
pub struct SpaceAllowance {
    pub bytes: u64,
    pub is_short: bool,
}

pub struct Files {
    pub log: LogId,
    pub bucket: Bucket,
    reactor: Reactor,
    layout: Layout,
    lease: Weak<()>,
    /// The most recently used last.
    open: RefCell<Vec<(LogFile, File)>>,
    /// `None` if it does not pause.
    paused_until: Cell<Option<Moment>>,
    reserve_bytes: u64,
    /// Whether the disk was about full when the job first looked.
    is_short: OnceCell<bool>,
    unmeasured_bytes: Cell<usize>,
}

impl Files {
    pub fn new(
        reactor: Reactor,
        layout: Layout,
        log: LogId,
        lease: Weak<()>,
        limits: &Limits,
    ) -> Self {
        Self {
            log,
            bucket: Bucket::new(reactor.clone(), layout.clone(), Some(lease.clone())),
            paused_until: Cell::new(Some(reactor.now())),
            reactor,
            layout,
            lease,
            open: RefCell::default(),
            reserve_bytes: limits.disk_reserve_bytes,
            is_short: OnceCell::new(),
            unmeasured_bytes: Cell::new(MEASURE_EVERY_BYTES),
        }
    }

    /// For a job that runs beside others.
    pub fn sharing(self, claim_lock: ClaimLock) -> Self {
        Self { bucket: self.bucket.sharing(claim_lock), ..self }
    }

    /// For a job that is short, and that others wait for.
    pub fn without_pauses(self) -> Self {
        Self { paused_until: None.into(), ..self }
    }

    pub fn directory(&self) -> PathBuf {
        self.layout.log(self.log)
    }

    pub fn keys_directory(&self, file_state: KeyFileState) -> PathBuf {
        self.layout.keys_directory(self.log, file_state)
    }

    pub async fn list(&self, directory: PathBuf) -> Result<Vec<DirectoryEntry>, Failure> {
        self.on_path(directory, ListDirectory).await
    }

    pub async fn room(&self) -> SpaceAllowance {
        // If the file system will not say, a write will.
        let free_bytes = self.on_path(self.directory(), MeasureSpace).await.unwrap_or(u64::MAX);
        let is_short = *self.is_short.get_or_init(|| free_bytes / 3 * 2 < self.reserve_bytes);
        let floor_bytes = if is_short { self.reserve_bytes / 2 } else { self.reserve_bytes };
        SpaceAllowance { bytes: free_bytes.saturating_sub(floor_bytes), is_short }
    }

    pub async fn sync_directory(&self) -> Result<(), Failure> {
        self.on_path(self.directory(), PathOp::SyncDirectory).await
    }

    /// Makes an empty file, in place of any that an earlier attempt left.
    pub async fn create(&self, file: LogFile) -> Result<(), Failure> {
        self.remove(file).await?;
        self.handle(file, true).await.map(drop)
    }

    pub async fn remove(&self, file: LogFile) -> Result<(), Failure> {
        self.close(|other| other == file).await;
        self.on_path(self.path(file), PathOp::Remove).await
    }

    /// The new name is not synced.
    pub async fn rename(&self, file: LogFile, to: LogFile) -> Result<(), Failure> {
        self.close(|other| other == file).await;
        self.on_path(self.path(file), PathOp::Rename { to: self.path(to) }).await
    }

    /// Writes a buffer of whole blocks, and empties it.
    pub async fn write(
        &self,
        file: LogFile,
        at: u64,
        buffer: &mut DirectBuffer,
    ) -> Result<(), Failure> {
        self.unmeasured_bytes.update(|bytes| bytes + buffer.len());
        if self.unmeasured_bytes.get() >= MEASURE_EVERY_BYTES {
            self.unmeasured_bytes.set(0);
            if self.room().await.bytes == 0 {
                return Err(Failure::NoRoom);
            }
        }
        self.perform(file, FileOp::Write { at, from: vec![buffer.whole()] }).await?;
        buffer.truncate(0);
        Ok(())
    }

    /// Reads whole blocks, or as many as the file has.
    pub async fn read(
        &self,
        file: LogFile,
        at: u64,
        bytes: usize,
    ) -> Result<DirectBuffer, Failure> {
        let read = ReadAt::new(at, bytes);
        let read = if file.is_remote() {
            self.read_object(file, read).await
        } else {
            self.perform(file, read).await
        };
        read.map(ReadAt::into_buffer)
    }

    /// Performs an operation on a local file.
    pub async fn perform<O: Operation + Into<FileOp>>(
        &self,
        file: LogFile,
        op: O,
    ) -> Result<O::Output, Failure> {
        let (handle, op) = (self.handle(file, false).await?, op.into());
        self.await_turn().await?;
        let verb = op.verb();
        let result = self.reactor.perform::<O>(Op::File(handle, op)).await;
        result.map_err(|cause| DiskError::new(verb, self.path(file), cause).into())
    }

    /// Makes scattered reads in one step.
    pub async fn read_all(
        &self,
        file: LogFile,
        reads: Vec<ReadAt>,
    ) -> Result<Vec<ReadAt>, Failure> {
        if file.is_remote() {
            let mut done = Vec::new();
            for read in reads {
                done.push(self.read_object(file, read).await?);
            }
            return Ok(done);
        }
        let handle = self.handle(file, false).await?;
        self.await_turn().await?;
        let start = |read: ReadAt| self.reactor.perform::<ReadAt>(Op::File(handle, read.into()));
        let done: Result<_, _> = join_all(reads.into_iter().map(start)).await.into_iter().collect();
        done.map_err(|cause| DiskError::new("read", self.path(file), cause).into())
    }

    async fn read_object(&self, file: LogFile, read: ReadAt) -> Result<ReadAt, Failure> {
        // Boxed, so that the futures of local reads stay small.
        Box::pin(self.bucket.perform(&object_key(self.log.file(file)), read)).await
    }

    /// A script is short, and runs to its end even if the job is called off.
    pub async fn run(&self, script: Script) -> Result<(), Failure> {
        Ok(self.reactor.run(script).await?)
    }

    /// Whatever matters has been synced, so closing has nothing to report.
    pub async fn close(&self, picks: impl Fn(LogFile) -> bool) {
        let picked: Vec<_> = self.open.borrow_mut().extract_if(.., |it| picks(it.0)).collect();
        for (_, handle) in picked {
            _ = self.reactor.perform::<FileOp>(Op::File(handle, FileOp::Close)).await;
        }
    }

    async fn handle(&self, file: LogFile, create: bool) -> Result<File, Failure> {
        let known = self.open.borrow_mut().extract_if(.., |it| it.0 == file).next();
        let handle = match known {
            Some((_, handle)) => handle,
            None => {
                let surplus = self.open.borrow().iter().rev().nth(MAX_OPEN - 1).map(|it| it.0);
                self.close(|other| Some(other) == surplus).await;
                self.on_path(self.path(file), Open { create }).await?
            }
        };
        self.open.borrow_mut().push((file, handle));
        Ok(handle)
    }

    pub fn path(&self, file: LogFile) -> PathBuf {
        self.layout.file(self.log.file(file))
    }

    pub async fn on_path<O: Operation + Into<PathOp>>(
        &self,
        path: PathBuf,
        op: O,
    ) -> Result<O::Output, Failure> {
        self.await_turn().await?;
        let op = op.into();
        let verb = op.verb();
        let result = self.reactor.perform::<O>(Op::Path(path.clone(), op)).await;
        result.map_err(|cause| DiskError::new(verb, path, cause).into())
    }

    pub async fn pause(&self) {
        // Waiting for the bucket is no work.
        self.paused_until.update(|it| it.map(|it| it + self.bucket.take_wait()));
        let worked = self.paused_until.get().map_or(Duration::ZERO, |it| self.reactor.now() - it);
        if worked >= MIN_PAUSE {
            self.reactor.sleep(worked.min(MAX_PAUSE)).await;
            self.paused_until.set(Some(self.reactor.now()));
        }
    }

    async fn await_turn(&self) -> Result<(), Failure> {
        self.pause().await;
        if self.lease.strong_count() == 0 { Err(Failure::Cancelled) } else { Ok(()) }
    }
}
