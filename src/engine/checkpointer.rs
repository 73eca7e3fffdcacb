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
//! Then the journal starts at the noted position. Appends go on throughout: each step takes a few logs in
//! a turn, and adds little to any one round of the journal. If a log fails, the
//! journal may have the only copy of its bytes, so it is not freed until that log is deleted.
//!
//! A checkpoint starts when the journal is half full, when twice its size has been appended, a
//! second after appends pause, and otherwise every 30 s. One that finds the journal full commits
//! directly. Carrying the partial block in the journal spares a quiet topic the padding. After 30
//! idle seconds a log is padded, and gives back its pages and files.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::event::LogEvent;
use super::replicas::{Queue, Replicas};
use crate::base::ids::{FileId, LogId};
use crate::base::limits::{BLOCK_BYTES, Limits, PAGE_BYTES};
use crate::base::time::{Moment, Now};
use crate::base::units::KIB;
use crate::base::work::{Allowance, Work};
use crate::cache::Cache;
use crate::io::{DirectBuffer, DiskError, FileOp, SYNC_EACH_FILE};
use crate::replica::{Depth, PendingCheckpoint};
use crate::storage::{Disk, Done, Journal, Purpose};

/// Once appends have paused this long, a checkpoint records where the logs end.
const QUIET: Duration = Duration::from_secs(1);
/// The longest between checkpoints, and how long a log is idle before it gives back its memory.
const PERIOD: Duration = Duration::from_secs(30);

/// Of partial blocks, about this much goes into one round of the journal, unless that is filling up.
const ROUND_CARRY_BYTES: usize = 64 * KIB;
/// A log counts for at least this much, so that a round waits for only so many.
const MIN_CARRY_BYTES: usize = 512;
/// A shard counts as taking appends for this long after one.
const BUSY: Duration = Duration::from_millis(100);
const SMALL_BATCH_LOGS: usize = 8;
/// Enough to keep the background writes going.
const ENCODED_AHEAD: usize = 8;
/// One step for one log, and for each of its partitions.
const LOG_WORK: Work = Work::micros(3);
const PARTITION_WORK: Work = Work::micros(1);

/// What a checkpoint works on.
pub struct Resources<'a> {
    pub replicas: &'a mut Replicas,
    pub journal: &'a mut Journal,
    pub disk: &'a mut Disk,
    pub cache: &'a mut Cache,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// The batch takes more logs until they have used up this much memory.
    Snapshot {
        room_bytes: usize,
    },
    /// The snapshots before this one are flushed.
    Flush(usize),
    SyncData,
    /// The snapshots before this one are encoded.
    Save(usize),
    SyncSaved,
    Finish,
    Release,
}

