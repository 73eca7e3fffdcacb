//! A shard's connections: it receives their requests, has them dispatched, and sends their replies.
//!
//! Later requests are read while earlier ones wait. A connection is served when something has marked it
//! ready, for a slice of work at a time and in [fair order](super::fair_queue). When memory is short a
//! connection is not read from, and the connections that wait for memory are served in the order in which
//! they began to wait.

mod exchange;
mod recording;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use slab::Slab;

use self::exchange::Pause;
use super::admission::{Admission, LONG_JOBS, MEMORY_NEEDS, Need};
use super::connection::{Completed, Connection, State};
use super::dispatcher::Dispatcher;
use super::fair_queue::FairQueue;
use super::outgoing::Spares;
use super::{CallKey, Lane, Protocol, recorder};
use crate::auth::Access;
use crate::base::budget::Usage;
use crate::base::ids::{ShardId, Ticket};
use crate::base::limits::{Limits, TUNNEL_BYTES};
use crate::base::stages::Stages;
use crate::base::time::{Moment, earliest};
use crate::base::units::KIB;
use crate::base::work::{Allowance, Work};
use crate::io::tunnel;
use crate::io::{Completion, Io, Op, Socket, SocketOp, Token};
use crate::mail::{ClientStats, ConnectionSlot, IncomingConnection, Mail, Outcome, Turn};
use crate::trace::{Client, Profile};

/// How often connections are checked for being overdue.
const SWEEP: Duration = Duration::from_secs(1);
/// About what an idle connection takes outside its own record: its receive, and its spare lists.
const CONNECTION_BYTES: usize = 1024;
/// The kernel's part in serving a connection: a receive and a send.
const SERVE_WORK: Work = Work::micros(1);

const LARGE_REPLY_BYTES: usize = 4 * KIB;
/// Other shards free reports and requests' buffers without telling. Each looks this often, so none is favoured.
const MEMORY_RETRY: Duration = Duration::from_millis(1);

pub struct Processor<P: Protocol> {
    dispatcher: Dispatcher<P>,
    limits: Limits,
    connections: Slab<Connection>,
    ready: FairQueue,
    allowance: Allowance,
    /// Connections that waited for memory could have gone on, had the turn not ended.
    has_unserved_waiters: bool,
    /// Completions of encrypted connections that the cipher's allowance has left for a later turn.
    undecrypted: VecDeque<(usize, Completion)>,
    cipher_allowance: Allowance,
    admission: Admission,
    retry_at: Moment,
    muted: BTreeSet<(Moment, usize)>,
    spares: Spares,
    next_sweep: Moment,
    /// How many connections are encrypted.
    tunnels: usize,
    is_stopping: bool,
    stages: Stages,
    profile: Profile<Client>,
}

impl<P: Protocol> Processor<P> {
    pub fn new(shard: ShardId, limits: Limits, reports: super::Reports, protocol: P) -> Self {
        Self {
            dispatcher: Dispatcher::new(shard, protocol),
            limits,
            connections: Slab::new(),
            ready: FairQueue::default(),
            allowance: Allowance::new(Work::SLICE * 2),
            has_unserved_waiters: false,
            undecrypted: VecDeque::new(),
            cipher_allowance: Allowance::new(Work::SLICE * 2),
            admission: Admission::new(&limits, reports),
            retry_at: Moment::default(),
            muted: BTreeSet::new(),
            spares: Spares::default(),
            next_sweep: Moment::default(),
            tunnels: 0,
            is_stopping: false,
            stages: Stages::default(),
            profile: Profile::default(),
        }
    }

    pub fn adopt(
        &mut self,
        slot: ConnectionSlot,
        socket: Socket,
        incoming: IncomingConnection,
        access: &Access,
        io: &mut dyn Io,
    ) {
        // A connection that comes from the handshake acceptor or from another shard may have missed
        // the deletion.
        if self.is_stopping || access.has_deleted(&incoming.client.principal) {
            return io.submit(Token::Nobody, Op::Socket(socket, SocketOp::Close));
        }
        let key = self.connections.vacant_key();
        self.connections.insert(Connection::new(
            key,
            slot,
            socket,
            incoming,
            &self.admission,
            io.now().moment,
        ));
        self.tunnels += usize::from(self.connections[key].is_encrypted());
        self.mark_ready(key);
    }

    pub fn begin_turn(&mut self, io: &mut dyn Io, now: Moment) {
        self.allowance.renew();
        self.cipher_allowance.renew();
        while let Some((key, completion)) =
            self.undecrypted.pop_front_if(|_| !self.cipher_allowance.is_spent())
        {
            self.handle(key, completion, io, now);
        }
    }

    pub fn handle(&mut self, key: usize, completion: Completion, io: &mut dyn Io, now: Moment) {
        if self.connections[key].is_encrypted() {
            if self.cipher_allowance.is_spent() {
                return self.undecrypted.push_back((key, completion));
            }
            let work = Work::of_encrypting(tunnel::cipher_bytes(&completion));
            self.cipher_allowance.spend(work);
            self.dispatcher.cpu_scale.note(work);
            self.connections[key].tag.charge(work);
            self.connections[key].unbilled += work;
        }
        if let Some(ended) = self.connections[key].decrypt(completion, io, now) {
            self.on_completed(key, ended, io, now);
            self.mark_ready(key);
        }
    }

