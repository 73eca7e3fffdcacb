//! Says what the holes in a log's segments have cost, and which segments a repair writes anew.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::checker::Checker;
use super::segments::{Hole, Walk};
use super::stored_log::StoredLog;
use super::{CheckError, Finding, Loss};
use crate::base::limits::BLOCK_BYTES;
use crate::format::checkpoint::Totals;
use crate::format::envelope::FormatError;
use crate::format::manifest::Manifest;
use crate::format::section;

/// If the bucket has every segment that has a hole, takes the uploaded ones out of `manifest`, as
/// would happen in time anyway. Returns whether it has.
pub fn fall_back_on_bucket(
    checker: &Checker,
    stored: &StoredLog,
    walk: &Walk,
    manifest: &mut Manifest,
) -> Result<bool, CheckError> {
    if walk.holes.last().is_none_or(|last| last.span.start.segment() >= manifest.next_upload())
        || stored.saved.end.segment() < manifest.next_upload()
    {
        return Ok(false);
    }
    for hole in &walk.holes {
        let finding = describe(checker, stored, hole, Vec::new());
        checker.set_aside(&finding.file)?;
        checker.report(Finding { remedy: "a repair has its copy in the bucket served", ..finding });
    }
    manifest.first_segment = manifest.next_upload();
    manifest.uploads.clear();
    for (slot, outcome) in walk.partitions.iter().enumerate() {
        let kept = manifest.partition_mut(slot);
        section::append(&mut kept.packs, std::mem::take(&mut kept.copies));
        if outcome.uploaded_end > kept.base.next_offset {
            // An index needs a batch to go on from, and asks nothing else of those before its base.
            kept.base = Totals {
                next_offset: outcome.uploaded_end,
                batches: kept.base.batches + 1,
                ..kept.base
            };
        }
    }
    Ok(true)
}

fn describe(checker: &Checker, stored: &StoredLog, hole: &Hole, losses: Vec<Loss>) -> Finding {
    let (start, end) = (hole.span.start, hole.span.end);
    let path = checker.layout.file(stored.spec.id.segment(start.segment()));
    let size = stored.source.size(start.segment());
    let problem = match size {
        None => FormatError::Missing.to_string(),
        Some(size) if size <= start.in_file() => format!("it is cut short at byte {size}"),
        Some(_) if checker.has_failed_to_read(&path) => FormatError::Unreadable.to_string(),
        Some(_) => "its records are damaged or cut short".into(),
    };
    let end = if end.segment() == start.segment() { end.in_file() } else { size.unwrap_or(0) };
    Finding::in_records(&path, problem, losses).at(start.in_file()..end).of(&stored.spec.topic)
}

/// Adds to `all`, and returns the segments that a repair writes anew. `lost_end` is a file whose damage
/// may have cost batches after the last that was found.
pub fn report_segments(
    checker: &Checker,
    stored: &StoredLog,
    walk: &Walk,
    manifest: &Manifest,
    lost_end: Option<(PathBuf, &str)>,
    all: &mut Vec<Loss>,
) -> BTreeSet<u32> {
    let (spec, mut rewritten) = (stored.spec, BTreeSet::new());
    let path = |number| checker.layout.file(spec.id.segment(number));
    let partitions = || spec.partitions.iter().copied().zip(&walk.partitions).enumerate();
    let loss = |slot: usize, offsets| {
        Loss::of(spec.partitions[slot], offsets, manifest.partition(slot).start)
    };
    for (number, hole) in walk.holes.iter().enumerate() {
        let gaps = walk.gaps.iter().filter(|gap| gap.holes.contains(&number));
        let open = partitions().filter(|(_, (_, it))| it.open_hole == Some(number));
        let open = open.map(|(_, (partition, it))| Loss::onward(partition, it.next_offset));
        let losses =
            Vec::from_iter(gaps.filter_map(|gap| loss(gap.slot, &gap.offsets)).chain(open));
        all.extend_from_slice(&losses);
        rewritten.insert(hole.span.start.segment());
        checker.report(describe(checker, stored, hole, losses));
    }
    let last = walk.end.segment();
    if checker.has_failed_to_read(&path(last)) && rewritten.insert(last) {
        checker.report(
            Finding::in_records(&path(last), FormatError::Unreadable, Vec::new()).of(&spec.topic),
        );
    }
    if let Some((path, problem)) = lost_end {
        let losses = Vec::from_iter(
            partitions().map(|(_, (it, found))| Loss::onward(it, found.next_offset)),
        );
        all.extend_from_slice(&losses);
        checker.report(Finding::in_records(&path, problem, losses).of(&spec.topic));
        // A start pads the last block in place, which is safe only while a journal has it too.
        rewritten.extend(
            (walk.end.within(BLOCK_BYTES) > 0 && stored.journaled < walk.end).then_some(last),
        );
    }
    for (slot, (_, outcome)) in partitions() {
        for span in &outcome.given_up {
            let loss =
                loss(slot, &span.offsets).map(|it| Loss { producer: Some(span.producer.id), ..it });
            let problem = "the damage leaves it unknown whether a transaction was committed";
            let finding =
                Finding::in_records(&path(*span.segments.start()), problem, Vec::from_iter(loss));
            checker.report(finding.of(&spec.topic));
            rewritten.extend(span.segments.clone());
        }
    }
    rewritten
}
