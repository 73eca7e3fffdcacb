//! Brings the logs of a data directory to a state that needs no journal, however they were left.
//!
//! 1. The [`journals`] are copied into the segments, which merges the two ways of committing.
//! 2. Each log is [`scan`]ned from its checkpoint, to find its end and to redo its indexes.
//! 3. The end is judged by [`one::Verdict`]: a torn tail is cut, damage is reported and left alone.
//! 4. What was found is synced, and then a new checkpoint is.
//!
//! Every step can be interrupted and done again, for as long as the journals are kept.

mod journals;
mod metadata;
mod one;
mod redo;
mod saved;
mod scan;
mod window;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use self::journals::{Entry, Run, read_journal};
pub use self::metadata::{Start, last_start, read_metadata};
pub use self::saved::{
    Files, Outdated, blank_checkpoint, choose_manifest, files_of, find_outdated, index_files,
    is_unwritten, judge_mirrored, needs_no_checkpoint, read_checkpoints, read_mirrored,
    read_progress,
};
pub use self::scan::{Found, Scan, Source, frame_at, search};
pub use self::window::{Window, Witness};
use super::{Failure, LogSpec, OpenLog};
use crate::base::ids::Epoch;
use crate::base::limits::Limits;
use crate::base::position::Offset;
use crate::format::envelope::FormatError;
use crate::format::layout::{self, Layout};
use crate::format::mirrored::{Mirrored, MirroredValue, Names};
use crate::io::{Blocking, DirectBuffer, DiskError, FileOp, PathOp, SYNC_EACH_FILE};

/// What keeps a broker from starting. Damage to one log does not.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{path:?} cannot be opened: {cause}")]
    Newer { path: PathBuf, cause: FormatError },
    #[error(
        "{path:?} is damaged at byte {at}: {cause}; nothing was cut or deleted, so see `keelmq check`"
    )]
    Damaged { path: PathBuf, at: u64, cause: FormatError },
    #[error("{0:?} is missing; nothing was cut or deleted, so put it back, or see `keelmq check`")]
    Missing(PathBuf),
    #[error(
        "{0:?} and its copy are those of different clusters; nothing was changed, so take away the one that is not this directory's"
    )]
    Foreign(PathBuf),
    #[error(transparent)]
    Tier(#[from] Failure),
    #[error(
        "{0:?} has data of its own; --restore needs an empty --data-dir, and is not needed again once it has run"
    )]
    NotEmpty(PathBuf),
    #[error("{0:?} holds a restore that was interrupted; run it again with --restore")]
    Restoring(PathBuf),
    #[error("{0:?} holds a repair that was interrupted; run `keelmq check --repair` again")]
    Repairing(PathBuf),
}

impl RecoveryError {
    pub fn unreadable(path: &Path, at: u64, cause: FormatError) -> Self {
        match cause {
            FormatError::Newer(_) => Self::Newer { path: path.into(), cause },
            _ => Self::Damaged { path: path.into(), at, cause },
        }
    }
}

/// Damage that the broker starts in spite of.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Finding {
    #[error(
        "{path:?} of topic {topic} is damaged or missing at byte {at}, so the records that lay from there on are not served, nor any of {}; nothing was cut, and the log takes no writes until it is restored or repaired with `keelmq check`", unserved(.ends)
    )]
    Damaged { topic: String, path: PathBuf, at: u64, ends: Vec<(u32, Offset)> },
    #[error(
        "{path:?} cannot be used: {cause}; nothing was deleted, and partitions {partitions:?} of topic {topic} are out of use; see `keelmq check`"
    )]
    Unusable { topic: String, partitions: Vec<u32>, path: PathBuf, cause: FormatError },
    #[error("{path:?} has been made again from its other copy, because {cause}")]
    Restored { path: PathBuf, cause: FormatError },
    #[error("{path:?} of topic {topic} is missing; the records in it are not served")]
    MissingSegment { topic: String, path: PathBuf },
    #[error("{error}; a log of topic {topic} is out of use until then")]
    Unreadable { topic: String, error: String },
    #[error("{0:?} holds records but belongs to no topic; it is left as it is")]
    Orphan(PathBuf),
    #[error("topic {0} has records in a bucket, which are not served without --tier")]
    NeedsTier(String),
    #[error("{0}; the broker serves what is local, and keeps trying")]
    Unreachable(String),
}

