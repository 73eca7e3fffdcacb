//! The envelope around everything on disk but frames. Its layout is the same in every version.
//!
//! ```text
//! magic [4] | version u32 | body length u32 | CRC u32 | body
//! ```
//!
//! Integers on disk are little-endian. The CRC starts from a [`Seed`] that says where the bytes
//! belong, so that a stale or misplaced copy does not pass.
//!
//! The CRC covers the seed, which is not stored, the first 12 bytes and the body. A higher version
//! means a newer format, unless the CRC is right for a known one. A body that is named by a Rust
//! type is that type in postcard's encoding. A *place* is a position in the file.
//!
//! ```text
//! magic  holds                     seed                            body
//! KMQM   metadata snapshot         none                            metadata::Snapshot
//! KMQD   metadata changes          cluster id, epoch, place        list of metadata::Change
//! KMQG   metadata group's record   none                            metadata::Proposal
//! KMQJ   journal header            journal number                  journal::Header
//! KMQR   journal round             header's salt, epoch            journal position, records
//! KMQS   segment header            log id, segment number          empty
//! KMQO   cell of the offsets       log id, partition, chunk, place items
//! KMQB   cell of the batches       the same                        items
//! KMQA   cell of the aborts        the same                        items
//! KMQC   checkpoint                log id                          checkpoint::Checkpoint
//! KMQF   manifest                  log id                          manifest::Manifest
//! KMQP   pack header               log id, pack number             empty
//! KMQE   pack cell                 log id, pack number, kind,      entries, a node or a
//!                                  place                           footer's head
//! KMQT   object header             log id, object number           footer's start and size, u32
//! KMQI   inventory                 log id                          bucket::Inventory
//! KMQH   restore point             none                            backup::Point
//! KMQU   index of a backup object  object's name                   list of backup::Extent
//! KMQW   owner                     none                            bucket::Owner
//! KMQN   claims                    none                            bucket::Claims
//! KMQX   scratch chunk             log id, file number, place      sorted rows of u64
//! KMQV   live set                  log id                          store::LiveSet
//! KMQK   key index header          log id, file's epoch and        keys::Header
//!                                  number, zero
//! KMQL   key index block           log id, file's epoch and        slots, filter lines, fences
//!                                  number, block number            or items
//! ```
//!
//! A pack cell's *kind* is 0 in a pack, 2 in a footer, and 1 in a footer of format 1.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::checksum::{crc32c, crc32c_append};

pub const HEADER_BYTES: usize = 16;
/// The version that is written. Every earlier one is read.
pub const VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("its magic number is wrong")]
    Magic,
    #[error("it has format version {0} and this keelmq reads up to {VERSION}; upgrade keelmq")]
    Newer(u32),
    #[error("it is cut short")]
    Truncated,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("its contents make no sense")]
    Contents,
    #[error("it is missing")]
    Missing,
    #[error("the disk cannot read it")]
    Unreadable,
    #[error("it is out of date")]
    Stale,
}

#[derive(Clone, Copy, Debug)]
pub struct Seed(u32);

impl Seed {
    pub const NONE: Self = Self(0);

    pub fn of(identity: &[&[u8]]) -> Self {
        Self(identity.iter().fold(crc32c(&[]), |crc, part| crc32c_append(crc, part)))
    }
}

/// One kind of envelope, known by its magic number.
#[derive(Clone, Copy)]
pub struct Envelope(pub [u8; 4]);

impl Envelope {
    pub fn header(self, seed: Seed, body: &[u8]) -> [u8; HEADER_BYTES] {
        self.header_in(VERSION, seed, body)
    }

