//! Checkpoints: they free the journal, and bound what a restart has to read.
//!
//! A checkpoint notes the journal's position, then takes the unsettled logs a batch at a time:
//!
//! 1. *Flush*: snapshot each log, and wait until its segments and indexes have the snapshot's whole
//!    blocks. The partial block is committed to the journal again, or padded if the log is idle.
//! 2. *Sync* those files, one by one, unless there are many and one `syncfs` is known to have done it.
//! 3. *Save* each snapshot over the older of its log's two checkpoint files.
//! 4. *Sync* those.
//!
//! A checkpoint that only has to free the journal stops after the second step for the logs that are
//! busy, which halves the writes of many quiet ones. A restart then reads up to two journals' worth.
//!
//! Then the journal starts at the noted position. Appends go on throughout. If a log fails, the
//! journal may have the only copy of its bytes, so it is not freed until that log is deleted.

mod snapshot;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use self::snapshot::Snapshot;
use super::disk::{Disk, Done, Purpose};
use super::journal::Journal;
use super::logs::{Logs, Queue};
use crate::base::ids::{FileId, LogId};
use crate::base::limits::{BLOCK_BYTES, Limits, PAGE_BYTES};
use crate::base::time::{Moment, Now};
use crate::cache::Cache;
use crate::format::checkpoint::Checkpoint;
use crate::io::{DirectBuffer, DiskError, FileOp, SYNC_EACH_FILE};

/// Once appends have paused this long, a checkpoint records where the logs end.
const QUIET: Duration = Duration::from_secs(1);
/// The longest between checkpoints, and how long a log is idle before it gives back its memory.
const PERIOD: Duration = Duration::from_secs(30);

/// The parts of the engine that a checkpoint works on.
pub struct Parts<'a> {
    pub logs: &'a mut Logs,
    pub journal: &'a mut Journal,
    pub disk: &'a mut Disk,
    pub cache: &'a mut Cache,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The snapshots before this one are flushed.
    Flush(usize),
    SyncData,
    Save,
    SyncSaved,
    Release,
}

struct Run {
    journal_position: u64,
    remaining: VecDeque<LogId>,
    batch: Vec<Snapshot>,
    step: Step,
    /// The step's operations that are yet to be submitted, and how many others are in flight.
    ops: Vec<(FileId, FileOp)>,
    in_flight: usize,
    /// The other files that the `syncfs` in flight is to cover.
    covered: Vec<FileId>,
    carried_bytes: usize,
    saves_all: bool,
    is_final: bool,
}

pub struct Checkpointer {
    limits: Limits,
    run: Option<Run>,
    /// When the last run that saves all logs began, and what has been appended since.
    last_run: Moment,
    appended_bytes: usize,
    last_append: Moment,
    /// Failed logs, whose records the journal has to keep.
    pins: BTreeSet<LogId>,
    /// Set by [`Self::close`]; true once the final run has begun.
    closing: Option<bool>,
}

impl Checkpointer {
    pub fn new(limits: Limits, now: Moment) -> Self {
        Self {
            limits,
            run: None,
            last_run: now,
            appended_bytes: 0,
            last_append: now,
            pins: BTreeSet::new(),
            closing: None,
        }
    }

    pub fn note_append(&mut self, bytes: usize, now: Moment) {
        self.appended_bytes += bytes;
        self.last_append = now;
    }

    pub fn journal_is_pinned(&self) -> bool {
        !self.pins.is_empty()
    }

    /// Asks for a last checkpoint, which leaves nothing in the journal. No appends may follow.
    pub fn close(&mut self) {
        self.closing.get_or_insert(false);
    }

    pub fn is_closed(&self) -> bool {
        self.closing == Some(true) && self.run.is_none()
    }

    pub fn deadline(&self, logs: &Logs) -> Option<Moment> {
        let periodic = self.last_run + PERIOD;
        (self.run.is_none() && self.closing.is_none() && logs.queues.len(Queue::Unsettled) > 0)
            .then(|| {
                if self.appended_bytes > 0 {
                    periodic.min(self.last_append + QUIET)
                } else {
                    periodic
                }
            })
    }

