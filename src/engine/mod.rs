//! A shard's storage engine: its replicas, and what they share. That is the journal, the page cache, the
//! open files, the checkpoints and the memory.
//!
//! Requests and completions go in, [`Engine::poll`] starts the I/O that they call for, and answers come
//! out. A produce can be followed through [`requests`], [`appends`], [`commits`] and [`completions`].

mod appends;
mod checkpointer;
mod commits;
mod completions;
mod departed;
mod event;
mod groups;
mod maintenance;
mod memory;
mod pacer;
mod query;
mod queues;
mod recorder;
mod replicas;
mod replication;
mod requests;
mod rounds;
mod totals;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use self::checkpointer::{Checkpointer, Resources};
use self::departed::Departed;
use self::groups::Groups;
use self::memory::Memory;
use self::pacer::Pacer;
use self::query::Queries;
use self::recorder::Recorder;
use self::replicas::{Queue, Replicas};
use self::rounds::Rounds;
use crate::base::ids::{Epoch, FileId, LogId, Ticket};
use crate::base::limits::Limits;
use crate::base::stages::Stages;
use crate::base::tally::Tally;
use crate::base::time::{Moment, Now, earliest};
use crate::cache::Cache;
use crate::format::layout::Layout;
use crate::io::Io;
use crate::partition::LogError;
use crate::replica::{Answer, Answers, Deferred, IndexEvent, LogSummary, Replica};
use crate::storage::{Disk, Done, Journal, LogSpec, OpenLog, SmallCommits};

pub use self::event::{LogEvent, Trim};
pub use self::groups::Inbound;
pub use self::replication::JournalMark;
pub use self::totals::{DiskReport, LogTotals};

pub struct Engine {
    limits: Limits,
    epoch: Epoch,
    replicas: Replicas,
    cache: Cache,
    disk: Disk,
    journal: Journal,
    rounds: Rounds,
    checkpointer: Checkpointer,
    memory: Memory,
    queries: Queries,
    /// `None` on a single node.
    groups: Option<Box<Groups>>,
    departed: Departed,
    /// An append waits for the shard's memory or disk space, so new appends queue behind it.
    is_congested: bool,
    flush_timers: BinaryHeap<Reverse<(Moment, LogId)>>,
    /// Requests that replicas have held back, and that may go on.
    resumed: Vec<(LogId, Deferred)>,
    answers: Answers,
    index_events: Vec<IndexEvent>,
    done: Vec<Done>,
    is_closing: bool,
    recorder: Recorder,
    pub stages: Stages,
    pub tally: Tally,
}

impl Engine {
    pub fn new(
        layout: Layout,
        limits: Limits,
        epoch: Epoch,
        journal: Journal,
        small_commits: SmallCommits,
        now: Moment,
    ) -> Self {
        Self {
            limits,
            epoch,
            replicas: Replicas::default(),
            cache: Cache::new(limits.pool_bytes, limits.far_weight),
            disk: Disk::new(layout, &limits, small_commits.clone()),
            journal,
            rounds: Rounds::new(Pacer::new(limits.round_bytes / 2), small_commits, now),
            checkpointer: Checkpointer::new(limits, now),
            memory: Memory::new(limits, now),
            queries: Queries::new(&limits),
            groups: None,
            departed: Departed::default(),
            is_congested: false,
            flush_timers: BinaryHeap::new(),
            resumed: Vec::new(),
            answers: Answers::new(),
            index_events: Vec::new(),
            done: Vec::new(),
            is_closing: false,
            recorder: Recorder::new(),
            stages: Stages::default(),
            tally: Tally::default(),
        }
    }

    pub fn open_log(&mut self, log: OpenLog) {
        let Some(log) = self.departed.hold(log) else { return };
        let has_obsolete_files = log.has_obsolete_files();
        let replica = Replica::new(log, self.epoch, self.memory.budgets());
        replica.log().locate_tail(&mut self.cache);
        replica.announce(&mut self.index_events);
        self.memory.add(&replica);
        self.replicas.notify(replica.id(), LogEvent::Opened { has_obsolete_files });
        let log = replica.id();
        self.replicas.insert(replica);
        if self.groups.is_some() && !self.is_closing {
            self.replicas
                .change_queued(log)
                .into_iter()
                .for_each(|(_, mut places)| places.push(Queue::Waking));
        }
    }

    /// Gives a log new settings, and any partitions that `spec` has after its own.
    pub fn alter_log(&mut self, spec: LogSpec, now: Now) {
        if let Some(held) = self.departed.held_spec(spec.id) {
            return *held = spec;
        }
        let (log, member) = (spec.id, spec.replica.clone());
        let Some(replica) = self.replicas.change(log) else { return };
        replica.alter(spec);
        replica.announce(&mut self.index_events);
        self.replicas.notify(log, LogEvent::Altered);
        if let Some(member) = member {
            self.step_group(log, now, |it, local, context| it.alter(member, local, context));
        }
    }

