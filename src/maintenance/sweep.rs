//! A sweep: it removes the files that a log's manifest has no use for.

use crate::base::units::MIB;
use crate::format::layout::parse_log_file;
use crate::io::FileOp;
use crate::job::{Files, Snapshot};
use crate::storage::{Failure, obsolete};

/// A large file shrinks by this much at a time, so that the file system never has much to free.
const STEP_BYTES: u64 = 32 * MIB as u64;
/// A sweep ends after this much, so that no retention pass waits long behind it.
const MAX_STEPS: u64 = 32;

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
