//! One queue at work: it reads the partition for its workers, keeps its timers, and yields what has to be stored.
//!
//! It has one read at a time, and serves its fetches in order. A batch is *admitted* when it is first read, which sorts
//! its messages into ready and delayed ones. Without a fetch, the queue reads on until some message is ready.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::batches::{self, Batch};
use super::chunks;
use super::dead_letters::{self, DeadLetters, Source};
use super::delays::ChunkRequest;
use super::fetch::Fetch;
use super::hold::Hold;
use super::host::{Host, Key, Purpose, Step};
use super::partition::{Rules, SharePartition};
use super::store::Store;
use super::waits::Waits;
use crate::base::budget::Permit;
use crate::base::ids::Ticket;
use crate::base::limits::{PAGE_BYTES, QUEUE_BYTES};
use crate::base::position::Offset;
use crate::base::time::{Moment, earliest};
use crate::base::units::KIB;
use crate::format::batch::{AbortedBatches, DeliverAt};
use crate::format::queue::{Change, Failure, Outcome, Unfinished};
use crate::mail::queue::{AckError, Holder, QueueReply, QueueReport, QueueRequest, Visit, Visited};
use crate::meta::ShareGroup;
use crate::partition::LogError;
use crate::replica::{Answer, Isolation, Reader, Records, Request};

/// A read for no fetch. Smaller ones for a fetch are paid for like those at the tail.
const READ_BYTES: usize = 256 * KIB;
/// While workers hold messages, their sessions are looked at this often. So long after a fetch, the next is expected.
const SHORT_TICK: Duration = Duration::from_millis(100);
/// With delayed messages, and without.
const BUSY_TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(10);
/// A watcher has so long to come for its messages, before the next is woken.
const WAKE_INTERVAL: Duration = Duration::from_millis(5);
/// A batch may have a million records. It is taken in parts, since each may need an entry of its own.
const ADMITTED_AT_ONCE: usize = 8192;
const SHORT_PAUSE: Duration = Duration::from_millis(2);
pub struct Queue {
    key: Key,
    group: String,
    state: SharePartition,
    /// The store's mark of its first snapshot. Until that is committed, a crash would have it begin elsewhere.
    began: u64,
    fetches: VecDeque<Fetch>,
    watchers: VecDeque<Ticket>,
    sessions: BTreeMap<Holder, Weak<()>>,
    dead_letters: DeadLetters,
    hold: Hold,
    waits: Waits,
    is_reading: bool,
    is_watching: bool,
    is_reading_chunk: bool,
    paused_until: Moment,
    wake_at: Moment,
    /// From then on it reads without a fetch.
    idle_at: Moment,
    /// When the sessions, and what retention has to leave, are next looked at.
    sessions_at: Moment,
    hold_at: Moment,
    /// The size of a message in the last read.
    message_bytes: usize,
    unreadable_delays: u64,
    /// The exhausted messages that have yet to be logged: how many, and the first.
    unlogged: Option<(i64, Offset)>,
    state_permit: Permit,
    chunk_permit: Permit,
    _own_permit: Permit,
}

impl Queue {
    pub fn new(key: Key, group: &str, state: SharePartition, began: u64, host: &Host) -> Self {
        let mut own_permit = host.shared.idle.permit();
        own_permit.resize(QUEUE_BYTES);
        Self {
            key,
            group: group.into(),
            state,
            began,
            fetches: VecDeque::new(),
            watchers: VecDeque::new(),
            sessions: BTreeMap::new(),
            dead_letters: DeadLetters::default(),
            hold: Hold::default(),
            waits: Waits::default(),
            is_reading: false,
            is_watching: false,
            is_reading_chunk: false,
            paused_until: Moment::default(),
            wake_at: Moment::default(),
            idle_at: Moment::default(),
            sessions_at: Moment::default(),
            hold_at: Moment::default(),
            message_bytes: KIB,
            unreadable_delays: 0,
            unlogged: None,
            state_permit: host.shared.state.permit(),
            chunk_permit: host.shared.chunks.permit(),
            _own_permit: own_permit,
        }
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn state(&self) -> &SharePartition {
        &self.state
    }

    /// The first offset that retention has to leave.
    pub fn hold(&self) -> Option<Offset> {
        self.hold.first()
    }

    pub fn handle(
        &mut self,
        ticket: Ticket,
        request: QueueRequest,
        store: &mut Store,
        host: &mut Host,
    ) {
        match request {
            QueueRequest::Visit(visit) => self.visit(ticket, *visit, store, host),
            QueueRequest::Acquire(acquire) => {
                self.sessions.insert(acquire.worker.holder, Weak::clone(&acquire.worker.session));
                self.fetches.push_back(Fetch::new(ticket, acquire));
            }
            QueueRequest::Watch(_) => self.watchers.push_back(ticket),
            QueueRequest::Unwatch => self.watchers.retain(|&it| it != ticket),
        }
    }

    /// The tickets of all requests that wait.
    pub fn abandon(self) -> impl Iterator<Item = Ticket> {
        self.fetches.into_iter().map(|it| it.ticket).chain(self.watchers)
    }

    fn settings<'t>(&self, host: &Host<'_, 't>) -> (&'t Arc<ShareGroup>, Rules) {
        let group = host.turn.catalog.share_groups.get(&self.group);
        let rules = Rules {
            lock: group.settings.lock,
            delivery_limit: group.settings.delivery_limit,
            max_in_flight: group.settings.max_in_flight,
            backoff_ms: group.settings.backoff_ms,
            max_backoff_ms: group.settings.max_backoff_ms,
            has_dead_letter_topic: dead_letters::topic_for(group, &host.topic).is_some(),
        };
        (group, rules)
    }

