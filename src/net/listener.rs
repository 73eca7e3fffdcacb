//! Accepts connections, and finds each a slot on a shard.
//!
//! The listener accepts on the ports that have neither TLS nor SASL. On the other ports the handshake acceptor
//! authenticates the clients on its own thread, and passes their connections on through a [`Handoff`].

use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;
use std::time::Duration;

use crate::auth::{Access, CredentialsRequest, Policy};
use crate::base::time::Moment;
use crate::io::{Completion, Io, Op, Output, Socket, SocketOp, Token};
use crate::mail::{Client, ConnectionSlot, ConnectionSlots, IncomingConnection};

/// Several at once, so that a burst of connections does not take a turn each.
const ACCEPTS: usize = 8;
/// After a connection could not be taken.
const PAUSE: Duration = Duration::from_millis(500);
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
}

impl Listener {
    pub fn new(ports: Ports, slots: ConnectionSlots) -> Self {
        let in_flight = vec![0; ports.open.len()];
        Self { ports, slots, in_flight, paused_until: None, admitted: Vec::new() }
    }

    /// Returns the connections that have found a slot.
    pub fn poll(
        &mut self,
        io: &mut dyn Io,
        access: &Access,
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
            _ = reply.send(access.account(&user));
        }
        while let Ok((stream, incoming)) = self.ports.incoming.try_recv() {
            self.admit(Socket::of_stream(stream), incoming, io, now);
        }
        self.admitted.drain(..)
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.paused_until
    }

    pub fn handle(&mut self, completion: Completion, io: &mut dyn Io, now: Moment) {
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
                let principal = self.ports.policy.principal(None, io.peer(socket));
                let client = Client::new(principal, self.ports.open[at].0);
                self.admit(
                    socket,
                    IncomingConnection { client, tunnel: None, received: None },
                    io,
                    now,
                );
            }
            Err(error) if error.kind() != ErrorKind::ConnectionAborted => {
                self.pause(&error.to_string(), now)
            }
            _ => {}
        }
    }

    fn admit(
        &mut self,
        socket: Socket,
        incoming: IncomingConnection,
        io: &mut dyn Io,
        now: Moment,
    ) {
        if let Some(slot) = self.slots.take() {
            return self.admitted.push((slot, socket, Box::new(incoming)));
        }
        io.submit(Token::Nobody, Op::Socket(socket, SocketOp::Close));
        self.pause(FULL, now);
    }

    fn pause(&mut self, reason: &str, now: Moment) {
        if self.paused_until.is_none() {
            self.paused_until = Some(now + PAUSE);
            tracing::warn!("cannot accept a connection: {reason}");
        }
    }
}
