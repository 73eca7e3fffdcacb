//! Walks all of a log's segments, past any damage, and works out which offsets that has cost.
//!
//! As in recovery, bytes that are no frame are a *hole* if the log was durable beyond them, and
//! otherwise its torn tail. A *gap* is what a partition lacks between two of its batches.

use std::ops::Range;

use super::CheckError;
use super::gap::{Gap, Stint};
use super::inspector::Inspector;
use super::subject::Subject;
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
    pub forsaken: Vec<Stint>,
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

struct Track<'a> {
    next_offset: Offset,
    uploaded_end: Option<Offset>,
    /// How many holes there were at its last batch.
    holes_passed: usize,
    transactions: Transactions<'a>,
}

impl Track<'_> {
    /// Accounts for the offsets before `end`, and for the holes so far.
    fn reach(
        &mut self,
        inspector: &Inspector,
        slot: usize,
        end: Offset,
        holes: usize,
        gaps: &mut Vec<Gap>,
    ) -> Result<(), CheckError> {
        let holes = std::mem::replace(&mut self.holes_passed, holes)..holes;
        if self.next_offset < end && !holes.is_empty() {
            gaps.push(Gap { slot, offsets: self.next_offset..end, holes, markers: Vec::new() });
            self.transactions.on_gap(inspector, gaps)?;
            self.next_offset = end;
        }
        Ok(())
    }
}

/// Starts at the first segment of `manifest`.
pub fn walk(
    inspector: &Inspector,
    subject: &Subject,
    manifest: &Manifest,
) -> Result<Walk, CheckError> {
    let Subject { spec, saved, source, .. } = subject;
    let track = |slot| {
        let kept = manifest.partition(slot);
        let saved = saved.partitions.get(slot).filter(|_| !saved.rebuild_indexes);
        let evidence =
            saved.map(|saved| Evidence { log: spec.id, saved, next_abort: kept.base_aborts });
        let transactions = Transactions::new(evidence);
        Track {
            next_offset: kept.base.next_offset,
            uploaded_end: None,
            holes_passed: 0,
            transactions,
        }
    };
    let mut tracks = Vec::from_iter((0..spec.partitions.len()).map(track));
    let mut scan = Scan::new(source.clone(), LogPosition::start_of(manifest.first_segment));
    let (mut holes, mut gaps, mut has_records) = (Vec::<Hole>::new(), Vec::new(), false);
    let mut durable = saved.durable.max(subject.journaled);
    loop {
        if scan.position >= saved.end {
            scan.epoch = scan.epoch.max(saved.epoch);
        }
        let follows = |partition, header: &BatchHeader| {
            let Ok(slot) = spec.partitions.binary_search(&partition) else { return false };
            let (track, first) = (&tracks[slot], Offset(header.base_offset));
            header.last_offset_delta >= 0
                && (first == track.next_offset
                    || (first > track.next_offset && track.holes_passed < holes.len()))
        };
        if let Some(found) = scan.next_batch(follows)? {
            let slot = spec.partitions.binary_search(&found.partition).expect("it was accepted");
            let (track, first) = (&mut tracks[slot], Offset(found.header.base_offset));
            track.reach(inspector, slot, first, holes.len(), &mut gaps)?;
            track.transactions.on_batch(&found, &mut gaps);
            track.next_offset = first + (i64::from(found.header.last_offset_delta) + 1);
            if found.at.segment() >= manifest.next_upload() {
                track.uploaded_end.get_or_insert(first);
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
    for (slot, mut track) in tracks.into_iter().enumerate() {
        let open_hole = (track.holes_passed..holes.len()).find(|&it| holes[it].passes_checkpoint);
        let counted = saved.partitions.get(slot).map_or(Offset(0), |it| it.totals.next_offset);
        track.reach(inspector, slot, counted, holes.len(), &mut gaps)?;
        let Track { next_offset, uploaded_end, transactions, .. } = track;
        let forsaken = transactions.finish(subject.doubts_open || open_hole.is_some(), &mut gaps);
        let uploaded_end = uploaded_end.unwrap_or(next_offset);
        partitions.push(Outcome { next_offset, uploaded_end, open_hole, forsaken });
    }
    Ok(Walk { holes, gaps, partitions, end: scan.position, epoch: scan.epoch, has_records })
}
