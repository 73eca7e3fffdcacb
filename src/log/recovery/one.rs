//! Recovers one log, whose journal records are in its segments already.

use super::redo::Redo;
use super::scan::{Files, Scan};
use super::{Finding, Recovery, RecoveryError};
use crate::base::ids::LogFile;
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::format::checkpoint::Checkpoint;
use crate::format::envelope::FormatError;
use crate::format::layout;
use crate::format::manifest::Manifest;
use crate::log::{LogSpec, OpenLog};

/// What the end of a log's valid frames is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing follows it.
    Clean,
    /// What follows was never known to be durable, so it was never acknowledged as such.
    TornTail,
    /// Something that was durable is gone or wrong.
    Damage,
}

/// Returns the log, and a checkpoint to save once all that has been written is synced.
pub fn recover(
    recovery: &mut Recovery,
    spec: LogSpec,
    journaled: LogPosition,
) -> Result<(OpenLog, Option<Checkpoint>), RecoveryError> {
    let entries = recovery.io.list(&recovery.layout.log(spec.id))?;
    let files: Files = entries
        .iter()
        .filter_map(|entry| Some((layout::parse_log_file(&entry.name)?, entry.bytes)))
        .collect();
    // A kill may have come between the making of a file and the sync of its name.
    for (&file, _) in files.iter().filter(|&(_, &bytes)| bytes == 0) {
        recovery.needs_sync(&recovery.layout.file(spec.id.file(file)));
    }
    let (manifest, saved) =
        (load_manifest(recovery, &spec, &files)?, load_checkpoint(recovery, &spec, &files)?);
    let culprit = match manifest {
        Some(_) => recovery.layout.log(spec.id),
        None => recovery.layout.file(spec.id.file(LogFile::Manifest)),
    };
    let (Some(manifest), Some(mut saved)) = (manifest, saved) else {
        recovery.findings.push(Finding::Damaged {
            topic: spec.topic.clone(),
            path: culprit,
            at: 0,
        });
        return Ok((OpenLog::unusable(spec), None));
    };
    let first = LogPosition::start_of(manifest.first_segment);
    let mut redo = Redo::from_checkpoint(recovery, spec, files, manifest, &mut saved)?;
    let start = if saved.rebuild_indexes { first } else { saved.end };
    let mut scan = Scan::new(redo.spec.id, start);
    redo.replay(recovery, &mut scan, &saved)?;

    let (id, end) = (redo.spec.id, scan.position);
    let durable =
        saved.durable.max(journaled).max(scan.durable_by_later_frames(recovery, &redo.files)?);
    drop(scan);
    if end > saved.end {
        // After `kill -9`, what was found may be only in the device's cache.
        (saved.end.segment()..=end.segment())
            .for_each(|number| recovery.needs_sync(&recovery.layout.file(id.segment(number))));
    }
    let verdict = match (end < durable, redo.segments_past(end).next().is_some()) {
        (true, _) => Verdict::Damage,
        (false, true) => Verdict::TornTail,
        (false, false) => Verdict::Clean,
    };
    // A footer is fetched again.
    let packs = redo.manifest.packs().filter(|pack| pack.remote.is_none()).map(|pack| pack.file());
    let needed = packs.chain((first.segment()..end.segment()).map(LogFile::Segment));
    for file in needed.filter(|file| !redo.files.contains_key(file)) {
        let (topic, path) = (redo.spec.topic.clone(), recovery.layout.file(id.file(file)));
        recovery.findings.push(Finding::MissingSegment { topic, path });
    }
    if verdict == Verdict::Damage {
        let (topic, path) =
            (redo.spec.topic.clone(), recovery.layout.file(id.segment(end.segment())));
        recovery.findings.push(Finding::Damaged { topic, path, at: end.in_file() });
        // The journals are about to go, so the checkpoint has to remember what they showed.
        let remembered = (durable > saved.durable).then(|| Checkpoint {
            sequence: saved.sequence + 1,
            durable,
            ..saved.clone()
        });
        let readable = (end.max(saved.end) + (BLOCK_BYTES - 1)).block_start();
        let checkpoint = redo.checkpoint(recovery, &saved, readable)?;
        return Ok((redo.into_log(checkpoint, true), remembered));
    }
    if verdict == Verdict::TornTail {
        redo.cut(recovery, end)?;
    }
    let end = redo.close_tail(recovery, end, &saved)?;
    let mut checkpoint = redo.checkpoint(recovery, &saved, end)?;
    let has_news = verdict != Verdict::Clean
        || end != saved.end
        || saved.rebuild_indexes
        || checkpoint.exposes_unsynced != saved.exposes_unsynced;
    checkpoint.sequence += u64::from(has_news);
    let to_save = has_news.then(|| checkpoint.clone());
    Ok((redo.into_log(checkpoint, false), to_save))
}

/// `None` if it is damaged, or if it is missing although packs have replaced the first segment.
fn load_manifest(
    recovery: &mut Recovery,
    spec: &LogSpec,
    files: &Files,
) -> Result<Option<Manifest>, RecoveryError> {
    let Some(&bytes) = files.get(&LogFile::Manifest) else {
        let has_packs =
            files.keys().any(|file| matches!(file, LogFile::Pack(_) | LogFile::Footer(_)));
        return Ok((!has_packs || files.contains_key(&LogFile::Segment(0))).then(Manifest::default));
    };
    let path = recovery.layout.file(spec.id.file(LogFile::Manifest));
    match Manifest::decode(spec.id, &recovery.io.open(&path)?.read(0, bytes as usize)?) {
        Err(cause @ FormatError::Newer(_)) => Err(RecoveryError::unreadable(&path, 0, cause)),
        manifest => {
            // A kill may have come between its rename and the sync of its name.
            recovery.needs_sync(&path);
            Ok(manifest.ok().filter(|manifest| manifest.partitions.len() <= spec.partitions.len()))
        }
    }
}

/// The newer of the log's checkpoints. Without one the segments suffice; `None` if they are gone too.
fn load_checkpoint(
    recovery: &Recovery,
    spec: &LogSpec,
    files: &Files,
) -> Result<Option<Checkpoint>, RecoveryError> {
    let mut found = Vec::new();
    for (&file, &bytes) in
        files.iter().filter(|(file, _)| matches!(file, LogFile::Checkpoint { .. }))
    {
        let path = recovery.layout.file(spec.id.file(file));
        match Checkpoint::decode(spec.id, &recovery.io.open(&path)?.read(0, bytes as usize)?) {
            Err(cause @ FormatError::Newer(_)) => {
                return Err(RecoveryError::unreadable(&path, 0, cause));
            }
            checkpoint => {
                found.extend(checkpoint.ok().filter(|checkpoint| checkpoint.file() == file))
            }
        }
    }
    let has_segments = files.keys().any(|file| matches!(file, LogFile::Segment(_)));
    let from_nothing = || Checkpoint {
        rebuild_indexes: true,
        exposes_unsynced: spec.flush_within.is_some(),
        ..Default::default()
    };
    Ok(found
        .into_iter()
        .max_by_key(|checkpoint| checkpoint.sequence)
        .or_else(|| has_segments.then(from_nothing)))
}
