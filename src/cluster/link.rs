//! One connection to another node: its socket, and the bytes that are not yet whole packets.
//!
//! Payloads are slices of the link's buffer. It has two, and is not read while packets that wait pin both. That
//! is all the flow control there is: TCP then slows the sender, whose followers fall back to reading from its log.

use std::io;
use std::mem::{replace, take};

use slab::Slab;

use super::transport::Connection;
use crate::base::units::{KIB, MIB};
use crate::format::peer::{self, Decoded, PeerError};
use crate::io::tunnel::TunnelStep;
use crate::io::{
    Completion, DirectBuffer, Io, Message, Op, Output, Slice, Socket, SocketOp, Token, Tunnel,
};

const MIN_BUFFER_BYTES: usize = 16 * KIB;

pub struct Link {
    key: usize,
    socket: Socket,
    tunnel: Option<Box<Tunnel>>,
    in_flight: usize,
    /// `None` while a receive has it.
    buffer: Option<DirectBuffer>,
    /// The buffer before that one.
    spare: Option<DirectBuffer>,
    /// Where the next packet starts in the buffer, and how much of it is known to be needed.
    start: usize,
    needed_bytes: usize,
    /// How much the buffer held, and could hold, when the receive began.
    before: (usize, usize),
    /// The size of a buffer. It doubles when reads fill it.
    buffer_bytes: usize,
    /// `None` while a send has it.
    message: Option<Message>,
    has_ended: bool,
    is_shut: bool,
}

impl Link {
    pub fn new(key: usize, Connection { socket, tunnel }: Connection) -> Self {
        Self {
            key,
            socket,
            tunnel,
            in_flight: 0,
            buffer: Some(DirectBuffer::unaligned(MIN_BUFFER_BYTES)),
            spare: None,
            start: 0,
            needed_bytes: 0,
            before: (0, MIN_BUFFER_BYTES),
            buffer_bytes: MIN_BUFFER_BYTES,
            message: Some(Message::default()),
            has_ended: false,
            is_shut: false,
        }
    }

