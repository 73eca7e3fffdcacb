//! The journals: whether they are whole, and what they hold for each log.
//!
//! A log is in one journal at most, so only that one's records are in memory while it is checked. A
//! repair leaves them for the next start to copy, apart from those of segments that it has rewritten.

use std::collections::{BTreeMap, BTreeSet};

use super::checker::Checker;
use super::finding::JOIN_ANEW;
use super::{CheckError, Finding, Grade};
use crate::base::ids::LogId;
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;
use crate::format::envelope::FormatError;
use crate::format::journal::{
    self, Header, RECORD_HEADER_BYTES, RING_START, ROUND_HEADER_BYTES, Record,
};
use crate::meta::Writer;
use crate::storage::recovery::{Entry, RecoveryError, Run, read_journal};

/// Of a journal that a repair writes.
const ROUND_BYTES: usize = 64 * KIB;
const PIECE_BYTES: usize = ROUND_BYTES - ROUND_HEADER_BYTES - RECORD_HEADER_BYTES;
const KEEPS_SOUND_ROUNDS: &str =
    "a repair keeps its sound rounds, and gives up the last commits that the others held";

type Runs = BTreeMap<LogId, Vec<Run>>;

#[derive(Default)]
pub struct Journals {
    target_directories: BTreeMap<LogId, usize>,
    damaged: BTreeSet<usize>,
    /// Segments whose records must not be copied any more.
    rewritten: BTreeSet<(LogId, u32)>,
    loaded: Option<(usize, Runs)>,
}

impl Journals {
    pub fn check(checker: &Checker, count: usize, is_member: bool) -> Result<Self, CheckError> {
        // Any replica may have confirmed what those rounds held.
        let (grade, remedy) = if is_member {
            (Grade::BeyondRepair, JOIN_ANEW)
        } else {
            (Grade::Lost, KEEPS_SOUND_ROUNDS)
        };
        let mut journals = Self::default();
        for number in 0..count {
            let path = checker.layout.journal(number);
            let damage = |cause| Finding::new(grade, &path, cause, remedy);
            let mut is_damaged = false;
            read(checker, number, |entry| match entry {
                Entry::Record(record) => _ = journals.target_directories.insert(record.log, number),
                Entry::LostHeader(at) => {
                    let remedy = "its other header is used, and the next start writes both";
                    let note = Finding::new(Grade::Note, &path, "a header is not valid", remedy);
                    checker.report(note.at(at..at + BLOCK_BYTES as u64));
                }
                Entry::Damage(bytes, cause) => {
                    checker.report(damage(cause).at(bytes));
                    is_damaged = true;
                }
            })?;
            if !is_damaged && checker.has_failed_to_read(&path) {
                checker.report(damage(FormatError::Unreadable));
                is_damaged = true;
            }
            journals.damaged.extend(is_damaged.then_some(number));
        }
        Ok(journals)
    }

    pub fn holding(&self, log: LogId) -> Option<usize> {
        self.target_directories.get(&log).copied()
    }

    /// A damaged journal that may have held the log's last commits.
    pub fn suspect(&self, log: LogId) -> Option<usize> {
        match self.holding(log) {
            Some(number) => self.damaged.get(&number).copied(),
            None => self.damaged.first().copied(),
        }
    }

    pub fn runs(&mut self, checker: &Checker, log: LogId) -> Result<&[Run], CheckError> {
        let Some(number) = self.holding(log) else { return Ok(&[]) };
        self.loaded.take_if(|(loaded, _)| *loaded != number);
        if self.loaded.is_none() {
            self.loaded = Some((number, load(checker, number)?));
        }
        let runs = self.loaded.as_ref().and_then(|(_, runs)| runs.get(&log));
        Ok(runs.map_or(&[], Vec::as_slice))
    }

    pub fn note_rewritten(&mut self, log: LogId, segment: u32) {
        self.rewritten.insert((log, segment));
    }

