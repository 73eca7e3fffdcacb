//! Checks one log from its manifest to its key index, and drafts what a repair changes in it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::inspector::{Inspector, refuse_newer};
use super::journals::Journals;
use super::packs::Packed;
use super::segments::{self, Hole, Walk};
use super::{CheckError, Finding, Grade, Loss, derived, rewrite};
use crate::base::ids::{Epoch, LogFile};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::{LogPosition, Offset};
use crate::format::checkpoint::{Checkpoint, Totals};
use crate::format::envelope::FormatError;
use crate::format::manifest::Manifest;
use crate::format::store::{Kind, Roster};
use crate::format::twins::{MANIFEST_TWINS, MISSING, ROSTER_TWINS};
use crate::io::{DirectoryEntry, PathOp};
use crate::log::recovery::{
    Files, Outdated, Source, choose_manifest, files_of, find_outdated, needs_no_checkpoint,
    read_checkpoints, read_twins,
};
use crate::log::{LogSpec, UNSYNCED_OFFSETS};

/// A log as it is found.
pub struct Subject<'a, 'io> {
    pub spec: &'a LogSpec,
    pub files: Files,
    pub source: Source<'a, 'io>,
    /// The newer checkpoint. Without any, one that has the indexes rebuilt.
    pub saved: Checkpoint,
    /// How far a journal shows it to have been durable.
    pub journaled: LogPosition,
    /// Nothing says how the transactions that are open at its end have ended.
    pub doubts_open: bool,
}

/// Returns whether it has lost records, or may have.
pub fn check(
    inspector: &Inspector,
    spec: &LogSpec,
    epoch: Epoch,
    journals: &mut Journals,
    doubts_open: bool,
) -> Result<bool, CheckError> {
    let (Inspector { io, layout, .. }, id) = (inspector, spec.id);
    inspector.begin(id)?;
    let entries = io.list(&layout.log(id))?;
    let files = files_of(&entries);
    let Some(mut manifest) = check_manifest(inspector, spec, &entries, &files)? else {
        return Ok(false);
    };
    let (suspect, runs) = (journals.suspect(id), journals.runs(inspector, id)?);
    let is_rebuildable =
        needs_no_checkpoint(&files) || runs.first().is_some_and(|it| it.start == LogPosition(0));
    let found = check_checkpoints(inspector, spec, &files, is_rebuildable)?;
    let (has_checkpoint, exposes_unsynced) = (found.is_some(), spec.flush_within.is_some());
    let saved = found.unwrap_or(Checkpoint {
        rebuild_indexes: true,
        exposes_unsynced,
        ..Checkpoint::default()
    });
    let is_gone = !has_checkpoint && !is_rebuildable;
    let outdated = find_outdated(spec, epoch, &files, &manifest, &saved);
    if !is_mendable(inspector, spec, outdated, is_gone)? {
        return Ok(false);
    }
    let lost_end = match suspect {
        _ if is_gone => Some((layout.log(id), "its segments and checkpoints are missing")),
        _ => suspect.map(|it| (layout.journal(it), "it may have held this log's last commits")),
    };
    let subject = &Subject {
        spec,
        source: Source::new(io, layout, id, &files).previewed(runs, inspector),
        journaled: runs.iter().map(|run| run.end()).max().unwrap_or_default(),
        doubts_open: doubts_open || lost_end.is_some(),
        files,
        saved,
    };

    let (as_found, mut losses) = (manifest.clone(), Vec::new());
    let has_indexes = check_derived(inspector, subject, &manifest, has_checkpoint)?;
    check_packs(inspector, spec, &mut manifest, &mut losses)?;
    let mut walk = segments::walk(inspector, subject, &manifest)?;
    if fall_back_on_bucket(inspector, subject, &walk, &mut manifest)? {
        walk = segments::walk(inspector, subject, &manifest)?;
    }
    let rewritten = report_segments(inspector, subject, &walk, &manifest, lost_end, &mut losses);
    if Kind::split(&spec.topic).is_some() {
        let has_records = walk.has_records || manifest != Manifest::default();
        check_roster(inspector, spec, &entries, has_records, &losses)?;
    }
    if inspector.repairs {
        if manifest != as_found {
            manifest.sequence += 1;
            let bytes = manifest.encode(id);
            MANIFEST_TWINS
                .iter()
                .try_for_each(|it| inspector.replace(&layout.log(id).join(it), &bytes))?;
        }
        let skips = losses.iter().any(|loss| loss.last.is_none());
        let has_moved = manifest.first_segment != as_found.first_segment;
        let rebuilds = !has_indexes || has_moved || !rewritten.is_empty();
        if skips || rebuilds {
            mend(inspector, subject, &walk, &rewritten, skips, rebuilds)?;
            rewritten.into_iter().for_each(|segment| journals.note_rewritten(id, segment));
        }
    }
    Ok(!losses.is_empty())
}

