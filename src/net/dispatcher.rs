//! Turns a connection's frames into calls, and the calls' outcomes into replies.
//!
//! The dispatcher owns the protocol and all calls in progress on its shard. A connection keeps only the keys
//! of its calls, in request order, and only its oldest call is resumed, so replies keep that order.

use std::fmt::Display;

use super::admission::Admission;
use super::calls::Calls;
use super::connection::{Connection, State};
use super::cpu_scale::CpuScale;
use super::inbox::Inbox;
use super::outgoing::Spares;
use super::recorder::{Recorder, Sampled};
use super::timing;
use super::{CallKey, Context, LongJob, Protocol, ProtocolError, Step, WatchId};
use crate::base::ids::{LogId, ShardId, Ticket};
use crate::base::time::{Moment, Now, Throttle};
use crate::base::work::Work;
use crate::mail::{Client, Outcome, Task, Tasks, Turn};
use crate::meta::Catalog;
use crate::quota::Rate;

/// About what a call takes in all the places that keep track of it.
const CALL_BYTES: usize = 256;
/// Of any call, and of each of its tasks, from the request to the reply.
const CALL_WORK: Work = Work::nanos(400);
const TASK_WORK: Work = Work::nanos(400);
const REPLY_WORK: Work = Work::nanos(200);

pub struct Dispatcher<P: Protocol> {
    protocol: P,
    calls: Calls<P::Call>,
    buffers: Buffers,
    /// Since it was last taken.
    work: Work,
    pub cpu_scale: CpuScale,
    pub recorder: Recorder,
    /// The first call that is being answered, if the recorder wants it.
    sampled: Option<Sampled>,
}

/// The parts of a [`Context`] that the dispatcher keeps from call to call.
#[derive(Default)]
struct Buffers {
    tasks: Tasks,
    watches: Vec<(WatchId, Task)>,
    warnings: Throttle,
}

impl Buffers {
    fn context<'a>(
        &'a mut self,
        client: &'a Client,
        catalog: &'a Catalog,
        now: Now,
    ) -> Context<'a> {
        self.tasks.clear();
        Context {
            now,
            catalog,
            is_ending: false,
            tasks: &mut self.tasks,
            watches: &mut self.watches,
            call: None,
            is_pinned: false,
            client,
            wake_by: None,
            kept_bytes: 0,
            long_job: None,
            work: Work::default(),
            is_short_of_memory: false,
            reports: None,
            is_report: false,
        }
    }
}

impl<P: Protocol> Dispatcher<P> {
    pub fn new(shard: ShardId, protocol: P) -> Self {
        Self {
            protocol,
            calls: Calls::new(shard),
            buffers: Buffers::default(),
            cpu_scale: CpuScale::new(),
            recorder: Recorder::new(shard),
            sampled: None,
            work: Work::default(),
        }
    }

    /// Begins a call for the connection's first frame, which has `total_bytes` and has arrived whole.
    pub fn begin(
        &mut self,
        key: usize,
        connection: &mut Connection,
        total_bytes: usize,
        overlaps: bool,
        admission: &Admission,
        turn: &mut Turn,
    ) -> Result<(), ProtocolError> {
        let mut context = self.buffers.context(&connection.client, turn.catalog, turn.now);
        context.reports = Some(admission.reports_for(key));
        // Decrypted bytes lie in no buffer of the driver's, so nothing else would bound them.
        let is_uncounted =
            connection.is_encrypted() && !matches!(connection.inbox, Inbox::Pooled(_));
        let begun = connection.inbox.pop(total_bytes, |it| self.protocol.begin(it, &mut context));
        let Context { wake_by, kept_bytes, is_pinned, long_job, work, is_report, .. } = context;
        self.work += work + CALL_WORK + Work::of_copying(total_bytes);
        let call = begun?;
        connection.has_report = is_report;
        let Client { traffic, quotas, .. } = &mut connection.client;
        traffic.requests += 1;
        traffic.received_bytes += total_bytes as u64;
        quotas.mute_for_debt(Rate::RequestTime, turn.now.moment);
        let call = self.calls.insert(key, call, connection.take_arrival());
        if is_pinned {
            connection.slot.note(None);
        } else if let [Task::Access(_), ..] = self.buffers.tasks.as_slice() {
            self.calls.mark_as_amendment(call);
        } else {
            self.note_owner(connection);
        }
        let frame_bytes = if is_uncounted { total_bytes } else { 0 };
        connection.push_call(
            call,
            overlaps,
            CALL_BYTES + kept_bytes + frame_bytes,
            turn.now.moment,
        );
        self.start_round(call, connection, long_job, wake_by, turn);
        Ok(())
    }

