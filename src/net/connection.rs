//! One client's socket: what has come in, what is going out, and the order of its calls.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::admission::{Admission, Need};
use super::fair_queue::Tag;
use super::inbox::{self, CLASS_BYTES, Head, Inbox};
use super::outgoing::{Outgoing, Spares};
use super::timeouts::{Partial, has_stalled};
use super::timing::{Arrival, Hold};
use super::{CallKey, Lane, LongJob};
use crate::base::budget::Permit;
use crate::base::ids::{LogId, ShardId};
use crate::base::limits::RECEIVE_BYTES;
use crate::base::stages::Stages;
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::base::work::Work;
use crate::io::tunnel::{SEALED_BYTES, TunnelStep};
use crate::io::{Completion, DirectBuffer, Io, Op, Output, Socket, SocketOp, Token, Tunnel};
use crate::mail::{Client, ClientStats, ConnectionSlot, IncomingConnection};
use crate::trace::Stage;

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
    /// For the buffer of a partial request that is from no pool.
    own_buffer: Option<Permit>,
    /// That of its calls, or of the last.
    lane: Lane,
    permit: Permit,
    pub tag: Tag,
    /// What has been done for it and is not yet charged to its quota.
    pub unbilled: Work,
    /// When it last began a request or took a reply.
    active: Moment,
    /// Its call holds memory for a report.
    pub has_report: bool,
    /// Its call has written only a part of its reply.
    pub is_streaming: bool,
    /// When it is next served, if it is muted.
    pub unmute_at: Option<Moment>,
    /// It is always that of the last call.
    pub long_job: Option<LongJob>,
    /// The lane in which it had much unsent when it was last served.
    pub large_reply: Option<Lane>,
    pub need: Option<Need>,
    /// Its long poll has to answer now, because other connections need the memory.
    pub must_reply_now: bool,
    pub arrival: Arrival,
    /// When the receive ended that has completed its first request. Any later request came with that.
    completed: Option<Moment>,
    pub hold: Option<Hold>,
    /// The log of a request that it has lately had a reply to.
    pub last_log: Option<LogId>,
}

