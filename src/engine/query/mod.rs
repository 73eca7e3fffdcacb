//! Answers the requests that only read. A query runs until it needs a page from disk or memory for
//! its reply, keeps what it has, and goes on when that is there.

mod bytes;
mod pace;
mod read;
mod read_errors;
mod remote;
mod replies;
mod seek;
mod state;

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;

use self::bytes::Bytes;
use self::pace::Pace;
use self::read::Read;
use self::read_errors::ReadErrors;
use self::remote::Remote;
use self::replies::Replies;
use self::seek::Search;
use self::state::{QueryState, read_block};
use super::replicas::Replicas;
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{LogId, Requester, Ticket};
use crate::base::limits::{Limits, PAGE_BYTES};
use crate::base::stages::Stages;
use crate::base::tally::Tally;
use crate::base::time::{Moment, earliest};
use crate::base::work::{Allowance, Work};
use crate::cache::{Cache, Loader, PageId, PageRequest, ReadAhead};
use crate::io::{FileOp, ReadAt};
use crate::partition::LogError;
use crate::replica::{Answer, Answers, Backlog, Isolation, Placement, ReadRequest, Reader};
use crate::storage::{Disk, Done, Interrupt, PassedNodes, Purpose, View};

/// Other threads return reply memory without telling, so queries that lack it look this often.
const RETRY: Duration = Duration::from_millis(2);
/// A read then answers with nothing, since the other parts of its fetch may hold that memory.
const MAX_WAIT: Duration = Duration::from_millis(100);
const STEP_WORK: Work = Work::nanos(500);

struct Query {
    ticket: Ticket,
    log: LogId,
    partition: u32,
    state: QueryState,
    isolation: Isolation,
    asked: Moment,
    has_missed: bool,
    passed: PassedNodes,
    /// A page that it waited for could not be loaded.
    failure: Option<Interrupt>,
}

pub struct Queries {
    queries: Slab<Query>,
    ready: VecDeque<usize>,
    allowance: Allowance,
    /// Short of memory, or of room among the loads.
    short_of_memory: VecDeque<usize>,
    retry_at: Moment,
    replies: Replies,
    /// For what has been read for other nodes, until it has been sent.
    for_peers: Budget,
    loader: Loader,
    ahead: ReadAhead,
    remote: Remote,
    pace: Pace,
    /// How many it has asked of the disk.
    reads: u64,
    read_errors: ReadErrors,
}

impl Queries {
    pub fn new(limits: &Limits) -> Self {
        Self {
            queries: Slab::new(),
            ready: VecDeque::new(),
            allowance: Allowance::new(Work::SLICE * 2),
            short_of_memory: VecDeque::new(),
            retry_at: Moment::default(),
            replies: Replies::new(limits.reply_bytes),
            for_peers: Budget::new(limits.peer_bytes / 2),
            loader: Loader::for_disk(limits.load_bytes),
            remote: Remote::new(limits.remote_bytes),
            ahead: ReadAhead::new(limits.ahead_bytes, 3),
            pace: Pace::default(),
            reads: 0,
            read_errors: ReadErrors::default(),
        }
    }

    pub fn begin_turn(&mut self) {
        self.allowance.renew();
    }

