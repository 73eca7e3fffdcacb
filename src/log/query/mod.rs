//! Answers questions about partitions. A query runs until it needs a page from disk or memory for
//! its reply, keeps what it has, and goes on when that is there.

mod pace;
mod read;
mod remote;
mod seek;

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;

use self::pace::Pace;
use self::read::Read;
use self::remote::Remote;
use self::seek::Search;
use super::disk::{Disk, Done, Purpose};
use super::logs::Logs;
use super::state::Answers;
use super::view::{Interrupt, View};
use super::{Answer, Backlog, BlockRead, Isolation, LogError, Placement, Question};
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{FileId, LogFile, LogId, Ticket};
use crate::base::limits::{BLOCK_BYTES, Limits};
use crate::base::position::Offset;
use crate::base::stages::Stages;
use crate::base::tally::Tally;
use crate::base::time::{Moment, earliest};
use crate::cache::{Cache, Loader, PageId, ReadAhead, Want};
use crate::io::{FileOp, Slice};

/// Other threads return reply memory without telling, so queries that lack it look this often.
const RETRY: Duration = Duration::from_millis(2);
/// A read then answers with nothing, since the other parts of its fetch may hold that memory.
const PATIENCE: Duration = Duration::from_millis(100);

/// A question, with as much of its answer as is known.
enum Task {
    Probe(Offset, Backlog),
    Place(Placement),
    Read(Read),
    Search(Search, Option<(Offset, i64)>),
    Block(BlockRead, Option<Slice>),
}

impl Task {
    fn lose_place(&mut self) {
        match self {
            Self::Probe(..) | Self::Place(_) | Self::Block(..) => {}
            Self::Read(read) => read.lose_place(),
            Self::Search(search, _) => search.lose_place(),
        }
    }

    fn answer(self, outcome: Result<(), LogError>, cache: &mut Cache) -> Result<Answer, LogError> {
        match self {
            Self::Probe(_, backlog) => outcome.map(|()| Answer::Backlog(backlog)),
            Self::Place(placement) => outcome.map(|()| Answer::Placement(placement)),
            Self::Search(_, found) => outcome.map(|()| Answer::Found(found)),
            Self::Block(_, block) => {
                outcome.map(|()| Answer::Block(block.expect("it has been read")))
            }
            // What was read before a fault is good, and the next fetch meets the fault first.
            Self::Read(read) => match read.finish(cache) {
                records if records.bytes > 0 => Ok(Answer::Records(records)),
                records => outcome.map(|()| Answer::Records(records)),
            },
        }
    }
}

struct Query {
    ticket: Ticket,
    log: LogId,
    partition: u32,
    task: Task,
    isolation: Isolation,
    asked: Moment,
    has_missed: bool,
    /// A page that it waited for could not be loaded.
    failure: Option<Interrupt>,
}

/// What has been said of some byte of a file.
#[derive(Clone, Copy, PartialEq)]
enum Report {
    Failure(u64),
    /// With the partition that has met it.
    Damage(u64, u32),
}

pub struct Queries {
    queries: Slab<Query>,
    ready: VecDeque<usize>,
    /// Short of memory, or of room among the loads.
    starved: VecDeque<usize>,
    retry_at: Moment,
    replies: Budget,
    loader: Loader,
    ahead: ReadAhead,
    remote: Remote,
    pub pace: Pace,
    /// How many it has asked of the disk.
    reads: u64,
    /// Clients retry, and one line about each place is enough.
    reported: VecDeque<(FileId, Report)>,
}

impl Queries {
    pub fn new(limits: &Limits) -> Self {
        Self {
            queries: Slab::new(),
            ready: VecDeque::new(),
            starved: VecDeque::new(),
            retry_at: Moment::default(),
            replies: Budget::new(limits.reply_bytes),
            loader: Loader::for_disk(limits.load_bytes),
            remote: Remote::new(limits.remote_bytes),
            ahead: ReadAhead::new(limits.ahead_bytes),
            pace: Pace::default(),
            reads: 0,
            reported: VecDeque::new(),
        }
    }

