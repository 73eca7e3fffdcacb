//! Copies the journals' records into the segments.
//!
//! A block is written only if it differs. One that has been synced holds the same bytes already,
//! and perhaps the only copy of others before or after them, so it is left alone.

use std::collections::BTreeMap;
use std::ops::Range;

use super::context::Recovery;
use super::error::RecoveryError;
use super::window::{ReadObserver, Window};
use crate::base::ids::{Epoch, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::format::envelope::{FormatError, HEADER_BYTES};
use crate::format::journal::{Header, RING_START, Record};
use crate::format::layout::{self, Layout};
use crate::io::{Blocking, DirectBuffer, DiskError};
use crate::storage::spec::LogSpec;

/// After a bad round, how many of the largest rounds' worth is searched for a later one.
const SEARCHED_ROUNDS: u64 = 4;
const MAX_RUN_BYTES: usize = 1 << 20;

/// Returns how far the journals show each log to have been durable.
pub fn replay(
    recovery: &mut Recovery,
    journals: usize,
    specs: &[LogSpec],
) -> Result<BTreeMap<LogId, LogPosition>, RecoveryError> {
    // A log that has neither a topic nor a directory has been deleted, and must not come back.
    let present = recovery.io.list(&recovery.layout.logs())?;
    let logs = present
        .iter()
        .filter_map(|entry| layout::parse_log(&entry.name))
        .chain(specs.iter().map(|spec| spec.id));
    let durable = logs.map(|log| (log, LogPosition::default())).collect();
    let mut patches = Patches { durable, runs: BTreeMap::new(), held_bytes: 0 };
    for number in 0..journals {
        let (io, layout) = (recovery.io, recovery.layout);
        read_journal(io, layout, number, None, |entry| match entry {
            Entry::Record(record) => patches.add(&record, recovery),
            Entry::LostHeader(_) => Ok(()),
            Entry::Damage(bytes, cause) => {
                Err(RecoveryError::unreadable(&layout.journal(number), bytes.start, cause))
            }
        })?;
    }
    patches.apply_all(recovery)?;
    Ok(patches.durable)
}

/// What a journal holds.
pub enum Entry<'a> {
    Record(Record<'a>),
    /// The header at this byte is not valid, which a crash can cause, and the other is.
    LostHeader(u64),
    /// Rounds that were durable are gone from these bytes.
    Damage(Range<u64>, FormatError),
}

/// Goes through a journal's live rounds, and past damage for as long as `visit` puts up with it.
pub fn read_journal(
    io: &Blocking,
    layout: &Layout,
    number: usize,
    observer: Option<&dyn ReadObserver>,
    mut visit: impl FnMut(Entry) -> Result<(), RecoveryError>,
) -> Result<(), RecoveryError> {
    let path = layout.journal(number);
    let mut window = match io.open(&path) {
        Err(error) if error.is_not_found() => return Err(RecoveryError::Missing(path)),
        file => Window::new(Some(file?), observer),
    };
    let slots = read_headers(&mut window, number)?;
    let header = match slots {
        [Err(cause @ FormatError::Newer(_)), _]
        | [_, Err(cause @ FormatError::Newer(_))]
        | [Err(cause), Err(_)] => {
            return Err(RecoveryError::unreadable(&path, 0, cause));
        }
        [Ok(first), Ok(second)] => std::cmp::max_by_key(first, second, |header| header.sequence),
        [Ok(header), Err(_)] | [Err(_), Ok(header)] => {
            visit(Entry::LostHeader(if slots[0].is_ok() { BLOCK_BYTES as u64 } else { 0 }))?;
            header
        }
    };
    // A lost header may have been the newer one, and then the live rounds could be anywhere.
    let searched_bytes = match slots {
        [Ok(_), Ok(_)] => header.ring_bytes.min(SEARCHED_ROUNDS * u64::from(header.round_bytes)),
        _ => header.ring_bytes,
    };

    let mut position = header.start;
    loop {
        while let Some(round) = round_at(&mut window, &header, position)?
            && let Some((_, records)) =
                header.open_round(round).filter(|(found, _)| *found == position)
        {
            records.into_iter().try_for_each(|record| visit(Entry::Record(record)))?;
            position += round.len().next_multiple_of(BLOCK_BYTES) as u64;
        }
        let (at, round_bytes) = (header.round_at(position), header.round_bytes as usize);
        let is_cut = window.from(at, round_bytes)?.len() < round_bytes;
        let was_durable = is_cut || position < header.durable;
        let searched_bytes = if was_durable { header.ring_bytes } else { searched_bytes };
        let later = round_after(&mut window, &header, position, searched_bytes)?;
        if was_durable || later.is_some() {
            let lost_bytes = later.unwrap_or(header.durable).saturating_sub(position);
            let end = if is_cut { u64::MAX } else { at.saturating_add(lost_bytes) };
            let cause = if is_cut { FormatError::Truncated } else { FormatError::Checksum };
            visit(Entry::Damage(at..end.min(header.file_bytes()), cause))?;
        }
        let Some(later) = later else { return Ok(()) };
        position = later;
    }
}

/// The epoch that made a journal, unless its headers are damaged.
pub fn epoch_of_journal(
    io: &Blocking,
    layout: &Layout,
    number: usize,
) -> Result<Option<Epoch>, DiskError> {
    let mut window = Window::new(Some(io.open(&layout.journal(number))?), None);
    Ok(read_headers(&mut window, number)?.into_iter().flatten().map(|it| it.epoch).max())
}

fn read_headers(
    window: &mut Window,
    number: usize,
) -> Result<[Result<Header, FormatError>; 2], DiskError> {
    let slots = window.from(0, RING_START as usize)?;
    Ok([0, BLOCK_BYTES].map(|at| Header::decode(number, slots.get(at..).unwrap_or_default())))
}

/// The position of the first round after `position` that lies within `bytes` of it.
fn round_after(
    window: &mut Window,
    header: &Header,
    position: u64,
    bytes: u64,
) -> Result<Option<u64>, DiskError> {
    let mut first = None;
    for place in (position..position + bytes).step_by(BLOCK_BYTES) {
        let round = round_at(window, header, place)?.and_then(|round| header.open_round(round));
        match round.map(|(found, _)| found).filter(|&found| found > position) {
            Some(found) if found == place => return Ok(Some(found)),
            found => first = first.into_iter().chain(found).min(),
        }
    }
    Ok(first)
}

/// The bytes of what claims to be a round at `position`.
fn round_at<'w>(
    window: &'w mut Window,
    header: &Header,
    position: u64,
) -> Result<Option<&'w [u8]>, DiskError> {
    let at = header.round_at(position);
    let Some(bytes) = header.claimed_round_bytes(window.from(at, HEADER_BYTES)?) else {
        return Ok(None);
    };
    Ok(window.from(at, bytes)?.get(..bytes))
}

