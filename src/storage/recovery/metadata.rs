//! Reads what a start and a check need before any log: the metadata, and how far it may be behind.

use super::error::RecoveryError;
use super::journals::epoch_of_journal;
use super::saved::read_mirrored;
use crate::base::ids::Epoch;
use crate::format::layout::{Layout, METADATA, REPAIRING, RESTORING, parse_journal};
use crate::format::metadata::{self, Change, Snapshot};
use crate::format::mirrored::{METADATA_FILES, Mirrored};
use crate::io::{Blocking, DiskError};

/// Reads both files of the metadata, unless the directory is in the middle of a restore or a repair.
pub fn read_metadata(
    io: &Blocking,
    layout: &Layout,
) -> Result<Mirrored<(Snapshot, Vec<Change>)>, RecoveryError> {
    let (root, entries) = (layout.root(), io.list(layout.root())?);
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    if has(RESTORING) && !has(METADATA) {
        return Err(RecoveryError::Restoring(root.into()));
    }
    if has(REPAIRING) {
        return Err(RecoveryError::Repairing(root.into()));
    }
    let mirrored = read_mirrored(io, root, &entries, METADATA_FILES, metadata::decode)?;
    match mirrored.each() {
        [Ok((original, _)), Ok((copy, _))] if original.cluster != copy.cluster => {
            Err(RecoveryError::Foreign(layout.metadata()))
        }
        _ => Ok(mirrored),
    }
}

/// A start of the directory, as the journals that it made show it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Start {
    pub epoch: Epoch,
    pub journals: u16,
}

pub fn last_start(io: &Blocking, layout: &Layout) -> Result<Option<Start>, DiskError> {
    let mut last = None;
    for number in io.list(&layout.journals())?.iter().filter_map(|it| parse_journal(&it.name)) {
        let epoch = match epoch_of_journal(io, layout, number) {
            // Whether that matters is for its replay to say.
            Err(error) if error.verb == "read" => None,
            epoch => epoch?,
        };
        last = last.max(epoch.map(|epoch| Start { epoch, journals: number as u16 + 1 }));
    }
    Ok(last)
}
