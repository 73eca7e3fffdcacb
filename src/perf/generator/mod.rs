//! The threads that offer the load. Each has a CPU, an epoll set and its own connections, and
//! reports a [`Slice`] four times a second. They share only the read-only [`Plan`] and, once the
//! producers have finished, the [`Ledger`].
//!
//! The generator has to outrun the broker from one core. A request is a copy of a template with a
//! few fields patched, and allocates nothing. A readiness event costs one read, one look at the
//! clock, and one write for everything that the connection may then send.

mod consumer;
mod link;
mod payload;
mod plan;
mod producer;
mod tally;
mod wire;
mod worker;

use std::sync::atomic::Ordering;
use std::sync::mpsc;

pub use self::consumer::Consumer;
pub use self::payload::{Mismatch, Payload, STAMP_BYTES};
pub use self::plan::{Clock, Ledger, Mode, Partition, Phase, Plan, TICK};
pub use self::producer::Producer;
pub use self::tally::{Count, Micros, Slice, Tally};
pub use self::wire::check_versions;
use self::worker::Worker;
use super::Error;

/// Runs `plan` with a thread on each of `cpus`, and gives `watch` the sum of their slices, in
/// order. The first error, from a thread or from `watch`, ends the run.
pub fn generate(
    plan: &Plan,
    cpus: &[usize],
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    mut watch: impl FnMut(Slice) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut crews: Vec<_> = cpus.iter().map(|_| (Vec::new(), Vec::new())).collect();
    let first_consumer = producers.len();
    for (number, producer) in producers.into_iter().enumerate() {
        crews[number % cpus.len()].0.push(producer);
    }
    for (number, consumer) in consumers.into_iter().enumerate() {
        crews[(first_consumer + number) % cpus.len()].1.push(consumer);
    }

    std::thread::scope(|scope| {
        let mut reports = Vec::new();
        let start = |(&cpu, (producers, consumers))| {
            let (report, receiver) = mpsc::channel();
            reports.push(receiver);
            let work = move || {
                let outcome = super::pin(&[cpu])
                    .and_then(|()| Worker::new(plan, producers, consumers, report.clone())?.run());
                if let Err(error) = outcome {
                    // Nobody listens if another thread has failed first.
                    let _ = report.send(Err(error));
                }
            };
            let thread = std::thread::Builder::new().name(format!("bench-{cpu}"));
            thread.spawn_scoped(scope, work).map(drop).map_err(Error::system("start a thread"))
        };
        let outcome = cpus.iter().zip(crews).try_for_each(start).and_then(|()| {
            while let Some(slice) = next_slice(&reports)? {
                watch(slice)?;
            }
            Ok(())
        });
        plan.abandoned.store(true, Ordering::Relaxed);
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
