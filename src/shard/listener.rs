//! Accepts connections, and finds each a seat on a shard.

use std::io::ErrorKind;
use std::time::Duration;

use super::seats::{Seat, Seats};
use crate::base::time::Moment;
use crate::io::{Completion, Io, Op, Output, Socket, SocketOp, Token};

/// Several at once, so that a burst of connections does not take a turn each.
const ACCEPTS: usize = 8;
/// After a connection could not be taken.
const PAUSE: Duration = Duration::from_millis(500);

pub struct Listener {
    socket: Socket,
    seats: Seats,
    in_flight: usize,
    paused_until: Option<Moment>,
}

impl Listener {
    pub fn new(socket: Socket, seats: Seats) -> Self {
        Self { socket, seats, in_flight: 0, paused_until: None }
    }

    pub fn poll(&mut self, io: &mut dyn Io, now: Moment) {
        self.paused_until.take_if(|until| *until <= now);
        while self.paused_until.is_none() && self.in_flight < ACCEPTS {
            io.submit(Token::Listener, Op::Socket(self.socket, SocketOp::Accept));
            self.in_flight += 1;
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.paused_until
    }

    pub fn handle(
        &mut self,
        completion: Completion,
        io: &mut dyn Io,
        now: Moment,
    ) -> Option<(Seat, Socket)> {
        self.in_flight -= 1;
        let reason = match completion.result {
            Ok(Output::Socket(socket)) => {
                if let Some(seat) = self.seats.take() {
                    return Some((seat, socket));
                }
                io.submit(Token::Nobody, Op::Socket(socket, SocketOp::Close));
                "there are too many; raise --memory or the limit on open files".into()
            }
            Err(error) if error.kind() != ErrorKind::ConnectionAborted => error.to_string(),
            _ => return None,
        };
        if self.paused_until.replace(now + PAUSE).is_none() {
            tracing::warn!("cannot accept a connection: {reason}");
        }
        None
    }
}