struct Run {
    journal_position: u64,
    remaining: VecDeque<LogId>,
    batch: Vec<PendingCheckpoint>,
    step: Step,
    /// The step's operations that are yet to be submitted, and how many others are in flight.
    ops: Vec<(FileId, FileOp)>,
    in_flight: usize,
    /// The other files that the `syncfs` in flight is to cover.
    covered: Vec<FileId>,
    /// How much of partial blocks may yet go to the journal again.
    carry_bytes: usize,
    /// How much of that is for the next round.
    round_carry_bytes: usize,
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
    /// How many runs have begun, and how many have to have.
    runs: u64,
    wanted_runs: u64,
    allowance: Allowance,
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
            runs: 0,
            wanted_runs: 0,
            allowance: Allowance::new(Work::SLICE),
        }
    }

    pub fn begin_turn(&mut self) {
        self.allowance.renew();
    }

    /// Whether it may have stopped only to let the turn end.
    pub fn has_more(&self) -> bool {
        self.allowance.is_spent()
    }

    /// Whether it will add more to the journal's next round within the next turns.
    pub fn is_filling_round(&self) -> bool {
        self.run.as_ref().is_some_and(|run| {
            matches!(run.step, Step::Snapshot { .. })
                && (1..ROUND_CARRY_BYTES).contains(&run.round_carry_bytes)
        })
    }

    pub fn note_append(&mut self, bytes: usize, now: Moment) {
        self.appended_bytes += bytes;
        self.last_append = now;
    }

    pub fn journal_is_pinned(&self) -> bool {
        !self.pins.is_empty()
    }

    /// Asks for a run that begins after now, and returns its number.
    pub fn request_run(&mut self) -> u64 {
        self.wanted_runs = self.runs + 1;
        self.wanted_runs
    }

    pub fn has_ended_run(&self, number: u64) -> bool {
        self.runs - u64::from(self.run.is_some()) >= number
    }

    /// Asks for a last checkpoint, which leaves nothing in the journal. No appends may follow.
    pub fn close(&mut self) {
        self.closing.get_or_insert(false);
    }

    #[cfg(test)]
    pub fn step(&self) -> Option<impl std::fmt::Debug> {
        self.run.as_ref().map(|it| (it.step, it.in_flight, it.is_final))
    }

    pub fn is_running(&self) -> bool {
        self.run.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.closing == Some(true) && self.run.is_none()
    }

    pub fn deadline(&self, replicas: &Replicas) -> Option<Moment> {
        let periodic = self.last_run + PERIOD;
        (self.run.is_none() && self.closing.is_none() && replicas.len(Queue::Unsettled) > 0).then(
            || {
                if self.appended_bytes > 0 {
                    periodic.min(self.last_append + QUIET)
                } else {
                    periodic
                }
            },
        )
    }

    fn is_due(&self, shard: &Resources, now: Moment) -> bool {
        let can_free = self.pins.is_empty() && !shard.journal.has_failed();
        match self.closing {
            Some(has_begun) => !has_begun,
            None => {
                (can_free && shard.journal.used_bytes() >= self.limits.journal_bytes / 2)
                    || self.appended_bytes >= 2 * self.limits.journal_bytes
                    || self.runs < self.wanted_runs
                    || self.deadline(shard.replicas).is_some_and(|deadline| deadline <= now)
            }
        }
    }

    pub fn poll(&mut self, shard: &mut Resources, now: Now) {
        // A log is dropped only once its deletion is durable. One that remains is pin enough.
        while self.pins.last().is_some_and(|&log| shard.replicas.get(log).is_none()) {
            self.pins.pop_last();
        }
        loop {
            let mut run = match self.run.take() {
                Some(run) => run,
                None if self.is_due(shard, now.moment) => self.begin(shard, now.moment),
                None => return,
            };
            while self.advance(&mut run, shard, now) {
                if !self.take_next_step(&mut run, shard, now.moment) {
                    break;
                }
            }
            if run.step != Step::Release || shard.journal.is_releasing() {
                self.run = Some(run);
                return;
            }
        }
    }

    fn begin(&mut self, shard: &mut Resources, now: Moment) -> Run {
        self.runs += 1;
        let is_final = self.closing.is_some();
        let saves_all = is_final
            || self.appended_bytes >= self.limits.journal_bytes / 4 * 5
            || self.deadline(shard.replicas).is_some_and(|deadline| deadline <= now);
        if saves_all {
            (self.last_run, self.appended_bytes) = (now, 0);
        }
        self.closing = self.closing.map(|_| true);
        if is_final {
            shard.replicas.change_all(|replica, places| {
                if replica.needs_final_checkpoint() {
                    places.push(Queue::Unsettled);
                }
            });
        }
        Run {
            journal_position: shard.journal.position(),
            remaining: shard.replicas.take(Queue::Unsettled),
            batch: Vec::new(),
            step: Step::Finish,
            ops: Vec::new(),
            in_flight: 0,
            covered: Vec::new(),
            carry_bytes: self.limits.journal_bytes / 8,
            round_carry_bytes: 0,
            saves_all,
            is_final,
        }
    }

    /// Moves the current step on, and returns whether it is over.
    fn advance(&mut self, run: &mut Run, shard: &mut Resources, now: Now) -> bool {
        match &mut run.step {
            &mut Step::Snapshot { room_bytes } => self.take_snapshots(run, room_bytes, shard, now),
            Step::Flush(flushed) => await_flush(&run.batch, flushed, shard),
            Step::Save(encoded) => {
                while run.ops.len() < ENCODED_AHEAD
                    && !self.allowance.is_spent()
                    && let Some(pending) = run.batch.get(*encoded)
                {
                    *encoded += 1;
                    let Some(checkpoint) = pending.to_save() else { continue };
                    self.allowance.spend(log_work(checkpoint.partitions.len()));
                    let (log, mut from) = (pending.log(), shard.disk.slice_list());
                    from.push(DirectBuffer::padded(&checkpoint.encode(log)).whole());
                    run.ops.push((log.file(checkpoint.file()), FileOp::Write { at: 0, from }));
                }
                let are_encoded = *encoded == run.batch.len();
                let are_done = run.submit(shard);
                if are_done && !are_encoded {
                    // The logs that it had encoded are gone, so no completion will call for the rest.
                    self.allowance.spend_all();
                }
                are_done && are_encoded
            }
            Step::SyncData | Step::SyncSaved | Step::Release => run.submit(shard),
            Step::Finish => self.finish_batch(run, shard),
        }
    }

    /// Returns false if there is none.
    fn take_next_step(&mut self, run: &mut Run, shard: &mut Resources, now: Moment) -> bool {
        run.batch.retain(|pending| {
            let has_failed = shard.replicas.get(pending.log()).map(|replica| replica.has_failed());
            self.pins.extend((has_failed == Some(true)).then(|| pending.log()));
            has_failed == Some(false)
        });
        let saved = || run.batch.iter().filter_map(|it| Some((it.log(), it.to_save()?)));
        run.step = match run.step {
            Step::Snapshot { .. } => Step::Flush(0),
            Step::Flush(_) => {
                let mut files = Vec::new();
                for pending in &run.batch {
                    let replica = shard
                        .replicas
                        .change(pending.log())
                        .expect("dropped logs have left the batch");
                    replica.collect_unsynced(pending, &mut files);
                }
                run.ops = syncs(files, &self.limits);
                Step::SyncData
            }
            Step::SyncData => Step::Save(0),
            Step::Save(_) => {
                run.ops = syncs(
                    saved().map(|(log, checkpoint)| log.file(checkpoint.file())).collect(),
                    &self.limits,
                );
                Step::SyncSaved
            }
            Step::SyncSaved => Step::Finish,
            Step::Finish if run.remaining.is_empty() => {
                if self.pins.is_empty() && !shard.journal.has_failed() {
                    let end = shard.journal.position();
                    shard.journal.release(if run.is_final { end } else { run.journal_position });
                }
                Step::Release
            }
            Step::Finish => Step::Snapshot { room_bytes: self.batch_bytes(run, shard, now) },
            Step::Release => return false,
        };
        true
    }

    /// A large batch takes the fewest syncs, but the device serves no commit while it flushes thousands of
    /// files. So beside appends the batches are small, for as long as the journal can wait.
    fn batch_bytes(&self, run: &Run, shard: &Resources, now: Moment) -> usize {
        let large_bytes = self.limits.pool_bytes / 16;
        let can_wait = !run.is_final
            && shard.journal.used_bytes() < self.limits.journal_bytes / 2
            && self.appended_bytes < self.limits.journal_bytes / 2;
        let has_appends = now - self.last_append < BUSY;
        if can_wait && has_appends {
            large_bytes.min(SMALL_BATCH_LOGS * PAGE_BYTES)
        } else {
            large_bytes
        }
    }

    /// Returns whether the batch is complete.
    fn take_snapshots(
        &mut self,
        run: &mut Run,
        mut room_bytes: usize,
        shard: &mut Resources,
        now: Now,
    ) -> bool {
        while room_bytes > 0
            && !self.allowance.is_spent()
            && !self.awaits_round(run, shard)
            && let Some(id) = run.remaining.pop_front()
        {
            let Some((replica, mut places)) = shard.replicas.change_queued(id) else { continue };
            if replica.has_failed() {
                // It stays a member of the queue, so that no later checkpoint looks at it.
                self.pins.insert(id);
                continue;
            }
            let depth = match () {
                _ if run.is_final => Depth::Close,
                _ if now.moment - replica.last_append() >= PERIOD => Depth::Release,
                _ if run.saves_all => Depth::Save,
                _ => Depth::Flush,
            };
            places.leave(Queue::Unsettled);
            if depth < Depth::Release {
                places.push(Queue::Unsettled);
            }
            let carry_bytes = run.carry_bytes;
            run.batch.push(replica.begin_checkpoint(depth, &mut run.carry_bytes, shard.cache, now));
            run.round_carry_bytes += (carry_bytes - run.carry_bytes).max(MIN_CARRY_BYTES);
            let partitions = replica.partitions().len();
            self.allowance.spend(log_work(partitions));
            // Padding may take a page for each log, and a snapshot up to two blocks for each partition.
            room_bytes = room_bytes.saturating_sub(PAGE_BYTES.max(partitions * 2 * BLOCK_BYTES));
        }
        run.step = Step::Snapshot { room_bytes };
        room_bytes == 0 || run.remaining.is_empty()
    }

    /// Whether the journal's next round has enough partial blocks, and has yet to start.
    fn awaits_round(&self, run: &mut Run, shard: &Resources) -> bool {
        if run.round_carry_bytes < ROUND_CARRY_BYTES {
            return false;
        }
        let has_time = shard.journal.has_room()
            && shard.journal.used_bytes() < self.limits.journal_bytes / 8 * 5;
        let is_gathering = |last: &PendingCheckpoint| {
            let replica = shard.replicas.get(last.log()).filter(|replica| !replica.has_failed());
            replica.is_some_and(|replica| replica.log().needs_journal_before(last.end()))
        };
        let waits = has_time && run.batch.last().is_some_and(is_gathering);
        if !waits {
            run.round_carry_bytes = 0;
        }
        waits
    }

    /// Returns whether the batch is empty.
    fn finish_batch(&mut self, run: &mut Run, shard: &mut Resources) -> bool {
        while let Some(pending) = run.batch.pop_if(|_| !self.allowance.is_spent()) {
            let (log, was_saved) = (pending.log(), pending.to_save().is_some());
            let Some(replica) = shard.replicas.change(log) else { continue };
            if replica.has_failed() {
                self.pins.insert(log);
                continue;
            }
            self.allowance.spend(log_work(replica.partitions().len()));
            replica.finish_checkpoint(pending, shard.cache, shard.disk);
            if was_saved {
                shard.replicas.notify(log, LogEvent::Checkpointed);
            }
        }
        run.batch.is_empty()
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
    /// Submits as many of the step's operations as may run, and returns whether all have ended.
    fn submit(&mut self, shard: &mut Resources) -> bool {
        while shard.disk.has_background_room()
            && let Some((file, op)) = self.ops.pop()
        {
            if shard.replicas.get(file.log).is_none() {
                continue;
            }
            if let FileOp::SyncFileSystem = op {
                self.covered.extend(self.ops.drain(..).map(|(file, _)| file));
            }
            shard.disk.submit(file, Purpose::Checkpoint, op);
            self.in_flight += 1;
        }
        self.ops.is_empty() && self.in_flight == 0
    }
}

