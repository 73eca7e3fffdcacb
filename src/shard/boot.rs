//! Opens a data directory, new or in whatever state it was left, for any number of shards.
//!
//! The metadata is replaced three times, and a crash between any two steps is like any other:
//!
//! 1. It raises the epoch. Then the logs are recovered, with *all* the old journals.
//! 2. It says that no journal holds records. Then the journals are made anew, one for each shard.
//! 3. It says that these do.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;

use rand::rngs::StdRng;
use uuid::Uuid;

use super::Plan;
use crate::auth::Amendment;
use crate::base::ids::{Epoch, NodeId, ShardId};
use crate::base::limits::Limits;
use crate::format::bucket::Owner;
use crate::format::layout::{self, Layout, Tier};
use crate::format::metadata::{Damage, GivenSettings, Snapshot};
use crate::format::mirrored::{METADATA_FILES, MISSING};
use crate::io::{Blocking, DiskError, PathOp, Script};
use crate::mail::FIRST_SHARD;
use crate::meta::{ClusterView, Room, Writer};
use crate::net::Reports;
use crate::storage::recovery::{Finding, Recovery, RecoveryError, last_start, read_metadata};
use crate::storage::{Journal, LogSpec, OpenLog, SmallCommits};
use crate::tier::Claimant;

pub struct Booted {
    pub cluster: Uuid,
    pub plans: Vec<Plan>,
    pub findings: Vec<Finding>,
}

impl Booted {
    /// Changes users or ACLs durably, before any shard runs.
    pub fn amend(&mut self, io: &Blocking, amendment: Amendment) -> Result<(), Box<dyn Error>> {
        let Plan { writer, layout, .. } = &mut self.plans[0];
        let writer =
            writer.as_mut().expect("booting gives the metadata's writer to the first shard");
        let mut updates = Vec::new();
        writer.amend(amendment, &mut updates)?;
        save(io, layout, writer)?;
        for plan in &mut self.plans {
            updates.iter().for_each(|update| plan.catalog.apply(update));
        }
        Ok(())
    }
}

/// The default is for an embedded store.
#[derive(Default)]
pub struct ServeOptions<'a> {
    pub tier_url: Option<&'a str>,
    pub has_peers: bool,
    /// `None` keeps those of the last start.
    pub settings: Option<GivenSettings>,
    /// No shard is going to run, so the next start has no unsynced records to make up for.
    pub only_recovers: bool,
}

