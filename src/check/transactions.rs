//! Decides what becomes of a partition's transactions when offsets are lost, and markers may be.
//!
//! A marker ends whatever its producer has written since the last one. So without its own marker, an
//! aborted transaction would be committed with the next. For each that is open before a gap:
//!
//! | The index and the checkpoint say | What is done |
//! |---|---|
//! | it was aborted in the gap | its marker is written again |
//! | it went on after the gap | nothing |
//! | it was committed | its marker is written again, unless the producer's next one commits too |
//! | nothing, as they end before the gap does or are damaged too | its records are given up |

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use super::checker::Checker;
use super::gap::{Gap, TransactionSpan};
use crate::base::ids::{Column, LogId};
use crate::base::position::Offset;
use crate::format::checkpoint;
use crate::format::index::{Abort, CELL_BYTES};
use crate::format::transaction::{Producer, Verdict};
use crate::io::DiskError;
use crate::partition::{Index, Place};
use crate::storage::recovery::Found;

/// What a checkpoint and its index files know of a partition's transactions.
pub struct Evidence<'a> {
    pub log: LogId,
    pub saved: &'a checkpoint::Partition,
    /// The aborts before this one have their markers before the next gap.
    pub next_abort: u64,
}

impl Evidence<'_> {
    /// By producer, the aborts of transactions that were open before `offsets`. `None` if it cannot tell.
    fn aborts(
        &mut self,
        checker: &Checker,
        offsets: &Range<Offset>,
    ) -> Result<Option<BTreeMap<i64, Abort>>, DiskError> {
        if offsets.end > self.saved.totals.next_offset {
            return Ok(None);
        }
        let (index, mut found, mut open) =
            (Index::restore(self.log, self.saved), BTreeMap::new(), None);
        for number in self.next_abort..index.aborts() {
            let abort = Abort::decode(match index.array(Column::Aborts).place(number) {
                Place::Memory(item) => item,
                Place::File(cell, _) => {
                    let (_, window) = match open.take().filter(|(file, _)| *file == cell.file) {
                        Some(same) => open.insert(same),
                        None => {
                            open.insert((cell.file, checker.open(&checker.layout.file(cell.file))?))
                        }
                    };
                    let bytes = window.from(cell.at, CELL_BYTES)?;
                    if cell.check(bytes).is_err() {
                        return Ok(None);
                    }
                    cell.item(bytes, number)
                }
            });
            if abort.marker < offsets.start {
                self.next_abort = number + 1;
            } else if abort.first < offsets.start {
                found.insert(abort.producer_id, abort);
            }
            if abort.stable >= offsets.start {
                break;
            }
        }
        Ok(Some(found))
    }

    fn is_still_open(&self, span: &TransactionSpan) -> bool {
        let is_same = |it: &checkpoint::Transaction| {
            it.producer_id == span.producer.id && it.before.next_offset < span.offsets.end
        };
        self.saved.transactions.iter().any(is_same)
    }
}

pub struct Transactions<'a> {
    evidence: Option<Evidence<'a>>,
    open: BTreeMap<i64, TransactionSpan>,
    /// Committed, each with the number of the gap that may have had its marker.
    unmarked_commits: Vec<(TransactionSpan, usize)>,
    given_up: Vec<TransactionSpan>,
}

impl<'a> Transactions<'a> {
    pub fn new(evidence: Option<Evidence<'a>>) -> Self {
        Self { evidence, open: BTreeMap::new(), unmarked_commits: Vec::new(), given_up: Vec::new() }
    }

    pub fn on_batch(&mut self, Found { header, verdict, at, .. }: &Found, gaps: &mut [Gap]) {
        let (id, first) = (header.producer_id, Offset(header.base_offset));
        if let Some(verdict) = *verdict {
            self.open.remove(&id);
            self.on_marker(id, verdict, gaps);
        } else if header.is_transactional() {
            let (first, segment) = self.open.get(&id).map_or((first, at.segment()), |before| {
                (before.offsets.start, *before.segments.start())
            });
            let span = TransactionSpan {
                producer: Producer { id, epoch: header.producer_epoch },
                offsets: first..header.offsets().end,
                segments: segment..=at.segment(),
                unix_ms: header.max_timestamp,
            };
            self.open.insert(id, span);
        }
    }

    /// The last of `gaps` is this partition's, and new.
    pub fn on_gap(&mut self, checker: &Checker, gaps: &mut [Gap]) -> Result<(), DiskError> {
        let (number, offsets) = (gaps.len() - 1, gaps[gaps.len() - 1].offsets.clone());
        let aborts = match &mut self.evidence {
            Some(evidence) if !self.open.is_empty() => evidence.aborts(checker, &offsets)?,
            _ => None,
        };
        for (id, span) in take(&mut self.open) {
            let (Some(aborts), Some(evidence)) = (&aborts, &self.evidence) else {
                self.given_up.push(span);
                continue;
            };
            match aborts.get(&id) {
                Some(abort) if abort.marker < offsets.end => {
                    self.on_marker(id, Verdict::Abort, gaps);
                    self.mark(span, Verdict::Abort, &mut gaps[number]);
                }
                None if !evidence.is_still_open(&span) => {
                    self.unmarked_commits.push((span, number))
                }
                _ => _ = self.open.insert(id, span),
            }
        }
        Ok(())
    }

    /// Returns the transactions whose records are given up. Those that are open at the end are among
    /// them if their markers, or what their coordinators knew, may be lost.
    pub fn finish(
        mut self,
        distrusts_open_transactions: bool,
        gaps: &mut [Gap],
    ) -> Vec<TransactionSpan> {
        for (span, number) in take(&mut self.unmarked_commits) {
            self.mark(span, Verdict::Commit, &mut gaps[number]);
        }
        self.given_up.extend(self.open.into_values().filter(|_| distrusts_open_transactions));
        self.given_up
    }

    fn on_marker(&mut self, id: i64, verdict: Verdict, gaps: &mut [Gap]) {
        let unmarked_commits = Vec::from_iter(
            self.unmarked_commits.extract_if(.., |(span, _)| span.producer.id == id),
        );
        for (span, number) in unmarked_commits.into_iter().filter(|_| verdict == Verdict::Abort) {
            self.mark(span, Verdict::Commit, &mut gaps[number]);
        }
    }

    /// A marker takes one of the gap's offsets.
    fn mark(&mut self, span: TransactionSpan, verdict: Verdict, gap: &mut Gap) {
        match (gap.markers.len() as i64) < gap.offsets.end - gap.offsets.start {
            true => gap.markers.push((span, verdict)),
            false => self.given_up.push(span),
        }
    }
}