/// `None` if it is beyond repair.
fn check_manifest(
    inspector: &Inspector,
    spec: &LogSpec,
    entries: &[DirectoryEntry],
    files: &Files,
) -> Result<Option<Manifest>, CheckError> {
    let (directory, topic) = (inspector.layout.log(spec.id), Some(&spec.topic));
    let twins = read_twins(inspector.io, &directory, entries, MANIFEST_TWINS, |it| {
        Manifest::decode(spec.id, it)
    })?;
    inspector.check_twins(&directory, MANIFEST_TWINS, &twins, topic)?;
    let path = directory.join(MANIFEST_TWINS[0]);
    let lost = |damage| inspector.report_lost_twins(&path, damage, topic).map(|()| None);
    choose_manifest(twins, files).map(Some).or_else(lost)
}

/// Returns the newer. A crash can tear one, but never both.
fn check_checkpoints(
    inspector: &Inspector,
    spec: &LogSpec,
    files: &Files,
    is_rebuildable: bool,
) -> Result<Option<Checkpoint>, CheckError> {
    let both = read_checkpoints(inspector.io, inspector.layout, spec.id, files)?;
    let (grade, remedy) = match both.iter().any(Result::is_ok) {
        true => (Grade::Note, "the log's other checkpoint is used"),
        false => (Grade::Rebuildable, "it is made again from the records"),
    };
    for (slot, read) in (0..).zip(&both) {
        let (file, Err(damage)) = (LogFile::Checkpoint { slot }, read) else { continue };
        let path = inspector.layout.file(spec.id.file(file));
        refuse_newer(&path, damage.cause)?;
        // A log is made with the first alone.
        let counts = *damage != MISSING || (slot == 0 && grade != Grade::Note);
        if counts && (is_rebuildable || grade == Grade::Note) {
            let bytes = 0..files.get(&file).copied().unwrap_or(0);
            inspector
                .report(Finding::new(grade, &path, damage.cause, remedy).at(bytes).of(&spec.topic));
        }
    }
    Ok(both.into_iter().flatten().max_by_key(|checkpoint| checkpoint.sequence))
}

/// Reports a log that a repair has to leave alone.
fn is_mendable(
    inspector: &Inspector,
    spec: &LogSpec,
    outdated: Option<Outdated>,
    is_gone: bool,
) -> Result<bool, CheckError> {
    let directory = inspector.layout.log(spec.id);
    // If it went on empty, it would delete what it has in a bucket. The broker's own topics have nothing there.
    let (problem, remedy) = if is_gone && !spec.topic.starts_with('#') {
        if inspector.repairs {
            // The broker does not start while a journal's records have nowhere to go.
            inspector.io.path(&directory, PathOp::MakeDirectory)?;
            inspector.io.path(&inspector.layout.logs(), PathOp::SyncDirectory)?;
        }
        (
            "its segments and checkpoints are missing",
            "restore the directory from a backup, or delete the topic once a repair has let the broker start",
        )
    } else {
        match outdated {
            None => return Ok(true),
            Some(Outdated::Metadata) => {
                ("the metadata is older than it", "restore the metadata that goes with it")
            }
            Some(Outdated::Manifest) => (
                "its manifest is missing, or older than its other files",
                "restore the directory from a backup, or delete the topic",
            ),
        }
    };
    inspector
        .report(Finding::new(Grade::BeyondRepair, &directory, problem, remedy).of(&spec.topic));
    Ok(false)
}

