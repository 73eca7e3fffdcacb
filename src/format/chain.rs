//! The catalog of what a partition has in the bucket. It lies in the objects' footers, so it takes no memory.
//!
//! Each uploaded pack has a *node*: one cell that describes the pack, and links to earlier packs of its partition.
//! Link `k` leads to the last one whose ordinal is a multiple of 4ᵏ, so the nodes are a skip list, which is searched from
//! its newest end. A node never changes, and any node is the head of a list. A manifest keeps only the two ends of the
//! stretch that it needs, as a [`Chain`].
//!
//! ```text
//! object = header | each pack's frame… | zeros to a block | footer
//! footer = head cell | for each pack: its entries' cell…, its node | zeros to a block
//! ```

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::envelope::{self, FormatError};
use super::index::{CELL_BYTES, Cell, Item, Shape};
use super::pack::{OBJECT, Pack, Remote, is_pack_number, seed_of};
use super::totals::Totals;
use super::validation::{FAR, Validate};
use crate::base::ids::{Epoch, LeaderEpoch, LogFile, LogId, Uploader};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;

/// A node's first two items are its own.
const LINKS: usize = Shape::PACKED.items_per_cell() - 2;
const FAN_OUT: u64 = 4;
/// The first field of a cell that has no entries. No position is that great.
const HEAD_MARK: u64 = u64::MAX;
const NODE_MARK: u64 = u64::MAX - 1;

/// Leads to a node, and says enough of it for a search to pass it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Of the object.
    pub number: u32,
    pub node_at: u32,
    /// Of its pack and all the earlier ones in its list.
    pub end: Totals,
}

impl Link {
    pub fn cell(self, log: LogId) -> Cell {
        footer_cell(log, self.number, self.node_at.into())
    }
}

pub fn footer_cell(log: LogId, number: u32, at: u64) -> Cell {
    Cell { file: log.file(LogFile::ChainFooter(number)), at }
}

/// Packs that follow each other in one list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// Of the list's earlier packs. No link to one of those is followed, since its object may have gone.
    pub before: Totals,
    /// To its first pack, or to an earlier one.
    pub first: Link,
    pub last: Link,
}

impl Chain {
    /// Of one pack.
    pub fn new(before: Totals, link: Link) -> Self {
        Self { before, first: link, last: link }
    }

    /// Its packs are in some of the objects with these numbers.
    pub fn numbers(&self) -> RangeInclusive<u32> {
        self.first.number..=self.last.number
    }

    /// For a pack of its partition.
    pub fn has(&self, link: Link) -> bool {
        self.numbers().contains(&link.number)
            && (self.before.batches + 1..=self.last.end.batches).contains(&link.end.batches)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub partition: u32,
    pub pack: Pack,
    /// It has a batch or a marker of a transaction.
    pub has_transactions: bool,
    /// How many packs come before it in its list.
    ordinal: u64,
    links: [Option<Link>; LINKS],
}

impl Node {
    /// Without a `previous` one it begins a list.
    pub fn new(
        partition: u32,
        pack: Pack,
        has_transactions: bool,
        previous: Option<&Self>,
    ) -> Self {
        let link = |level: usize| {
            let previous = previous?;
            let is_multiple = previous.ordinal.is_multiple_of(FAN_OUT.pow(level as u32));
            if is_multiple { Some(previous.link()) } else { previous.links[level] }
        };
        let ordinal = previous.map_or(0, |it| it.ordinal + 1);
        Self { partition, pack, has_transactions, ordinal, links: std::array::from_fn(link) }
    }

    /// The nearest first.
    pub fn links(&self) -> impl DoubleEndedIterator<Item = Link> {
        self.links.into_iter().flatten()
    }

    pub fn before(&self) -> Totals {
        self.links[0].map_or(Totals::NONE, |it| it.end)
    }

    pub fn link(&self) -> Link {
        let (before, own) = (self.before(), self.pack.totals);
        let end = Totals {
            next_offset: own.next_offset,
            batches: before.batches + own.batches,
            bytes: before.bytes + own.bytes,
            max_timestamp: before.max_timestamp.max(own.max_timestamp),
        };
        let node_at = u64::from(self.remote().cells_at) + entries_bytes(own.batches);
        Link { number: self.pack.number, node_at: node_at as u32, end }
    }

    /// Where the node of the footer's pack before this one is.
    pub fn neighbour_at(&self) -> Option<u64> {
        Some(u64::from(self.remote().cells_at) - CELL_BYTES as u64).filter(|&at| at > 0)
    }

    fn remote(&self) -> Remote {
        self.pack.remote.expect("a node's pack is in an object")
    }

    pub fn encode(&self, log: LogId) -> [u8; CELL_BYTES] {
        let Remote { owner, frames_at, footer_at, cells_at, .. } = self.remote();
        let own = [
            NODE_MARK,
            join(self.partition, self.has_transactions.into()),
            self.ordinal,
            join(frames_at, cells_at),
            footer_at.into(),
        ];
        let totals = to_item(join(owner.epoch.0, owner.leader_epoch.0), self.pack.totals);
        let links = self.links().map(|it| to_item(join(it.number, it.node_at), it.end));
        let fields = Vec::from_iter([own, totals].into_iter().chain(links).flatten());
        self.link().cell(log).encode(&fields)
    }

