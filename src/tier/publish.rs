//! Brings a log's part of the bucket in line with its durable manifest: the inventory first, and
//! then away with the objects that have ended. An object has ended if the manifest does not name it, and
//!
//! - its number is one that the manifest has used up: it has expired or been replaced; or
//! - its owner is a start of this data directory: that upload failed, and the records were still local.
//!
//! Any other is left alone.

use std::collections::BTreeMap;
use std::mem::replace;

use super::ownership::Ownership;
use crate::base::ids::LogFile;
use crate::base::units::KIB;
use crate::format::bucket::{Inventory, Progress, inventory_key, log_key, object_key};
use crate::format::envelope::FormatError;
use crate::format::index::CELL_BYTES;
use crate::format::layout::{MANIFEST, parse_log_file, parse_object};
use crate::format::manifest::Manifest;
use crate::format::pack::Pack;
use crate::io::{FileOp, ObjectOp};
use crate::job::{Files, Snapshot};
use crate::storage::Failure;

const COPY_BYTES: usize = 512 * KIB;

/// It also fetches the local footers of the objects that are `damaged` again.
pub async fn run(files: &Files, snapshot: &Snapshot, damaged: &[u32]) -> Result<(), Failure> {
    let (bucket, manifest) = (&files.bucket, &snapshot.manifest);
    Ownership(bucket).check_owner().await?;
    let mut is_claimed = false;
    let mut claim = async || match replace(&mut is_claimed, true) {
        true => Ok(()),
        false => Ownership(bucket).claim().await,
    };
    let entries = bucket.list(&log_key(files.log)).await?;
    if snapshot.spec.lifecycle.tiering.is_some() || entries.iter().any(|it| it.name == MANIFEST) {
        put_inventory(files, manifest, snapshot, &mut claim).await?;
    }
    let needed = objects(manifest);
    for (number, owner) in entries.iter().filter_map(|entry| parse_object(&entry.name)) {
        let object = LogFile::Object { number, owner };
        let has_ended = owner <= bucket.owner().epoch
            && (number < manifest.next_pack || owner > manifest.restored_in());
        if has_ended && needed.get(&number).is_none_or(|pack| pack.frames_file() != object) {
            claim().await?;
            bucket.delete(&object_key(files.log.file(object))).await?;
        }
    }
    bucket.perform(&log_key(files.log), ObjectOp::Abandon).await?;
    for lost in fetch_footers(files, manifest, damaged).await? {
        let (path, topic) = (files.path(lost), &snapshot.spec.topic);
        tracing::error!(
            "{path:?} of topic {topic} is missing or cut short; its records are not served"
        );
    }
    Ok(())
}

/// It calls `claim` before it changes anything. It replaces no inventory that a successor has written,
/// nor one that knows more of the log than the snapshot does.
pub async fn put_inventory(
    files: &Files,
    manifest: &Manifest,
    snapshot: &Snapshot,
    mut claim: impl AsyncFnMut() -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (bucket, key) = (&files.bucket, inventory_key(files.log));
    let inventory = Inventory::of(manifest, snapshot.marks.clone(), bucket.owner().epoch);
    let progress = Progress::of(manifest, snapshot.partitions.iter().map(|(_, it)| it.next_offset));
    let change = async |bytes: Option<&[u8]>| {
        match bytes.map(|bytes| Inventory::decode(files.log, bytes)) {
            Some(Ok(found)) if found.owner > inventory.owner || found.is_ahead_of(&progress) => {
                return Err(Ownership(bucket).behind(&key));
            }
            Some(Ok(found))
                if (&found.manifest, &found.marks) == (&inventory.manifest, &inventory.marks) =>
            {
                return Ok(None);
            }
            Some(Err(cause @ FormatError::Newer(_))) => {
                return Err(bucket.refusal("read", &key, cause.to_string()));
            }
            _ => claim().await?,
        }
        Ok(Some(inventory.encode(files.log)))
    };
    bucket.update(&key, change).await
}

/// Makes the local footers that are missing, cut short or `damaged`. Returns the objects that lack theirs too.
pub async fn fetch_footers(
    files: &Files,
    manifest: &Manifest,
    damaged: &[u32],
) -> Result<Vec<LogFile>, Failure> {
    let entries = files.list(files.directory()).await?;
    let sizes: BTreeMap<_, _> =
        entries.iter().filter_map(|it| Some((parse_log_file(&it.name)?, it.bytes))).collect();
    let mut lost = Vec::new();
    for (number, last) in objects(manifest) {
        let bytes = last.cell(files.log, last.totals.batches - 1).at + CELL_BYTES as u64;
        if (damaged.contains(&number) || sizes.get(&last.file()).is_none_or(|&size| size < bytes))
            && !fetch_footer(files, last, bytes).await?
        {
            lost.push(last.frames_file());
        }
    }
    Ok(lost)
}

/// A footer is known to be whole by its size, so it takes its name only when it is.
async fn fetch_footer(files: &Files, pack: &Pack, bytes: u64) -> Result<bool, Failure> {
    let (object, draft) = (pack.frames_file(), LogFile::Scratch(u32::MAX));
    let footer_at = u64::from(pack.remote.expect("it is in an object").footer_at);
    files.create(draft).await?;
    for at in (0..bytes).step_by(COPY_BYTES) {
        let mut blocks = match files.read(object, footer_at + at, COPY_BYTES).await {
            Ok(blocks) if blocks.len() as u64 >= (bytes - at).min(COPY_BYTES as u64) => blocks,
            Ok(_) | Err(Failure::Disk(_)) => return files.remove(draft).await.map(|()| false),
            Err(failure) => return Err(failure),
        };
        blocks.fill_block();
        files.write(draft, at, &mut blocks).await?;
    }
    files.perform(draft, FileOp::Sync).await?;
    files.rename(draft, pack.file()).await?;
    files.sync_directory().await.map(|()| true)
}

/// By number, each with the last of its packs that the log still has.
fn objects(manifest: &Manifest) -> BTreeMap<u32, &Pack> {
    manifest.remote_packs().map(|pack| (pack.number, pack)).collect()
}
