//! Operations on logs' files, by name. It opens files as they are needed, creates those that are
//! written to, and keeps a bounded number open. A new file's name is durable before its first write.
//!
//! An object can be read like a file, and nothing waits for that to end.
//!
//! An operation that meets a [`Shortage`] has harmed nothing, so it is held and tried again. So is a write
//! to the journal that finds no space.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;
use std::{io, mem};

use slab::Slab;

use super::scheduler::{Class, Scheduler, SmallCommits};
use super::space::{FreeSpace, Space};
use crate::base::ids::{FileId, LogFile, LogId};
use crate::base::limits::Limits;
use crate::base::time::{Moment, Throttle};
use crate::base::units::KIB;
use crate::format::bucket::object_key;
use crate::format::layout::Layout;
use crate::io::{Completion, DiskError, File, FileOp, Io, Op, Output, PathOp, Slice, Token};

/// Operations that nobody is waiting for are kept this few, so that commits find the device free.
const MAX_BACKGROUND_OPS: usize = 4;
const HEAVY_BYTES: usize = 512 * KIB;
const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Part of a direct commit.
    Commit,
    /// A segment catching up with the journal, or an index with its log.
    WriteBack,
    Checkpoint,
    Load,
}

impl Purpose {
    fn is_background(self) -> bool {
        matches!(self, Self::WriteBack | Self::Checkpoint)
    }
}

pub struct Done {
    pub file: FileId,
    pub purpose: Purpose,
    pub op: FileOp,
    pub result: Result<(), DiskError>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    Space,
    Descriptors,
}

impl Done {
    pub fn shortage(&self) -> Option<Shortage> {
        match (&self.op, &self.result) {
            (FileOp::Write { .. }, Err(error)) if error.is_out_of_space() => Some(Shortage::Space),
            (_, Err(error)) if error.is_out_of_descriptors() && !self.file.file.is_remote() => {
                Some(Shortage::Descriptors)
            }
            _ => None,
        }
    }
}

#[derive(Default)]
struct Slot {
    handle: Option<File>,
    /// Operations that wait for the file to be opened. The handle is not used while there are any.
    waiting: Vec<(Purpose, FileOp)>,
    in_flight: usize,
    recently_used: bool,
}

impl Slot {
    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.in_flight == 0
    }
}

pub struct Disk {
    layout: Layout,
    slots: BTreeMap<FileId, Slot>,
    /// Files that are open or opening, in the order they are considered for closing.
    open: VecDeque<FileId>,
    max_open: usize,
    unopened: VecDeque<FileId>,
    /// For each token. An operation without a purpose is a step of opening the file.
    flights: Slab<(FileId, Option<Purpose>)>,
    outbox: Vec<(Token, Op)>,
    scheduler: Scheduler,
    /// How many syncs and large transfers have ended.
    heavy_ops: u64,
    background_ops: usize,
    remote_reads: usize,
    spare_lists: Vec<Vec<Slice>>,
    space: Space,
    /// Files that have been created, and whose directory has not been synced since.
    unsynced_names: BTreeSet<FileId>,
    /// What waits for a shortage to pass, and when it is next tried.
    held: Vec<Done>,
    retry_at: Moment,
    /// Writes that are being tried again for space. The disk counts as full until they are over.
    retried: Vec<(FileId, Purpose)>,
    /// The journal's writes that wait for space, and whether its round has yet to get past that.
    held_journal_writes: Vec<Op>,
    journal_awaits_space: bool,
    warnings: Throttle,
}