/// Returns false if the indexes need a rebuild that no checkpoint asks for yet.
fn check_derived(
    inspector: &Inspector,
    subject: &Subject,
    manifest: &Manifest,
    has_checkpoint: bool,
) -> Result<bool, CheckError> {
    derived::check_footers(inspector, subject, manifest)?;
    derived::check_keys(inspector, subject)?;
    if !subject.saved.rebuild_indexes && subject.saved.end.segment() >= manifest.first_segment {
        return Ok(derived::check_indexes(inspector, subject, manifest)?);
    }
    if has_checkpoint {
        let (directory, remedy) =
            (inspector.layout.log(subject.spec.id), "the next start rebuilds them");
        let note = Finding::new(Grade::Note, &directory, "its indexes are not in use", remedy);
        inspector.report(note.of(&subject.spec.topic));
    }
    Ok(has_checkpoint)
}

fn check_packs(
    inspector: &Inspector,
    spec: &LogSpec,
    manifest: &mut Manifest,
    losses: &mut Vec<Loss>,
) -> Result<(), CheckError> {
    for (&partition, kept) in spec.partitions.iter().zip(&mut manifest.partitions) {
        let mut start = kept.start;
        for pack in &mut kept.packs {
            let packed = Packed { spec, partition, pack: *pack, start };
            start = start.max(pack.totals.next_offset);
            if pack.remote.is_none() {
                *pack = packed.check(inspector, losses)?;
            }
        }
        kept.packs.retain(|pack| pack.totals.batches > 0);
    }
    Ok(())
}

/// If the bucket has every segment that has a hole, takes the uploaded ones out of `manifest`, as
/// would happen in time anyway. Returns whether it has.
fn fall_back_on_bucket(
    inspector: &Inspector,
    subject: &Subject,
    walk: &Walk,
    manifest: &mut Manifest,
) -> Result<bool, CheckError> {
    if walk.holes.last().is_none_or(|last| last.span.start.segment() >= manifest.next_upload())
        || subject.saved.end.segment() < manifest.next_upload()
    {
        return Ok(false);
    }
    for hole in &walk.holes {
        let finding = describe(inspector, subject, hole, Vec::new());
        inspector.set_aside(&finding.file)?;
        inspector
            .report(Finding { remedy: "a repair has its copy in the bucket served", ..finding });
    }
    manifest.first_segment = manifest.next_upload();
    manifest.uploads.clear();
    for (slot, outcome) in walk.partitions.iter().enumerate() {
        let kept = manifest.partition_mut(slot);
        kept.packs.append(&mut kept.copies);
        if outcome.uploaded_end > kept.base.next_offset {
            // An index needs a batch to go on from, and asks nothing else of those before its base.
            kept.base = Totals {
                next_offset: outcome.uploaded_end,
                batches: kept.base.batches + 1,
                ..kept.base
            };
        }
    }
    Ok(true)
}

fn describe(inspector: &Inspector, subject: &Subject, hole: &Hole, losses: Vec<Loss>) -> Finding {
    let (start, end) = (hole.span.start, hole.span.end);
    let path = inspector.layout.file(subject.spec.id.segment(start.segment()));
    let size = subject.source.size(start.segment());
    let problem = match size {
        None => FormatError::Missing.to_string(),
        Some(size) if size <= start.in_file() => format!("it is cut short at byte {size}"),
        Some(_) if inspector.has_failed_to_read(&path) => FormatError::Unreadable.to_string(),
        Some(_) => "its records are damaged or cut short".into(),
    };
    let end = if end.segment() == start.segment() { end.in_file() } else { size.unwrap_or(0) };
    Finding::in_records(&path, problem, losses).at(start.in_file()..end).of(&subject.spec.topic)
}

