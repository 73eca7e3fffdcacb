//! What a decoded value has to satisfy before anything computes with it.
//!
//! A checksum shows that bytes are as they were written, not that they were right. Bad memory or a
//! bug can seal nonsense, and anyone who can write to a bucket can. So each number that is added to,
//! looped up to or allocated by has a bound here, and a value beyond it is damage like any other.

use std::collections::{BTreeMap, BTreeSet};

use super::batch::Rule;
use super::checkpoint::{self, Checkpoint, Totals};
use super::envelope::{self, FormatError};
use super::index::{Shape, Word};
use super::keys::{self, Coverage, chained, sorted};
use super::manifest::{self, Manifest};
use super::metadata::{Change, Snapshot, Topic};
use super::pack::Pack;
use super::segment::FRAME_HEADER_BYTES;
use super::{bucket, journal};
use crate::base::ids::{Column, Epoch, LogId, TopicId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::{LogPosition, Offset};

/// No offset, count, size or time of the broker's own gets here, and two of them can be added.
const FAR: u64 = 1 << 61;
/// Of an index's array or file.
const MAX_BLOCKS: u64 = 1 << 40;

pub trait Validate: Sized {
    fn is_valid(&self) -> bool;

    fn checked(self) -> Result<Self, FormatError> {
        if self.is_valid() { Ok(self) } else { Err(FormatError::Contents) }
    }
}

fn is_time(unix_ms: i64) -> bool {
    unix_ms.unsigned_abs() < FAR
}

impl Validate for Offset {
    fn is_valid(&self) -> bool {
        (self.0 as u64) < FAR
    }
}

impl Validate for Epoch {
    fn is_valid(&self) -> bool {
        self.0 < 1 << 31
    }
}

/// Those of a partition from its first offset on.
impl Validate for Totals {
    fn is_valid(&self) -> bool {
        self.next_offset.is_valid()
            && (self.next_offset.0.min(1)..=self.next_offset.0).contains(&(self.batches as i64))
            && self.batches < MAX_BLOCKS * Shape::of(Column::Batches).items_per_block() as u64
            && self.bytes < FAR
    }
}

impl Validate for Checkpoint {
    fn is_valid(&self) -> bool {
        self.sequence < FAR
            && self.end.pack().is_none()
            && self.segment_opened_unix_ms.is_none_or(is_time)
            && self.partitions.iter().all(Validate::is_valid)
    }
}

impl Validate for checkpoint::Partition {
    fn is_valid(&self) -> bool {
        self.totals.is_valid()
            && self.producers.values().all(|it| is_time(it.seen_unix_ms))
            && self.transactions.iter().all(|it| it.before.is_valid())
            && index_fits(self) == Some(true)
    }
}

/// Whether the index ends with the partition's last offset and last batch.
fn index_fits(partition: &checkpoint::Partition) -> Option<bool> {
    let checkpoint::Partition { totals, offsets, batches, aborts, .. } = partition;
    let (mut from, mut dense) = (Offset(0), totals.next_offset.0 as u64);
    for gap in &partition.gaps {
        let is_inside = (from..totals.next_offset).contains(&gap.first)
            && (1..=totals.next_offset - gap.first).contains(&gap.count);
        (from, dense) =
            is_inside.then(|| (gap.first + gap.count, dense - (gap.count - 1) as u64))?;
    }
    let length = |column, array: &checkpoint::Array| {
        let shape = Shape::of(column);
        let fields = shape.expand(&array.rest).count();
        (array.blocks < MAX_BLOCKS && fields.is_multiple_of(shape.fields))
            .then(|| array.blocks * shape.items_per_block() as u64 + (fields / shape.fields) as u64)
    };
    length(Column::Aborts, aborts)?;
    let ends_well = match Vec::from_iter(Shape::of(Column::Offsets).expand(&offsets.rest))[..] {
        [.., ends, before] => {
            ends >> (dense.checked_sub(1)? % Word::OFFSETS) == 1
                && before.checked_add(ends.count_ones().into())? == totals.batches
        }
        _ => dense == 0,
    };
    Some(
        ends_well
            && length(Column::Offsets, offsets)? == dense.div_ceil(Word::OFFSETS)
            && length(Column::Batches, batches)? == totals.batches,
    )
}

impl Validate for Manifest {
    fn is_valid(&self) -> bool {
        let next_upload = self.first_segment.saturating_add(self.uploads.len() as u32);
        self.sequence < FAR
            && LogPosition::start_of(next_upload).pack().is_none()
            && is_pack_number(self.next_pack)
            && self.upgraded_unix_ms.is_none_or(is_time)
            && self.uploads.iter().all(|it| it.bytes <= u32::MAX.into())
            && self.partitions.iter().all(Validate::is_valid)
    }
}

impl Validate for manifest::Partition {
    fn is_valid(&self) -> bool {
        self.start.is_valid()
            && self.base.is_valid()
            && self.base_aborts <= self.base.batches
            && self.packs.iter().chain(&self.copies).all(Validate::is_valid)
            && self.horizons.iter().all(|it| it.before.is_valid() && is_time(it.seen_unix_ms))
            && self.cuts.iter().all(|it| it.end.is_valid())
    }
}

/// A position has two bits of a pack's number for its kind.
fn is_pack_number(number: u32) -> bool {
    number < 1 << 30
}

/// Its frames end within its file.
impl Validate for Pack {
    fn is_valid(&self) -> bool {
        let Totals { next_offset, batches, bytes, .. } = self.totals;
        let start = self.remote.map_or(envelope::HEADER_BYTES as u32, |it| it.frames_at);
        let frames_bytes = batches.saturating_mul(FRAME_HEADER_BYTES as u64).saturating_add(bytes);
        is_pack_number(self.number)
            && next_offset.is_valid()
            && frames_bytes <= (u32::MAX - start).into()
    }
}

impl Validate for bucket::Inventory {
    fn is_valid(&self) -> bool {
        self.manifest.is_valid()
    }
}

impl Validate for bucket::Owner {
    fn is_valid(&self) -> bool {
        self.epoch.is_valid() && self.changes < FAR && self.restores < u16::MAX
    }
}

impl Validate for bucket::Claims {
    fn is_valid(&self) -> bool {
        self.owners.iter().all(Validate::is_valid)
    }
}

impl Validate for journal::Header {
    fn is_valid(&self) -> bool {
        self.epoch.is_valid()
            && (1..=64 << 30).contains(&self.ring_bytes)
            && self.round_bytes <= 64 << 20
            && self.start < FAR
    }
}

/// Its bytes lie within one segment.
impl Validate for journal::Record<'_> {
    fn is_valid(&self) -> bool {
        self.at.pack().is_none() && self.at.in_file() + self.bytes.len() as u64 <= u32::MAX.into()
    }
}

