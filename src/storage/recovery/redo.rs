//! Brings a log's partitions and its last segment up to date with the frames after its checkpoint.

use std::ops::Range;

use super::context::Recovery;
use super::error::RecoveryError;
use super::saved::{Files, index_files};
use super::scan::{Found, Item, Scan};
use crate::base::ids::{Epoch, FileId, LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::Checkpoint;
use crate::format::consensus::{Consensus, Control, Pending, RaftEntry};
use crate::format::manifest::Manifest;
use crate::format::segment::{self, Content, Frame, UNSYNCED_OFFSETS};
use crate::format::time::Arrival;
use crate::io::{DirectBuffer, DiskError, FileOp, PathOp};
use crate::partition::{Array, COLUMNS, LogEntry, Partition};
use crate::storage::Entries;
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
    /// Of a replicated log.
    entries: Option<Entries>,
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
        let entries = saved.consensus.clone().map(|it| Entries::restore(*it));
        Ok(Self { spec, files, manifest, partitions, entries })
    }

    pub fn into_log(self, checkpoint: Checkpoint, health: Health) -> OpenLog {
        let Self { spec, files, manifest, partitions, .. } = self;
        let index = |slot: usize| partitions[slot].index();
        let has_obsolete_files = files.into_keys().any(obsolete(&spec, &manifest, index));
        OpenLog {
            spec,
            checkpoint,
            manifest,
            has_obsolete_files,
            health,
            is_damaged: health != Health::Sound,
        }
    }

    /// Returns false if it has met frames that are intact and do not fit those before them.
    pub fn replay<'b, 'io>(
        &mut self,
        recovery: &mut Recovery<'b, 'io>,
        scan: &mut Scan<'b, 'io>,
        saved: &Checkpoint,
    ) -> Result<bool, RecoveryError> {
        let now = Arrival::at(recovery.io.unix_ms());
        scan.clock = saved.clock.filter(|_| !saved.rebuild_indexes);
        scan.copied_until =
            saved.consensus.as_ref().map_or_else(LogPosition::default, |_| saved.end);
        loop {
            if scan.position >= saved.end {
                scan.epoch = scan.epoch.max(saved.epoch);
            }
            // A replica's entries may be void, so their offsets are checked when they are applied.
            let accepts = |partition, header: &BatchHeader| match self.entries {
                Some(_) => self.spec.slot(partition).is_some(),
                None => self.follows(partition, header),
            };
            let Some(item) = scan.next_item(accepts)? else { return Ok(true) };
            let is_sound = match item {
                Item::Batch(Found { partition, header, traits, verdict, number, at }) => {
                    let entry = LogEntry {
                        header,
                        traits,
                        verdict,
                        number,
                        arrival: scan.clock.unwrap_or(now),
                    };
                    let is_in_object =
                        saved.consensus.is_some() && self.is_before_base(partition, &header);
                    match (&mut self.entries, &saved.consensus) {
                        (Some(entries), _) if at >= saved.end => {
                            let entry = RaftEntry::Batch { partition, entry };
                            entries.push(Pending { frame: at..scan.position, entry });
                            true
                        }
                        (_, Some(consensus)) if !consensus.has_applied(at) => true,
                        // An object that has taken the place of earlier segments may reach into this one.
                        _ if is_in_object => true,
                        // On a single node, whatever recovery finds is committed.
                        _ => self.apply(recovery, partition, &entry, at)?,
                    }
                }
                Item::Control(_, frame) if frame.start < saved.end => true,
                Item::Control(control, frame) => self.replay_control(recovery, control, frame)?,
            };
            if !is_sound {
                return Ok(false);
            }
        }
    }

    fn replay_control(
        &mut self,
        recovery: &mut Recovery,
        control: Control,
        frame: Range<LogPosition>,
    ) -> Result<bool, DiskError> {
        let Some(entries) = &mut self.entries else { return Ok(false) };
        let mut committed = 0;
        match control {
            Control::State { vote, committed: index } => {
                entries.set_vote(vote);
                committed = index;
            }
            Control::Cut(index) => entries.cut(index, frame.start),
            Control::Recovered(members) => entries.recover(members),
            Control::Noop(_) | Control::Trim(..) | Control::Uploaded(..) => entries
                .push(Pending { frame, entry: control.into_entry().expect("these are entries") }),
            Control::Members(epoch, members) => {
                // A leader proposes a change of members only once the one before is committed. Without
                // this, a replica could come back two changes behind, which Raft does not allow for.
                let before = entries
                    .pending()
                    .iter()
                    .rposition(|it| matches!(it.entry, RaftEntry::Members(..)));
                committed = before.map_or(0, |at| entries.applied() + 1 + at as u64);
                entries.push(Pending { frame, entry: RaftEntry::Members(epoch, members.into()) });
            }
        }
        while let Some(Pending { frame, entry }) =
            self.entries.as_mut().and_then(|it| it.apply_next(committed))
        {
            if let RaftEntry::Batch { partition, entry } = entry
                && !self.apply(recovery, partition, &entry, frame.start)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_before_base(&self, partition: u32, header: &BatchHeader) -> bool {
        let base = self.spec.slot(partition).map(|slot| self.manifest.partition(slot).base);
        base.is_some_and(|it| header.base_offset < it.next_offset.0)
    }

    fn follows(&self, partition: u32, header: &BatchHeader) -> bool {
        let next = self.spec.slot(partition).map(|slot| self.partitions[slot].end().0);
        next.is_some_and(|it| header.may_follow(it)) && header.last_offset_delta >= 0
    }

    /// Returns false if the entry does not follow its partition's last.
    fn apply(
        &mut self,
        recovery: &mut Recovery,
        partition: u32,
        entry: &LogEntry,
        at: LogPosition,
    ) -> Result<bool, DiskError> {
        let Some(slot) =
            self.spec.slot(partition).filter(|_| self.follows(partition, &entry.header))
        else {
            return Ok(false);
        };
        let partition = &mut self.partitions[slot];
        partition.apply(entry, at);
        #[cfg(test)]
        if crate::base::planted::Bug::ForgottenProducers.is_planted() {
            partition.forget_producers(i64::MAX);
        }
        partition.on_committed(partition.end());
        write_index(recovery, partition, INDEX_BLOCKS_PER_WRITE).map(|()| true)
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
                let gap = BatchHeader { leader_epoch: self.spec.leader_epoch(), ..gap };
                let traits = Default::default();
                let entry =
                    LogEntry { header: gap, traits, verdict: None, number: 0, arrival: now };
                partition.apply(&entry, start + bytes.len());
                let content = Content::Batch { partition: partition.number(), traits };
                append_frame(&mut bytes, log, start, Frame { content, ..frame }, &gap.encode());
            }
        }
        write_padded(recovery, log, start, bytes, saved.durable)
    }

    /// For a single node's log that becomes a cluster's. Nothing is known of the producers that it has forgotten.
    fn founding_consensus(&self, epoch: Epoch) -> Option<Box<Consensus>> {
        let mut consensus = self.spec.founding_consensus()?;
        consensus.first_remembered = epoch.first_producer_id();
        Some(consensus)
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
            exposes_unsynced: self.spec.flush_within.is_some() && !recovery.only_recovers,
            rebuild_indexes: false,
            clock: None,
            partitions: self.partitions.iter().map(Partition::snapshot).collect(),
            consensus: self
                .entries
                .as_ref()
                .map(|it| it.saved().clone().into())
                .or_else(|| self.founding_consensus(recovery.epoch)),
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
