//! Takes in connections, and finds each a slot on a shard.
//!
//! It accepts on the ports that ask nothing of their clients. On the others a thread has clients prove
//! who they are, and then brings them to the [`Entrance`].

use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;
use std::time::Duration;

use crate::auth::{Access, Inquiry, Policy};
use crate::base::time::Moment;
use crate::io::{Completion, Io, Op, Output, Socket, SocketOp, Token};
use crate::mail::{Client, ConnectionSlot, ConnectionSlots, IncomingConnection};

/// Several at once, so that a burst of connections does not take a turn each.
const ACCEPTS: usize = 8;
/// After a connection could not be taken.
const PAUSE: Duration = Duration::from_millis(500);
const FULL: &str = "there are too many; raise --memory or the limit on open files";

/// A connection is closed if the broker has stopped. Those who bring them bound the queue.
#[derive(Clone)]
pub struct Entrance {
    arrivals: Sender<(TcpStream, IncomingConnection)>,
    waker: Waker,
}

impl Entrance {
    pub fn enter(&self, stream: TcpStream, arrival: IncomingConnection) {
        _ = self.arrivals.send((stream, arrival));
        self.waker.wake_by_ref();
    }
}

/// Where the first shard gets its connections from.
pub struct Ports {
    /// Listeners that ask nothing, each with its number among the broker's ports.
    open: Vec<(usize, Socket)>,
    policy: Policy,
    arrivals: Receiver<(TcpStream, IncomingConnection)>,
    inquiries: Option<Receiver<Inquiry>>,
}

impl Ports {
    /// `waker` is the first shard's.
    pub fn new(
        open: Vec<(usize, Socket)>,
        policy: Policy,
        inquiries: Option<Receiver<Inquiry>>,
        waker: Waker,
    ) -> (Self, Entrance) {
        let (sender, arrivals) = mpsc::channel();
        (Self { open, policy, arrivals, inquiries }, Entrance { arrivals: sender, waker })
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
        for Inquiry { user, reply } in self.ports.inquiries.iter().flat_map(Receiver::try_iter) {
            _ = reply.send(access.account(&user));
        }
        while let Ok((stream, arrival)) = self.ports.arrivals.try_recv() {
            self.slot(Socket::of_stream(stream), arrival, io, now);
        }
        self.admitted.drain(..)
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.paused_until
    }

    pub fn handle(&mut self, completion: Completion, io: &mut dyn Io, now: Moment) {
        let is_its = |&(_, own): &(_, _)| matches!(completion.op, Op::Socket(it, _) if it == own);
        let at = self.ports.open.iter().position(is_its).expect("it accepts only on these");
        self.in_flight[at] -= 1;
        match completion.result {
            Ok(Output::Socket(socket)) => {
                let principal = self.ports.policy.principal(None, io.peer(socket));
                let client = Client::new(principal, self.ports.open[at].0);
                self.slot(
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

    fn slot(&mut self, socket: Socket, arrival: IncomingConnection, io: &mut dyn Io, now: Moment) {
        if let Some(slot) = self.slots.take() {
            return self.admitted.push((slot, socket, Box::new(arrival)));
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
