//! The files and objects of a log. What is accepted can be computed with, as recovery and queries do.

use bytes::Buf;
use uuid::Uuid;

use super::sealed::{OF_LOG, body_of, read_whole, round_trip, seal};
use super::{Inputs, LOG, Parser, batch, queue, tagged};
use crate::base::ids::{Column, Epoch, LogFile};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::{BatchHeader, TermSources, marker};
use crate::format::bucket::Inventory;
use crate::format::chain::{Chain, FooterPlace, Node};
use crate::format::checkpoint::{self, Checkpoint, Marks, Producer, ProducerBatch, Totals};
use crate::format::checksum::crc32c;
use crate::format::index::{Abort, CELL_BYTES, Cell, Entry, Shape, Word};
use crate::format::manifest::{self, Cut, Horizon, Manifest, Upload};
use crate::format::objects::Objects;
use crate::format::pack::{Pack, Provenance, Remote, aborted_from};
use crate::format::section::Section;
use crate::format::segment::{self, Content, FRAME_HEADER_BYTES, FRAME_LEAD_BYTES, Frame};
use crate::format::time::Arrival;
use crate::format::{journal, scratch, transaction};
use crate::partition::{Index, Place};

pub const PARSERS: &[Parser] = &[
    Parser { name: "checkpoint", check: checkpoint, seeds: checkpoints },
    Parser { name: "manifest", check: manifest, seeds: || vec![body_of(&packed().encode(LOG))] },
    Parser { name: "inventory", check: inventory, seeds: inventories },
    Parser { name: "frame", check: frame, seeds: frames },
    Parser {
        name: "segment",
        check: segment_header,
        seeds: || vec![segment::header(LOG, 3).into()],
    },
    Parser { name: "journal", check: journal, seeds: || vec![body_of(&JOURNAL.encode(1))] },
    Parser { name: "round", check: round, seeds: rounds },
    Parser { name: "cell", check: cell, seeds: cells },
    Parser {
        name: "node",
        check: chain_node,
        seeds: || vec![body_of(&node(6, Some(&node(2, None))).encode(LOG))],
    },
    Parser {
        name: "object",
        check: object_header,
        seeds: || vec![body_of(&FooterPlace { at: 4096, bytes: 1536 }.encode_header(LOG, 6))],
    },
    Parser { name: "scratch", check: scratch, seeds: || vec![vec![], vec![7; 24]] },
    Parser { name: "queue", check: queue::record, seeds: queue::records },
    Parser { name: "chunk", check: queue::chunk, seeds: queue::chunks },
    Parser { name: "delays", check: queue::delays, seeds: queue::delayed },
];

const NOW_MS: i64 = 1_700_000_000_000;
const TOTALS: Totals =
    Totals { next_offset: Offset(900), batches: 130, bytes: 9000, max_timestamp: 5 };

fn checkpoint(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQC", OF_LOG, body);
    let saved = round_trip(&bytes, |it| Checkpoint::decode(LOG, it), |it| it.encode(LOG))?;
    assert!(saved.sequence < u64::MAX && saved.end.pack().is_none());
    for partition in &saved.partitions {
        let mut seen = partition.producers.values().map(|it| it.seen_unix_ms);
        assert!(seen.all(|ms| NOW_MS.checked_sub(ms).is_some()));
        append_to(Index::restore(LOG, partition));
    }
    Some(())
}

/// The index has an item for each of its offsets and batches, and finds the next batch.
fn append_to(mut index: Index) {
    let before = index.totals();
    let words = if before.batches == 0 { 0 } else { index.locate(before.next_offset + -1).0 + 1 };
    assert_eq!(before.batches == 0, before.next_offset == Offset(0));
    assert_eq!(index.array(Column::Offsets).len(), words);
    assert_eq!(index.array(Column::Batches).len(), before.batches);

    let header = BatchHeader { record_count: 70, ..segment::gap(before.next_offset, 70) };
    index.push(&header, LogPosition(99), Arrival::at(NOW_MS));
    let item = |column, number| match index.array(column).place(number) {
        Place::Memory(item) => item,
        Place::File(..) => panic!("the last item is not in memory"),
    };
    let (word, bit) = index.locate(before.next_offset);
    let batch = Word::decode(item(Column::Offsets, word)).batch_of(bit);
    assert_eq!(batch, before.batches);
    assert_eq!(Entry::decode(item(Column::Batches, batch)).position, LogPosition(99));
    assert_eq!(Index::restore(LOG, &index.snapshot()).aborts(), index.aborts());
}

