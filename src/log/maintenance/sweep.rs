//! A sweep: it removes the files that a log's manifest has no use for.

use rustc_hash::FxHashSet;

use super::files::Files;
use super::job::{Failure, Snapshot};
use crate::base::ids::LogFile;
use crate::base::units::MIB;
use crate::format::index::BLOCKS_PER_CHUNK;
use crate::format::layout::parse_log_file;
use crate::format::manifest::Manifest;
use crate::format::pack::Pack;
use crate::io::FileOp;
use crate::log::LogSpec;
use crate::log::index::Index;

/// A large file shrinks by this much at a time, so that the file system never has much to free.
const STEP_BYTES: u64 = 32 * MIB as u64;
/// A sweep ends after this much, so that no survey waits long behind it.
const MAX_STEPS: u64 = 32;

/// A test for files that are of no use. `index` gives a partition's by its slot.
pub fn obsolete<'a>(
    spec: &'a LogSpec,
    manifest: &'a Manifest,
    index: impl Fn(usize) -> &'a Index,
) -> impl Fn(LogFile) -> bool {
    let packs: FxHashSet<_> =
        manifest.packs().chain(manifest.remote_packs()).map(Pack::file).collect();
    move |file| match file {
        LogFile::Segment(number) => number < manifest.first_segment,
        LogFile::Pack(_) | LogFile::Footer(_) => !packs.contains(&file),
        LogFile::Index { partition, column, chunk } => {
            spec.partitions.binary_search(&partition).is_ok_and(|slot| {
                let first_block = index(slot).first_block(column, manifest.partition(slot));
                u64::from(chunk) < first_block / BLOCKS_PER_CHUNK
            })
        }
        LogFile::Scratch(_) => true,
        LogFile::Object { .. } | LogFile::KeysObject(_) => false,
        LogFile::Keys(..)
        | LogFile::Manifest
        | LogFile::LiveSet
        | LogFile::LiveSetCopy
        | LogFile::Checkpoint { .. } => false,
    }
}

/// Returns whether it has removed them all. The directory is not synced: what a crash brings back is
/// found again at the next start.
pub async fn run(files: &Files, snapshot: &Snapshot) -> Result<bool, Failure> {
    let Snapshot { spec, manifest, partitions, .. } = snapshot;
    let (is_obsolete, entries) = (
        obsolete(spec, manifest, |slot| &partitions[slot].0),
        files.list(files.directory()).await?,
    );
    // Each sweep lists the directory, so a long list is worth more steps.
    let mut steps_left = MAX_STEPS + entries.len() as u64 / 8;
    for entry in entries {
        let Some(file) = parse_log_file(&entry.name).filter(|&it| is_obsolete(it)) else {
            continue;
        };
        if steps_left == 0 {
            return Ok(false);
        }
        let steps = entry.bytes.div_ceil(STEP_BYTES).max(1);
        for step in (1..steps).rev() {
            files.perform(file, FileOp::Truncate { bytes: step * STEP_BYTES }).await?;
        }
        files.remove(file).await?;
        steps_left = steps_left.saturating_sub(steps);
    }
    Ok(true)
}
