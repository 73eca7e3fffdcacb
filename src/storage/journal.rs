//! A shard's redo journal: one durable write commits any number of logs. A round is a write and then a sync
//! if a client waits only for the write, or if the file system is not trusted with durable writes.
//!
//! One round is on the device at a time, and the next gathers meanwhile. So only the last round can
//! be torn, and a valid round proves that all before it were synced. Space is reused only once a
//! synced header says that recovery starts after it.

use std::ops::Range;
use std::path::PathBuf;

use uuid::Uuid;

use crate::base::ids::{Epoch, LogId};
use crate::base::limits::{BLOCK_BYTES, Limits};
use crate::base::position::LogPosition;
use crate::base::tally::Sizes;
use crate::base::units::MIB;
use crate::format::journal::{self, Header, RECORD_HEADER_BYTES, RING_START, ROUND_HEADER_BYTES};
use crate::format::layout::Layout;
use crate::io::{
    Blocking, Completion, DirectBuffer, DiskError, File, FileOp, Io, Op, PathOp, Slice, Token,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    Writing { writes: u8 },
    Syncing,
    Failed,
}

/// What has become of the round's [`Journal::members`].
pub enum RoundEvent {
    Written,
    Synced,
    Failed(DiskError),
}

pub struct Journal {
    number: usize,
    file: File,
    path: PathBuf,
    /// The latest that is synced.
    header: Header,
    /// Goes out with the next round, or is going out with this one.
    next_header: Option<Header>,
    header_in_flight: bool,
    /// The position of the round in flight, or of the next.
    position: u64,
    round: DirectBuffer,
    members: Vec<(LogId, Range<LogPosition>)>,
    slices: Vec<Slice>,
    state: State,
    has_durable_writes: bool,
    /// An append in this round is to be acknowledged before the sync.
    is_write_awaited: bool,
}

impl Journal {
    /// Makes an empty journal. The metadata must say that no journal holds records.
    pub fn create(
        io: &Blocking,
        layout: &Layout,
        number: usize,
        epoch: Epoch,
        salt: Uuid,
        limits: &Limits,
    ) -> Result<Self, DiskError> {
        assert!(
            limits.direct_bytes + BLOCK_BYTES <= limits.round_bytes,
            "a record fits in a round"
        );
        let (ring_bytes, round_bytes) = (limits.journal_bytes as u64, limits.round_bytes as u32);
        let header =
            Header { sequence: 1, epoch, salt, ring_bytes, round_bytes, start: 0, durable: 0 };
        let path = layout.journal(number);
        let is_reusable = io
            .list(&layout.journals())?
            .iter()
            .any(|entry| path.ends_with(&entry.name) && entry.bytes == header.file_bytes());
        if !is_reusable {
            io.path(&path, PathOp::Remove)?;
        }
        let file = io.open_or_create(&path)?;
        if !is_reusable {
            // A sync is quickest where blocks have been written before: it has no metadata to commit.
            let zeros = DirectBuffer::padded(&vec![0; MIB.min(limits.journal_bytes)]);
            for at in (0..header.file_bytes()).step_by(zeros.len()) {
                file.write(
                    at,
                    zeros.slice(0..zeros.len().min((header.file_bytes() - at) as usize)),
                )?;
            }
        }
        let mut headers = DirectBuffer::new(RING_START as usize);
        for sequence in 0..2 {
            headers.append(&Header { sequence, ..header }.encode(number));
            headers.fill_block();
        }
        file.write(0, headers.whole())?;
        file.perform(FileOp::Sync)?;
        Ok(Self {
            number,
            file: file.into_file(),
            path,
            header,
            next_header: None,
            header_in_flight: false,
            position: 0,
            round: DirectBuffer::new(limits.round_bytes),
            members: Vec::new(),
            slices: Vec::new(),
            state: State::Idle,
            has_durable_writes: limits.has_durable_writes,
            is_write_awaited: false,
        })
    }

    /// Where the rounds that are not yet synced begin.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Where the rounds that recovery would replay begin, and where the one in flight ends.
    pub fn live(&self) -> Range<u64> {
        self.header.start..self.position + self.round.len() as u64
    }

    pub fn used_bytes(&self) -> usize {
        (self.position - self.header.start) as usize
    }

    pub fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    pub fn has_failed(&self) -> bool {
        self.state == State::Failed
    }

    /// Whether there is space for another round.
    pub fn has_room(&self) -> bool {
        let after_bytes = self.used_bytes() as u64 + u64::from(self.header.round_bytes);
        !self.has_failed() && after_bytes <= self.header.ring_bytes
    }

    /// Starts to free the rounds before `position`, which no log needs any more.
    pub fn release(&mut self, position: u64) {
        assert!(!self.is_releasing());
        let (sequence, durable) = (self.header.sequence + 1, self.position);
        self.next_header = Some(Header { sequence, start: position, durable, ..self.header });
    }

