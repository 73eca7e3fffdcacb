//! The capacity test: [`run`] inspects the system, probes the disk, searches for the highest rate
//! that a real broker or cluster carries within a latency target, and may then hold a rate for hours
//! or search again with one node down.
//!
//! It writes only inside one fresh directory, or to fresh topics of a running cluster, never more
//! than a fixed space at a time, and removes them however it ends. Once it has begun it always gives
//! a [`Report`], which after a failure or an interrupt holds what was measured until then.
//!
//! `system`, `disk`, `load` and [`network`] measure. `search`, `verdict`, `doubt`, `drift` and
//! `warnings` judge, and do no I/O. [`fleet`] and [`sizing`] work on [`saved`] reports.

mod cold;
mod context;
mod disk;
mod doubt;
mod drift;
mod error;
#[cfg(test)]
mod examples;
pub mod fleet;
mod layout;
mod load;
mod members;
pub mod network;
mod report;
pub mod saved;
mod scratch;
mod search;
mod settings;
pub mod show;
mod site;
pub mod sizing;
mod steps;
mod system;
mod verdict;
mod warnings;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

pub use self::context::Progress;
use self::context::Test;
pub use self::error::Error;
use self::layout::Layout;
use self::members::{Members, Survey};
use self::report::ClusterFacts;
pub use self::report::{Goal, Report, Trial};
use self::scratch::Scratch;
pub use self::settings::{RECORD_BYTES, Settings, Subject};
use self::system::Facts;
use super::host;

/// Also the fewest that carry on without one of them.
pub const USUAL_REPLICAS: u16 = 3;
/// A running cluster's free space is not known, so it is asked for less than a disk under test.
const RUNNING_MESSAGE_BYTES: u64 = 8 << 30;

