//! Brings a log's partitions and its last segment up to date with the frames after its checkpoint.

use std::ops::Range;

use super::context::Recovery;
use super::error::RecoveryError;
use super::saved::{Files, index_files};
use super::scan::{Found, Scan};
use crate::base::ids::{FileId, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::Manifest;
use crate::format::segment::{self, Content, Frame, UNSYNCED_OFFSETS};
use crate::format::time::Arrival;
use crate::io::{DirectBuffer, DiskError, FileOp, PathOp};
use crate::partition::{Array, COLUMNS, LogEntry, Partition};
use crate::storage::log::Health;
use crate::storage::obsolete::obsolete;
use crate::storage::open::OpenLog;
use crate::storage::spec::LogSpec;

/// Index blocks are gathered to this many for one write.
const INDEX_BLOCKS_PER_WRITE: u64 = 4;

/// A log's partitions, as they are brought up to date.
pub struct Redo {
    pub spec: LogSpec,
    pub files: Files,
    pub manifest: Manifest,
    partitions: Vec<Partition>,
}

impl Redo {
    /// Starts from `saved`, or from the manifest's base if that is later or an index file is lost,
    /// which `saved` then records.
    pub fn from_checkpoint(
        recovery: &mut Recovery,
        spec: LogSpec,
        files: Files,
        manifest: Manifest,
        saved: &mut Checkpoint,
    ) -> Result<Self, DiskError> {
        let mut partitions =
            Partition::restore_all(spec.id, &spec.partitions, saved.partitions.clone());
        let is_short = |(file, bytes): &(FileId, Range<u64>)| {
            files.get(&file.file).copied().unwrap_or(0) < bytes.end
        };
        let is_lost = saved.end.segment() < manifest.first_segment
            || index_files(spec.id, &manifest, saved).iter().any(is_short);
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
            for (slot, partition) in partitions.iter_mut().enumerate() {
                *partition =
                    Partition::starting_at(spec.id, partition.number(), manifest.partition(slot));
            }
        }
        Ok(Self { spec, files, manifest, partitions })
    }

    pub fn into_log(self, checkpoint: Checkpoint, health: Health) -> OpenLog {
        let Self { spec, files, manifest, partitions } = self;
        let index = |slot: usize| partitions[slot].index();
        let has_obsolete_files = files.into_keys().any(obsolete(&spec, &manifest, index));
        OpenLog { spec, checkpoint, manifest, has_obsolete_files, health }
    }

    pub fn replay<'b, 'io>(
        &mut self,
        recovery: &mut Recovery<'b, 'io>,
        scan: &mut Scan<'b, 'io>,
        saved: &Checkpoint,
    ) -> Result<(), RecoveryError> {
        let now = Arrival::at(recovery.io.unix_ms());
        scan.clock = saved.clock.filter(|_| !saved.rebuild_indexes);
        loop {
            if scan.position >= saved.end {
                scan.epoch = scan.epoch.max(saved.epoch);
            }
            let follows = |partition, header: &BatchHeader| {
                let next = self.spec.slot(partition).map(|slot| self.partitions[slot].end().0);
                next == Some(header.base_offset) && header.last_offset_delta >= 0
            };
            let Some(Found { partition, header, traits, verdict, at, .. }) =
                scan.next_batch(follows)?
            else {
                return Ok(());
            };
            let slot = self.spec.slot(partition).expect("the batch follows one of its partition");
            let (partition, arrival) = (&mut self.partitions[slot], scan.clock.unwrap_or(now));
            partition.apply(&LogEntry { header, traits, verdict, arrival }, at);
            #[cfg(test)]
            if crate::base::planted::Bug::ForgottenProducers.is_planted() {
                partition.forget_producers(i64::MAX);
            }
            // On a single node, whatever recovery finds is committed.
            partition.on_committed(partition.end());
            write_index(recovery, partition, INDEX_BLOCKS_PER_WRITE)?;
        }
    }

    /// The segments that have bytes at or after `end`, the last first.
    pub fn segments_past(&self, end: LogPosition) -> impl Iterator<Item = u32> {
        self.files.iter().rev().filter_map(move |(file, &bytes)| match *file {
            LogFile::Segment(number) if LogPosition::start_of(number) + bytes as usize > end => {
                Some(number)
            }
            _ => None,
        })
    }

    pub fn cut(&self, recovery: &mut Recovery, end: LogPosition) -> Result<(), DiskError> {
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
    pub fn close_tail(
        &mut self,
        recovery: &mut Recovery,
        end: LogPosition,
        saved: &Checkpoint,
    ) -> Result<LogPosition, DiskError> {
        if end == end.block_start() && !saved.exposes_unsynced {
            return Ok(end);
        }
        let (log, start) = (self.spec.id, end.block_start());
        let mut bytes = last_block(recovery, log, end)?;
        // Nothing since the checkpoint has been synced by this recovery yet.
        let frame = Frame {
            content: Content::Padding,
            payload_bytes: 0,
            epoch: recovery.epoch,
            durable: saved.durable,
        };
        if saved.exposes_unsynced {
            let now = Arrival::at(recovery.io.unix_ms());
            let clock = Frame { content: Content::Clock(now), ..frame };
            append_frame(&mut bytes, log, start, clock, &segment::clock(now));
            for partition in &mut self.partitions {
                let gap = segment::gap(partition.end(), UNSYNCED_OFFSETS);
                let gap = BatchHeader { leader_epoch: self.spec.leader_epoch, ..gap };
                let traits = Default::default();
                let entry = LogEntry { header: gap, traits, verdict: None, arrival: now };
                partition.apply(&entry, start + bytes.len());
                let content = Content::Batch { partition: partition.number(), traits };
                append_frame(&mut bytes, log, start, Frame { content, ..frame }, &gap.encode());
            }
        }
        write_padded(recovery, log, start, bytes, saved.durable)
    }

    /// Writes out the indexes, and describes the log as ending at `end`.
    pub fn checkpoint(
        &mut self,
        recovery: &mut Recovery,
        saved: &Checkpoint,
        end: LogPosition,
    ) -> Result<Checkpoint, DiskError> {
        self.partitions.iter_mut().try_for_each(|partition| write_index(recovery, partition, 1))?;
        let known = saved.segment_opened_unix_ms.filter(|_| end.segment() == saved.end.segment());
        let has_grown = end != saved.end && end.in_file() > 0;
        Ok(Checkpoint {
            segment_opened_unix_ms: known.or(has_grown.then(|| recovery.io.unix_ms())),
            sequence: saved.sequence,
            manifest_sequence: self.manifest.sequence,
            epoch: recovery.epoch,
            end,
            durable: end,
            exposes_unsynced: self.spec.flush_within.is_some(),
            rebuild_indexes: false,
            clock: None,
            partitions: self.partitions.iter().map(Partition::snapshot).collect(),
        })
    }
}

/// The part of its block that lies before `end`. A segment without any gets its header.
pub fn last_block(recovery: &Recovery, log: LogId, end: LogPosition) -> Result<Vec<u8>, DiskError> {
    if end.in_file() == 0 {
        return Ok(segment::header(log, end.segment()).to_vec());
    }
    let file = recovery.io.open(&recovery.layout.file(log.segment(end.segment())))?;
    let block = file.read(end.block_start().in_file(), BLOCK_BYTES)?;
    Ok(block.iter().copied().take(end.within(BLOCK_BYTES)).collect())
}

/// Writes `bytes` at `start`, with padding after them. Returns where that ends.
pub fn write_padded(
    recovery: &mut Recovery,
    log: LogId,
    start: LogPosition,
    mut bytes: Vec<u8>,
    durable: LogPosition,
) -> Result<LogPosition, DiskError> {
    let frame =
        Frame { content: Content::Padding, payload_bytes: 0, epoch: recovery.epoch, durable };
    let zeros = segment::padding(start + bytes.len());
    append_frame(&mut bytes, log, start, frame, zeros);
    let path = recovery.layout.file(log.segment(start.segment()));
    recovery.write(&path, start.in_file(), &DirectBuffer::padded(&bytes))?;
    Ok(start + bytes.len())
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
        let array = partition.array_mut(column);
        if array.full_blocks() - array.blocks() < min_blocks {
            continue;
        }
        for (file, blocks) in array.files(array.blocks()..array.full_blocks()) {
            let bytes = Array::bytes_of(&blocks);
            let mut buffer = DirectBuffer::new((bytes.end - bytes.start) as usize);
            array.encode(blocks.clone(), &mut buffer);
            recovery.write(&recovery.layout.file(file), bytes.start, &buffer)?;
            array.stored(blocks.end);
        }
    }
    Ok(())
}
