//! Puts a broker together: checks the [`Config`], [`boot`]s the data directory, and runs a pinned
//! thread for each shard until a signal stops them.

mod background;
mod boot;
mod cgroup;
mod config;
mod restore;
#[cfg(test)]
mod simulation;
mod system;

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Barrier};
use std::task::Waker;
use std::{io, panic, thread};

use self::config::Resources;
pub use self::config::{Config, TierConfig};
use crate::base::cpus;
use crate::base::units::format_bytes;
use crate::format::layout::Layout;
use crate::http::{Phase, Status};
use crate::io::chores::Chores;
use crate::io::uring::{Bell, Uring};
use crate::io::{Blocking, DiskError, Io, Socket, bucket, process};
use crate::kafka::{Identity, Kafka};
use crate::log::recovery::RecoveryError;
use crate::log::{Hotline, Janitor};
use crate::shard::mail::Switchboard;
use crate::shard::{Door, Shard};

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("{0}")]
    Config(String),
    #[error("{0:?} is in use by another broker; stop that one, or choose another --data-dir")]
    Locked(PathBuf),
    #[error(
        "cannot listen on {address}: {cause}; stop what uses that port, or choose another {flag}"
    )]
    Listen { address: SocketAddr, flag: &'static str, cause: io::Error },
    #[error(
        "cannot set up io_uring: {0}; keelmq needs Linux 5.19 or later, with io_uring allowed by seccomp and kernel.io_uring_disabled"
    )]
    Uring(io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("stopped, but some logs had failed; the errors above name them")]
    Unclean,
}

