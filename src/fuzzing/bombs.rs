//! Inputs that would take gigabytes, or a long time, if what they claim were believed.

use lz4_flex::frame::{BlockSize, FrameInfo};

use super::batch::{samples, with_body};
use super::codecs::{self, XERIAL_HEADER};
use super::request::{APIS, MAX_ELEMENTS, frame};
use super::{Inputs, tagged};
use crate::base::units::MIB;
use crate::format::batch::Codec;
use crate::format::checkpoint::Checkpoint;
use crate::format::envelope::HEADER_BYTES;
use crate::format::metadata::Snapshot;

/// 2⁶² in postcard's encoding.
const HUGE_COUNT: [u8; 9] = [0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x40];

pub fn requests() -> Inputs {
    let metadata = APIS.iter().find(|api| api.key == 3).unwrap();
    let names = |count: usize| [&(count as u32).to_be_bytes(), &vec![0; 2 * count][..]].concat();
    let most = i32::MAX.to_be_bytes();
    vec![
        frame(metadata, 1, &most),
        frame(metadata, 9, &[0xff, 0xff, 0xff, 0xff, 0x0f]),
        frame(metadata, 1, &names(MAX_ELEMENTS + 1)),
        frame(metadata, 1, &names(MIB)),
        frame(&APIS[0], 0, &[&[0; 6][..], &most].concat()),
        frame(&APIS[1], 4, &[&[0; 17][..], &most].concat()),
    ]
}

pub fn batches() -> Inputs {
    // One record with 80 headers of 1 MiB, each compressed by itself. It lacks only its length.
    let start = [0, 0, 0, 0, 1, 1, 0xa0, 1];
    let header = [&[0, 0x80, 0x80, 0x80, 1], &vec![0; MIB][..]].concat();
    let flood = |front: &[u8], compress: &dyn Fn(&[u8]) -> Vec<u8>| {
        [front, &compress(&start), &compress(&header).repeat(80)].concat()
    };
    let lz4 = |plain: &[u8]| codecs::lz4(FrameInfo::new().block_size(BlockSize::Max4MB), plain);
    let lz4_block = |plain: &[u8]| {
        let frame = lz4(plain);
        frame[7..frame.len() - 4].into()
    };
    let zstd = |window_log| flood(&[], &|plain| codecs::zstd_stream(window_log, plain));
    // A block of 12 MiB, which repeats its first byte 64 at a time.
    let one_block =
        [&[0x81, 0x80, 0x80, 6, 0, 0], &[0xfe, 1, 0].repeat(12 * MIB / 64)[..]].concat();
    // A value that claims 1 GiB.
    let boast = [12, 0, 0, 0, 1, 0x80, 0x80, 0x80, 0x80, 8];
    // A member of 1.6 million empty blocks, which takes time although it expands to nothing.
    let nothing = codecs::gzip(&[]);
    let idle = [&nothing[..10], &[2, 8, 0x20, 0x80, 0].repeat(400_000), &nothing[10..]].concat();
    let bodies = [
        (Codec::Gzip, flood(&[], &codecs::gzip)),
        (Codec::Snappy, flood(XERIAL_HEADER, &codecs::xerial_block)),
        (Codec::Lz4, [flood(&lz4(&start)[..7], &lz4_block), vec![0; 4]].concat()),
        (Codec::Zstd, zstd(23)),
        (Codec::Zstd, zstd(27)),
        (Codec::Snappy, one_block),
        (Codec::Gzip, [idle, codecs::gzip(&boast)].concat()),
    ];
    let one_record = &samples()[0];
    bodies.iter().map(|(codec, body)| with_body(one_record, *codec, body).unwrap()).collect()
}

/// The body of an envelope whose last field, an empty list, claims to be huge.
fn with_huge_count(envelope: &[u8]) -> Vec<u8> {
    [&envelope[HEADER_BYTES..envelope.len() - 1], &HUGE_COUNT, &[0; 4096]].concat()
}

pub fn checkpoints() -> Inputs {
    vec![with_huge_count(&Checkpoint::default().encode(super::LOG))]
}

pub fn snapshots() -> Inputs {
    vec![with_huge_count(&Snapshot::default().encode())]
}

pub fn certificates() -> Inputs {
    let nested = (0..10_000).fold(Vec::new(), |inner: Vec<u8>, _| {
        [&[0x30, 0x82][..], &(inner.len() as u16).to_be_bytes(), &inner].concat()
    });
    vec![tagged(0x30, &[0x88, 0x7f, 0, 0, 0, 0, 0, 0, 0]), [0x30, 0x80].repeat(MIB), nested]
}