pub fn boot(
    io: &Blocking,
    layout: &Layout,
    ServeOptions { tier_url, has_peers, settings, only_recovers }: ServeOptions,
    shards: usize,
    limits: Limits,
    random: StdRng,
) -> Result<Booted, RecoveryError> {
    let (mirrored, path) = (read_metadata(io, layout)?, layout.metadata());
    let restored = Finding::restored(layout.root(), METADATA_FILES, &mirrored);
    let (snapshot, changes): (Snapshot, _) = match mirrored.best() {
        Err(MISSING) if is_unused(io, layout)? => Default::default(),
        Err(MISSING) => return Err(RecoveryError::Missing(path)),
        best => best.map_err(|Damage { at, cause }| RecoveryError::unreadable(&path, at, cause))?,
    };
    let mut writer = Writer::restore(
        snapshot,
        changes,
        shards,
        Room::new(&limits, shards),
        tier_url.is_some(),
        random,
    )
    .map_err(|cause| RecoveryError::unreadable(&path, 0, cause))?;
    match (writer.catalog().cluster.is_some(), has_peers) {
        (true, false) => return Err(RecoveryError::NeedsPeers(layout.root().into())),
        (false, true) => return Err(RecoveryError::NotAMember(layout.root().into())),
        _ => {}
    }
    if let Some(settings) = settings {
        writer.start_with(settings);
    }
    if let Some(needed_bytes) = writer.room().needed_bytes() {
        let topics = writer.catalog().stored_topics().count();
        return Err(RecoveryError::TooLittleMemory { topics, needed_bytes });
    }
    writer.catch_up(last_start(io, layout)?);
    if writer.cluster.is_nil() {
        writer.cluster = writer.new_uuid();
    }
    let start = writer.new_uuid();
    // The id of its metadata's log is as random as a start's.
    let shared = writer.catalog().cluster.as_ref().map(|it| (it.founded, it.log.0));
    let owned_by = |&Writer { cluster, epoch, is_drill, .. }: &Writer| {
        let ((epoch, start), is_shared) = (shared.unwrap_or((epoch, start)), shared.is_some());
        let owner = Owner { cluster, epoch, start, ..Owner::default() };
        layout.clone().with_tier(tier_url.map(|url| Tier {
            url: url.into(),
            owner,
            is_shared,
            is_drill,
        }))
    };
    let metadata_log = writer.catalog().cluster.as_ref().map(ClusterView::log_spec);
    let (owners, mut specs): (Vec<_>, Vec<_>) = writer
        .catalog()
        .stored_topics()
        .flat_map(|topic| topic.logs())
        .chain(metadata_log.clone().map(|it| (FIRST_SHARD, it)))
        .unzip();
    let has_joined = writer.catalog().own_node() != NodeId::FIRST;
    let mut claimant =
        Claimant::new(io, layout, writer.epoch, writer.deleted_in_bucket.clone(), has_joined)?;
    // Before anything is written, so that a directory that is refused stays as it was.
    claimant.inspect(&owned_by(&writer), &specs)?;
    writer.epoch = Epoch(writer.epoch.0 + 1);
    let layout = &owned_by(&writer);
    if let Some(spec) = &metadata_log {
        if writer.starts.is_empty() {
            create_metadata_log(io, layout, spec.clone())?;
        }
        writer.note_start();
    }
    save(io, layout, &mut writer)?;
    claimant.save(layout)?;
    prepare_directories(io, layout, &mut writer)?;

    let mut recovery = Recovery::new(io, layout, writer.epoch, limits);
    recovery.findings.extend(restored);
    (recovery.is_founding, recovery.only_recovers) = (writer.is_founding, only_recovers);
    let owners = BTreeMap::from_iter(specs.iter().map(|spec| spec.id).zip(owners));
    let replaced =
        if has_peers { recovery.clear_for_replacements(&specs)? } else { BTreeSet::new() };
    let replacements = Vec::from_iter(specs.extract_if(.., |spec| replaced.contains(&spec.id)));
    let mut logs = recovery.run(writer.journals.into(), specs)?;
    let has_objects = logs.iter().any(OpenLog::has_objects);
    if !has_objects && !claimant.has_had_tier() {
        writer.forget_objects();
    }
    recovery.findings.extend(claimant.claim(layout, &logs)?);
    (writer.journals, writer.is_founding) = (0, false);
    save(io, layout, &mut writer)?;
    logs.extend(recovery.replace(replacements)?);
    if let Some(spec) =
        metadata_log.filter(|spec| logs.iter().any(|it| it.spec.id == spec.id && !it.is_sound()))
    {
        return Err(RecoveryError::MetadataLog(layout.log(spec.id)));
    }

    let journals = replace_journals(io, layout, shards, &limits, &mut writer)?;
    writer.journals = shards as u16;
    save(io, layout, &mut writer)?;

    let small_commits = SmallCommits::default();
    let reports = Reports::new(shards * limits.call_bytes / 2);
    let plan = |(id, journal)| Plan {
        id: ShardId(id),
        limits,
        layout: layout.clone(),
        epoch: writer.epoch,
        journal,
        small_commits: small_commits.clone(),
        reports: reports.clone(),
        state: writer.room().budget().clone(),
        has_objects,
        logs: Vec::new(),
        catalog: writer.catalog().clone(),
        writer: None,
        service: None,
        ports: None,
        policy: Default::default(),
        cluster: writer.cluster,
        starts: writer.starts.clone(),
        peers: None,
    };
    let mut plans: Vec<_> = (0..).zip(journals).map(plan).collect();
    logs.into_iter().for_each(|log| plans[owners[&log.spec.id].index()].logs.push(log));
    let cluster = writer.cluster;
    plans[0].writer = Some(writer);
    Ok(Booted { cluster, plans, findings: recovery.findings })
}

/// At a member's first start, before anything says that it has had one.
fn create_metadata_log(io: &Blocking, layout: &Layout, spec: LogSpec) -> Result<(), DiskError> {
    let mut script = Script::default();
    script.path(layout.logs(), PathOp::MakeDirectory);
    script.path(layout.root(), PathOp::SyncDirectory);
    OpenLog::create(spec, layout, &mut script);
    script.path(layout.logs(), PathOp::SyncDirectory);
    io.run(script)
}

pub(super) fn is_unused(io: &Blocking, layout: &Layout) -> Result<bool, DiskError> {
    Ok(io.list(&layout.logs())?.is_empty() && io.list(&layout.journals())?.is_empty())
}

fn save(io: &Blocking, layout: &Layout, writer: &mut Writer) -> Result<(), DiskError> {
    let mut script = Script::default();
    script.replace_each(layout.root(), &METADATA_FILES, &writer.snapshot());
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
    std::mem::take(&mut writer.deleted_logs)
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
