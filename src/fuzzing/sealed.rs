//! Puts an input inside an envelope, by the magic and the seed that `format/envelope.rs` lists.

use super::LOG;
use crate::format::checksum::crc32c;
use crate::format::envelope::{Envelope, HEADER_BYTES, Seed};

/// What the seed of a log's own files is made of.
pub const OF_LOG: &[&[u8]] = &[LOG.0.as_bytes()];

pub fn seal(magic: &[u8; 4], seed: &[&[u8]], body: &[u8]) -> Vec<u8> {
    [&Envelope(*magic).header(Seed::of(seed), body), body].concat()
}

pub fn body_of(envelope: &[u8]) -> Vec<u8> {
    envelope[HEADER_BYTES..].into()
}

/// Returns what `read` makes of `bytes`. It has to refuse them once they are cut, or a bit is flipped.
pub fn read_whole<T>(bytes: &[u8], read: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    let value = read(bytes)?;
    let (bit, mut flipped) = (crc32c(bytes) as usize % (8 * bytes.len()), bytes.to_vec());
    flipped[bit / 8] ^= 1 << (bit % 8);
    assert!(read(&flipped).is_none(), "bit {bit} is not checked");
    assert!(read(&bytes[..bit / 8]).is_none(), "it passes when it is cut");
    Some(value)
}

/// Like [`read_whole`], and what has been read can be written and read again unchanged.
pub fn round_trip<T, E>(
    bytes: &[u8],
    decode: impl Fn(&[u8]) -> Result<T, E>,
    encode: impl Fn(&T) -> Vec<u8>,
) -> Option<T> {
    let value = read_whole(bytes, |bytes| decode(bytes).ok())?;
    let again = encode(&value);
    assert_eq!(decode(&again).ok().map(|it| encode(&it)), Some(again));
    Some(value)
}
