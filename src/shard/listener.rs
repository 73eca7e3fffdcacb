//! Accepts connections, and deals them out to the shards in turn.

use std::time::Duration;

use crate::base::ids::ShardId;
use crate::base::time::Moment;
use crate::io::{Completion, Io, Op, Output, Socket, SocketOp, Token};

/// Several at once, so that a burst of connections does not take a turn each.
const ACCEPTS: usize = 8;
/// After a failure, which is mostly a lack of descriptors.
const PAUSE: Duration = Duration::from_millis(500);

pub struct Listener {
    socket: Socket,
    shards: usize,
    accepted: usize,
    in_flight: usize,
    paused_until: Option<Moment>,
}

impl Listener {
    pub fn new(socket: Socket, shards: usize) -> Self {
        Self { socket, shards, accepted: 0, in_flight: 0, paused_until: None }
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

    pub fn handle(&mut self, completion: Completion, now: Moment) -> Option<(ShardId, Socket)> {
        self.in_flight -= 1;
        match completion.result {
            Ok(Output::Socket(socket)) => {
                let shard = ShardId((self.accepted % self.shards) as u16);
                self.accepted += 1;
                return Some((shard, socket));
            }
            Err(error)
                if error.kind() != std::io::ErrorKind::ConnectionAborted
                    && self.paused_until.is_none() =>
            {
                tracing::warn!("cannot accept a connection: {error}");
                self.paused_until = Some(now + PAUSE);
            }
            _ => {}
        }
        None
    }
}
