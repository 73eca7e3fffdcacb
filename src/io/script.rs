//! A fixed sequence of file operations, each started when the one before it has succeeded.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::{Completion, DirectBuffer, DiskError, File, FileOp, Op, Output, PathOp};

#[derive(Default)]
pub struct Script {
    steps: VecDeque<Step>,
    open: Option<(File, PathBuf)>,
    error: Option<DiskError>,
}

enum Step {
    Path(PathBuf, PathOp),
    /// On the file that was opened last.
    File(FileOp),
}

impl Script {
    pub fn path(&mut self, path: impl Into<PathBuf>, op: PathOp) {
        self.steps.push_back(Step::Path(path.into(), op));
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
        self.path(path, PathOp::Open { create: true });
        self.steps.extend(ops.into_iter().chain([FileOp::Close]).map(Step::File));
    }

    /// The operation to submit next. `None` means that it is time for [`Self::finish`].
    pub fn next_op(&mut self) -> Option<Op> {
        Some(match self.steps.pop_front()? {
            Step::Path(path, op) => Op::Path(path, op),
            Step::File(op) => Op::File(self.open.as_ref().expect("a file is open").0, op),
        })
    }

    pub fn handle(&mut self, Completion { op, result, .. }: Completion) {
        let (verb, path) = match op {
            Op::Path(path, op) => (op.verb(), Some(path)),
            Op::File(_, FileOp::Close) => ("close", self.open.take().map(|(_, path)| path)),
            Op::File(_, op) => (op.verb(), self.open.as_ref().map(|(_, path)| path.clone())),
            Op::Socket(..) | Op::Object(..) => unreachable!("a script has only files"),
        };
        let path = path.expect("a file is open");
        match result {
            Ok(Output::File(file)) => self.open = Some((file, path)),
            Ok(_) => {}
            Err(cause) => {
                self.error.get_or_insert(DiskError::new(verb, path, cause));
                self.steps.clear();
                self.steps.extend(self.open.is_some().then_some(Step::File(FileOp::Close)));
            }
        }
    }

    pub fn finish(self) -> Result<(), DiskError> {
        self.error.map_or(Ok(()), Err)
    }
}