    fn on_completed(&mut self, key: usize, ended: Completed, io: &mut dyn Io, now: Moment) {
        self.time_send(key, &ended, now);
        self.connections[key].handle(
            ended,
            &mut self.admission,
            &mut self.spares,
            &mut self.stages,
            io,
            now,
        );
    }

    #[inline]
    pub fn gather(&mut self, call: CallKey, ticket: Ticket, outcome: Outcome, turn: &mut Turn) {
        if let Some(key) = self.dispatcher.gather(call, ticket, outcome, turn) {
            self.mark_ready(key);
        }
    }

    /// Takes the outcome of a persistent watch.
    pub fn on_watch(&mut self, ticket: Ticket) {
        if let Some(key) = self.dispatcher.on_watch(ticket) {
            self.mark_ready(key);
        }
    }

    /// Takes no more requests, and closes each connection once it has had its replies.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.mark_all_ready(|connection, _| {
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
                if self.dispatcher.is_changing_access(connection) {
                    connection.drain();
                } else {
                    connection.abort(io);
                }
                ended.push(key);
            }
        }
        ended.into_iter().for_each(|key| self.mark_ready(key));
    }

    /// Has the muted connections look at their quotas again.
    pub fn on_quotas_changed(&mut self) {
        for &(_, key) in &self.muted {
            self.ready.push(key, &mut self.connections[key].tag);
        }
    }

    /// `cpu` is all the time that the shard's thread has had.
    pub fn sample_cpu(&mut self, cpu: Duration) {
        self.dispatcher.cpu_scale.sample(cpu);
    }

    pub fn shrink(&mut self) {
        self.dispatcher.shrink();
        self.connections.shrink_to_fit();
        self.spares = Spares::default();
    }

    pub fn release_free_buffers(&mut self) {
        self.admission.release_free_buffers();
    }

    pub fn activity(&self) -> crate::mail::activity::Activity {
        self.dispatcher.protocol().activity()
    }

    pub fn client_stats(&self, now: Moment) -> Vec<ClientStats> {
        self.connections.iter().map(|(_, connection)| connection.stats(now)).collect()
    }

    #[cfg(test)]
    pub fn clients(&mut self) -> impl Iterator<Item = &mut crate::mail::Client> {
        self.connections.iter_mut().map(|(_, connection)| &mut connection.client)
    }

    pub fn is_idle(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    /// The memory of requests and calls.
    pub fn budgets(&self) -> [(&'static str, Usage); 6] {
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
            + self.dispatcher.memory_bytes()
    }

    pub fn deadline(&self) -> Option<Moment> {
        let has_more =
            !self.ready.is_empty() || !self.undecrypted.is_empty() || self.has_unserved_waiters;
        earliest([
            has_more.then(Moment::default),
            self.dispatcher.deadline(),
            (!self.is_idle() || self.admission.buffer_bytes() > 0).then_some(self.next_sweep),
            self.muted.first().map(|&(until, _)| until),
            self.admission.awaits_other_shards().then_some(self.retry_at),
        ])
    }

    pub fn poll(&mut self, io: &mut dyn Io, turn: &mut Turn) {
        let now = turn.now;
        while let Some(key) = self.dispatcher.expire_poll(now.moment) {
            self.mark_ready(key);
        }
        while let Some(&(_, key)) = self.muted.first().filter(|it| it.0 <= now.moment) {
            self.set_muted(key, None);
            self.mark_ready(key);
        }
        if self.next_sweep <= now.moment {
            self.next_sweep = now.moment + SWEEP;
            self.drop_overdue(io, now.moment);
            self.admission.release_unused_buffers();
        }

        if !self.ready.is_empty() || self.admission.has_waiters() {
            self.profile.start(io.coarse_moment());
        }
        while !self.allowance.is_spent()
            && let Some(key) = self.ready.pop()
        {
            if let Some(connection) = self.connections.get_mut(key) {
                connection.tag.leave();
                self.serve(key, io, turn);
            }
        }
        self.has_unserved_waiters = false;
        if self.admission.has_waiters() {
            self.serve_waiters(io, turn);
        }
    }

    fn serve_waiters(&mut self, io: &mut dyn Io, turn: &mut Turn) {
        let now = turn.now.moment;
        let is_report_due = self.retry_at <= now;
        if is_report_due {
            self.retry_at = now + MEMORY_RETRY;
        }
        for need in MEMORY_NEEDS.into_iter().chain(is_report_due.then_some(Need::Report)) {
            while let Some(key) = self.admission.first_waiter(need)
                && (need != Need::Report || self.admission.has_room_for_report())
            {
                self.serve(key, io, turn);
                if self.admission.first_waiter(need) == Some(key) {
                    break;
                } else if self.allowance.is_spent() {
                    self.has_unserved_waiters = true;
                    break;
                }
            }
        }
        // A long poll only waits, and must not keep the request that would end it from starting.
        if self.admission.first_waiter(Need::Call(Lane::Data)).is_some()
            && let Some(key) = self.dispatcher.expire_poll(Moment::default() + Duration::MAX)
        {
            self.connections[key].must_reply_now = true;
            self.serve(key, io, turn);
        }
    }

    fn drop_overdue(&mut self, io: &mut dyn Io, now: Moment) {
        let (mut has_dropped, max_idle) = (false, self.limits.max_idle.unwrap_or(Duration::MAX));
        self.mark_all_ready(|connection, admission| {
            let is_overdue = connection.is_overdue(admission, io, now);
            let ends = is_overdue || connection.idle_for(now) >= max_idle;
            if ends {
                connection.abort(io);
            }
            has_dropped |= is_overdue;
            ends
        });
        if has_dropped {
            self.dispatcher
                .warn_of_close(now, "the client stalled in the middle of a request or a reply");
        }
    }

    fn serve(&mut self, key: usize, io: &mut dyn Io, turn: &mut Turn) {
        self.count_hold(key, turn.now.moment);
        let pause = self.exchange(key, io, turn).unwrap_or_else(|error| {
            // The replies to the requests before the bad one still go out.
            self.connections[key].drain();
            self.dispatcher.warn_of_close(turn.now.moment, error);
            Pause::Preempted
        });
        self.dispatcher.send_watches(turn);
        self.follow_hold(key, &pause, turn.now.moment);
        self.set_muted(key, if let Pause::MutedUntil(until) = pause { Some(until) } else { None });
        let connection = &mut self.connections[key];
        self.profile.lap(io.coarse_moment(), || {
            recorder::name(&connection.client, self.dispatcher.last_log(connection))
        });
        let work = self.dispatcher.take_work(SERVE_WORK);
        connection.tag.charge(work);
        connection.unbilled += work;
        self.dispatcher.bill(connection, turn.now.moment);
        self.allowance.spend(work);
        let is_aborted = connection.state == State::Aborted;
        let need = match (&pause, connection.long_job) {
            _ if is_aborted => None,
            (_, Some(job)) => Some(Need::of_job(job, connection.lane())),
            (&Pause::Lacks(need), None) => Some(need),
            (Pause::Preempted, None) => connection.need.filter(|_| connection.takes_requests()),
            (Pause::Idle | Pause::MutedUntil(_), None) => None,
        };
        self.admission.change_queue(key, std::mem::replace(&mut connection.need, need), need);
        if matches!(pause, Pause::Preempted) && !is_aborted {
            self.ready.push(key, &mut connection.tag);
        } else if !connection.inbox.bytes().is_empty() {
            connection.inbox.release_shared(&self.admission.inboxes);
        }
        if is_aborted {
            self.dispatcher.cancel(connection, turn);
        }
        connection.send(io, turn.now.moment, &mut self.spares);
        let is_large =
            connection.is_streaming || connection.outgoing.held_bytes() >= LARGE_REPLY_BYTES;
        let large_reply = is_large.then(|| connection.lane());
        let before = std::mem::replace(&mut connection.large_reply, large_reply);
        self.admission.move_large_reply(before, large_reply);
        if connection.close_if_done(io) {
            self.remove(key);
        } else if connection.is_ready_to_leave() {
            let (slot, socket, incoming) = self.remove(key).leave();
            turn.outbox.push((slot.shard(), Mail::Connection(slot, socket, Box::new(incoming))));
        }
        if self.admission.has_waiters() {
            for need in LONG_JOBS {
                self.next_long_job(need).into_iter().for_each(|key| self.mark_ready(key));
            }
        }
    }

    #[inline]
    fn set_muted(&mut self, key: usize, until: Option<Moment>) {
        if let Some(before) = std::mem::replace(&mut self.connections[key].unmute_at, until) {
            self.muted.remove(&(before, key));
        }
        if let Some(until) = until {
            self.muted.insert((until, key));
        }
    }

    /// The connection whose long job may go on. A reply waits while those before it fill the memory.
    fn next_long_job(&self, need: Need) -> Option<usize> {
        let lacks_memory =
            matches!(need, Need::ReplyBuilding(lane) if self.admission.is_short_of_memory(lane));
        self.admission.first_waiter(need).filter(|_| !lacks_memory)
    }

    fn remove(&mut self, key: usize) -> Connection {
        self.tunnels -= usize::from(self.connections[key].is_encrypted());
        self.connections.remove(key)
    }

    fn mark_ready(&mut self, key: usize) {
        self.ready.push(key, &mut self.connections[key].tag);
    }

    fn mark_all_ready(&mut self, mut change: impl FnMut(&mut Connection, &Admission) -> bool) {
        for (key, connection) in &mut self.connections {
            if change(connection, &self.admission) {
                self.ready.push(key, &mut connection.tag);
            }
        }
    }
}
