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

use super::gap::{Gap, Stint};
use super::inspector::Inspector;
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
        inspector: &Inspector,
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
                        None => open.insert((
                            cell.file,
                            inspector.open(&inspector.layout.file(cell.file))?,
                        )),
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

    fn is_still_open(&self, stint: &Stint) -> bool {
        let is_same = |it: &checkpoint::Transaction| {
            it.producer_id == stint.producer.id && it.before.next_offset < stint.offsets.end
        };
        self.saved.transactions.iter().any(is_same)
    }
}

pub struct Transactions<'a> {
    evidence: Option<Evidence<'a>>,
    open: BTreeMap<i64, Stint>,
    /// Committed, each with the number of the gap that may have had its marker.
    owed: Vec<(Stint, usize)>,
    forsaken: Vec<Stint>,
}

impl<'a> Transactions<'a> {
    pub fn new(evidence: Option<Evidence<'a>>) -> Self {
        Self { evidence, open: BTreeMap::new(), owed: Vec::new(), forsaken: Vec::new() }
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
            let stint = Stint {
                producer: Producer { id, epoch: header.producer_epoch },
                offsets: first
                    ..Offset(header.base_offset) + (i64::from(header.last_offset_delta) + 1),
                segments: segment..=at.segment(),
                unix_ms: header.max_timestamp,
            };
            self.open.insert(id, stint);
        }
    }

    /// The last of `gaps` is this partition's, and new.
    pub fn on_gap(&mut self, inspector: &Inspector, gaps: &mut [Gap]) -> Result<(), DiskError> {
        let (number, offsets) = (gaps.len() - 1, gaps[gaps.len() - 1].offsets.clone());
        let aborts = match &mut self.evidence {
            Some(evidence) if !self.open.is_empty() => evidence.aborts(inspector, &offsets)?,
            _ => None,
        };
        for (id, stint) in take(&mut self.open) {
            let (Some(aborts), Some(evidence)) = (&aborts, &self.evidence) else {
                self.forsaken.push(stint);
                continue;
            };
            match aborts.get(&id) {
                Some(abort) if abort.marker < offsets.end => {
                    self.on_marker(id, Verdict::Abort, gaps);
                    self.mark(stint, Verdict::Abort, &mut gaps[number]);
                }
                None if !evidence.is_still_open(&stint) => self.owed.push((stint, number)),
                _ => _ = self.open.insert(id, stint),
            }
        }
        Ok(())
    }

    /// Returns the transactions whose records are given up. Those that are open at the end are among
    /// them if their markers, or what their coordinators knew, may be lost.
    pub fn finish(mut self, doubts_open: bool, gaps: &mut [Gap]) -> Vec<Stint> {
        for (stint, number) in take(&mut self.owed) {
            self.mark(stint, Verdict::Commit, &mut gaps[number]);
        }
        self.forsaken.extend(self.open.into_values().filter(|_| doubts_open));
        self.forsaken
    }

    fn on_marker(&mut self, id: i64, verdict: Verdict, gaps: &mut [Gap]) {
        let owed = Vec::from_iter(self.owed.extract_if(.., |(stint, _)| stint.producer.id == id));
        for (stint, number) in owed.into_iter().filter(|_| verdict == Verdict::Abort) {
            self.mark(stint, Verdict::Commit, &mut gaps[number]);
        }
    }

    /// A marker takes one of the gap's offsets.
    fn mark(&mut self, stint: Stint, verdict: Verdict, gap: &mut Gap) {
        match (gap.markers.len() as i64) < gap.offsets.end - gap.offsets.start {
            true => gap.markers.push((stint, verdict)),
            false => self.forsaken.push(stint),
        }
    }
}
