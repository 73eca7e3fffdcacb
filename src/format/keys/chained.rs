//! An index file as it is written: items are appended, each linked to its slot's previous head.
//!
//! ```text
//! header | slots: link u32… | items: newest time so far i64, { item, link }…
//! ```
//!
//! Items are written as they come, and the slots when the file is sealed.
//!
//! A block has 1,020 slots or 127 items. A link has an item's number in its low 19 bits, and the
//! other 13 are a Bloom filter of the chain that starts there.

use serde::{Deserialize, Serialize};

use super::item::{BODY_BYTES, ITEM_BYTES, Item, share_of};
use crate::base::limits::{BLOCK_BYTES, PAGE_BYTES};

pub const SLOTS_PER_BLOCK: usize = BODY_BYTES / size_of::<Link>();
pub const ITEMS_PER_BLOCK: usize = (BODY_BYTES - size_of::<i64>()) / ITEM_BYTES;
pub const MAX_ITEMS: u64 = 1 << Link::NUMBER_BITS;

/// Places are numbers of blocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shape {
    pub slots: u64,
    pub used_slots: u64,
    pub slots_at: u64,
    pub items_at: u64,
}

impl Shape {
    pub fn new(header_blocks: u64, slots: u64) -> Self {
        let slots_end = header_blocks + slots.div_ceil(SLOTS_PER_BLOCK as u64);
        // Items are read through the cache before the slots are written, so they share no page.
        let items_at = slots_end.next_multiple_of((PAGE_BYTES / BLOCK_BYTES) as u64);
        Self { slots, used_slots: 0, slots_at: header_blocks, items_at }
    }

    pub fn slot_of(self, hash: u64) -> usize {
        share_of(hash, self.slots) as usize
    }
}

/// Leads to the newest item of a chain. Its other bits are a tiny Bloom filter of the chain's
/// hashes, so that most chains are left without a read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link(u32);

impl Link {
    const NUMBER_BITS: u32 = 19;

    pub fn is_end(self) -> bool {
        self.0 == 0
    }

    /// The link to item `number`, which has `hash` and is followed by this chain.
    pub fn behind(self, number: usize, hash: u64) -> Self {
        assert!(number < 1 << Self::NUMBER_BITS);
        Self(self.0 >> Self::NUMBER_BITS << Self::NUMBER_BITS | Self::bit(hash) | number as u32)
    }

    /// The number of the chain's first item, unless no item of the chain has `hash`.
    pub fn toward(self, hash: u64) -> Option<usize> {
        (self.0 & Self::bit(hash) != 0).then_some(self.0 as usize % (1 << Self::NUMBER_BITS))
    }

    fn bit(hash: u64) -> u32 {
        1 << (Self::NUMBER_BITS + hash as u32 % (u32::BITS - Self::NUMBER_BITS))
    }
}

pub fn encode_slots(slots: &[Link], body: &mut Vec<u8>) {
    body.clear();
    body.extend(slots.iter().flat_map(|link| link.0.to_le_bytes()));
}

/// `body` is that of the block that has `slot`.
pub fn decode_slot(body: &[u8], slot: usize) -> Option<Link> {
    body.as_chunks().0.get(slot % SLOTS_PER_BLOCK).map(|&bytes| Link(u32::from_le_bytes(bytes)))
}

/// `newest_ms` counts these items and all before them.
pub fn encode_items(items: &[Item], links: &[Link], newest_ms: i64, body: &mut Vec<u8>) {
    body.clear();
    body.extend(newest_ms.to_le_bytes());
    items.iter().zip(links).for_each(|(item, link)| item.put(link.0, body));
}

/// Returns the newest time so far, and the items.
pub fn decode_items(body: &[u8]) -> Option<(i64, impl Iterator<Item = (Item, Link)>)> {
    let (newest_ms, items) = body.split_first_chunk()?;
    let items = items.as_chunks().0.iter().map(Item::get).map(|(item, link)| (item, Link(link)));
    Some((i64::from_le_bytes(*newest_ms), items))
}