impl Finding {
    /// For a mirrored file in `directory` that is about to be saved again.
    pub fn restored<T: MirroredValue>(
        directory: &Path,
        names: Names,
        mirrored: &Mirrored<T>,
    ) -> Option<Self> {
        let (which, damage) = mirrored.casualty()?;
        Some(Self::Restored { path: directory.join(names[which]), cause: damage.cause })
    }
}

/// `ends` has each partition of a log with the offset that it is taken to end at.
fn unserved(ends: &[(u32, Offset)]) -> String {
    let ends = ends.iter().map(|(number, end)| format!("partition {number} from offset {}", end.0));
    Vec::from_iter(ends).join(", ")
}

pub struct Recovery<'a, 'io> {
    io: &'a Blocking<'io>,
    layout: &'a Layout,
    epoch: Epoch,
    limits: Limits,
    unsynced_files: Vec<PathBuf>,
    unsynced_directories: Vec<PathBuf>,
    pub findings: Vec<Finding>,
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
        }
    }

    /// Recovers the logs in `specs`, whose records may be in the first `journals` journals.
    pub fn run(
        &mut self,
        journals: usize,
        specs: Vec<LogSpec>,
    ) -> Result<Vec<OpenLog>, RecoveryError> {
        let durable = journals::replay(self, journals, &specs)?;
        self.tidy_strays(&specs)?;
        let mut logs = Vec::new();
        let mut saves = Vec::new();
        for spec in specs {
            let journaled = durable.get(&spec.id).copied().unwrap_or_default();
            let (log, checkpoint) = match one::recover(self, spec.clone(), journaled) {
                Err(RecoveryError::Disk(error)) if error.verb == "read" => {
                    self.findings.push(Finding::Unreadable {
                        topic: spec.topic.clone(),
                        error: error.to_string(),
                    });
                    (OpenLog::unusable(spec), None)
                }
                recovered => recovered?,
            };
            if log.is_unusable {
                one::close_journaled_block(self, log.spec.id, journaled)?;
            }
            saves.extend(checkpoint.map(|checkpoint| {
                (log.spec.id.file(checkpoint.file()), checkpoint.encode(log.spec.id))
            }));
            logs.push(log);
        }
        self.sync()?;
        for (file, bytes) in saves {
            self.write(&self.layout.file(file), 0, &DirectBuffer::padded(&bytes))?;
        }
        self.sync()?;
        Ok(logs)
    }

    /// Removes the directories that an interrupted topic creation left, which hold no records.
    fn tidy_strays(&mut self, specs: &[LogSpec]) -> Result<(), DiskError> {
        let known: BTreeSet<_> = specs.iter().map(|spec| spec.id).collect();
        let present = self.io.list(&self.layout.logs())?;
        for log in present
            .iter()
            .filter_map(|entry| layout::parse_log(&entry.name))
            .filter(|log| !known.contains(log))
        {
            let directory = self.layout.log(log);
            if is_unwritten(&self.io.list(&directory)?) {
                self.io.path(&directory, PathOp::Remove)?;
            } else {
                self.findings.push(Finding::Orphan(directory));
            }
        }
        Ok(())
    }

    /// Writes whole blocks, creating the file if need be.
    fn write(&mut self, path: &Path, at: u64, blocks: &DirectBuffer) -> Result<(), DiskError> {
        self.io.open_or_create(path)?.write(at, blocks.whole())?;
        self.needs_sync(path);
        Ok(())
    }

    /// Has the next [`Self::sync`] cover the file and its name.
    fn needs_sync(&mut self, path: &Path) {
        if self.unsynced_files.last().is_none_or(|last| last != path) {
            self.unsynced_files.push(path.into());
            self.unsynced_directories.extend(path.parent().map(Path::to_path_buf));
        }
    }

    fn sync(&mut self) -> Result<(), DiskError> {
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
