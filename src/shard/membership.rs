//! Makes a stopped data directory a member of a cluster: its founder, or a node that has just joined.

use rand::rngs::StdRng;

use super::boot::{ServeOptions, boot, is_unused};
use crate::base::limits::Limits;
use crate::format::layout::Layout;
use crate::format::metadata;
use crate::format::mirrored::{METADATA_FILES, MISSING};
use crate::io::{Blocking, DiskError, Script};
use crate::storage::recovery::{Finding, RecoveryError, read_metadata};

/// Recovers the directory as a single node's, and marks it as the founder unless that finds damage. No record is
/// rewritten: each log's history becomes the first entry of its Raft log.
pub fn found_cluster(
    io: &Blocking,
    layout: &Layout,
    limits: Limits,
    random: StdRng,
) -> Result<Vec<Finding>, RecoveryError> {
    let options = ServeOptions { only_recovers: true, ..Default::default() };
    let mut booted = boot(io, layout, options, 1, limits, random).map_err(|error| match error {
        RecoveryError::NeedsPeers(path) => RecoveryError::AlreadyAMember(path),
        error => error,
    })?;
    booted.findings.retain(|it| {
        !matches!(it, Finding::Restored { .. } | Finding::Orphan(_) | Finding::NeedsTier(_))
    });
    if let Some(writer) = booted.plans[0].writer.as_mut().filter(|_| booted.findings.is_empty()) {
        save(io, layout, &writer.found().encode())?;
    }
    Ok(booted.findings)
}

/// Whether the directory has never held anything, and so may join a cluster.
pub fn is_empty(io: &Blocking, layout: &Layout) -> Result<bool, RecoveryError> {
    Ok(matches!(read_metadata(io, layout)?.best(), Err(MISSING)) && is_unused(io, layout)?)
}

/// Stores the metadata with which the cluster has answered a join.
pub fn store_welcome(io: &Blocking, layout: &Layout, welcome: &[u8]) -> Result<(), RecoveryError> {
    match metadata::decode(welcome) {
        Ok((snapshot, _)) if snapshot.membership.is_some() => Ok(save(io, layout, welcome)?),
        Ok(_) => Err(RecoveryError::NotAMember(layout.root().into())),
        Err(damage) => Err(RecoveryError::unreadable(&layout.metadata(), damage.at, damage.cause)),
    }
}

fn save(io: &Blocking, layout: &Layout, snapshot: &[u8]) -> Result<(), DiskError> {
    let mut script = Script::default();
    script.replace_each(layout.root(), &METADATA_FILES, snapshot);
    io.run(script)
}
