//! A bucket that is a directory, on any file system. An object is written under another name,
//! synced and renamed, so it appears whole or not at all. Whoever changes an object holds a lock
//! on one file, which makes a conditional put atomic between processes.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};

use crate::io::lock::outwait_a_dead_process;
use crate::io::{CONDITION_FAILED, Condition, DirectoryEntry, Listing, ObjectOp, Output, Version};

const PARTIAL: &str = ".partial";
/// NFS shares the locks of files between machines, but not those of directories.
const LOCK: &str = ".lock";
const LOCK_PATIENCE: Duration = Duration::from_secs(20);

pub struct Directory {
    root: PathBuf,
}

impl Directory {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }

    pub fn create(&self) -> io::Result<()> {
        create_directory(&self.root)
    }

    /// What an [`ObjectOp::Read`] is to read.
    pub fn open_range(&self, key: &str, at: u64, bytes: usize) -> io::Result<Take<File>> {
        self.check_root()?;
        let mut file = File::open(self.root.join(key))?;
        file.seek(SeekFrom::Start(at))?;
        Ok(file.take(bytes as u64))
    }

    /// Performs any operation but a ranged read.
    pub fn perform(&self, key: &str, op: &ObjectOp) -> io::Result<Output> {
        let is_for_existing = matches!(op, ObjectOp::Delete | ObjectOp::Abandon);
        self.check_root()?;
        match self.apply(key, op) {
            Err(error) if is_for_existing && error.kind() == ErrorKind::NotFound => {
                Ok(Output::Done)
            }
            result => result,
        }
    }

    fn check_root(&self) -> io::Result<()> {
        let gone = || io::Error::new(ErrorKind::InvalidInput, "the tier's directory has gone");
        self.root.try_exists()?.then_some(()).ok_or_else(gone)
    }

    fn apply(&self, key: &str, op: &ObjectOp) -> io::Result<Output> {
        let (path, partial) = (self.root.join(key), self.root.join(format!("{key}{PARTIAL}")));
        let parent = path.parent().unwrap_or(&self.root);
        let begin = || create_directory(parent).and_then(|()| File::create(&partial));
        // Synced part by part, so that the device never has much to catch up on.
        let append =
            |mut file: File, bytes: &[u8]| file.write_all(bytes).and_then(|()| file.sync_data());
        let finish = || fs::rename(&partial, &path).and_then(|()| File::open(parent)?.sync_all());
        let changes = matches!(op, ObjectOp::Put { .. } | ObjectOp::Finish | ObjectOp::Delete);
        let _lock = changes.then(|| self.lock()).transpose()?;
        match op {
            ObjectOp::Read { .. } => unreachable!("a ranged read uses `open_range`"),
            ObjectOp::Get => {
                let object = fs::read(&path)?;
                let version = version(&object);
                return Ok(Output::Object(object, version));
            }
            ObjectOp::Put { condition, .. } if !holds(condition, &path)? => {
                return Err(io::Error::new(CONDITION_FAILED, "another writer has changed it"));
            }
            ObjectOp::Put { from, .. } => append(begin()?, from).and_then(|()| finish())?,
            ObjectOp::Begin => _ = begin()?,
            ObjectOp::Part { from, .. } => {
                append(OpenOptions::new().append(true).open(&partial)?, from)?
            }
            ObjectOp::Finish => finish()?,
            ObjectOp::Abandon => self.abandon(&path)?,
            ObjectOp::List { .. } => {
                let mut entries = list(&path)?;
                entries.retain(|entry| !entry.name.ends_with(PARTIAL) && entry.name != LOCK);
                return Ok(Output::Listing(Listing { entries, next_page: None }));
            }
            ObjectOp::Delete => {
                fs::remove_file(&path)?;
                self.prune(parent);
            }
        }
        Ok(Output::Done)
    }

    /// The lock lasts as long as the result is open.
    fn lock(&self) -> io::Result<File> {
        let file = File::options().append(true).create(true).open(self.root.join(LOCK))?;
        let is_taken = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
        match outwait_a_dead_process(LOCK_PATIENCE, || file.try_lock(), is_taken) {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::other("another process holds its lock"))
            }
            // Some network file systems are mounted without locks.
            Err(TryLockError::Error(error)) if error.kind() == ErrorKind::Unsupported => Ok(file),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn abandon(&self, directory: &Path) -> io::Result<()> {
        for DirectoryEntry { name, .. } in list(directory)? {
            if name.ends_with('/') {
                self.abandon(&directory.join(name))?;
            } else if name.ends_with(PARTIAL) {
                fs::remove_file(directory.join(name))?;
            }
        }
        self.prune(directory);
        Ok(())
    }

    /// A bucket has no empty directories.
    fn prune(&self, directory: &Path) {
        let mut inner = directory.ancestors().take_while(|it| *it != self.root);
        _ = inner.try_for_each(fs::remove_dir);
    }
}

fn version(object: &[u8]) -> Version {
    Version(format!("{:?}", digest(&SHA256, object)))
}

fn holds(condition: &Condition, path: &Path) -> io::Result<bool> {
    if *condition == Condition::Always {
        return Ok(true);
    }
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(condition.holds(None)),
        object => Ok(condition.holds(Some(&version(&object?)))),
    }
}

fn create_directory(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// What vanishes meanwhile is left out.
fn list(directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
    let (mut entries, is_gone) =
        (Vec::new(), |error: &io::Error| error.kind() == ErrorKind::NotFound);
    let found = match fs::read_dir(directory) {
        Err(error) if is_gone(&error) => return Ok(entries),
        found => found?,
    };
    for entry in found {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.metadata() {
            Ok(it) if it.is_dir() => entries.push(DirectoryEntry { name: name + "/", bytes: 0 }),
            Ok(it) => entries.push(DirectoryEntry { name, bytes: it.len() }),
            Err(error) if is_gone(&error) => {}
            Err(error) => return Err(error),
        }
    }
    entries.sort();
    Ok(entries)
}