impl Disk {
    pub fn new(layout: Layout, limits: &Limits, small_commits: SmallCommits) -> Self {
        Self {
            space: Space::new(layout.logs(), limits),
            unsynced_names: BTreeSet::new(),
            held: Vec::new(),
            warnings: Throttle::default(),
            retry_at: Moment::default(),
            retried: Vec::new(),
            held_journal_writes: Vec::new(),
            journal_awaits_space: false,
            layout,
            slots: BTreeMap::new(),
            open: VecDeque::new(),
            max_open: limits.open_files,
            unopened: VecDeque::new(),
            flights: Slab::new(),
            outbox: Vec::new(),
            scheduler: Scheduler::new(small_commits),
            heavy_ops: 0,
            background_ops: 0,
            remote_reads: 0,
            spare_lists: Vec::new(),
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn has_background_room(&self) -> bool {
        self.background_ops < MAX_BACKGROUND_OPS
    }

    pub fn is_idle(&self) -> bool {
        self.flights.len() == self.remote_reads && self.unopened.is_empty() && !self.holds_any()
    }

    /// Whether the device has one of its operations.
    pub fn is_busy(&self) -> bool {
        !self.scheduler.is_idle()
    }

    /// It changes whenever an operation has ended that a small commit may have waited for.
    pub fn heavy_ops(&self) -> u64 {
        self.heavy_ops
    }

    pub fn max_write_bytes(&self) -> usize {
        self.scheduler.max_write_bytes()
    }

    fn holds_any(&self) -> bool {
        !self.held.is_empty() || !self.held_journal_writes.is_empty()
    }

    pub fn room(&mut self, now: Moment) -> FreeSpace {
        if self.awaits_space() { FreeSpace::Lacking } else { self.space.room(now) }
    }

    /// This shard's share of the space above the reserve.
    pub fn spare_bytes(&self) -> usize {
        self.space.spare_bytes()
    }

    pub fn spend(&mut self, bytes: usize) {
        self.space.spend(bytes);
    }

    /// `unwritten_bytes` have been appended and take no space yet.
    pub fn on_space_measured(
        &mut self,
        completion: Completion,
        unwritten_bytes: usize,
        now: Moment,
    ) {
        self.space.handle(completion, unwritten_bytes, now);
    }

    pub fn space(&mut self) -> &mut Space {
        &mut self.space
    }

    pub fn is_full(&self) -> bool {
        self.space.is_full() || self.awaits_space()
    }

    /// Whether there is room for what a leader sends. That may take half of the reserve. So where the disks are alike,
    /// the leaders refuse produces before a follower falls behind, and the entries that free space still reach it.
    pub fn has_room_for_peers(&mut self, now: Moment) -> bool {
        self.room(now);
        !self.awaits_space() && !self.space.is_exhausted()
    }

    /// It has the space measured again, for the next call.
    pub fn is_short_of_space(&mut self, now: Moment) -> bool {
        self.room(now);
        self.space.is_short()
    }

    fn awaits_space(&self) -> bool {
        self.journal_awaits_space
            || !self.retried.is_empty()
            || self.held.iter().any(|done| done.shortage() == Some(Shortage::Space))
    }

    /// Tries an operation again later. If it lacked a descriptor, an idle file gives up its own.
    pub fn hold(&mut self, done: Done, now: Moment) {
        if let (Some(Shortage::Descriptors), Err(error)) = (done.shortage(), &done.result) {
            self.close_one();
            if self.warnings.lets_through(now) {
                tracing::warn!("{error}; it is tried again");
            }
        }
        self.background_ops += usize::from(done.purpose.is_background());
        self.held.push(done);
    }

    /// The disk counts as full from now until [`Self::on_journal_progress`].
    pub fn hold_journal_write(&mut self, write: Op) {
        self.held_journal_writes.push(write);
        self.journal_awaits_space = true;
    }

    /// The journal has written its round, or has failed.
    pub fn on_journal_progress(&mut self) {
        self.journal_awaits_space = false;
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.holds_any().then_some(self.retry_at)
    }

    /// Keeps the list of a write that is over for the next.
    pub fn recycle(&mut self, op: &mut FileOp) {
        if let FileOp::Write { from, .. } = op {
            from.clear();
            self.spare_lists.push(mem::take(from));
        }
    }

    /// An empty list for a write's slices.
    pub fn slice_list(&mut self) -> Vec<Slice> {
        self.spare_lists.pop().unwrap_or_default()
    }

    pub fn submit(&mut self, file: FileId, purpose: Purpose, op: FileOp) {
        let op = match op {
            FileOp::Read(read) if file.file.is_remote() => {
                self.remote_reads += 1;
                return self.send(
                    file,
                    Some(purpose),
                    Op::Object(object_key(file), read.into(), None),
                );
            }
            op => op,
        };
        self.background_ops += usize::from(purpose.is_background());
        let slot = self.slots.entry(file).or_default();
        match slot.handle {
            Some(handle) if slot.waiting.is_empty() => {
                slot.in_flight += 1;
                slot.recently_used = true;
                let token = Token::LogFile(self.flights.insert((file, Some(purpose))));
                let class = if purpose.is_background() { Class::Background } else { Class::Bulk };
                let bytes = op.transferred_bytes();
                self.scheduler.push(class, token, Op::File(handle, op), bytes);
            }
            _ => {
                if slot.waiting.is_empty() {
                    self.unopened.push_back(file);
                }
                slot.waiting.push((purpose, op));
            }
        }
    }

    /// Closes those of a log's files that are idle and that `is_done` picks. Returns whether that was
    /// all that it picks.
    pub fn release(&mut self, log: LogId, is_done: impl Fn(LogFile) -> bool) -> bool {
        let files = log.segment(0)..=log.file(LogFile::Checkpoint { slot: u8::MAX });
        let idle =
            self.slots.extract_if(files.clone(), |file, slot| slot.is_idle() && is_done(file.file));
        let closes = idle.filter_map(|(_, slot)| slot.handle).map(close);
        let sent_before = self.outbox.len();
        self.outbox.extend(closes);
        if self.outbox.len() > sent_before {
            self.open.retain(|file| file.log != log || self.slots.contains_key(file));
        }
        let held = self.held.iter().map(|done| &done.file).filter(|file| file.log == log);
        !self.slots.range(files).map(|(file, _)| file).chain(held).any(|file| is_done(file.file))
    }

    pub fn poll(&mut self, io: &mut dyn Io, now: Moment) {
        self.space.poll(io);
        if self.retry_at <= now && self.holds_any() {
            self.retry_at = now + RETRY;
            self.outbox.extend(self.held_journal_writes.drain(..).map(|op| (Token::Journal, op)));
            for done in mem::take(&mut self.held) {
                let is_for_space = done.shortage() == Some(Shortage::Space);
                let Done { file, purpose, op, .. } = done;
                self.retried.extend(is_for_space.then_some((file, purpose)));
                self.background_ops -= usize::from(purpose.is_background());
                self.submit(file, purpose, op);
            }
        }
        while !self.unopened.is_empty() && (self.open.len() < self.max_open || self.close_one()) {
            let file = self.unopened.pop_front().expect("it is not empty");
            self.open.push_back(file);
            self.send(file, None, Op::Path(self.layout.file(file), PathOp::Open { create: false }));
        }
        self.outbox.drain(..).for_each(|(token, op)| io.submit(token, op));
        while let Some((token, op)) = self.scheduler.pop(now) {
            io.submit(token, op);
        }
    }

    /// Appends the operations that this completion ends.
    pub fn handle(
        &mut self,
        key: usize,
        completion: Completion,
        now: Moment,
        done: &mut Vec<Done>,
    ) {
        let (file, purpose) = self.flights.remove(key);
        let Some(purpose) = purpose else {
            let (_, step, result) = completion.into_path_op();
            return self.continue_opening(file, &step, result, done);
        };
        let (op, result) = completion.into_file_op();
        let result =
            result.map_err(|cause| DiskError::new(op.verb(), self.layout.file(file), cause));
        if file.file.is_remote() {
            self.remote_reads -= 1;
            done.push(Done { file, purpose, op, result });
        } else {
            self.slot(file).in_flight -= 1;
            let bytes = op.transferred_bytes();
            self.scheduler.on_done(bytes, now);
            self.heavy_ops += u64::from(bytes == 0 || bytes > HEAVY_BYTES);
            done.push(self.finish(Done { file, purpose, op, result }));
        }
    }

    fn continue_opening(
        &mut self,
        file: FileId,
        step: &PathOp,
        result: io::Result<Output>,
        done: &mut Vec<Done>,
    ) {
        match (step, &result) {
            (PathOp::Open { create: true }, Ok(_)) => _ = self.unsynced_names.insert(file),
            (PathOp::SyncDirectory, Ok(_)) => _ = self.unsynced_names.remove(&file),
            _ => {}
        }
        let name_is_unsynced = self.unsynced_names.contains(&file);
        let slot = self.slot(file);
        let writes =
            |(_, op): &(_, FileOp)| matches!(op, FileOp::Write { .. } | FileOp::Allocate { .. });
        if let Ok(Output::File(handle)) = result {
            slot.handle = Some(handle);
        }
        match (step, result) {
            (PathOp::Open { create: false }, Err(cause))
                if cause.kind() == io::ErrorKind::NotFound && slot.waiting.iter().any(writes) =>
            {
                self.send(
                    file,
                    None,
                    Op::Path(self.layout.file(file), PathOp::Open { create: true }),
                );
            }
            (PathOp::Open { .. }, Ok(_)) if name_is_unsynced => {
                #[cfg(test)]
                if crate::base::planted::Bug::MissingDirectorySync.is_planted() {
                    return self.continue_opening(
                        file,
                        &PathOp::SyncDirectory,
                        Ok(Output::Done),
                        done,
                    );
                }
                self.send(file, None, Op::Path(self.layout.log(file.log), PathOp::SyncDirectory));
            }
            (_, Ok(_)) => {
                for (purpose, op) in mem::take(&mut slot.waiting) {
                    self.background_ops -= usize::from(purpose.is_background());
                    self.submit(file, purpose, op);
                }
            }
            (_, Err(cause)) => {
                let slot = self.slots.remove(&file).expect("the file is being opened");
                self.open.retain(|&other| other != file);
                self.outbox.extend(slot.handle.map(close));
                for (purpose, op) in slot.waiting {
                    let cause = cause
                        .raw_os_error()
                        .map_or(cause.kind().into(), io::Error::from_raw_os_error);
                    let result = Err(DiskError::new(step.verb(), self.layout.file(file), cause));
                    done.push(self.finish(Done { file, purpose, op, result }));
                }
            }
        }
    }

    fn finish(&mut self, done: Done) -> Done {
        if let Some(at) = self.retried.iter().position(|&it| it == (done.file, done.purpose)) {
            self.retried.swap_remove(at);
        }
        self.background_ops -= usize::from(done.purpose.is_background());
        done
    }

    /// Closes an idle file, giving each one that was used since the last look a second chance.
    fn close_one(&mut self) -> bool {
        for _ in 0..2 * self.open.len() {
            let file = self.open.pop_front().expect("it is not empty");
            let slot = self.slot(file);
            if slot.is_idle() && !mem::take(&mut slot.recently_used) {
                let handle = self.slots.remove(&file).and_then(|slot| slot.handle);
                self.outbox.extend(handle.map(close));
                return true;
            }
            self.open.push_back(file);
        }
        false
    }

    fn slot(&mut self, file: FileId) -> &mut Slot {
        self.slots.get_mut(&file).expect("a file in use has a slot")
    }

    fn send(&mut self, file: FileId, purpose: Option<Purpose>, op: Op) {
        self.outbox.push((Token::LogFile(self.flights.insert((file, purpose))), op));
    }
}

fn close(handle: File) -> (Token, Op) {
    (Token::Nobody, Op::File(handle, FileOp::Close))
}
