//! Accepts connections, and finds each a slot on a shard.
//!
//! The listener accepts on the ports that have neither TLS nor SASL. On the other ports the handshake acceptor
//! authenticates the clients on its own thread, and passes their connections on through a [`Handoff`].

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;
use std::time::Duration;

use crate::auth::{CredentialsRequest, Policy};
use crate::base::time::{Moment, Throttle, earliest};
use crate::io::{Completion, Io, Op, Output, Socket, SocketOp, Token};
use crate::mail::{Client, ConnectionSlot, ConnectionSlots, IncomingConnection};
use crate::meta::Catalog;
use crate::quota::{Arrival, Registry};

/// Several at once, so that a burst of connections does not take a turn each.
const ACCEPTS: usize = 8;
/// After a connection could not be taken.
const PAUSE: Duration = Duration::from_millis(500);
/// Beyond so many, connections that are to be closed do not wait, since each holds a slot meanwhile.
const MAX_REFUSED: usize = 16;
const FULL: &str = "there are too many; raise --memory or the limit on open files";

/// Passes connections to the listener, or closes them if the broker has stopped. The senders bound the queue.
#[derive(Clone)]
pub struct Handoff {
    incoming: Sender<(TcpStream, IncomingConnection)>,
    waker: Waker,
}

impl Handoff {
    pub fn send(&self, stream: TcpStream, incoming: IncomingConnection) {
        _ = self.incoming.send((stream, incoming));
        self.waker.wake_by_ref();
    }
}

/// Where the first shard gets its connections from.
pub struct Ports {
    /// The listening sockets without TLS or SASL, each with its number among the broker's ports.
    open: Vec<(usize, Socket)>,
    policy: Policy,
    incoming: Receiver<(TcpStream, IncomingConnection)>,
    inquiries: Option<Receiver<CredentialsRequest>>,
}

impl Ports {
    /// `waker` is the first shard's.
    pub fn new(
        open: Vec<(usize, Socket)>,
        policy: Policy,
        inquiries: Option<Receiver<CredentialsRequest>>,
        waker: Waker,
    ) -> (Self, Handoff) {
        let (sender, incoming) = mpsc::channel();
        (Self { open, policy, incoming, inquiries }, Handoff { incoming: sender, waker })
    }
}

pub struct Listener {
    ports: Ports,
    slots: ConnectionSlots,
    /// For each open port.
    in_flight: Vec<usize>,
    paused_until: Option<Moment>,
    admitted: Vec<(ConnectionSlot, Socket, Box<IncomingConnection>)>,
    /// Connections that wait for the quota of their address, each with its slot. One without a client is
    /// closed then.
    delayed: BTreeMap<(Moment, u64), (ConnectionSlot, Socket, Option<Client>)>,
    /// How many of those are to be closed.
    refused: usize,
    warnings: Throttle,
}

impl Listener {
    pub fn new(ports: Ports, slots: ConnectionSlots) -> Self {
        let in_flight = vec![0; ports.open.len()];
        let (paused_until, admitted, delayed, refused, warnings) = Default::default();
        Self { ports, slots, in_flight, paused_until, admitted, delayed, refused, warnings }
    }

    /// Returns the connections that have found a slot.
    pub fn poll(
        &mut self,
        io: &mut dyn Io,
        catalog: &Catalog,
        now: Moment,
    ) -> impl Iterator<Item = (ConnectionSlot, Socket, Box<IncomingConnection>)> {
        self.paused_until.take_if(|until| *until <= now);
        for (&(_, socket), in_flight) in self.ports.open.iter().zip(&mut self.in_flight) {
            while self.paused_until.is_none() && *in_flight < ACCEPTS {
                io.submit(Token::Listener, Op::Socket(socket, SocketOp::Accept));
                *in_flight += 1;
            }
        }
        for CredentialsRequest { user, reply } in
            self.ports.inquiries.iter().flat_map(Receiver::try_iter)
        {
            _ = reply.send(catalog.access.account(&user));
        }
        while let Ok((stream, incoming)) = self.ports.incoming.try_recv() {
            self.admit(Socket::of_stream(stream), incoming, io, now);
        }
        while let Some(first) = self.delayed.first_entry().filter(|it| it.key().0 <= now) {
            let (slot, socket, client) = first.remove();
            match client {
                Some(client) => self.admitted.push((slot, socket, plain(client).into())),
                None => {
                    self.refused -= 1;
                    close(socket, io);
                }
            }
        }
        self.admitted.drain(..)
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([self.paused_until, self.delayed.keys().next().map(|&(due, _)| due)])
    }

    pub fn handle(
        &mut self,
        completion: Completion,
        io: &mut dyn Io,
        registry: &Registry,
        now: Moment,
    ) {
        let is_its = |&(_, own): &(_, _)| matches!(completion.op, Op::Socket(it, _) if it == own);
        let at = self
            .ports
            .open
            .iter()
            .position(is_its)
            .expect("accepts are submitted only on the open ports");
        self.in_flight[at] -= 1;
        match completion.result {
            Ok(Output::Socket(socket)) => {
                self.on_accepted(socket, self.ports.open[at].0, io, registry, now)
            }
            Err(error) if error.kind() != ErrorKind::ConnectionAborted => {
                self.pause(&error.to_string(), now)
            }
            _ => {}
        }
    }

    /// Holds a connection to the quota of its address, and to the limit of its user.
    fn on_accepted(
        &mut self,
        socket: Socket,
        port: usize,
        io: &mut dyn Io,
        registry: &Registry,
        now: Moment,
    ) {
        let principal = self.ports.policy.principal(None, io.peer(socket));
        let Arrival { delay, is_admitted } = registry.on_arrival(principal.host, now);
        let client = match Client::admit(principal, port, registry, now) {
            Ok(client) if delay.is_zero() => return self.admit(socket, plain(client), io, now),
            Ok(client) => client,
            Err(error) => {
                if self.warnings.lets_through(now) {
                    tracing::warn!("closing a connection: {error}");
                }
                return close(socket, io);
            }
        };
        let may_wait = is_admitted || self.refused < MAX_REFUSED;
        let Some(slot) = self.slots.take(false).filter(|_| may_wait) else {
            return close(socket, io);
        };
        self.refused += usize::from(!is_admitted);
        let key = (now + delay, client.number);
        self.delayed.insert(key, (slot, socket, is_admitted.then_some(client)));
    }

    fn admit(
        &mut self,
        socket: Socket,
        incoming: IncomingConnection,
        io: &mut dyn Io,
        now: Moment,
    ) {
        if let Some(slot) = self.slots.take(incoming.client.principal.is_named_admin()) {
            return self.admitted.push((slot, socket, Box::new(incoming)));
        }
        close(socket, io);
        self.pause(FULL, now);
    }

    fn pause(&mut self, reason: &str, now: Moment) {
        if self.paused_until.is_none() {
            self.paused_until = Some(now + PAUSE);
            tracing::warn!("cannot accept a connection: {reason}");
        }
    }
}

fn plain(client: Client) -> IncomingConnection {
    IncomingConnection { client, tunnel: None, received: None }
}

fn close(socket: Socket, io: &mut dyn Io) {
    io.submit(Token::Nobody, Op::Socket(socket, SocketOp::Close));
}
