//! A compacted index file: its items are in order, so those of one hash lie together, newest first.
//!
//! ```text
//! header | filter: line of 64 bytes… | directory: each block's last item… | items
//! ```
//!
//! The filter is a blocked Bloom filter, whose lines are in the order of their hashes. So all three
//! parts are written in one pass. In a block of items, each field is a zigzag varint of its
//! difference from the item before.
//!
//! A block of the filter has 63 lines. A hash sets 7 bits of one line, and the filter has 10 bits
//! for each hash. A block of the directory has 127 *fences*, each the last item of a block of
//! items.

use serde::{Deserialize, Serialize};

use super::item::{BODY_BYTES, ITEM_BYTES, Item, share_of};

const LINE_BYTES: usize = 64;
const LINES_PER_BLOCK: u64 = (BODY_BYTES / LINE_BYTES) as u64;
pub const FILTER_BODY_BYTES: usize = LINES_PER_BLOCK as usize * LINE_BYTES;
/// With these, one hash in a hundred passes for one that is there.
const BITS_PER_HASH: u64 = 10;
const PROBES: u32 = 7;

pub const FENCES_PER_BLOCK: u64 = (BODY_BYTES / ITEM_BYTES) as u64;
const MAX_PACKED_BYTES: usize = 35;

/// Places are numbers of blocks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shape {
    /// How many different ones the items have.
    pub hashes: u64,
    pub filter_at: u64,
    pub directory_at: u64,
    pub items_at: u64,
    pub item_blocks: u64,
}

impl Shape {
    /// With room for up to so many items and hashes, and none yet.
    pub fn new(header_blocks: u64, items: u64, hashes: u64) -> Self {
        let filter_blocks = (hashes * BITS_PER_HASH).div_ceil(8 * FILTER_BODY_BYTES as u64);
        let item_blocks = items.div_ceil((BODY_BYTES / MAX_PACKED_BYTES) as u64);
        let directory_at = header_blocks + filter_blocks;
        let items_at = directory_at + item_blocks.div_ceil(FENCES_PER_BLOCK);
        Self { hashes: 0, filter_at: header_blocks, directory_at, items_at, item_blocks: 0 }
    }

    pub fn probe(self, hash: u64) -> Probe {
        let line = share_of(hash, (self.directory_at - self.filter_at) * LINES_PER_BLOCK);
        // The hash's high bits have chosen the line, so they are mixed with the others.
        let product = u128::from(hash) * 0x9e37_79b9_7f4a_7c15;
        Probe {
            block: self.filter_at + line / LINES_PER_BLOCK,
            line: (line % LINES_PER_BLOCK) as usize,
            bits: (product >> 64) as u64 ^ product as u64,
        }
    }

    pub fn directory_blocks(self) -> u64 {
        self.item_blocks.div_ceil(FENCES_PER_BLOCK)
    }

    /// The block of the directory that most likely leads to `hash`, counting from its first.
    pub fn guess(self, hash: u64) -> u64 {
        share_of(hash, self.item_blocks) / FENCES_PER_BLOCK
    }
}

/// A hash's bits in the filter.
#[derive(Clone, Copy)]
pub struct Probe {
    pub block: u64,
    line: usize,
    bits: u64,
}

impl Probe {
    pub fn set(self, body: &mut [u8; FILTER_BODY_BYTES]) {
        self.places().for_each(|(byte, mask)| body[byte] |= mask);
    }

    pub fn passes(self, body: &[u8]) -> Option<bool> {
        let body: &[u8; FILTER_BODY_BYTES] = body.try_into().ok()?;
        Some(self.places().all(|(byte, mask)| body[byte] & mask != 0))
    }

    fn places(self) -> impl Iterator<Item = (usize, u8)> {
        let bits =
            (0..PROBES).map(move |probe| (self.bits >> (9 * probe)) as usize % (8 * LINE_BYTES));
        bits.map(move |bit| (self.line * LINE_BYTES + bit / 8, 1 << (bit % 8)))
    }
}

/// Adds a block's last item to the `body` of a block of the directory. Returns whether that is full.
pub fn push_fence(last: Item, body: &mut Vec<u8>) -> bool {
    last.put(0, body);
    body.len() + ITEM_BYTES > BODY_BYTES
}

/// How many of the fences in a block of the directory are at or before `item`, and how many it has.
pub fn count_fences(body: &[u8], item: Item) -> (usize, usize) {
    let (fences, _) = body.as_chunks();
    (fences.partition_point(|fence| Item::get(fence).0 <= item), fences.len())
}

/// The body of a block of items, as it fills.
#[derive(Default)]
pub struct Packed {
    pub body: Vec<u8>,
    before: [u64; 4],
}

impl Packed {
    /// Returns whether it is full now.
    pub fn push(&mut self, item: Item) -> bool {
        let fields = item.fields();
        for (field, before) in fields.into_iter().zip(std::mem::replace(&mut self.before, fields)) {
            let difference = field.wrapping_sub(before) as i64;
            let mut rest = ((difference << 1) ^ (difference >> 63)) as u64;
            while rest >= 0x80 {
                self.body.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            self.body.push(rest as u8);
        }
        self.body.len() + MAX_PACKED_BYTES > BODY_BYTES
    }

    pub fn last(&self) -> Item {
        Item::of(self.before)
    }

    pub fn clear(&mut self) {
        self.body.clear();
        self.before = [0; 4];
    }
}

pub fn unpack(mut body: &[u8]) -> impl Iterator<Item = Item> {
    let mut fields = [0_u64; 4];
    std::iter::from_fn(move || {
        for field in &mut fields {
            let difference;
            (difference, body) = postcard::take_from_bytes::<i64>(body).ok()?;
            *field = field.wrapping_add_signed(difference);
        }
        Some(Item::of(fields))
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_block_gives_back_any_items_and_holds_as_many_as_the_directory_assumes() {
        let (mut random, mut packed, mut items) =
            (SmallRng::seed_from_u64(1), Packed::default(), Vec::new());
        while !packed.push(*items.push_mut(Item::of(random.random()))) {}
        assert!(unpack(&packed.body).eq(items.iter().copied()));
        assert!(packed.body.len() <= BODY_BYTES && items.len() >= BODY_BYTES / MAX_PACKED_BYTES);
    }

    #[test]
    fn the_filter_passes_every_hash_that_it_has_and_about_one_in_a_hundred_others() {
        let (mut random, shape) = (SmallRng::seed_from_u64(1), Shape::new(0, 0, 100_000));
        let mut blocks = vec![[0; FILTER_BODY_BYTES]; shape.directory_at as usize];
        let [own, others] =
            [(); 2].map(|()| Vec::from_iter((0..100_000).map(|_| shape.probe(random.random()))));
        own.iter().for_each(|probe| probe.set(&mut blocks[probe.block as usize]));
        let passed = |probes: &[Probe]| {
            probes.iter().filter(|it| it.passes(&blocks[it.block as usize]).unwrap()).count()
        };
        assert_eq!(passed(&own), 100_000);
        assert!(passed(&others) < 1200, "{}", passed(&others));
    }
}