    pub fn ask(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        question: Question,
        now: Moment,
    ) {
        let isolation = match question {
            Question::Probe(_, isolation)
            | Question::Read { isolation, .. }
            | Question::Seek(_, isolation) => isolation,
            Question::Placement | Question::Block(_) => Isolation::Uncommitted,
        };
        let task = match question {
            Question::Probe(offset, _) => Task::Probe(offset, Backlog::default()),
            Question::Placement => Task::Place(Placement::default()),
            Question::Read { offset, limit_bytes, .. } => {
                // Clients that do not take their replies leave the others less, but never nothing.
                let limit_bytes = limit_bytes.min(self.replies.free_bytes() / 4);
                Task::Read(Read::new(offset, limit_bytes, isolation, self.replies.permit()))
            }
            Question::Seek(seek, _) => Task::Search(Search::new(seek, self.replies.permit()), None),
            Question::Block(read) => Task::Block(read, None),
        };
        self.ready.push_back(self.queries.insert(Query {
            ticket,
            log,
            partition,
            task,
            isolation,
            asked: now,
            has_missed: false,
            failure: None,
        }));
    }

    pub fn on_loaded(
        &mut self,
        Done { file, op, result, .. }: Done,
        cache: &mut Cache,
        now: Moment,
    ) {
        let FileOp::Read { at, into, .. } = op else { unreachable!("a load is a read") };
        // An error may pass, so only bytes that are not there count as damage.
        let may_pass = result.as_ref().is_err_and(|error| !error.is_not_found());
        let (is_news, error, loader) = if file.file.is_remote() {
            (self.remote.note_loaded(may_pass, now), LogError::Remote, &mut self.remote.loader)
        } else {
            self.pace.note_loaded(now);
            (
                result.is_err() && self.is_first(file, Report::Failure(at)),
                LogError::Storage,
                &mut self.loader,
            )
        };
        if let Some(error) = result.err().filter(|_| is_news) {
            tracing::error!("{error}");
        }
        let failure = |page: PageId| {
            if may_pass {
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
        affected.for_each(|(_, query)| query.task.lose_place());
    }

    pub fn count_reads(&self, stages: &mut Stages) {
        stages.disk_reads = self.reads;
        (stages.remote_reads, stages.remote_index_reads) =
            (self.remote.reads, self.remote.index_reads);
    }

    pub fn usage(&self) -> Usage {
        self.replies.usage()
    }

    pub fn memory_bytes(&self) -> usize {
        self.queries.capacity() * size_of::<Query>()
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            (!self.starved.is_empty()).then_some(self.retry_at),
            self.loader.has_work().then(|| self.pace.deadline()),
            self.remote.deadline(),
        ])
    }

    pub fn poll(
        &mut self,
        logs: &mut Logs,
        cache: &mut Cache,
        disk: &mut Disk,
        now: Moment,
        answers: &mut Answers,
        tally: &mut Tally,
    ) {
        if self.retry_at <= now {
            self.retry_at = now + RETRY;
            // They have waited longest.
            self.starved.drain(..).rev().for_each(|key| self.ready.push_front(key));
        }
        for key in self.remote.give_up(now) {
            self.queries[key].failure = Some(Interrupt::Refused(LogError::Remote));
            self.ready.push_back(key);
        }
        while let Some(key) = self.ready.pop_front() {
            let outcome = match self.advance(key, logs, cache, now) {
                Ok(()) => Ok(()),
                Err(Interrupt::Missing(_)) => {
                    self.queries[key].has_missed = true;
                    continue;
                }
                Err(Interrupt::NoMemory) => {
                    self.starved.push_back(key);
                    continue;
                }
                // Whoever keeps the file deals with it.
                Err(Interrupt::Damaged { .. })
                    if matches!(self.queries[key].task, Task::Block(..)) =>
                {
                    Err(LogError::Lost)
                }
                Err(Interrupt::Damaged { file, at }) => {
                    self.report(key, file, at, logs, disk);
                    Err(LogError::Storage)
                }
                Err(Interrupt::Refused(error)) => Err(error),
            };
            let Query { ticket, task, has_missed, .. } = self.queries.remove(key);
            if let Task::Read(read) = &task {
                tally.cache_misses += u64::from(has_missed);
                tally.cache_hits += u64::from(!has_missed && read.bytes() > 0);
            }
            answers.push((ticket, task.answer(outcome, cache)));
        }
        self.loader.dispatch(self.pace.allowance_bytes(now), cache, |file, read| {
            self.pace.note_read(now);
            self.reads += 1;
            disk.submit(file, Purpose::Load, read);
        });
        self.remote.dispatch(cache, disk, now);
    }

