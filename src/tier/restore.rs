//! Takes a bucket over for a restore.
//!
//! Nobody knows how many records the lost broker had beyond those that it uploaded, or which of them
//! consumers have seen. So each restore moves every partition on to offsets that no earlier broker can
//! have reached, in a new leader epoch. It also rewrites what it reads, which shuts out any write or
//! deletion that the broker before it still has under way.

use uuid::Uuid;

use super::ownership::Ownership;
use crate::base::ids::{Epoch, Uploader};
use crate::base::position::Offset;
use crate::format::bucket::{Inventory, OWNER_KEY, Owner, inventory_key};
use crate::format::checkpoint::Marks;
use crate::format::envelope::FormatError;
use crate::format::layout::METADATA;
use crate::format::manifest::{Cut, Manifest, SKIPPED_OFFSETS, leader_epoch_after};
use crate::format::metadata::{self, Snapshot, is_internal};
use crate::job::{Bucket, Files};
use crate::storage::{Failure, LogSpec};

/// The broker that was lost may have started this often without reaching the bucket.
const SKIPPED_EPOCHS: u32 = 1000;

/// For a partition that is now in the leader epoch `current`. The epoch of a record is not looked up, and that of the last
/// loss before it serves a client as well.
pub fn leader_epoch_at(offset: Offset, current: i32) -> i32 {
    leader_epoch_after((offset.0 / SKIPPED_OFFSETS).try_into().unwrap_or(u16::MAX)).min(current)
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
        // An epoch is also a block of producer ids. A cluster's recovery may have skipped as many blocks, unknown to the bucket.
        let last_block = snapshot.last_id_block.map_or(0, |it| it.0 + SKIPPED_EPOCHS);
        let epoch = Epoch(found.epoch.0.max(last_block) + SKIPPED_EPOCHS);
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
        let of_clients = snapshot.topics.iter_mut().filter(|topic| !is_internal(&topic.name));
        of_clients
            .for_each(|it| it.losses = owner.restores.max(it.losses.saturating_add(is_new.into())));
        Ok(Some(snapshot.encode()))
    };
    bucket.update(METADATA, adopt).await?;
    Ok((owner, snapshot))
}

/// Makes the log's inventory this broker's. A log that is not tiered and has none gets none. `cut_back` may
/// change its manifest, and is told whether that is the bucket's. One that is damaged is replaced by an empty one, and the cause is returned.
pub async fn adopt_inventory(
    files: &Files,
    spec: &LogSpec,
    mut cut_back: impl AsyncFnMut(&mut Manifest, bool) -> Result<(), Failure>,
) -> Result<(Inventory, Option<FormatError>), Failure> {
    let (bucket, key, epoch) = (&files.bucket, inventory_key(spec.id), files.bucket.owner().epoch);
    let (mut adopted, mut damage, own) = (None, None, Uploader::from(epoch));
    let adopt = async |bytes: Option<&[u8]>| {
        let mut inventory = match bytes.map(|it| Inventory::decode(spec.id, it)) {
            Some(Ok(found)) if found.owner > own => return Err(Ownership(bucket).behind(&key)),
            Some(Ok(found)) if found.owner == own => {
                adopted = Some(found);
                return Ok(None);
            }
            Some(Ok(found)) => Inventory { owner: own, ..found },
            Some(Err(cause @ FormatError::Newer(_))) => {
                return Err(bucket.refusal("read", &key, cause.to_string()));
            }
            unread => {
                damage = unread.and_then(Result::err);
                Inventory::of(&Manifest::default(), Vec::new(), own)
            }
        };
        // The list of topics may be a moment older or newer than the inventory.
        inventory.manifest.partitions.resize_with(spec.partitions.len(), Default::default);
        inventory.marks.resize(spec.partitions.len(), Marks::default());
        cut_back(&mut inventory.manifest, bytes.is_some() && damage.is_none()).await?;
        for partition in &mut inventory.manifest.partitions {
            partition.cuts.push(Cut { epoch, end: partition.base.next_offset });
        }
        let is_needed = bytes.is_some() || spec.lifecycle.tiering.is_some();
        let bytes = is_needed.then(|| inventory.encode(spec.id));
        adopted = Some(inventory);
        Ok(bytes)
    };
    bucket.update(&key, adopt).await?;
    Ok((adopted.expect("an update that succeeds has made its change"), damage))
}
