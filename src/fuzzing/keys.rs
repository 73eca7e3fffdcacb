//! The files of the key index.

use std::ops::Range;

use super::sealed::{OF_LOG, body_of, read_whole, round_trip, seal};
use super::{Inputs, LOG};
use crate::base::ids::{Epoch, Serial};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::format::batch::Rule;
use crate::format::keys::chained::{self, Link, SLOTS_PER_BLOCK};
use crate::format::keys::sorted::{self, Packed};
use crate::format::keys::{Coverage, Header, Hit, Identity, Item, Shape};

const FILE: Identity =
    Identity { log: LOG, serial: Serial { epoch: Epoch(2), number: 5, node: None } };

fn sealed(magic: &[u8; 4], block: u64, body: &[u8]) -> Vec<u8> {
    let name = [2, 5].map(u32::to_le_bytes);
    seal(magic, &[OF_LOG[0], name.as_flattened(), &block.to_le_bytes()], body)
}

/// Its coverage is a set, and each block that a search reads is in the part that it is meant to be in.
pub fn header(body: &[u8]) -> Option<()> {
    let bytes = sealed(b"KMQK", 0, body);
    let header = round_trip(&bytes, |it| FILE.decode_header(it), |it| FILE.encode_header(it))?;
    assert!(header.rule.header_names().all(|name| name.len() <= Rule::MAX_NAME_BYTES));
    let covers = &header.covers;
    assert_eq!(*covers, covers.ranges().iter().cloned().collect());
    let (inside, outside) = (covers.within(&coverage()), covers.without(&coverage()));
    assert_eq!(inside.offsets() + outside.offsets(), covers.offsets());

    assert!(header.file_blocks().checked_mul(BLOCK_BYTES as u64).is_some());
    if header.items == 0 {
        return Some(());
    }
    assert!(header.items_at() < header.file_blocks());
    for hash in [0, u64::MAX] {
        let (block, part): (u64, Range<u64>) = match header.shape {
            Shape::Chained(it) => {
                // Compaction sorts all of them in memory.
                assert!(header.items < 1 << 20);
                (it.slots_at + (it.slot_of(hash) / SLOTS_PER_BLOCK) as u64, 1..it.items_at)
            }
            Shape::Sorted(it) => {
                assert!(it.directory_at + it.guess(hash) < it.items_at);
                // A merge makes room for what its inputs claim.
                let merged = sorted::Shape::new(1, header.items, it.hashes);
                assert!(merged.items_at <= 2 * header.file_blocks());
                (it.probe(hash).block, 1..it.directory_at)
            }
        };
        assert!(part.contains(&block));
    }
    Some(())
}

fn coverage() -> Coverage {
    [(0, 0..70), (0, 90..500), (8, 3..4)]
        .into_iter()
        .map(|(partition, it)| (partition, Offset(it.start)..Offset(it.end)))
        .collect()
}

fn items() -> [Item; 3] {
    let hit = |n: u32| Hit { unix_ms: 1 << 40, offset: Offset(n.into()), partition: n % 2 };
    [1, 2, 3].map(|n| Item { hash: u64::from(n) << 62, hit: hit(n) })
}

pub fn headers() -> Inputs {
    let rule = Rule { keys: true, headers: Some(["tenant".into()].into()) };
    let empty = Header::new(rule, coverage(), 1);
    let mut full = empty.clone();
    items().iter().for_each(|item| full.count(item.hit));
    let chained = Header { shape: Shape::Chained(chained::Shape::new(1, 3)), ..full.clone() };
    let shape = sorted::Shape { hashes: 3, item_blocks: 1, ..sorted::Shape::new(1, 3, 3) };
    let all = [empty, chained, Header { shape: Shape::Sorted(shape), ..full }];
    all.iter().map(|it| body_of(&FILE.encode_header(it))).collect()
}

/// Reads a body as each kind of block.
pub fn block(body: &[u8]) -> Option<()> {
    read_whole(&sealed(b"KMQL", 9, body), |it| FILE.open_block(9, it).ok().map(drop))?;
    let mut again = Vec::new();
    let slots = (0..SLOTS_PER_BLOCK).map_while(|slot| chained::decode_slot(body, slot));
    chained::encode_slots(&Vec::from_iter(slots), &mut again);
    assert!(body.starts_with(&again) && again.len() / 4 == SLOTS_PER_BLOCK.min(body.len() / 4));

    let (mut packed, unpacked) = (Packed::default(), Vec::from_iter(sorted::unpack(body)));
    unpacked.iter().for_each(|&item| _ = packed.push(item));
    assert!(sorted::unpack(&packed.body).eq(unpacked));
    let (before, fences) = sorted::count_fences(body, items()[1]);
    assert!(before <= fences && fences == body.len() / 32);

    let (newest_ms, linked) = chained::decode_items(body)?;
    let (items, links): (Vec<_>, Vec<_>) = linked.unzip();
    chained::encode_items(&items, &links, newest_ms, &mut again);
    assert!(body.starts_with(&again) && body.len() - again.len() < 32);
    Some(())
}

pub fn blocks() -> Inputs {
    let (mut linked, mut fences, mut packed) = (Vec::new(), Vec::new(), Packed::default());
    let links = [0, 1, 2].map(|number| Link::default().behind(number, 7));
    chained::encode_items(&items(), &links, 1 << 40, &mut linked);
    for item in items() {
        sorted::push_fence(item, &mut fences);
        packed.push(item);
    }
    vec![linked, fences, packed.body]
}
