//! Verifies a stopped broker's directory, and repairs it.
//!
//! It reads every checksum with recovery's own code, and sees the logs as a start would leave them:
//! with the [`journals`] laid over the segments, and without their torn tails. What always holds:
//!
//! - A check writes nothing. A repair is the same walk, which also writes [`drafts`] of the files that
//!   it would change, and then puts all of them in place or none.
//! - A repair deletes nothing, and gives up only what a [`Finding`] has named.
//! - No offset moves or is used again, and no record of an aborted transaction becomes committed.
//! - In a cluster it gives up no record. A damaged [`replica`] is retired, for the others to replace.
//! - It never guesses at metadata. What has lost both of its copies is left as it is.
//! - It holds one journal's live records and the state of one log, however large the directory is.

mod checker;
mod derived;
mod drafts;
mod error;
mod finding;
mod gap;
mod holes;
mod journals;
mod log;
mod observer;
mod packs;
mod replica;
mod rewrite;
mod saved;
mod segments;
mod stored_log;
mod transactions;

use rand::SeedableRng;
use rand::rngs::StdRng;

use self::checker::Checker;
use self::journals::Journals;
use crate::format::layout::{Layout, REPAIRING, RESTORING, parse_log};
use crate::format::mirrored::METADATA_FILES;
use crate::io::{Blocking, DiskError, PathOp};
use crate::meta::{Internal, Writer};
use crate::storage::LogSpec;
use crate::storage::recovery::{RecoveryError, is_unwritten, last_start, read_metadata};

pub use self::error::CheckError;
pub use self::finding::{Finding, Grade, Loss};
pub use self::observer::{Mode, Observer, Summary};

/// The caller holds the directory's lock.
pub fn run(
    io: &Blocking,
    layout: &Layout,
    mode: Mode,
    observer: &dyn Observer,
) -> Result<Summary, CheckError> {
    if !is_data_directory(io, layout)? {
        return Err(CheckError::NoData(layout.root().into()));
    }
    let checker = &Checker::new(io, layout, mode, observer);
    let mut set_aside = None;
    if mode == Mode::Repair {
        if io.list(layout.root())?.iter().any(|entry| entry.name == REPAIRING) {
            set_aside = Some(drafts::finish(io, layout)?);
        }
        // A kill may have come before the name was gone for good, and it would commit the new drafts.
        io.path(layout.root(), PathOp::SyncDirectory)?;
        drafts::discard(io, layout)?;
    }
    if let Some(writer) = check_metadata(checker)? {
        check_logs(checker, &writer)?;
    }
    match (checker.transcript(), mode) {
        (Ok(_), Mode::Check) => {}
        (Ok(findings), Mode::Repair) => {
            set_aside = drafts::commit(io, layout, &findings)?.or(set_aside);
        }
        (Err(cause), Mode::Check) => return Err(CheckError::Unseen(cause)),
        (Err(cause), Mode::Repair) => {
            drafts::discard(io, layout)?;
            return Err(CheckError::Unseen(cause));
        }
    }
    Ok(Summary { set_aside, ..checker.summary() })
}

fn is_data_directory(io: &Blocking, layout: &Layout) -> Result<bool, DiskError> {
    let is_metadata = |name: &str| METADATA_FILES.contains(&name) || name == RESTORING;
    Ok(io.list(layout.root())?.iter().any(|entry| is_metadata(&entry.name))
        || io.list(&layout.logs())?.iter().any(|entry| parse_log(&entry.name).is_some()))
}

/// `None` if nothing is known of the topics.
fn check_metadata(checker: &Checker) -> Result<Option<Writer>, CheckError> {
    let Checker { io, layout, .. } = *checker;
    let mirrored = match read_metadata(io, layout) {
        Err(RecoveryError::Foreign(path)) => {
            let problem = "it and its copy are those of different clusters";
            let remedy =
                "nothing is checked or changed; take away the one that is not this directory's";
            checker.report(Finding::new(Grade::BeyondRepair, &path, problem, remedy));
            return Ok(None);
        }
        mirrored => mirrored?,
    };
    checker.check_mirrored(layout.root(), METADATA_FILES, &mirrored, None)?;
    let writer = mirrored.best().and_then(|(snapshot, changes)| {
        Ok(Writer::restore(
            snapshot,
            changes,
            1,
            crate::meta::Room::none(),
            true,
            StdRng::seed_from_u64(0),
        )?)
    });
    match writer {
        Ok(mut writer) => {
            writer.catch_up(last_start(io, layout)?);
            Ok(Some(writer))
        }
        Err(damage) => checker.report_lost_copies(&layout.metadata(), damage, None).map(|()| None),
    }
}

fn check_logs(checker: &Checker, writer: &Writer) -> Result<(), CheckError> {
    let topics = writer.catalog().stored_topics();
    let mut specs = Vec::from_iter(topics.flat_map(|topic| topic.logs()).map(|(_, spec)| spec));
    // Until its first start, a founder's logs are those of a single node.
    let cluster = writer.catalog().cluster.as_ref().filter(|_| !writer.is_founding);
    specs.extend(cluster.map(|it| it.log_spec()));
    specs.sort_by_key(|spec| spec.id);
    report_orphans(checker, writer, &specs)?;
    checker.expect(&specs)?;

    let mut journals = Journals::check(checker, writer.journals.into(), cluster.is_some())?;
    if cluster.is_some() {
        specs.sort_by_key(|spec| journals.holding(spec.id));
        return specs
            .iter()
            .try_for_each(|spec| replica::check(checker, spec, writer.epoch, &mut journals));
    }
    // Whether open transactions can be trusted depends on their coordinators' logs.
    let is_coordinators = |spec: &LogSpec| spec.topic == Internal::Transactions.topic_name();
    specs.sort_by_key(|spec| (!is_coordinators(spec), journals.holding(spec.id)));
    let mut distrusts_open_transactions = false;
    for spec in &specs {
        let has_lost =
            log::check(checker, spec, writer.epoch, &mut journals, distrusts_open_transactions)?;
        distrusts_open_transactions |= has_lost && is_coordinators(spec);
    }
    journals.draft_repair(checker, writer)
}

/// `specs` are in the order of their ids.
fn report_orphans(checker: &Checker, writer: &Writer, specs: &[LogSpec]) -> Result<(), DiskError> {
    let Checker { io, layout, .. } = *checker;
    for log in io.list(&layout.logs())?.iter().filter_map(|entry| parse_log(&entry.name)) {
        if specs.binary_search_by_key(&log, |spec| spec.id).is_err()
            && !writer.deleted_logs.contains(&log)
            && !is_unwritten(&io.list(&layout.log(log))?)
        {
            let problem = "it holds records but belongs to no topic";
            let remedy =
                "it is left as it is; restore the metadata that has its topic, or take it away";
            checker.report(Finding::new(Grade::BeyondRepair, &layout.log(log), problem, remedy));
        }
    }
    Ok(())
}