impl Connection {
    pub fn new(
        key: usize,
        slot: ConnectionSlot,
        socket: Socket,
        incoming: IncomingConnection,
        admission: &Admission,
        now: Moment,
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
            own_buffer: None,
            lane: Lane::Data,
            permit: admission.lane(Lane::Data).permit(),
            unbilled: Work::default(),
            active: now,
            has_report: false,
            is_streaming: false,
            unmute_at: None,
            tag: Tag::default(),
            long_job: None,
            large_reply: None,
            need: None,
            must_reply_now: false,
            arrival: Arrival::at(now),
            completed: None,
            hold: None,
            last_log: None,
        }
    }

    /// For the request that begins.
    #[inline]
    pub fn take_arrival(&mut self) -> Arrival {
        let next = self.completed.take().map_or(self.arrival, Arrival::at);
        std::mem::replace(&mut self.arrival, next)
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
    pub fn is_backed_up(&self) -> bool {
        self.calls.len() >= MAX_CALLS || self.outgoing.gathered_bytes() >= MAX_UNSENT_BYTES
    }

    #[inline]
    pub fn overlaps(&self) -> bool {
        self.calls_overlap
    }

    #[inline]
    pub fn may_start(&self, overlaps: bool) -> bool {
        if overlaps && self.lane == Lane::Data {
            (self.calls.is_empty() || self.calls_overlap) && !self.is_backed_up()
        } else {
            !self.is_busy()
        }
    }

    #[inline]
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// Call it before [`Self::push_call`]. The lane changes only while the connection holds nothing.
    #[inline]
    pub fn enter_lane(&mut self, lane: Lane, admission: &Admission) {
        if lane != self.lane {
            (self.lane, self.permit) = (lane, admission.lane(lane).permit());
        }
    }

    #[inline]
    pub fn push_call(&mut self, key: CallKey, overlaps: bool, bytes: usize, now: Moment) {
        self.active = now;
        self.calls.push_back((key, bytes));
        self.calls_overlap = overlaps;
        self.calls_bytes += bytes;
        self.account();
    }

    /// Charges the last call for more memory.
    #[inline]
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
        (self.must_reply_now, self.has_report, self.is_streaming) = (false, false, false);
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
    /// [`Self::receive`]. A small request with a `spare` lane does not wait for the pools, which producers fill.
    pub fn receive_remainder(
        &mut self,
        total_bytes: usize,
        spare: Option<Lane>,
        admission: &mut Admission,
        io: &mut dyn Io,
        now: Moment,
    ) -> Result<bool, Need> {
        // One that may turn out to be vital gets just enough to tell.
        let is_unclassified =
            self.inbox.bytes().len() < CLASS_BYTES && total_bytes <= RECEIVE_BYTES;
        let spare = (spare.map(|lane| (lane, total_bytes)))
            .or(is_unclassified.then_some((Lane::Reserve, CLASS_BYTES)));
        let (mut buffer, need) = match (admission.take_buffer(self.key, total_bytes), spare) {
            (Ok(buffer), _) => {
                let pool = admission.pool_of(buffer.capacity());
                (buffer, pool)
            }
            // Such buffers leave half of the lane free, so that their requests can begin.
            (Err(_), Some((lane, bytes))) if admission.lane(lane).has_room_for(bytes) => {
                self.own_buffer.insert(admission.lane(lane).permit()).resize(bytes);
                (DirectBuffer::unaligned(bytes), Need::Call(lane))
            }
            (Err(need), _) => return Err(need),
        };
        buffer.append(std::mem::take(&mut self.inbox).bytes());
        self.is_receiving = true;
        self.partial = Some(Partial { need, begun: now, grown: now, bytes: buffer.len() });
        // Reading on into the next request saves a call, but what is read has to be kept somewhere.
        let ahead_bytes = if admission.first_waiter(need).is_none() && !self.is_leaving() {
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
            (SocketOp::Send(message), _) => {
                self.active = now;
                self.outgoing.end(message, spares, stages, now)
            }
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
                        (self.inbox, self.arrival) = (Inbox::Borrowed(bytes), Arrival::at(now))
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
            self.arrival.add_wait(Stage::Socket, now - partial.begun);
            self.completed = Some(now);
            self.inbox = match self.own_buffer.take() {
                Some(permit) => Inbox::Copied { bytes: buffer.whole(), _permit: permit },
                None => Inbox::Pooled(buffer.whole()),
            };
        }
        self.is_receiving = false;
        self.own_buffer = None;
        if !matches!(partial.need, Need::Call(_)) {
            admission.give_back(buffer);
        }
    }

    /// Whether its client has stalled in the middle of a request or a reply.
    pub fn is_overdue(&mut self, admission: &Admission, io: &dyn Io, now: Moment) -> bool {
        let stall = self.outgoing.stall(|| io.unacknowledged_bytes(self.socket), now);
        let is_slow_to_take = |(progressed, pins_needed_pages)| {
            // A consumer that is known to be slow has its records from a budget for its like.
            let is_slow_reader =
                self.client.is_polling.get() && self.client.read_pace.is_slow() == Some(true);
            let is_in_the_way = pins_needed_pages
                || admission.is_contended(self.lane)
                || (self.has_report && !admission.has_room_for_report())
                || self.inbox.is_shared();
            has_stalled(progressed, is_in_the_way && !is_slow_reader, now)
        };
        self.state != State::Aborted
            && (self.partial.is_some_and(|it| it.is_overdue(admission, now))
                || stall.is_some_and(is_slow_to_take))
    }

    /// For how long it has neither asked for anything nor waited for the broker.
    pub fn idle_for(&self, now: Moment) -> Duration {
        let is_at_work = self.is_busy() || self.partial.is_some() || self.need.is_some();
        if is_at_work { Duration::ZERO } else { now - self.active }
    }

    pub fn stats(&self, now: Moment) -> ClientStats {
        let Client { number, principal, connected, traffic, quotas, .. } = &self.client;
        ClientStats {
            number: *number,
            user: principal.user.clone(),
            client_id: quotas.client_id(),
            host: principal.host,
            age: now - *connected,
            idle: self.idle_for(now),
            throttled: quotas.throttled(now),
            traffic: *traffic,
        }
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
