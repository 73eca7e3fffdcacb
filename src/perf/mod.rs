//! The load generator: [`run`] offers a [`Workload`] to a Kafka-protocol broker or cluster, and returns a
//! [`Report`].
//!
//! Only what the broker acknowledged counts as throughput. A run fails if an acknowledged message
//! turns out to be missing or changed. However it ends, its topics, its own broker and its scratch
//! files are removed.

pub mod capacity;
mod certificate;
pub mod clients;
mod context;
mod error;
mod footprint;
mod generator;
mod host;
mod index_files;
mod leaders;
mod log_start;
mod lookups;
mod measure;
mod measured_broker;
mod neighbour;
mod own_cluster;
mod process;
mod reading;
pub mod report;
mod settings;
mod spawn;
mod spikes;
mod steps;
pub mod sweep;
#[cfg(test)]
mod tests;
mod timeline;
mod topics;
mod trace_reader;
mod workers;
mod workload;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use self::context::Run;
pub use self::error::Error;
pub use self::generator::Phase;
pub use self::host::cpus_of;
pub use self::measure::Progress;
use self::measured_broker::MeasuredBroker;
use self::own_cluster::OwnCluster;
use self::process::{allow_open_files, check_interrupt, pin};
pub use self::report::Report;
pub use self::settings::{Settings, Target};
pub use self::spawn::Spawn;
use self::topics::Topics;
pub use self::workload::{SETTINGS, TLS, TOPIC_CONFIG, Workload};

/// Makes one run. Calls `progress` four times a second, and ends early once `interrupt` is set.
pub fn run(
    settings: &Settings,
    interrupt: &AtomicBool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Report, Error> {
    settings.workload.check().map_err(Error::Workload)?;
    let run = Run { settings, interrupt, progress };
    // On a thread of its own, because it moves between CPUs and the caller's must not.
    let outcome = std::thread::scope(|scope| scope.spawn(|| run.with_broker()).join());
    match outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
        Err(error @ Error::TopicsLeft { .. }) => Err(error),
        // Ctrl-C also ends a broker that the run started, so the interrupt is the error to report.
        Err(_) if interrupt.load(Ordering::Relaxed) => Err(Error::Interrupted),
        outcome => outcome,
    }
}

impl Run<'_> {
    fn with_broker(&self) -> Result<Report, Error> {
        let Settings { workload, target, security, cpus, timeout, .. } = self.settings;
        let connections = u64::from(workload.connections + workload.consumers)
            + 4 * workload.workers.unwrap_or(0);
        allow_open_files(connections + 4 * cpus.len() as u64)?;
        self.check_space(workload.planned_bytes())?;

        match target {
            Target::Own { spawn, nodes, dir } => self.with_own_cluster(spawn, *nodes, dir),
            Target::Outside { .. } if workload.restart => Err(Error::Workload(
                "only a broker that the run starts can be restarted; add --restart=false".into(),
            )),
            Target::Outside { .. } if workload.lookups.is_some() => Err(Error::Workload(
                "look-ups are measured only on a broker that the run starts; add --lookups 0"
                    .into(),
            )),
            Target::Outside { .. } if workload.tls && security.tls.is_none() => {
                Err(Error::Workload(
                    "it is over TLS; give the broker's TLS port, with --tls or --ca-file".into(),
                ))
            }
            Target::Outside { address, pids, .. } => {
                if let Some(&pid) = pids.iter().find(|&&pid| host::cpu_time(pid).is_none()) {
                    return Err(Error::NoSuchProcess(pid));
                }
                let mut topics = Topics::connect(address, security, *timeout)?;
                match (self.measure(&mut topics, MeasuredBroker::outside(pids)), topics.delete()) {
                    (outcome, Ok(())) => outcome,
                    (Ok(mut report), Err(left)) => {
                        report.warnings.push(left.to_string());
                        Ok(report)
                    }
                    (Err(cause), Err(left)) => Err(Error::TopicsLeft { cause: cause.into(), left }),
                }
            }
        }
    }

    /// The cluster's topics are deleted with its directories.
    fn with_own_cluster(&self, spawn: &Spawn, nodes: u16, dir: &Path) -> Result<Report, Error> {
        let mut settings = self.settings.clone();
        own_cluster::check(&settings.workload, spawn, nodes).map_err(Error::Workload)?;
        if nodes > 1 {
            settings.workload.replication_factor = Some(settings.local_copies() as i16);
        }
        let mut cluster = OwnCluster::start(spawn, nodes, dir, settings.timeout, self.interrupt)?;
        settings.security = cluster.first().security();
        let run = Run { settings: &settings, ..*self };
        let report =
            Topics::connect(&cluster.first().address, &settings.security, settings.timeout)
                .and_then(|mut topics| {
                    topics.await_nodes(nodes.into(), self.interrupt)?;
                    run.measure(&mut topics, MeasuredBroker::own(&mut cluster))
                })
                .map_err(|error| cluster.explain(error))?;
        // The others carry on without a follower, so no request shows that it has died.
        cluster.exit().map_or(Ok(report), Err)
    }
}
