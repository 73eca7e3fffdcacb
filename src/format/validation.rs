//! What a decoded value has to satisfy before anything computes with it.
//!
//! A checksum shows that bytes are as they were written, not that they were right. Bad memory or a
//! bug can seal nonsense, and anyone who can write to a bucket can. So each number that is added to,
//! looped up to or allocated by has a bound in its type's [`Validate`], and a value beyond
//! the bound is damage like any other.

use super::envelope::FormatError;
use crate::base::ids::Epoch;
use crate::base::position::Offset;

/// No offset, count, size or time of the broker's own gets here, and two of them can be added.
pub const FAR: u64 = 1 << 61;
/// Of an index's array or file.
pub const MAX_BLOCKS: u64 = 1 << 40;

pub trait Validate: Sized {
    fn is_valid(&self) -> bool;

    fn checked(self) -> Result<Self, FormatError> {
        if self.is_valid() { Ok(self) } else { Err(FormatError::Contents) }
    }
}

pub fn is_time(unix_ms: i64) -> bool {
    unix_ms.unsigned_abs() < FAR
}

impl Validate for Offset {
    fn is_valid(&self) -> bool {
        (self.0 as u64) < FAR
    }
}

impl Validate for Epoch {
    fn is_valid(&self) -> bool {
        self.0 < 1 << 31
    }
}