    /// Charges the work done for a connection to its quota. That is not put off until its next request,
    /// since a client may send only one on each connection.
    #[inline]
    pub fn bill(&self, connection: &mut Connection, now: Moment) {
        let work = std::mem::take(&mut connection.unbilled);
        if let Some(meter) = connection.client.quotas.meter(Rate::RequestTime) {
            meter.charge(self.cpu_scale.seconds(work), now);
        }
    }

    /// Lets a connection move to the shard that does all its tasks.
    fn note_owner(&self, connection: &mut Connection) {
        if let [first @ (Task::Log(..) | Task::Queue(..)), rest @ ..] =
            self.buffers.tasks.as_slice()
        {
            connection.slot.note(
                Some(first.owner()).filter(|&owner| rest.iter().all(|task| task.owner() == owner)),
            );
        }
    }

    fn start_round(
        &mut self,
        call: CallKey,
        connection: &mut Connection,
        long_job: Option<LongJob>,
        wake_by: Option<Moment>,
        turn: &mut Turn,
    ) {
        if long_job.is_some() {
            connection.long_job = long_job;
            return self.calls.hold(call);
        }
        self.work += TASK_WORK * self.buffers.tasks.as_slice().len();
        let is_ordered = connection.overlaps();
        self.calls.scatter(call, &mut self.buffers.tasks, wake_by, is_ordered, turn);
    }

    /// Does a slice of the connection's long job.
    pub fn proceed(
        &mut self,
        connection: &mut Connection,
        turn: &mut Turn,
    ) -> Result<(), ProtocolError> {
        let key = connection.last_call().expect("a long job ends when its call is removed");
        let (call, outcomes) = self.calls.held(key);
        let mut context = self.buffers.context(&connection.client, turn.catalog, turn.now);
        let is_done = self.protocol.proceed(call, outcomes, &mut context);
        let Context { kept_bytes, work, .. } = context;
        self.work += work;
        connection.grow_last_call(kept_bytes);
        if is_done.inspect_err(|_| self.cancel(connection, turn))? {
            connection.long_job = None;
            self.note_owner(connection);
            self.start_round(key, connection, None, None, turn);
        }
        Ok(())
    }

    /// Whether the connection that is being served has had its share for now.
    pub fn has_done_a_slice(&self) -> bool {
        self.work >= Work::SLICE
    }

    /// The work since the last call, with `other`, which was done for the same connection.
    pub fn take_work(&mut self, other: Work) -> Work {
        self.work += other;
        self.cpu_scale.note(self.work);
        std::mem::take(&mut self.work)
    }