    fn is_due(&self, parts: &Parts, now: Moment) -> bool {
        let can_free = self.pins.is_empty() && !parts.journal.has_failed();
        match self.closing {
            Some(has_begun) => !has_begun,
            None => {
                (can_free && parts.journal.used_bytes() >= self.limits.journal_bytes / 2)
                    || self.appended_bytes >= 2 * self.limits.journal_bytes
                    || self.deadline(parts.logs).is_some_and(|deadline| deadline <= now)
            }
        }
    }

    pub fn poll(&mut self, parts: &mut Parts, now: Now) {
        // A log is dropped only once its deletion is durable. One that remains is pin enough.
        while self.pins.last().is_some_and(|&log| parts.logs.get(log).is_none()) {
            self.pins.pop_last();
        }
        loop {
            let mut run = match self.run.take() {
                Some(run) => run,
                None if self.is_due(parts, now.moment) => self.begin(parts, now.moment),
                None => return,
            };
            while run.step_is_done(parts) {
                if !self.take_next_step(&mut run, parts, now) {
                    break;
                }
            }
            if run.step != Step::Release || parts.journal.is_releasing() {
                self.run = Some(run);
                return;
            }
        }
    }

    fn begin(&mut self, parts: &mut Parts, now: Moment) -> Run {
        let is_final = self.closing.is_some();
        let saves_all = is_final
            || self.appended_bytes >= self.limits.journal_bytes / 4 * 5
            || self.deadline(parts.logs).is_some_and(|deadline| deadline <= now);
        if saves_all {
            (self.last_run, self.appended_bytes) = (now, 0);
        }
        self.closing = self.closing.map(|_| true);
        if is_final {
            // An async log has to record that it stopped cleanly, or it will skip offsets.
            parts.logs.for_each(|log, queues| {
                if (log.is_async() || log.index_is_damaged) && !log.has_failed {
                    queues.push(Queue::Unsettled, log);
                }
            });
        }
        Run {
            journal_position: parts.journal.position(),
            remaining: parts.logs.take(Queue::Unsettled),
            batch: Vec::new(),
            step: Step::SyncSaved,
            ops: Vec::new(),
            in_flight: 0,
            covered: Vec::new(),
            carried_bytes: 0,
            saves_all,
            is_final,
        }
    }

    /// Returns false if there is none.
    fn take_next_step(&mut self, run: &mut Run, parts: &mut Parts, now: Now) -> bool {
        run.batch.retain(|snapshot| {
            let log = parts.logs.get(snapshot.log);
            self.pins.extend(log.filter(|log| log.has_failed).map(|log| log.id()));
            log.is_some_and(|log| !log.has_failed)
        });
        let saved = || run.batch.iter().filter_map(|s| Some((s.log, s.checkpoint.as_ref()?)));
        run.step = match run.step {
            Step::Flush(_) => {
                let mut files = Vec::new();
                for snapshot in run.batch.iter().filter(|snapshot| snapshot.has_news) {
                    let (log, _) = parts.logs.get_mut(snapshot.log).expect("it is in the batch");
                    snapshot.collect_unsynced(log, &mut files);
                }
                run.ops = syncs(files, &self.limits);
                Step::SyncData
            }
            Step::SyncData => {
                let write = |(log, checkpoint): (LogId, &Checkpoint)| {
                    let mut from = parts.disk.slice_list();
                    from.push(DirectBuffer::padded(&checkpoint.encode(log)).whole());
                    (log.file(checkpoint.file()), FileOp::Write { at: 0, from })
                };
                run.ops = saved().map(write).collect();
                Step::Save
            }
            Step::Save => {
                run.ops = syncs(
                    saved().map(|(log, checkpoint)| log.file(checkpoint.file())).collect(),
                    &self.limits,
                );
                Step::SyncSaved
            }
            Step::SyncSaved => {
                run.finish_batch(parts);
                self.start_batch(run, parts, now)
            }
            Step::Release => return false,
        };
        true
    }

