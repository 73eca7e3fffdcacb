//! Where the clients of a port with TLS or SASL prove who they are, before a shard hears of them.
//!
//! It is one thread of low priority, so no signature or hash delays a request. Its memory is bounded
//! whatever clients do: it has [`MAX_PENDING`], each for a short time and a few kilobytes.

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
use tokio::time::{Instant, sleep};

pub use self::connection::PendingConnection;
use crate::auth::tls::{Acceptor, Certificates};
use crate::auth::{UserId, Verifier};
use crate::base::time::{Moment, Throttle};
use crate::io::process;
use crate::mail::Client;
use crate::net::Entrance;

/// Further ones wait in the kernel's queue.
pub const MAX_PENDING: usize = 128;
/// Accepting fails at once, over and over, while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A port, and what it asks of its clients.
pub struct Gate {
    /// Its number among the broker's.
    pub port: usize,
    pub tls: Option<(Acceptor, Certificates)>,
    pub has_sasl: bool,
}

/// A wire protocol's way to carry SASL.
pub trait Sasl: 'static {
    /// Returns the name and the id of the user that the client has proved to be.
    async fn authenticate(
        connection: &mut PendingConnection,
        verifier: &Verifier,
    ) -> io::Result<(String, UserId)>;
}

struct HandshakeAcceptor {
    verifier: Verifier,
    entrance: Entrance,
    places: Arc<Semaphore>,
    /// How many ports have a client that waits for a place.
    waiting: watch::Sender<usize>,
    opened: Instant,
    complaints: Throttle,
}

/// Serves the ports until the process ends, from when the result is called. Before that no shard would
/// take the clients off its hands.
pub fn start<S: Sasl>(
    gates: Vec<(std::net::TcpListener, Gate)>,
    verifier: Verifier,
    entrance: Entrance,
) -> io::Result<impl FnOnce()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let register = |(listener, gate): (std::net::TcpListener, _)| {
        let _entered = runtime.enter();
        listener.set_nonblocking(true)?;
        Ok((TcpListener::from_std(listener)?, gate))
    };
    let gates = gates.into_iter().map(register).collect::<io::Result<Vec<_>>>()?;
    let (open, opening) = mpsc::channel();
    let run = move || {
        let Ok(()) = opening.recv() else { return };
        process::lower_priority();
        let handshake = Rc::new(HandshakeAcceptor {
            verifier,
            entrance,
            places: Semaphore::new(MAX_PENDING).into(),
            waiting: watch::Sender::new(0),
            opened: Instant::now(),
            complaints: Throttle::default(),
        });
        let tasks = LocalSet::new();
        for (listener, gate) in gates {
            tasks.spawn_local(Rc::clone(&handshake).accept::<S>(listener, Rc::new(gate)));
        }
        runtime.block_on(tasks);
    };
    thread::Builder::new().name("lobby".into()).spawn(run)?;
    Ok(move || _ = open.send(()))
}

impl HandshakeAcceptor {
    async fn accept<S: Sasl>(self: Rc<Self>, listener: TcpListener, gate: Rc<Gate>) {
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (place, handshake, gate) = (self.place().await, Rc::clone(&self), Rc::clone(&gate));
            spawn_local(async move {
                let outcome = handshake.receive::<S>(stream, peer, &gate).await;
                outcome.unwrap_or_else(|error| handshake.complain(peer, &error));
                drop(place);
            });
        }
    }

    async fn place(&self) -> OwnedSemaphorePermit {
        if let Ok(place) = Arc::clone(&self.places).try_acquire_owned() {
            return place;
        }
        self.waiting.send_modify(|count| *count += 1);
        let place = Arc::clone(&self.places).acquire_owned().await;
        self.waiting.send_modify(|count| *count -= 1);
        place.expect("it is never closed")
    }

    async fn receive<S: Sasl>(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        gate: &Gate,
    ) -> io::Result<()> {
        let (mut connection, mut user) =
            (PendingConnection::new(stream, self.waiting.subscribe()), None);
        if let Some((acceptor, certificates)) = &gate.tls {
            user = connection.shake_hands(acceptor.config(*certificates)).await?;
        }
        let principal = if gate.has_sasl {
            let (user, id) = S::authenticate(&mut connection, &self.verifier).await?;
            self.verifier.logged_in(&user, id, Some(peer.ip()))
        } else {
            self.verifier.principal(user.as_deref(), Some(peer.ip()))
        };
        let (stream, arrival) = connection.leave_as(Client::new(principal, gate.port))?;
        self.entrance.enter(stream, arrival);
        Ok(())
    }

    /// Health checks connect and leave all the time.
    fn complain(&self, peer: SocketAddr, error: &io::Error) {
        let has_left =
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
        if !has_left && self.complaints.lets_through(Moment::default() + self.opened.elapsed()) {
            tracing::warn!("a client at {peer} is turned away: {error}");
        }
    }
}
