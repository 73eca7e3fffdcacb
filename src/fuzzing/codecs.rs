//! Each codec as other clients write and read it, with its library's own framing.

use std::io::{Read, Write};

use bytes::Buf;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::format::batch::Codec;

pub const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

pub type Form = (Codec, fn(&[u8]) -> Vec<u8>);

/// The forms that compress in pieces split fields and numbers, as a large batch does.
pub const FORMS: &[Form] = &[
    (Codec::Gzip, gzip),
    (Codec::Gzip, |plain| in_pieces(plain, gzip)),
    (Codec::Snappy, snappy),
    (Codec::Snappy, |plain| [&XERIAL_HEADER[..], &in_pieces(plain, xerial_block)].concat()),
    (Codec::Lz4, |plain| lz4(FrameInfo::new(), plain)),
    (Codec::Lz4, |plain| {
        let info = FrameInfo::new().block_size(BlockSize::Max256KB).block_checksums(true);
        lz4(info.content_checksum(true).content_size(Some(plain.len() as u64)), plain)
    }),
    (Codec::Zstd, |plain| zstd::bulk::compress(plain, 1).unwrap()),
    (Codec::Zstd, |plain| in_pieces(plain, |piece| zstd_stream(10, piece))),
    (Codec::Zstd, |plain| zstd_stream(27, plain)),
];

fn in_pieces(plain: &[u8], compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    plain.chunks(plain.len() / 3 + 1).flat_map(compress).collect()
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub fn snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

pub fn xerial_block(plain: &[u8]) -> Vec<u8> {
    let block = snappy(plain);
    [&(block.len() as u32).to_be_bytes(), &block[..]].concat()
}

pub fn lz4(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// A frame of unknown size that declares a window of `2^window_log` bytes.
pub fn zstd_stream(window_log: u8, plain: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(10).unwrap();
    encoder.write_all(plain).unwrap();
    encoder.flush().unwrap();
    let mut frame = encoder.finish().unwrap();
    // Declared afterwards, since the encoder would allocate all of it.
    frame[5] = (window_log - 10) << 3;
    frame
}

/// What a consumer makes of `body`. `None` if that fails, or is more than `limit_bytes`.
pub fn expand(codec: Codec, mut body: &[u8], limit_bytes: usize) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    let mut drain = |reader: &mut dyn Read| {
        reader.take(limit_bytes as u64 + 1).read_to_end(&mut plain).ok()?;
        (plain.len() <= limit_bytes).then_some(())
    };
    let unsnap = |block: &[u8]| {
        snap::raw::decompress_len(block).ok().filter(|&bytes| bytes <= limit_bytes)?;
        snap::raw::Decoder::new().decompress_vec(block).ok()
    };
    match codec {
        Codec::None => drain(&mut body)?,
        Codec::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(body))?,
        Codec::Snappy if body.starts_with(&XERIAL_HEADER[..8]) => {
            // Java's reader wants a version of at least 1.
            body.split_off(..XERIAL_HEADER.len()).filter(|it| (&it[8..]).get_i32() >= 1)?;
            while !body.is_empty() {
                let length = body.try_get_u32().ok()?;
                drain(&mut &unsnap(body.split_off(..length as usize)?)?[..])?;
            }
        }
        Codec::Snappy => drain(&mut &unsnap(body)?[..])?,
        Codec::Lz4 => {
            // It stops at each empty block.
            let mut decoder = FrameDecoder::new(body);
            while !decoder.get_ref().is_empty() {
                drain(&mut decoder)?;
            }
        }
        Codec::Zstd => drain(&mut zstd::Decoder::with_buffer(body).ok()?)?,
    }
    Some(plain)
}

/// Fills in the checksum of an LZ4 frame's descriptor. Returns false if that declares a size of
/// zero, which to the reference library means none, but not to `lz4_flex`.
pub fn seal_lz4(body: &mut [u8]) -> bool {
    let end = if body.get(4).is_some_and(|flags| flags & 8 != 0) { 14 } else { 6 };
    if body.len() > end {
        body[end] = (twox_hash::XxHash32::oneshot(0, &body[4..end]) >> 8) as u8;
    }
    body.get(6..end) != Some(&[0; 8])
}
