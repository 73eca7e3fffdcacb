//! A fetch in progress. It goes in rounds, which in a [session](crate::kafka::sessions) leave out the
//! idle partitions:
//!
//! 1. *Probe* each partition's backlog. This reads only indexes, and pins nothing.
//! 2. If that is under `min_bytes`, *watch* the partitions until one grows or the time is up, and
//!    probe again.
//! 3. Share the reply's size out among the partitions, and *read* just that.
//!
//! A record that was acknowledged with `acks=1` shows only after its sync. A fetch that would miss one
//! waits once at a *barrier*, and probes again.
//!
//! Partitions take turns if each would get under 64 KiB.

use std::time::Duration;

use super::source::Source;
use crate::auth::Operation;
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::io::Message;
use crate::kafka::error::Refusal;
use crate::kafka::leaders::Hints;
use crate::kafka::racks::ReadPlace;
use crate::kafka::sessions::{Lease, Sessions};
use crate::kafka::targets::{TopicList, find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::kafka::wire::fetch::{self, PartitionResult, Response};
use crate::mail::{Client, Outcomes, SMALL_REPLY_BYTES, Task};
use crate::meta::Route;
use crate::net::{Context, Step};
use crate::quota::Rate;
use crate::replica::{self, Isolation, Reader};

/// While a request waits behind a long poll the socket is not read, so a closed one goes unnoticed.
pub const MAX_WAIT: Duration = Duration::from_secs(120);
/// Smaller reads of many partitions would load each page several times.
pub(super) const MIN_SHARE_BYTES: usize = 64 * KIB;
/// About what a consumer gets while its pace is not known, if there are many like it.
const FIRST_REPLY_BYTES: usize = 256 * KIB;

#[derive(Clone, Copy)]
enum Round {
    Probe,
    Watch,
    Barrier,
    Read,
}

struct Part {
    /// The partition's indexes in the list of topics, and in the session if there is one.
    topic: usize,
    slot: usize,
    index: i32,
    state: Result<Source, Refusal>,
}

pub struct PendingFetch {
    version: i16,
    isolation: Isolation,
    rack: Box<str>,
    session: Result<Option<Lease>, i16>,
    min_bytes: usize,
    max_bytes: usize,
    /// The broker's own limit on a reply, whatever the client would take.
    cap_bytes: usize,
    /// Where among the partitions it starts, if they take turns, as a fraction of 2³².
    turn: u32,
    deadline: Moment,
    topics: TopicList,
    parts: Vec<Part>,
    round: Round,
    /// The connection's previous request was a fetch too.
    is_polling: bool,
    has_passed_barrier: bool,
    /// The version of the ACLs by which the topics were first allowed.
    access_version: u64,
}

impl PendingFetch {
    /// Opens or continues the request's session, and starts the first probe. The reply is at most `cap_bytes`.
    pub fn start(
        fetch: fetch::Request,
        version: i16,
        cap_bytes: usize,
        turn: u32,
        sessions: &mut Sessions,
        context: &mut Context,
    ) -> Self {
        let session = sessions.admit(&fetch, context).map_err(|code| code.code());
        context.is_pinned = matches!(session, Ok(Some(_)));
        let Client { read_pace, quotas, .. } = context.client;
        read_pace.note_fetch(context.now.moment);
        // Half a second's worth keeps a throttled consumer's pauses short.
        let quota_bytes = quotas.meter(Rate::FetchedBytes).map(|it| it.per_second() as usize / 2);
        let cap_bytes = cap_bytes.min(quota_bytes.unwrap_or(usize::MAX).max(1));
        let mut pending = Self {
            version,
            isolation: fetch.isolation,
            rack: fetch.rack.into(),
            session,
            min_bytes: size(fetch.min_bytes).min(cap_bytes),
            max_bytes: size(fetch.max_bytes),
            cap_bytes,
            turn,
            deadline: context.now.moment
                + MAX_WAIT.min(Duration::from_millis(fetch.max_wait_ms.max(0) as u64)),
            topics: TopicList::default(),
            parts: Vec::with_capacity(fetch.partition_count),
            round: Round::Probe,
            is_polling: context.client.is_polling.get(),
            has_passed_barrier: false,
            access_version: context.catalog.access.version,
        };
        for named in fetch.topics.filter(|_| matches!(session, Ok(None))) {
            pending.add(named.topic, named.partitions.map(|partition| (0, partition)), context);
        }
        pending.probe(sessions, context);
        pending
    }

    pub fn resume(
        &mut self,
        sessions: &mut Sessions,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Step {
        match self.round {
            Round::Watch | Round::Barrier => self.probe(sessions, context),
            Round::Probe => {
                self.note_backlogs(outcomes);
                if self.await_acknowledged(context) {
                    return Step::Scattered;
                }
                let mut session = sessions.get(self.lease()).filter(|_| self.is_incremental());
                if let Some(session) = &mut session {
                    let mut is_idle = |slot, it: &Source| {
                        it.preferred_replica().is_none()
                            && session.make_idle(slot, it.route, it.backlog, context)
                    };
                    self.parts
                        .retain(|part| !part.state.as_ref().is_ok_and(|it| is_idle(part.slot, it)));
                }
                match session {
                    _ if !self.should_wait(context) => self.read(context),
                    Some(session) if session.has_woken => self.probe(sessions, context),
                    session => {
                        session.into_iter().for_each(|session| session.waiter = context.call);
                        self.watch(context);
                    }
                }
            }
            Round::Read => {
                let (bytes_before, now) = (reply.len(), context.now.moment);
                self.encode(sessions, outcomes, context, reply);
                let bytes = reply.len() - bytes_before;
                context.client.read_pace.note_reply(bytes, now);
                context.client.quotas.charge(Rate::FetchedBytes, bytes as f64, now);
                return Step::Replied;
            }
        }
        Step::Scattered
    }

    fn lease(&self) -> Option<Lease> {
        self.session.ok().flatten()
    }

    fn is_incremental(&self) -> bool {
        self.lease().is_some_and(|lease| lease.is_incremental)
    }

    /// Adds partitions of one topic, each with its slot.
    fn add(
        &mut self,
        topic: TopicRef,
        partitions: impl Iterator<Item = (usize, fetch::Partition)>,
        context: &Context,
    ) {
        let (found, number, parts_before) = (
            find_topic(context, topic, Operation::Read),
            self.topics.iter().len(),
            self.parts.len(),
        );
        let source = |route: Route, asked: fetch::Partition| {
            let topic = found.clone()?;
            let place = ReadPlace::of(&self.rack, topic, route.partition, context.catalog);
            let leader_epoch = topic.leader_epoch(route.partition);
            Ok(Source::new(route, place, leader_epoch, Offset(asked.offset), size(asked.max_bytes)))
        };
        self.parts.extend(partitions.map(|(slot, asked)| {
            let route = find_partition(&found, asked.index, asked.current_leader_epoch);
            Part {
                topic: number,
                slot,
                index: asked.index,
                state: route.and_then(|it| source(it, asked)),
            }
        }));
        self.topics.push(topic, self.parts.len() - parts_before);
    }

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.parts.iter().filter_map(|part| part.state.as_ref().ok())
    }

    fn probe(&mut self, sessions: &mut Sessions, context: &mut Context) {
        if let Some(session) = sessions.get(self.lease()) {
            self.topics.clear();
            self.parts.clear();
            for run in session.active().collect::<Vec<_>>().chunk_by(|a, b| a.1 == b.1) {
                self.add(run[0].1, run.iter().map(|&(slot, _, asked)| (slot, asked)), context);
            }
        }
        self.round = Round::Probe;
        for source in self.parts.iter_mut().filter_map(|part| part.state.as_mut().ok()) {
            let probe = match source.place {
                ReadPlace::Leader => replica::Request::probe(source.offset, self.isolation),
                place => replica::Request::rack_probe(
                    source.offset,
                    self.isolation,
                    place == ReadPlace::Here,
                ),
            };
            source.probe = Some(context.tasks.push(Task::log(source.route, probe)));
        }
    }

    fn note_backlogs(&mut self, outcomes: &mut Outcomes) {
        for part in &mut self.parts {
            let Ok(source) = &mut part.state else { continue };
            match source.probe.take().map(|probe| outcomes.take(probe)) {
                Some(Ok(backlog)) => source.set_backlog(backlog, self.isolation, self.version),
                Some(Err(error)) => part.state = Err(error.into()),
                None => {}
            }
        }
    }

    /// Starts a barrier round if the fetch needs one. A consumer that is polling is not held up while it
    /// has records to take or time to wait, since its next fetch or the sync itself brings the rest.
    fn await_acknowledged(&mut self, context: &mut Context) -> bool {
        let can_wait = self.min_bytes > 0 && context.now.moment < self.deadline;
        if self.has_passed_barrier || (self.is_polling && can_wait) {
            return false;
        }
        let would_miss = |source: &&Source| {
            let reaches_end = source.available_bytes() as u64 == source.backlog.bytes;
            source.backlog.has_acknowledged_unsynced && (reaches_end || !self.is_polling)
        };
        for source in self.sources().filter(would_miss) {
            context.tasks.push(Task::log(source.route, replica::Request::barrier()));
        }
        if !context.tasks.as_slice().is_empty() {
            (self.round, self.has_passed_barrier) = (Round::Barrier, true);
        }
        self.has_passed_barrier
    }

    fn should_wait(&self, context: &Context) -> bool {
        let may_wait = context.now.moment < self.deadline && !context.is_ending;
        let all_are_good = (!self.parts.is_empty() || self.is_incremental())
            && self
                .parts
                .iter()
                .all(|part| part.state.as_ref().is_ok_and(|it| it.preferred_replica().is_none()));
        may_wait
            && all_are_good
            && self.sources().map(Source::available_bytes).sum::<usize>() < self.min_bytes
    }

    fn watch(&mut self, context: &mut Context) {
        self.round = Round::Watch;
        context.wake_by = Some(self.deadline);
        for source in self.sources() {
            context
                .tasks
                .push(Task::log(source.route, replica::Request::watch(source.backlog.end)));
        }
    }

    fn reader(&self, is_slow: bool) -> Reader {
        let backlog_bytes: usize = self.sources().map(|it| it.backlog.bytes as usize).sum();
        let batch_bytes = self.sources().map(|it| it.backlog.first_batch_bytes).max().unwrap_or(0);
        let tail_bytes = (self.cap_bytes / 8).max(batch_bytes.min(self.cap_bytes));
        match backlog_bytes {
            ..=SMALL_REPLY_BYTES => Reader::Tail,
            _ if is_slow => Reader::Slow,
            _ if backlog_bytes <= tail_bytes => Reader::Tail,
            _ => Reader::Backlog,
        }
    }

    /// The client's limits go to the partitions in its order, as in Kafka. The broker's cap is shared
    /// evenly, since the client does not know that it has to rotate its partitions for that. Where
    /// the shares would be too small, the partitions take turns.
    fn read(&mut self, context: &mut Context) {
        self.round = Round::Read;
        let is_slow = context.client.read_pace.is_slow();
        let reader = self.reader(is_slow == Some(true));
        let mut sources: Vec<_> = (self.parts.iter_mut())
            .filter_map(|part| part.state.as_mut().ok().filter(|source| source.backlog.bytes > 0))
            .collect();
        let least_bytes: usize =
            sources.iter().map(|it| it.available_bytes().min(MIN_SHARE_BYTES)).sum();
        let takes_turns = least_bytes > self.cap_bytes;
        let first = if takes_turns { (self.turn as usize * sources.len()) >> u32::BITS } else { 0 };
        let mut taken_bytes = 0;
        for (served, at) in (first..sources.len()).chain(0..first).enumerate() {
            let share_bytes = self.cap_bytes.saturating_sub(taken_bytes) / (sources.len() - served);
            let source = &mut *sources[at];
            let room_bytes = self
                .max_bytes
                .min(self.cap_bytes)
                .saturating_sub(taken_bytes)
                .min(source.max_bytes);
            // The very first batch goes whatever its size, or the consumer would be stuck.
            if taken_bytes == 0 || source.backlog.first_batch_bytes <= room_bytes {
                let bytes =
                    source.available_bytes().min(room_bytes).min(share_bytes.max(MIN_SHARE_BYTES));
                source.read_bytes = bytes.max(source.backlog.first_batch_bytes);
                taken_bytes += source.read_bytes;
            }
        }
        let divisor = (taken_bytes / FIRST_REPLY_BYTES.max(self.min_bytes)).max(1) as u16;
        let is_new = is_slow.is_none() && reader == Reader::Backlog;
        let reader = if is_new { Reader::New { divisor } } else { reader };
        for source in sources.into_iter().filter(|source| source.reads_log()) {
            let read =
                replica::Request::fetch(source.offset, source.read_bytes, self.isolation, reader);
            source.read = Some(context.tasks.push(Task::log(source.route, read)));
        }
    }

    fn encode(
        &mut self,
        sessions: &mut Sessions,
        outcomes: &mut Outcomes,
        context: &Context,
        reply: &mut Message,
    ) {
        let runs =
            self.parts.chunk_by(|a, b| a.topic == b.topic).map(|run| (run[0].topic, run.len()));
        let (runs, topics): (Vec<_>, Vec<_>) = (runs.collect(), self.topics.iter().collect());
        let (mut session, id) =
            (sessions.get(self.lease()), self.session.map(|it| it.map_or(0, |it| it.id)));
        let mut response =
            Response::begin(&mut reply.bytes, self.version, self.isolation, id, runs.len());
        let mut parts = self.parts.drain(..);
        let (mut splices, mut hints) = (Vec::new(), Hints::default());
        for (topic, partitions) in runs {
            response.topic(topics[topic].0, partitions);
            // A right may have been revoked during the wait, and the records written after that.
            let denial = (context.catalog.access.version != self.access_version)
                .then(|| find_topic(context, topics[topic].0, Operation::Read).err())
                .flatten();
            for Part { slot, index, state, .. } in parts.by_ref().take(partitions) {
                let found = state.and_then(|mut source| {
                    let records = source.read.take().map(|read| outcomes.take(read)).transpose()?;
                    Ok((source, records))
                });
                let (error_code, source, records) = match (found, &denial) {
                    (_, Some(denial)) => (denial.code(), None, None),
                    (Ok((source, records)), _) => (0, Some(source), records),
                    (Err(refusal), _) => {
                        (refusal.code_about(topics[topic].0, context.catalog), None, None)
                    }
                };
                if let Some(session) = &mut session {
                    let span = source.as_ref().map(|it| (it.backlog.start.0, it.backlog.end.0));
                    session.note_reply(slot, span, records.is_some());
                }
                let [start, stable, end] =
                    source.as_ref().map_or([-1; 3], Source::reported_offsets);
                let marker = source.as_ref().and_then(Source::marker).unwrap_or_default();
                let result = PartitionResult {
                    index,
                    error_code,
                    high_watermark: end,
                    last_stable_offset: stable,
                    aborted: records.as_ref().map_or(&[], |records| &records.aborted),
                    log_start_offset: start,
                    records_bytes: records.as_ref().map_or(marker.len(), |records| records.bytes),
                    preferred_replica: source.as_ref().and_then(Source::preferred_replica),
                    leader: hints.for_error(error_code, topics[topic].0, index, context),
                };
                let position = response.partition(result, &marker);
                splices.extend(records.map(|records| (position, records)));
            }
        }
        response.finish(hints.endpoints());
        splices
            .into_iter()
            .for_each(|(position, records)| reply.splice(position, records.slices, records.permit));
    }
}

fn size(bytes: i32) -> usize {
    bytes.max(0) as usize
}
