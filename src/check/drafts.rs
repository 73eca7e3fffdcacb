//! Makes a repair all or nothing.
//!
//! 1. Each file that is to change gets a *draft* in `mending/`. An empty draft removes its file.
//! 2. The name `repairing` commits the repair, and keeps brokers out for as long as it is there.
//! 3. Each file that has a draft moves to `damaged/N/`, and then each draft takes its file's name.
//!
//! After a crash, drafts that were not committed are thrown away. Otherwise step 3 is done again: a
//! file that still has a draft is the old one.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::base::units::KIB;
use crate::format::layout::{Layout, REPAIRING, parse_log};
use crate::io::{Blocking, DirectBuffer, DirectoryEntry, DiskError, FileOp, OpenFile, PathOp};

const DRAFTS: &str = "mending";
const DAMAGED: &str = "damaged";
const FINDINGS: &str = "findings";
/// Stands for `/` in the name of a draft, and of a file that is set aside.
const SEPARATOR: &str = "+";
const WRITE_BYTES: usize = 256 * KIB;

pub struct Draft<'a, 'io> {
    /// The file that it is to replace.
    of: PathBuf,
    file: OpenFile<'a, 'io>,
    buffer: DirectBuffer,
    written_bytes: u64,
}

impl<'a, 'io> Draft<'a, 'io> {
    /// It takes the place of any earlier draft of that file.
    pub fn create(io: &'a Blocking<'io>, layout: &Layout, of: &Path) -> Result<Self, DiskError> {
        let root = layout.root();
        let within = of.strip_prefix(root).expect("it is a file of the directory");
        let path = root.join(DRAFTS).join(within.to_string_lossy().replace('/', SEPARATOR));
        io.path(&root.join(DRAFTS), PathOp::MakeDirectory)?;
        io.path(&path, PathOp::Remove)?;
        Ok(Self {
            of: of.into(),
            file: io.open_or_create(&path)?,
            buffer: DirectBuffer::new(WRITE_BYTES),
            written_bytes: 0,
        })
    }

    pub fn path(&self) -> &Path {
        &self.of
    }

    pub fn bytes(&self) -> u64 {
        self.written_bytes + self.buffer.len() as u64
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<(), DiskError> {
        while !bytes.is_empty() {
            let part = bytes.split_off(..bytes.len().min(self.buffer.room()));
            self.buffer.append(part.expect("it is as long"));
            if self.buffer.room() == 0 {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Appends zeros up to a block boundary.
    pub fn fill_block(&mut self) {
        self.buffer.fill_block();
    }

    pub fn finish(mut self) -> Result<(), DiskError> {
        self.fill_block();
        self.flush()?;
        self.file.perform(FileOp::Sync)
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        if !self.buffer.is_empty() {
            self.file.write(self.written_bytes, self.buffer.whole())?;
            self.written_bytes = self.bytes();
            self.buffer.truncate(0);
        }
        Ok(())
    }
}

/// Throws away the drafts of a repair that was not committed.
pub fn discard(io: &Blocking, layout: &Layout) -> Result<(), DiskError> {
    io.path(&layout.root().join(DRAFTS), PathOp::Remove)
}

/// Returns where the old files and the `findings` are, unless there was no draft.
pub fn commit(io: &Blocking, layout: &Layout, findings: &str) -> Result<Option<String>, DiskError> {
    let (root, damaged) = (layout.root(), layout.root().join(DAMAGED));
    let drafts = io.list(&root.join(DRAFTS))?;
    if drafts.is_empty() {
        return Ok(None);
    }
    // A draft relies on the files beside its own, which a kill may have left unsynced.
    for directory in target_directories(root, &drafts)
        .into_iter()
        .filter(|it| it != root)
        .chain([layout.journals()])
    {
        sync_files(io, &directory)?;
    }
    let aside = damaged.join((last_repair(io, layout)? + 1).to_string());
    io.path(&damaged, PathOp::MakeDirectory)?;
    io.path(&aside, PathOp::MakeDirectory)?;
    let file = io.open_or_create(&aside.join(FINDINGS))?;
    file.write(0, DirectBuffer::padded(findings.as_bytes()).whole())?;
    file.perform(FileOp::Truncate { bytes: findings.len() as u64 })?;
    file.perform(FileOp::Sync)?;
    sync(io, [aside, damaged, root.join(DRAFTS), root.into()])?;
    drop(io.open_or_create(&root.join(REPAIRING))?);
    finish(io, layout).map(Some)
}

/// Carries out a repair that has been committed, and returns where the old files are.
pub fn finish(io: &Blocking, layout: &Layout) -> Result<String, DiskError> {
    let (root, aside) = (layout.root(), format!("{DAMAGED}/{}", last_repair(io, layout)?));
    let (drafts_directory, drafts) = (root.join(DRAFTS), io.list(&root.join(DRAFTS))?);
    let place = |name: &str| place(root, name);
    let mut changed = target_directories(root, &drafts);
    changed.extend([root.join(&aside), drafts_directory.clone()]);
    for directory in &changed {
        io.path(directory, PathOp::MakeDirectory)?;
    }
    // A kill may have left any directory with names that are not yet synced.
    let logs = io.list(&layout.logs())?.into_iter().filter_map(|it| parse_log(&it.name));
    let upper = [layout.logs(), layout.journals(), root.join(DAMAGED), root.into()];
    for directory in logs.map(|log| layout.log(log)).chain(upper) {
        match io.path(&directory, PathOp::SyncDirectory) {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    let sync_all = || sync(io, changed.iter().cloned());
    sync_all()?;
    for draft in &drafts {
        let to = root.join(&aside).join(&draft.name);
        match io.path(&place(&draft.name), PathOp::Rename { to }) {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    sync_all()?;
    for draft in &drafts {
        let op = if draft.bytes == 0 {
            PathOp::Remove
        } else {
            PathOp::Rename { to: place(&draft.name) }
        };
        io.path(&drafts_directory.join(&draft.name), op)?;
    }
    sync_all()?;
    discard(io, layout)?;
    io.path(&root.join(REPAIRING), PathOp::Remove)?;
    sync(io, [root.into()])?;
    Ok(aside)
}

/// The file that a draft is to replace.
fn place(root: &Path, draft: &str) -> PathBuf {
    root.join(draft.replace(SEPARATOR, "/"))
}

/// The directories that the drafts go to.
fn target_directories(root: &Path, drafts: &[DirectoryEntry]) -> BTreeSet<PathBuf> {
    drafts.iter().filter_map(|it| place(root, &it.name).parent().map(PathBuf::from)).collect()
}

fn sync_files(io: &Blocking, directory: &Path) -> Result<(), DiskError> {
    for entry in io.list(directory)? {
        match io.open(&directory.join(entry.name)) {
            Err(error)
                if matches!(error.cause.kind(), ErrorKind::IsADirectory | ErrorKind::NotFound) => {}
            file => file?.perform(FileOp::Sync)?,
        }
    }
    Ok(())
}

fn last_repair(io: &Blocking, layout: &Layout) -> Result<u64, DiskError> {
    let entries = io.list(&layout.root().join(DAMAGED))?;
    Ok(entries.iter().filter_map(|it| it.name.parse::<u32>().ok()).max().unwrap_or(0).into())
}

fn sync(io: &Blocking, directories: impl IntoIterator<Item = PathBuf>) -> Result<(), DiskError> {
    directories.into_iter().try_for_each(|it| io.path(&it, PathOp::SyncDirectory))
}