    fn visit(&mut self, ticket: Ticket, visit: Visit, store: &mut Store, host: &mut Host) {
        let (Visit { worker, answers, is_last, .. }, (group, rules)) = (visit, self.settings(host));
        let answered = self.state.acknowledge(worker.holder, &answers, &rules, host.turn.now);
        if is_last {
            self.state.release_all(worker.holder, &rules, host.unix_ms());
        } else if let Some(session) = self.sessions.get_mut(&worker.holder) {
            *session = worker.session;
        }
        self.state.promote(&rules, host.unix_ms());
        let end = host.bounds(self.key.partition, group.settings.isolation()).end;
        // A deposed leader may have delivered what this one has not come to, and a session can outlast that change.
        let answered = answered.map_err(|error| match error {
            AckError::NeverDelivered(offset) if offset < end => AckError::NotHeld(offset),
            error => error,
        });
        let unseen = if self.state.has_room(&rules) { end - self.state.position() } else { 0 };
        let messages = (self.state.ready(Offset(0)..end).map(|it| it.end - it.start).sum::<i64>()
            + unseen.max(0)) as u64;
        let is_held = !answers.is_empty() || is_last || !store.has_committed(self.began);
        let bytes = messages.saturating_mul(self.message_bytes as u64);
        let reply =
            QueueReply::Visited(Visited { answered, messages, bytes, is_confirmed: is_held });
        if is_held { store.hold(ticket, reply) } else { host.answer(ticket, Ok(reply)) }
    }

    /// Does what is due, and puts its changes in the store. Returns when it next has to be polled.
    pub fn poll(&mut self, store: &mut Store, host: &mut Host) -> Moment {
        let ((group, rules), now) = (self.settings(host), host.turn.now);
        let (isolation, mut is_eager) = (group.settings.isolation(), self.idle_at <= now.moment);
        let Range { start, end } = host.bounds(self.key.partition, isolation);
        self.state.expire(&rules, now);
        self.tick(&rules, host);
        self.state.promote(&rules, now.unix_ms);
        self.state.trim(start);
        let source =
            Source { key: self.key, group: &self.group, settings: group, state: &mut self.state };
        self.dead_letters.poll(source, host);
        if store.is_backlogged() {
            self.paused_until = now.moment + SHORT_PAUSE;
        }
        if self.paused_until <= now.moment {
            self.is_reading_chunk =
                self.is_reading_chunk || chunks::read(self.key, &mut self.state, store, host);
            self.serve_fetches(end, isolation, &rules, store, host);
            is_eager = !self.watchers.is_empty() || (is_eager && self.idle_at <= now.moment);
            if is_eager && !self.is_reading {
                self.read_ahead(end, isolation, &rules, host);
            }
        }
        let has_ready = self.state.ready(Offset(0)..end).next().is_some();
        if has_ready
            && self.fetches.is_empty()
            && self.wake_at <= now.moment
            && let Some(ticket) = self.watchers.pop_front()
        {
            host.answer(ticket, Ok(QueueReply::Ready));
            self.wake_at = now.moment + WAKE_INTERVAL;
        }
        self.store(store, host);
        let due = self.state.delays().earliest_unix_ms().filter(|&it| it > now.unix_ms);
        let later =
            [self.paused_until, self.idle_at].map(|it| Some(it).filter(|&it| it > now.moment));
        let next = earliest(
            later.into_iter().chain([
                Some(self.wake_at)
                    .filter(|&it| it > now.moment && has_ready && !self.watchers.is_empty()),
                Some(self.sessions_at).filter(|_| !self.sessions.is_empty()),
                due.map(|it| now.moment + Duration::from_millis((it - now.unix_ms) as u64)),
                self.state.deadline(),
                self.dead_letters.deadline(),
            ]),
        );
        next.map_or(self.hold_at, |it| it.min(self.hold_at))
    }

