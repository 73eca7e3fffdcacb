//! Walks all of a log's segments, past any damage, and works out which offsets that has cost.
//!
//! As in recovery, bytes that are no frame are a *hole* if the log was durable beyond them, and
//! otherwise its torn tail. A *gap* is what a partition lacks between two of its batches.

use std::ops::Range;

use super::CheckError;
use super::checker::Checker;
use super::gap::{Gap, TransactionSpan};
use super::stored_log::StoredLog;
use super::transactions::{Evidence, Transactions};
use crate::base::ids::Epoch;
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::BatchHeader;
use crate::format::manifest::Manifest;
use crate::storage::recovery::Scan;

pub struct Hole {
    /// It ends at a frame of the same segment, or at the start of the next.
    pub span: Range<LogPosition>,
    /// Of the frames before it.
    pub epoch: Epoch,
    /// It may have held batches that the checkpoint does not count.
    passes_checkpoint: bool,
}

/// What the walk has found of one partition.
pub struct Outcome {
    pub next_offset: Offset,
    /// Where it stood at the first segment that the bucket lacks.
    pub uploaded_end: Offset,
    /// The number of a hole that may have held batches from `next_offset` on.
    pub open_hole: Option<usize>,
    pub given_up: Vec<TransactionSpan>,
}

pub struct Walk {
    pub holes: Vec<Hole>,
    pub gaps: Vec<Gap>,
    pub partitions: Vec<Outcome>,
    /// Of the valid frames, with the epoch there.
    pub end: LogPosition,
    pub epoch: Epoch,
    pub has_records: bool,
}

struct PartitionScan<'a> {
    next_offset: Offset,
    uploaded_end: Option<Offset>,
    /// How many holes there were at its last batch.
    holes_passed: usize,
    transactions: Transactions<'a>,
}

impl PartitionScan<'_> {
    /// Accounts for the offsets before `end`, and for the holes so far.
    fn reach(
        &mut self,
        checker: &Checker,
        slot: usize,
        end: Offset,
        holes: usize,
        gaps: &mut Vec<Gap>,
    ) -> Result<(), CheckError> {
        let holes = std::mem::replace(&mut self.holes_passed, holes)..holes;
        if self.next_offset < end && !holes.is_empty() {
            gaps.push(Gap { slot, offsets: self.next_offset..end, holes, markers: Vec::new() });
            self.transactions.on_gap(checker, gaps)?;
            self.next_offset = end;
        }
        Ok(())
    }
}

/// Starts at the first segment of `manifest`.
pub fn walk(
    checker: &Checker,
    stored: &StoredLog,
    manifest: &Manifest,
) -> Result<Walk, CheckError> {
    let StoredLog { spec, saved, source, .. } = stored;
    let scanned = |slot| {
        let kept = manifest.partition(slot);
        let saved = saved.partitions.get(slot).filter(|_| !saved.rebuild_indexes);
        let evidence =
            saved.map(|saved| Evidence { log: spec.id, saved, next_abort: kept.base_aborts });
        let transactions = Transactions::new(evidence);
        PartitionScan {
            next_offset: kept.base.next_offset,
            uploaded_end: None,
            holes_passed: 0,
            transactions,
        }
    };
    let mut partition_scans = Vec::from_iter((0..spec.partitions.len()).map(scanned));
    let mut scan = Scan::new(source.clone(), LogPosition::start_of(manifest.first_segment));
    let (mut holes, mut gaps, mut has_records) = (Vec::<Hole>::new(), Vec::new(), false);
    let mut durable = saved.durable.max(stored.journaled);
    loop {
        if scan.position >= saved.end {
            scan.epoch = scan.epoch.max(saved.epoch);
        }
        let follows = |partition, header: &BatchHeader| {
            let Some(slot) = spec.slot(partition) else { return false };
            let (scanned, first) = (&partition_scans[slot], Offset(header.base_offset));
            header.last_offset_delta >= 0
                && (first == scanned.next_offset
                    || (first > scanned.next_offset && scanned.holes_passed < holes.len()))
        };
        if let Some(found) = scan.next_batch(follows)? {
            let slot = spec.slot(found.partition).expect("it was accepted");
            let (scanned, first) = (&mut partition_scans[slot], Offset(found.header.base_offset));
            scanned.reach(checker, slot, first, holes.len(), &mut gaps)?;
            scanned.transactions.on_batch(&found, &mut gaps);
            scanned.next_offset = found.header.offsets().end;
            if found.at.segment() >= manifest.next_upload() {
                scanned.uploaded_end.get_or_insert(first);
            }
            has_records |= found.header.record_count > 0;
            continue;
        }
        let start = scan.position;
        if start >= durable {
            durable = durable.max(scan.durable_by_later_frames()?);
            if start >= durable {
                break;
            }
        }
        scan.skip_damage()?;
        let file_end = LogPosition::start_of(start.segment())
            + source.size(start.segment()).unwrap_or(0) as usize;
        let passes_checkpoint = scan.position > saved.end && file_end != saved.end;
        // A frame whose header alone is sound starts no hole of its own.
        let before = holes.pop_if(|it| it.span.end == start && start.in_file() > 0);
        let start = before.map_or(start, |before| before.span.start);
        holes.push(Hole { span: start..scan.position, epoch: scan.epoch, passes_checkpoint });
    }

    let mut partitions = Vec::new();
    for (slot, mut scanned) in partition_scans.into_iter().enumerate() {
        let open_hole = (scanned.holes_passed..holes.len()).find(|&it| holes[it].passes_checkpoint);
        let counted = saved.partitions.get(slot).map_or(Offset(0), |it| it.totals.next_offset);
        scanned.reach(checker, slot, counted, holes.len(), &mut gaps)?;
        let PartitionScan { next_offset, uploaded_end, transactions, .. } = scanned;
        let given_up = transactions
            .finish(stored.distrusts_open_transactions || open_hole.is_some(), &mut gaps);
        let uploaded_end = uploaded_end.unwrap_or(next_offset);
        partitions.push(Outcome { next_offset, uploaded_end, open_hole, given_up });
    }
    Ok(Walk { holes, gaps, partitions, end: scan.position, epoch: scan.epoch, has_records })
}