    /// Whether the other end has closed it, or it has failed.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn is_sending(&self) -> bool {
        self.message.is_none()
    }

    pub fn memory_bytes(&self) -> usize {
        self.before.1 + self.spare.as_ref().map_or(0, DirectBuffer::capacity)
    }

    /// Has `fill` fill an empty message and sends that, unless a send is in flight.
    pub fn send(&mut self, io: &mut dyn Io, fill: impl FnOnce(&mut Message)) {
        let Some(message) = self.message.as_mut().filter(|_| !self.has_ended) else { return };
        fill(message);
        if let Some(message) = self.message.take_if(|it| !it.is_empty()) {
            self.submit(SocketOp::Send(message), io);
        }
    }

    /// Starts a receive unless one is in flight. Returns false if it has to wait for a buffer. Call
    /// [`Self::next`] afterwards: a tunnel may have had bytes left.
    pub fn receive(&mut self, io: &mut dyn Io, limit_bytes: usize) -> bool {
        if self.has_ended || self.buffer.is_none() {
            return true;
        }
        self.buffer_bytes = self.buffer_bytes.min(limit_bytes.max(MIN_BUFFER_BYTES));
        let Some(buffer) = self.make_room() else { return false };
        self.before = (buffer.len(), buffer.capacity());
        self.submit(SocketOp::ReceiveInto { up_to_bytes: buffer.capacity(), buffer }, io);
        if let Some((op, output)) = self.tunnel.as_mut().and_then(|it| it.take_ready()) {
            self.finish(op, Ok(output), io);
        }
        true
    }

    /// Whether bytes have arrived since the last [`Self::receive`].
    pub fn has_received(&self) -> bool {
        self.buffer.is_some() && !self.has_ended
    }

    pub fn handle(&mut self, completion: Completion, io: &mut dyn Io) {
        self.in_flight -= 1;
        let (op, result) = completion.into_socket_op();
        match &mut self.tunnel {
            _ if self.is_shut => {}
            None => self.finish(op, result, io),
            Some(tunnel) => match tunnel.complete(op, result) {
                TunnelStep::Done(op, result) => self.finish(op, result, io),
                TunnelStep::Again(op) => self.submit_plain(op, io),
            },
        }
    }

    /// The next packet that has arrived whole, with its payload.
    pub fn next<T: peer::Head>(&mut self) -> Result<Option<(T, Option<Slice>)>, PeerError> {
        let Some(buffer) = &self.buffer else { return Ok(None) };
        let bytes = &buffer[self.start..];
        if bytes.len() < self.needed_bytes {
            return Ok(None);
        }
        let Some(Decoded { head, payload }) = peer::decode(bytes)? else {
            self.needed_bytes = peer::head_bytes(bytes)?;
            return Ok(None);
        };
        if bytes.len() < payload.end {
            self.needed_bytes = payload.end;
            return Ok(None);
        }
        let payload = self.start + payload.start..self.start + payload.end;
        (self.start, self.needed_bytes) = (payload.end, 0);
        Ok(Some((head, (!payload.is_empty()).then(|| buffer.slice(payload)))))
    }

    /// Returns true once the socket is closed; call it again until then.
    pub fn close(&mut self, io: &mut dyn Io) -> bool {
        self.has_ended = true;
        if !replace(&mut self.is_shut, true) && self.in_flight > 0 {
            self.submit_plain(SocketOp::Shutdown, io);
        }
        if self.in_flight == 0 {
            io.submit(Token::Nobody, Op::Socket(self.socket, SocketOp::Close));
        }
        self.in_flight == 0
    }

    /// Takes out a buffer that has the unread bytes, and room for the rest of their packet.
    fn make_room(&mut self) -> Option<DirectBuffer> {
        let buffer = self.buffer.as_mut()?;
        let (unread, wanted) =
            (buffer.len() - self.start, self.buffer_bytes.max(self.needed_bytes));
        // A large packet is often followed by another.
        let fits = |it: &DirectBuffer| {
            (wanted..=2 * wanted.max(MIB)).contains(&it.capacity()) && !it.is_pinned()
        };
        if fits(buffer) {
            if self.start > 0 {
                buffer.contents_mut().copy_within(take(&mut self.start).., 0);
                buffer.truncate(unread);
            }
        } else if !buffer.is_pinned()
            || buffer.room() < self.needed_bytes.saturating_sub(unread).max(wanted / 4)
        {
            if buffer.is_pinned() && self.spare.as_ref().is_some_and(DirectBuffer::is_pinned) {
                return None;
            }
            let mut next = self.spare.take_if(|it| fits(it)).unwrap_or_else(|| {
                DirectBuffer::unaligned(wanted.next_multiple_of(self.buffer_bytes))
            });
            next.truncate(0);
            next.append(&buffer[take(&mut self.start)..]);
            let last = replace(buffer, next);
            if last.is_pinned() {
                self.spare = Some(last);
            }
        }
        self.buffer.take()
    }

    fn finish(&mut self, op: SocketOp, result: io::Result<Output>, io: &mut dyn Io) {
        self.has_ended |= result.is_err();
        match op {
            SocketOp::ReceiveInto { buffer, .. } => {
                self.has_ended |= buffer.len() == self.before.0;
                if buffer.room() == 0 {
                    self.buffer_bytes *= 2;
                }
                self.buffer = Some(buffer);
            }
            SocketOp::Send(message) if !message.is_sent() && !self.has_ended => {
                self.submit(SocketOp::Send(message), io)
            }
            SocketOp::Send(mut message) => {
                message.clear();
                message.bytes.shrink_to(256 * KIB);
                self.message = Some(message);
            }
            _ => {}
        }
    }

    fn submit(&mut self, op: SocketOp, io: &mut dyn Io) {
        let op = match &mut self.tunnel {
            Some(tunnel) => tunnel.submit(op),
            None => Some(op),
        };
        op.into_iter().for_each(|op| self.submit_plain(op, io));
    }

    fn submit_plain(&mut self, op: SocketOp, io: &mut dyn Io) {
        self.in_flight += 1;
        io.submit(Token::Link(self.key), Op::Socket(self.socket, op));
    }
}

/// All the links of a shard, by the keys in their tokens.
#[derive(Default)]
pub struct Links {
    all: Slab<Link>,
    closing: Vec<usize>,
    /// Those that are closed once they have sent what they have.
    draining: Vec<usize>,
}

impl Links {
    pub fn open(&mut self, connection: Connection) -> usize {
        self.all.insert(Link::new(self.all.vacant_key(), connection))
    }

    pub fn get(&mut self, key: usize) -> &mut Link {
        &mut self.all[key]
    }

    pub fn close(&mut self, key: usize) {
        self.closing.push(key);
    }

    pub fn answer_and_close(&mut self, key: usize, bytes: Vec<u8>, io: &mut dyn Io) {
        self.all[key].send(io, |message| message.bytes = bytes);
        self.draining.push(key);
    }

    pub fn poll(&mut self, io: &mut dyn Io) {
        self.closing.extend(self.draining.extract_if(.., |key| !self.all[*key].is_sending()));
        for key in self.closing.extract_if(.., |key| self.all[*key].close(io)).collect::<Vec<_>>() {
            self.all.remove(key);
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.all.iter().map(|(_, link)| link.memory_bytes()).sum()
    }
}
