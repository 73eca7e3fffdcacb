//! Places in a partition and in a log.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use super::limits::BLOCK_BYTES;

/// A record's number in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

/// A byte of a log: the segment's number in the high half, the place in its file in the low half.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition(pub u64);

impl LogPosition {
    /// Packs take the upper half of the segments' numbers, and objects the upper half of that.
    const PACKED: u32 = 1 << 31;
    const REMOTE: u32 = 3 << 30;

    pub fn start_of_pack(number: u32) -> Self {
        Self::start_of(number | Self::PACKED)
    }

    pub fn start_of_object(number: u32) -> Self {
        Self::start_of(number | Self::REMOTE)
    }

    pub fn object(self) -> Option<u32> {
        self.segment().checked_sub(Self::REMOTE)
    }

    /// It is also set in an object, but is not the object's number.
    pub fn pack(self) -> Option<u32> {
        self.segment().checked_sub(Self::PACKED)
    }

    pub fn start_of(segment: u32) -> Self {
        Self(u64::from(segment) << 32)
    }

    pub fn segment(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Bytes from the start of the segment's file.
    pub fn in_file(self) -> u64 {
        self.0 & u64::from(u32::MAX)
    }

    /// Bytes from the last multiple of `unit_bytes`.
    pub fn within(self, unit_bytes: usize) -> usize {
        self.in_file() as usize % unit_bytes
    }

    pub fn block_start(self) -> Self {
        Self(self.0 - self.within(BLOCK_BYTES) as u64)
    }

    pub fn next_segment(self) -> Self {
        Self::start_of(self.segment() + 1)
    }

    /// Bytes since `earlier`, or zero if that is later. Across segments it is over any size limit.
    pub fn since(self, earlier: Self) -> usize {
        self.0.saturating_sub(earlier.0) as usize
    }
}

impl Add<usize> for LogPosition {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

impl fmt::Debug for LogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.segment(), self.in_file())
    }
}
