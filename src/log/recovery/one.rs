//! Recovers one log, whose journal records are in its segments already.

use super::scan::{Files, Scan};
use super::{Finding, Recovery, RecoveryError};
use crate::base::ids::{LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::Checkpoint;
use crate::format::envelope::FormatError;
use crate::format::layout;
use crate::format::segment::{self, Content, Frame};
use crate::io::{DirectBuffer, DiskError, FileOp, PathOp};
use crate::log::index::COLUMNS;
use crate::log::open::restore_partitions;
use crate::log::partition::{Partition, UNSYNCED_OFFSETS, slot_of};
use crate::log::{LogSpec, OpenLog};

/// Index blocks are gathered to this many for one write.
const INDEX_BLOCKS_PER_WRITE: u64 = 4;

/// What the end of a log's valid frames is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing follows it.
    Clean,
    /// What follows was never known to be durable, so it was never acknowledged as such.
    TornTail,
    /// Something that was durable is gone or wrong.
    Damage,
}

/// Returns the log, and a checkpoint to save once all that has been written is synced.
pub fn recover(
    recovery: &mut Recovery,
    spec: LogSpec,
    journaled: LogPosition,
) -> Result<(OpenLog, Option<Checkpoint>), RecoveryError> {
    let entries = recovery.io.list(&recovery.layout.log(spec.id))?;
    let files: Files = entries
        .iter()
        .filter_map(|entry| Some((layout::parse_log_file(&entry.name)?, entry.bytes)))
        .collect();
    // A kill may have come between the making of a file and the sync of its name.
    for (&file, _) in files.iter().filter(|&(_, &bytes)| bytes == 0) {
        recovery.needs_sync(&recovery.layout.file(spec.id.file(file)));
    }
    let Some(mut saved) = load_checkpoint(recovery, &spec, &files)? else {
        let (topic, path) = (spec.topic.clone(), recovery.layout.log(spec.id));
        recovery.findings.push(Finding::Damaged { topic, path, at: 0 });
        return Ok((OpenLog::unusable(spec), None));
    };
    let mut redo = Redo::from_checkpoint(recovery, spec, files, &mut saved)?;
    let start = if saved.rebuild_indexes { LogPosition::default() } else { saved.end };
    let mut scan = Scan::new(redo.spec.id, start);
    redo.replay(recovery, &mut scan, &saved)?;

    let (id, end) = (redo.spec.id, scan.position);
    let durable =
        saved.durable.max(journaled).max(scan.durable_by_later_frames(recovery, &redo.files)?);
    drop(scan);
    if end > saved.end {
        // After `kill -9`, what was found may be only in the device's cache.
        (saved.end.segment()..=end.segment())
            .for_each(|number| recovery.needs_sync(&recovery.layout.file(id.segment(number))));
    }
    let verdict = match (end < durable, redo.segments_past(end).next().is_some()) {
        (true, _) => Verdict::Damage,
        (false, true) => Verdict::TornTail,
        (false, false) => Verdict::Clean,
    };
    for number in
        (0..end.segment()).filter(|&number| !redo.files.contains_key(&LogFile::Segment(number)))
    {
        let (topic, path) = (redo.spec.topic.clone(), recovery.layout.file(id.segment(number)));
        recovery.findings.push(Finding::MissingSegment { topic, path });
    }
    if verdict == Verdict::Damage {
        let (topic, path) =
            (redo.spec.topic.clone(), recovery.layout.file(id.segment(end.segment())));
        recovery.findings.push(Finding::Damaged { topic, path, at: end.in_file() });
        // The journals are about to go, so the checkpoint has to remember what they showed.
        let remembered = (durable > saved.durable).then(|| Checkpoint {
            sequence: saved.sequence + 1,
            durable,
            ..saved.clone()
        });
        let readable = (end.max(saved.end) + (BLOCK_BYTES - 1)).block_start();
        let checkpoint = redo.checkpoint(recovery, &saved, readable)?;
        return Ok((OpenLog { spec: redo.spec, checkpoint, is_damaged: true }, remembered));
    }
    if verdict == Verdict::TornTail {
        redo.cut(recovery, end)?;
    }
    let end = redo.close_tail(recovery, end, &saved)?;
    let mut checkpoint = redo.checkpoint(recovery, &saved, end)?;
    let has_news = verdict != Verdict::Clean
        || end != saved.end
        || saved.rebuild_indexes
        || checkpoint.exposes_unsynced != saved.exposes_unsynced;
    checkpoint.sequence += u64::from(has_news);
    let to_save = has_news.then(|| checkpoint.clone());
    Ok((OpenLog { spec: redo.spec, checkpoint, is_damaged: false }, to_save))
}

