//! Brings the logs of a data directory to a state that needs no journal, however they were left.
//!
//! 1. The [`journals`] are copied into the segments, which merges the two ways of committing.
//! 2. Each log is [`scan`]ned from its checkpoint, to find its end and to redo its indexes.
//! 3. The end is judged by [`one::Verdict`]: a torn tail is cut, damage is reported and left alone.
//! 4. What was found is synced, and then a new checkpoint is.
//!
//! Every step can be interrupted and done again, for as long as the journals are kept.

mod context;
mod error;
mod journals;
mod metadata;
mod one;
mod redo;
mod saved;
mod scan;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use super::log::Health;
use super::open::OpenLog;
use super::spec::LogSpec;
use crate::base::ids::LogId;
use crate::base::position::LogPosition;
use crate::format::layout;
use crate::io::{DirectBuffer, DirectoryEntry, DiskError, PathOp};

pub use self::context::Recovery;
pub use self::error::{Finding, RecoveryError};
pub use self::journals::{Entry, Run, read_journal};
pub use self::metadata::{Start, last_start, read_metadata};
pub use self::saved::{
    Files, Outdated, blank_checkpoint, choose_manifest, files_of, find_outdated, index_files,
    is_unwritten, judge_mirrored, needs_no_checkpoint, read_checkpoints, read_mirrored,
    read_progress,
};
pub use self::scan::{Found, Scan, Source, frame_at, search};
pub use self::window::{ReadObserver, Window};

impl Recovery<'_, '_> {
    /// Recovers the logs in `specs`, whose records may be in the first `journals` journals.
    pub fn run(
        &mut self,
        journals: usize,
        specs: Vec<LogSpec>,
    ) -> Result<Vec<OpenLog>, RecoveryError> {
        let durable = journals::replay(self, journals, &specs)?;
        self.remove_unwritten_logs(&specs)?;
        self.recover_logs(specs, &durable)
    }

    /// `durable` is how far the journals have shown each log to be durable.
    fn recover_logs(
        &mut self,
        specs: Vec<LogSpec>,
        durable: &BTreeMap<LogId, LogPosition>,
    ) -> Result<Vec<OpenLog>, RecoveryError> {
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
                    (OpenLog::unreadable(spec), None)
                }
                recovered => recovered?,
            };
            if log.health == Health::Unusable {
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

    /// For a member of a cluster, before [`Self::run`]. Returns the logs for which a whole replacement has
    /// arrived, and removes what they had before. Any other log that has lost its directory gets an empty one.
    pub fn clear_for_replacements(
        &mut self,
        specs: &[LogSpec],
    ) -> Result<BTreeSet<LogId>, DiskError> {
        let (io, layout) = (self.io, self.layout);
        io.path(&layout.incoming(), PathOp::MakeDirectory)?;
        io.path(layout.root(), PathOp::SyncDirectory)?;
        // A kill may have come between the rename that makes a replacement whole and the sync of its name.
        io.path(&layout.incoming(), PathOp::SyncDirectory)?;
        let mut replaced = BTreeSet::new();
        for DirectoryEntry { name, .. } in io.list(&layout.incoming())? {
            match layout::parse_log(&name).filter(|&log| specs.iter().any(|it| it.id == log)) {
                Some(log) => {
                    io.path(&layout.log(log), PathOp::Remove)?;
                    replaced.insert(log);
                }
                None => io.path(&layout.incoming().join(name), PathOp::Remove)?,
            }
        }
        let present = BTreeSet::from_iter(
            io.list(&layout.logs())?.iter().filter_map(|it| layout::parse_log(&it.name)),
        );
        for spec in
            specs.iter().filter(|it| !present.contains(&it.id) && !replaced.contains(&it.id))
        {
            io.path(&layout.log(spec.id), PathOp::MakeDirectory)?;
        }
        io.path(&layout.logs(), PathOp::SyncDirectory).map(|_| replaced)
    }

    /// Puts those replacements in place, once no journal holds bytes of the logs that they replace.
    pub fn replace(&mut self, specs: Vec<LogSpec>) -> Result<Vec<OpenLog>, RecoveryError> {
        for &LogSpec { id, .. } in &specs {
            self.io
                .path(&self.layout.replacement(id), PathOp::Rename { to: self.layout.log(id) })?;
            self.io.path(&self.layout.logs(), PathOp::SyncDirectory)?;
            self.io.path(&self.layout.incoming(), PathOp::SyncDirectory)?;
        }
        self.recover_logs(specs, &BTreeMap::new())
    }

    /// Removes the directories that an interrupted topic creation left, which hold no records.
    fn remove_unwritten_logs(&mut self, specs: &[LogSpec]) -> Result<(), DiskError> {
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
}
