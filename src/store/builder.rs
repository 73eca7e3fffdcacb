//! Opens a store: divides its memory, and starts its threads.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use nix::sys::resource::{Resource, getrlimit};

use super::blocking::SPIN;
use super::service::{self, Link, NoWire, Tuning};
use super::{Error, Result, Store};
use crate::base::cpus;
use crate::base::limits::{Limits, MIN_SHARD_BYTES, PROCESS_BYTES};
use crate::base::units::{MIB, format_bytes};
use crate::format::layout::Layout;
use crate::io::blocking_pool::{self, BlockingPool};
use crate::io::{Backend, Blocking, DriverChoice, lock};
use crate::shard::{ShardThreads, boot};

const DEFAULT_SHARD_BYTES: usize = 48 * MIB;

/// Chooses a store's memory and CPUs. Neither is stored, so both may differ at each opening.
///
/// ```
/// # let directory = tempfile::tempdir_in(".")?;
/// let store = keelmq::store::Store::builder().memory(256 << 20).open(&directory)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    memory_bytes: Option<usize>,
    cpus: Option<Vec<usize>>,
}

impl Builder {
    /// About the most that the store adds to the process's resident memory. By default it is 8 MiB
    /// and 48 MiB a shard, and the least is 8 MiB and 16 MiB a shard.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory_bytes: Some(bytes), ..self }
    }

    /// Runs a shard pinned to each of these CPUs, and spreads the containers over them. By default
    /// there is one shard, which may run wherever the opening thread may.
    pub fn cpus(self, cpus: impl IntoIterator<Item = usize>) -> Self {
        Self { cpus: Some(cpus.into_iter().collect()), ..self }
    }

    /// Opens the store in `directory`, and creates it if need be.
    ///
    /// It uses io_uring where that is allowed, and otherwise epoll. The environment variable
    /// `KEELMQ_IO`, as `uring` or `epoll`, settles which.
    pub fn open(self, directory: impl AsRef<Path>) -> Result<Store> {
        let masks = self.masks()?;
        let mut limits = self.limits(masks.len())?;
        // The process may change its working directory.
        let directory = std::path::absolute(directory).map_err(Error::Storage)?;
        let lock = lock::lock_directory(&directory).map_err(Error::of_disk)?;
        let lock = lock.ok_or_else(|| Error::Locked(directory.clone()))?;
        limits.disk_reserve_bytes = lock::default_reserve_bytes(&lock);

        let (report, started) = mpsc::channel();
        let thread = spawn("keelmq", move || {
            let (blocking_pool, worker) = blocking_pool::channel();
            let worker = spawn("keelmq-chores", || worker.run_alone())?;
            let outcome = run(Layout::new(directory), masks, limits, blocking_pool, lock, report);
            _ = worker.join();
            outcome
        })?;
        match started.recv() {
            Ok(link) => Store::start(link, Some(thread)),
            Err(_) => Err(join(thread).err().unwrap_or(Error::Closed)),
        }
    }

    /// For each shard, the CPUs that it may run on.
    fn masks(&self) -> Result<Vec<Vec<usize>>> {
        let allowed = cpus::allowed();
        match &self.cpus {
            None => Ok(vec![allowed]),
            Some(cpus)
                if (1..=allowed.len()).contains(&cpus.len())
                    && cpus.iter().all(|cpu| allowed.contains(cpu)) =>
            {
                Ok(cpus.iter().map(|&cpu| vec![cpu]).collect())
            }
            Some(cpus) => {
                Err(Error::setup(format!("cannot run on {cpus:?}; choose CPUs from {allowed:?}")))
            }
        }
    }

    fn limits(&self, shards: usize) -> Result<Limits> {
        let memory_bytes =
            self.memory_bytes.unwrap_or(PROCESS_BYTES + shards * DEFAULT_SHARD_BYTES);
        let min_bytes = PROCESS_BYTES + shards * MIN_SHARD_BYTES;
        let max_bytes = nix::sys::sysinfo::sysinfo().map_err(Error::setup)?.ram_total() as usize;
        if !(min_bytes..=max_bytes).contains(&memory_bytes) {
            let [min, max] = [min_bytes, max_bytes].map(|bytes| format_bytes(bytes as u64));
            return Err(Error::setup(format!(
                "a store of {shards} shard(s) needs at least {min} of memory, and at most the machine's {max}"
            )));
        }
        // It takes a quarter of these, and leaves the limit as the program has it.
        let descriptors =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize);
        let limits = Limits::new((memory_bytes - PROCESS_BYTES) / shards, descriptors / shards);
        Ok(Limits { shards, receive_buffers: 1, ..limits })
    }
}

/// Recovers the directory, reports the link to its shards, and runs them until the store is closed.
fn run(
    layout: Layout,
    masks: Vec<Vec<usize>>,
    limits: Limits,
    blocking_pool: BlockingPool,
    lock: File,
    report: mpsc::Sender<Link>,
) -> Result<()> {
    let choice = DriverChoice::from_environment().map_err(Error::setup)?;
    let backend = Backend::choose(choice, layout.root(), masks.len()).map_err(Error::setup)?;
    backend.log_fallbacks();
    backend.log_commit_method();
    let limits = Limits { has_durable_writes: backend.has_durable_writes, ..limits };
    let shard_threads =
        ShardThreads::new(masks, &backend, blocking_pool, lock).map_err(Error::setup)?;
    let mut driver = shard_threads.driver().map_err(Error::setup)?;
    let booted = boot(
        &Blocking::new(&mut *driver),
        &layout,
        Default::default(),
        limits.shards,
        limits,
        rand::make_rng(),
    );
    let mut booted = booted.map_err(Error::of_recovery)?;
    drop(driver);
    booted.findings.iter().for_each(|finding| tracing::error!("{finding}"));
    let (link, factory) = service::embed(
        shard_threads.first_waker(),
        shard_threads.control.clone(),
        Tuning::new(&limits),
    );
    booted.plans[0].service = Some(factory);
    shard_threads
        .run(booted.plans, |_| NoWire, SPIN, None, || _ = report.send(link))
        .map_err(Error::storage)
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| Error::setup(format!("cannot start a thread: {cause}")))
}

pub fn join(thread: JoinHandle<Result<()>>) -> Result<()> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
