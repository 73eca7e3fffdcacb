//! Checks one log from its manifest to its key index, and drafts what a repair changes in it.

use std::collections::BTreeSet;

use super::checker::Checker;
use super::holes::{fall_back_on_bucket, report_segments};
use super::journals::Journals;
use super::packs::Packed;
use super::saved::{check_checkpoints, check_live_set, check_manifest};
use super::segments::{self, Walk};
use super::stored_log::StoredLog;
use super::{CheckError, Finding, Grade, Loss, derived, rewrite};
use crate::base::ids::{Epoch, LogFile};
use crate::base::position::LogPosition;
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::Manifest;
use crate::format::metadata::is_internal;
use crate::format::mirrored::MANIFEST_FILES;
use crate::format::pack::Pack;
use crate::format::section::Section;
use crate::format::store::Kind;
use crate::io::PathOp;
use crate::storage::LogSpec;
use crate::storage::recovery::{
    Outdated, Source, blank_checkpoint, files_of, find_outdated, needs_no_checkpoint,
};

/// Returns whether it has lost records, or may have.
pub fn check(
    checker: &Checker,
    spec: &LogSpec,
    epoch: Epoch,
    journals: &mut Journals,
    distrusts_open_transactions: bool,
) -> Result<bool, CheckError> {
    let (Checker { io, layout, .. }, id) = (checker, spec.id);
    checker.begin(id)?;
    let entries = io.list(&layout.log(id))?;
    let files = files_of(&entries);
    let mut manifest = match check_manifest(checker, spec, &entries, &files)? {
        Ok(manifest) => manifest,
        Err(damage) => {
            let path = layout.file(id.file(LogFile::Manifest));
            return checker.report_lost_copies(&path, damage, Some(&spec.topic)).map(|()| false);
        }
    };
    let (suspect, runs) = (journals.suspect(id), journals.runs(checker, id)?);
    let is_rebuildable =
        needs_no_checkpoint(&files) || runs.first().is_some_and(|it| it.start == LogPosition(0));
    let found = check_checkpoints(checker, spec, &files, is_rebuildable)?;
    let has_checkpoint = found.is_some();
    let saved = found.unwrap_or_else(|| blank_checkpoint(spec));
    let is_gone = !has_checkpoint && !is_rebuildable;
    let outdated = find_outdated(spec, epoch, &files, &manifest, &saved);
    if !is_repairable(checker, spec, outdated, is_gone)? {
        return Ok(false);
    }
    let lost_end = if is_gone {
        Some((layout.log(id), "its segments and checkpoints are missing"))
    } else {
        suspect.map(|it| (layout.journal(it), "it may have held this log's last commits"))
    };
    let stored = &StoredLog {
        spec,
        source: Source::new(io, layout, id, &files).previewed(runs, checker),
        journaled: runs.iter().map(|run| run.end()).max().unwrap_or_default(),
        distrusts_open_transactions: distrusts_open_transactions || lost_end.is_some(),
        files,
        saved,
    };

    let (as_found, mut losses) = (manifest.clone(), Vec::new());
    let has_indexes = check_derived(checker, stored, &manifest, has_checkpoint)?;
    check_packs(checker, spec, &mut manifest, &mut losses)?;
    let mut walk = segments::walk(checker, stored, &manifest)?;
    if fall_back_on_bucket(checker, stored, &walk, &mut manifest)? {
        walk = segments::walk(checker, stored, &manifest)?;
    }
    let rewritten = report_segments(checker, stored, &walk, &manifest, lost_end, &mut losses);
    if Kind::split(&spec.topic).is_some() {
        let has_records = walk.has_records || manifest != Manifest::default();
        check_live_set(checker, spec, &entries, has_records, &losses)?;
    }
    if checker.repairs {
        if manifest != as_found {
            manifest.sequence += 1;
            checker.replace_mirrored(&layout.log(id), MANIFEST_FILES, &manifest.encode(id))?;
        }
        let skips = losses.iter().any(|loss| loss.last.is_none());
        let has_moved = manifest.first_segment != as_found.first_segment;
        let rebuilds = !has_indexes || has_moved || !rewritten.is_empty();
        if skips || rebuilds {
            draft_repair(checker, stored, &walk, &rewritten, skips, rebuilds)?;
            rewritten.into_iter().for_each(|segment| journals.note_rewritten(id, segment));
        }
    }
    Ok(!losses.is_empty())
}

