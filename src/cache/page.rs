//! What identifies a cached page, and where its bytes came from.

use crate::base::ids::FileId;
use crate::base::limits::PAGE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PageId {
    pub file: FileId,
    pub number: u64,
}

impl PageId {
    /// The page that holds byte `at` of `file`.
    pub fn holding(file: FileId, at: u64) -> Self {
        Self { file, number: at / PAGE_BYTES as u64 }
    }

    pub fn at(self) -> u64 {
        self.number * PAGE_BYTES as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Written,
    /// Its checksums have to be verified.
    Loaded,
}