    fn start_batch(&mut self, run: &mut Run, parts: &mut Parts, now: Now) -> Step {
        // Padding may take a page for each log, and a snapshot up to two blocks for each partition.
        let mut room_bytes = self.limits.pool_bytes / 16;
        while room_bytes > 0
            && let Some(id) = run.remaining.pop_front()
        {
            let Some((log, queues)) = parts.logs.get_mut(id) else { continue };
            Queue::Unsettled.leave(log);
            if log.has_failed {
                self.pins.insert(id);
                continue;
            }
            let rests = run.is_final || now.moment - log.last_append >= PERIOD;
            let partial_bytes = log.tail.end().within(BLOCK_BYTES);
            if rests || run.carried_bytes + partial_bytes > self.limits.journal_bytes / 8 {
                log.pad(parts.cache);
                queues.push(Queue::Resident, log);
            } else {
                run.carried_bytes += partial_bytes;
            }
            if !rests {
                queues.push(Queue::Unsettled, log);
            }
            queues.push(Queue::Ready, log);
            let snapshot = Snapshot::take(log, rests, run, now);
            run.batch.push(snapshot);
            room_bytes =
                room_bytes.saturating_sub(PAGE_BYTES.max(log.partitions.len() * 2 * BLOCK_BYTES));
        }
        if !run.batch.is_empty() {
            return Step::Flush(0);
        }
        if self.pins.is_empty() && !parts.journal.has_failed() {
            parts.journal.release(if run.is_final {
                parts.journal.position()
            } else {
                run.journal_position
            });
        }
        Step::Release
    }

    /// Returns the error with which the file's log has failed, if it has.
    pub fn on_done(&mut self, Done { file, op, result, .. }: Done) -> Result<(), DiskError> {
        let run = self.run.as_mut().expect("a checkpoint is running");
        run.in_flight -= 1;
        let covered = std::mem::take(&mut run.covered);
        let (FileOp::SyncFileSystem, Err(error)) = (op, &result) else { return result };
        run.ops.extend(covered.into_iter().map(|file| (file, FileOp::Sync)));
        if error.cause.kind() != SYNC_EACH_FILE {
            return result;
        }
        run.ops.push((file, FileOp::Sync));
        Ok(())
    }
}

impl Run {
    /// Moves the current step on, and returns whether it is over.
    fn step_is_done(&mut self, parts: &mut Parts) -> bool {
        if let Step::Flush(flushed) = &mut self.step {
            let is_flushed =
                |s: &&Snapshot| parts.logs.get(s.log).is_none_or(|log| s.is_flushed(log));
            *flushed += self.batch[*flushed..].iter().take_while(is_flushed).count();
            if !parts.journal.has_room() {
                // The journal waits for this checkpoint, so the checkpoint cannot wait for it.
                for snapshot in &self.batch[*flushed..] {
                    if let Some((log, queues)) = parts.logs.get_mut(snapshot.log)
                        && log.commit.started < snapshot.end
                        && !std::mem::replace(&mut log.bypasses_journal, true)
                    {
                        queues.push(Queue::Ready, log);
                    }
                }
            }
            return *flushed == self.batch.len();
        }
        while parts.disk.has_background_room()
            && let Some((file, op)) = self.ops.pop()
        {
            if parts.logs.get(file.log).is_none() {
                continue;
            }
            if let FileOp::SyncFileSystem = op {
                self.covered.extend(self.ops.drain(..).map(|(file, _)| file));
            }
            parts.disk.submit(file, Purpose::Checkpoint, op);
            self.in_flight += 1;
        }
        self.ops.is_empty() && self.in_flight == 0
    }

    fn finish_batch(&mut self, parts: &mut Parts) {
        for snapshot in self.batch.drain(..) {
            let (log, queues) = parts.logs.get_mut(snapshot.log).expect("it is in the batch");
            if let Some(checkpoint) = snapshot.checkpoint {
                log.saved = (&checkpoint).into();
                queues.push(Queue::Saved, log);
            }
            if snapshot.rests && log.tail.end() == snapshot.end {
                log.release(parts.cache, parts.disk);
                log.shrink();
                parts.disk.release(snapshot.log, |_| true);
            }
        }
    }
}

/// Of several syncs of the file system, only the first whose log still exists is made.
fn syncs(files: Vec<FileId>, limits: &Limits) -> Vec<(FileId, FileOp)> {
    let are_many = files.len() > limits.single_syncs;
    let sync = || if are_many { FileOp::SyncFileSystem } else { FileOp::Sync };
    files.into_iter().map(|file| (file, sync())).collect()
}
