//! What clients cost a broker apart from their records: commits, rebalances, idle partitions and
//! transactions.
//!
//! Each run has a broker of its own, or a topic and groups of its own on a running one, which it
//! deletes. Each of its clients is a thread that blocks. A run fails if the broker refuses a request,
//! loses a commit or a message, or gives a partition to two members.

mod broker;
mod commits;
mod idle;
mod members;
mod transactions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use self::broker::{BrokerHandle, TIMEOUT};
pub use self::commits::Commits;
pub use self::idle::Idle;
pub use self::members::Members;
pub use self::transactions::Transactions;
use super::generator::Micros;
use super::{Error, Target, allow_open_files, check_interrupt, host, pin};
use crate::client::{Cluster, Connection, Security, Topic};

const WARMUP: Duration = Duration::from_secs(1);
/// The heartbeat interval of stock clients on the classic protocol.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// The longest that a thread sleeps without looking whether the run is over.
const MAX_SLEEP: Duration = Duration::from_millis(200);

/// The broker and the CPUs that runs use.
pub struct Setup<'a> {
    pub target: Target,
    pub security: Security,
    /// The clients' CPUs. The calling thread is left on them.
    pub cpus: Vec<usize>,
    pub interrupt: &'a AtomicBool,
}

/// What one run measured. Each name ends in its unit, and what is not known is NaN.
pub struct Figures {
    pub label: &'static str,
    pub values: Vec<(&'static str, f64)>,
}

fn or_nan(bytes: Option<u64>) -> f64 {
    bytes.map_or(f64::NAN, |bytes| bytes as f64)
}

fn percentiles(latency: &Micros) -> [(&'static str, f64); 4] {
    let names = [("p50_us", 50.0), ("p99_us", 99.0), ("p99_9_us", 99.9), ("max_us", 100.0)];
    names.map(|(name, at)| (name, latency.0.value_at_percentile(at) as f64))
}

/// A broker with one topic, and the clients that are at work on it.
struct Run<'a> {
    broker: BrokerHandle,
    topic: Topic,
    interrupt: &'a AtomicBool,
    is_over: Arc<AtomicBool>,
}

impl<'a> Run<'a> {
    fn start(setup: &Setup<'a>, partitions: u32, clients: u32) -> Result<Self, Error> {
        allow_open_files(2 * u64::from(clients))?;
        let broker = BrokerHandle::open(&setup.target, &setup.security)?;
        pin(&setup.cpus)?;
        let topic = broker.cluster()?.create_topic(&broker.name, Some(partitions as i32), &[])?;
        Ok(Self { broker, topic, interrupt: setup.interrupt, is_over: Arc::default() })
    }

    fn connection(&self) -> Result<Connection, Error> {
        Ok(self.broker.connection()?)
    }

    fn cluster(&self) -> Result<Cluster, Error> {
        let mut cluster = self.broker.cluster()?;
        cluster.stop_on(Arc::clone(&self.is_over));
        Ok(cluster)
    }

    /// Runs so many clients for as long as `direct` takes, or until one of them fails.
    fn with_clients<C: Send, D>(
        &self,
        count: u32,
        client: impl Fn(u32) -> Result<C, Error> + Sync,
        direct: impl FnOnce() -> Result<D, Error>,
    ) -> Result<(Vec<C>, D), Error> {
        let end = || self.is_over.store(true, Ordering::Relaxed);
        let client = &|number| client(number).inspect_err(|_| end());
        thread::scope(|scope| {
            let spawn = |number| thread::Builder::new().spawn_scoped(scope, move || client(number));
            let threads: Result<Vec<_>, _> = (0..count).map(spawn).collect();
            let threads =
                threads.inspect_err(|_| end()).map_err(Error::system("start a client"))?;
            let directed = direct();
            end();
            let outcomes = threads.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            let outcomes: Result<Vec<_>, _> = outcomes.collect();
            // Ctrl-C also ends the broker, so the interrupt is reported and not the clients' errors.
            check_interrupt(self.interrupt)?;
            Ok((outcomes?, directed?))
        })
    }

    /// Sleeps until `time`, and returns whether the run goes on.
    fn lasts_until(&self, time: Instant) -> bool {
        while !self.is_over.load(Ordering::Relaxed) && !self.interrupt.load(Ordering::Relaxed) {
            match time.checked_duration_since(Instant::now()).filter(|it| !it.is_zero()) {
                Some(left) => thread::sleep(left.min(MAX_SLEEP)),
                None => return true,
            }
        }
        false
    }

    /// Lets `time` pass. Its error gives way to that of the client that ended the run.
    fn pass(&self, time: Duration) -> Result<(), Error> {
        self.lasts_until(Instant::now() + time).then_some(()).ok_or(Error::Interrupted)
    }

    fn wait_for(&self, what: &'static str, holds: impl Fn() -> bool) -> Result<(), Error> {
        let since = Instant::now();
        while !holds() {
            if since.elapsed() > TIMEOUT {
                return Err(Error::Unsettled { what, waited: TIMEOUT });
            }
            self.pass(Duration::from_millis(2))?;
        }
        Ok(())
    }

    /// The broker's CPU time so far.
    fn cpu_s(&self) -> f64 {
        self.broker.pid().and_then(host::cpu_time).map_or(f64::NAN, |time| time.as_secs_f64())
    }

    fn peak_rss(&self) -> (&'static str, f64) {
        ("peak_rss_bytes", or_nan(self.broker.pid().and_then(host::peak_rss_bytes)))
    }
}
