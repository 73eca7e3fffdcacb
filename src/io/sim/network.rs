//! Simulated sockets: reliable byte streams that arrive in pieces of any size.

use std::collections::VecDeque;
use std::io;

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::base::limits::RECEIVE_BYTES;
use crate::io::{Output, Slice, Socket, SocketOp};

pub const LISTENER: Socket = Socket(-1);

#[derive(Default)]
pub struct Network {
    streams: Vec<Stream>,
    unaccepted: VecDeque<Socket>,
    /// The links on which the server has sent, or which have ended, since [`Network::take_changed`].
    changed: Vec<Socket>,
}

#[derive(Default)]
struct Stream {
    to_server: Vec<u8>,
    to_client: Vec<u8>,
    ended: bool,
    is_link: bool,
    /// Sends wait while the client has left this much unread.
    window_bytes: Option<usize>,
}

impl Network {
    /// Opens a connection. The client's side is the other methods, called with the result.
    pub fn connect(&mut self) -> Socket {
        let socket = Socket(self.streams.len() as i32);
        self.streams.push(Stream::default());
        self.unaccepted.push_back(socket);
        socket
    }

    /// Opens a link to another node, which the server is handed without an accept.
    pub fn open_link(&mut self, window_bytes: usize) -> Socket {
        self.streams.push(Stream {
            is_link: true,
            window_bytes: Some(window_bytes),
            ..Stream::default()
        });
        Socket(self.streams.len() as i32 - 1)
    }

    pub fn take_changed(&mut self) -> Vec<Socket> {
        std::mem::take(&mut self.changed)
    }

    /// What has been sent to the server, and it has not yet received.
    pub fn unread_bytes(&mut self, socket: Socket) -> usize {
        self.stream(socket).to_server.len()
    }

    pub fn send(&mut self, socket: Socket, bytes: &[u8]) {
        self.stream(socket).to_server.extend_from_slice(bytes);
    }

    /// What the server has sent and the client has not yet drained.
    pub fn received(&mut self, socket: Socket) -> &mut Vec<u8> {
        &mut self.stream(socket).to_client
    }

    pub fn set_window(&mut self, socket: Socket, bytes: usize) {
        self.stream(socket).window_bytes = Some(bytes);
    }

    pub fn close(&mut self, socket: Socket) {
        self.stream(socket).ended = true;
    }

    /// Ends about half of the connections. Each loses the rest of what is on its way, from anywhere.
    pub fn break_some(&mut self, random: &mut SmallRng) {
        for (number, stream) in (0..).zip(&mut self.streams).filter(|(_, it)| !it.ended) {
            if random.random() {
                self.changed.extend(stream.is_link.then_some(Socket(number)));
                stream.ended = true;
                stream.to_server.truncate(random.random_range(0..=2 * stream.to_server.len()));
                stream.to_client.clear();
            }
        }
    }

    pub fn has_ended(&mut self, socket: Socket) -> bool {
        self.stream(socket).ended
    }

    fn stream(&mut self, socket: Socket) -> &mut Stream {
        &mut self.streams[socket.0 as usize]
    }

    pub(super) fn is_ready(&self, socket: Socket, op: &SocketOp) -> bool {
        let stream = || &self.streams[socket.0 as usize];
        match op {
            SocketOp::Accept => !self.unaccepted.is_empty(),
            SocketOp::Receive | SocketOp::ReceiveInto { .. } => {
                stream().ended || !stream().to_server.is_empty()
            }
            SocketOp::Send(_) => stream().ended || stream().room_bytes() > 0,
            SocketOp::Shutdown | SocketOp::Close => true,
        }
    }

    pub(super) fn perform(
        &mut self,
        socket: Socket,
        op: &mut SocketOp,
        random: &mut SmallRng,
    ) -> io::Result<Output> {
        if matches!(op, SocketOp::Send(_) | SocketOp::Shutdown | SocketOp::Close)
            && self.stream(socket).is_link
        {
            self.changed.push(socket);
        }
        match op {
            SocketOp::Accept => return Ok(Output::Socket(self.unaccepted.pop_front().unwrap())),
            SocketOp::Receive => {
                let piece = self.stream(socket).piece(RECEIVE_BYTES, random);
                return Ok(Output::Received(Slice::copy_of(&piece)));
            }
            SocketOp::ReceiveInto { buffer, up_to_bytes } => {
                buffer.append(&self.stream(socket).piece(*up_to_bytes - buffer.len(), random));
            }
            SocketOp::Send(_) if self.has_ended(socket) => {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            SocketOp::Send(message) => {
                let bytes = message.parts().collect::<Vec<_>>().concat();
                let rest = &bytes[message.sent_bytes..];
                let count = piece_bytes(rest.len().min(self.stream(socket).room_bytes()), random);
                self.received(socket).extend_from_slice(&rest[..count]);
                message.sent_bytes += count;
            }
            SocketOp::Shutdown | SocketOp::Close => self.close(socket),
        }
        Ok(Output::Done)
    }
}

impl Stream {
    fn room_bytes(&self) -> usize {
        self.window_bytes.map_or(usize::MAX, |bytes| bytes.saturating_sub(self.to_client.len()))
    }

    fn piece(&mut self, limit_bytes: usize, random: &mut SmallRng) -> Vec<u8> {
        let count = piece_bytes(limit_bytes.min(self.to_server.len()), random);
        let piece = self.to_server[..count].to_vec();
        self.to_server.drain(..count);
        piece
    }
}

fn piece_bytes(ready_bytes: usize, random: &mut SmallRng) -> usize {
    if ready_bytes > 1 && random.random_ratio(1, 4) {
        random.random_range(1..ready_bytes)
    } else {
        ready_bytes
    }
}
