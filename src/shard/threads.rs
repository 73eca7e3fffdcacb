//! The threads of an open data directory: one for each shard, and the maintenance worker's.

use std::fs::File;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::Waker;
use std::time::Duration;
use std::{io, panic, thread};

use super::mailbox::{Mailbox, ShardControl};
use super::{HostQuestion, Plan, Shard, Unclean};
use crate::base::cpus;
use crate::io::blocking_pool::BlockingPool;
use crate::io::{Backend, Io, Notifier, SetupError, process};
use crate::job::{JobQueue, MaintenanceWorker};
use crate::net::Protocol;

#[derive(Debug, thiserror::Error)]
pub enum ThreadsError {
    #[error(transparent)]
    Driver(#[from] SetupError),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Unclean(#[from] Unclean),
}

pub struct ShardThreads {
    pub control: Arc<ShardControl>,
    /// For each shard, the CPUs that it may run on.
    masks: Vec<Vec<usize>>,
    notifiers: Vec<Arc<Notifier>>,
    mailboxes: Vec<Mailbox>,
    drivers: DriverFactory,
}

/// What every driver is made with.
struct DriverFactory {
    backend: Backend,
    blocking_pool: BlockingPool,
    lock: Arc<File>,
}

impl DriverFactory {
    /// Confines the calling thread to `cpus`, and makes its driver.
    fn driver(
        &self,
        buffers: usize,
        cpus: &[usize],
        notifier: Arc<Notifier>,
    ) -> Result<Box<dyn Io>, ThreadsError> {
        cpus::pin_thread(cpus).map_err(ThreadsError::Thread)?;
        Ok(self.backend.driver(buffers, cpus, &notifier, &self.blocking_pool, Some(&self.lock))?)
    }
}

impl ShardThreads {
    /// `lock` is the data directory's.
    pub fn new(
        masks: Vec<Vec<usize>>,
        backend: &Backend,
        blocking_pool: BlockingPool,
        lock: File,
    ) -> Result<Self, ThreadsError> {
        let notifiers: Vec<_> = masks.iter().map(|_| new_notifier()).collect::<Result<_, _>>()?;
        let (control, mailboxes) =
            ShardControl::connect(notifiers.iter().cloned().map(Waker::from).collect());
        let drivers = DriverFactory { backend: backend.clone(), blocking_pool, lock: lock.into() };
        Ok(Self { control, masks, notifiers, mailboxes, drivers })
    }

    /// A driver for the calling thread to boot with.
    pub fn driver(&self) -> Result<Box<dyn Io>, ThreadsError> {
        self.drivers.driver(1, &self.masks.concat(), new_notifier()?)
    }

    pub fn wakers(&self) -> Vec<Waker> {
        self.notifiers.iter().cloned().map(Waker::from).collect()
    }

    pub fn first_waker(&self) -> Waker {
        Arc::clone(&self.notifiers[0]).into()
    }

    /// Runs the shards until they are told to stop. None starts unless all can, and then `on_start`
    /// is called. All that they accepted is synced when this returns `Ok`.
    pub fn run<P: Protocol>(
        self,
        plans: Vec<Plan>,
        protocol: impl Fn(&Plan) -> P + Sync,
        busy_poll: Duration,
        host: Option<mpsc::SyncSender<HostQuestion>>,
        on_start: impl FnOnce(),
    ) -> Result<(), ThreadsError> {
        let Self { masks, notifiers, mailboxes, drivers, .. } = self;
        let (layout, limits, maintenance_notifier) =
            (plans[0].layout.clone(), plans[0].limits, new_notifier()?);
        let (job_queue, jobs) = JobQueue::new(Arc::clone(&maintenance_notifier).into());
        let ((report, reports), all_can_start) = (mpsc::channel(), OnceLock::<bool>::new());
        let start_driver = &|buffers, cpus: &[usize], notifier| {
            let io = drivers.driver(buffers, cpus, notifier);
            _ = report.send(io.is_ok());
            io.map(|io| all_can_start.wait().then_some(io))
        };
        let (protocol, all_cpus) = (&protocol, masks.concat());
        thread::scope(|scope| {
            let mut threads = vec![spawn(scope, "janitor".into(), move || {
                process::lower_priority();
                if let Some(mut io) = start_driver(1, &all_cpus, maintenance_notifier)? {
                    MaintenanceWorker::new(jobs, layout, limits).run(&mut *io);
                }
                Ok(())
            })];
            for (((plan, mailbox), notifier), mask) in
                plans.into_iter().zip(mailboxes).zip(notifiers).zip(masks)
            {
                let (job_sender, host) =
                    (job_queue.job_sender(Arc::clone(&notifier).into()), host.clone());
                threads.push(spawn(scope, format!("shard-{}", plan.id.0), move || {
                    let Some(mut io) = start_driver(limits.receive_buffers, &mask, notifier)?
                    else {
                        return Ok(());
                    };
                    let (protocol, now) = (protocol(&plan), io.now().moment);
                    let shard = Shard::new(plan, mailbox, job_sender, protocol, now);
                    Ok(shard.run(&mut *io, busy_poll, host)?)
                }));
            }
            drop(job_queue);
            let is_ready = |thread: &Result<_, _>| thread.is_ok() && reports.recv() == Ok(true);
            if *all_can_start.get_or_init(|| threads.iter().all(is_ready)) {
                on_start();
            }
            threads.into_iter().try_for_each(|thread| thread?.join().expect("a panic aborts"))
        })
    }
}

fn new_notifier() -> Result<Arc<Notifier>, ThreadsError> {
    Ok(Notifier::new().map_err(SetupError::Resources)?)
}

/// A panic ends the process: the other threads would wait for ever, and recovery expects any crash.
fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: String,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<thread::ScopedJoinHandle<'scope, T>, ThreadsError> {
    let work = || {
        panic::catch_unwind(panic::AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
    };
    thread::Builder::new().name(name).spawn_scoped(scope, work).map_err(ThreadsError::Thread)
}
