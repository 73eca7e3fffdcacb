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

use std::collections::BTreeSet;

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
use super::log::Health;
use super::open::OpenLog;
use super::spec::LogSpec;
use crate::format::layout;
use crate::io::{DirectBuffer, DiskError, PathOp};

impl Recovery<'_, '_> {
    /// Recovers the logs in `specs`, whose records may be in the first `journals` journals.
    pub fn run(
        &mut self,
        journals: usize,
        specs: Vec<LogSpec>,
    ) -> Result<Vec<OpenLog>, RecoveryError> {
        let durable = journals::replay(self, journals, &specs)?;
        self.remove_unwritten_logs(&specs)?;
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