/// Adds to `all`, and returns the segments that a repair writes anew. `lost_end` is a file whose damage
/// may have cost batches after the last that was found.
fn report_segments(
    inspector: &Inspector,
    subject: &Subject,
    walk: &Walk,
    manifest: &Manifest,
    lost_end: Option<(PathBuf, &str)>,
    all: &mut Vec<Loss>,
) -> BTreeSet<u32> {
    let (spec, mut rewritten) = (subject.spec, BTreeSet::new());
    let path = |number| inspector.layout.file(spec.id.segment(number));
    let partitions = || spec.partitions.iter().copied().zip(&walk.partitions).enumerate();
    let loss = |slot: usize, offsets| {
        Loss::of(spec.partitions[slot], offsets, manifest.partition(slot).start)
    };
    for (number, hole) in walk.holes.iter().enumerate() {
        let gaps = walk.gaps.iter().filter(|gap| gap.holes.contains(&number));
        let open = partitions().filter(|(_, (_, it))| it.open_hole == Some(number));
        let open = open.map(|(_, (partition, it))| Loss::onward(partition, it.next_offset));
        let losses =
            Vec::from_iter(gaps.filter_map(|gap| loss(gap.slot, &gap.offsets)).chain(open));
        all.extend_from_slice(&losses);
        rewritten.insert(hole.span.start.segment());
        inspector.report(describe(inspector, subject, hole, losses));
    }
    let last = walk.end.segment();
    if inspector.has_failed_to_read(&path(last)) && rewritten.insert(last) {
        inspector.report(
            Finding::in_records(&path(last), FormatError::Unreadable, Vec::new()).of(&spec.topic),
        );
    }
    if let Some((path, problem)) = lost_end {
        let losses = Vec::from_iter(
            partitions().map(|(_, (it, found))| Loss::onward(it, found.next_offset)),
        );
        all.extend_from_slice(&losses);
        inspector.report(Finding::in_records(&path, problem, losses).of(&spec.topic));
        // A start pads the last block in place, which is safe only while a journal has it too.
        rewritten.extend(
            (walk.end.within(BLOCK_BYTES) > 0 && subject.journaled < walk.end).then_some(last),
        );
    }
    for (slot, (_, outcome)) in partitions() {
        for stint in &outcome.forsaken {
            let loss = loss(slot, &stint.offsets)
                .map(|it| Loss { producer: Some(stint.producer.id), ..it });
            let problem = "the damage leaves it unknown whether a transaction was committed";
            let finding =
                Finding::in_records(&path(*stint.segments.start()), problem, Vec::from_iter(loss));
            inspector.report(finding.of(&spec.topic));
            rewritten.extend(stint.segments.clone());
        }
    }
    rewritten
}

/// A container's roster must not name the entries that are given up.
fn check_roster(
    inspector: &Inspector,
    spec: &LogSpec,
    entries: &[DirectoryEntry],
    has_records: bool,
    losses: &[Loss],
) -> Result<(), CheckError> {
    let (directory, topic) = (inspector.layout.log(spec.id), Some(&spec.topic));
    let twins = read_twins(inspector.io, &directory, entries, ROSTER_TWINS, |it| {
        Roster::decode(spec.id, it)
    })?;
    inspector.check_twins(&directory, ROSTER_TWINS, &twins, topic)?;
    let mut roster = match twins.best() {
        Ok(_) if losses.is_empty() => return Ok(()),
        Ok(roster) => roster,
        Err(MISSING) if !has_records => return Ok(()),
        Err(damage) => {
            return inspector.report_lost_twins(&directory.join(ROSTER_TWINS[0]), damage, topic);
        }
    };
    for &Loss { first, last, .. } in losses {
        let end = last.map_or(Offset(first) + UNSYNCED_OFFSETS.into(), |last| Offset(last) + 1);
        roster.lost.insert_range(first as u64..end.0 as u64);
        if last.is_none() {
            roster.live.remove_range(first as u64..);
            roster.end = roster.end.min(first as u64);
        }
    }
    let bytes = roster.encode(spec.id);
    Ok(ROSTER_TWINS.iter().try_for_each(|name| inspector.replace(&directory.join(name), &bytes))?)
}

/// Drafts the `rewritten` segments, and a checkpoint that has the next start do the rest: it `skips`
/// the offsets that may have been seen, and `rebuilds` the indexes.
fn mend(
    inspector: &Inspector,
    subject: &Subject,
    walk: &Walk,
    rewritten: &BTreeSet<u32>,
    skips: bool,
    rebuilds: bool,
) -> Result<(), CheckError> {
    let (id, saved) = (subject.spec.id, &subject.saved);
    let mut checkpoint = Checkpoint {
        sequence: saved.sequence + 1,
        exposes_unsynced: saved.exposes_unsynced || skips,
        rebuild_indexes: saved.rebuild_indexes || rebuilds,
        ..saved.clone()
    };
    for &number in rewritten {
        let end = rewrite::segment(inspector, subject, walk, number)?;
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
    for &file in subject.files.keys().filter(is_torn).chain([&older]) {
        inspector.set_aside(&inspector.layout.file(id.file(file)))?;
    }
    Ok(inspector
        .replace(&inspector.layout.file(id.file(checkpoint.file())), &checkpoint.encode(id))?)
}
