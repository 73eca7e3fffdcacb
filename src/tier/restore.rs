//! Makes a data directory's logs from the bucket alone. It downloads footers, and no records.

use crate::base::ids::Epoch;
use crate::format::bucket::{Inventory, OWNER_KEY, Owner, inventory_key};
use crate::format::layout::{Layout, METADATA};
use crate::format::manifest::{Cut, Manifest};
use crate::format::metadata::{self, Snapshot};
use crate::io::{PathOp, Script};
use crate::log::{Bucket, Failure, Files, LogSpec, OpenLog, fetch_footers};

/// The broker that was lost may have started this often without reaching the bucket.
const SKIPPED_EPOCHS: u32 = 1000;

/// Shuts out the bucket's owner, should that still run, and returns its topics in a new epoch.
pub async fn take_over(bucket: &Bucket) -> Result<Snapshot, Failure> {
    let nothing = || bucket.refusal("restore from", "", "no broker has uploaded anything there");
    let Owner { cluster, epoch } = bucket.read_owner().await?.ok_or_else(nothing)?;
    let bytes = bucket.get(METADATA).await?.ok_or_else(nothing)?;
    let decoded = metadata::decode(&bytes);
    let (snapshot, _) =
        decoded.map_err(|it| bucket.refusal("read", METADATA, it.cause.to_string()))?;
    let epoch = Epoch(epoch.0 + SKIPPED_EPOCHS);
    bucket.put(OWNER_KEY, &Owner { cluster, epoch }.encode()).await?;
    Ok(Snapshot { cluster, epoch, ..snapshot })
}

/// Returns the log's manifest, unless the bucket has nothing of it and it starts empty.
pub async fn restore_log(
    files: &Files,
    layout: &Layout,
    spec: &LogSpec,
) -> Result<Option<Manifest>, Failure> {
    let (bucket, key, mut script) = (&files.bucket, inventory_key(spec.id), Script::default());
    let Some(bytes) = bucket.get(&key).await? else {
        OpenLog::create(spec.clone(), layout, &mut script);
        return files.run(script).await.map(|()| None);
    };
    let decoded = Inventory::decode(spec.id, &bytes);
    let mut inventory = decoded.map_err(|cause| bucket.refusal("read", &key, cause.to_string()))?;
    // The list of topics may be a moment older than the inventory.
    inventory.manifest.partitions.resize_with(spec.partitions.len(), Default::default);
    for partition in &mut inventory.manifest.partitions {
        partition.cuts.push(Cut { epoch: bucket.owner().epoch, end: partition.base.next_offset });
    }
    script.path(layout.log(spec.id), PathOp::MakeDirectory);
    OpenLog::restore(spec, &inventory, layout, &mut script);
    files.run(script).await?;
    // The broker reports those that are lost, at this start and at every other.
    fetch_footers(files, &inventory.manifest, &[]).await?;
    files.sync_directory().await?;
    Ok(Some(inventory.manifest))
}
