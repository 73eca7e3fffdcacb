//! Puts a broker together: checks the [`Config`], [`boot()`]s the data directory, and runs a pinned
//! thread for each shard until a signal stops them.

mod background;
pub mod cgroup;
mod cluster;
mod config;
mod error;
mod facts;
mod host_counters;
mod ports;
pub mod restore;
mod scheme;
mod security;

use std::os::unix::fs::MetadataExt;

use std::sync::Arc;

use nix::sys::stat::{Mode, umask};

pub use self::cluster::found_cluster;
use self::config::Resources;
pub use self::config::{Config, HttpConfig, Listener, PeerConfig, SecurityConfig, TierConfig};
pub use self::error::ServerError;
pub use self::scheme::Scheme;
use crate::base::cpus;
use crate::base::limits::Limits;
use crate::base::units::format_bytes;
use crate::format::layout::Layout;
use crate::http::{self, AdminChannel, Phase, Status};
use crate::io::{Backend, Blocking, blocking_pool, bucket, lock, process};
use crate::kafka::{Identity, Kafka};
use crate::shard::{Plan, ShardThreads, ThreadsError, boot};

/// Makes the checks of a start that need neither the data directory nor a port.
pub fn check(config: &Config) -> Result<(), ServerError> {
    config.load_security()?;
    config.resources().map(drop)
}