/// Makes one test, which ends early once `interrupt` is set. An error means that nothing was begun.
pub fn run(
    settings: &Settings,
    interrupt: &AtomicBool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Report, Error> {
    let test = Test { settings, scratch: None, space_bytes: 0, replicas: 1, interrupt, progress };
    let (mut report, facts) = match &settings.subject {
        Subject::Own { dir, nodes, .. } => test.on_own(dir, *nodes)?,
        Subject::Running { address, security, pids } => {
            let members = Survey::connect(address, security)?.members(interrupt)?;
            let cluster = ClusterFacts {
                on_this_machine: members.is_on_this_machine,
                address: Some(address.clone()),
                security: security.describe(),
                nodes: (members.up.len() + members.down.len()) as u32,
                generator_link_bytes_per_s: members.local_ip.and_then(system::link_bytes_per_s),
                ..ClusterFacts::default()
            };
            test.on_running(cluster, &members, pids)?
        }
    };
    report.warnings.extend(warnings::of_test(&report, &facts));
    doubt::conclude(&mut report);
    report.acceptance = verdict::acceptance(&report);
    Ok(report)
}

impl Test<'_> {
    fn on_own(self, dir: &Path, nodes: u16) -> Result<(Report, Facts), Error> {
        let (settings, layout) = (self.settings, self.largest_layout(nodes.into(), true));
        let scratch =
            Scratch::create(dir, settings.space_bytes, layout.least_bytes(&settings.goal))?;
        let (space_bytes, replicas) = (scratch.space_bytes, layout.replicas);
        let mut facts = system::inspect(&scratch, layout.shards as usize);
        let mut report = Report::begin(settings, space_bytes, host::describe(Some(dir)));
        report.disk_size_bytes = system::size_bytes(dir);
        report.cluster = (nodes > 1).then(|| ClusterFacts {
            spawned: true,
            on_this_machine: true,
            nodes: nodes.into(),
            replicas,
            ..ClusterFacts::default()
        });

        let test = Test { scratch: Some(&scratch), space_bytes, replicas, ..self };
        let outcome = match (warnings::blockers(&facts, space_bytes), facts.backend.clone()) {
            (blockers, Some(Ok(backend))) if blockers.is_empty() => {
                (report.driver, report.file_io) =
                    (Some(backend.driver.name().into()), Some(backend.caching.name().into()));
                let (outcome, other_load_cores) = system::watch_others(&settings.cpus, || {
                    test.on_a_thread(|| {
                        disk::probe(&test, &scratch, &backend, &mut report)?;
                        test.measure(&mut report)
                    })
                });
                facts.other_load_cores = other_load_cores;
                outcome
            }
            (blockers, _) => {
                let causes: Vec<_> = blockers.iter().map(ToString::to_string).collect();
                report.warnings = blockers;
                Err(Error::Blocked(causes.join("; also, ")))
            }
        };
        report.peak_space_bytes = scratch.peak_bytes();
        let failures = outcome.err().into_iter().chain(scratch.remove().err());
        report.error = failures.map(|it| it.to_string()).reduce(|a, b| format!("{a}; also, {b}"));
        report.warnings.extend(warnings::of_system(&facts, &report.host));
        Ok((report, facts))
    }

    fn on_running(
        self,
        cluster: ClusterFacts,
        members: &Members,
        pids: &[u32],
    ) -> Result<(Report, Facts), Error> {
        let (settings, layout) = (self.settings, self.largest_layout(cluster.nodes, false));
        check_cluster(settings, &layout, members, pids)?;
        let least_bytes = layout.least_bytes(&settings.goal);
        let space_bytes =
            settings.space_bytes.unwrap_or(least_bytes.saturating_add(RUNNING_MESSAGE_BYTES));
        if space_bytes < least_bytes {
            return Err(Error::SpaceTooSmall { least_bytes });
        }
        let mut report = Report::begin(settings, space_bytes, host::describe(None));
        report.cluster = Some(ClusterFacts { replicas: layout.replicas, ..cluster });

        let test = Test { space_bytes, replicas: layout.replicas, ..self };
        let outcome = test.on_a_thread(|| test.measure(&mut report));
        report.error = outcome.err().map(|error| error.to_string());
        let backlog_bytes = layout.backlog_bytes(&settings.goal) * u64::from(layout.replicas);
        let written_bytes = report.trials().map(|trial| trial.written_bytes).max();
        report.peak_space_bytes = written_bytes.map_or(0, |bytes| bytes + backlog_bytes);
        Ok((report, Facts { is_debug_build: cfg!(debug_assertions), ..Facts::default() }))
    }

    fn largest_layout(&self, nodes: u32, is_own: bool) -> Layout {
        let shards = self.settings.shard_counts.last().map_or(1, |&count| count as u32);
        let usual = nodes.clamp(1, USUAL_REPLICAS.into()) as u16;
        Layout { nodes, shards, replicas: self.settings.replicas.unwrap_or(usual), is_own }
    }

    /// Measuring moves a thread between CPUs, and the caller's must stay where it is.
    fn on_a_thread(&self, work: impl FnOnce() -> Result<(), Error> + Send) -> Result<(), Error> {
        let outcome = std::thread::scope(|scope| scope.spawn(work).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|error| {
            // Ctrl-C also ends the test's own brokers, so the interrupt is the error to report.
            let must_be_told = self.scratch.is_none() && matches!(error, Error::TopicsLeft(_));
            match self.interrupt.load(Ordering::Relaxed) && !must_be_told {
                true => super::Error::Interrupted.into(),
                false => error,
            }
        })
    }
}

/// Refuses what a running cluster cannot do, before any load is sent to it.
fn check_cluster(
    settings: &Settings,
    layout: &Layout,
    members: &Members,
    pids: &[u32],
) -> Result<(), Error> {
    let (Layout { nodes, replicas, .. }, up) = (*layout, members.up.len());
    let problem = if u32::from(replicas) > nodes {
        format!("--replicas {replicas} needs as many nodes, and the cluster has {nodes}")
    } else if settings.node_down.is_some() && replicas < USUAL_REPLICAS {
        format!("--node-down needs three nodes and replicas, and there are {nodes} and {replicas}")
    } else if let Some(node) = members.down.first().filter(|_| settings.node_down.is_some()) {
        format!("node {node} is down already; start it, or measure without --node-down")
    } else if !pids.is_empty() && pids.len() != up {
        format!("--broker-pid must name a process for each of the {up} nodes that are up")
    } else if let Some(&pid) = pids.iter().find(|&&pid| host::cpu_time(pid).is_none()) {
        return Err(super::Error::NoSuchProcess(pid).into());
    } else {
        return Ok(());
    };
    Err(Error::Unfit(problem))
}
