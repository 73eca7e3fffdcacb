//! Checks a local pack, and drafts it without its holes.

use std::ops::Range;

use super::checker::Checker;
use super::derived::{bad_cells, cell_bytes};
use super::rewrite::empty_batches;
use super::{CheckError, Finding, Loss};
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::Totals;
use crate::format::envelope::HEADER_BYTES;
use crate::format::index::Shape;
use crate::format::pack::{self, Pack, Provenance};
use crate::format::segment::Content;
use crate::format::time::Arrival;
use crate::io::DiskError;
use crate::storage::LogSpec;
use crate::storage::recovery::{frame_at, search};

/// A pack, with what the manifest says of its partition.
pub struct Packed<'a> {
    pub spec: &'a LogSpec,
    pub partition: u32,
    pub pack: Pack,
    /// Nothing before this offset is both in the pack and served.
    pub start: Offset,
}

enum Piece<'a> {
    /// With the first offset of its transaction, if that was aborted.
    Batch(&'a [u8], Range<Offset>, Option<Offset>),
    /// Its bytes, and the offsets between the batches around it. Compaction may have taken some.
    Hole(Range<u64>, Range<Offset>),
}

impl Packed<'_> {
    /// Reports its damage, and adds to `losses`. Returns the pack as a repair leaves it.
    pub fn check(&self, checker: &Checker, losses: &mut Vec<Loss>) -> Result<Pack, CheckError> {
        let (findings, has_holes) = self.find_damage(checker)?;
        let is_damaged = !findings.is_empty();
        for finding in findings {
            losses.extend_from_slice(&finding.losses);
            checker.report(finding.of(&self.spec.topic));
        }
        Ok(if is_damaged && checker.repairs {
            self.rewrite(checker, has_holes)?
        } else {
            self.pack
        })
    }

    /// Also returns whether any of it is in the records.
    pub fn find_damage(&self, checker: &Checker) -> Result<(Vec<Finding>, bool), CheckError> {
        let Self { spec, pack, .. } = self;
        let (file, mut findings) = (spec.id.file(pack.file()), Vec::new());
        let path = checker.layout.file(file);
        self.walk(checker, |piece| {
            if let Piece::Hole(bytes, offsets) = piece {
                let losses = Vec::from_iter(Loss::of(self.partition, &offsets, self.start));
                findings.push(
                    Finding::in_records(&path, "its records are damaged or missing", losses)
                        .at(bytes),
                );
            }
            Ok(())
        })?;
        let has_holes = !findings.is_empty();
        if !has_holes {
            let checked = pack.check_header(spec.id, checker.open(&path)?.from(0, HEADER_BYTES)?);
            let header = checked.is_err().then_some(0..HEADER_BYTES as u64);
            let cells = bad_cells(checker, file, cell_bytes(spec, pack))?.map(|(bytes, _)| bytes);
            let finding = |bytes| {
                Finding::in_records(&path, "its header or its index is damaged", Vec::new())
                    .at(bytes)
            };
            findings.extend(header.into_iter().chain(cells).map(finding));
        }
        Ok((findings, has_holes))
    }

    fn walk(
        &self,
        checker: &Checker,
        mut visit: impl FnMut(Piece) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        let (log, end) = (self.spec.id, self.pack.end());
        let mut window = checker.open(&checker.layout.file(log.file(self.pack.file())))?;
        let (mut at, mut next_offset) = (self.pack.position_after(0, 0), self.start);
        let mut hole: Option<LogPosition> = None;
        while at < end {
            let own = frame_at(&mut window, log, at)?.and_then(|(frame, batch)| {
                let Content::Batch { partition, .. } = frame.content else { return None };
                let is_own = partition == self.partition;
                Some((frame, batch, BatchHeader::parse(batch).ok().filter(|_| is_own)?))
            });
            let Some((frame, batch, header)) = own else {
                hole.get_or_insert(at);
                at = search(&mut window, log, at + 1..end)?.map_or(end, |(at, _)| at);
                continue;
            };
            let first = Offset(header.base_offset);
            if let Some(hole) = hole.take() {
                visit(Piece::Hole(hole.in_file()..at.in_file(), next_offset..first))?;
            }
            next_offset = header.offsets().end;
            visit(Piece::Batch(batch, first..next_offset, pack::aborted_from(&frame)))?;
            at = at + frame.total_bytes();
        }
        let last = |hole: LogPosition| {
            Piece::Hole(hole.in_file()..end.in_file(), next_offset..self.pack.totals.next_offset)
        };
        hole.map(last).map_or(Ok(()), visit)
    }

    /// A hole may have had a marker. Without it a consumer would take the producer's later records for
    /// aborted too, so the aborted ones are left out, as compaction leaves them out.
    fn rewrite(&self, checker: &Checker, has_holes: bool) -> Result<Pack, DiskError> {
        let (log, now_ms) = (self.spec.id, checker.io.unix_ms());
        let (mut pack, mut entries) = (Pack { totals: Totals::NONE, ..self.pack }, Vec::new());
        let mut draft = checker.draft(&checker.layout.file(log.file(pack.file())))?;
        draft.append(&pack.header(log))?;
        let mut push = |batch: &[u8], aborted| {
            let provenance = Provenance { arrival: Some(Arrival::at(now_ms)), aborted };
            let (frame, entry) =
                pack.push(log, self.partition, batch, provenance).expect("it has been parsed");
            entries.extend(entry.encode());
            draft.append(&frame).and_then(|()| draft.append(batch))
        };
        self.walk(checker, |piece| match piece {
            Piece::Batch(batch, _, aborted) if aborted.is_none() || !has_holes => {
                push(batch, aborted)
            }
            Piece::Batch(_, offsets, _) | Piece::Hole(_, offsets) => {
                empty_batches(offsets, self.spec.leader_epoch())
                    .try_for_each(|batch| push(&batch, None))
            }
        })?;
        draft.fill_block();
        let per_cell = Shape::PACKED.items_per_cell();
        for (first, fields) in
            (0..).step_by(per_cell).zip(entries.chunks(per_cell * Shape::PACKED.fields))
        {
            draft.append(&pack.cell(log, first).encode(fields))?;
        }
        draft.finish().map(|()| pack)
    }
}
