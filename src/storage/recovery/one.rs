//! Recovers one log, whose journal records are in its segments already.

use std::io;

use super::context::Recovery;
use super::error::{Finding, RecoveryError};
use super::redo::{Redo, last_block, write_padded};
use super::saved::{
    Files, Outdated, blank_checkpoint, choose_manifest, files_of, find_outdated, missing_files,
    needs_no_checkpoint, read_checkpoints, read_mirrored,
};
use super::scan::{Scan, Source};
use crate::base::ids::{Epoch, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::format::checkpoint::Checkpoint;
use crate::format::envelope::FormatError;
use crate::format::manifest::Manifest;
use crate::format::metadata::Damage;
use crate::format::mirrored::MANIFEST_FILES;
use crate::io::{DirectoryEntry, DiskError, Script};
use crate::storage::log::Health;
use crate::storage::open::OpenLog;
use crate::storage::spec::LogSpec;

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
    let files = files_of(&entries);
    // A kill may have come between the making of a file and the sync of its name.
    for (&file, _) in files.iter().filter(|&(_, &bytes)| bytes == 0) {
        recovery.needs_sync(&recovery.layout.file(spec.id.file(file)));
    }
    let Some((mut manifest, mut saved, is_alone)) = load(recovery, &spec, &entries, &files)? else {
        return Ok((OpenLog::unusable(spec), None));
    };
    // It waits for a copy. Any segments are what a journal has kept of a replica that was here before.
    if saved.consensus.as_ref().is_some_and(|it| it.replica.is_none()) {
        return Ok((OpenLog::empty(spec, saved), None));
    }
    if spec.replica.is_some() {
        manifest.commit_inherited_objects();
    }
    // After `kill -9` it may be only in the device's cache, and maintenance is about to rely on it.
    if is_alone && saved.consensus.is_some() {
        recovery.needs_sync(&recovery.layout.file(spec.id.file(saved.file())));
    }
    let first = LogPosition::start_of(manifest.first_segment);
    let mut redo = Redo::from_checkpoint(recovery, spec, files, manifest, &mut saved)?;
    let start = if saved.rebuild_indexes { first } else { saved.end };
    let mut scan =
        Scan::new(Source::new(recovery.io, recovery.layout, redo.spec.id, &redo.files), start);
    let is_sound = redo.replay(recovery, &mut scan, &saved)?;

    let (id, end) = (redo.spec.id, scan.position);
    let remains = scan.remains()?;
    let durable = saved.durable.max(journaled).max(remains.durable);
    drop(scan);
    if end > saved.end {
        // After `kill -9`, what was found may be only in the device's cache.
        (saved.end.segment()..=end.segment())
            .for_each(|number| recovery.needs_sync(&recovery.layout.file(id.segment(number))));
    }
    let verdict = match (end < durable || !is_sound, redo.segments_past(end).next().is_some()) {
        (true, _) => Verdict::Damage,
        (false, true) => Verdict::TornTail,
        (false, false) => Verdict::Clean,
    };
    let findings_before = recovery.findings.len();
    for file in missing_files(&redo.manifest, &redo.files, end) {
        let (topic, path) = (redo.spec.topic.clone(), recovery.layout.file(id.file(file)));
        recovery.findings.push(Finding::MissingSegment { topic, path });
    }
    let lacks_files = recovery.findings.len() > findings_before;
    if verdict == Verdict::Damage {
        // The journals are about to go, so the checkpoint has to remember what they showed.
        let remembered = (durable > saved.durable).then(|| Checkpoint {
            sequence: saved.sequence + 1,
            durable,
            ..saved.clone()
        });
        let readable = (end.max(saved.end) + (BLOCK_BYTES - 1)).block_start();
        let checkpoint = redo.checkpoint(recovery, &saved, readable)?;
        recovery.findings.push(Finding::Damaged {
            topic: redo.spec.topic.clone(),
            path: recovery.layout.file(id.segment(end.segment())),
            at: end.in_file(),
            ends: checkpoint
                .partitions
                .iter()
                .map(|it| (it.number, it.totals.next_offset))
                .collect(),
        });
        return Ok((redo.into_log(checkpoint, Health::Failed), remembered));
    }
    if verdict == Verdict::TornTail {
        for (number, bytes) in remains.data_bytes {
            tracing::warn!(
                "topic {}: cutting a torn tail of {bytes} bytes from {}, which was not known to be synced",
                redo.spec.topic,
                recovery.layout.file(id.segment(number)).display()
            );
        }
        redo.cut(recovery, end)?;
    }
    let end = redo.close_tail(recovery, end, &saved)?;
    let mut checkpoint = redo.checkpoint(recovery, &saved, end)?;
    let has_completions = verdict != Verdict::Clean
        || end != saved.end
        || saved.rebuild_indexes
        || (is_alone && saved.consensus.is_some())
        || checkpoint.consensus != saved.consensus
        || checkpoint.manifest_sequence != saved.manifest_sequence
        || checkpoint.exposes_unsynced != saved.exposes_unsynced;
    checkpoint.sequence += u64::from(has_completions);
    let to_save = has_completions.then(|| checkpoint.clone());
    Ok((OpenLog { is_damaged: lacks_files, ..redo.into_log(checkpoint, Health::Sound) }, to_save))
}

