//! Starts the jobs that indexes are queued for, and takes in what comes of them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::catalog::IndexFile;
use super::compact::Compaction;
use super::index::{Index, Trouble, WORKS, Work};
use super::mend::{Mend, Mended};
use super::routines::Done;
use super::transfer::Transfer;
use super::{Lookup, shelves, take_serial};
use crate::base::ids::{Home, LogFile, LogId, Serial, Shelf};
use crate::base::limits::Limits;
use crate::base::time::{Backoff, Moment};
use crate::base::units::MIB;
use crate::engine::Engine;
use crate::format::keys::Coverage;
use crate::job::{Files, JobHandle, JobSender, Lane};
use crate::storage::Failure;

/// How soon it looks again at a file that a query holds, or at memory that is short.
const SOON: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(10);

pub enum Outcome {
    Written {
        is_sealed: bool,
    },
    Loaded(Vec<IndexFile>),
    Mended(Mended),
    /// With the bytes that it took.
    Compacted(IndexFile, u64),
    Listed(BTreeSet<Serial>),
    Sent(Serial),
    Sketched(IndexFile),
    Deleted(Vec<Serial>),
    Removed,
}

struct Job {
    log: LogId,
    /// Dropping it calls the job off.
    lease: Option<Arc<()>>,
    memory_bytes: usize,
    /// The file that it writes, and those that this replaces.
    output: Option<LogFile>,
    inputs: Vec<LogFile>,
    /// If the maintenance worker has it.
    job_handle: Option<JobHandle<Outcome>>,
}

pub struct Jobs {
    job_sender: JobSender,
    /// For each kind of work.
    waiting: [VecDeque<LogId>; WORKS.len()],
    running: [Option<Job>; WORKS.len()],
    /// For transfers, which all fail together.
    backoff: Backoff,
}

impl Jobs {
    pub fn new(job_sender: JobSender) -> Self {
        Self {
            job_sender,
            waiting: Default::default(),
            running: Default::default(),
            backoff: Backoff::default(),
        }
    }

    pub fn queue(&mut self, work: Work, log: LogId, index: &mut Index) {
        let (queue, bit) = (&mut self.waiting[work as usize], 1 << work as u8);
        // A query must not wait behind the loads of a start. A log may so be in the queue twice.
        if !index.waiters.is_empty()
            && matches!(work, Work::Load | Work::Mend)
            && queue.front() != Some(&log)
        {
            queue.push_front(log);
        } else if index.queued & bit == 0 {
            queue.push_back(log);
        }
        index.queued |= bit;
    }

    pub fn next_report(&self) -> Option<Done> {
        [Work::Sort, Work::Merge, Work::Transfer].into_iter().find_map(|work| {
            let job_handle = self.running[work as usize].as_ref()?.job_handle.as_ref()?;
            Some(Done::Job(work, job_handle.outcome()?))
        })
    }

