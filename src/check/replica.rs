//! Checks one log in the directory of a cluster's member.
//!
//! A replica that has lost a frame has broken a promise to its group, so it is never patched. A repair sets its
//! checkpoints aside. It then takes no part, and the cluster replaces it.

use std::path::Path;

use super::checker::{Checker, refuse_newer};
use super::error::CheckError;
use super::finding::{Finding, Grade, JOIN_ANEW};
use super::journals::Journals;
use super::log::check_derived;
use super::packs::Packed;
use super::saved::{check_checkpoints, check_manifest};
use super::stored_log::StoredLog;
use crate::base::ids::{Epoch, LogFile};
use crate::base::position::LogPosition;
use crate::format::checkpoint::Checkpoint;
use crate::format::consensus::Consensus;
use crate::format::manifest::Manifest;
use crate::format::section::Section;
use crate::io::DiskError;
use crate::storage::LogSpec;
use crate::storage::recovery::{Scan, Source, files_of, find_outdated};

const RETIRES: &str = "a repair retires this replica, and the cluster replaces it from the others";
const IS_NEEDED: &str =
    "it is left as it is, since the log has too few other replicas to replace it";

pub fn check(
    checker: &Checker,
    spec: &LogSpec,
    epoch: Epoch,
    journals: &mut Journals,
) -> Result<(), CheckError> {
    let (Checker { io, layout, .. }, id) = (checker, spec.id);
    checker.begin(id)?;
    let (directory, entries) = (layout.log(id), io.list(&layout.log(id))?);
    let files = files_of(&entries);
    let checkpoints = [0, 1].map(|slot| LogFile::Checkpoint { slot });
    if treatment(spec, None).0 == Grade::Rebuildable
        && !checkpoints.iter().any(|it| files.contains_key(it))
    {
        let note = Finding::new(
            Grade::Note,
            &directory,
            "it has no checkpoint",
            "the cluster replaces this replica",
        );
        checker.report(note.of(&spec.topic));
        return Ok(());
    }

    let manifest = check_manifest(checker, spec, &entries, &files)?;
    let saved =
        check_checkpoints(checker, spec, &files, false)?.filter(|it| it.consensus.is_some());
    let (grade, remedy) = treatment(spec, saved.as_ref().and_then(|it| it.consensus.as_deref()));
    let whole = |path: &Path, problem: &str| vec![Finding::new(grade, path, problem, remedy)];
    let damage = match (manifest, saved) {
        // It waits for a copy.
        (_, Some(saved)) if saved.consensus.as_ref().is_some_and(|it| it.replica.is_none()) => {
            Vec::new()
        }
        (Err(damage), _) => {
            refuse_newer(&directory, damage.cause)?;
            whole(&directory, "both copies of its manifest are damaged or missing")
        }
        (_, None) => whole(&directory, "its checkpoints are damaged or missing"),
        (Ok(manifest), Some(saved))
            if find_outdated(spec, epoch, &files, &manifest, &saved).is_some() =>
        {
            whole(
                &directory,
                "its checkpoint, its manifest or the metadata is older than its other files",
            )
        }
        (Ok(manifest), Some(saved)) => {
            let runs = journals.runs(checker, id)?;
            let stored = &StoredLog {
                spec,
                source: Source::new(io, layout, id, &files).previewed(runs, checker),
                journaled: runs.iter().map(|run| run.end()).max().unwrap_or_default(),
                distrusts_open_transactions: false,
                files,
                saved,
            };
            let damage = [
                damaged_packs(checker, spec, &manifest)?,
                damaged_segments(checker, stored, &manifest)?,
            ]
            .concat();
            if damage.is_empty() && !check_derived(checker, stored, &manifest, true)? {
                request_rebuild(checker, stored)?;
            }
            damage
        }
    };
    if grade == Grade::Rebuildable && !damage.is_empty() {
        checkpoints.iter().try_for_each(|&it| checker.set_aside(&layout.file(id.file(it))))?;
    }
    for finding in damage {
        checker.report(Finding { grade, remedy, losses: Vec::new(), ..finding }.of(&spec.topic));
    }
    Ok(())
}

/// The others have to be a majority without it: of the voters, if it is known who they are.
fn treatment(spec: &LogSpec, saved: Option<&Consensus>) -> (Grade, &'static str) {
    let assigned = spec.replica.as_deref().expect("it is a member's log");
    let is_dispensable = match saved {
        Some(Consensus { replica: Some(own), members, .. }) => members.have_quorum(|it| it != *own),
        _ => assigned.assignment.replicas.len() >= 3,
    };
    match is_dispensable {
        true if assigned.is_metadata => (Grade::BeyondRepair, JOIN_ANEW),
        true => (Grade::Rebuildable, RETIRES),
        false => (Grade::BeyondRepair, IS_NEEDED),
    }
}

fn damaged_packs(
    checker: &Checker,
    spec: &LogSpec,
    manifest: &Manifest,
) -> Result<Vec<Finding>, CheckError> {
    let mut findings = Vec::new();
    for (&partition, kept) in spec.partitions.iter().zip(&manifest.partitions) {
        for &pack in kept.packs.iter().filter_map(Section::pack).filter(|it| it.remote.is_none()) {
            findings.extend(
                Packed { spec, partition, pack, start: kept.start }.find_damage(checker)?.0,
            );
        }
    }
    Ok(findings)
}

/// Only the frames are checked. Their offsets go back wherever a leader has cut entries.
fn damaged_segments(
    checker: &Checker,
    stored: &StoredLog,
    manifest: &Manifest,
) -> Result<Vec<Finding>, CheckError> {
    let StoredLog { spec, saved, source, .. } = stored;
    let mut scan = Scan::new(source.clone(), LogPosition::start_of(manifest.first_segment));
    scan.copied_until = saved.end;
    let (mut durable, mut findings) = (saved.durable.max(stored.journaled), Vec::<Finding>::new());
    loop {
        if scan.position >= saved.end {
            scan.epoch = scan.epoch.max(saved.epoch);
        }
        if scan.next_item(|partition, _| spec.slot(partition).is_some())?.is_some() {
            continue;
        }
        let start = scan.position;
        if start >= durable {
            durable = durable.max(scan.durable_by_later_frames()?);
            if start >= durable {
                return Ok(findings);
            }
        }
        scan.skip_damage()?;
        let (path, size) =
            (checker.layout.file(spec.id.segment(start.segment())), source.size(start.segment()));
        let end = if scan.position.segment() == start.segment() {
            scan.position.in_file()
        } else {
            size.unwrap_or(0)
        };
        // One finding for each file will do, since the remedy is the same.
        let earlier = findings.pop_if(|it| it.file == path).and_then(|it| it.bytes);
        let problem = size.map_or("it is missing", |_| "its records are damaged or cut short");
        findings.push(
            Finding::in_records(&path, problem, Vec::new())
                .at(earlier.map_or(start.in_file(), |it| it.start)..end),
        );
    }
}

fn request_rebuild(
    checker: &Checker,
    StoredLog { spec, saved, .. }: &StoredLog,
) -> Result<(), DiskError> {
    let checkpoint =
        Checkpoint { sequence: saved.sequence + 1, rebuild_indexes: true, ..saved.clone() };
    checker
        .replace(&checker.layout.file(spec.id.file(checkpoint.file())), &checkpoint.encode(spec.id))
}
