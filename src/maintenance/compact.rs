//! Compaction: of a partition's packs and settled segments, only each key's last record stays.
//!
//! Memory does not grow with the keys, because they are [`sort`](super::sort)ed, not looked up:
//!
//! 1. Each record gives its key's hash and its *place*: its batch's base offset plus its number there.
//! 2. In the order of hashes, each record but the last of its key is dead, and so is an old tombstone.
//!    So are the records of aborted transactions, and then nobody needs the markers either.
//! 3. In the order of places, the batches are copied into packs without their dead records.
//!
//! A log with a [`RetainSet`] skips the first two steps: its owner says which records are dead.
//!
//! The last batch stays even if it is emptied, so that a consumer's position reaches the end. A batch
//! that would grow much by being compressed again stays whole, and so do the tombstones after it.
//!
//! The hash is keyed, and has 128 bits. Each partition is read twice. Partitions with small batches
//! share pages, so a log of n partitions may be read 2n times.

use std::ops::Range;

use super::packer::Packer;
use super::rewrite::Rewrite;
use super::sort::{Sorted, Sorter};
use crate::base::position::Offset;
use crate::format::batch::{BatchError, BatchHeader, Validator};
use crate::format::manifest::{Horizon, Manifest};
use crate::format::pack::Provenance;
use crate::format::section::Section;
use crate::job::{Ages, Files, Reader, Snapshot};
use crate::replica::RetainSet;
use crate::storage::{Compaction, Cursor, Failure};

const MAX_HORIZONS: usize = 16;
/// The hash of a record that is dead in any case.
const NO_KEY: [u64; 2] = [0, 0];

pub fn tombstones_expire_unix_ms(manifest: &Manifest, compaction: Compaction) -> Option<i64> {
    let oldest = manifest.partitions.iter().filter_map(|partition| partition.horizons.first());
    oldest.map(|horizon| horizon.seen_unix_ms.saturating_add(compaction.tombstone_ms)).min()
}

pub async fn propose(
    files: &Files,
    reader: &mut Reader<'_>,
    manifest: &Manifest,
    stable_segment: u32,
    compaction: Compaction,
) -> Result<Option<Rewrite>, Failure> {
    let (snapshot, first) = (reader.snapshot, manifest.first_segment);
    let mut span = stable_segment.saturating_sub(first);
    for slot in snapshot.slots().filter(|_| compaction.min_lag_ms > 0) {
        reader.slot = slot;
        let ages = Ages::new(manifest, snapshot.unix_ms);
        let young = reader.look(|view| {
            let first = view.start_of(view.last_section());
            let young = view.search(first, |it| {
                ages.has_reached(it, compaction.min_lag_ms) || ages.is_misdated(it)
            })?;
            view.onward(young).map(|it| view.entry(it)).transpose()
        });
        span =
            young.await?.map_or(span, |it| span.min(it.position.segment().saturating_sub(first)));
    }
    let mut dirty_bytes_in = async |span: u32| {
        let mut bytes = 0;
        for slot in snapshot.slots().filter(|_| span > 0) {
            reader.slot = slot;
            let end_bytes = reader.bytes_before_segment(first + span).await?;
            bytes += end_bytes.saturating_sub(manifest.partition(slot).base.bytes);
        }
        Ok::<_, Failure>(bytes)
    };
    let dirty_bytes = dirty_bytes_in(span).await?;
    let clean_bytes: u64 = manifest.sections().map(Section::bytes).sum();
    let is_dirty = dirty_bytes > 0
        && dirty_bytes as f64 >= compaction.dirty_ratio * (dirty_bytes + clean_bytes) as f64;
    let has_old_tombstones =
        tombstones_expire_unix_ms(manifest, compaction).is_some_and(|it| it <= snapshot.unix_ms);
    let is_due = if compaction.retains_by_set {
        snapshot.retain_set.is_some()
    } else {
        is_dirty || has_old_tombstones
    };
    if !is_due {
        return Ok(None);
    }
    // It takes no more than is sure to fit, but tries one segment in any case.
    let room_bytes = files.room().await.bytes;
    while span > 1 && clean_bytes + dirty_bytes_in(span).await? > room_bytes {
        span /= 2;
    }
    Ok(Some(Rewrite::Compact { until: first + span }))
}

