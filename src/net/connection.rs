//! One client's socket: what has come in, what is going out, and the order of its calls.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::admission::{Admission, Need};
use super::fair_queue::Tag;
use super::inbox::{self, Head, Inbox};
use super::outgoing::{Outgoing, Spares};
use super::{CallKey, LongJob};
use crate::base::budget::Permit;
use crate::base::ids::ShardId;
use crate::base::limits::RECEIVE_BYTES;
use crate::base::stages::Stages;
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::io::tunnel::{SEALED_BYTES, TunnelStep};
use crate::io::{Completion, DirectBuffer, Io, Op, Output, Socket, SocketOp, Token, Tunnel};
use crate::mail::{Client, ConnectionSlot, IncomingConnection};

/// How long a client may take to send a request that it has begun, or go without taking its reply.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client may stall in either while other connections wait for the memory that it holds.
const CONTENDED_STALL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CALLS: usize = 1024;
const MAX_UNSENT_BYTES: usize = 64 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    /// No more requests are taken. Those that were get their replies.
    Draining,
    /// The connection only waits for its socket's operations to end.
    Aborted,
}

/// A request that is being received into a buffer of a pool.
#[derive(Clone, Copy)]
struct Partial {
    pool: Need,
    begun: Moment,
    grown: Moment,
    bytes: usize,
}

/// An operation, and how it went.
pub type Completed = (SocketOp, io::Result<Output>);

pub struct Connection {
    key: usize,
    shard: ShardId,
    pub slot: ConnectionSlot,
    socket: Socket,
    tunnel: Option<Box<Tunnel>>,
    pub client: Client,
    pub state: State,
    pub inbox: Inbox,
    /// The calls in request order, each with the memory that it is charged for.
    calls: VecDeque<(CallKey, usize)>,
    calls_overlap: bool,
    calls_bytes: usize,
    pub outgoing: Outgoing,
    is_receiving: bool,
    is_shutting_down: bool,
    partial: Option<Partial>,
    permit: Permit,
    pub tag: Tag,
    /// It is always that of the last call.
    pub long_job: Option<LongJob>,
    /// Whether it had much unsent when it was last served.
    pub has_large_reply: bool,
    pub need: Option<Need>,
    /// Its long poll has to answer now, because other connections need the memory.
    pub must_reply_now: bool,
}

impl Connection {
    pub fn new(
        key: usize,
        slot: ConnectionSlot,
        socket: Socket,
        incoming: IncomingConnection,
        permit: Permit,
    ) -> Self {
        let IncomingConnection { client, tunnel, received } = incoming;
        Self {
            key,
            shard: slot.shard(),
            slot,
            socket,
            tunnel,
            client,
            state: State::Open,
            inbox: received.map_or(Inbox::Empty, Inbox::Borrowed),
            calls: VecDeque::new(),
            calls_overlap: false,
            calls_bytes: 0,
            outgoing: Outgoing::default(),
            is_receiving: false,
            is_shutting_down: false,
            partial: None,
            permit,
            tag: Tag::default(),
            long_job: None,
            has_large_reply: false,
            need: None,
            must_reply_now: false,
        }
    }

    #[inline]
    pub fn first_call(&self) -> Option<CallKey> {
        self.calls.front().map(|&(key, _)| key)
    }

    /// Whether it has replies to come, or replies that the client has not taken.
    pub fn is_busy(&self) -> bool {
        !self.calls.is_empty() || self.outgoing.is_sending() || self.outgoing.gathered_bytes() > 0
    }

    #[inline]
    fn is_backed_up(&self) -> bool {
        self.calls.len() >= MAX_CALLS || self.outgoing.gathered_bytes() >= MAX_UNSENT_BYTES
    }

    #[inline]
    pub fn may_start(&self, overlaps: bool) -> bool {
        if overlaps {
            (self.calls.is_empty() || self.calls_overlap) && !self.is_backed_up()
        } else {
            !self.is_busy()
        }
    }

    #[inline]
    pub fn push_call(&mut self, key: CallKey, overlaps: bool, bytes: usize) {
        self.calls.push_back((key, bytes));
        self.calls_overlap = overlaps;
        self.calls_bytes += bytes;
        self.account();
    }

    /// Charges the last call for more memory.
    pub fn grow_last_call(&mut self, more_bytes: usize) {
        if let Some((_, bytes)) = self.calls.back_mut() {
            *bytes += more_bytes;
            self.calls_bytes += more_bytes;
        }
    }

