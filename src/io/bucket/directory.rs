//! A bucket that is a directory, on any file system. An object is written under another name,
//! synced and renamed, so it appears whole or not at all. Whoever changes an object holds a lock
//! on one file, which makes a conditional put atomic between processes.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};

use crate::io::lock::retry_while_held;
use crate::io::{CONDITION_FAILED, Condition, DirectoryEntry, Listing, Output, Slice, Version};

const PARTIAL: &str = ".partial";
/// NFS shares the locks of files between machines, but not those of directories.
const LOCK: &str = ".lock";
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// The operations that change the bucket. See [`ObjectOp`](crate::io::ObjectOp).
pub enum Change {
    Put(Slice, Condition),
    Begin,
    Part(Slice),
    Finish,
    Abandon,
    Delete,
}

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

    /// Opens the range of an object that is to be read.
    pub fn open_range(&self, key: &str, at: u64, bytes: usize) -> io::Result<Take<File>> {
        self.check_root()?;
        let mut file = File::open(self.root.join(key))?;
        file.seek(SeekFrom::Start(at))?;
        Ok(file.take(bytes as u64))
    }

    pub fn get(&self, key: &str) -> io::Result<Output> {
        self.check_root()?;
        let object = fs::read(self.root.join(key))?;
        let version = version(&object);
        Ok(Output::Object(object, version))
    }

    pub fn list(&self, key: &str) -> io::Result<Output> {
        self.check_root()?;
        let mut entries = list(&self.root.join(key))?;
        entries.retain(|entry| !entry.name.ends_with(PARTIAL) && entry.name != LOCK);
        Ok(Output::Listing(Listing { entries, next_page: None }))
    }

    pub fn change(&self, key: &str, change: &Change) -> io::Result<()> {
        let is_for_existing = matches!(change, Change::Delete | Change::Abandon);
        self.check_root()?;
        match self.apply(key, change) {
            Err(error) if is_for_existing && error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn check_root(&self) -> io::Result<()> {
        let gone = || io::Error::new(ErrorKind::InvalidInput, "the tier's directory has gone");
        self.root.try_exists()?.then_some(()).ok_or_else(gone)
    }

    fn apply(&self, key: &str, change: &Change) -> io::Result<()> {
        let (path, partial) = (self.root.join(key), self.root.join(format!("{key}{PARTIAL}")));
        let parent = path.parent().unwrap_or(&self.root);
        let begin = || create_directory(parent).and_then(|()| File::create(&partial));
        // Synced part by part, so that the device never has much to catch up on.
        let append =
            |mut file: File, bytes: &[u8]| file.write_all(bytes).and_then(|()| file.sync_data());
        let finish = || fs::rename(&partial, &path).and_then(|()| File::open(parent)?.sync_all());
        let needs_lock = matches!(change, Change::Put(..) | Change::Finish | Change::Delete);
        let _lock = needs_lock.then(|| self.lock()).transpose()?;
        match change {
            Change::Put(_, condition) if !holds(condition, &path)? => {
                Err(io::Error::new(CONDITION_FAILED, "another writer has changed it"))
            }
            Change::Put(from, _) => append(begin()?, from).and_then(|()| finish()),
            Change::Begin => begin().map(drop),
            Change::Part(from) => append(OpenOptions::new().append(true).open(&partial)?, from),
            Change::Finish => finish(),
            Change::Abandon => self.abandon(&path),
            Change::Delete => fs::remove_file(&path).map(|()| self.prune(parent)),
        }
    }

    /// The lock lasts as long as the result is open.
    fn lock(&self) -> io::Result<File> {
        let file = File::options().append(true).create(true).open(self.root.join(LOCK))?;
        let is_taken = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
        match retry_while_held(LOCK_TIMEOUT, || file.try_lock(), is_taken) {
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