/// Counts the snapshots that have been flushed, and returns whether that is all.
fn await_flush(batch: &[PendingCheckpoint], flushed: &mut usize, shard: &mut Resources) -> bool {
    let is_flushed = |pending: &&PendingCheckpoint| {
        shard.replicas.get(pending.log()).is_none_or(|replica| replica.is_flushed(pending))
    };
    *flushed += batch[*flushed..].iter().take_while(is_flushed).count();
    if !shard.journal.has_room() {
        // The journal waits for this checkpoint, so the checkpoint cannot wait for it.
        for pending in &batch[*flushed..] {
            let log = shard.replicas.get(pending.log()).map(|replica| replica.log());
            if log.is_some_and(|log| log.needs_journal_before(pending.end()))
                && let Some(replica) = shard.replicas.change(pending.log())
            {
                replica.bypass_journal();
            }
        }
    }
    *flushed == batch.len()
}

fn log_work(partitions: usize) -> Work {
    LOG_WORK + PARTITION_WORK * partitions
}

/// Of several syncs of the file system, only the first whose log still exists is made.
fn syncs(files: Vec<FileId>, limits: &Limits) -> Vec<(FileId, FileOp)> {
    let are_many = files.len() > limits.single_syncs;
    let sync = || if are_many { FileOp::SyncFileSystem } else { FileOp::Sync };
    files.into_iter().map(|file| (file, sync())).collect()
}