    /// The work that is too slow for every poll.
    fn tick(&mut self, rules: &Rules, host: &mut Host) {
        let (now, unix_ms) = (host.now(), host.unix_ms());
        if self.sessions_at <= now {
            self.sessions_at = now + SHORT_TICK;
            for (holder, _) in self.sessions.extract_if(.., |_, it| it.strong_count() == 0) {
                self.state.release_all(holder, rules, unix_ms);
            }
            let is_fetching =
                |holder| self.fetches.iter().any(|it| it.request.worker.holder == holder);
            self.sessions.retain(|&holder, _| is_fetching(holder) || self.state.is_holder(holder));
        }
        if self.hold_at > now {
            return;
        }
        let is_needed = self.hold.review(self.key, &self.state, host);
        self.state.delays_mut().drop_idle_chunks(unix_ms);
        let is_busy = is_needed || self.state.delays().messages() > 0;
        self.hold_at = now + if is_busy { BUSY_TICK } else { IDLE_TICK };
        if let Some((count, first)) = self.unlogged.take() {
            tracing::warn!(
                "group {:?} has given up {count} message(s) of topic {}, partition {}, from offset {} on, after {} deliveries; it has no dead-letter topic",
                self.group,
                host.topic.stored.name,
                self.key.partition,
                first.0,
                rules.delivery_limit
            );
        }
    }

    fn serve_fetches(
        &mut self,
        end: Offset,
        isolation: Isolation,
        rules: &Rules,
        store: &mut Store,
        host: &mut Host,
    ) {
        while let Some(fetch) = self.fetches.front().filter(|_| !self.is_reading) {
            let position = self.state.position();
            let unseen =
                Some(position..end).filter(|it| !it.is_empty() && self.state.has_room(rules));
            let mut wanted = self.state.ready(fetch.next..end).chain(unseen);
            if let Some(first) = wanted.next().filter(|_| fetch.room() > 0) {
                // Messages that lie close together share a read.
                let is_near = |last: Offset, it: &Range<Offset>| {
                    (it.start - last) as usize <= 16 * KIB / self.message_bytes
                };
                let last = wanted.try_fold(first.end, |last, it| {
                    if is_near(last, &it) { Ok(it.end) } else { Err(last) }
                });
                let count = (last.unwrap_or_else(|it| it) - first.start).min(fetch.room()) as usize;
                let bytes = count.saturating_mul(self.message_bytes).min(fetch.room_bytes());
                let reader = if bytes < READ_BYTES { Reader::Tail } else { fetch.request.reader };
                drop(wanted);
                // Fetches that waited for memory while they held some would wait for each other.
                let is_short =
                    host.engine.reply_room_bytes(reader) < bytes.clamp(PAGE_BYTES, READ_BYTES);
                if fetch.delivery.acquired.is_empty() || !is_short {
                    return self.read(first.start, bytes, isolation, reader, host);
                }
            } else {
                drop(wanted);
            }
            let Fetch { ticket, request, delivery, .. } =
                self.fetches.pop_front().expect("it is the first");
            let messages =
                delivery.acquired.iter().map(|it| it.offsets.end - it.offsets.start).sum::<i64>();
            host.engine.note_delivery(host.log, messages as u64, delivery.bytes);
            let is_confirmed = request.is_confirmed || host.turn.catalog.cluster.is_none();
            #[cfg(test)]
            let is_confirmed =
                is_confirmed || crate::base::planted::Bug::StaleDelivery.is_planted();
            (self.idle_at, self.wake_at) = (host.now() + SHORT_TICK, host.now());
            match delivery.acquired.is_empty() || (is_confirmed && store.has_committed(self.began))
            {
                true => host.answer(ticket, Ok(QueueReply::Delivery(delivery))),
                false => store.hold(ticket, QueueReply::Delivery(delivery)),
            }
        }
    }