pub async fn run(
    files: &Files,
    snapshot: &Snapshot,
    until: u32,
    sort_bytes: usize,
) -> Result<Manifest, Failure> {
    let tombstone_ms = snapshot.spec.lifecycle.compaction.map_or(i64::MAX, |it| it.tombstone_ms);
    let mut compactor = Compactor {
        files,
        reader: Reader::new(files, snapshot),
        packer: Packer::new(files, &snapshot.spec, &snapshot.manifest),
        validator: Validator::new(),
        batch: Vec::new(),
        sort_bytes,
    };
    let mut draft = snapshot.manifest.clone();
    draft.forget_uploads();
    for slot in snapshot.slots() {
        let (reader, partition) = (&mut compactor.reader, draft.partition_mut(slot));
        reader.slot = slot;
        let is_old =
            |it: &Horizon| it.seen_unix_ms.saturating_add(tombstone_ms) <= snapshot.unix_ms;
        let old_horizons = partition.horizons.iter().take_while(|it| is_old(it)).count();
        let old_before = partition.horizons.drain(..old_horizons).next_back().map(|it| it.before);
        let batches = reader.first().await?..reader.first_from_segment(until).await?;
        let has_new = batches.end.batch != partition.base.batches;
        if !has_new && old_before.is_none() && snapshot.retain_set.is_none() {
            continue;
        }
        let end = reader.offset_before(batches.end).await?;

        let (dead, last_tombstone) = match &snapshot.retain_set {
            Some(retain_set) => (compactor.retain(batches.clone(), retain_set).await?, None),
            None => {
                let keys = compactor.sort_keys(batches.clone()).await?;
                compactor.sort_dead(keys, old_before.unwrap_or_default()).await?
            }
        };
        compactor.copy_living(batches, dead).await?;
        partition.packs = compactor.packer.end_partition().await?;
        if last_tombstone >= Some(partition.horizons.last().map_or(Offset(0), |it| it.before)) {
            add_horizon(
                &mut partition.horizons,
                Horizon { before: end, seen_unix_ms: snapshot.unix_ms },
            );
        }
    }
    compactor.reader.rebase(&mut draft, until).await?;
    compactor.reader.release_objects(&mut draft).await?;
    compactor.packer.finish(&mut draft).await?;
    Ok(draft)
}

/// When there are too many, the one that matters least joins the next, whose tombstones go later.
fn add_horizon(horizons: &mut Vec<Horizon>, new: Horizon) {
    horizons.push(new);
    let span_ms = |&at: &usize| horizons[at + 1].seen_unix_ms - horizons[at - 1].seen_unix_ms;
    if horizons.len() > MAX_HORIZONS
        && let Some(at) = (1..MAX_HORIZONS).min_by_key(span_ms)
    {
        horizons.remove(at);
    }
}

struct Compactor<'a> {
    files: &'a Files,
    reader: Reader<'a>,
    packer: Packer<'a>,
    validator: Validator,
    batch: Vec<u8>,
    /// For two sorts, since the one feeds the other.
    sort_bytes: usize,
}