    pub fn last_call(&self) -> Option<CallKey> {
        self.calls.back().map(|&(key, _)| key)
    }

    #[inline]
    pub fn pop_call(&mut self) -> Option<CallKey> {
        let (key, bytes) = self.calls.pop_front()?;
        self.calls_bytes -= bytes;
        self.must_reply_now = false;
        Some(key)
    }

    #[inline]
    pub fn note_reply(&mut self, now: Moment) {
        if self.calls_overlap {
            self.outgoing.time_reply(now);
        }
    }

    /// Whether it belongs on another shard, and so starts to receive no further request here.
    fn is_leaving(&self) -> bool {
        self.slot.shard() != self.shard
    }

    pub fn is_ready_to_leave(&self) -> bool {
        self.is_leaving()
            && self.takes_requests()
            && !self.is_busy()
            && self.inbox.bytes().is_empty()
    }

    pub fn leave(self) -> (ConnectionSlot, Socket, IncomingConnection) {
        let Self { slot, socket, client, tunnel, .. } = self;
        (slot, socket, IncomingConnection { client, tunnel, received: None })
    }

    pub fn is_encrypted(&self) -> bool {
        self.tunnel.is_some()
    }

    #[inline]
    fn account(&mut self) {
        self.permit.resize(self.calls_bytes + self.outgoing.held_bytes());
    }

    #[inline]
    pub fn takes_requests(&self) -> bool {
        self.state == State::Open && !self.is_receiving
    }

    /// Starts a receive. Returns whether it has completed at once, so that [`Self::take_ready`] has its bytes.
    pub fn receive(&mut self, io: &mut dyn Io) -> bool {
        self.is_receiving = !self.is_backed_up() && !self.is_leaving();
        self.is_receiving && self.submit(io, SocketOp::Receive)
    }

    /// Receives the rest of a request of `total_bytes`, if it gets a buffer. The result is that of
    /// [`Self::receive`].
    pub fn receive_remainder(
        &mut self,
        total_bytes: usize,
        admission: &mut Admission,
        io: &mut dyn Io,
        now: Moment,
    ) -> Result<bool, Need> {
        let mut buffer = admission.take_buffer(self.key, total_bytes)?;
        let pool = admission.pool_of(buffer.capacity());
        buffer.append(std::mem::take(&mut self.inbox).bytes());
        self.is_receiving = true;
        self.partial = Some(Partial { pool, begun: now, grown: now, bytes: buffer.len() });
        // Reading on into the next request saves a call, but what is read has to be kept somewhere.
        let ahead_bytes = if admission.first_waiter(pool).is_none() && !self.is_leaving() {
            RECEIVE_BYTES
        } else {
            0
        };
        let up_to_bytes = buffer.capacity().min(total_bytes + ahead_bytes);
        Ok(self.submit(io, SocketOp::ReceiveInto { buffer, up_to_bytes }))
    }

    pub fn send(&mut self, io: &mut dyn Io, now: Moment, spares: &mut Spares) {
        let sealed_bytes = if self.is_encrypted() { SEALED_BYTES } else { 0 };
        if self.state == State::Aborted {
            self.outgoing.discard(spares);
        } else if let Some(message) = self.outgoing.begin(sealed_bytes, spares, now) {
            self.submit(io, SocketOp::Send(message));
        }
        self.account();
    }

    /// The operation that a completion ends, if it does, as it would be without a tunnel.
    pub fn decrypt(
        &mut self,
        completion: Completion,
        io: &mut dyn Io,
        now: Moment,
    ) -> Option<Completed> {
        let Op::Socket(_, op) = completion.op else {
            unreachable!("only operations on a socket are submitted with a connection's token")
        };
        let Some(tunnel) = &mut self.tunnel else { return Some((op, completion.result)) };
        let op = match tunnel.complete(op, completion.result) {
            TunnelStep::Done(op, result) => return Some((op, result)),
            TunnelStep::Again(op) => op,
        };
        // A part of a record is progress too.
        match op {
            SocketOp::Send(_) => self.outgoing.note_progress(None, now),
            _ => self.partial.iter_mut().for_each(|it| it.grown = now),
        }
        io.submit(Token::Connection(self.key), Op::Socket(self.socket, op));
        None
    }

    /// The receive that has just begun, if its tunnel had the bytes already.
    #[inline]
    pub fn take_ready(&mut self) -> Option<Completed> {
        self.tunnel.as_mut()?.take_ready().map(|(op, output)| (op, Ok(output)))
    }