    /// Runs a query as far as it goes, and starts the loads that it needs now or is about to need.
    fn advance(
        &mut self,
        key: usize,
        logs: &Logs,
        cache: &mut Cache,
        now: Moment,
    ) -> Result<(), Interrupt> {
        let query = &mut self.queries[key];
        let log = logs.get(query.log).ok_or(Interrupt::Refused(LogError::UnknownPartition))?;
        if log.is_unusable {
            return Err(Interrupt::Refused(LogError::Storage));
        }
        let slot = if let Task::Block(..) = query.task { Ok(0) } else { log.slot(query.partition) };
        let slot = slot.map_err(Interrupt::Refused)?;
        let view = &mut View::of(log, slot, query.isolation, cache);
        // An object may expire while it is being read.
        let has_expired = |failure: &Interrupt| matches!(*failure, Interrupt::Damaged { file: FileId { file: LogFile::Object(number), .. }, .. } if view.kept.packs.iter().all(|pack| pack.number != number));
        query.failure.take().filter(|it| !has_expired(it)).map_or(Ok(()), Err)?;
        let result = match &mut query.task {
            Task::Probe(offset, backlog) => {
                seek::probe(view, log, slot, *offset).map(|found| *backlog = found)
            }
            Task::Place(placement) => seek::place(view).map(|found| *placement = found),
            Task::Search(search, found) => search.advance(view).map(|it| *found = it),
            Task::Block(read, block) => read_block(view, *read).map(|it| *block = Some(it)),
            Task::Read(read) => match read.advance(view) {
                Err(Interrupt::NoMemory) if read.bytes() > 0 || now - query.asked >= PATIENCE => {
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
        match result {
            Err(Interrupt::Missing(want)) if want.page.file.file.is_remote() => {
                self.remote.demand(want, key, view.cache, now)?
            }
            Err(Interrupt::Missing(want)) if !self.loader.demand(want, key) => {
                return Err(Interrupt::NoMemory);
            }
            _ => {}
        }
        let Task::Read(read @ Read { span: Some((first, next)), .. }) = &query.task else {
            return result;
        };
        let (next, loader) = (*next, &mut self.loader);
        match result {
            Err(Interrupt::Missing(want)) if want.page.file.file.is_remote() => {
                self.remote.load_rest(view, next, read.room_bytes())
            }
            Ok(()) if view.is_remote(next.stretch) && read.bytes() > 0 => {
                let offsets = read.offsets.start.0 as u64..read.offsets.end.0 as u64;
                self.remote.load_ahead(view, offsets, read.bytes(), next, now);
            }
            _ if view.is_remote(next.stretch) => {}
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
        result
    }

    fn report(&mut self, key: usize, file: FileId, at: u64, logs: &mut Logs, disk: &Disk) {
        let Some((log, queues)) = logs.get_mut(file.log) else { return };
        let consequence = queues.note_damage(log, file);
        let partition = self.queries[key].partition;
        if !self.is_first(file, Report::Damage(at, partition)) {
            return;
        }
        let offset = match &self.queries[key].task {
            Task::Probe(offset, _) | Task::Read(Read { next_offset: offset, .. }) => {
                format!(" at offset {}", offset.0)
            }
            _ => String::new(),
        };
        let (path, topic) = (disk.layout().file(file), &log.spec.topic);
        tracing::error!(
            "{path:?} of topic {topic} is damaged at byte {at}, which partition {partition} needs{offset}; {consequence}"
        );
    }

    fn is_first(&mut self, file: FileId, report: Report) -> bool {
        const REMEMBERED: usize = 256;
        let is_first = !self.reported.contains(&(file, report));
        if is_first {
            self.reported.truncate(REMEMBERED - 1);
            self.reported.push_front((file, report));
        }
        is_first
    }
}

fn read_block(view: &mut View, read: BlockRead) -> Result<Slice, Interrupt> {
    let [at, end, file_bytes] =
        [read.number, read.number + 1, read.file_blocks].map(|it| it * BLOCK_BYTES as u64);
    let page = PageId::holding(view.id.file(read.file), at);
    let found =
        view.cache.read(page.file, at, BLOCK_BYTES).filter(|(block, _)| block.len() == BLOCK_BYTES);
    // A key's items may go on in the next block, which is not worth a second request.
    let mut want = Want::new(page, end, file_bytes);
    want.followers = (end < file_bytes && PageId::holding(page.file, end) != page).into();
    let (block, _) = found.ok_or(Interrupt::Missing(want))?;
    if !read.is_shared {
        view.cache.demote(page);
    }
    Ok(block)
}
