//! The threads that offer the load. Each has a CPU, an epoll set and its own connections, and
//! reports a [`Slice`] four times a second. They share only the read-only [`Plan`] and, once the
//! producers have finished, the [`AckTotals`].
//!
//! The generator has to outrun the broker from one core. A request is a copy of a template with a
//! few fields patched, and allocates nothing. A readiness event costs one read, one look at the
//! clock, and one write for everything that the connection may then send.

mod assignment;
mod checker;
mod consumer;
mod delays;
mod link;
mod payload;
mod plan;
mod producer;
mod tally;
mod values;
mod wire;
mod worker;

use std::sync::atomic::Ordering;
use std::sync::mpsc;

pub use self::assignment::Assignment;
pub use self::consumer::Consumer;
pub use self::delays::Stretch;
pub use self::payload::{Payload, Stamp};
pub use self::plan::{AckTotals, Clock, Mode, Partition, Phase, Plan, TICK};
pub use self::producer::Producer;
pub use self::tally::{Count, Micros, Slice, Tally};
pub use self::wire::{CLIENT_ID, check_fetch_version, check_produce_version};
use self::worker::Worker;
use super::Error;
use crate::io::bench::run_only_when_idle;

/// Runs each assignment on a thread, and gives `watch` the sum of their slices, in order. Their plans
/// share a clock. The first error, from a thread or from `watch`, ends the run.
pub fn generate(
    assignments: Vec<Assignment>,
    cpus: &[usize],
    mut watch: impl FnMut(Slice) -> Result<(), Error>,
) -> Result<(), Error> {
    let plans: Vec<_> = assignments.iter().map(|assignment| assignment.plan).collect();
    std::thread::scope(|scope| {
        let mut reports = Vec::new();
        let outcome = assignments.into_iter().try_for_each(|assignment| {
            let (cpu, (report, receiver)) = (cpus[assignment.thread_number], mpsc::channel());
            reports.push(receiver);
            let body = move || {
                if let Err(error) = work(assignment, cpu, report.clone()) {
                    // Nobody listens if another thread has failed first.
                    let _ = report.send(Err(error));
                }
            };
            let thread = std::thread::Builder::new().name(format!("bench-{cpu}"));
            thread.spawn_scoped(scope, body).map(drop).map_err(Error::system("start a thread"))
        });
        let outcome = outcome.and_then(|()| {
            while let Some(slice) = next_slice(&reports)? {
                watch(slice)?;
            }
            Ok(())
        });
        plans.iter().for_each(|plan| plan.abandoned.store(true, Ordering::Relaxed));
        outcome
    })
}

/// All threads cut their slices at the same times, so one from each covers one interval.
fn next_slice(reports: &[mpsc::Receiver<Result<Slice, Error>>]) -> Result<Option<Slice>, Error> {
    let mut sum: Option<Slice> = None;
    for slice in reports.iter().filter_map(|report| report.recv().ok()) {
        match &mut sum {
            Some(sum) => sum.join(slice?),
            None => sum = Some(slice?),
        }
    }
    Ok(sum)
}

fn work(
    assignment: Assignment,
    cpu: usize,
    report: mpsc::Sender<Result<Slice, Error>>,
) -> Result<(), Error> {
    super::pin(&[cpu])?;
    if assignment.is_background {
        run_only_when_idle().map_err(Error::system("lower a thread's priority"))?;
    }
    Worker::new(assignment, report)?.run()
}
