//! A shard's connections: it turns their bytes into calls, and their calls' outcomes into replies.
//!
//! Later requests are read while earlier ones wait, and replies leave in request order. When memory
//! is short a connection is not read from, and those that wait for it are served in turn.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use slab::Slab;

use super::admission::{Admission, NEEDS, Need};
use super::calls::Calls;
use super::connection::{Connection, Ended, State};
use super::inbox::{self, Head, Inbox};
use super::outgoing::Spares;
use super::{CallKey, Context, Protocol, Standing, Step, Violation};
use crate::auth::Access;
use crate::base::budget::Usage;
use crate::base::ids::{ShardId, Ticket};
use crate::base::limits::{Limits, TUNNEL_BYTES};
use crate::base::stages::Stages;
use crate::base::time::{Moment, Now, Throttle, earliest};
use crate::io::{Completion, Io, Op, Socket, SocketOp, Token};
use crate::mail::{Client, ConnectionSlot, IncomingConnection, Mail, Outcome, Task, Tasks};
use crate::meta::Catalog;

/// How often connections are checked for being overdue.
const SWEEP: Duration = Duration::from_secs(1);
/// About what a call takes in all the places that keep track of it.
const CALL_BYTES: usize = 256;

/// About what an idle connection takes outside its own record: its receive, and its spare lists.
const CONNECTION_BYTES: usize = 1024;

/// What a turn lends to the work on one connection.
struct ConnectionTurn<'a> {
    io: &'a mut dyn Io,
    catalog: &'a Catalog,
    now: Now,
    outbox: &'a mut Vec<(ShardId, Mail)>,
}

pub struct Processor<P: Protocol> {
    protocol: P,
    limits: Limits,
    connections: Slab<Connection>,
    calls: Calls<P::Call>,
    stirred: VecDeque<usize>,
    admission: Admission,
    tasks: Tasks,
    standing: Vec<(Standing, Task)>,
    spares: Spares,
    next_sweep: Moment,
    complaints: Throttle,
    /// How many connections are encrypted.
    tunnels: usize,
    is_stopping: bool,
    stages: Stages,
}

impl<P: Protocol> Processor<P> {
    pub fn new(shard: ShardId, limits: Limits, protocol: P) -> Self {
        Self {
            protocol,
            limits,
            connections: Slab::new(),
            calls: Calls::new(shard),
            stirred: VecDeque::new(),
            admission: Admission::new(&limits),
            tasks: Tasks::default(),
            standing: Vec::new(),
            spares: Spares::default(),
            next_sweep: Moment::default(),
            complaints: Throttle::default(),
            tunnels: 0,
            is_stopping: false,
            stages: Stages::default(),
        }
    }

    pub fn adopt(
        &mut self,
        slot: ConnectionSlot,
        socket: Socket,
        arrival: IncomingConnection,
        access: &Access,
        io: &mut dyn Io,
    ) {
        // A connection that comes from the handshake acceptor or from another shard may have missed the deletion.
        if self.is_stopping || access.has_deleted(&arrival.client.principal) {
            return io.submit(Token::Nobody, Op::Socket(socket, SocketOp::Close));
        }
        let key = self.connections.vacant_key();
        self.connections.insert(Connection::new(
            key,
            slot,
            socket,
            arrival,
            self.admission.calls.permit(),
        ));
        self.tunnels += usize::from(self.connections[key].is_encrypted());
        self.stir(key);
    }

    pub fn handle(&mut self, key: usize, completion: Completion, io: &mut dyn Io, now: Moment) {
        if let Some(ended) = self.connections[key].decrypt(completion, io, now) {
            self.on_ended(key, ended, io, now);
            self.stir(key);
        }
    }

    fn on_ended(&mut self, key: usize, ended: Ended, io: &mut dyn Io, now: Moment) {
        self.connections[key].handle(
            ended,
            &mut self.admission,
            &mut self.spares,
            &mut self.stages,
            io,
            now,
        );
    }

    pub fn gather(&mut self, call: CallKey, ticket: Ticket, outcome: Outcome) {
        if let Some(key) = self.calls.gather(call, ticket, outcome) {
            self.stir(key);
        }
    }

    /// A [`Standing`] task has ended.
    pub fn on_news(&mut self, ticket: Ticket) {
        let waiter = self.protocol.on_news(Standing { owner: ticket.round, part: ticket.part });
        if let Some(key) = waiter.and_then(|call| self.calls.wake(call)) {
            self.stir(key);
        }
    }

