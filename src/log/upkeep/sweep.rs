//! A sweep: it removes the files that a log's manifest has no use for.

use super::files::Files;
use super::job::{Failure, Snapshot};
use crate::base::ids::LogFile;
use crate::base::units::MIB;
use crate::format::index::BLOCKS_PER_CHUNK;
use crate::format::layout::parse_log_file;
use crate::format::manifest::Manifest;
use crate::io::FileOp;
use crate::log::LogSpec;
use crate::log::index::Index;

/// A large file shrinks by this much at a time, so that the file system never has much to free.
const STEP_BYTES: u64 = 32 * MIB as u64;

/// `index` gives a partition's by its slot.
pub fn is_obsolete<'a>(
    file: LogFile,
    spec: &LogSpec,
    manifest: &Manifest,
    index: impl Fn(usize) -> &'a Index,
) -> bool {
    match file {
        LogFile::Segment(number) => number < manifest.first_segment,
        LogFile::Pack(number) => manifest.packs().all(|pack| pack.number != number),
        LogFile::Index { partition, column, chunk } => {
            spec.partitions.binary_search(&partition).is_ok_and(|slot| {
                let first_block = index(slot).first_block(column, manifest.partition(slot).base);
                u64::from(chunk) < first_block / BLOCKS_PER_CHUNK
            })
        }
        LogFile::Scratch(_) => true,
        LogFile::Manifest | LogFile::Checkpoint { .. } => false,
    }
}

/// The directory is not synced: what a crash brings back is found again at the next start.
pub async fn run(files: &Files, snapshot: &Snapshot) -> Result<(), Failure> {
    let Snapshot { spec, manifest, partitions, .. } = snapshot;
    let goes = |&file: &LogFile| is_obsolete(file, spec, manifest, |slot| &partitions[slot].0);
    for entry in files.list().await? {
        let Some(file) = parse_log_file(&entry.name).filter(goes) else { continue };
        for steps in (1..entry.bytes.div_ceil(STEP_BYTES)).rev() {
            files.perform(file, FileOp::Truncate { bytes: steps * STEP_BYTES }).await?;
        }
        files.remove(file).await?;
    }
    Ok(())
}