    fn header_in(self, version: u32, seed: Seed, body: &[u8]) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..4].copy_from_slice(&self.0);
        header[4..8].copy_from_slice(&version.to_le_bytes());
        header[8..12].copy_from_slice(&(body.len() as u32).to_le_bytes());
        let crc = crc32c_append(crc32c_append(seed.0, &header[..12]), body);
        header[12..].copy_from_slice(&crc.to_le_bytes());
        header
    }

    /// The size, header included, that the envelope at the start of `bytes` claims to have.
    pub fn claimed_bytes(self, bytes: &[u8]) -> Result<usize, FormatError> {
        let header = bytes.get(..HEADER_BYTES).ok_or(FormatError::Truncated)?;
        match u32_at(header, 4) {
            _ if header[..4] != self.0 => Err(FormatError::Magic),
            newer if newer > VERSION => Err(FormatError::Newer(newer)),
            _ => Ok(HEADER_BYTES + u32_at(header, 8) as usize),
        }
    }

    /// The checked body of the envelope at the start of `bytes`.
    pub fn open(self, seed: Seed, bytes: &[u8]) -> Result<&[u8], FormatError> {
        let claimed_bytes = match self.claimed_bytes(bytes) {
            Err(FormatError::Newer(_)) if self.has_only_wrong_version(seed, bytes) => {
                return Err(FormatError::Checksum);
            }
            claimed_bytes => claimed_bytes?,
        };
        let whole = bytes.get(..claimed_bytes).ok_or(FormatError::Truncated)?;
        let (header, body) = whole.split_at(HEADER_BYTES);
        let is_intact = header == self.header_in(u32_at(header, 4).max(1), seed, body);
        if is_intact { Ok(body) } else { Err(FormatError::Checksum) }
    }

    /// Whether its CRC is that of a known version, so that the field is damaged rather than newer.
    fn has_only_wrong_version(self, seed: Seed, bytes: &[u8]) -> bool {
        let Some(body) = bytes[HEADER_BYTES..].get(..u32_at(bytes, 8) as usize) else {
            return false;
        };
        (1..=VERSION).any(|it| bytes[12..HEADER_BYTES] == self.header_in(it, seed, body)[12..])
    }

    /// An envelope around `value` in the postcard encoding.
    pub fn encode(self, seed: Seed, value: &impl Serialize) -> Vec<u8> {
        let mut bytes = postcard::to_extend(value, vec![0; HEADER_BYTES]).expect("plain data");
        let header = self.header(seed, &bytes[HEADER_BYTES..]);
        bytes[..HEADER_BYTES].copy_from_slice(&header);
        bytes
    }

    pub fn decode<T: DeserializeOwned>(self, seed: Seed, bytes: &[u8]) -> Result<T, FormatError> {
        postcard::from_bytes(self.open(seed, bytes)?).map_err(|_| FormatError::Contents)
    }

    /// Like [`Self::decode`], for a value that format 1 stored as an `Old`.
    pub(super) fn decode_or_upgrade<T: DeserializeOwned, Old: DeserializeOwned + Into<T>>(
        self,
        seed: Seed,
        bytes: &[u8],
    ) -> Result<T, FormatError> {
        let is_old = bytes.len() >= HEADER_BYTES && u32_at(bytes, 4) == 1;
        if is_old { self.decode(seed, bytes).map(Old::into) } else { self.decode(seed, bytes) }
    }
}

pub(super) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("the caller checked the length"))
}

pub(super) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().expect("the caller checked the length"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Envelope = Envelope(*b"TEST");

    #[test]
    fn only_the_same_bytes_in_the_same_place_pass() {
        let seed = Seed::of(&[b"here"]);
        let body = &KIND.encode(seed, &"text")[HEADER_BYTES..];
        for version in 1..=VERSION {
            let bytes = [&KIND.header_in(version, seed, body), body].concat();
            assert_eq!(KIND.decode(seed, &bytes), Ok("text".to_string()));
            assert_eq!(KIND.open(Seed::of(&[b"there"]), &bytes), Err(FormatError::Checksum));
            for bit in 0..bytes.len() * 8 {
                let mut flipped = bytes.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                let error = KIND.open(seed, &flipped).unwrap_err();
                assert!(!matches!(error, FormatError::Newer(_)), "bit {bit}");
                assert!(KIND.open(seed, &bytes[..bit / 8]).is_err());
            }
        }
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let mut bytes = KIND.encode(Seed::NONE, &1);
        bytes[4] = 9;
        assert_eq!(KIND.open(Seed::NONE, &bytes), Err(FormatError::Checksum), "it is only damaged");
        let crc = crc32c_append(crc32c(&bytes[..12]), &bytes[HEADER_BYTES..]);
        bytes[12..HEADER_BYTES].copy_from_slice(&crc.to_le_bytes());
        assert_eq!(KIND.open(Seed::NONE, &bytes), Err(FormatError::Newer(9)));
    }
}