    pub fn handle(
        &mut self,
        (op, result): Completed,
        admission: &mut Admission,
        spares: &mut Spares,
        stages: &mut Stages,
        io: &mut dyn Io,
        now: Moment,
    ) {
        if result.is_err() && !matches!(op, SocketOp::Shutdown) {
            self.abort(io);
        }
        match (op, result) {
            (SocketOp::Send(message), _) if !message.is_sent() && self.state != State::Aborted => {
                self.outgoing.note_progress(Some(&message), now);
                self.submit(io, SocketOp::Send(message));
            }
            (SocketOp::Send(message), _) => self.outgoing.end(message, spares, stages, now),
            (SocketOp::Shutdown, _) => self.is_shutting_down = false,
            (SocketOp::ReceiveInto { buffer, up_to_bytes }, _) => {
                self.on_remainder(buffer, up_to_bytes, admission, io, now)
            }
            (_, result) => {
                self.is_receiving = false;
                match result {
                    Ok(Output::Received(bytes))
                        if !bytes.is_empty() && self.state == State::Open =>
                    {
                        self.inbox = Inbox::Borrowed(bytes)
                    }
                    _ => self.drain(),
                }
            }
        }
    }

    fn on_remainder(
        &mut self,
        buffer: DirectBuffer,
        up_to_bytes: usize,
        admission: &mut Admission,
        io: &mut dyn Io,
        now: Moment,
    ) {
        let partial = self
            .partial
            .take()
            .expect("a receive into a buffer is submitted only for a partial request");
        if buffer.len() == partial.bytes {
            self.drain();
        }
        if self.state == State::Open {
            if let Head::Partial { total_bytes } = inbox::head(&buffer, usize::MAX)
                && total_bytes <= up_to_bytes
            {
                self.partial = Some(Partial { grown: now, bytes: buffer.len(), ..partial });
                self.submit(io, SocketOp::ReceiveInto { buffer, up_to_bytes });
                return;
            }
            self.inbox = Inbox::Pooled(buffer.whole());
        }
        self.is_receiving = false;
        admission.give_back(buffer);
    }

    pub fn is_overdue(&self, admission: &Admission, now: Moment) -> bool {
        let is_slow_to_send = |Partial { pool, begun, grown, .. }| {
            now - begun >= STALL_TIMEOUT
                || (now - grown >= CONTENDED_STALL_TIMEOUT
                    && admission.first_waiter(pool).is_some())
        };
        let is_slow_to_take = |(progressed, pins_needed_pages)| {
            let is_in_the_way = pins_needed_pages
                || admission.first_waiter(Need::Call).is_some()
                || (admission.first_waiter(Need::ReplyBuilding).is_some()
                    && admission.calls.is_spent())
                || self.inbox.is_shared();
            now - progressed >= if is_in_the_way { CONTENDED_STALL_TIMEOUT } else { STALL_TIMEOUT }
        };
        self.state != State::Aborted
            && (self.partial.is_some_and(is_slow_to_send)
                || self.outgoing.stall().is_some_and(is_slow_to_take))
    }

    pub fn drain(&mut self) {
        self.inbox = Inbox::Empty;
        if self.state == State::Open {
            self.state = State::Draining;
        }
    }

    pub fn abort(&mut self, io: &mut dyn Io) {
        self.inbox = Inbox::Empty;
        if std::mem::replace(&mut self.state, State::Aborted) != State::Aborted
            && (self.is_receiving || self.outgoing.is_sending())
        {
            self.is_shutting_down = true;
            self.submit(io, SocketOp::Shutdown);
        }
    }

    /// Closes the socket if nothing uses it any more, and returns whether it did.
    pub fn close_if_done(&mut self, io: &mut dyn Io) -> bool {
        if self.state == State::Draining && !self.is_busy() {
            self.abort(io);
        }
        let is_done = self.state == State::Aborted
            && !self.is_receiving
            && !self.outgoing.is_sending()
            && !self.is_shutting_down;
        if is_done {
            io.submit(Token::Nobody, Op::Socket(self.socket, SocketOp::Close));
        }
        is_done
    }

    /// Returns whether the operation is a receive that the tunnel has served without the driver.
    fn submit(&mut self, io: &mut dyn Io, op: SocketOp) -> bool {
        let op = match &mut self.tunnel {
            Some(tunnel) => tunnel.submit(op),
            None => Some(op),
        };
        op.map(|op| io.submit(Token::Connection(self.key), Op::Socket(self.socket, op))).is_none()
    }
}