/// Consecutive bytes of a log.
pub struct Run {
    pub start: LogPosition,
    pub bytes: Vec<u8>,
}

/// Gathers records into runs, so that a segment is written once, not once for each record.
struct Patches {
    durable: BTreeMap<LogId, LogPosition>,
    runs: BTreeMap<LogId, Run>,
    held_bytes: usize,
}

impl Patches {
    fn add(
        &mut self,
        &Record { log, at, bytes }: &Record,
        recovery: &mut Recovery,
    ) -> Result<(), RecoveryError> {
        let Some(durable) = self.durable.get_mut(&log) else { return Ok(()) };
        *durable = (at + bytes.len()).max(*durable);
        if self.runs.get(&log).is_some_and(|run| !run.goes_on_at(at))
            && let Some(run) = self.runs.remove(&log)
        {
            self.held_bytes -= run.bytes.len();
            run.apply(log, recovery)?;
        }
        let run = self.runs.entry(log).or_insert(Run { start: at, bytes: Vec::new() });
        self.held_bytes += run.extend(at, bytes);
        if self.held_bytes > recovery.limits.pool_bytes / 4 {
            self.apply_all(recovery)?;
        }
        Ok(())
    }

    fn apply_all(&mut self, recovery: &mut Recovery) -> Result<(), RecoveryError> {
        self.held_bytes = 0;
        std::mem::take(&mut self.runs)
            .into_iter()
            .try_for_each(|(log, run)| run.apply(log, recovery))
    }
}

impl Run {
    pub fn end(&self) -> LogPosition {
        self.start + self.bytes.len()
    }

    pub fn goes_on_at(&self, at: LogPosition) -> bool {
        (self.start..=self.end()).contains(&at) && self.bytes.len() < MAX_RUN_BYTES
    }

    /// Returns how many of the bytes are new. A record that was carried forward repeats some.
    pub fn extend(&mut self, at: LogPosition, bytes: &[u8]) -> usize {
        let new = bytes.get(self.end().since(at)..).unwrap_or_default();
        self.bytes.extend_from_slice(new);
        new.len()
    }

    fn apply(self, log: LogId, recovery: &mut Recovery) -> Result<(), RecoveryError> {
        let path = recovery.layout.file(log.segment(self.start.segment()));
        let file = match recovery.io.open_or_create(&path) {
            // These records have nowhere to go, and the journal must not be dropped without them.
            Err(error) if error.is_not_found() => {
                return Err(RecoveryError::Missing(recovery.layout.log(log)));
            }
            file => file?,
        };
        let (at, within) = (self.start.block_start().in_file(), self.start.within(BLOCK_BYTES));
        let range = within..within + self.bytes.len();
        let found = file.read(at, range.end)?;
        let mut wanted = DirectBuffer::new(range.end);
        wanted.append(&found);
        wanted.append(&vec![0; wanted.room()]);
        wanted.contents_mut()[range].copy_from_slice(&self.bytes);
        let differs =
            |at: usize| found.get(at..at + BLOCK_BYTES) != Some(&wanted[at..at + BLOCK_BYTES]);
        let differing: Vec<usize> =
            (0..wanted.len()).step_by(BLOCK_BYTES).filter(|&at| differs(at)).collect();
        for blocks in differing.chunk_by(|a, b| a + BLOCK_BYTES == *b) {
            let start = blocks[0];
            file.write(at + start as u64, wanted.slice(start..start + blocks.len() * BLOCK_BYTES))?;
        }
        // Even so: after `kill -9` the bytes may be only in the device's cache.
        recovery.needs_sync(&path);
        Ok(())
    }
}
