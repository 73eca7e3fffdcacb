//! Drafts a segment without its holes. Sound batches keep their offsets and their bytes, and empty
//! batches use up the offsets that are given up. Positions change, so the index has to be rebuilt.

use std::ops::Range;

use super::CheckError;
use super::checker::Checker;
use super::drafts::Draft;
use super::gap::Gap;
use super::segments::Walk;
use super::stored_log::StoredLog;
use crate::base::ids::{Epoch, LogId};
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::{self, BatchHeader, HEADER_BYTES, TermSources};
use crate::format::segment::{self, Content, Frame, SEGMENT_HEADER_BYTES};
use crate::format::time::Arrival;
use crate::io::DiskError;
use crate::storage::recovery::Scan;

/// Batches without records that use up `offsets`.
pub fn empty_batches(
    offsets: Range<Offset>,
    leader_epoch: i32,
) -> impl Iterator<Item = [u8; HEADER_BYTES]> {
    (offsets.start.0..offsets.end.0).step_by(i32::MAX as usize).map(move |first| {
        let count = (offsets.end.0 - first).min(i32::MAX.into()) as i32;
        BatchHeader { leader_epoch, ..segment::gap(Offset(first), count) }.encode()
    })
}

struct Writer<'a, 'io> {
    draft: Draft<'a, 'io>,
    log: LogId,
    start: LogPosition,
    epoch: Epoch,
    leader_epoch: i32,
    clock: Option<Arrival>,
    /// It dates the batches whose clock frame may have been in a hole, so none expires early.
    now: Arrival,
}

impl Writer<'_, '_> {
    fn end(&self) -> LogPosition {
        self.start + self.draft.bytes() as usize
    }

    fn put(&mut self, content: Content, payload: &[u8]) -> Result<(), DiskError> {
        // No frame of a draft counts before all are synced.
        let frame =
            Frame { content, payload_bytes: payload.len(), epoch: self.epoch, durable: self.end() };
        self.draft.append(&frame.encode(self.log, self.end(), payload))?;
        self.draft.append(payload)
    }

    fn date(&mut self, arrival: Arrival) -> Result<(), DiskError> {
        match self.clock.replace(arrival) == Some(arrival) {
            true => Ok(()),
            false => self.put(Content::Clock(arrival), &segment::clock(arrival)),
        }
    }

    fn skip(&mut self, partition: u32, offsets: Range<Offset>) -> Result<(), DiskError> {
        let content = Content::Batch { partition, traits: TermSources::default() };
        empty_batches(offsets, self.leader_epoch).try_for_each(|batch| self.put(content, &batch))
    }

    fn fill(
        &mut self,
        partition: u32,
        Gap { offsets, markers, .. }: &Gap,
    ) -> Result<(), DiskError> {
        for (base_offset, (span, verdict)) in (offsets.start.0..).zip(markers) {
            let mut marker = batch::marker(span.producer, *verdict, span.unix_ms);
            let header = BatchHeader::parse(&marker).expect("it has just been built");
            let header = BatchHeader { base_offset, leader_epoch: self.leader_epoch, ..header };
            marker[..HEADER_BYTES].copy_from_slice(&header.encode());
            self.put(Content::Batch { partition, traits: TermSources::default() }, &marker)?;
        }
        self.skip(partition, offsets.start + markers.len() as i64..offsets.end)
    }

    /// Copies the batches in a stretch of its segment that the walk has found sound.
    fn copy(
        &mut self,
        stored: &StoredLog,
        walk: &Walk,
        sound: Range<LogPosition>,
    ) -> Result<(), CheckError> {
        if sound.is_empty() {
            return Ok(());
        }
        let mut scan = Scan::new(stored.source.clone(), sound.start);
        scan.resume(sound.start)?;
        while let Some(found) = scan.next_batch(|_, _| true)?.filter(|it| it.at < sound.end) {
            let (partition, header) = (found.partition, &found.header);
            let slot = stored.spec.slot(partition).expect("it has been walked");
            self.epoch = self.epoch.max(scan.epoch);
            self.date(scan.clock.unwrap_or(self.now))?;
            if walk.partitions[slot].given_up.iter().any(|span| span.has(header)) {
                self.skip(partition, header.offsets())?;
            } else {
                self.put(Content::Batch { partition, traits: found.traits }, scan.batch(&found)?)?;
            }
        }
        match scan.position >= sound.end {
            true => Ok(()),
            false => Err(CheckError::Unsteady(self.draft.path().into())),
        }
    }
}

/// Returns where the log goes on after it.
pub fn segment(
    checker: &Checker,
    stored: &StoredLog,
    walk: &Walk,
    number: u32,
) -> Result<LogPosition, CheckError> {
    let (log, start) = (stored.spec.id, LogPosition::start_of(number));
    let draft = checker.draft(&checker.layout.file(log.segment(number)))?;
    let now = Arrival::at(checker.io.unix_ms());
    let mut writer = Writer {
        draft,
        log,
        start,
        epoch: Epoch::default(),
        leader_epoch: stored.spec.leader_epoch(),
        clock: None,
        now,
    };
    writer.draft.append(&segment::header(log, number))?;
    let mut next = start + SEGMENT_HEADER_BYTES;
    for (index, hole) in
        walk.holes.iter().enumerate().filter(|(_, it)| it.span.start.segment() == number)
    {
        writer.copy(stored, walk, next..hole.span.start)?;
        (writer.epoch, next) = (writer.epoch.max(hole.epoch), hole.span.end);
        for gap in walk.gaps.iter().filter(|gap| gap.holes.start == index) {
            writer.fill(stored.spec.partitions[gap.slot], gap)?;
        }
    }
    writer.copy(stored, walk, next..walk.end.min(start.next_segment()))?;

    let is_last = walk.end.segment() == number;
    if is_last {
        writer.epoch = walk.epoch;
    }
    writer.put(
        if is_last { Content::Padding } else { Content::Seal },
        segment::padding(writer.end()),
    )?;
    let end = if is_last { writer.end() } else { start.next_segment() };
    writer.draft.finish()?;
    Ok(end)
}