    /// Looks for a message that is ready, so that delayed ones are known in time and a watcher can be woken.
    fn read_ahead(&mut self, end: Offset, isolation: Isolation, rules: &Rules, host: &mut Host) {
        let (position, first_ready) =
            (self.state.position(), self.state.ready(Offset(0)..end).next());
        match first_ready {
            Some(ready) if self.waits.knows(ready.start) => {}
            Some(ready) => self.read(ready.start, 0, isolation, Reader::Tail, host),
            None if !self.state.has_room(rules) => {}
            None if position < end => {
                self.read(position, READ_BYTES, isolation, Reader::Tail, host)
            }
            None if self.is_watching => {}
            None => {
                self.is_watching = true;
                let watch =
                    Request::watch(host.bounds(self.key.partition, Isolation::Uncommitted).end);
                host.ask(Purpose::Queue(self.key, Step::Watch), self.key.partition, watch);
            }
        }
    }

    fn read(
        &mut self,
        offset: Offset,
        bytes: usize,
        isolation: Isolation,
        reader: Reader,
        host: &mut Host,
    ) {
        self.is_reading = true;
        let purpose = Purpose::Queue(self.key, Step::Read(offset, isolation));
        host.ask(purpose, self.key.partition, Request::fetch(offset, bytes, isolation, reader));
    }

    pub fn on_outcome(
        &mut self,
        step: Step,
        outcome: crate::mail::Outcome,
        store: &mut Store,
        host: &mut Host,
    ) {
        let (group, rules) = self.settings(host);
        let source =
            Source { key: self.key, group: &self.group, settings: group, state: &mut self.state };
        let answer = match outcome {
            crate::mail::Outcome::Log(answer) => answer,
            crate::mail::Outcome::Remote(reply) => {
                return self.dead_letters.on_copied(reply, source, host);
            }
            _ => unreachable!("a queue sends tasks only to its log and to other nodes"),
        };
        self.is_reading &= !matches!(step, Step::Read(..) | Step::Probe(..));
        self.is_watching &= !matches!(step, Step::Watch);
        self.is_reading_chunk &= !matches!(step, Step::Chunk(_));
        match (step, answer) {
            (Step::Search, answer) => {
                let records = if let Ok(Answer::Records(it)) = answer { Some(it) } else { None };
                if self.hold.on_read(records, host) {
                    self.hold.search(self.key, self.state.position(), host);
                    self.hold_at = self.hold_at.min(host.now() + BUSY_TICK);
                }
            }
            (Step::ReadFailed, Ok(Answer::Records(records))) => {
                self.dead_letters.on_read(Ok(records), source, host)
            }
            (Step::ReadFailed, Err(error)) => self.dead_letters.on_read(Err(error), source, host),
            (Step::Read(offset, isolation), Ok(Answer::Records(records))) if records.bytes == 0 => {
                self.is_reading = true;
                let purpose = Purpose::Queue(self.key, Step::Probe(offset, isolation));
                host.ask(purpose, self.key.partition, Request::probe(offset, isolation));
            }
            (Step::Read(offset, _), Ok(Answer::Records(records))) => {
                self.on_read(offset, records, &rules, host)
            }
            (Step::Probe(offset, isolation), Ok(Answer::Backlog(backlog)))
                if backlog.first_batch_bytes == 0 =>
            {
                self.state.skip(
                    offset..if isolation == Isolation::Committed {
                        backlog.stable
                    } else {
                        backlog.end
                    },
                )
            }
            (Step::Chunk(request), Ok(Answer::Records(records))) if records.bytes > 0 => {
                if !chunks::load(request, &records, &mut self.state) {
                    self.on_lost_chunk(request, store, host)
                }
            }
            (Step::Chunk(request), Err(LogError::OffsetOutOfRange)) => {
                self.on_lost_chunk(request, store, host)
            }
            (Step::Watch, Ok(_)) | (_, Err(LogError::OffsetOutOfRange)) => {}
            // Memory is short.
            (_, Ok(_)) => {
                self.fetches.front_mut().into_iter().for_each(Fetch::end);
                self.paused_until = host.now() + SHORT_PAUSE;
            }
            (_, Err(error)) => {
                self.paused_until = host.now() + SHORT_TICK;
                self.fetches.iter_mut().for_each(Fetch::end);
                while let Some(fetch) =
                    self.fetches.pop_back_if(|it| it.delivery.acquired.is_empty())
                {
                    host.answer(fetch.ticket, Err(error.into()));
                }
            }
        }
    }