    pub fn is_releasing(&self) -> bool {
        self.next_header.is_some() && !self.has_failed()
    }

    /// Adds some bytes of a log to the round that is being gathered, if they fit. `slices` hold them.
    pub(super) fn add(
        &mut self,
        log: LogId,
        bytes: Range<LogPosition>,
        slices: impl Iterator<Item = Slice>,
    ) -> bool {
        assert!(self.is_idle() && self.has_room());
        if self.round.is_empty() {
            self.round.append(&[0; ROUND_HEADER_BYTES]);
        }
        let length = bytes.end.since(bytes.start);
        if RECORD_HEADER_BYTES + length > self.round.room() {
            return false;
        }
        self.round.append(&journal::record_header(log, bytes.start, length));
        slices.for_each(|slice| self.round.append(&slice));
        self.members.push((log, bytes));
        true
    }

    /// Makes the round that is being gathered report [`RoundEvent::Written`].
    pub fn await_write(&mut self) {
        assert!(self.is_idle());
        self.is_write_awaited = true;
    }

    /// Writes the round that has been gathered, and a new header if there is one. Returns whether there was either.
    pub fn dispatch(&mut self, io: &mut dyn Io, sizes: &mut Sizes) -> bool {
        assert!(self.is_idle());
        let mut writes = 0;
        if !self.members.is_empty() {
            sizes.record(self.round.len());
            self.header.seal_round(self.position, self.round.contents_mut());
            self.round.fill_block();
            let mut from = std::mem::take(&mut self.slices);
            from.push(self.round.whole());
            self.write(io, self.header.round_at(self.position), from);
            writes += 1;
        }
        if let Some(header) = self.next_header {
            let from = vec![DirectBuffer::padded(&header.encode(self.number)).whole()];
            self.write(io, header.slot_at(), from);
            self.header_in_flight = true;
            writes += 1;
        }
        if writes > 0 {
            self.state = State::Writing { writes };
        }
        writes > 0
    }

    pub fn handle(
        &mut self,
        Completion { op, result, .. }: Completion,
        io: &mut dyn Io,
    ) -> Option<RoundEvent> {
        let Op::File(_, op) = op else { unreachable!("the journal is one file") };
        let verb = op.verb();
        if let FileOp::Write { mut from, .. } | FileOp::DurableWrite { mut from, .. } = op {
            from.clear();
            self.slices = from;
        }
        let (state, event) = match (self.state, result) {
            (State::Failed, _) => return None,
            (_, Err(cause)) => {
                (State::Failed, Some(RoundEvent::Failed(DiskError::new(verb, &self.path, cause))))
            }
            (State::Writing { writes: 1 }, Ok(_)) if self.needs_sync() => {
                self.submit(io, FileOp::Sync);
                (State::Syncing, Some(RoundEvent::Written))
            }
            (State::Writing { writes: writes @ 2.. }, Ok(_)) => {
                (State::Writing { writes: writes - 1 }, None)
            }
            (State::Writing { .. } | State::Syncing, Ok(_)) => {
                self.position += self.round.len() as u64;
                self.round.truncate(0);
                self.is_write_awaited = false;
                if std::mem::take(&mut self.header_in_flight) {
                    self.header = self.next_header.take().expect("it was in flight");
                }
                (State::Idle, Some(RoundEvent::Synced))
            }
            (State::Idle, Ok(_)) => unreachable!("an idle journal has no operation in flight"),
        };
        self.state = state;
        event
    }

    /// The logs in the latest round, and their bytes.
    pub fn members(&self) -> &[(LogId, Range<LogPosition>)] {
        &self.members
    }

    /// Makes room for the next round, once the logs of this one have been told that it is synced.
    pub fn clear_members(&mut self) {
        self.members.clear();
    }

    fn needs_sync(&self) -> bool {
        self.is_write_awaited || !self.has_durable_writes
    }

    fn write(&self, io: &mut dyn Io, at: u64, from: Vec<Slice>) {
        let write = match self.needs_sync() {
            true => FileOp::Write { at, from },
            false => FileOp::DurableWrite { at, from },
        };
        self.submit(io, write);
    }

    fn submit(&self, io: &mut dyn Io, op: FileOp) {
        #[cfg(test)]
        let op = match (crate::base::planted::Bug::MissingFdatasync.is_planted(), op) {
            (true, FileOp::Sync) => FileOp::Allocate { at: 0, bytes: 0 },
            (true, FileOp::DurableWrite { at, from }) => FileOp::Write { at, from },
            (_, op) => op,
        };
        io.submit(Token::Journal, Op::File(self.file, op));
    }
}
