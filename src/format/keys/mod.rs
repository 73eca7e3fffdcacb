//! A file of the key index: a [`Header`], and blocks that each are an envelope.
//!
//! It is either [`chained`], as it was written, or [`sorted`], once it has been compacted. The header
//! is written last, after all else is synced, so a file without one was never finished.

pub mod chained;
mod coverage;
mod item;
pub mod sorted;

use serde::{Deserialize, Serialize};

use self::item::BODY_BYTES;
use super::batch::Rule;
use super::envelope::{Envelope, FormatError, Seed};
use super::validation::{MAX_BLOCKS, Validate};
use crate::base::ids::{LogId, Serial};
use crate::base::limits::BLOCK_BYTES;
use crate::io::DirectBuffer;

pub use self::coverage::Coverage;
pub use self::item::{Hit, Item};

const HEADER: Envelope = Envelope(*b"KMQK");
const BLOCK: Envelope = Envelope(*b"KMQL");
/// A header that claims more is damaged.
pub const MAX_HEADER_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// The file has every term of this rule, of the messages that it covers.
    pub rule: Rule,
    pub covers: Coverage,
    /// The log's, when those messages were read. Compaction raises it.
    pub generation: u32,
    pub items: u64,
    pub oldest: Hit,
    pub newest: Hit,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Shape {
    Chained(chained::Shape),
    Sorted(sorted::Shape),
}

impl Header {
    /// Of a file without items.
    pub fn new(rule: Rule, covers: Coverage, generation: u32) -> Self {
        let (oldest, newest) = (Hit::after(i64::MAX), Hit::before(i64::MIN));
        Self {
            rule,
            covers,
            generation,
            items: 0,
            oldest,
            newest,
            shape: Shape::Chained(Default::default()),
        }
    }

    pub fn count(&mut self, hit: Hit) {
        self.items += 1;
        (self.oldest, self.newest) = (self.oldest.min(hit), self.newest.max(hit));
    }

    /// The most blocks that it takes, however its numbers grow, while it covers as many ranges.
    pub fn blocks(&self, ranges: usize) -> u64 {
        let names: usize = self.rule.header_names().map(|name| name.len() + 2).sum();
        (256 + names + ranges * Coverage::RANGE_BYTES).div_ceil(BLOCK_BYTES) as u64
    }

    /// The first block after the header.
    pub fn body_at(&self) -> u64 {
        match self.shape {
            Shape::Chained(shape) => shape.slots_at,
            Shape::Sorted(shape) => shape.filter_at,
        }
    }

    /// The first block of items.
    pub fn items_at(&self) -> u64 {
        match self.shape {
            Shape::Chained(shape) => shape.items_at,
            Shape::Sorted(shape) => shape.items_at,
        }
    }

    /// Those of the whole file.
    pub fn file_blocks(&self) -> u64 {
        match self.shape {
            Shape::Chained(_) if self.items == 0 => 1,
            Shape::Sorted(shape) if self.items == 0 => shape.filter_at,
            Shape::Chained(shape) => {
                shape.items_at + self.items.div_ceil(chained::ITEMS_PER_BLOCK as u64)
            }
            Shape::Sorted(shape) => shape.items_at + shape.item_blocks,
        }
    }
}

/// One file, as its checksums know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub log: LogId,
    pub serial: Serial,
}

impl Identity {
    pub fn encode_header(self, header: &Header) -> Vec<u8> {
        debug_assert!(header.is_valid(), "{header:?}");
        HEADER.encode(self.seed(0), header)
    }

    /// The size of the header that `bytes` start with.
    pub fn header_bytes(bytes: &[u8]) -> Result<usize, FormatError> {
        HEADER.claimed_bytes(bytes)
    }

    pub fn decode_header(self, bytes: &[u8]) -> Result<Header, FormatError> {
        HEADER.decode(self.seed(0), bytes).and_then(Validate::checked)
    }

    /// Appends block `number`.
    pub fn put_block(self, number: u64, body: &[u8], into: &mut DirectBuffer) {
        assert!(body.len() <= BODY_BYTES);
        into.append(&BLOCK.header(self.seed(number), body));
        into.append(body);
        into.fill_block();
    }

    /// The checked body of block `number`.
    pub fn open_block(self, number: u64, block: &[u8]) -> Result<&[u8], FormatError> {
        BLOCK.open(self.seed(number), block)
    }

    fn seed(self, block: u64) -> Seed {
        let name = [self.serial.epoch.0, self.serial.number].map(u32::to_le_bytes);
        let node = self.serial.node.map(|it| it.0.to_le_bytes());
        Seed::of(&[
            self.log.0.as_bytes(),
            name.as_flattened(),
            &block.to_le_bytes(),
            node.as_slice().as_flattened(),
        ])
    }
}

impl Validate for Header {
    fn is_valid(&self) -> bool {
        let has_parts = match self.shape {
            Shape::Chained(shape) => chained_fits(shape, self.items),
            Shape::Sorted(shape) => sorted_fits(shape, self.items),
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