    fn on_read(&mut self, mut next: Offset, records: Records, rules: &Rules, host: &mut Host) {
        let Records { slices, bytes, messages, aborted, permit } = records;
        let (mut aborted, mut is_first) = (AbortedBatches::new(&aborted), true);
        self.message_bytes = bytes.div_ceil(messages.max(1) as usize);
        // A fetch that has come since the read began must not pass over earlier messages.
        let takes_part = |it: &Fetch| self.state.ready(it.next..next).next().is_none();
        let is_for_fetch = self.fetches.front().is_some_and(takes_part);
        for batch in batches::split(slices) {
            let Range { start, end } = batch.header.offsets();
            if aborted.follow(&batch.header).is_some() || batch.header.is_control() {
                self.state.skip(next..end);
                next = end;
                continue;
            } else if next < start {
                self.state.skip(next..start);
            }
            if std::mem::take(&mut is_first) || self.state.position() < end {
                self.waits.note(next.max(start), batch.header.base_timestamp);
            }
            if self.state.position() < end
                && self.state.has_room(rules)
                && self.state.unstored_changes() < ADMITTED_AT_ONCE
            {
                self.admit(&batch, host);
            }
            if let Some(fetch) = self.fetches.front_mut().filter(|_| is_for_fetch) {
                fetch.take(batch, &mut self.state, rules, host);
            }
            if self.state.position() < end {
                break;
            }
            next = end;
        }
        if let Some(fetch) = self.fetches.front_mut().filter(|_| is_for_fetch) {
            fetch.on_read(permit);
        }
    }

    fn admit(&mut self, batch: &Batch, host: &mut Host) {
        let (Range { start, end }, unix_ms) = (batch.header.offsets(), host.unix_ms());
        let end = end.min(self.state.position() + ADMITTED_AT_ONCE as i64);
        if start < host.headers_end(self.key.partition) {
            let sort = |offset, deliver_at| match deliver_at {
                _ if !(self.state.position()..end).contains(&offset) => {}
                DeliverAt::UnixMs(due_unix_ms) if due_unix_ms > unix_ms => {
                    self.state.admit(offset);
                    self.state.delay(due_unix_ms);
                }
                DeliverAt::UnixMs(_) => {}
                DeliverAt::Unreadable => self.unreadable_delays += 1,
            };
            let scanned = host.scanner().each_delay(batch, sort);
            self.unreadable_delays += u64::from(scanned.is_err());
        }
        self.state.admit(end);
    }

    fn on_lost_chunk(&mut self, request: ChunkRequest, store: &mut Store, host: &mut Host) {
        if self.state.delays().needs(request) {
            chunks::rewind(self.key, &self.group, &mut self.state, store, host);
        }
    }

    fn store(&mut self, store: &mut Store, host: &mut Host) {
        chunks::spill(&mut self.state, store, host);
        let changes = self.state.take_changes();
        changes.iter().for_each(|it| self.note(it, host.now()));
        store.put_changes(self.key, &changes, host);
        self.waits.prune(&self.state);
        self.state_permit.resize(self.state.memory_bytes() + self.waits.memory_bytes());
        self.chunk_permit.resize(self.state.delays().chunk_bytes());
    }

    fn note(&mut self, change: &Change, now: Moment) {
        let needed = match change {
            Change::Delayed(delayed) => Some(delayed.offset),
            Change::Returned(Unfinished { offsets, failure: Some(_), .. }) => Some(offsets.start),
            Change::Due(delayed, _) => return self.waits.note(delayed.offset, delayed.due_unix_ms),
            Change::Finished(offsets, Outcome::Dropped(Failure::Exhausted)) => {
                self.unlogged.get_or_insert((0, offsets.start)).0 += offsets.end - offsets.start;
                None
            }
            _ => return,
        };
        needed.into_iter().for_each(|it| self.hold.keep(it));
        self.hold_at = self.hold_at.min(now + BUSY_TICK);
    }

    pub fn report(&self, host: &Host) -> QueueReport {
        let isolation = self.settings(host).0.settings.isolation();
        let (Range { start, end }, mut counts) =
            (host.bounds(self.key.partition, isolation), self.state.counts());
        let position = self.state.position().max(start);
        counts.ready += host.count(self.key.partition, position..end.max(position));
        QueueReport {
            group: self.group.clone(),
            topic: host.topic.stored.id,
            partition: self.key.partition,
            start: self.state.start().max(start),
            counts,
            oldest_age_ms: self
                .waits
                .oldest_unix_ms(&self.state)
                .map(|it| host.unix_ms().saturating_sub(it).max(0) as u64),
            unreadable_delays: self.unreadable_delays,
            problem: self.dead_letters.problem.clone(),
        }
    }
}
