//! A job's way to its log's files. It does one small step at a time and rests as long as it has
//! worked, so a commit finds the device free at least half of the time, and never waits long.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::Weak;
use std::time::Duration;

use super::bucket::{Bucket, ClaimLock};
use crate::base::ids::{LogFile, LogId, Shelf};
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::format::bucket::object_key;
use crate::format::layout::Layout;
use crate::io::{
    Completion, DirectBuffer, DirectoryEntry, DiskError, File, FileOp, ObjectOp, Op, Output,
    PathOp, Port, Script,
};
use crate::storage::Failure;

const MAX_OPEN: usize = 4;
const MIN_REST: Duration = Duration::from_micros(500);
const MAX_REST: Duration = Duration::from_millis(100);
/// The free space is measured each time this much has been written.
const MEASURE_EVERY_BYTES: usize = 4 * MIB;

/// What a job may write. It leaves the reserve alone, so as not to stop the producers. But it frees
/// space, so where they are about to stop anyway it may use half of that.
pub struct Room {
    pub bytes: u64,
    pub is_short: bool,
}

pub struct Files {
    pub log: LogId,
    pub bucket: Bucket,
    port: Port,
    layout: Layout,
    lease: Weak<()>,
    /// The most recently used last.
    open: RefCell<Vec<(LogFile, File)>>,
    /// `None` if it does not rest.
    rested: Cell<Option<Moment>>,
    reserve_bytes: u64,
    /// Whether the disk was about full when the job first looked.
    is_short: OnceCell<bool>,
    unmeasured_bytes: Cell<usize>,
}