/// Runs a broker until SIGTERM or SIGINT. All that it accepted is synced when this returns `Ok`.
pub fn serve(config: &Config) -> Result<(), ServerError> {
    process::map_large_allocations();
    // Whatever it creates is for its own user alone.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let mut security = config.load_security()?;
    let Resources { cpus, memory_bytes, process_bytes, mut limits } = config.resources()?;
    let lock = lock::lock_directory(&config.data_dir)?
        .ok_or_else(|| ServerError::Locked(config.data_dir.clone()))?;
    if lock.metadata().is_ok_and(|it| it.mode() & 0o002 != 0) {
        tracing::warn!(
            "every user can replace the files in {:?}; make it private with chmod 700",
            config.data_dir
        );
    }
    limits.disk_reserve_bytes =
        config.disk_reserve_bytes.unwrap_or_else(|| lock::default_reserve_bytes(&lock));
    let layout = Layout::new(&config.data_dir);
    let mut bound_ports = ports::BoundPorts::new(config)?;
    let (http, http_address) =
        ports::listen_for_http(config.http.address, config.http.is_required)?.unzip();
    // Every thread of the broker stays on its CPUs.
    cpus::pin_thread(&cpus).map_err(ThreadsError::Thread)?;

    let listen =
        |it| cluster::Peers::listen(it, security.peer_tls.clone(), &bound_ports.advertised);
    let peers = config.peers.as_ref().map(listen).transpose()?;
    let (mut blocking_pool, worker) = blocking_pool::channel();
    if let Some(TierConfig { address, uses_instance_credentials, .. }) = &config.tier {
        let started = bucket::start(address, *uses_instance_credentials, &mut blocking_pool);
        started.map_err(|cause| ServerError::Config(format!("cannot use {address}: {cause}")))?;
    }
    let backend =
        Backend::choose(config.io, &config.data_dir, cpus.len()).map_err(ThreadsError::Driver)?;
    let limits = Limits { has_durable_writes: backend.has_durable_writes, ..limits };
    let shard_threads = ShardThreads::new(
        cpus.iter().map(|&cpu| vec![cpu]).collect(),
        &backend,
        blocking_pool,
        lock,
    )?;
    let (mut driver, status) = (shard_threads.driver()?, Status::default());
    let (ports, verifier) =
        bound_ports.assign(&security, shard_threads.first_waker()).map_err(ThreadsError::Thread)?;
    let http_security = http::Security {
        tls: security.acceptor.clone().filter(|_| config.http.is_https),
        verifier: verifier.filter(|_| config.is_guarded()),
        hosts: config.http_hosts(&bound_ports.advertised),
    };
    let (http, control) = (http.map(|it| (it, http_security)), Arc::clone(&shard_threads.control));
    background::start(
        backend.driver,
        worker,
        control,
        http,
        status.clone(),
        security.acceptor.clone(),
        security.peer_tls.clone(),
    )
    .map_err(ThreadsError::Thread)?;
    let (io, url) =
        (Blocking::new(&mut *driver), config.tier.as_ref().map(|it| it.address.to_string()));
    if let Some(url) = url.as_ref().filter(|_| config.tier.as_ref().is_some_and(|it| it.restores)) {
        let restored = restore::restore(&io, &layout, url, limits, uuid::Uuid::new_v4(), false)?;
        restored.losses.iter().for_each(|loss| tracing::error!("not restored: {loss}"));
        tracing::info!("{}", restored.summary());
    }
    peers.iter().try_for_each(|it| it.join(&io, &layout))?;
    let booted = boot(
        &io,
        &layout,
        crate::shard::ServeOptions {
            tier_url: url.as_deref(),
            has_peers: peers.is_some(),
            settings: Some(config.settings.clone()),
            only_recovers: false,
        },
        cpus.len(),
        limits,
        rand::make_rng(),
    );
    let mut booted = booted.map_err(|error| ServerError::of_start(error, process_bytes))?;
    let amendments = Vec::from_iter(security.amendments(&booted.plans[0].catalog.access));
    config.check_access(&booted.plans[0].catalog.access, &amendments)?;
    match &peers {
        Some(peers) => peers.connect(&mut booted.plans, shard_threads.wakers(), amendments),
        None => {
            let refuse = |cause| ServerError::Config(format!("cannot store the users: {cause}"));
            amendments.into_iter().try_for_each(|it| booted.amend(&io, it)).map_err(refuse)?;
        }
    }
    drop(driver);
    let (admin, admin_service) = AdminChannel::new(shard_threads.first_waker(), cpus.len());
    (booted.plans[0].service, booted.plans[0].ports) = (Some(admin_service), Some(ports));
    booted.plans.iter_mut().for_each(|plan| plan.policy = security.policy.clone());
    process::trim_heap();

    backend.log_fallbacks();
    tracing::info!(
        "keelmq {} on {:?}: {} shard(s) on CPU(s) {cpus:?}, {backend}, {} of memory, {} of disk in reserve",
        env!("CARGO_PKG_VERSION"),
        config.data_dir,
        cpus.len(),
        format_bytes(memory_bytes as u64),
        format_bytes(limits.disk_reserve_bytes),
    );
    backend.log_commit_method();
    match (url, booted.plans[0].layout.may_upload()) {
        (Some(url), true) => {
            tracing::info!("everything goes to {url} within {:?}", limits.backup_interval)
        }
        (Some(url), false) => tracing::warn!(
            "this directory is a drill: it reads {url}, and nothing of it is backed up"
        ),
        (None, _) => {}
    }
    booted.findings.iter().for_each(|finding| tracing::error!("{finding}"));
    let data_dir = std::path::absolute(&config.data_dir).unwrap_or_default().display().to_string();
    let identity = Identity {
        cluster: booted.cluster,
        addresses: bound_ports.advertised.clone(),
        is_guarded: config.is_guarded(),
        facts: config.facts(&bound_ports.advertised, &bound_ports.bound, &data_dir),
        data_dir,
        creation: config.creation,
    };
    status.identify(identity.cluster_id(), config.addresses(&bound_ports.advertised));
    if let Some(cluster) = &booted.plans[0].catalog.cluster {
        tracing::info!("this is node {} of cluster {}", cluster.node, identity.cluster_id());
    }
    let kafka = |plan: &Plan| Kafka::new(identity.clone(), limits, plan.epoch, plan.id, cpus.len());
    let registry = Arc::clone(&booted.plans[0].catalog.registry);
    let host = host_counters::start().map_err(ThreadsError::Thread)?;
    shard_threads.run(booted.plans, kafka, config.busy_poll, Some(host), || {
        status.set(Phase::Serving(admin));
        if let Some(address) = http_address {
            let scheme = if config.http.is_https { "https" } else { "http" };
            tracing::info!("HTTP is at {scheme}://{address}");
        }
        // Most of the code that a start has run never runs again.
        process::map_code_in_pieces();
        process::release_code();
        bound_ports.open(&registry);
    })?;
    tracing::info!("stopped; everything is synced");
    Ok(())
}
