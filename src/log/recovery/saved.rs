//! Reads what a directory has saved beside its records. It changes nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use crate::base::ids::{FileId, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::MIB;
use crate::format::checkpoint::Checkpoint;
use crate::format::envelope::FormatError;
use crate::format::layout::{Layout, parse_log_file};
use crate::format::manifest::Manifest;
use crate::format::metadata::Damage;
use crate::format::twins::{MISSING, Names, Twins};
use crate::io::{Blocking, DirectoryEntry, DiskError};
use crate::log::LogSpec;
use crate::log::array::Array;
use crate::log::index::{COLUMNS, Index};

/// The files in a log's directory, and their sizes.
pub type Files = BTreeMap<LogFile, u64>;

pub fn files_of(entries: &[DirectoryEntry]) -> Files {
    entries.iter().filter_map(|entry| Some((parse_log_file(&entry.name)?, entry.bytes))).collect()
}

/// Decodes a file of `bytes`, if it is there.
fn read_whole<T, E: Into<Damage>>(
    io: &Blocking,
    path: &Path,
    bytes: Option<u64>,
    decode: impl Fn(&[u8]) -> Result<T, E>,
) -> Result<Result<T, Damage>, DiskError> {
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
fn either<T>(
    reads: [Result<Result<T, Damage>, DiskError>; 2],
) -> Result<[Result<T, Damage>; 2], DiskError> {
    let has_sound = reads.iter().any(|read| matches!(read, Ok(Ok(_))));
    let [first, second] = reads.map(|read| match read {
        Err(error) if has_sound && error.verb == "read" => Ok(Err(FormatError::Unreadable.into())),
        read => read,
    });
    Ok([first?, second?])
}

/// `entries` are those of `directory`.
pub fn read_twins<T, E: Into<Damage>>(
    io: &Blocking,
    directory: &Path,
    entries: &[DirectoryEntry],
    names: Names,
    decode: impl Fn(&[u8]) -> Result<T, E>,
) -> Result<Twins<T>, DiskError> {
    let reads = names.map(|name| {
        let bytes = entries.iter().find(|entry| entry.name == name).map(|entry| entry.bytes);
        read_whole(io, &directory.join(name), bytes, &decode)
    });
    either(reads).map(Twins)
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

/// Whether a log can do without a valid checkpoint: it has segments, or has only the checkpoint's file
/// that it was made with, and so has never had a segment that a checkpoint knew.
pub fn needs_no_checkpoint(files: &Files) -> bool {
    let has_slot = [0, 1].map(|slot| files.contains_key(&LogFile::Checkpoint { slot }));
    has_slot == [true, false] || files.keys().any(|file| matches!(file, LogFile::Segment(_)))
}

/// A log needs none until packs have replaced its first segment.
pub fn choose_manifest(twins: Twins<Manifest>, files: &Files) -> Result<Manifest, Damage> {
    let has_packs = files.keys().any(|file| matches!(file, LogFile::Pack(_) | LogFile::Footer(_)));
    match twins.best() {
        Err(MISSING) if !has_packs || files.contains_key(&LogFile::Segment(0)) => {
            Ok(Manifest::default())
        }
        best => best,
    }
}

/// Whether the metadata knows all the partitions that the log has saved. If it is older than the log,
/// their records would pass for dead.
pub fn fits(spec: &LogSpec, manifest: &Manifest, checkpoint: &Checkpoint) -> bool {
    manifest.partitions.len() <= spec.partitions.len()
        && checkpoint.partitions.iter().all(|it| spec.partitions.binary_search(&it.number).is_ok())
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
