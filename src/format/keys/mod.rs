//! A file of the key index: a [`Header`], and blocks that each are an envelope.
//!
//! It is either [`chained`], as it was written, or [`sorted`], once it has been compacted. The header
//! is written last, after all else is synced, so a file without one was never finished.

pub mod chained;
mod coverage;
pub mod sorted;

use std::cmp::{Ordering, Reverse};

use serde::{Deserialize, Serialize};

pub use self::coverage::Coverage;
use super::batch::Rule;
use super::envelope::{self, Envelope, FormatError, Seed, u32_at, u64_at};
use super::validation::Validate;
use crate::base::ids::{LogId, Serial};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::io::DirectBuffer;

const HEADER: Envelope = Envelope(*b"KMQK");
const BLOCK: Envelope = Envelope(*b"KMQL");
const BODY_BYTES: usize = BLOCK_BYTES - envelope::HEADER_BYTES;
const ITEM_BYTES: usize = 32;
/// A header that claims more is damaged.
pub const MAX_HEADER_BYTES: usize = 16 << 20;

/// A message, by where it stands among a query's results. The greater is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hit {
    pub unix_ms: i64,
    pub offset: Offset,
    pub partition: u32,
}

impl Hit {
    /// Older than any message of that time.
    pub const fn before(unix_ms: i64) -> Self {
        Self { unix_ms, offset: Offset(-1), partition: 0 }
    }

    /// Newer than any message of that time.
    pub const fn after(unix_ms: i64) -> Self {
        Self { unix_ms, offset: Offset(i64::MAX), partition: u32::MAX }
    }
}

/// One term of one message. It names an offset, so it holds wherever the message is moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub hash: u64,
    pub hit: Hit,
}

/// By hash, and then newest first.
impl Ord for Item {
    fn cmp(&self, other: &Self) -> Ordering {
        self.hash.cmp(&other.hash).then_with(|| Reverse(self.hit).cmp(&Reverse(other.hit)))
    }
}

impl PartialOrd for Item {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Item {
    fn fields(self) -> [u64; 4] {
        [self.hash, self.hit.unix_ms as u64, self.hit.offset.0 as u64, self.hit.partition.into()]
    }

    fn of([hash, unix_ms, offset, partition]: [u64; 4]) -> Self {
        let hit = Hit {
            unix_ms: unix_ms as i64,
            offset: Offset(offset as i64),
            partition: partition as u32,
        };
        Self { hash, hit }
    }

    /// The item in fixed length, which leaves room for a `spare` number.
    fn put(self, spare: u32, body: &mut Vec<u8>) {
        let mut fields = self.fields();
        fields[3] |= u64::from(spare) << 32;
        body.extend_from_slice(fields.map(u64::to_le_bytes).as_flattened());
    }

    fn get(bytes: &[u8; ITEM_BYTES]) -> (Self, u32) {
        (Self::of([0, 8, 16, 24].map(|at| u64_at(bytes, at))), u32_at(bytes, 28))
    }
}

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
        Seed::of(&[self.log.0.as_bytes(), name.as_flattened(), &block.to_le_bytes()])
    }
}

/// Which of `count` equal shares of all hashes has `hash`. So shares lie in the order of hashes.
fn share_of(hash: u64, count: u64) -> u64 {
    ((u128::from(hash) * u128::from(count)) >> 64) as u64
}
