//! What a start does for a member of a cluster: it claims the peer port, and joins if the directory is empty.

use std::path::Path;
use std::task::Waker;

use nix::sys::stat::{Mode, umask};

use super::config::PeerConfig;
use super::error::ServerError;
use super::ports;
use crate::auth::Amendment;
use crate::base::cpus;
use crate::base::limits::{Limits, MIN_SHARD_BYTES};
use crate::cluster::Settings;
use crate::cluster::port::{PeerPort, PeerTls};
use crate::format::cluster::HostPort;
use crate::format::layout::Layout;
use crate::io::{Backend, Blocking, DriverChoice, Notifier, blocking_pool, lock};
use crate::shard::{self, Plan, ThreadsError};

pub struct Peers<'a> {
    config: &'a PeerConfig,
    port: PeerPort,
    settings: Settings,
}

impl<'a> Peers<'a> {
    /// `listeners` are the advertised addresses for clients.
    pub fn listen(
        config: &'a PeerConfig,
        tls: Option<PeerTls>,
        listeners: &[HostPort],
    ) -> Result<Self, ServerError> {
        let (socket, bound) = ports::listen(config.address, "--peer-listen")?;
        let address = config.advertised(bound)?;
        let port = PeerPort::start(socket, tls).map_err(ThreadsError::Thread)?;
        tracing::info!("peers connect to {bound}");
        let settings = Settings {
            address,
            seeds: config.join.clone(),
            rack: config.rack.clone(),
            rebuild_after: config.rebuild_after,
            trusts_stored_access: config.trusts_stored_access,
            listeners: listeners.into(),
            amendments: Vec::new(),
        };
        Ok(Self { config, port, settings })
    }

    /// Returns at once unless the directory is empty, and otherwise when a cluster has let this node in.
    pub fn join(&self, io: &Blocking, layout: &Layout) -> Result<(), ServerError> {
        if !shard::is_empty(io, layout)? {
            return Ok(());
        } else if self.config.join.is_empty() {
            return Err(ServerError::Config(format!(
                "{:?} is empty; give --join with the peer address of a node, or found a cluster with `keelmq cluster init`",
                layout.root()
            )));
        }
        let welcome = self
            .port
            .join(&self.config.join, &self.settings.address)
            .map_err(ThreadsError::Thread)?;
        Ok(shard::store_welcome(io, layout, &welcome)?)
    }

    /// Gives each shard its way to the other nodes.
    pub fn connect(&self, plans: &mut [Plan], wakers: Vec<Waker>, amendments: Vec<Amendment>) {
        let settings = Settings { amendments, ..self.settings.clone() };
        for (plan, transport) in plans.iter_mut().zip(self.port.open(wakers)) {
            plan.peers = Some((settings.clone(), transport));
        }
    }
}

/// Marks a stopped directory, new or a single node's, as the founder of a cluster.
pub fn found_cluster(directory: &Path) -> Result<(), ServerError> {
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let lock =
        lock::lock_directory(directory)?.ok_or_else(|| ServerError::Locked(directory.into()))?;
    let (blocking_pool, worker) = blocking_pool::channel();
    let pool_thread = std::thread::Builder::new().name("chores".into());
    pool_thread.spawn(|| worker.run_alone()).map_err(ThreadsError::Thread)?;
    let backend =
        Backend::choose(DriverChoice::Epoll, directory, 1).map_err(ThreadsError::Driver)?;
    let notifier = Notifier::new().map_err(ThreadsError::Thread)?;
    let mut driver = backend
        .driver(1, &cpus::allowed(), &notifier, &blocking_pool, Some(&lock.into()))
        .map_err(ThreadsError::Driver)?;
    // Whether the topics fit is for the broker's own memory to say.
    let limits = Limits { state_bytes: usize::MAX / 4, ..Limits::new(2 * MIN_SHARD_BYTES, 1024) };
    let findings = shard::found_cluster(
        &Blocking::new(&mut *driver),
        &Layout::new(directory),
        limits,
        rand::make_rng(),
    )?;
    findings.first().map_or(Ok(()), |it| {
        Err(ServerError::Config(format!("no cluster is founded on a directory with damage: {it}")))
    })
}
