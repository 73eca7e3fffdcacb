//! Opens a data directory, new or in whatever state it was left, for any number of shards.
//!
//! The metadata is replaced three times, and a crash between any two steps is like any other:
//!
//! 1. It raises the epoch. Then the logs are recovered, with *all* the old journals.
//! 2. It says that no journal holds records. Then the journals are made anew, one for each shard.
//! 3. It says that these do.

use rand::rngs::StdRng;
use uuid::Uuid;

use crate::base::ids::{Epoch, ShardId};
use crate::base::limits::Limits;
use crate::format::layout::{self, Layout, METADATA};
use crate::format::metadata::{self, Change, Damage, Snapshot};
use crate::io::{Blocking, DiskError, PathOp, Script};
use crate::log::Journal;
use crate::log::recovery::{Finding, Recovery, RecoveryError};
use crate::meta::Writer;
use crate::shard::Plan;

pub struct Booted {
    pub cluster: Uuid,
    pub plans: Vec<Plan>,
    pub findings: Vec<Finding>,
}

pub fn boot(
    io: &Blocking,
    layout: &Layout,
    shards: usize,
    limits: Limits,
    random: StdRng,
) -> Result<Booted, RecoveryError> {
    let (snapshot, changes) = read_metadata(io, layout)?;
    let mut writer = Writer::restore(snapshot, changes, shards, shards * limits.partitions, random)
        .map_err(|cause| RecoveryError::unreadable(&layout.metadata(), 0, cause))?;
    if writer.cluster.is_nil() {
        writer.cluster = writer.new_uuid();
    }
    writer.epoch = Epoch(writer.epoch.0 + 1);
    save(io, layout, &mut writer)?;
    prepare_directories(io, layout, &mut writer)?;

    let (owners, specs): (Vec<_>, Vec<_>) =
        writer.catalog().stored_topics().flat_map(|topic| topic.logs()).unzip();
    let mut recovery = Recovery::new(io, layout, writer.epoch, limits);
    let logs = recovery.run(writer.journals.into(), specs)?;
    writer.journals = 0;
    save(io, layout, &mut writer)?;

    let journals = replace_journals(io, layout, shards, &limits, &mut writer)?;
    writer.journals = shards as u16;
    save(io, layout, &mut writer)?;

    let plan = |(id, journal)| Plan {
        id: ShardId(id),
        limits,
        layout: layout.clone(),
        epoch: writer.epoch,
        journal,
        logs: Vec::new(),
        catalog: writer.catalog().clone(),
        writer: None,
        hall: None,
    };
    let mut plans: Vec<_> = (0..).zip(journals).map(plan).collect();
    owners.into_iter().zip(logs).for_each(|(owner, log)| plans[owner.index()].logs.push(log));
    let cluster = writer.cluster;
    plans[0].writer = Some(writer);
    Ok(Booted { cluster, plans, findings: recovery.findings })
}

fn read_metadata(io: &Blocking, layout: &Layout) -> Result<(Snapshot, Vec<Change>), RecoveryError> {
    let path = layout.metadata();
    let Some(entry) = io.list(layout.root())?.into_iter().find(|entry| entry.name == METADATA)
    else {
        let is_new = io.list(&layout.logs())?.is_empty() && io.list(&layout.journals())?.is_empty();
        return if is_new { Ok(Default::default()) } else { Err(RecoveryError::Missing(path)) };
    };
    let bytes = io.open(&path)?.read(0, entry.bytes as usize)?;
    metadata::decode(&bytes)
        .map_err(|Damage { at, cause }| RecoveryError::unreadable(&path, at, cause))
}

fn save(io: &Blocking, layout: &Layout, writer: &mut Writer) -> Result<(), DiskError> {
    let mut script = Script::default();
    script.replace(layout.root(), METADATA, &writer.snapshot());
    io.run(script)
}

/// Makes the directories that every broker has, and finishes the deletion of topics.
fn prepare_directories(
    io: &Blocking,
    layout: &Layout,
    writer: &mut Writer,
) -> Result<(), DiskError> {
    let mut script = Script::default();
    script.path(layout.logs(), PathOp::MakeDirectory);
    script.path(layout.journals(), PathOp::MakeDirectory);
    script.path(layout.root(), PathOp::SyncDirectory);
    std::mem::take(&mut writer.doomed)
        .into_iter()
        .for_each(|log| script.path(layout.log(log), PathOp::Remove));
    script.path(layout.logs(), PathOp::SyncDirectory);
    io.run(script)
}

fn replace_journals(
    io: &Blocking,
    layout: &Layout,
    shards: usize,
    limits: &Limits,
    writer: &mut Writer,
) -> Result<Vec<Journal>, DiskError> {
    let present = io.list(&layout.journals())?;
    for surplus in present
        .iter()
        .filter_map(|entry| layout::parse_journal(&entry.name))
        .filter(|&number| number >= shards)
    {
        io.path(&layout.journal(surplus), PathOp::Remove)?;
    }
    let create =
        |number| Journal::create(io, layout, number, writer.epoch, writer.new_uuid(), limits);
    let journals = (0..shards).map(create).collect::<Result<_, _>>()?;
    io.path(&layout.journals(), PathOp::SyncDirectory)?;
    Ok(journals)
}