    /// Resumes the connection's oldest calls, for as long as their rounds are over, but for at most a slice.
    pub fn reply(
        &mut self,
        connection: &mut Connection,
        spares: &mut Spares,
        admission: &Admission,
        turn: &mut Turn,
    ) -> Result<(), ProtocolError> {
        // The first to be answered is the oldest, so the recorder needs only a count of the others.
        let (mut replies_made, now) = (0, turn.now.moment);
        while connection.state != State::Aborted
            && !self.has_done_a_slice()
            && !(connection.is_streaming && connection.is_backed_up())
            && let Some(first) = connection.first_call()
        {
            let is_ending = connection.state == State::Draining || connection.must_reply_now;
            if is_ending {
                self.calls.end_wait(first);
            }
            let Some((call, outcomes, timing)) = self.calls.take_gathered(first, turn.outbox)
            else {
                break;
            };
            if replies_made == 0 {
                connection.last_log = timing.log.map(|it| it.1).or(connection.last_log);
                let is_wanted = self.recorder.wants(timing, now) && !connection.is_streaming;
                self.sampled = is_wanted.then(|| P::timed_api(call)).flatten().map(|api| Sampled {
                    api,
                    timing: *timing,
                    append: timing::last_append(outcomes),
                });
            }
            let mut context = self.buffers.context(&connection.client, turn.catalog, turn.now);
            (context.call, context.is_ending) = (Some(first), is_ending);
            context.is_short_of_memory = admission.is_short_of_memory(connection.lane());
            let replies = connection.outgoing.message(spares);
            let bytes_before = replies.len();
            let step = self.protocol.resume(call, outcomes, &mut context, replies);
            let Context { long_job, wake_by, work, kept_bytes, .. } = context;
            let reply_bytes = replies.len() - bytes_before;
            self.work += work + REPLY_WORK + Work::of_copying(reply_bytes);
            connection.client.traffic.sent_bytes += reply_bytes as u64;
            connection.grow_last_call(kept_bytes);
            match step {
                Ok(Step::Scattered) => self.start_round(first, connection, long_job, wake_by, turn),
                Ok(Step::Continued) => connection.is_streaming = true,
                Ok(Step::Replied) => {
                    replies_made += 1;
                    connection.note_reply(now);
                    connection.pop_call();
                    self.calls.remove(first, turn.outbox);
                }
                Err(error) => {
                    // The client must not take a later reply for this one.
                    self.cancel(connection, turn);
                    return Err(error);
                }
            }
        }
        if replies_made > 0
            && let Some(sampled) = self.sampled.take()
        {
            self.recorder.note_requests(sampled, replies_made, &connection.client, now);
        }
        Ok(())
    }

    /// Drops all the connection's calls without a reply.
    pub fn cancel(&mut self, connection: &mut Connection, turn: &mut Turn) {
        connection.long_job = None;
        while let Some(call) = connection.pop_call() {
            self.calls.remove(call, turn.outbox);
        }
    }

    /// Sends the persistent watches that the protocol has set or withdrawn.
    pub fn send_watches(&mut self, turn: &mut Turn) {
        self.calls.send_watches(&mut self.buffers.watches, turn.outbox);
    }

    /// The log that the connection's last request is for, or else one that it has had a reply for.
    pub fn last_log(&self, connection: &Connection) -> Option<LogId> {
        connection.last_call().and_then(|it| self.calls.log_of(it)).or(connection.last_log)
    }

    /// Returns the call's connection if this outcome ends the call's round.
    #[inline]
    pub fn gather(
        &mut self,
        call: CallKey,
        ticket: Ticket,
        outcome: Outcome,
        turn: &mut Turn,
    ) -> Option<usize> {
        self.calls.gather(call, ticket, outcome, turn)
    }

    /// Returns the connection whose call has been waiting for this persistent watch.
    pub fn on_watch(&mut self, ticket: Ticket) -> Option<usize> {
        let call = self.protocol.on_watch(WatchId { owner: ticket.round, part: ticket.part })?;
        self.calls.wake(call)
    }

    /// Whether the connection's oldest call changes users or ACLs.
    pub fn is_changing_access(&self, connection: &Connection) -> bool {
        connection.first_call().is_some_and(|call| self.calls.is_amendment(call))
    }

    /// When the first long poll times out.
    pub fn deadline(&self) -> Option<Moment> {
        self.calls.next_deadline()
    }

    /// Ends a long poll that has timed out by `now`, and returns its connection.
    pub fn expire_poll(&mut self, now: Moment) -> Option<usize> {
        self.calls.expire_wait(now)
    }

    pub fn protocol(&self) -> &P {
        &self.protocol
    }

    pub fn memory_bytes(&self) -> usize {
        self.protocol.memory_bytes()
    }

    /// Frees what a burst of requests has left in its lists.
    pub fn shrink(&mut self) {
        self.buffers.watches.shrink_to_fit();
    }

    pub fn warn_of_close(&self, now: Moment, reason: impl Display) {
        if self.buffers.warnings.lets_through(now) {
            tracing::warn!("closing a connection: {reason}");
        }
    }
}