    pub fn ask(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        read_request: ReadRequest,
        now: Moment,
    ) {
        let isolation = match read_request {
            ReadRequest::Probe(_, isolation)
            | ReadRequest::Read { isolation, .. }
            | ReadRequest::Fetch { isolation, .. }
            | ReadRequest::Seek(_, isolation) => isolation,
            ReadRequest::Placement | ReadRequest::Block(_) | ReadRequest::Bytes { .. } => {
                Isolation::Uncommitted
            }
        };
        // The broker's own reads are short-lived, like those at the tail.
        let (budget, limit_bytes) = match read_request {
            ReadRequest::Fetch { reader, limit_bytes, .. } => {
                self.replies.grant(reader, limit_bytes)
            }
            ReadRequest::Read { limit_bytes, .. } => self.replies.grant(Reader::Tail, limit_bytes),
            _ => self.replies.grant(Reader::Tail, 0),
        };
        let state = match read_request {
            ReadRequest::Probe(offset, _) => QueryState::Probe(offset, Backlog::default()),
            ReadRequest::Placement => QueryState::Place(Placement::default()),
            ReadRequest::Read { offset, .. } | ReadRequest::Fetch { offset, .. } => {
                let skips_empty = matches!(read_request, ReadRequest::Fetch { .. });
                let read = Read::new(offset, limit_bytes, isolation, skips_empty, budget.permit());
                QueryState::Read(read.into())
            }
            ReadRequest::Seek(seek, _) => {
                QueryState::Search(Search::new(seek, budget.permit()).into(), None)
            }
            ReadRequest::Block(read) => QueryState::Block(read, None),
            ReadRequest::Bytes { file, at, bytes } => {
                QueryState::Bytes(Bytes::new(file, at, bytes, self.for_peers.permit()).into())
            }
        };
        self.ready.push_back(self.queries.insert(Query {
            ticket,
            log,
            partition,
            state,
            isolation,
            asked: now,
            has_missed: false,
            passed: PassedNodes::default(),
            failure: None,
        }));
    }

    /// The scrub may come to a file that maintenance has meanwhile removed, which is no error.
    pub fn on_loaded(
        &mut self,
        Done { file, op, result, .. }: Done,
        was_removed: bool,
        cache: &mut Cache,
        now: Moment,
    ) {
        let FileOp::Read(ReadAt { at, into, .. }) = op else { unreachable!("a load is a read") };
        // An error may pass, so only bytes that are not there count as damage.
        let is_transient = result.as_ref().is_err_and(|error| !error.is_not_found());
        let (is_new, error, loader) = if file.file.is_remote() {
            (self.remote.note_loaded(is_transient, now), LogError::Remote, &mut self.remote.loader)
        } else {
            self.pace.note_loaded(now);
            (
                result.is_err() && !was_removed && self.read_errors.of_failure(file, at),
                LogError::Storage,
                &mut self.loader,
            )
        };
        if let Some(error) = result.err().filter(|_| is_new) {
            tracing::error!("{error}");
        }
        let failure = |page: PageId| {
            if is_transient {
                Interrupt::Refused(error)
            } else {
                Interrupt::Damaged { file, at: page.at() }
            }
        };
        loader.complete(PageId::holding(file, at), into, cache, |waiter, result| {
            self.queries[waiter].failure = result.err().map(failure);
            self.ready.push_back(waiter);
        });
        self.retry_at = Moment::default();
    }

    /// Call it when a log has lost files, or has gone. Nothing then starts to read one of them.
    pub fn on_moved(&mut self, log: LogId) {
        for loader in [&mut self.loader, &mut self.remote.loader] {
            loader.withdraw(log, |waiter| self.ready.push_back(waiter));
        }
        let affected = self.queries.iter_mut().filter(|(_, query)| query.log == log);
        affected.for_each(|(_, query)| query.state.reset_cursor());
    }

    /// Cold reads yield to appends.
    pub fn note_append(&mut self, bytes: usize, now: Moment) {
        self.pace.note_append(bytes, now);
    }

    pub fn count_reads(&self, stages: &mut Stages) {
        stages.disk_reads = self.reads;
        (stages.remote_reads, stages.remote_index_reads) =
            (self.remote.reads, self.remote.index_reads);
    }

    pub fn shrink(&mut self) {
        self.queries.shrink_to_fit();
        self.ready.shrink_to_fit();
    }

    /// How much a read would be granted now.
    pub fn room_bytes(&self, reader: Reader) -> usize {
        self.replies.grant(reader, usize::MAX).1
    }