impl<'a> Compactor<'a> {
    /// A row is a hash, and then twice the place, plus one for a tombstone.
    async fn sort_keys(&mut self, mut batches: Range<Cursor>) -> Result<Sorted<'a, 3>, Failure> {
        let mut keys = Sorter::new(self.files, 0, self.sort_bytes / 2);
        // No client learns a log's id, so none can make one key pass for another.
        let secret = self.files.log.0.as_bytes();
        while let Some(provenance) =
            self.reader.read(&mut batches.start, batches.end, &mut self.batch).await?
        {
            let (header, mut next) = (BatchHeader::parse(&self.batch)?, 0);
            if header.is_control() || provenance.aborted.is_some() {
                for number in 0..header.record_count as u64 {
                    keys.make_room().await?;
                    keys.push([NO_KEY[0], NO_KEY[1], (header.base_offset as u64 + number) << 1]);
                }
                continue;
            }
            while next < header.record_count {
                let end = next
                    + keys.make_room().await?.min((header.record_count - next) as usize) as i32;
                self.validator.each_key(&self.batch, next..end, secret, |number, key| {
                    let place = header.base_offset as u64 + number as u64;
                    let last = place << 1 | u64::from(key.is_tombstone);
                    keys.push([(key.hash >> 64) as u64, key.hash as u64, last]);
                })?;
                next = end;
            }
        }
        keys.finish().await
    }

    /// Returns the dead records, and the place of the last tombstone that stays. A row is twice the
    /// place, plus one if no later record has that key.
    async fn sort_dead(
        &self,
        mut keys: Sorted<'a, 3>,
        tombstones_go_before: Offset,
    ) -> Result<(Sorted<'a, 1>, Option<Offset>), Failure> {
        let (mut dead, mut last_tombstone) =
            (Sorter::new(self.files, 1, self.sort_bytes / 2), None);
        while let Some([high, low, last]) = keys.next().await? {
            let (place, is_tombstone) = (Offset((last >> 1) as i64), last & 1 == 1);
            let is_replaced =
                [high, low] == NO_KEY || keys.peek().is_some_and(|next| next[..2] == [high, low]);
            if is_replaced || (is_tombstone && place < tombstones_go_before) {
                dead.make_room().await?;
                dead.push([last & !1 | u64::from(!is_replaced)]);
            } else if is_tombstone {
                last_tombstone = last_tombstone.max(Some(place));
            }
        }
        drop(keys);
        Ok((dead.finish().await?, last_tombstone))
    }

    /// Returns the dead records, like [`Self::sort_dead`].
    async fn retain(
        &mut self,
        mut batches: Range<Cursor>,
        retain_set: &RetainSet,
    ) -> Result<Sorted<'a, 1>, Failure> {
        let (mut dead, mut offsets) = (Sorter::new(self.files, 1, self.sort_bytes / 2), Vec::new());
        while self.reader.read(&mut batches.start, batches.end, &mut self.batch).await?.is_some() {
            self.validator.each_time(&self.batch, |offset, _| offsets.push(offset))?;
            let places = BatchHeader::parse(&self.batch)?.base_offset as u64..;
            for (place, offset) in places.zip(offsets.drain(..)) {
                if offset < retain_set.before.0 && !retain_set.keeps.contains(offset as u64) {
                    dead.make_room().await?;
                    dead.push([place << 1]);
                }
            }
        }
        dead.finish().await
    }

    async fn copy_living(
        &mut self,
        Range { start: mut next, end }: Range<Cursor>,
        mut dead: Sorted<'a, 1>,
    ) -> Result<(), Failure> {
        let (snapshot, slot) = (self.reader.snapshot, self.reader.slot);
        let (packs, partition) =
            (&snapshot.manifest.partition(slot).packs, snapshot.spec.partitions[slot]);
        let (mut is_dead, mut thinned, mut has_kept_dead) = (Vec::new(), Vec::new(), false);
        while let Some(cursor) = self.reader.look(|view| Ok(view.onward(next))).await? {
            let next_dead = dead.peek().map_or(i64::MAX, |[row]| (row >> 1) as i64);
            // A pack that loses nothing and is at least half full stays as it is.
            if let Some(&Section::Pack(pack)) = packs.get(cursor.section)
                && cursor.batch == 0
                && next_dead >= pack.totals.next_offset.0
                && self.packer.is_full(2 * pack.totals.batches, 2 * pack.totals.bytes)
            {
                self.packer.keep(pack).await?;
                next = cursor.at(pack.totals.batches);
                continue;
            }
            let Some(Provenance { arrival, .. }) =
                self.reader.read(&mut next, end, &mut self.batch).await?
            else {
                break;
            };
            let header = BatchHeader::parse(&self.batch)?;
            is_dead.clear();
            is_dead.resize(header.record_count as usize, false);
            let mut live = header.record_count;
            while let Some([row]) = dead.peek()
                && let Some(mark) =
                    is_dead.get_mut((row >> 1).wrapping_sub(header.base_offset as u64) as usize)
            {
                *mark = row & 1 == 0 || !has_kept_dead;
                live -= i32::from(*mark);
                dead.next().await?;
            }
            let is_last = async |reader: &mut Reader| {
                reader.look(|view| Ok(view.onward(next).is_none_or(|it| it >= end))).await
            };
            if live == 0 && !is_last(&mut self.reader).await? {
                continue;
            }
            if live < header.record_count && !header.is_control() {
                match self.validator.thin(&self.batch, |it| !is_dead[it as usize], &mut thinned) {
                    Err(BatchError::TooLong) => has_kept_dead = true,
                    result => result.map(|_| std::mem::swap(&mut self.batch, &mut thinned))?,
                }
            }
            self.packer.push(partition, &self.batch, Provenance { arrival, aborted: None }).await?;
        }
        Ok(())
    }
}
