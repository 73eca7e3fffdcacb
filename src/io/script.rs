//! A fixed sequence of file operations, each started when the one before it has succeeded.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{mem, vec};

use super::{Completion, DirectBuffer, DiskError, File, FileOp, Op, Output, PathOp};

#[derive(Default)]
pub struct Script {
    steps: VecDeque<Step>,
    /// The file of the present step, with the operations that are yet to start on it.
    open: Option<(File, vec::IntoIter<FileOp>)>,
    /// What follows the open that is in flight.
    after_open: Vec<FileOp>,
    /// The verb and the path of the operation in flight.
    verb: &'static str,
    path: PathBuf,
    error: Option<DiskError>,
}

struct Step {
    path: PathBuf,
    op: PathOp,
    /// If `op` opens a file, these are performed on the file before it is closed.
    on_file: Vec<FileOp>,
}

impl Script {
    pub fn path(&mut self, path: impl Into<PathBuf>, op: PathOp) {
        self.steps.push_back(Step { path: path.into(), op, on_file: Vec::new() });
    }

    /// Writes `bytes`, padded to whole blocks, and syncs them. It creates the file if need be, but
    /// does not sync its name.
    pub fn write(&mut self, path: impl Into<PathBuf>, at: u64, bytes: &[u8]) {
        let write = FileOp::Write { at, from: vec![DirectBuffer::padded(bytes).whole()] };
        self.on_file(path, [write, FileOp::Sync]);
    }

    /// Replaces the file `name` in `directory`, so that a crash leaves the old one or the new one.
    pub fn replace(&mut self, directory: &Path, name: &str, bytes: &[u8]) {
        self.replace_each(directory, &[name], bytes);
    }

    /// Like [`Self::replace`], for one file after another. None changes unless there is room for all.
    pub fn replace_each(&mut self, directory: &Path, names: &[&str], bytes: &[u8]) {
        let draft = |name| directory.join(format!("{name}.new"));
        let blocks = DirectBuffer::padded(bytes);
        for name in names {
            self.path(draft(name), PathOp::Remove);
            let write = FileOp::Write { at: 0, from: vec![blocks.whole()] };
            self.on_file(draft(name), [write, FileOp::Sync]);
        }
        for name in names {
            self.path(draft(name), PathOp::Rename { to: directory.join(name) });
            self.path(directory, PathOp::SyncDirectory);
        }
    }

    /// Writes zeros, so that a later write of `bytes` there needs no more space.
    pub fn reserve(&mut self, path: impl Into<PathBuf>, at: u64, bytes: usize) {
        let from = vec![DirectBuffer::padded(&vec![0; bytes]).whole()];
        self.on_file(path, [FileOp::Write { at, from }]);
    }

    fn on_file(&mut self, path: impl Into<PathBuf>, ops: impl IntoIterator<Item = FileOp>) {
        let (op, on_file) = (PathOp::Open { create: true }, Vec::from_iter(ops));
        self.steps.push_back(Step { path: path.into(), op, on_file });
    }

    /// The operation to submit next. `None` means that it is time for [`Self::finish`].
    pub fn next_op(&mut self) -> Option<Op> {
        if let Some((file, mut rest)) = self.open.take() {
            let next = rest.next().filter(|_| self.error.is_none());
            self.open = next.is_some().then_some((file, rest));
            let op = next.unwrap_or(FileOp::Close);
            self.verb = op.verb();
            return Some(Op::File(file, op));
        }
        let Step { path, op, on_file } = self.steps.pop_front()?;
        (self.verb, self.path, self.after_open) = (op.verb(), path.clone(), on_file);
        Some(Op::Path(path, op))
    }

    /// Takes the completion of the last operation. After a failure the script only closes its file.
    pub fn handle(&mut self, completion: Completion) {
        match completion.result {
            Ok(Output::File(file)) => {
                self.open = Some((file, mem::take(&mut self.after_open).into_iter()))
            }
            Ok(_) => {}
            Err(cause) => {
                self.error.get_or_insert(DiskError::new(self.verb, &self.path, cause));
                self.steps.clear();
            }
        }
    }

    pub fn finish(self) -> Result<(), DiskError> {
        self.error.map_or(Ok(()), Err)
    }
}
