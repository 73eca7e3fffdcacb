//! One operation at a time, for start-up: nothing else runs yet, so waiting costs nothing.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::{
    Completion, DirectBuffer, DirectoryEntry, DiskError, Executor, File, FileOp, Io, ListDirectory,
    Op, Open, Operation, PathOp, Reactor, ReadAt, Script, Slice, Token,
};

pub struct Blocking<'a> {
    io: RefCell<&'a mut dyn Io>,
}

impl<'a> Blocking<'a> {
    /// `io` must have nothing in flight.
    pub fn new(io: &'a mut dyn Io) -> Self {
        Self { io: RefCell::new(io) }
    }

    fn perform(&self, op: Op) -> Completion {
        let mut io = self.io.borrow_mut();
        let mut completions = Vec::new();
        io.submit(Token::Script, op);
        loop {
            io.wait(None, &mut completions);
            if let Some(completion) = completions.pop() {
                return completion;
            }
        }
    }

    pub fn unix_ms(&self) -> i64 {
        self.io.borrow().now().unix_ms
    }

    pub fn path<O: Operation + Into<PathOp>>(
        &self,
        path: &Path,
        op: O,
    ) -> Result<O::Output, DiskError> {
        let op = op.into();
        let verb = op.verb();
        let result = self.perform(Op::Path(path.into(), op)).into_result::<O>();
        result.map_err(|cause| DiskError::new(verb, path, cause))
    }

    /// A directory's entries; none if it does not exist.
    pub fn list(&self, path: &Path) -> Result<Vec<DirectoryEntry>, DiskError> {
        match self.path(path, ListDirectory) {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            entries => entries,
        }
    }

    pub fn open(&self, path: &Path) -> Result<OpenFile<'_, 'a>, DiskError> {
        self.open_with(path, false)
    }

    pub fn open_or_create(&self, path: &Path) -> Result<OpenFile<'_, 'a>, DiskError> {
        self.open_with(path, true)
    }

    fn open_with(&self, path: &Path, create: bool) -> Result<OpenFile<'_, 'a>, DiskError> {
        let file = self.path(path, Open { create })?;
        Ok(OpenFile { io: self, file, path: path.into() })
    }

    /// Runs a routine to its end.
    pub fn complete<T: 'static>(&self, routine: impl AsyncFnOnce(Reactor) -> T + 'static) -> T {
        let (mut io, mut completions) = (self.io.borrow_mut(), Vec::new());
        let mut executor = Executor::default();
        let reactor = executor.reactor().clone();
        executor.spawn(Box::pin(async move { routine(reactor).await }));
        loop {
            executor.begin_turn(*io, &mut completions);
            if let Some(output) = executor.next_output() {
                return output;
            }
            executor.submit(*io);
            io.wait(executor.deadline(), &mut completions);
        }
    }

    pub fn run(&self, mut script: Script) -> Result<(), DiskError> {
        while let Some(op) = script.next_op() {
            script.handle(self.perform(op));
        }
        script.finish()
    }
}

/// A file that closes itself.
pub struct OpenFile<'b, 'a> {
    io: &'b Blocking<'a>,
    file: File,
    path: PathBuf,
}

impl OpenFile<'_, '_> {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn perform<O: Operation + Into<FileOp>>(&self, op: O) -> Result<O::Output, DiskError> {
        let op = op.into();
        let verb = op.verb();
        let result = self.io.perform(Op::File(self.file, op)).into_result::<O>();
        result.map_err(|cause| DiskError::new(verb, &self.path, cause))
    }

    /// Reads `bytes`, rounded up to whole blocks, or as many as the file has.
    pub fn read(&self, at: u64, bytes: usize) -> Result<DirectBuffer, DiskError> {
        self.read_into(at, DirectBuffer::new(bytes))
    }

    pub fn read_into(&self, at: u64, mut buffer: DirectBuffer) -> Result<DirectBuffer, DiskError> {
        buffer.truncate(0);
        self.perform(ReadAt { at, bytes: buffer.room(), into: vec![buffer] })
            .map(ReadAt::into_buffer)
    }

    pub fn write(&self, at: u64, bytes: Slice) -> Result<(), DiskError> {
        self.perform(FileOp::Write { at, from: vec![bytes] })
    }

    /// Leaves the file open for someone else.
    pub fn into_file(self) -> File {
        let mut this = std::mem::ManuallyDrop::new(self);
        drop(std::mem::take(&mut this.path));
        this.file
    }
}

impl Drop for OpenFile<'_, '_> {
    fn drop(&mut self) {
        // Whatever matters has been synced, so closing has nothing to report.
        _ = self.perform(FileOp::Close);
    }
}