    pub fn call_off(&mut self, picks: impl Fn(Work, LogId) -> bool) {
        for work in WORKS {
            self.waiting[work as usize].retain(|&log| !picks(work, log));
            if let Some(job) =
                self.running[work as usize].as_mut().filter(|job| picks(work, job.log))
                && job.lease.take().is_some()
            {
                self.job_sender.nudge();
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let work = Work::Transfer as usize;
        (self.running[work].is_none() && !self.waiting[work].is_empty())
            .then_some(self.backoff.until)
    }

    pub fn works_on(&self, log: LogId) -> bool {
        self.running.iter().flatten().any(|job| job.log == log)
    }

    pub fn is_idle(&self) -> bool {
        self.running.iter().all(Option::is_none) && self.waiting.iter().all(VecDeque::is_empty)
    }

    pub fn memory_bytes(&self) -> usize {
        self.running.iter().flatten().map(|job| job.memory_bytes).sum()
    }
}

impl Lookup {
    /// Returns whether it has started any.
    pub(super) fn start_jobs(&mut self, engine: &mut Engine, now: Moment) -> bool {
        let mut has_started = false;
        for work in WORKS {
            while self.jobs.running[work as usize].is_none()
                && (work != Work::Transfer || self.jobs.backoff.until <= now)
                && let Some(log) = self.jobs.waiting[work as usize].pop_front()
            {
                self.jobs.running[work as usize] = self.start_job(work, log, engine, now);
                has_started = true;
            }
        }
        has_started
    }

    /// `None` if there turns out to be nothing to do for now.
    fn start_job(
        &mut self,
        work: Work,
        log: LogId,
        engine: &mut Engine,
        now: Moment,
    ) -> Option<Job> {
        let (index, limits) = (self.indexes.get_mut(&log)?, self.limits);
        index.queued &= !(1 << work as u8);
        let lease = Arc::new(());
        let (weak, layout) = (Arc::downgrade(&lease), engine.layout().clone());
        let mut job = Job {
            log,
            lease: Some(lease),
            memory_bytes: 0,
            output: None,
            inputs: Vec::new(),
            job_handle: None,
        };
        let open = {
            let weak = weak.clone();
            move |reactor| Files::new(reactor, layout, log, weak, &limits).without_rests()
        };
        match work {
            Work::Write => {
                let draft = index.drafts.front_mut().filter(|draft| draft.wants_write(&limits))?;
                let write = draft.begin_write(log, &limits);
                (job.output, job.memory_bytes) = (Some(draft.file()), write.bytes());
                engine.stages.index_bytes += write.bytes() as u64;
                self.routines.start_job(work, open, async |files| {
                    write.run(files).await.map(|is_sealed| Outcome::Written { is_sealed })
                });
            }
            Work::Load if index.is_loaded => return None,
            Work::Load => {
                let epoch = self.next_serial.epoch;
                self.routines.start_job(work, open, async move |files| {
                    shelves::load(files, epoch).await.map(Outcome::Loaded)
                });
            }
            Work::Mend => {
                let summary = engine.summary(log)?;
                let gaps = Some(index.mendable(&summary)).filter(|gaps| !gaps.is_empty())?;
                // It lets the writes catch up, and leaves the last of the memory to the producers.
                if index.drafts.front().is_some_and(|it| it.wants_write(&limits))
                    || self.drafts.free_bytes() < limits.key_bytes / 8
                {
                    self.timers.insert((now + SOON / 10, log));
                    return None;
                }
                let (home, term_limit) =
                    (Home { shard: self.shard, log }, limits.keys_per_file / 2);
                let mend =
                    Mend { home, summary, gaps, step_terms: limits.keys_per_file / 16, term_limit };
                job.memory_bytes = 2 * MIB + limits.window_bytes;
                self.routines.start(async move |line| {
                    Done::Job(work, Ok(Outcome::Mended(mend.step(line).await)))
                });
            }
            Work::Sort | Work::Merge => {
                let summary = engine.summary(log)?;
                let (lane, inputs) = match work {
                    Work::Sort => {
                        (Lane::SortKeys, index.catalog.to_sort(&summary, limits.keys_per_file))
                    }
                    _ => (Lane::MergeKeys, index.catalog.to_merge(&summary)),
                };
                job.inputs = Some(Vec::from_iter(inputs.iter().map(|it| it.id().file)))
                    .filter(|it| !it.is_empty())?;
                let serial = take_serial(&mut self.next_serial);
                let compaction = Compaction::new(inputs, serial, &summary);
                (job.output, job.memory_bytes) =
                    (Some(LogFile::Keys(Shelf::Compacted, serial)), compaction.memory_bytes());
                job.job_handle =
                    Some(self.jobs.job_sender.order(lane, log, weak, async |files, _| {
                        compaction
                            .run(files)
                            .await
                            .map(|(file, bytes)| Outcome::Compacted(file, bytes))
                    }));
            }
            Work::Transfer => {
                let transfer = Transfer::next(index, &engine.summary(log)?)?;
                (job.output, job.memory_bytes) =
                    (transfer.output(), transfer.memory_bytes(&limits));
                let run = async |files: &Files, limits: &Limits| transfer.run(files, limits).await;
                job.job_handle = Some(self.jobs.job_sender.order(Lane::Upload, log, weak, run));
            }
            Work::Remove => {
                let writing =
                    self.jobs.running[Work::Write as usize].as_ref().and_then(|job| job.output);
                let unused = index.retired.extract_if(.., |(file, pin)| {
                    pin.strong_count() == 0
                        && Some(*file) != writing
                        && engine.release(log.file(*file))
                });
                let unused: Vec<_> = unused.map(|(file, _)| file).collect();
                self.timers.extend((!index.retired.is_empty()).then_some((now + 10 * SOON, log)));
                unused.first()?;
                self.routines.start_job(work, open, async |files| {
                    for file in unused {
                        files.remove(file).await?;
                    }
                    Ok(Outcome::Removed)
                });
            }
        }
        Some(job)
    }

    pub(super) fn on_job_done(
        &mut self,
        work: Work,
        outcome: Result<Outcome, Failure>,
        engine: &mut Engine,
        now: Moment,
    ) {
        let Job { log, lease, output, inputs, .. } =
            self.jobs.running[work as usize].take().expect("it was running");
        let Some(index) = self.indexes.get_mut(&log).filter(|_| lease.is_some()) else { return };
        // A draft that a query has condemned meanwhile is gone.
        let has_draft = index.drafts.front().is_some_and(|draft| Some(draft.file()) == output);
        if matches!(outcome, Ok(Outcome::Sent(_) | Outcome::Deleted(_))) {
            self.jobs.backoff.succeed();
        }
        let mut trouble = None;
        match outcome {
            Ok(Outcome::Written { is_sealed: false }) if has_draft => index.drafts[0].on_written(),
            Ok(Outcome::Written { .. }) => index
                .catalog
                .add(index.drafts.pop_front_if(|_| has_draft).map(|it| it.into_file(log))),
            Ok(Outcome::Loaded(files)) => {
                index.catalog.add(files);
                index.is_loaded = true;
            }
            Ok(Outcome::Mended(Mended { batches, unreadable })) => {
                trouble = unreadable;
                batches.into_iter().for_each(|batch| self.add(log, batch, now));
            }
            Ok(Outcome::Compacted(file, bytes)) => {
                engine.stages.index_bytes += bytes;
                let replaced = index.catalog.remove(|it| inputs.contains(&it.id().file));
                index.retire(replaced);
                index.catalog.add([file]);
            }
            Ok(Outcome::Listed(sent)) => index.sent = Some(sent),
            Ok(Outcome::Sent(serial)) => {
                index.sent.iter_mut().for_each(|sent| _ = sent.insert(serial))
            }
            // The next review drops the file that it has made redundant.
            Ok(Outcome::Sketched(file)) => index.catalog.add([file]),
            Ok(Outcome::Deleted(serials)) => index
                .sent
                .iter_mut()
                .for_each(|sent| sent.retain(|it| serials.binary_search(it).is_err())),
            Err(failure @ Failure::Bucket(_)) if work == Work::Transfer => {
                if self.jobs.backoff.fail(now) {
                    tracing::warn!("{failure}; the key index stays local for now");
                }
                // It may have taken effect all the same.
                index.sent = None;
            }
            Ok(Outcome::Removed) => {}
            Err(failure) => {
                let draft = index.drafts.pop_front_if(|_| has_draft);
                let pin = draft.map(|draft| Arc::downgrade(&draft.pin)).unwrap_or_default();
                index.retired.extend(output.map(|file| (file, pin)));
                match (failure, engine.summary(log)) {
                    (Failure::Damaged { file, .. }, Some(summary)) => {
                        index.condemn(file, &summary, engine.layout())
                    }
                    (failure, _) => trouble = Some((Coverage::default(), failure.to_string())),
                }
            }
        }
        let index = self.indexes.get_mut(&log).expect("it is still there");
        if let Some((unreadable, cause)) = trouble {
            if let Some(summary) = engine.summary(log).filter(|_| index.troubles.is_empty()) {
                tracing::warn!(
                    "the key index of topic {} is behind for now: {cause}",
                    summary.topic
                );
            }
            index.troubles.push(Trouble { work, cause, unreadable, until: now + RETRY });
            self.timers.insert((now + RETRY, log));
        }
        self.jobs.queue(Work::Write, log, index);
        self.ready.insert(log);
    }
}