    /// Drafts the journals that are damaged, or have records of segments that have been rewritten.
    pub fn draft_repair(mut self, checker: &Checker, writer: &Writer) -> Result<(), CheckError> {
        self.loaded = None;
        let affected = self.rewritten.iter().filter_map(|&(log, _)| self.holding(log));
        let numbers = BTreeSet::from_iter(affected.chain(self.damaged.iter().copied()));
        for number in numbers.into_iter().filter(|_| checker.repairs) {
            let (mut all, mut has_changed) =
                (load(checker, number)?, self.damaged.contains(&number));
            for (&log, runs) in &mut all {
                let is_stale = |run: &mut Run| self.rewritten.contains(&(log, run.start.segment()));
                has_changed |= runs.extract_if(.., is_stale).count() > 0;
            }
            if has_changed {
                write(checker, writer, number, &all)?;
            }
        }
        Ok(())
    }
}

/// A journal that cannot be opened is damaged as a whole.
fn read(
    checker: &Checker,
    number: usize,
    mut visit: impl FnMut(Entry),
) -> Result<(), RecoveryError> {
    let visit_all = |entry: Entry| {
        visit(entry);
        Ok(())
    };
    match read_journal(checker.io, checker.layout, number, Some(checker), visit_all) {
        Err(RecoveryError::Missing(_)) => visit(Entry::Damage(0..0, FormatError::Missing)),
        Err(RecoveryError::Damaged { cause, .. }) => visit(Entry::Damage(0..RING_START, cause)),
        outcome => outcome?,
    }
    Ok(())
}

fn load(checker: &Checker, number: usize) -> Result<Runs, RecoveryError> {
    let mut all = Runs::new();
    read(checker, number, |entry| {
        let Entry::Record(Record { log, at, bytes }) = entry else { return };
        let runs = all.entry(log).or_default();
        match runs.last_mut().filter(|run| run.goes_on_at(at)) {
            Some(run) => _ = run.extend(at, bytes),
            None => runs.push(Run { start: at, bytes: bytes.into() }),
        }
    })?;
    Ok(all)
}

/// Its ring is just large enough, with a round for each piece of a run.
fn write(checker: &Checker, writer: &Writer, number: usize, all: &Runs) -> Result<(), CheckError> {
    let records = || {
        let runs = all.iter().flat_map(|(&log, runs)| runs.iter().map(move |run| (log, run)));
        runs.flat_map(|(log, run)| {
            let pieces = (0..).step_by(PIECE_BYTES).zip(run.bytes.chunks(PIECE_BYTES));
            pieces.map(move |(skipped, bytes)| Record { log, at: run.start + skipped, bytes })
        })
    };
    let round_bytes = |record: Record| {
        (ROUND_HEADER_BYTES + RECORD_HEADER_BYTES + record.bytes.len())
            .next_multiple_of(BLOCK_BYTES) as u64
    };
    let durable = records().map(round_bytes).sum();
    let header = Header {
        sequence: 0,
        epoch: writer.epoch,
        // No client knows a log's id, and nothing but these records is ever in the file.
        salt: all.keys().next().map_or(writer.cluster, |log| log.0),
        ring_bytes: durable + BLOCK_BYTES as u64,
        round_bytes: ROUND_BYTES as u32,
        start: 0,
        durable,
    };
    let mut draft = checker.draft(&checker.layout.journal(number))?;
    for sequence in 0..2 {
        draft.append(&Header { sequence, ..header }.encode(number))?;
        draft.fill_block();
    }
    for Record { log, at, bytes } in records() {
        let lead = journal::record_header(log, at, bytes.len());
        let mut round = [&[0; ROUND_HEADER_BYTES], &lead[..], bytes].concat();
        header.seal_round(draft.bytes() - RING_START, &mut round);
        draft.append(&round)?;
        draft.fill_block();
    }
    draft.append(&vec![0; (header.file_bytes() - draft.bytes()) as usize])?;
    Ok(draft.finish()?)
}