impl Validate for keys::Header {
    fn is_valid(&self) -> bool {
        let has_parts = match self.shape {
            keys::Shape::Chained(shape) => chained_fits(shape, self.items),
            keys::Shape::Sorted(shape) => sorted_fits(shape, self.items),
        };
        has_parts
            && self.covers.is_valid()
            && self.rule.header_names().all(|name| name.len() <= Rule::MAX_NAME_BYTES)
    }
}

fn chained_fits(shape: chained::Shape, items: u64) -> bool {
    let chained::Shape { slots, slots_at, items_at, .. } = shape;
    let slots_end = slots_at.saturating_add(slots.div_ceil(chained::SLOTS_PER_BLOCK as u64));
    [slots_end, items_at, MAX_BLOCKS].is_sorted()
        && (items == 0 || (slots_at > 0 && slots > 0 && items <= chained::MAX_ITEMS))
}

fn sorted_fits(shape: sorted::Shape, items: u64) -> bool {
    let sorted::Shape { hashes, filter_at, directory_at, items_at, item_blocks } = shape;
    let directory_end = directory_at.saturating_add(shape.directory_blocks());
    let most_items = item_blocks.saturating_mul(BLOCK_BYTES as u64 / 4);
    [1, filter_at, directory_end, items_at, MAX_BLOCKS].is_sorted()
        && [item_blocks, items, most_items].is_sorted()
        && item_blocks < MAX_BLOCKS
        && hashes <= items
        && filter_at + items.min(1) <= directory_at
}

impl Validate for Coverage {
    fn is_valid(&self) -> bool {
        let mut ranges = self.ranges().iter().map(|(_, range)| range);
        let offsets = ranges.try_fold(0, |sum, range| {
            (range.start.is_valid() && range.end.is_valid() && !range.is_empty())
                .then(|| sum + (range.end - range.start))
                .filter(|&sum| Offset(sum).is_valid())
        });
        offsets.is_some() && self.ranges().is_sorted_by(|a, b| (a.0, a.1.end) < (b.0, b.1.start))
    }
}

/// No topic hides another, and no log has two owners. Either would have records removed.
impl Validate for (Snapshot, Vec<Change>) {
    fn is_valid(&self) -> bool {
        let (snapshot, changes) = self;
        let doomed = snapshot.doomed.iter().chain(&snapshot.doomed_objects);
        let mut known = Known { logs: doomed.copied().collect(), ..Known::default() };
        snapshot.epoch.is_valid()
            && snapshot.sequence < FAR
            && snapshot.topics.iter().all(|topic| known.create(topic))
            && changes.iter().all(|change| match change {
                Change::Create(topic) => known.create(topic),
                Change::Alter(topic) => known.alter(topic),
                Change::Delete(id) => {
                    known.topics.remove(id).is_none_or(|it| known.names.remove(&*it.name))
                }
                Change::Access(_) => true,
            })
    }
}

#[derive(Default)]
struct Known<'a> {
    topics: BTreeMap<TopicId, &'a Topic>,
    names: BTreeSet<&'a str>,
    /// Also those of deleted topics.
    logs: BTreeSet<LogId>,
}

impl<'a> Known<'a> {
    fn create(&mut self, topic: &'a Topic) -> bool {
        self.topics.insert(topic.id, topic).is_none()
            && self.names.insert(&topic.name)
            && self.add_logs(topic, 0)
    }

    fn alter(&mut self, topic: &'a Topic) -> bool {
        self.topics.insert(topic.id, topic).is_some_and(|before| {
            topic.name == before.name
                && topic.logs.starts_with(&before.logs)
                && topic.groups.starts_with(&before.groups)
                && self.add_logs(topic, before.logs.len())
        })
    }

    /// Each partition has a log, and each log a partition.
    fn add_logs(&mut self, topic: &Topic, first_new: usize) -> bool {
        let used = BTreeSet::from_iter(topic.groups.iter().map(|&group| usize::from(group)));
        used.into_iter().eq(0..topic.logs.len())
            && topic.logs[first_new..].iter().all(|&log| self.logs.insert(log))
    }
}
