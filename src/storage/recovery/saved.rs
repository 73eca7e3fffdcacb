//! Reads what a directory has saved beside its records. It changes nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use crate::base::ids::{Epoch, FileId, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::base::units::MIB;
use crate::format::bucket::Progress;
use crate::format::checkpoint::Checkpoint;
use crate::format::envelope::FormatError;
use crate::format::layout::{Layout, parse_log_file};
use crate::format::manifest::Manifest;
use crate::format::metadata::Damage;
use crate::format::mirrored::{MANIFEST_FILES, MISSING, Mirrored, MirroredValue, Names};
use crate::io::{Blocking, DirectoryEntry, DiskError};
use crate::partition::{Array, COLUMNS, Index};
use crate::storage::spec::LogSpec;

/// The files in a log's directory, and their sizes.
pub type Files = BTreeMap<LogFile, u64>;

pub fn files_of(entries: &[DirectoryEntry]) -> Files {
    entries.iter().filter_map(|entry| Some((parse_log_file(&entry.name)?, entry.bytes))).collect()
}

/// Whether a log's directory holds no more than its creation has put there.
pub fn is_unwritten(entries: &[DirectoryEntry]) -> bool {
    entries.iter().all(|it| matches!(parse_log_file(&it.name), Some(LogFile::Checkpoint { .. })))
}

/// A file's contents or what is wrong with them, unless the disk has failed.
type Read<T> = Result<Result<T, Damage>, DiskError>;

/// Decodes a file of `bytes`, if it is there.
fn read_whole<T, E: Into<Damage>>(
    io: &Blocking,
    path: &Path,
    bytes: Option<u64>,
    decode: impl Fn(&[u8]) -> Result<T, E>,
) -> Read<T> {
    let Some(bytes) = bytes else { return Ok(Err(MISSING)) };
    let file = io.open(path)?;
    let read = |bytes| file.read(0, bytes).map(|contents| decode(&contents).map_err(Into::into));
    // A segment may have taken its place.
    if bytes > MIB as u64
        && let Err(damage @ Damage { cause: FormatError::Magic, .. }) = read(BLOCK_BYTES)?
    {
        return Ok(Err(damage));
    }
    read(bytes as usize)
}

/// A failure to read may pass, so it counts as damage only if the other file is sound.
fn either<T>(reads: [Read<T>; 2]) -> Result<[Result<T, Damage>; 2], DiskError> {
    let has_sound = reads.iter().any(|read| matches!(read, Ok(Ok(_))));
    let [first, second] = reads.map(|read| match read {
        Err(error) if has_sound && error.verb == "read" => Ok(Err(FormatError::Unreadable.into())),
        read => read,
    });
    Ok([first?, second?])
}

/// `entries` are those of `directory`.
pub fn read_mirrored<T: MirroredValue, E: Into<Damage>>(
    io: &Blocking,
    directory: &Path,
    entries: &[DirectoryEntry],
    names: Names,
    decode: impl Fn(&[u8]) -> Result<T, E>,
) -> Result<Mirrored<T>, DiskError> {
    let reads = names.map(|name| {
        let bytes = entries.iter().find(|entry| entry.name == name).map(|entry| entry.bytes);
        read_whole(io, &directory.join(name), bytes, &decode)
    });
    judge_mirrored(reads)
}

/// Takes what has come of reading and decoding the original and the copy.
pub fn judge_mirrored<T: MirroredValue>(reads: [Read<T>; 2]) -> Result<Mirrored<T>, DiskError> {
    either(reads).map(Mirrored::new)
}

/// By slot.
pub fn read_checkpoints(
    io: &Blocking,
    layout: &Layout,
    log: LogId,
    files: &Files,
) -> Result<[Result<Checkpoint, Damage>; 2], DiskError> {
    either([0, 1].map(|slot| {
        let id = log.file(LogFile::Checkpoint { slot });
        let decode = |bytes: &[u8]| Checkpoint::decode_file(id, bytes);
        read_whole(io, &layout.file(id), files.get(&id.file).copied(), decode)
    }))
}