    /// Takes a cell that has been checked. `None` unless it is a node.
    pub fn decode(cell: Cell, bytes: &[u8]) -> Option<Self> {
        let LogFile::ChainFooter(number) = cell.file.file else { return None };
        let [NODE_MARK, identity, ordinal, places, footer_at] = cell.item(bytes, 0) else {
            return None;
        };
        let ((partition, has_transactions), (frames_at, cells_at)) =
            (split(identity), split(places));
        let ((epoch, leader_epoch), totals) = from_item(cell.item(bytes, 1));
        let owner = Uploader { epoch: Epoch(epoch), leader_epoch: LeaderEpoch(leader_epoch) };
        let footer_at = footer_at.try_into().ok()?;
        let remote = Some(Remote { owner, frames_at, footer_at, cells_at, is_chained: true });
        let links = std::array::from_fn(|level| {
            let ((number, node_at), end) = from_item(cell.item(bytes, 2 + level as u64));
            (ordinal > 0).then_some(Link { number, node_at, end })
        });
        let (pack, has_transactions) = (Pack { number, totals, remote }, has_transactions > 0);
        let node = Self { partition, pack, has_transactions, ordinal, links };
        let is_sound = pack.is_valid()
            && totals.batches > 0
            && ordinal < FAR
            && cells_at >= CELL_BYTES as u32
            && u64::from(cells_at) + entries_bytes(totals.batches) == cell.at
            && node.links().all(|it| it.is_valid() && it.number < number);
        is_sound.then_some(node)
    }
}

/// What the entries of so many batches take in a footer.
pub fn entries_bytes(batches: u64) -> u64 {
    batches.div_ceil(Shape::PACKED.items_per_cell() as u64) * CELL_BYTES as u64
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn split(field: u64) -> (u32, u32) {
    (field as u32, (field >> 32) as u32)
}

fn to_item(first: u64, Totals { next_offset, batches, bytes, max_timestamp }: Totals) -> Item {
    [first, next_offset.0 as u64, batches, bytes, max_timestamp as u64]
}

fn from_item([first, next_offset, batches, bytes, max_timestamp]: Item) -> ((u32, u32), Totals) {
    let (next_offset, max_timestamp) = (Offset(next_offset as i64), max_timestamp as i64);
    (split(first), Totals { next_offset, batches, bytes, max_timestamp })
}

/// Where an object's footer is. The object's header says so, and the footer's head cell repeats the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FooterPlace {
    pub at: u32,
    /// Of its cells, without the zeros after them.
    pub bytes: u32,
}

impl FooterPlace {
    pub const HEADER_BYTES: usize = envelope::HEADER_BYTES + size_of::<u64>();

    pub fn encode_header(self, log: LogId, number: u32) -> Vec<u8> {
        let body = join(self.at, self.bytes).to_le_bytes();
        [&OBJECT.header(seed_of(log, number), &body)[..], &body].concat()
    }

    pub fn decode_header(log: LogId, number: u32, bytes: &[u8]) -> Result<Self, FormatError> {
        let body = OBJECT.open(seed_of(log, number), bytes)?;
        let (at, bytes) =
            split(u64::from_le_bytes(body.try_into().or(Err(FormatError::Contents))?));
        let is_sound = (at as usize).is_multiple_of(BLOCK_BYTES) && is_footer_size(bytes.into());
        if is_sound { Ok(Self { at, bytes }) } else { Err(FormatError::Contents) }
    }

    pub fn encode_head(self, log: LogId, number: u32) -> [u8; CELL_BYTES] {
        footer_cell(log, number, 0).encode(&[HEAD_MARK, self.bytes.into()])
    }

    /// Takes a footer's first cell, which has been checked, and returns the size of all its cells.
    pub fn decode_head(cell: Cell, bytes: &[u8]) -> Option<u64> {
        let [HEAD_MARK, footer_bytes, ..] = cell.item(bytes, 0) else { return None };
        is_footer_size(footer_bytes).then_some(footer_bytes)
    }
}

/// It has a head, some entries and a node.
fn is_footer_size(bytes: u64) -> bool {
    bytes.is_multiple_of(CELL_BYTES as u64) && (3 * CELL_BYTES as u64..1 << 32).contains(&bytes)
}

/// What some packs add up to.
pub(super) fn is_sum(Totals { next_offset, batches, bytes, .. }: Totals) -> bool {
    next_offset.is_valid() && batches < FAR && bytes < FAR
}

impl Validate for Link {
    fn is_valid(&self) -> bool {
        is_pack_number(self.number)
            && (self.node_at as usize).is_multiple_of(CELL_BYTES)
            && is_sum(self.end)
    }
}

impl Validate for Chain {
    fn is_valid(&self) -> bool {
        let Self { before, first, last } = self;
        is_sum(*before)
            && first.is_valid()
            && last.is_valid()
            && first.number <= last.number
            && before.batches < last.end.batches
            && before.bytes <= last.end.bytes
    }
}