    /// Takes no more requests, and closes each connection once it has had its replies.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.stir_all(|connection, _| {
            connection.drain();
            true
        });
    }

    /// Closes the connections of deleted users, with no further reply. The exception is the reply to a
    /// change of users, so that an administrator who deletes their own learns that it is done.
    pub fn end_deleted_users(&mut self, access: &Access, io: &mut dyn Io) {
        let mut ended = Vec::new();
        for (key, connection) in &mut self.connections {
            if access.has_deleted(&connection.client.principal) {
                match connection.first_call() {
                    Some(call) if self.calls.is_amendment(call) => connection.drain(),
                    _ => connection.abort(io),
                }
                ended.push(key);
            }
        }
        ended.into_iter().for_each(|key| self.stir(key));
    }

    #[cfg(test)]
    pub fn clients(&mut self) -> impl Iterator<Item = &mut Client> {
        self.connections.iter_mut().map(|(_, connection)| &mut connection.client)
    }

    pub fn is_idle(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    /// The memory of requests and calls.
    pub fn budgets(&self) -> [(&'static str, Usage); 3] {
        self.admission.budgets()
    }

    /// How long replies have taken to send.
    pub fn stages(&self) -> &Stages {
        &self.stages
    }

    /// About what its connections and their requests hold.
    pub fn memory_bytes(&self) -> usize {
        let fixed_bytes = self.connections.capacity() * size_of::<Connection>();
        fixed_bytes
            + self.connections.len() * CONNECTION_BYTES
            + self.tunnels * TUNNEL_BYTES
            + self.admission.memory_bytes()
            + self.protocol.memory_bytes()
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([self.calls.next_alarm(), (!self.is_idle()).then_some(self.next_sweep)])
    }

    pub fn poll(
        &mut self,
        io: &mut dyn Io,
        catalog: &Catalog,
        now: Now,
        outbox: &mut Vec<(ShardId, Mail)>,
    ) {
        while let Some(key) = self.calls.ring_alarm(now.moment) {
            self.stir(key);
        }
        if self.next_sweep <= now.moment {
            self.next_sweep = now.moment + SWEEP;
            self.drop_overdue(io, now.moment);
        }
        let turn = &mut ConnectionTurn { io, catalog, now, outbox };
        while let Some(key) = self.stirred.pop_front() {
            if let Some(connection) = self.connections.get_mut(key) {
                connection.is_stirred = false;
                self.serve(key, turn);
            }
        }
        for need in NEEDS {
            while let Some(key) = self.admission.first_in_line(need) {
                self.serve(key, turn);
                if self.admission.first_in_line(need) == Some(key) {
                    break;
                }
            }
        }
        // A long poll only waits, and must not keep the request that would end it from starting.
        if self.admission.first_in_line(Need::Call).is_some()
            && let Some(key) = self.calls.ring_alarm(Moment::default() + Duration::MAX)
        {
            self.connections[key].is_hurried = true;
            self.serve(key, turn);
        }
    }

    fn drop_overdue(&mut self, io: &mut dyn Io, now: Moment) {
        let before = self.stirred.len();
        self.stir_all(|connection, admission| {
            let is_overdue = connection.is_overdue(admission, now);
            if is_overdue {
                connection.abort(io);
            }
            is_overdue
        });
        if self.stirred.len() > before {
            self.complain(now, "the client stalled in the middle of a request or a reply");
        }
    }

    fn serve(&mut self, key: usize, turn: &mut ConnectionTurn) {
        let need = self.exchange(key, turn).unwrap_or_else(|violation| {
            // The replies to the requests before the bad one still go out.
            self.connections[key].drain();
            self.complain(turn.now.moment, violation);
            None
        });
        self.calls.post(&mut self.standing, turn.outbox);
        let connection = &mut self.connections[key];
        self.admission.change_line(key, std::mem::replace(&mut connection.need, need), need);
        if !connection.inbox.bytes().is_empty() {
            connection.inbox.set_aside(&self.admission.inboxes);
        }
        while connection.state == State::Aborted
            && let Some(call) = connection.pop_call()
        {
            self.calls.remove(call, turn.outbox);
        }
        connection.send(turn.io, turn.now.moment, &mut self.spares);
        if connection.close_if_done(turn.io) {
            self.remove(key);
        } else if connection.is_ready_to_leave() {
            let (slot, socket, arrival) = self.remove(key).leave();
            turn.outbox.push((slot.shard(), Mail::Connection(slot, socket, Box::new(arrival))));
        }
    }

    fn remove(&mut self, key: usize) -> Connection {
        self.tunnels -= usize::from(self.connections[key].is_encrypted());
        self.connections.remove(key)
    }

    /// Alternates between replying and starting requests, until neither is possible. Returns what
    /// the connection lacks, unless it only waits for itself.
    fn exchange(
        &mut self,
        key: usize,
        turn: &mut ConnectionTurn,
    ) -> Result<Option<Need>, Violation> {
        loop {
            self.reply(key, turn)?;
            let (connection, limit) = (&mut self.connections[key], self.limits.request_bytes);
            if let Some(ended) = connection.take_ready() {
                self.on_ended(key, ended, turn.io, turn.now.moment);
                continue;
            } else if !connection.takes_requests() {
                return Ok(None);
            }
            let total_bytes = match inbox::head(connection.inbox.bytes(), limit) {
                Head::Whole { total_bytes } => total_bytes,
                Head::Nothing if connection.receive(turn.io) => continue,
                Head::Nothing => return Ok(None),
                // A buffer is not held for a request that could not start.
                Head::Partial { .. } if !connection.may_start(true) => return Ok(None),
                Head::Partial { total_bytes } => {
                    let (admission, now) = (&mut self.admission, turn.now.moment);
                    match connection.receive_rest(total_bytes, admission, turn.io, now) {
                        Ok(true) => continue,
                        waits => return Ok(waits.err()),
                    }
                }
                Head::Unacceptable { claimed_bytes } => {
                    return Err(format!(
                        "a request claims {claimed_bytes} bytes, and the limit is {limit}"
                    )
                    .into());
                }
            };
            let overlaps = P::may_overlap(connection.inbox.peek(total_bytes));
            if !connection.may_start(overlaps) {
                return Ok(None);
            }
            if self.admission.calls.is_spent() {
                return Ok(Some(Need::Call));
            }
            self.begin(key, total_bytes, overlaps, turn)?;
        }
    }

    fn begin(
        &mut self,
        key: usize,
        total_bytes: usize,
        overlaps: bool,
        turn: &mut ConnectionTurn,
    ) -> Result<(), Violation> {
        let connection = &mut self.connections[key];
        self.tasks.clear();
        let mut context =
            turn.context(&connection.client, &self.complaints, &mut self.tasks, &mut self.standing);
        // Decrypted bytes lie in no buffer of the driver's, so nothing else would bound them.
        let is_loose = connection.is_encrypted() && !matches!(connection.inbox, Inbox::Pooled(_));
        let call = self.protocol.begin(&connection.inbox.pop(total_bytes), &mut context)?;
        let Context { wake_by, kept_bytes, stays, .. } = context;
        let call = self.calls.insert(key, call);
        if stays {
            connection.slot.note(None);
        } else if let [first @ Task::Log(..), rest @ ..] = self.tasks.as_slice() {
            connection.slot.note(
                Some(first.owner()).filter(|&owner| rest.iter().all(|task| task.owner() == owner)),
            );
        } else if let [Task::Access(_), ..] = self.tasks.as_slice() {
            self.calls.mark_as_amendment(call);
        }
        connection.push_call(
            call,
            overlaps,
            CALL_BYTES + kept_bytes + if is_loose { total_bytes } else { 0 },
        );
        self.calls.scatter(call, &mut self.tasks, wake_by, turn.outbox);
        Ok(())
    }

    /// Resumes the connection's oldest calls, for as long as their rounds are over.
    fn reply(&mut self, key: usize, turn: &mut ConnectionTurn) -> Result<(), Violation> {
        let connection = &mut self.connections[key];
        while connection.state != State::Aborted
            && let Some(first) = connection.first_call()
        {
            let is_ending = connection.state == State::Draining || connection.is_hurried;
            if is_ending {
                self.calls.hurry(first);
            }
            self.tasks.clear();
            let mut context = turn.context(
                &connection.client,
                &self.complaints,
                &mut self.tasks,
                &mut self.standing,
            );
            (context.call, context.is_ending) = (Some(first), is_ending);
            let Some((call, outcomes)) = self.calls.take_gathered(first, turn.outbox) else {
                break;
            };
            let replies = connection.outgoing.message(&mut self.spares);
            let step = self.protocol.resume(call, outcomes, &mut context, replies);

            match (step, context.wake_by) {
                (Ok(Step::Scattered), wake_by) => {
                    self.calls.scatter(first, &mut self.tasks, wake_by, turn.outbox)
                }
                (Ok(Step::Replied), _) => {
                    connection.note_reply(turn.now.moment);
                    self.calls.remove(connection.pop_call().expect("it is the first"), turn.outbox)
                }
                (Err(violation), _) => {
                    // No later reply may pass for this one.
                    while let Some(call) = connection.pop_call() {
                        self.calls.remove(call, turn.outbox);
                    }
                    return Err(violation);
                }
            }
        }
        Ok(())
    }

    fn stir(&mut self, key: usize) {
        if !std::mem::replace(&mut self.connections[key].is_stirred, true) {
            self.stirred.push_back(key);
        }
    }

    fn stir_all(&mut self, mut change: impl FnMut(&mut Connection, &Admission) -> bool) {
        for (key, connection) in &mut self.connections {
            if change(connection, &self.admission)
                && !std::mem::replace(&mut connection.is_stirred, true)
            {
                self.stirred.push_back(key);
            }
        }
    }

    fn complain(&self, now: Moment, reason: impl Display) {
        if self.complaints.lets_through(now) {
            tracing::warn!("closing a connection: {reason}");
        }
    }
}

impl<'a> ConnectionTurn<'a> {
    fn context<'t>(
        &self,
        client: &'t Client,
        complaints: &'t Throttle,
        tasks: &'t mut Tasks,
        standing: &'t mut Vec<(Standing, Task)>,
    ) -> Context<'t>
    where
        'a: 't,
    {
        Context {
            now: self.now,
            catalog: self.catalog,
            is_ending: false,
            tasks,
            standing,
            call: None,
            stays: false,
            client,
            complaints,
            wake_by: None,
            kept_bytes: 0,
        }
    }
}