    pub fn usage(&self) -> [(&'static str, Usage); 3] {
        self.replies.usage()
    }

    pub fn memory_bytes(&self) -> usize {
        self.queries.capacity() * size_of::<Query>() + self.for_peers.used_bytes()
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            (!self.ready.is_empty()).then(Moment::default),
            (!self.short_of_memory.is_empty()).then_some(self.retry_at),
            self.loader.has_work().then(|| self.pace.deadline()),
            self.remote.deadline(),
        ])
    }

    pub fn poll(
        &mut self,
        replicas: &mut Replicas,
        cache: &mut Cache,
        disk: &mut Disk,
        now: Moment,
        answers: &mut Answers,
        tally: &mut Tally,
    ) {
        if self.retry_at <= now {
            self.retry_at = now + RETRY;
            // They have waited longest.
            self.short_of_memory.drain(..).rev().for_each(|key| self.ready.push_front(key));
        }
        for key in self.remote.give_up(now) {
            self.queries[key].failure = Some(Interrupt::Refused(LogError::Remote));
            self.ready.push_back(key);
        }
        while let Some(key) = self.ready.pop_front_if(|_| !self.allowance.is_spent()) {
            self.allowance.spend(STEP_WORK);
            let outcome = match self.advance(key, replicas, cache, now) {
                Ok(()) => Ok(()),
                Err(Interrupt::Missing(_)) => {
                    self.queries[key].has_missed = true;
                    continue;
                }
                Err(Interrupt::NoMemory) => {
                    self.short_of_memory.push_back(key);
                    continue;
                }
                // A file is read to its end, and its checksums tell whether that was too soon.
                Err(Interrupt::Damaged { .. })
                    if matches!(self.queries[key].state, QueryState::Bytes(_)) =>
                {
                    Ok(())
                }
                // Whoever keeps the file deals with it.
                Err(Interrupt::Damaged { .. })
                    if matches!(self.queries[key].state, QueryState::Block(..)) =>
                {
                    Err(LogError::Lost)
                }
                Err(Interrupt::Damaged { file, at }) => {
                    let Query { partition, state, .. } = &self.queries[key];
                    self.read_errors.of_damage(
                        *partition,
                        state,
                        file,
                        at,
                        replicas,
                        disk.layout(),
                    );
                    Err(LogError::Storage)
                }
                Err(Interrupt::Refused(error)) => Err(error),
            };
            let Query { ticket, log, state, has_missed, .. } = self.queries.remove(key);
            if let QueryState::Bytes(bytes) = &state {
                self.allowance.spend(Work::of_copying(bytes.len()));
            } else if let QueryState::Read(read) = &state {
                self.allowance.spend(Work::of_copying(read.bytes()));
                tally.cache_misses += u64::from(has_missed);
                tally.cache_hits += u64::from(!has_missed && read.bytes() > 0);
            }
            let answer = state.answer(outcome, cache);
            // What the broker reads for itself does not count.
            if let (Requester::Call(_), Ok(Answer::Records(records))) = (ticket.requester, &answer)
            {
                tally.fetched.add(records.messages, records.bytes);
                replicas
                    .traffic(log)
                    .into_iter()
                    .for_each(|it| it.fetched.add(records.messages, records.bytes));
            }
            answers.push((ticket, answer));
        }
        self.loader.dispatch(self.pace.allowance_bytes(now), cache, |file, read| {
            self.pace.note_read(now);
            self.reads += 1;
            disk.submit(file, Purpose::Load, read.into());
        });
        self.remote.dispatch(cache, disk, now);
    }

    /// Runs a query as far as it goes, and starts the loads that it needs now or is about to need.
    fn advance(
        &mut self,
        key: usize,
        replicas: &Replicas,
        cache: &mut Cache,
        now: Moment,
    ) -> Result<(), Interrupt> {
        let query = &mut self.queries[key];
        let replica =
            replicas.get(query.log).ok_or(Interrupt::Refused(LogError::UnknownPartition))?;
        if replica.log().is_unusable() {
            return Err(Interrupt::Refused(LogError::Storage));
        }
        let slot = if let QueryState::Block(..) | QueryState::Bytes(_) = query.state {
            Ok(0)
        } else {
            replica.slot(query.partition)
        };
        let slot = slot.map_err(Interrupt::Refused)?;
        let view = &mut replica.view(slot, query.isolation, cache);
        match query.failure.take() {
            // An object may expire while it is being read. A search then goes another way, and a copy starts again.
            Some(Interrupt::Damaged { file, .. }) if view.has_expired(file.file) => {
                if let QueryState::Bytes(_) = query.state {
                    return Err(Interrupt::Refused(LogError::OffsetOutOfRange));
                }
            }
            failure => failure.map_or(Ok(()), Err)?,
        }
        view.passed = std::mem::take(&mut query.passed);
        let result = match &mut query.state {
            QueryState::Probe(offset, backlog) => {
                seek::probe(view, replica.empty_backlog(slot), *offset)
                    .map(|found| *backlog = found)
            }
            QueryState::Place(placement) => {
                seek::place(view, replica.spec().lifecycle.tiering.is_some())
                    .map(|found| *placement = found)
            }
            QueryState::Search(search, found) => search.advance(view).map(|it| *found = it),
            QueryState::Block(read, block) => read_block(view, *read).map(|it| *block = Some(it)),
            QueryState::Bytes(bytes) => bytes.advance(view),
            QueryState::Read(read) => match read.advance(view) {
                Err(Interrupt::NoMemory) if read.bytes() > 0 || now - query.asked >= MAX_WAIT => {
                    Ok(())
                }
                // What has arrived from the bucket does not wait for the rest.
                Err(Interrupt::Missing(want))
                    if want.page.file.file.is_remote() && read.bytes() > 0 =>
                {
                    Ok(())
                }
                result => result,
            },
        };
        query.passed = std::mem::take(&mut view.passed);
        match result {
            Err(Interrupt::Missing(want)) if want.page.file.file.is_remote() => {
                self.remote.demand(want, key, view.cache, now)?
            }
            Err(Interrupt::Missing(want)) if !self.loader.demand(want, key) => {
                return Err(Interrupt::NoMemory);
            }
            _ => {}
        }
        self.load_ahead(key, view, result, now);
        result
    }

    /// Starts the loads that a read is about to need, given how its last step has ended.
    fn load_ahead(
        &mut self,
        key: usize,
        view: &mut View,
        result: Result<(), Interrupt>,
        now: Moment,
    ) {
        let query = &self.queries[key];
        if let (QueryState::Bytes(_), Err(Interrupt::Missing(want))) = (&query.state, result) {
            let pages = (1..=want.followers)
                .map(|it| PageId { number: want.page.number + it, ..want.page });
            // The last may be only partly written, and is demanded when its turn comes.
            for page in pages
                .take(want.followers.saturating_sub(1) as usize)
                .filter(|&it| !view.cache.holds(it, PAGE_BYTES))
            {
                if !self.loader.prefetch(PageRequest::new(page, page.at() + 1, u64::MAX)) {
                    break;
                }
            }
        }
        let QueryState::Read(read) = &query.state else { return };
        let Some((first, next)) = &read.span else { return };
        let (next, loader) = (*next, &mut self.loader);
        match result {
            Err(Interrupt::Missing(want)) if want.page.file.file.is_remote() => {
                self.remote.load_rest(view, next, read.room_bytes(), loader)
            }
            Ok(()) if view.is_remote(next.section) && read.bytes() > 0 => {
                let offsets = read.offsets.start.0 as u64..read.offsets.end.0 as u64;
                self.remote.load_ahead(view, offsets, read.bytes(), next, loader, now);
            }
            _ if view.is_remote(next.section) => {}
            Err(Interrupt::Missing(_)) => {
                _ = view.prefetch(next, next.batch, read.room_bytes().max(1), loader)
            }
            Ok(()) if read.was_cold => {
                let reader = self.ahead.advance(
                    query.log,
                    query.partition,
                    *first..next.batch,
                    read.bytes(),
                );
                reader.requested_batch =
                    view.prefetch(next, reader.requested_batch, reader.window_bytes, loader);
            }
            _ => {}
        }
    }
}