/// For a log that cannot be recovered now. The journals are about to go, and without them it would not
/// be safe to write their last block of it again. So if the log ends in that block, it is padded now.
pub fn close_journaled_block(
    recovery: &mut Recovery,
    log: LogId,
    journaled: LogPosition,
) -> Result<(), RecoveryError> {
    let block = journaled.block_start();
    if journaled == block {
        return Ok(());
    }
    let files = files_of(&recovery.io.list(&recovery.layout.log(log))?);
    let mut scan = Scan::new(Source::new(recovery.io, recovery.layout, log, &files), journaled);
    scan.resume(journaled)?;
    while scan.position.block_start() == block && scan.next_batch(|_, _| true)?.is_some() {}
    let end = scan.position;
    if end.block_start() == block && scan.durable_by_later_frames()? <= end {
        write_padded(
            recovery,
            log,
            block,
            last_block(recovery, log, end)?,
            LogPosition::default(),
        )?;
    }
    Ok(())
}

/// The log's manifest, its checkpoint, and whether that [is alone](Checkpoints::is_alone). `None` if it cannot be used, which becomes a finding.
fn load(
    recovery: &mut Recovery,
    spec: &LogSpec,
    entries: &[DirectoryEntry],
    files: &Files,
) -> Result<Option<(Manifest, Checkpoint, bool)>, RecoveryError> {
    let manifest = load_manifest(recovery, spec, entries, files)?;
    let Checkpoints { newer: saved, is_alone, has_read_error } =
        load_checkpoint(recovery, spec, files)?;
    let manifest_path = || recovery.layout.file(spec.id.file(LogFile::Manifest));
    let (path, cause) = match (manifest, saved) {
        (Err(cause), _) => (manifest_path(), cause),
        (_, None) => (recovery.layout.log(spec.id), FormatError::Missing),
        // The segments do not tell a replica what it has promised.
        (_, Some(Checkpoint { consensus: None, .. }))
            if spec.replica.is_some() && !recovery.is_founding =>
        {
            (recovery.layout.log(spec.id), FormatError::Missing)
        }
        (Ok(manifest), Some(saved)) => {
            let before = Epoch(recovery.epoch.0 - 1);
            match find_outdated(spec, before, files, &manifest, &saved) {
                None => return Ok(Some((manifest, saved, is_alone))),
                Some(Outdated::Metadata) => (recovery.layout.metadata(), FormatError::Stale),
                Some(Outdated::Manifest) => (manifest_path(), FormatError::Stale),
                // A failure to read may pass, and then the replica has forgotten nothing.
                Some(Outdated::Checkpoint) if has_read_error => {
                    let cause = io::Error::other("its newer checkpoint cannot be read");
                    return Err(DiskError::new("read", recovery.layout.log(spec.id), cause).into());
                }
                Some(Outdated::Checkpoint) => (recovery.layout.log(spec.id), FormatError::Stale),
            }
        }
    };
    let (topic, partitions) = (spec.topic.clone(), spec.partitions.to_vec());
    recovery.findings.push(Finding::Unusable { topic, partitions, path, cause });
    Ok(None)
}

/// Its files agree when it returns, unless both are damaged or missing.
fn load_manifest(
    recovery: &mut Recovery,
    spec: &LogSpec,
    entries: &[DirectoryEntry],
    files: &Files,
) -> Result<Result<Manifest, FormatError>, RecoveryError> {
    let (directory, decode) =
        (recovery.layout.log(spec.id), |it: &[u8]| Manifest::decode(spec.id, it));
    let mirrored = read_mirrored(recovery.io, &directory, entries, MANIFEST_FILES, decode)?;
    let (agree, restored) =
        (mirrored.agree(), Finding::restored(&directory, MANIFEST_FILES, &mirrored));
    let path = recovery.layout.file(spec.id.file(LogFile::Manifest));
    let manifest = match choose_manifest(mirrored, files) {
        Ok(manifest) => manifest,
        Err(Damage { at, cause: cause @ FormatError::Newer(_) }) => {
            return Err(RecoveryError::unreadable(&path, at, cause));
        }
        Err(damage) => return Ok(Err(damage.cause)),
    };
    if !agree {
        let mut script = Script::default();
        script.replace_each(&directory, &MANIFEST_FILES, &manifest.encode(spec.id));
        recovery.io.run(script)?;
        recovery.findings.extend(restored);
    } else if files.contains_key(&LogFile::Manifest) {
        // A kill may have come between a rename and the sync of its name.
        recovery.needs_sync(&path);
    }
    Ok(Ok(manifest))
}

struct Checkpoints {
    /// Without one the segments suffice; `None` if they are gone too.
    newer: Option<Checkpoint>,
    /// The other does not spare a recovery all the segments that this one does.
    is_alone: bool,
    /// The disk has failed to read the other.
    has_read_error: bool,
}

fn load_checkpoint(
    recovery: &Recovery,
    spec: &LogSpec,
    files: &Files,
) -> Result<Checkpoints, RecoveryError> {
    let (mut found, mut has_read_error) = (Vec::new(), false);
    for (slot, read) in (0..).zip(read_checkpoints(recovery.io, recovery.layout, spec.id, files)?) {
        if let Err(Damage { at, cause: cause @ FormatError::Newer(_) }) = read {
            let path = recovery.layout.file(spec.id.file(LogFile::Checkpoint { slot }));
            return Err(RecoveryError::unreadable(&path, at, cause));
        }
        has_read_error |= matches!(read, Err(Damage { cause: FormatError::Unreadable, .. }));
        found.extend(read);
    }
    // The one that is lost may have been the newer, and may have taken back a clean stop.
    if let [only] = &mut found[..] {
        only.exposes_unsynced |= spec.flush_within.is_some();
    }
    found.sort_by_key(|checkpoint| checkpoint.sequence);
    let newer = found.pop();
    let segment = |it: Option<&Checkpoint>| it.map_or(0, |it| it.applied_end().segment());
    let is_alone = segment(newer.as_ref()) > segment(found.first());
    let newer = newer.or_else(|| needs_no_checkpoint(files).then(|| blank_checkpoint(spec)));
    Ok(Checkpoints { newer, is_alone, has_read_error })
}