/// Runs a broker until SIGTERM or SIGINT. All that it accepted is synced when this returns `Ok`.
pub fn serve(config: &Config) -> Result<(), ServerError> {
    process::map_large_allocations();
    let Resources { cpus, memory_bytes, mut limits } = config.resources()?;
    let lock = system::lock_directory(&config.data_dir)?;
    limits.disk_reserve_bytes =
        config.disk_reserve_bytes.unwrap_or_else(|| system::default_reserve_bytes(&lock));
    let layout = Layout::new(&config.data_dir);
    let (listener, address) = system::listen(config.listen, "--listen")?;
    let (http, http_address) =
        system::listen_for_http(config.http, config.is_http_required)?.unzip();
    let (host, port) = config.advertised(address)?;
    // Every thread of the broker stays on its CPUs.
    cpus::pin_thread(&cpus).map_err(ServerError::Thread)?;

    let bells = cpus
        .iter()
        .map(|_| Bell::new())
        .collect::<io::Result<Vec<_>>>()
        .map_err(ServerError::Uring)?;
    let (switchboard, mailboxes) =
        Switchboard::connect(bells.iter().cloned().map(Waker::from).collect());
    let (mut chores, worker) = crate::io::chores::channel();
    if let Some(TierConfig { address, uses_instance_credentials, .. }) = &config.tier {
        let started = bucket::start(address, *uses_instance_credentials, &mut chores);
        started.map_err(|cause| ServerError::Config(format!("cannot use {address}: {cause}")))?;
    }
    let mut ring = Bell::new()
        .and_then(|bell| new_ring(1, &cpus, bell, chores.clone(), &lock))
        .map_err(ServerError::Uring)?;
    let status = Status::default();
    background::start(worker, Arc::clone(&switchboard), http, status.clone())
        .map_err(ServerError::Thread)?;
    let (io, url) =
        (Blocking::new(&mut ring), config.tier.as_ref().map(|it| it.address.to_string()));
    if let Some(url) = url.as_ref().filter(|_| config.tier.as_ref().is_some_and(|it| it.restores)) {
        restore::restore(&io, &layout, url, limits)?;
    }
    let mut booted =
        boot::boot(&io, &layout, url.as_deref(), cpus.len(), limits, rand::make_rng())?;
    let layout = booted.plans[0].layout.clone();
    drop(ring);
    let (door, hall) = Door::new(Arc::clone(&bells[0]).into());
    booted.plans[0].hall = Some(hall);
    process::trim_heap();

    tracing::info!(
        "keelmq {} on {:?}: {} shard(s) on CPU(s) {cpus:?}, io_uring, direct I/O, {} of memory, {} of disk in reserve",
        env!("CARGO_PKG_VERSION"),
        config.data_dir,
        cpus.len(),
        format_bytes(memory_bytes as u64),
        format_bytes(limits.disk_reserve_bytes),
    );
    url.iter().for_each(|url| tracing::info!("sealed segments go to {url}"));
    booted.findings.iter().for_each(|finding| tracing::error!("{finding}"));
    let data_dir = std::path::absolute(&config.data_dir).unwrap_or_default().display().to_string();
    let identity =
        Identity { cluster: booted.cluster, host, port, data_dir, creation: config.creation };
    let all_started = Barrier::new(cpus.len() + 1);
    let (shards, socket) = (cpus.len(), Socket::of_listener(&listener));
    let janitor_bell = Bell::new().map_err(ServerError::Uring)?;
    let (hotline, orders) = Hotline::new(Arc::clone(&janitor_bell).into());
    let (lock, chores, cpus) = (&lock, &chores, &cpus);
    thread::scope(|scope| {
        spawn(scope, "janitor".into(), move || {
            process::lower_priority();
            let ring = new_ring(1, cpus, janitor_bell, chores.clone(), lock);
            let mut ring = ring.unwrap_or_else(|error| give_up(&ServerError::Uring(error)));
            Janitor::new(orders, layout, limits).run(&mut ring);
        });
        let mut threads = Vec::new();
        for (((plan, mailbox), bell), &cpu) in
            booted.plans.into_iter().zip(mailboxes).zip(bells).zip(cpus)
        {
            let (identity, all_started) = (identity.clone(), &all_started);
            let desk = hotline.desk(Arc::clone(&bell).into());
            threads.push(spawn(scope, format!("shard-{}", plan.id.0), move || {
                let ring = cpus::pin_thread(&[cpu]).and_then(|()| {
                    new_ring(limits.receive_buffers, &[cpu], bell, chores.clone(), lock)
                });
                let mut ring = ring.unwrap_or_else(|error| give_up(&ServerError::Uring(error)));
                let protocol = Kafka::new(identity, limits, plan.epoch, plan.id, shards);
                let shard = Shard::new(plan, mailbox, desk, socket, protocol, ring.now().moment);
                all_started.wait();
                shard.run(&mut ring, config.busy_poll)
            }));
        }
        drop(hotline);
        all_started.wait();
        status.set(Phase::Serving(door));
        if let Some(address) = http_address {
            tracing::info!("HTTP is at http://{address}");
        }
        tracing::info!("listening on {address}");
        let unclean = threads
            .into_iter()
            .filter_map(|thread| thread.join().ok())
            .filter(|is_clean| !is_clean)
            .count();
        if unclean > 0 { Err(ServerError::Unclean) } else { Ok(()) }
    })?;
    tracing::info!("stopped; everything is synced");
    Ok(())
}

/// A panic ends the process: the other threads would wait for ever, and recovery expects any crash.
fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    name: String,
    work: impl FnOnce() -> T + Send + 'scope,
) -> thread::ScopedJoinHandle<'scope, T> {
    let work = || {
        panic::catch_unwind(panic::AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
    };
    let spawned = thread::Builder::new().name(name).spawn_scoped(scope, work);
    spawned.unwrap_or_else(|error| give_up(&ServerError::Thread(error)))
}

fn new_ring(
    receive_buffers: usize,
    cpus: &[usize],
    bell: Arc<Bell>,
    chores: Chores,
    lock: &File,
) -> io::Result<Uring> {
    let ring = Uring::new(receive_buffers, cpus, bell, chores)?;
    ring.hold(lock)?;
    Ok(ring)
}

/// For a thread that cannot start. No shard has served anything yet.
fn give_up(error: &ServerError) -> ! {
    tracing::error!("{error}");
    std::process::exit(1)
}