/// The newer of the log's checkpoints. Without one the segments suffice; `None` if they are gone too.
fn load_checkpoint(
    recovery: &Recovery,
    spec: &LogSpec,
    files: &Files,
) -> Result<Option<Checkpoint>, RecoveryError> {
    let mut found = Vec::new();
    for (&file, &bytes) in
        files.iter().filter(|(file, _)| matches!(file, LogFile::Checkpoint { .. }))
    {
        let path = recovery.layout.file(spec.id.file(file));
        match Checkpoint::decode(spec.id, &recovery.io.open(&path)?.read(0, bytes as usize)?) {
            Err(cause @ FormatError::Newer(_)) => {
                return Err(RecoveryError::unreadable(&path, 0, cause));
            }
            checkpoint => {
                found.extend(checkpoint.ok().filter(|checkpoint| checkpoint.file() == file))
            }
        }
    }
    let has_segments = files.keys().any(|file| matches!(file, LogFile::Segment(_)));
    let from_nothing = || Checkpoint {
        rebuild_indexes: true,
        exposes_unsynced: spec.flush_within.is_some(),
        ..Default::default()
    };
    Ok(found
        .into_iter()
        .max_by_key(|checkpoint| checkpoint.sequence)
        .or_else(|| has_segments.then(from_nothing)))
}

/// A log's partitions, as they are brought up to date.
struct Redo {
    spec: LogSpec,
    files: Files,
    partitions: Vec<Partition>,
}

impl Redo {
    /// Starts from `saved`, or from nothing if an index file is lost, which `saved` then records.
    fn from_checkpoint(
        recovery: &mut Recovery,
        spec: LogSpec,
        files: Files,
        saved: &mut Checkpoint,
    ) -> Result<Self, DiskError> {
        let mut partitions = restore_partitions(&spec, saved.partitions.clone());
        let mut arrays = partitions
            .iter()
            .flat_map(|partition| COLUMNS.map(|column| partition.index.array(column)));
        let is_lost = arrays
            .any(|array| files.get(&array.file().file).copied().unwrap_or(0) < array.file_bytes());
        drop(arrays);
        if is_lost && !saved.rebuild_indexes {
            // Saved first, so that a half rebuilt index is never taken for a whole one.
            (saved.rebuild_indexes, saved.sequence) = (true, saved.sequence + 1);
            let path = recovery.layout.file(spec.id.file(saved.file()));
            recovery.write(&path, 0, &DirectBuffer::padded(&saved.encode(spec.id)))?;
            recovery.sync()?;
        }
        if saved.rebuild_indexes {
            tracing::warn!(
                "rebuilding the indexes in {:?} of topic {}",
                recovery.layout.log(spec.id),
                spec.topic
            );
            partitions = restore_partitions(&spec, Vec::new());
        }
        Ok(Self { spec, files, partitions })
    }

    fn replay<'b, 'io>(
        &mut self,
        recovery: &mut Recovery<'b, 'io>,
        scan: &mut Scan<'b, 'io>,
        saved: &Checkpoint,
    ) -> Result<(), RecoveryError> {
        let now_ms = recovery.io.unix_ms();
        loop {
            if scan.position >= saved.end {
                scan.epoch = scan.epoch.max(saved.epoch);
            }
            let follows = |partition, header: &BatchHeader| {
                let next = slot_of(&self.partitions, partition)
                    .map(|slot| self.partitions[slot].index.totals().next_offset.0);
                next == Some(header.base_offset) && header.last_offset_delta >= 0
            };
            let Some((partition, header, at)) = scan.next_batch(recovery, &self.files, follows)?
            else {
                return Ok(());
            };
            let slot = slot_of(&self.partitions, partition).expect("the batch was accepted");
            self.partitions[slot].apply(&header, at, now_ms);
            write_index(recovery, &mut self.partitions[slot], INDEX_BLOCKS_PER_WRITE)?;
        }
    }