fn checkpoints() -> Inputs {
    let partition = |number: u32, kept: &manifest::Partition| {
        let mut index = Index::starting_at(LOG, number, kept);
        for (record_count, count) in [(1, 1), (0, 1 << 20), (100, 100)] {
            let first = index.totals().next_offset;
            let header = BatchHeader { record_count, ..segment::gap(first, count) };
            index.push(&header, LogPosition(16), Arrival::at(NOW_MS));
            index.push_abort(Abort { producer_id: 4, first, marker: first, stable: first });
        }
        let last = ProducerBatch {
            first_sequence: 0,
            last_sequence: 99,
            base_offset: Offset(2),
            max_timestamp: NOW_MS,
        };
        checkpoint::Partition {
            producers: [(4, Producer { epoch: 1, seen_unix_ms: NOW_MS, batches: vec![last] })]
                .into(),
            transactions: vec![checkpoint::Transaction { producer_id: 4, before: kept.base }],
            ..index.snapshot()
        }
    };
    let (manifest, end) = (packed(), LogPosition::start_of(3) + 8192);
    let busy = Checkpoint {
        sequence: 7,
        end,
        durable: end,
        segment_opened_unix_ms: Some(NOW_MS),
        partitions: vec![partition(0, manifest.partition(0)), partition(8, manifest.partition(1))],
        ..Checkpoint::default()
    };
    [Checkpoint::default(), busy].iter().map(|it| body_of(&it.encode(LOG))).collect()
}

fn packed() -> Manifest {
    let local = Pack { number: 1, totals: TOTALS, remote: None };
    let (owner, mut objects) = (Epoch(3).into(), Objects::default());
    let remote =
        Some(Remote { owner, frames_at: 16, footer_at: 16384, cells_at: 512, is_chained: false });
    let chain = Section::Chain(Chain::new(Totals::NONE, node(2, None).link()));
    objects.insert(2, owner);
    let partition = manifest::Partition {
        start: Offset(10),
        base: TOTALS,
        base_aborts: 2,
        packs: [Pack { number: 0, remote, ..local }, local].map(Section::Pack).into(),
        horizons: vec![Horizon { before: Offset(800), seen_unix_ms: NOW_MS }],
        copies: vec![chain],
        cuts: vec![Cut { epoch: Epoch(1001), end: Offset(500) }],
        committed: vec![chain],
        current_from: 1,
    };
    let uploads = vec![Upload { bytes: 9000, unix_ms: NOW_MS }];
    Manifest {
        sequence: 2,
        first_segment: 3,
        next_pack: 3,
        next_object: 3,
        partitions: vec![partition],
        uploads,
        objects,
        spared_objects: Objects::default(),
        upgraded_unix_ms: Some(NOW_MS),
    }
}

fn manifest(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQF", OF_LOG, body);
    round_trip(&bytes, |it| Manifest::decode(LOG, it), |it| it.encode(LOG))
        .map(|it| go_on_from(&it))
}

/// Every position that it leads to is in the file that it is meant to be in.
fn go_on_from(manifest: &Manifest) {
    assert!(LogPosition::start_of(manifest.next_upload()).pack().is_none());
    for kept in &manifest.partitions {
        for pack in kept.packs.iter().chain(&kept.copies).filter_map(Section::pack) {
            let end = pack.end();
            assert_eq!(end.object().or(end.pack()), Some(pack.number));
            assert_eq!(end.object().is_some(), pack.remote.is_some());
            assert!(pack.cell(LOG, 0).at <= pack.cell(LOG, pack.totals.batches).at);
        }
        assert!(kept.rows().into_iter().flatten().all(|it| it.bytes() < 1 << 63));
        append_to(Index::starting_at(LOG, 0, kept));
    }
}

fn node(number: u32, previous: Option<&Node>) -> Node {
    let remote = Some(Remote {
        owner: Epoch(3).into(),
        frames_at: 24,
        footer_at: 16384,
        cells_at: 512,
        is_chained: true,
    });
    Node::new(0, Pack { number, totals: TOTALS, remote }, true, previous)
}

