//! A scratch file: sorted numbers, in chunks of one size. No start of the broker reads one, but its
//! checksums keep a bad sector from making compaction remove the wrong record.

use super::envelope::{self, Envelope, FormatError, Seed};
use crate::base::ids::LogId;

const CHUNK: Envelope = Envelope(*b"KMQX");

#[derive(Clone, Copy)]
pub struct Chunk {
    pub log: LogId,
    pub file: u32,
    pub at: u64,
}

impl Chunk {
    pub fn numbers_in(chunk_bytes: usize) -> usize {
        (chunk_bytes - envelope::HEADER_BYTES) / size_of::<u64>()
    }

    pub fn encode(self, numbers: &[u64]) -> Vec<u8> {
        let body: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        [&CHUNK.header(self.seed(), &body), &body[..]].concat()
    }

    pub fn decode(self, bytes: &[u8]) -> Result<Vec<u64>, FormatError> {
        let (numbers, []) = CHUNK.open(self.seed(), bytes)?.as_chunks() else {
            return Err(FormatError::Contents);
        };
        Ok(numbers.iter().copied().map(u64::from_le_bytes).collect())
    }

    fn seed(self) -> Seed {
        Seed::of(&[self.log.0.as_bytes(), &self.file.to_le_bytes(), &self.at.to_le_bytes()])
    }
}
