//! One operation at a time, for start-up: nothing else runs yet, so waiting costs nothing.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::{
    Completion, DirectBuffer, DirectoryEntry, DiskError, File, FileOp, Io, Op, Output, PathOp,
    Port, Routine, Script, Slice, Token,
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

    pub fn path(&self, path: &Path, op: PathOp) -> Result<Output, DiskError> {
        let verb = op.verb();
        let result = self.perform(Op::Path(path.into(), op)).result;
        result.map_err(|cause| DiskError::new(verb, path, cause))
    }

    /// A directory's entries; none if it does not exist.
    pub fn list(&self, path: &Path) -> Result<Vec<DirectoryEntry>, DiskError> {
        match self.path(path, PathOp::List) {
            Ok(Output::Entries(entries)) => Ok(entries),
            Ok(_) => unreachable!("a listing gives entries"),
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub fn open(&self, path: &Path) -> Result<OpenFile<'_, 'a>, DiskError> {
        self.open_with(path, false)
    }

    pub fn open_or_create(&self, path: &Path) -> Result<OpenFile<'_, 'a>, DiskError> {
        self.open_with(path, true)
    }

    fn open_with(&self, path: &Path, create: bool) -> Result<OpenFile<'_, 'a>, DiskError> {
        let Output::File(file) = self.path(path, PathOp::Open { create })? else {
            unreachable!("opening gives a file");
        };
        Ok(OpenFile { io: self, file, path: path.into() })
    }

    /// Runs a routine to its end.
    pub fn complete<T: 'static>(&self, routine: impl AsyncFnOnce(Port) -> T + 'static) -> T {
        let (mut io, mut completions) = (self.io.borrow_mut(), Vec::new());
        let (report, outcome) = std::sync::mpsc::channel();
        let mut routine = Routine::new(async move |port| _ = report.send(routine(port).await));
        while !routine.poll(Token::Script, *io) {
            io.wait(routine.deadline(), &mut completions);
            completions.drain(..).for_each(|completion| routine.handle(completion));
        }
        outcome.recv().expect("it has ended")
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

    pub fn perform(&self, op: FileOp) -> Result<FileOp, DiskError> {
        let verb = op.verb();
        match self.io.perform(Op::File(self.file, op)) {
            Completion { result: Err(cause), .. } => Err(DiskError::new(verb, &self.path, cause)),
            Completion { op: Op::File(_, op), .. } => Ok(op),
            _ => unreachable!("an operation comes back as it went"),
        }
    }

    /// Reads `bytes`, rounded up to whole blocks, or as many as the file has.
    pub fn read(&self, at: u64, bytes: usize) -> Result<DirectBuffer, DiskError> {
        self.read_into(at, DirectBuffer::new(bytes))
    }

    pub fn read_into(&self, at: u64, mut buffer: DirectBuffer) -> Result<DirectBuffer, DiskError> {
        buffer.truncate(0);
        match self.perform(FileOp::Read { at, bytes: buffer.room(), into: vec![buffer] })? {
            FileOp::Read { mut into, .. } => Ok(into.remove(0)),
            _ => unreachable!("an operation comes back as it went"),
        }
    }

    pub fn write(&self, at: u64, bytes: Slice) -> Result<(), DiskError> {
        self.perform(FileOp::Write { at, from: vec![bytes] }).map(drop)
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