/// A search from it ends, and a pack can be linked to it.
fn chain_node(body: &[u8]) -> Option<()> {
    let cell = node(6, None).link().cell(LOG);
    let fields = Vec::from_iter(body.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
    let found = Node::decode(cell, &cell.encode(&fields))?;
    assert_eq!(Node::decode(cell, &found.encode(LOG)), Some(found));
    assert!(found.links().all(|it| it.number < 6) && found.neighbour_at() < Some(cell.at));
    assert_eq!(node(7, Some(&found)).before(), found.link().end);
    Some(())
}

fn object_header(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQT", &[LOG.0.as_bytes(), &6u32.to_le_bytes()], body);
    round_trip(&bytes, |it| FooterPlace::decode_header(LOG, 6, it), |it| it.encode_header(LOG, 6))
        .map(drop)
}

fn inventory(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQI", OF_LOG, body);
    let inventory = round_trip(&bytes, |it| Inventory::decode(LOG, it), |it| it.encode(LOG))?;
    go_on_from(&inventory.manifest);
    Some(())
}

fn inventories() -> Inputs {
    let marks = Marks { keys: Offset(900), headers: Offset(3) };
    vec![body_of(&Inventory::of(&packed(), vec![marks; 2], Epoch(3).into()).encode(LOG))]
}

/// Takes a frame's position, and the frame.
fn frame(mut input: &[u8]) -> Option<()> {
    let at = LogPosition(input.try_get_u64_le().ok()? & !(1 << 31));
    let mut bytes = input.to_vec();
    let tag = bytes.get(12..FRAME_HEADER_BYTES)?.get_u32_le();
    let mut lead = [0; FRAME_LEAD_BYTES - FRAME_HEADER_BYTES];
    if tag == u32::MAX - 2 {
        bytes.truncate(FRAME_HEADER_BYTES + 4);
        lead[..4].copy_from_slice(bytes.get(FRAME_HEADER_BYTES..FRAME_HEADER_BYTES + 4)?);
    } else if tag < u32::MAX - 2 {
        bytes.truncate(FRAME_HEADER_BYTES + (&input[4..]).get_u32_le() as usize);
        let crc = crc32c(bytes.get(FRAME_LEAD_BYTES..)?);
        bytes[FRAME_LEAD_BYTES - 4..FRAME_LEAD_BYTES].copy_from_slice(&crc.to_be_bytes());
        lead.copy_from_slice(&bytes[FRAME_HEADER_BYTES..FRAME_LEAD_BYTES]);
    } else {
        bytes.truncate(FRAME_HEADER_BYTES);
    }
    let covered = [OF_LOG[0], &at.0.to_le_bytes(), &bytes[4..FRAME_HEADER_BYTES], &lead].concat();
    bytes[..4].copy_from_slice(&crc32c(&covered).to_le_bytes());

    let frame = read_whole(&bytes, |bytes| {
        let frame = Frame::parse(LOG, at, bytes)?;
        let is_whole = || {
            frame.total_bytes() == bytes.len() && segment::batch_is_intact(bytes, bytes.chunks(7))
        };
        (!matches!(frame.content, Content::Batch { .. }) || is_whole()).then_some(frame)
    })?;
    assert!(frame.durable <= at && Frame::parse(LOG, at + 1, &bytes).is_none());
    let Content::Batch { partition, .. } = frame.content else {
        let is_clock = matches!(frame.content, Content::Clock(_));
        assert!(is_clock || (at + frame.total_bytes()).within(BLOCK_BYTES) == 0);
        return Some(());
    };
    let batch = &bytes[FRAME_HEADER_BYTES..];
    assert_eq!(BatchHeader::parse(batch).ok()?.total_bytes(), batch.len());

    // It can be moved to a pack.
    let mut pack = Pack { number: 1, totals: TOTALS, remote: None };
    let from = Provenance { arrival: Some(Arrival::at(NOW_MS)), aborted: Some(Offset(5)) };
    let (header, entry) = pack.push(LOG, partition, batch, from).unwrap();
    let moved = Frame::parse(LOG, entry.position, &[&header, batch].concat()).unwrap();
    assert_eq!(entry.position + moved.total_bytes(), pack.end());
    assert_eq!(aborted_from(&moved), from.aborted);
    Some(())
}

fn frames() -> Inputs {
    let at = LogPosition::start_of(3) + 4000;
    let framed = |content, payload: &[u8]| {
        let durable = LogPosition::start_of(3);
        let frame = Frame { content, payload_bytes: payload.len(), epoch: Epoch(2), durable };
        [&at.0.to_le_bytes()[..], &frame.encode(LOG, at, payload), payload].concat()
    };
    let traits = TermSources { has_keys: true, has_headers: false };
    let producer = transaction::Producer { id: 4, epoch: 1 };
    let mut batches = batch::samples();
    batches.push(marker(producer, transaction::Verdict::Commit, NOW_MS));
    batches.push(segment::gap(Offset(9), 1 << 20).encode().into());
    let paddings = [Content::Padding, Content::Seal].map(|it| framed(it, segment::padding(at)));
    let batches = batches.iter().map(|it| framed(Content::Batch { partition: 8, traits }, it));
    let clock = framed(Content::Clock(Arrival(9)), &segment::clock(Arrival(9)));
    batches.chain(paddings).chain([clock]).collect()
}

/// This file has no sealed envelope, so the envelope's own fields are mutated.
fn segment_header(bytes: &[u8]) -> Option<()> {
    segment::check_header(LOG, 3, bytes).ok()?;
    let body = &bytes[16..16 + (&bytes[8..]).get_u32_le() as usize];
    let sealed = seal(b"KMQS", &[OF_LOG[0], &3_u32.to_le_bytes()], body);
    assert!(bytes[4..8] == 1_u32.to_le_bytes() || bytes.starts_with(&sealed));
    assert!(segment::check_header(LOG, 4, bytes).is_err());
    Some(())
}

const JOURNAL: journal::Header = journal::Header {
    sequence: 5,
    epoch: Epoch(2),
    salt: Uuid::from_u128(77),
    ring_bytes: 16 << 20,
    round_bytes: 1 << 20,
    start: 8192,
    durable: 40 << 20,
};

fn journal(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQJ", &[&1_u32.to_le_bytes()], body);
    let header = round_trip(&bytes, |it| journal::Header::decode(1, it), |it| it.encode(1))?;
    // Recovery may search the whole ring from the start on, and holds a round in memory.
    assert!(header.file_bytes() < 1 << 37 && header.start.checked_add(1 << 38).is_some());
    assert!(header.round_at(header.start) + u64::from(header.round_bytes) < header.file_bytes());
    Some(())
}

/// A round's records are all of it, and each lies within a segment.
fn round(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQR", &[JOURNAL.salt.as_bytes(), &JOURNAL.epoch.0.to_le_bytes()], body);
    read_whole(&bytes, |bytes| JOURNAL.open_round(bytes).map(drop))?;
    let (position, records) = JOURNAL.open_round(&bytes)?;
    let mut again = vec![0; journal::ROUND_HEADER_BYTES];
    for journal::Record { log, at, bytes } in records {
        assert!(at.pack().is_none() && (at + bytes.len()).segment() == at.segment());
        again.extend(journal::record_header(log, at, bytes.len()).iter().chain(bytes));
    }
    JOURNAL.seal_round(position, &mut again);
    assert_eq!(again, bytes);
    Some(())
}

fn rounds() -> Inputs {
    let record = |bytes: usize| {
        [&journal::record_header(LOG, LogPosition(4096), bytes), &vec![1; bytes][..]].concat()
    };
    vec![[8192_u64.to_le_bytes().into(), record(40), record(3)].concat()]
}

/// Takes the kind of a cell, and its body.
fn cell(input: &[u8]) -> Option<()> {
    let (&kind, body) = input.split_first()?;
    let index = |column| (LogFile::Index { partition: 6, column, chunk: 1 }, Shape::of(column));
    let (magic, (file, shape)) = match kind % 4 {
        0 => (b"KMQO", index(Column::Offsets)),
        1 => (b"KMQB", index(Column::Batches)),
        2 => (b"KMQA", index(Column::Aborts)),
        _ => (b"KMQE", (LogFile::Footer(6), Shape::PACKED)),
    };
    let (cell, place) =
        (Cell { file: LOG.file(file), at: 1024 }, [6, 1, 1024].map(u32::to_le_bytes));
    let bytes = seal(magic, &[OF_LOG[0], place.as_flattened()], body);
    read_whole(&bytes, |bytes| cell.check(bytes).ok())?;
    let mut fields = Vec::new();
    for item in (0..shape.items_per_cell() as u64).map(|number| cell.item(&bytes, number)) {
        let again = match kind % 4 {
            0 => Word::decode(item).encode(),
            2 => Abort::decode(item).encode(),
            _ => Entry::decode(item).encode(),
        };
        fields.extend(&again[..shape.fields]);
    }
    assert!(body.starts_with(&body_of(&cell.encode(&fields))[..8 * fields.len()]));
    assert!(shape.expand(&shape.shrink(&fields)).eq(fields));
    Some(())
}

fn cells() -> Inputs {
    (0..4).map(|kind| tagged(kind, &Vec::from_iter((16..CELL_BYTES).map(|it| it as u8)))).collect()
}

fn scratch(body: &[u8]) -> Option<()> {
    let chunk = scratch::Chunk { log: LOG, file: 2, at: 4096 };
    let bytes = seal(b"KMQX", &[OF_LOG[0], &2_u32.to_le_bytes(), &4096_u64.to_le_bytes()], body);
    assert_eq!(chunk.encode(&read_whole(&bytes, |it| chunk.decode(it).ok())?), bytes);
    Some(())
}
