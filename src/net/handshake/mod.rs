//! The handshake acceptor: it authenticates the clients of ports with TLS or SASL before a shard gets them.
//!
//! It is one thread of low priority, so no signature or hash delays a request. Its memory is bounded whatever
//! clients do: it has at most [`MAX_PENDING`] connections, each for a short time and a few kilobytes.

mod connection;
mod deadline;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;

pub use self::connection::PendingConnection;
use crate::auth::tls::{Acceptor, Certificates};
use crate::auth::{UserId, Verifier};
use crate::base::time::Throttle;
use crate::io::{moment, process};
use crate::mail::Client;
use crate::net::Handoff;
use crate::quota::{Arrival, LimitReached, Registry};

/// Further connections wait in the kernel's queue.
pub const MAX_PENDING: usize = 128;
/// Further connections that are beyond the quota of their address are closed at once.
pub const MAX_DELAYED: usize = 32;
/// Accepting fails at once, over and over, while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A port that requires TLS, SASL or both.
pub struct SecurePort {
    /// Its number among the broker's ports.
    pub number: usize,
    pub tls: Option<(Acceptor, Certificates)>,
    pub has_sasl: bool,
}

/// A wire protocol's way to carry SASL.
pub trait Sasl: 'static {
    /// Returns what `admit` makes of the user that the client has proved to be. If that fails, the
    /// client is told why.
    async fn authenticate(
        connection: &mut PendingConnection,
        verifier: &Verifier,
        admit: impl FnOnce(&str, UserId) -> Result<Client, LimitReached>,
    ) -> io::Result<Client>;
}

struct HandshakeAcceptor {
    verifier: Verifier,
    handoff: Handoff,
    registry: Arc<Registry>,
    /// For connections that wait for the quota of their address.
    delayed: Arc<Semaphore>,
    slots: Arc<Semaphore>,
    /// How many ports have a client that waits for a slot.
    waiting: watch::Sender<usize>,
    warnings: Throttle,
}

/// Serves the ports from when the returned function is called until the process ends. The caller
/// waits with that until the shards run and can take connections.
pub fn start<S: Sasl>(
    ports: Vec<(std::net::TcpListener, SecurePort)>,
    verifier: Verifier,
    handoff: Handoff,
) -> io::Result<impl FnOnce(Arc<Registry>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let register = |(listener, port): (std::net::TcpListener, _)| {
        let _entered = runtime.enter();
        listener.set_nonblocking(true)?;
        Ok((TcpListener::from_std(listener)?, port))
    };
    let ports = ports.into_iter().map(register).collect::<io::Result<Vec<_>>>()?;
    let (open, opening) = mpsc::channel();
    let run = move || {
        let Ok(registry) = opening.recv() else { return };
        process::lower_priority();
        let handshake = Rc::new(HandshakeAcceptor {
            verifier,
            handoff,
            registry,
            delayed: Semaphore::new(MAX_DELAYED).into(),
            slots: Semaphore::new(MAX_PENDING).into(),
            waiting: watch::Sender::new(0),
            warnings: Throttle::default(),
        });
        let tasks = LocalSet::new();
        for (listener, port) in ports {
            tasks.spawn_local(Rc::clone(&handshake).accept::<S>(listener, Rc::new(port)));
        }
        runtime.block_on(tasks);
    };
    thread::Builder::new().name("lobby".into()).spawn(run)?;
    Ok(move |registry| _ = open.send(registry))
}

impl HandshakeAcceptor {
    async fn accept<S: Sasl>(self: Rc<Self>, listener: TcpListener, port: Rc<SecurePort>) {
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (handshake, port) = (Rc::clone(&self), Rc::clone(&port));
            let receive = async move |slot: OwnedSemaphorePermit| {
                let outcome = handshake.receive::<S>(stream, peer, &port).await;
                outcome.unwrap_or_else(|error| handshake.warn(peer, &error));
                drop(slot);
            };
            let Arrival { delay, is_admitted } =
                self.registry.on_arrival(Some(peer.ip()), moment());
            if delay.is_zero() {
                spawn_local(receive(self.slot().await));
            } else if let Ok(place) = Arc::clone(&self.delayed).try_acquire_owned() {
                let handshake = Rc::clone(&self);
                spawn_local(async move {
                    sleep(delay).await;
                    if is_admitted {
                        spawn_local(receive(handshake.slot().await));
                    }
                    drop(place);
                });
            }
        }
    }

    async fn slot(&self) -> OwnedSemaphorePermit {
        if let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned() {
            return slot;
        }
        self.waiting.send_modify(|count| *count += 1);
        let slot = Arc::clone(&self.slots).acquire_owned().await;
        self.waiting.send_modify(|count| *count -= 1);
        slot.expect("the semaphore is never closed")
    }

    async fn receive<S: Sasl>(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        port: &SecurePort,
    ) -> io::Result<()> {
        let (mut connection, mut user) =
            (PendingConnection::new(stream, self.waiting.subscribe()), None);
        if let Some((acceptor, certificates)) = &port.tls {
            let outcome = connection.handshake(acceptor.config(*certificates)).await;
            user = outcome.inspect_err(|it| crate::auth::tls::audit_refusal(it, peer.ip()))?;
        }
        let host = Some(peer.ip());
        let admit = |principal| Client::admit(principal, port.number, &self.registry, moment());
        let client = if port.has_sasl {
            let admit = |user: &str, id| admit(self.verifier.logged_in(user, id, host));
            S::authenticate(&mut connection, &self.verifier, admit).await?
        } else {
            admit(self.verifier.principal(user.as_deref(), host)).map_err(io::Error::other)?
        };
        let (stream, incoming) = connection.into_incoming(client)?;
        self.handoff.send(stream, incoming);
        Ok(())
    }

    /// Health checks connect and leave all the time.
    fn warn(&self, peer: SocketAddr, error: &io::Error) {
        let has_left =
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
        if !has_left && self.warnings.lets_through(moment()) {
            tracing::warn!("a client at {peer} is turned away: {error}");
        }
    }
}