    /// The segments that have bytes at or after `end`, the last first.
    fn segments_past(&self, end: LogPosition) -> impl Iterator<Item = u32> {
        self.files.iter().rev().filter_map(move |(file, &bytes)| match *file {
            LogFile::Segment(number) if LogPosition::start_of(number) + bytes as usize > end => {
                Some(number)
            }
            _ => None,
        })
    }

    fn cut(&self, recovery: &mut Recovery, end: LogPosition) -> Result<(), DiskError> {
        for number in self.segments_past(end) {
            let path = recovery.layout.file(self.spec.id.segment(number));
            if number > end.segment() {
                recovery.io.path(&path, PathOp::Remove)?;
            } else {
                let bytes = end.in_file().next_multiple_of(BLOCK_BYTES as u64);
                recovery.io.open(&path)?.perform(FileOp::Truncate { bytes })?;
            }
            recovery.needs_sync(&path);
        }
        Ok(())
    }

    /// Skips the offsets that may have been seen and lost, and pads the last block. Returns the new
    /// end. What that block holds is in a journal too, or was never acknowledged as synced.
    fn close_tail(
        &mut self,
        recovery: &mut Recovery,
        end: LogPosition,
        saved: &Checkpoint,
    ) -> Result<LogPosition, DiskError> {
        if end == end.block_start() && !saved.exposes_unsynced {
            return Ok(end);
        }
        let (log, start) = (self.spec.id, end.block_start());
        let path = recovery.layout.file(log.segment(end.segment()));
        let mut bytes = match end.in_file() {
            0 => segment::header(log, end.segment()).to_vec(),
            _ => recovery
                .io
                .open(&path)?
                .read(start.in_file(), BLOCK_BYTES)?
                .iter()
                .copied()
                .take(end.since(start))
                .collect(),
        };
        // Nothing since the checkpoint has been synced by this recovery yet.
        let frame = Frame {
            content: Content::Padding,
            payload_bytes: 0,
            epoch: recovery.epoch,
            durable: saved.durable,
        };
        if saved.exposes_unsynced {
            for partition in &mut self.partitions {
                let gap = segment::gap(partition.index.totals().next_offset, UNSYNCED_OFFSETS);
                partition.apply(&gap, start + bytes.len(), 0);
                let content = Content::Batch { partition: partition.number };
                append_frame(&mut bytes, log, start, Frame { content, ..frame }, &gap.encode());
            }
        }
        let zeros = segment::padding(start + bytes.len());
        append_frame(&mut bytes, log, start, frame, zeros);
        recovery.write(&path, start.in_file(), &DirectBuffer::padded(&bytes))?;
        Ok(start + bytes.len())
    }

    /// Writes out the indexes, and describes the log as ending at `end`.
    fn checkpoint(
        &mut self,
        recovery: &mut Recovery,
        saved: &Checkpoint,
        end: LogPosition,
    ) -> Result<Checkpoint, DiskError> {
        self.partitions.iter_mut().try_for_each(|partition| write_index(recovery, partition, 1))?;
        Ok(Checkpoint {
            sequence: saved.sequence,
            epoch: recovery.epoch,
            end,
            durable: end,
            exposes_unsynced: self.spec.flush_within.is_some(),
            rebuild_indexes: false,
            partitions: self.partitions.iter().map(Partition::snapshot).collect(),
        })
    }
}

/// Appends a frame to `bytes`, which lie at `start`.
fn append_frame(bytes: &mut Vec<u8>, log: LogId, start: LogPosition, frame: Frame, payload: &[u8]) {
    bytes.extend(Frame { payload_bytes: payload.len(), ..frame }.encode(
        log,
        start + bytes.len(),
        payload,
    ));
    bytes.extend(payload);
}

fn write_index(
    recovery: &mut Recovery,
    partition: &mut Partition,
    min_blocks: u64,
) -> Result<(), DiskError> {
    for column in COLUMNS {
        let array = partition.index.array_mut(column);
        let blocks = array.blocks()..array.full_blocks();
        if blocks.end - blocks.start >= min_blocks {
            let mut buffer = DirectBuffer::new((blocks.end - blocks.start) as usize * BLOCK_BYTES);
            array.encode(blocks.clone(), &mut buffer);
            recovery.write(&recovery.layout.file(array.file()), array.file_bytes(), &buffer)?;
            array.stored(blocks.end);
        }
    }
    Ok(())
}
