//! Makes a data directory's logs from the bucket alone. It downloads footers, and no records.
//!
//! Nobody knows how many records the lost broker had beyond those that it uploaded, or which of them
//! consumers have seen. So each restore moves every partition on to offsets that no earlier broker can
//! have reached, in a new leader epoch. It also rewrites what it reads, which shuts out any write or
//! deletion that the broker before it still has under way.

use uuid::Uuid;

use super::ownership::Ownership;
use super::publish::fetch_footers;
use crate::base::ids::{Epoch, Uploader};
use crate::base::position::Offset;
use crate::format::bucket::{Inventory, OWNER_KEY, Owner, inventory_key};
use crate::format::checkpoint::Marks;
use crate::format::layout::{Layout, METADATA};
use crate::format::manifest::{Cut, Manifest, SKIPPED_OFFSETS, offset_after_loss};
use crate::format::metadata::{self, Snapshot};
use crate::io::{PathOp, Script};
use crate::job::{Bucket, Files};
use crate::storage::{Failure, LogSpec, OpenLog};

/// The broker that was lost may have started this often without reaching the bucket.
const SKIPPED_EPOCHS: u32 = 1000;

/// The leader epoch in which `offset` was given, of a partition that is now in `current`.
pub fn leader_epoch_at(offset: Offset, current: i32) -> i32 {
    (offset.0 / SKIPPED_OFFSETS).min(current.into()) as i32
}

/// Shuts out the bucket's owner, should that still run. Returns the new owner, and its topics.
pub async fn take_over(bucket: &Bucket, start: Uuid) -> Result<(Owner, Snapshot), Failure> {
    let nothing = || bucket.refusal("restore from", "", "no broker has uploaded anything there");
    let decode = |bytes: Option<&[u8]>| match metadata::decode(bytes.ok_or_else(nothing)?) {
        Ok((snapshot, _)) => Ok(snapshot),
        Err(damage) => Err(bucket.refusal("read", METADATA, damage.cause.to_string())),
    };
    // A restore that cannot succeed leaves the owner alone.
    let mut snapshot = decode(bucket.get(METADATA).await?.as_deref())?;
    let mut owner = Owner::default();
    let succeed = async |bytes: Option<&[u8]>| {
        let found = Ownership(bucket).decode_owner(bytes)?.ok_or_else(nothing)?;
        if found.start == start {
            return Ok(None);
        }
        let epoch = Epoch(found.epoch.0 + SKIPPED_EPOCHS);
        owner = Owner { epoch, start, restores: found.restores + 1, ..found };
        Ok(Some(owner.encode()))
    };
    bucket.update(OWNER_KEY, succeed).await?;
    let adopt = async |bytes: Option<&[u8]>| {
        let found = decode(bytes)?;
        if found.epoch > owner.epoch {
            return Err(Ownership(bucket).behind(METADATA));
        }
        let is_new = found.epoch < owner.epoch;
        snapshot = Snapshot { cluster: owner.cluster, epoch: owner.epoch, ..found };
        // No client sees the offsets of the broker's own topics.
        let of_clients = snapshot.topics.iter_mut().filter(|topic| !topic.name.starts_with('#'));
        of_clients.for_each(|it| {
            it.leader_epoch = owner.restores.max(it.leader_epoch.saturating_add(is_new.into()))
        });
        Ok(Some(snapshot.encode()))
    };
    bucket.update(METADATA, adopt).await?;
    Ok((owner, snapshot))
}

/// Returns the log's manifest, unless it starts empty at its first offset.
pub async fn restore_log(
    files: &Files,
    layout: &Layout,
    spec: &LogSpec,
) -> Result<Option<Manifest>, Failure> {
    let mut script = Script::default();
    if spec.leader_epoch == 0 {
        OpenLog::create(spec.clone(), layout, &mut script);
        return files.run(script).await.map(|()| None);
    }
    let mut inventory = adopt_inventory(files, spec).await?;
    for partition in &mut inventory.manifest.partitions {
        partition.base.next_offset =
            offset_after_loss(partition.base.next_offset, spec.leader_epoch);
        partition.base.batches = 1;
    }
    script.path(layout.log(spec.id), PathOp::MakeDirectory);
    OpenLog::restore(spec, &inventory, layout, &mut script);
    files.run(script).await?;
    // The broker reports those that are lost, at this start and at every other.
    fetch_footers(files, &inventory.manifest, &[]).await?;
    files.sync_directory().await?;
    Ok(Some(inventory.manifest))
}

/// Makes the log's inventory this broker's. A log that is not tiered and has none gets none.
async fn adopt_inventory(files: &Files, spec: &LogSpec) -> Result<Inventory, Failure> {
    let (bucket, key, epoch) = (&files.bucket, inventory_key(spec.id), files.bucket.owner().epoch);
    let (mut adopted, own) = (None, Uploader::from(epoch));
    let adopt = async |bytes: Option<&[u8]>| {
        let mut inventory = match bytes.map(|it| Inventory::decode(spec.id, it)) {
            Some(Ok(found)) if found.owner > own => return Err(Ownership(bucket).behind(&key)),
            Some(Ok(found)) if found.owner == own => {
                adopted = Some(found);
                return Ok(None);
            }
            Some(Ok(found)) => Inventory { owner: own, ..found },
            Some(Err(cause)) => return Err(bucket.refusal("read", &key, cause.to_string())),
            None => Inventory::of(&Manifest::default(), Vec::new(), own),
        };
        // The list of topics may be a moment older or newer than the inventory.
        inventory.manifest.partitions.resize_with(spec.partitions.len(), Default::default);
        inventory.marks.resize(spec.partitions.len(), Marks::default());
        for partition in &mut inventory.manifest.partitions {
            partition.cuts.push(Cut { epoch, end: partition.base.next_offset });
        }
        let is_needed = bytes.is_some() || spec.lifecycle.tiering.is_some();
        let bytes = is_needed.then(|| inventory.encode(spec.id));
        adopted = Some(inventory);
        Ok(bytes)
    };
    bucket.update(&key, adopt).await?;
    Ok(adopted.expect("an update that succeeds has made its change"))
}
