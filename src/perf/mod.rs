//! The load generator: [`run`] offers a [`Workload`] to a Kafka-protocol broker, and returns a
//! [`Report`].
//!
//! Only what the broker acknowledged counts as throughput. A run fails if an acknowledged message
//! turns out to be missing or changed. However it ends, its topics, its own broker and its scratch
//! files are removed.

pub mod capacity;
mod certificate;
pub mod clients;
mod course;
mod error;
mod footprint;
mod front;
mod generator;
mod host;
mod lookups;
mod measure;
pub mod report;
mod shelves;
mod spawn;
mod subject;
#[cfg(test)]
mod tests;
mod timeline;
mod topics;
mod workload;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use self::error::Error;
pub use self::generator::Phase;
use self::generator::Slice;
pub use self::host::cpus_of;
pub use self::measure::Progress;
pub use self::report::Report;
use self::spawn::OwnBroker;
pub use self::spawn::Spawn;
use self::subject::Subject;
use self::topics::Topics;
pub use self::workload::{SETTINGS, TLS, TOPIC_CONFIG, Workload};
use crate::client::Security;

/// The run stops when free space falls to this, plus what [`RESERVE_SLICES`] slices write.
const RESERVE_BYTES: u64 = 512 << 20;
const RESERVE_SLICES: u64 = 8;
/// Descriptors that the process needs beside one for each connection and four for each CPU.
const SPARE_FILES: u64 = 64;

/// Everything that decides a run.
#[derive(Clone, Debug)]
pub struct Settings {
    pub workload: Workload,
    /// The report's name beside others.
    pub label: String,
    pub target: Target,
    /// For an outside broker. One that the run starts has [`OwnBroker::security`].
    pub security: Security,
    /// The generator runs a thread on each of these, or on as many as it has connections.
    pub cpus: Vec<usize>,
    /// How long the broker may take over anything.
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum Target {
    /// A keelmq started for this run, with its scratch files under `dir`.
    Own { spawn: Spawn, dir: PathBuf },
    /// A running broker. If it is on this machine, its process gives its CPU time and memory, and a
    /// directory on its disk lets the run stop before that disk is full.
    Outside { address: String, pid: Option<u32>, dir: Option<PathBuf> },
}

impl Target {
    fn dir(&self) -> Option<&Path> {
        match self {
            Self::Own { dir, .. } => Some(dir),
            Self::Outside { dir, .. } => dir.as_deref(),
        }
    }
}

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
        // Ctrl-C reaches a broker of our own too, and its exit is then no news.
        Err(_) if interrupt.load(Ordering::Relaxed) => Err(Error::Interrupted),
        outcome => outcome,
    }
}

struct Run<'a> {
    settings: &'a Settings,
    interrupt: &'a AtomicBool,
    progress: &'a (dyn Fn(Progress) + Sync),
}

impl Run<'_> {
    fn with_broker(&self) -> Result<Report, Error> {
        let Settings { workload, target, security, cpus, timeout, .. } = self.settings;
        let connections = u64::from(workload.connections + workload.consumers);
        allow_open_files(connections + 4 * cpus.len() as u64)?;
        self.check_space(workload.planned_bytes())?;

        match target {
            Target::Own { spawn, dir } => {
                let mut broker = OwnBroker::start(spawn, dir, *timeout)?;
                let settings = &Settings { security: broker.security(), ..self.settings.clone() };
                let run = Run { settings, ..*self };
                // Its topics go with its directory.
                Topics::connect(&broker.address, &settings.security, *timeout)
                    .and_then(|mut topics| run.measure(&mut topics, Subject::own(&mut broker)))
                    .map_err(|error| broker.explain(error))
            }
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
            Target::Outside { address, pid, .. } => {
                if let Some(pid) = pid.filter(|&pid| host::cpu_time(pid).is_none()) {
                    return Err(Error::NoSuchProcess(pid));
                }
                let mut topics = Topics::connect(address, security, *timeout)?;
                match (self.measure(&mut topics, Subject::outside(*pid)), topics.delete()) {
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

    /// Shows a slice, and decides whether the run may go on.
    fn watch(&self, slice: &Slice) -> Result<(), Error> {
        check_interrupt(self.interrupt)?;
        (self.progress)(Progress::of(slice));
        // Small messages take more room for their framing than for themselves.
        let message_bytes = u64::from(self.settings.workload.size_bytes) + 128;
        self.check_space(RESERVE_SLICES * slice.tally.produced.messages * message_bytes)
    }

    fn check_space(&self, more_bytes: u64) -> Result<(), Error> {
        let Some(dir) = self.settings.target.dir() else { return Ok(()) };
        let free_bytes =
            host::free_bytes(dir).map_err(|source| Error::Scratch { dir: dir.into(), source })?;
        let needed_bytes = RESERVE_BYTES.saturating_add(more_bytes);
        if free_bytes < needed_bytes {
            return Err(Error::DiskFull { dir: dir.into(), free_bytes, needed_bytes });
        }
        Ok(())
    }
}

fn check_interrupt(interrupt: &AtomicBool) -> Result<(), Error> {
    if interrupt.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}

/// Makes room for `count` descriptors, and the spare ones.
fn allow_open_files(count: u64) -> Result<(), Error> {
    let needed = count + SPARE_FILES;
    match host::raise_open_file_limit() {
        Some(limit) if limit < needed => Err(Error::OpenFiles { needed, limit }),
        _ => Ok(()),
    }
}

fn pin(cpus: &[usize]) -> Result<(), Error> {
    crate::base::cpus::pin_thread(cpus).map_err(|source| Error::Pin { cpus: cpus.into(), source })
}