    /// Drops a log. Returns true once the engine has closed its files; call it again until then.
    pub fn drop_log(&mut self, log: LogId) -> bool {
        self.departed.drop_held(log);
        if let Some(mut replica) = self.replicas.remove(log) {
            replica.replicate(|it, _| it.refuse_waiting(&mut self.answers));
            replica.fail(LogError::UnknownPartition, &mut self.cache, &mut self.answers);
            self.resumed.extend(std::iter::from_fn(|| Some((log, replica.resume()?))));
            self.cache.forget(log);
            self.queries.on_moved(log);
            self.replicas.notify(log, LogEvent::Dropped);
        }
        self.disk.release(log, |_| true)
    }

    /// Whether the pool has given up all the memory that it can.
    #[inline]
    pub fn has_smallest_pool(&self) -> bool {
        self.memory.has_smallest_pool()
    }

    /// What its lists of queries and answers take.
    #[inline]
    pub fn list_bytes(&self) -> usize {
        let answer_bytes = size_of::<(Ticket, Result<Answer, LogError>)>();
        self.queries.memory_bytes() + self.answers.capacity() * answer_bytes
    }

    /// Frees what a burst of requests has left in its lists.
    pub fn shrink(&mut self) {
        self.queries.shrink();
        self.answers.shrink_to_fit();
    }

    /// Lets it do another slice of its long work.
    pub fn begin_turn(&mut self) {
        self.checkpointer.begin_turn();
        self.queries.begin_turn();
        self.groups.iter_mut().for_each(|it| it.begin_turn());
    }

    /// Starts whatever can be started. Call it after requests and completions, and at the deadline.
    /// `other_bytes` is the memory that the rest of the shard holds.
    pub fn poll(&mut self, io: &mut dyn Io, now: Now, other_bytes: usize) {
        self.fire_flush_timers(now.moment);
        loop {
            self.memory.poll(&mut self.replicas, &mut self.cache, now);
            self.poll_groups(now);
            self.admit_waiting(now);
            if self.is_closing && self.replicas.len(Queue::Waiting) == 0 {
                self.checkpointer.close();
            }
            self.start_commits(now);
            self.start_background_work(now.moment);
            self.gather_round(io, now.moment);
            let Self { replicas, journal, disk, cache, .. } = self;
            self.checkpointer.poll(&mut Resources { replicas, journal, disk, cache }, now);
            self.resume_deferred(now);
            if self.replicas.len(Queue::Ready) == 0
                && !self.journal_has_work(now.moment)
                && !self.groups.as_mut().is_some_and(|it| it.take_change())
                && !self.memory.can_free(&self.replicas, &self.cache)
            {
                break;
            }
        }
        self.queries.poll(
            &mut self.replicas,
            &mut self.cache,
            &mut self.disk,
            now.moment,
            &mut self.answers,
            &mut self.tally,
        );
        self.disk.poll(io, now.moment);
        self.cache.choose_page_size(now.moment);
        self.record_episodes(now.moment);
        self.queries.count_reads(&mut self.stages);
        self.memory.balance(other_bytes + self.list_bytes(), &mut self.cache);
    }

    pub fn deadline(&self) -> Option<Moment> {
        let has_work = self.replicas.len(Queue::Ready) > 0 || self.memory.is_shrinking();
        earliest([
            has_work.then(Moment::default),
            self.flush_timers.peek().map(|&Reverse((due, _))| due),
            self.paced_until(),
            self.groups_deadline(),
            self.checkpointer.has_more().then(Moment::default),
            self.checkpointer.deadline(&self.replicas),
            self.queries.deadline(),
            self.disk.deadline(),
        ])
    }

    /// Whether it only gathers appends until its next commit is due.
    pub fn is_gathering(&self) -> bool {
        // A member has followers to serve meanwhile, whose answers are on a commit's path.
        self.groups.is_none() && self.paced_until().is_some() && !self.disk.is_busy()
    }

    pub fn awaits_disk(&self) -> bool {
        !self.journal.is_idle() || self.disk.is_busy()
    }

    #[inline]
    pub fn note_turn(&mut self, took: Duration) {
        self.rounds.pacer.note_turn(took);
    }

    pub fn commit_interval(&self) -> Duration {
        self.rounds.pacer.interval()
    }

    pub fn answers(&mut self) -> impl Iterator<Item = (Ticket, Result<Answer, LogError>)> {
        self.answers.drain(..)
    }

    /// For the key index. After a poll, it has all that [`Self::summary`] shows.
    pub fn index_events(&mut self) -> impl Iterator<Item = IndexEvent> {
        self.index_events.drain(..)
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn layout(&self) -> &Layout {
        self.disk.layout()
    }

    pub fn summary(&self, log: LogId) -> Option<LogSummary> {
        self.replicas.get(log).map(Replica::summary)
    }

    /// Closes a file whose blocks nobody will ask for again. Returns false while it is being read.
    pub fn release(&mut self, FileId { log, file }: FileId) -> bool {
        self.disk.release(log, |it| it == file)
    }

    /// Refuses new appends, and starts to move everything into synced segments.
    pub fn close(&mut self, now: Now) {
        self.silence_groups(now);
        self.is_closing = true;
    }

    pub fn is_closed(&self) -> bool {
        self.checkpointer.is_closed() && self.disk.is_idle()
    }

    /// Whether everything that was accepted is safe, once closed.
    pub fn is_healthy(&self) -> bool {
        !self.checkpointer.journal_is_pinned() && !self.journal.has_failed()
    }
}