/// By a log's manifest and its last checkpoint. `None` if either is lost.
pub fn read_progress(
    io: &Blocking,
    layout: &Layout,
    spec: &LogSpec,
) -> Result<Option<Progress>, DiskError> {
    let directory = layout.log(spec.id);
    let entries = io.list(&directory)?;
    let (files, decode) = (files_of(&entries), |it: &[u8]| Manifest::decode(spec.id, it));
    let mirrored = read_mirrored(io, &directory, &entries, MANIFEST_FILES, decode)?;
    let checkpoints = read_checkpoints(io, layout, spec.id, &files)?.into_iter().flatten();
    let Some(saved) = checkpoints.max_by_key(|checkpoint| checkpoint.sequence) else {
        return Ok(None);
    };
    let ends = saved.partitions.iter().map(|partition| partition.totals.next_offset);
    Ok(choose_manifest(mirrored, &files).ok().map(|manifest| Progress::of(&manifest, ends)))
}

/// Whether a log can do without a valid checkpoint: it has segments, or has only the checkpoint's file
/// that it was made with, and so has never had a segment that a checkpoint knew.
pub fn needs_no_checkpoint(files: &Files) -> bool {
    let has_slot = [0, 1].map(|slot| files.contains_key(&LogFile::Checkpoint { slot }));
    has_slot == [true, false] || files.keys().any(|file| matches!(file, LogFile::Segment(_)))
}

/// What stands in for a log's lost checkpoints: it has the indexes rebuilt from the segments.
pub fn blank_checkpoint(spec: &LogSpec) -> Checkpoint {
    let exposes_unsynced = spec.flush_within.is_some();
    Checkpoint { rebuild_indexes: true, exposes_unsynced, ..Checkpoint::default() }
}

/// A log needs none until packs have replaced its first segment.
pub fn choose_manifest(mirrored: Mirrored<Manifest>, files: &Files) -> Result<Manifest, Damage> {
    let has_packs = files.keys().any(|file| {
        matches!(file, LogFile::Pack(_) | LogFile::Footer(_) | LogFile::FooterGroup(_))
    });
    match mirrored.best() {
        Err(MISSING) if !has_packs || files.contains_key(&LogFile::Segment(0)) => {
            Ok(Manifest::default())
        }
        best => best,
    }
}

/// A valid file that is older than the log. What it does not know would pass for dead, and be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outdated {
    Metadata,
    Manifest,
    /// A replica's newer checkpoint is lost, and so are the segments with the votes and entries since the older.
    Checkpoint,
}

/// `epoch` is the latest that the metadata knows to have begun.
pub fn find_outdated(
    spec: &LogSpec,
    epoch: Epoch,
    files: &Files,
    manifest: &Manifest,
    checkpoint: &Checkpoint,
) -> Option<Outdated> {
    if checkpoint.epoch > epoch
        || manifest.partitions.len() > spec.partitions.len()
        || checkpoint.partitions.iter().any(|it| spec.slot(it.number).is_none())
    {
        return Some(Outdated::Metadata);
    } else if checkpoint.consensus.as_ref().is_some_and(|it| it.replica.is_some())
        && checkpoint.applied_end().segment() < manifest.first_segment
    {
        return Some(Outdated::Checkpoint);
    }
    // A crash can leave a pack that no manifest has yet, but not without the files that it came from.
    let is_later = |file: &LogFile| matches!(*file, LogFile::Pack(it) if it >= manifest.next_pack);
    let is_superseded = files.keys().any(is_later)
        && missing_files(manifest, files, checkpoint.end).next().is_some();
    (is_superseded || manifest.sequence < checkpoint.manifest_sequence)
        .then_some(Outdated::Manifest)
}

/// The packs and the sealed segments that a log which ends at `end` lacks. A footer is fetched again.
pub fn missing_files(
    manifest: &Manifest,
    files: &Files,
    end: LogPosition,
) -> impl Iterator<Item = LogFile> {
    let packs = manifest.local_packs().map(|pack| pack.file());
    let needed = packs.chain((manifest.first_segment..end.segment()).map(LogFile::Segment));
    needed.filter(|file| !files.contains_key(file))
}

/// The bytes of the index files that a checkpoint relies on.
pub fn index_files(
    log: LogId,
    manifest: &Manifest,
    checkpoint: &Checkpoint,
) -> Vec<(FileId, Range<u64>)> {
    let mut all = Vec::new();
    for (slot, saved) in checkpoint.partitions.iter().enumerate() {
        let index = Index::restore(log, saved);
        for column in COLUMNS {
            let array = index.array(column);
            let blocks = index.first_block(column, manifest.partition(slot))..array.blocks();
            all.extend(array.files(blocks).map(|(file, blocks)| (file, Array::bytes_of(&blocks))));
        }
    }
    all
}
