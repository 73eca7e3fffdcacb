//! Brings a log's part of the bucket in line with its durable manifest: the inventory first, and
//! then away with the objects that have ended. An object has ended if the manifest does not name it, and
//!
//! - its number is one that the manifest has used up: it has expired or been replaced; or
//! - its owner is a start of this data directory, or an earlier leader: that upload failed or was never
//!   committed, and the records were still local.
//!
//! Any other is left alone. The bucket is listed only after a start, a change of leader or a failure.

use std::mem::replace;

use super::footers;
use super::ownership::Ownership;
use crate::base::ids::{LeaderEpoch, LogFile, Uploader};
use crate::format::bucket::{Inventory, Progress, inventory_key, log_key, object_key};
use crate::format::envelope::FormatError;
use crate::format::layout::parse_object;
use crate::format::manifest::Manifest;
use crate::io::{ListObjects, ObjectOp};
use crate::job::{Files, Snapshot};
use crate::storage::Failure;

/// More objects than this are not remembered, but found by a listing.
const MAX_ENDED: usize = 4096;

/// What has happened to a log since its last publish.
#[derive(Default)]
pub struct Publish {
    /// All objects and footers are listed, since not everything may be known here.
    pub is_thorough: bool,
    pub damaged_footers: Vec<u32>,
    /// Objects that this replica has uploaded, and could not propose.
    pub abandoned: Vec<LogFile>,
    ended: Vec<LogFile>,
}

impl Publish {
    /// The first after a start.
    pub fn thorough() -> Self {
        Self { is_thorough: true, ..Self::default() }
    }

    /// Takes objects that the log's manifest has dropped.
    pub fn note_ended(&mut self, objects: Vec<LogFile>) {
        match self.ended.len() + objects.len() <= MAX_ENDED {
            true => self.ended.extend(objects),
            false => self.is_thorough = true,
        }
    }
}

/// A follower only sees to its footers, and to what it has abandoned.
pub async fn run(files: &Files, snapshot: &Snapshot, work: Publish) -> Result<(), Failure> {
    for &object in &work.abandoned {
        files.bucket.delete(&object_key(files.log.file(object))).await?;
    }
    let manifest = &snapshot.with_uploaded();
    if let Some(leader_epoch) = snapshot.leads_in {
        publish(files, snapshot, manifest, &work, files.bucket.uploader(leader_epoch)).await?;
    }
    let mut lost = Vec::new();
    for &number in &work.damaged_footers {
        lost.extend(footers::fetch(files, manifest, number).await?);
    }
    for &object in &work.ended {
        let LogFile::Object { number, .. } = object else { continue };
        footers::remove(files, manifest, number).await?;
    }
    if work.is_thorough {
        lost.extend(footers::reconcile(files, manifest).await?);
    }
    // One that this replica has yet to take in may have expired.
    let is_taken_in = |it: &LogFile| {
        !snapshot.uploaded.iter().any(|new| manifest.objects.get(new.number) == Some(*it))
    };
    for object in lost.into_iter().filter(is_taken_in) {
        let (path, topic) = (files.path(object), &snapshot.spec.topic);
        tracing::error!(
            "{path:?} of topic {topic} is missing or cut short; its records are not served"
        );
    }
    Ok(())
}

async fn publish(
    files: &Files,
    snapshot: &Snapshot,
    manifest: &Manifest,
    work: &Publish,
    own: Uploader,
) -> Result<(), Failure> {
    let (bucket, key) = (&files.bucket, log_key(files.log));
    Ownership(bucket).check_owner().await?;
    let mut is_claimed = false;
    let mut claim = async || match replace(&mut is_claimed, true) {
        true => Ok(()),
        false => Ownership(bucket).claim().await,
    };
    let needs_inventory = snapshot.spec.lifecycle.tiering.is_some()
        || bucket.get(&inventory_key(files.log)).await?.is_some();
    let is_deposed =
        needs_inventory && !put_inventory(files, manifest, snapshot, &mut claim).await?;
    #[cfg(test)]
    let is_deposed = is_deposed && !crate::base::planted::Bug::DeposedDeletes.is_planted();
    if is_deposed {
        return Ok(());
    }
    let listed = manifest.listed_objects();
    let mut delete_if_ended = async |object: LogFile| {
        let LogFile::Object { number, owner } = object else { return Ok(()) };
        let has_ended =
            owner <= own && (number < manifest.next_pack || owner.epoch > manifest.restored_in());
        #[cfg(test)]
        let has_ended = has_ended || crate::base::planted::Bug::DeposedDeletes.is_planted();
        let is_named = listed.contains(&object)
            || [&manifest.objects, &manifest.spared_objects]
                .iter()
                .any(|it| it.owner(number) == Some(owner));
        if has_ended && !is_named {
            claim().await?;
            bucket.delete(&object_key(files.log.file(object))).await?;
        }
        Ok::<_, Failure>(())
    };
    if !work.is_thorough {
        for &object in &work.ended {
            delete_if_ended(object).await?;
        }
        return Ok(());
    }
    let mut page = None;
    loop {
        let listing = bucket.perform(&key, ListObjects { page }).await?;
        for (number, owner) in listing.entries.iter().filter_map(|entry| parse_object(&entry.name))
        {
            delete_if_ended(LogFile::Object { number, owner }).await?;
        }
        page = listing.next_page;
        if page.is_none() {
            return bucket.perform(&key, ObjectOp::Abandon).await;
        }
    }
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
    let Some(leader_epoch) = snapshot.leads_in else { return Ok(false) };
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
