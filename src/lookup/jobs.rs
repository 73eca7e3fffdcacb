//! Starts the jobs that indexes are queued for, and takes in what comes of them.

use std::sync::Arc;
use std::time::Duration;

use super::backfill::{Backfill, Backfilled};
use super::compact::Compaction;
use super::directories;
use super::index::FailedJob;
use super::indexes::{Indexes, WorkQueue};
use super::routines::{Done, Routines};
use super::work::{ALL_WORK, Outcome, Work};
use crate::base::ids::{KeyFileState, LogAddress, LogFile, LogId, ShardId};
use crate::base::limits::Limits;
use crate::base::time::{Backoff, Moment};
use crate::base::units::MIB;
use crate::engine::Engine;
use crate::format::keys::Coverage;
use crate::job::{Files, JobHandle, JobSender, Lane};
use crate::storage::Failure;

/// How soon a job is tried again when a query holds its file, or when memory is short.
const SOON: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(10);

struct Job {
    log: LogId,
    /// Dropping the lease cancels the job.
    lease: Option<Arc<()>>,
    memory_bytes: usize,
    /// The file that it writes, and those that this replaces.
    output: Option<LogFile>,
    inputs: Vec<LogFile>,
    /// Set if the maintenance worker runs the job.
    job_handle: Option<JobHandle<Outcome>>,
}

pub struct Jobs {
    shard: ShardId,
    job_sender: JobSender,
    /// For each kind of work.
    running: [Option<Job>; ALL_WORK.len()],
    /// For transfers, which all fail together.
    backoff: Backoff,
}

impl Jobs {
    pub fn new(shard: ShardId, job_sender: JobSender) -> Self {
        Self { job_sender, shard, running: Default::default(), backoff: Backoff::default() }
    }

    pub fn next_report(&self) -> Option<Done> {
        [Work::Sort, Work::Merge, Work::Transfer].into_iter().find_map(|work| {
            let job_handle = self.running[work as usize].as_ref()?.job_handle.as_ref()?;
            Some(Done::Job(work, job_handle.outcome()?))
        })
    }

    pub fn cancel(&mut self, queue: &mut WorkQueue, picks: impl Fn(Work, LogId) -> bool) {
        queue.remove(&picks);
        for work in ALL_WORK {
            if let Some(job) =
                self.running[work as usize].as_mut().filter(|job| picks(work, job.log))
                && job.lease.take().is_some()
            {
                self.job_sender.wake_worker();
            }
        }
    }

    pub fn deadline(&self, queue: &WorkQueue) -> Option<Moment> {
        (self.running[Work::Transfer as usize].is_none() && queue.has(Work::Transfer))
            .then_some(self.backoff.until)
    }

    pub fn works_on(&self, log: LogId) -> bool {
        self.running.iter().flatten().any(|job| job.log == log)
    }

    pub fn is_idle(&self, queue: &WorkQueue) -> bool {
        self.running.iter().all(Option::is_none)
            && !ALL_WORK.into_iter().any(|work| queue.has(work))
    }

    pub fn memory_bytes(&self) -> usize {
        self.running.iter().flatten().map(|job| job.memory_bytes).sum()
    }

    /// Returns whether it has started any.
    pub fn start_waiting(
        &mut self,
        indexes: &mut Indexes,
        routines: &mut Routines,
        engine: &mut Engine,
        now: Moment,
    ) -> bool {
        let mut has_started = false;
        for work in ALL_WORK {
            while self.running[work as usize].is_none()
                && (work != Work::Transfer || self.backoff.until <= now)
                && let Some(log) = indexes.queue.pop(work)
            {
                self.running[work as usize] = self.start(indexes, routines, work, log, engine, now);
                has_started = true;
            }
        }
        has_started
    }

