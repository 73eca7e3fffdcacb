//! What the steps of a recovery share: the directory, the findings, and the writes that are yet to be synced.

use std::path::{Path, PathBuf};

use super::error::Finding;
use crate::base::ids::Epoch;
use crate::base::limits::Limits;
use crate::format::layout::Layout;
use crate::io::{Blocking, DirectBuffer, DiskError, FileOp, PathOp, SYNC_EACH_FILE};

pub struct Recovery<'a, 'io> {
    pub(super) io: &'a Blocking<'io>,
    pub(super) layout: &'a Layout,
    pub(super) epoch: Epoch,
    pub(super) limits: Limits,
    unsynced_files: Vec<PathBuf>,
    unsynced_directories: Vec<PathBuf>,
    pub findings: Vec<Finding>,
    /// The logs are those of a single node, which become a cluster's.
    pub is_founding: bool,
    /// The logs are closed again without taking an append.
    pub only_recovers: bool,
}

impl<'a, 'io> Recovery<'a, 'io> {
    /// `epoch` has been raised durably.
    pub fn new(io: &'a Blocking<'io>, layout: &'a Layout, epoch: Epoch, limits: Limits) -> Self {
        Self {
            io,
            layout,
            epoch,
            limits,
            unsynced_files: Vec::new(),
            unsynced_directories: Vec::new(),
            findings: Vec::new(),
            is_founding: false,
            only_recovers: false,
        }
    }

    /// Writes whole blocks, creating the file if need be.
    pub(super) fn write(
        &mut self,
        path: &Path,
        at: u64,
        blocks: &DirectBuffer,
    ) -> Result<(), DiskError> {
        self.io.open_or_create(path)?.write(at, blocks.whole())?;
        self.needs_sync(path);
        Ok(())
    }

    /// Has the next [`Self::sync`] cover the file and its name.
    pub(super) fn needs_sync(&mut self, path: &Path) {
        if self.unsynced_files.last().is_none_or(|last| last != path) {
            self.unsynced_files.push(path.into());
            self.unsynced_directories.extend(path.parent().map(Path::to_path_buf));
        }
    }

    pub(super) fn sync(&mut self) -> Result<(), DiskError> {
        let [files, directories] =
            [&mut self.unsynced_files, &mut self.unsynced_directories].map(|paths| {
                paths.sort();
                paths.dedup();
                std::mem::take(paths)
            });
        let mut are_many = files.len() > self.limits.single_syncs;
        for path in files {
            let file = match self.io.open(&path) {
                // It held only a torn tail and is gone, or it was never made.
                Err(error) if error.is_not_found() => continue,
                file => file?,
            };
            if std::mem::take(&mut are_many) {
                match file.perform(FileOp::SyncFileSystem) {
                    Err(error) if error.cause.kind() == SYNC_EACH_FILE => {}
                    synced => return synced.map(drop),
                }
            }
            file.perform(FileOp::Sync)?;
        }
        directories.iter().try_for_each(|path| self.io.path(path, PathOp::SyncDirectory).map(drop))
    }
}
