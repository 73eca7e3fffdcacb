//! A log's checkpoint: all that the log adds up to at one position. Two files hold the last two.
//!
//! The files are written in turn, and the valid one with the higher sequence counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::batch::{Rule, TermSources};
use super::consensus::Consensus;
use super::envelope::{Envelope, FormatError, Seed};
use super::index::{Shape, Word};
use super::time::Arrival;
pub use super::totals::Totals;
use super::validation::{FAR, MAX_BLOCKS, Validate, is_time};
use crate::base::ids::{Column, Epoch, FileId, LogFile, LogId};
use crate::base::position::{LogPosition, Offset};

const CHECKPOINT: Envelope = Envelope(*b"KMQC");

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub sequence: u64,
    /// That of a manifest that was durable. An earlier one, or none, is not the log's.
    pub manifest_sequence: u64,
    /// No frame after `end` has an earlier epoch.
    pub epoch: Epoch,
    /// `partitions` describe the log up to here, and recovery reads on from here.
    pub end: LogPosition,
    /// Whatever is wrong before this position is damage, not a torn tail. At least `end`.
    pub durable: LogPosition,
    /// Consumers may have seen offsets that were not durable.
    pub exposes_unsynced: bool,
    /// The index files are not to be trusted.
    pub rebuild_indexes: bool,
    /// When the last segment got its first batch, by the broker's clock.
    pub segment_opened_unix_ms: Option<i64>,
    /// That of the batches between `end` and the next clock frame.
    pub clock: Option<Arrival>,
    /// In the order of their numbers.
    pub partitions: Vec<Partition>,
    /// Set on a member of a cluster. `partitions` then lack the entries that are pending here.
    pub consensus: Option<Box<Consensus>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Partition {
    pub number: u32,
    pub totals: Totals,
    pub marks: Marks,
    pub gaps: Vec<Gap>,
    pub offsets: Array,
    pub batches: Array,
    pub aborts: Array,
    pub producers: BTreeMap<i64, Producer>,
    /// In the order in which they began.
    pub transactions: Vec<Transaction>,
}

impl Partition {
    /// Of each of its arrays.
    pub fn blocks(&self) -> [u64; 3] {
        [self.offsets.blocks, self.batches.blocks, self.aborts.blocks]
    }
}

/// One that has written to a partition and has no marker there yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transaction {
    pub producer_id: i64,
    /// The partition's, before its first batch.
    pub before: Totals,
}

/// No record from these offsets on has a key, or a header. So the key index can ignore them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub keys: Offset,
    pub headers: Offset,
}

impl Marks {
    /// Notes a batch that ends before `end`.
    pub fn raise(&mut self, traits: TermSources, end: Offset) {
        self.keys = if traits.has_keys { end } else { self.keys };
        self.headers = if traits.has_headers { end } else { self.headers };
    }

    /// No record from here on has a term of `rule`.
    pub fn end(self, rule: &Rule) -> Offset {
        if rule.keys { self.keys.max(self.headers) } else { self.headers }
    }
}

/// Offsets that one empty batch uses up. They take the place of one offset in the index.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub first: Offset,
    pub count: i64,
}

/// How many blocks of an index array are in its files, and the items after them, shrunk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Array {
    pub blocks: u64,
    pub rest: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Producer {
    pub epoch: i16,
    /// By the broker's clock.
    pub seen_unix_ms: i64,
    /// Its last few batches, oldest first.
    pub batches: Vec<ProducerBatch>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProducerBatch {
    /// Negative for the placeholder of a refused batch: -2 if that lapses, and otherwise -1.
    pub first_sequence: i32,
    pub last_sequence: i32,
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

impl Checkpoint {
    /// Where its first entry starts that is not applied, or else its end.
    pub fn applied_end(&self) -> LogPosition {
        let pending = self.consensus.as_ref().and_then(|it| it.pending.front());
        pending.map_or(self.end, |it| it.frame.start)
    }

    pub fn file(&self) -> LogFile {
        LogFile::Checkpoint { slot: (self.sequence % 2) as u8 }
    }

    pub fn encode(&self, log: LogId) -> Vec<u8> {
        debug_assert!(self.is_valid(), "{self:?}");
        CHECKPOINT.encode(Seed::of(&[log.0.as_bytes()]), self)
    }

    /// Like [`Self::decode`], unless it belongs in the log's other file.
    pub fn decode_file(file: FileId, bytes: &[u8]) -> Result<Self, FormatError> {
        let checkpoint = Self::decode(file.log, bytes)?;
        if checkpoint.file() == file.file { Ok(checkpoint) } else { Err(FormatError::Contents) }
    }

    pub fn decode(log: LogId, bytes: &[u8]) -> Result<Self, FormatError> {
        let seed = Seed::of(&[log.0.as_bytes()]);
        CHECKPOINT.decode_or_upgrade::<Self, v1::Checkpoint>(seed, bytes)?.checked()
    }
}

impl Validate for Checkpoint {
    fn is_valid(&self) -> bool {
        self.sequence < FAR
            && self.end.pack().is_none()
            && self.segment_opened_unix_ms.is_none_or(is_time)
            && self.partitions.iter().all(Validate::is_valid)
            && self.consensus.as_deref().is_none_or(Validate::is_valid)
    }
}

impl Validate for Partition {
    fn is_valid(&self) -> bool {
        self.totals.is_valid()
            && self.producers.values().all(|it| is_time(it.seen_unix_ms))
            && self.transactions.iter().all(|it| it.before.is_valid())
            && index_fits(self) == Some(true)
    }
}

/// Whether the index ends with the partition's last offset and last batch.
fn index_fits(partition: &Partition) -> Option<bool> {
    let Partition { totals, offsets, batches, aborts, .. } = partition;
    let (mut from, mut dense) = (Offset(0), totals.next_offset.0 as u64);
    for gap in &partition.gaps {
        let is_inside = (from..totals.next_offset).contains(&gap.first)
            && (1..=totals.next_offset - gap.first).contains(&gap.count);
        (from, dense) =
            is_inside.then(|| (gap.first + gap.count, dense - (gap.count - 1) as u64))?;
    }
    let length = |column, array: &Array| {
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

/// What format 1 stored differently.
mod v1 {
    use serde::Deserialize;

    use crate::base::ids::Epoch;
    use crate::base::position::LogPosition;

    #[derive(Deserialize)]
    pub struct Checkpoint {
        sequence: u64,
        manifest_sequence: u64,
        epoch: Epoch,
        end: LogPosition,
        durable: LogPosition,
        exposes_unsynced: bool,
        rebuild_indexes: bool,
        segment_opened_unix_ms: Option<i64>,
        partitions: Vec<super::Partition>,
    }

    impl From<Checkpoint> for super::Checkpoint {
        fn from(old: Checkpoint) -> Self {
            Self {
                sequence: old.sequence,
                manifest_sequence: old.manifest_sequence,
                epoch: old.epoch,
                end: old.end,
                durable: old.durable,
                exposes_unsynced: old.exposes_unsynced,
                rebuild_indexes: old.rebuild_indexes,
                segment_opened_unix_ms: old.segment_opened_unix_ms,
                clock: None,
                partitions: old.partitions,
                consensus: None,
            }
        }
    }
}