    /// `None` if there turns out to be nothing to do for now.
    fn start(
        &self,
        indexes: &mut Indexes,
        routines: &mut Routines,
        work: Work,
        log: LogId,
        engine: &mut Engine,
        now: Moment,
    ) -> Option<Job> {
        let (index, limits) = (indexes.by_log.get_mut(&log)?, indexes.limits);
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
            move |reactor| Files::new(reactor, layout, log, weak, &limits).without_pauses()
        };
        match work {
            Work::Write => {
                let unsealed = index
                    .unsealed_files
                    .front_mut()
                    .filter(|unsealed| unsealed.wants_write(&limits))?;
                let write = unsealed.begin_write(log, &limits);
                (job.output, job.memory_bytes) = (Some(unsealed.file()), write.bytes());
                engine.stages.index_bytes += write.bytes() as u64;
                routines.start_job(work, open, async |files| {
                    write.run(files).await.map(|is_sealed| Outcome::Written { is_sealed })
                });
            }
            Work::Load if index.is_loaded => return None,
            Work::Load => {
                let own = indexes.serials.peek();
                routines.start_job(work, open, async move |files| {
                    directories::load(files, own).await.map(Outcome::Loaded)
                });
            }
            Work::Backfill => {
                let summary = engine.summary(log)?;
                let gaps =
                    Some(index.gaps_to_backfill(&summary)).filter(|gaps| !gaps.is_empty())?;
                // A backfill lets the writes catch up, and leaves the last of the memory to the producers.
                if index.unsealed_files.front().is_some_and(|it| it.wants_write(&limits))
                    || indexes.memory.free_bytes() < limits.key_bytes / 8
                {
                    indexes.timers.insert((now + SOON / 10, log));
                    return None;
                }
                let (address, term_limit) =
                    (LogAddress { shard: self.shard, log }, limits.keys_per_file / 2);
                let backfill = Backfill {
                    address,
                    summary,
                    gaps,
                    step_terms: limits.keys_per_file / 16,
                    term_limit,
                };
                job.memory_bytes = 2 * MIB + limits.window_bytes;
                routines.start(async move |client| {
                    Done::Job(work, Ok(Outcome::Backfilled(backfill.step(client).await)))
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
                let serial = indexes.serials.take();
                let compaction = Compaction::new(inputs, serial, &summary);
                (job.output, job.memory_bytes) = (
                    Some(LogFile::Keys(KeyFileState::Compacted, serial)),
                    compaction.memory_bytes(),
                );
                job.job_handle = Some(self.job_sender.submit(lane, log, weak, async |files, _| {
                    compaction.run(files).await.map(|(file, bytes)| Outcome::Compacted(file, bytes))
                }));
            }
            Work::Transfer => {
                let transfer = index.next_transfer(&engine.summary(log)?)?;
                (job.output, job.memory_bytes) =
                    (transfer.output(), transfer.memory_bytes(&limits));
                let run = async |files: &Files, limits: &Limits| transfer.run(files, limits).await;
                job.job_handle = Some(self.job_sender.submit(Lane::Upload, log, weak, run));
            }
            Work::Remove => {
                let writing =
                    self.running[Work::Write as usize].as_ref().and_then(|job| job.output);
                let unused = index.retired.extract_if(.., |(file, pin)| {
                    pin.strong_count() == 0
                        && Some(*file) != writing
                        && engine.release(log.file(*file))
                });
                let unused: Vec<_> = unused.map(|(file, _)| file).collect();
                indexes
                    .timers
                    .extend((!index.retired.is_empty()).then_some((now + 10 * SOON, log)));
                unused.first()?;
                routines.start_job(work, open, async |files| {
                    for file in unused {
                        files.remove(file).await?;
                    }
                    Ok(Outcome::Removed)
                });
            }
        }
        Some(job)
    }

    pub fn on_done(
        &mut self,
        indexes: &mut Indexes,
        work: Work,
        outcome: Result<Outcome, Failure>,
        engine: &mut Engine,
        now: Moment,
    ) {
        let Job { log, lease, output, inputs, .. } =
            self.running[work as usize].take().expect("it was running");
        let Some(index) = indexes.by_log.get_mut(&log).filter(|_| lease.is_some()) else { return };
        // An unsealed file that a query has discarded meanwhile is gone.
        let has_unsealed =
            index.unsealed_files.front().is_some_and(|unsealed| Some(unsealed.file()) == output);
        if matches!(outcome, Ok(Outcome::Sent(_) | Outcome::Deleted(_))) {
            self.backoff.succeed();
        }
        if let Some(LogFile::Keys(KeyFileState::Uploaded, serial)) = output
            && matches!(outcome, Ok(_) | Err(Failure::Damaged { .. }))
        {
            index.in_bucket.on_taken(serial);
        }
        let mut failed_job = None;
        match outcome {
            Ok(Outcome::Written { is_sealed: false }) if has_unsealed => {
                index.unsealed_files[0].on_written()
            }
            Ok(Outcome::Written { .. }) => index.catalog.add(
                index.unsealed_files.pop_front_if(|_| has_unsealed).map(|it| it.into_file(log)),
            ),
            Ok(Outcome::Loaded(files)) => {
                index.catalog.add(files);
                index.is_loaded = true;
            }
            Ok(Outcome::Backfilled(Backfilled { batches, unreadable })) => {
                failed_job = unreadable;
                batches.into_iter().for_each(|batch| indexes.add(log, batch, now));
            }
            Ok(Outcome::Compacted(file, bytes)) => {
                engine.stages.index_bytes += bytes;
                let replaced = index.catalog.remove(|it| inputs.contains(&it.id().file));
                index.retire(replaced);
                index.catalog.add([file]);
            }
            Ok(Outcome::Listed(listing)) => index.on_listed(listing),
            Ok(Outcome::Sent(serial)) => index.in_bucket.on_sent(serial),
            // The next review drops the file that it has made redundant.
            Ok(Outcome::StubMade(file)) => index.catalog.add([file]),
            Ok(Outcome::Deleted(serials)) => index.in_bucket.on_deleted(&serials),
            Err(failure @ Failure::Bucket(_)) if work == Work::Transfer => {
                if self.backoff.fail(now) {
                    tracing::warn!("{failure}; the key index stays local for now");
                }
                // The transfer may have taken effect all the same.
                index.in_bucket.forget();
            }
            Ok(Outcome::Removed) => {}
            Err(failure) => {
                let unsealed = index.unsealed_files.pop_front_if(|_| has_unsealed);
                let pin =
                    unsealed.map(|unsealed| Arc::downgrade(&unsealed.pin)).unwrap_or_default();
                index.retired.extend(output.map(|file| (file, pin)));
                match (failure, engine.summary(log)) {
                    (Failure::Damaged { file, .. }, Some(summary)) => {
                        index.discard_damaged(file, &summary, engine.layout())
                    }
                    (failure, _) => failed_job = Some((Coverage::default(), failure.to_string())),
                }
            }
        }
        let index = indexes.by_log.get_mut(&log).expect("it is still there");
        if let Some((unreadable, cause)) = failed_job {
            if let Some(summary) = engine.summary(log).filter(|_| index.failed_jobs.is_empty()) {
                tracing::warn!(
                    "the key index of topic {} is behind for now: {cause}",
                    summary.topic
                );
            }
            index.failed_jobs.push(FailedJob { work, cause, unreadable, until: now + RETRY });
            indexes.timers.insert((now + RETRY, log));
        }
        indexes.queue.push(Work::Write, log, index);
        indexes.ready.insert(log);
    }
}
