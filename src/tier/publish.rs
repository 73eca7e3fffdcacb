//! Brings a log's part of the bucket in line with its durable manifest: the inventory first, and
//! then away with the objects that have ended. An object has ended if the manifest does not name it, and
//!
//! - its number is one that the manifest has used up: it has expired or been replaced; or
//! - its owner is a start of this data directory, or an earlier leader: that upload failed or was never
//!   committed, and the records were still local.
//!
//! Any other is left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;

use super::ownership::Ownership;
use crate::base::ids::{LeaderEpoch, LogFile, Uploader};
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

/// It also fetches the local footers of the objects that are `damaged` again, and deletes those that this
/// replica has uploaded and then `abandoned`. A follower does nothing else.
pub async fn run(
    files: &Files,
    snapshot: &Snapshot,
    damaged: &[u32],
    abandoned: &[LogFile],
) -> Result<(), Failure> {
    for &object in abandoned {
        files.bucket.delete(&object_key(files.log.file(object))).await?;
    }
    if let Some(leader_epoch) = snapshot.uploads_in {
        publish(files, snapshot, files.bucket.uploader(leader_epoch)).await?;
    }
    let manifest = &snapshot.manifest;
    for lost in fetch_footers(files, manifest, damaged).await? {
        let (path, topic) = (files.path(lost), &snapshot.spec.topic);
        tracing::error!(
            "{path:?} of topic {topic} is missing or cut short; its records are not served"
        );
    }
    Ok(())
}

async fn publish(files: &Files, snapshot: &Snapshot, own: Uploader) -> Result<(), Failure> {
    let (bucket, manifest) = (&files.bucket, &snapshot.with_uploaded());
    Ownership(bucket).check_owner().await?;
    let mut is_claimed = false;
    let mut claim = async || match replace(&mut is_claimed, true) {
        true => Ok(()),
        false => Ownership(bucket).claim().await,
    };
    let entries = bucket.list(&log_key(files.log)).await?;
    let needs_inventory =
        snapshot.spec.lifecycle.tiering.is_some() || entries.iter().any(|it| it.name == MANIFEST);
    let is_deposed =
        needs_inventory && !put_inventory(files, manifest, snapshot, &mut claim).await?;
    #[cfg(test)]
    let is_deposed = is_deposed && !crate::base::planted::Bug::DeposedDeletes.is_planted();
    if is_deposed {
        return Ok(());
    }
    // Another replica may serve a committed object that compaction has replaced here.
    let committed = manifest.partitions.iter().flat_map(|it| &it.committed);
    let needed =
        BTreeSet::from_iter(manifest.remote_packs().chain(committed).map(Pack::frames_file));
    for (number, owner) in entries.iter().filter_map(|entry| parse_object(&entry.name)) {
        let object = LogFile::Object { number, owner };
        let has_ended =
            owner <= own && (number < manifest.next_pack || owner.epoch > manifest.restored_in());
        #[cfg(test)]
        let has_ended = has_ended || crate::base::planted::Bug::DeposedDeletes.is_planted();
        if has_ended && !needed.contains(&object) {
            claim().await?;
            bucket.delete(&object_key(files.log.file(object))).await?;
        }
    }
    bucket.perform(&log_key(files.log), ObjectOp::Abandon).await
}

/// Whether a later leader than that of this epoch has written the log's inventory.
pub async fn is_deposed(files: &Files, leader_epoch: LeaderEpoch) -> Result<bool, Failure> {
    let bytes = files.bucket.get(&inventory_key(files.log)).await?;
    let found = bytes.and_then(|it| Inventory::decode(files.log, &it).ok());
    Ok(found.is_some_and(|it| it.owner > files.bucket.uploader(leader_epoch)))
}

/// It calls `claim` before it changes anything. It replaces no inventory that a successor has written,
/// nor one that knows more of the log than the snapshot does. Returns false if a replica finds that another leads.
pub async fn put_inventory(
    files: &Files,
    manifest: &Manifest,
    snapshot: &Snapshot,
    mut claim: impl AsyncFnMut() -> Result<(), Failure>,
) -> Result<bool, Failure> {
    let Some(leader_epoch) = snapshot.uploads_in else { return Ok(false) };
    let (bucket, key, mut is_leader) = (&files.bucket, inventory_key(files.log), true);
    let own = bucket.uploader(leader_epoch);
    let inventory = Inventory::of(manifest, snapshot.marks.clone(), own);
    let progress = Progress::of(manifest, snapshot.partitions.iter().map(|(_, it)| it.next_offset));
    let change = async |bytes: Option<&[u8]>| {
        match bytes.map(|bytes| Inventory::decode(files.log, bytes)) {
            // Within a cluster the log's group is the judge of which objects there are.
            Some(Ok(found)) if bucket.is_shared() && found.owner.epoch <= own.epoch => {
                is_leader = found.owner <= own;
                if !is_leader || found == inventory {
                    return Ok(None);
                }
            }
            Some(Ok(found)) if found.owner > own || found.is_ahead_of(&progress) => {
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
            _ => {}
        }
        claim().await.map(|()| Some(inventory.encode(files.log)))
    };
    bucket.update(&key, change).await.map(|()| is_leader)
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