impl Files {
    pub fn new(port: Port, layout: Layout, log: LogId, lease: Weak<()>, limits: &Limits) -> Self {
        Self {
            log,
            bucket: Bucket::new(port.clone(), layout.clone(), Some(lease.clone())),
            rested: Cell::new(Some(port.now())),
            port,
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
    pub fn without_rests(self) -> Self {
        Self { rested: None.into(), ..self }
    }

    pub fn directory(&self) -> PathBuf {
        self.layout.log(self.log)
    }

    pub fn shelf(&self, shelf: Shelf) -> PathBuf {
        self.layout.shelf(self.log, shelf)
    }

    pub async fn list(&self, directory: PathBuf) -> Result<Vec<DirectoryEntry>, Failure> {
        let Output::Entries(entries) = self.on_path(directory, PathOp::List).await? else {
            unreachable!("a listing gives entries");
        };
        Ok(entries)
    }

    pub async fn room(&self) -> Room {
        let free_bytes = match self.on_path(self.directory(), PathOp::MeasureSpace).await {
            Ok(Output::FreeBytes(bytes)) => bytes,
            // If the file system will not say, a write will.
            _ => u64::MAX,
        };
        let is_short = *self.is_short.get_or_init(|| free_bytes / 3 * 2 < self.reserve_bytes);
        let floor_bytes = if is_short { self.reserve_bytes / 2 } else { self.reserve_bytes };
        Room { bytes: free_bytes.saturating_sub(floor_bytes), is_short }
    }

    pub async fn sync_directory(&self) -> Result<(), Failure> {
        self.on_path(self.directory(), PathOp::SyncDirectory).await.map(drop)
    }

    /// Makes an empty file, in place of any that an earlier attempt left.
    pub async fn create(&self, file: LogFile) -> Result<(), Failure> {
        self.remove(file).await?;
        self.handle(file, true).await.map(drop)
    }

    pub async fn remove(&self, file: LogFile) -> Result<(), Failure> {
        self.close(|other| other == file).await;
        self.on_path(self.path(file), PathOp::Remove).await.map(drop)
    }

    /// The new name is not synced.
    pub async fn rename(&self, file: LogFile, to: LogFile) -> Result<(), Failure> {
        self.close(|other| other == file).await;
        self.on_path(self.path(file), PathOp::Rename { to: self.path(to) }).await.map(drop)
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
        match self
            .perform(file, FileOp::Read { at, bytes, into: vec![DirectBuffer::new(bytes)] })
            .await?
        {
            FileOp::Read { mut into, .. } => Ok(into.remove(0)),
            _ => unreachable!("an operation comes back as it went"),
        }
    }

    /// An object can only be read.
    pub async fn perform(&self, file: LogFile, op: FileOp) -> Result<FileOp, Failure> {
        if file.is_remote() {
            let (key, read) = (object_key(self.log.file(file)), ObjectOp::from_read(op));
            return Ok(Box::pin(self.bucket.perform(&key, read)).await?.0.into_read());
        }
        let handle = self.handle(file, false).await?;
        self.outcome(file, self.step(Op::File(handle, op)).await?)
    }

    /// Makes scattered reads in one step, and gives them back in any order.
    pub async fn read_all(
        &self,
        file: LogFile,
        reads: Vec<FileOp>,
    ) -> Result<Vec<FileOp>, Failure> {
        if file.is_remote() {
            let mut done = Vec::new();
            for read in reads {
                done.push(self.perform(file, read).await?);
            }
            return Ok(done);
        }
        let handle = self.handle(file, false).await?;
        self.await_turn().await?;
        let done = self
            .port
            .perform_all(reads.into_iter().map(|read| Op::File(handle, read)).collect())
            .await;
        done.into_iter().map(|completion| self.outcome(file, completion)).collect()
    }

    fn outcome(
        &self,
        file: LogFile,
        Completion { op, result, .. }: Completion,
    ) -> Result<FileOp, Failure> {
        let Op::File(_, op) = op else { unreachable!("an operation comes back as it went") };
        result.map_err(|cause| DiskError::new(op.verb(), self.path(file), cause))?;
        Ok(op)
    }

    /// A script is short, and runs to its end even if the job is called off.
    pub async fn run(&self, script: Script) -> Result<(), Failure> {
        Ok(self.port.run(script).await?)
    }

    /// Whatever matters has been synced, so closing has nothing to report.
    pub async fn close(&self, picks: impl Fn(LogFile) -> bool) {
        let picked: Vec<_> = self.open.borrow_mut().extract_if(.., |it| picks(it.0)).collect();
        for (_, handle) in picked {
            self.port.perform(Op::File(handle, FileOp::Close)).await;
        }
    }

    async fn handle(&self, file: LogFile, create: bool) -> Result<File, Failure> {
        let known = self.open.borrow_mut().extract_if(.., |it| it.0 == file).next();
        let handle = match known {
            Some((_, handle)) => handle,
            None => {
                let surplus = self.open.borrow().iter().rev().nth(MAX_OPEN - 1).map(|it| it.0);
                self.close(|other| Some(other) == surplus).await;
                match self.on_path(self.path(file), PathOp::Open { create }).await? {
                    Output::File(handle) => handle,
                    _ => unreachable!("opening gives a file"),
                }
            }
        };
        self.open.borrow_mut().push((file, handle));
        Ok(handle)
    }

    pub fn path(&self, file: LogFile) -> PathBuf {
        self.layout.file(self.log.file(file))
    }

    pub async fn on_path(&self, path: PathBuf, op: PathOp) -> Result<Output, Failure> {
        let verb = op.verb();
        let result = self.step(Op::Path(path.clone(), op)).await?.result;
        result.map_err(|cause| DiskError::new(verb, path, cause).into())
    }

    pub async fn rest(&self) {
        // Waiting for the bucket is no work.
        self.rested.update(|it| it.map(|it| it + self.bucket.take_wait()));
        let worked = self.rested.get().map_or(Duration::ZERO, |it| self.port.now() - it);
        if worked >= MIN_REST {
            self.port.sleep_until(self.port.now() + worked.min(MAX_REST)).await;
            self.rested.set(Some(self.port.now()));
        }
    }

    async fn step(&self, op: Op) -> Result<Completion, Failure> {
        self.await_turn().await?;
        Ok(self.port.perform(op).await)
    }

    async fn await_turn(&self) -> Result<(), Failure> {
        self.rest().await;
        if self.lease.strong_count() == 0 { Err(Failure::Cancelled) } else { Ok(()) }
    }
}