/// Reports a log that a repair has to leave alone.
fn is_repairable(
    checker: &Checker,
    spec: &LogSpec,
    outdated: Option<Outdated>,
    is_gone: bool,
) -> Result<bool, CheckError> {
    let directory = checker.layout.log(spec.id);
    // If it went on empty, it would delete what it has in a bucket. The broker's own topics have nothing there.
    let (problem, remedy) = if is_gone && !is_internal(&spec.topic) {
        if checker.repairs {
            // The broker does not start while a journal's records have nowhere to go.
            checker.io.path(&directory, PathOp::MakeDirectory)?;
            checker.io.path(&checker.layout.logs(), PathOp::SyncDirectory)?;
        }
        (
            "its segments and checkpoints are missing",
            "restore the whole data directory from a backup, or delete the topic once a repair has let the broker start",
        )
    } else {
        match outdated {
            None | Some(Outdated::Checkpoint) => return Ok(true),
            Some(Outdated::Metadata) => {
                ("the metadata is older than it", "restore the metadata that goes with it")
            }
            Some(Outdated::Manifest) => (
                "its manifest is missing, or older than its other files",
                "restore the whole data directory from a backup, or delete the topic",
            ),
        }
    };
    checker.report(Finding::new(Grade::BeyondRepair, &directory, problem, remedy).of(&spec.topic));
    Ok(false)
}

/// Returns false if the indexes need a rebuild that no checkpoint asks for yet.
pub fn check_derived(
    checker: &Checker,
    stored: &StoredLog,
    manifest: &Manifest,
    has_checkpoint: bool,
) -> Result<bool, CheckError> {
    derived::check_footers(checker, stored, manifest)?;
    derived::check_keys(checker, stored)?;
    if !stored.saved.rebuild_indexes && stored.saved.end.segment() >= manifest.first_segment {
        return Ok(derived::check_indexes(checker, stored, manifest)?);
    }
    if has_checkpoint {
        let (directory, remedy) =
            (checker.layout.log(stored.spec.id), "the next start rebuilds them");
        let note = Finding::new(Grade::Note, &directory, "its indexes are not in use", remedy);
        checker.report(note.of(&stored.spec.topic));
    }
    Ok(has_checkpoint)
}

fn check_packs(
    checker: &Checker,
    spec: &LogSpec,
    manifest: &mut Manifest,
    losses: &mut Vec<Loss>,
) -> Result<(), CheckError> {
    for (&partition, kept) in spec.partitions.iter().zip(&mut manifest.partitions) {
        let mut start = kept.start;
        for section in &mut kept.packs {
            let end = section.end();
            if let Section::Pack(pack @ Pack { remote: None, .. }) = section {
                *pack = Packed { spec, partition, pack: *pack, start }.check(checker, losses)?;
            }
            start = start.max(end);
        }
        kept.packs.retain(|it| it.bounds().end.batches > 0);
    }
    Ok(())
}

/// Drafts the `rewritten` segments, and a checkpoint that has the next start do the rest: it `skips`
/// the offsets that may have been seen, and `rebuilds` the indexes.
fn draft_repair(
    checker: &Checker,
    stored: &StoredLog,
    walk: &Walk,
    rewritten: &BTreeSet<u32>,
    skips: bool,
    rebuilds: bool,
) -> Result<(), CheckError> {
    let (id, saved) = (stored.spec.id, &stored.saved);
    let mut checkpoint = Checkpoint {
        sequence: saved.sequence + 1,
        exposes_unsynced: saved.exposes_unsynced || skips,
        rebuild_indexes: saved.rebuild_indexes || rebuilds,
        ..saved.clone()
    };
    for &number in rewritten {
        let end = rewrite::segment(checker, stored, walk, number)?;
        if number == saved.end.segment() {
            (checkpoint.end, checkpoint.epoch) =
                (LogPosition::start_of(number), Default::default());
        }
        if number >= saved.durable.segment() {
            checkpoint.durable = end;
        }
    }
    // The frames of a torn tail vouch for positions that are no more.
    let is_torn =
        |file: &&LogFile| matches!(file, LogFile::Segment(it) if *it > walk.end.segment());
    let older = saved.file();
    for &file in stored.files.keys().filter(is_torn).chain([&older]) {
        checker.set_aside(&checker.layout.file(id.file(file)))?;
    }
    Ok(checker.replace(&checker.layout.file(id.file(checkpoint.file())), &checkpoint.encode(id))?)
}
