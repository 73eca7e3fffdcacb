//! Checks what a log has saved beside its records: its manifest, its checkpoints and its live set.

use super::checker::{Checker, refuse_newer};
use super::{CheckError, Finding, Grade, Loss};
use crate::base::ids::LogFile;
use crate::base::position::Offset;
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::Manifest;
use crate::format::metadata::Damage;
use crate::format::mirrored::{LIVE_SET_FILES, MANIFEST_FILES, MISSING};
use crate::format::segment::UNSYNCED_OFFSETS;
use crate::format::store::LiveSet;
use crate::io::DirectoryEntry;
use crate::storage::LogSpec;
use crate::storage::recovery::{Files, choose_manifest, read_checkpoints, read_mirrored};

/// Reports a copy that is damaged, unless both are.
pub fn check_manifest(
    checker: &Checker,
    spec: &LogSpec,
    entries: &[DirectoryEntry],
    files: &Files,
) -> Result<Result<Manifest, Damage>, CheckError> {
    let directory = checker.layout.log(spec.id);
    let mirrored = read_mirrored(checker.io, &directory, entries, MANIFEST_FILES, |it| {
        Manifest::decode(spec.id, it)
    })?;
    checker.check_mirrored(&directory, MANIFEST_FILES, &mirrored, Some(&spec.topic))?;
    Ok(choose_manifest(mirrored, files))
}

/// Returns the newer. A crash can tear one, but never both.
pub fn check_checkpoints(
    checker: &Checker,
    spec: &LogSpec,
    files: &Files,
    is_rebuildable: bool,
) -> Result<Option<Checkpoint>, CheckError> {
    let both = read_checkpoints(checker.io, checker.layout, spec.id, files)?;
    let (grade, remedy) = match both.iter().any(Result::is_ok) {
        true => (Grade::Note, "the log's other checkpoint is used"),
        false => (Grade::Rebuildable, "it is made again from the records"),
    };
    for (slot, read) in (0..).zip(&both) {
        let (file, Err(damage)) = (LogFile::Checkpoint { slot }, read) else { continue };
        let path = checker.layout.file(spec.id.file(file));
        refuse_newer(&path, damage.cause)?;
        // A log is made with the first alone.
        let counts = *damage != MISSING || (slot == 0 && grade != Grade::Note);
        if counts && (is_rebuildable || grade == Grade::Note) {
            let bytes = 0..files.get(&file).copied().unwrap_or(0);
            checker
                .report(Finding::new(grade, &path, damage.cause, remedy).at(bytes).of(&spec.topic));
        }
    }
    Ok(both.into_iter().flatten().max_by_key(|checkpoint| checkpoint.sequence))
}

/// A container's live set must not name the entries that are given up.
pub fn check_live_set(
    checker: &Checker,
    spec: &LogSpec,
    entries: &[DirectoryEntry],
    has_records: bool,
    losses: &[Loss],
) -> Result<(), CheckError> {
    let (directory, topic) = (checker.layout.log(spec.id), Some(&spec.topic));
    let mirrored = read_mirrored(checker.io, &directory, entries, LIVE_SET_FILES, |it| {
        LiveSet::decode(spec.id, it)
    })?;
    checker.check_mirrored(&directory, LIVE_SET_FILES, &mirrored, topic)?;
    let mut live_set = match mirrored.best() {
        Ok(_) if losses.is_empty() => return Ok(()),
        Ok(live_set) => live_set,
        Err(MISSING) if !has_records => return Ok(()),
        Err(damage) => {
            return checker.report_lost_copies(&directory.join(LIVE_SET_FILES[0]), damage, topic);
        }
    };
    for &Loss { first, last, .. } in losses {
        let end = last.map_or(Offset(first) + UNSYNCED_OFFSETS.into(), |last| Offset(last) + 1);
        live_set.lost.insert_range(first as u64..end.0 as u64);
        if last.is_none() {
            live_set.live.remove_range(first as u64..);
            live_set.end = live_set.end.min(first as u64);
        }
    }
    Ok(checker.replace_mirrored(&directory, LIVE_SET_FILES, &live_set.encode(spec.id))?)
}
