//! The items of the key index, which both kinds of file hold.
//!
//! ```text
//! item = hash [8] | timestamp [8] | offset [8] | partition [4] | link, or zero in a fence [4]
//! ```
//!
//! The hash is SipHash-1-3, keyed by the log's id, of the header name's length in one byte, the
//! name and the value. A key has an empty name. One item, whose hash is that of no bytes, stands
//! for all of a message's indexed headers after the first 1,024.
//!
//! Slots and filter lines are in the order of hashes: of `n`, a hash has number `hash × n / 2⁶⁴`.

use std::cmp::{Ordering, Reverse};

use serde::{Deserialize, Serialize};

use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::format::envelope::{self, u32_at, u64_at};

pub const BODY_BYTES: usize = BLOCK_BYTES - envelope::HEADER_BYTES;
pub const ITEM_BYTES: usize = 32;

/// A message, by where it stands among a query's results. The greater is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hit {
    pub unix_ms: i64,
    pub offset: Offset,
    pub partition: u32,
}

impl Hit {
    /// Older than any message of that time.
    pub const fn before(unix_ms: i64) -> Self {
        Self { unix_ms, offset: Offset(-1), partition: 0 }
    }

    /// Newer than any message of that time.
    pub const fn after(unix_ms: i64) -> Self {
        Self { unix_ms, offset: Offset(i64::MAX), partition: u32::MAX }
    }
}

/// One term of one message. It names an offset, so it holds wherever the message is moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub hash: u64,
    pub hit: Hit,
}

/// By hash, and then newest first.
impl Ord for Item {
    fn cmp(&self, other: &Self) -> Ordering {
        self.hash.cmp(&other.hash).then_with(|| Reverse(self.hit).cmp(&Reverse(other.hit)))
    }
}

impl PartialOrd for Item {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Item {
    pub(super) fn fields(self) -> [u64; 4] {
        [self.hash, self.hit.unix_ms as u64, self.hit.offset.0 as u64, self.hit.partition.into()]
    }

    pub(super) fn of([hash, unix_ms, offset, partition]: [u64; 4]) -> Self {
        let hit = Hit {
            unix_ms: unix_ms as i64,
            offset: Offset(offset as i64),
            partition: partition as u32,
        };
        Self { hash, hit }
    }

    /// The item in fixed length, which leaves room for a `spare` number.
    pub(super) fn put(self, spare: u32, body: &mut Vec<u8>) {
        let mut fields = self.fields();
        fields[3] |= u64::from(spare) << 32;
        body.extend_from_slice(fields.map(u64::to_le_bytes).as_flattened());
    }

    pub(super) fn get(bytes: &[u8; ITEM_BYTES]) -> (Self, u32) {
        (Self::of([0, 8, 16, 24].map(|at| u64_at(bytes, at))), u32_at(bytes, 28))
    }
}

/// Which of `count` equal shares of all hashes has `hash`. So shares lie in the order of hashes.
pub fn share_of(hash: u64, count: u64) -> u64 {
    ((u128::from(hash) * u128::from(count)) >> 64) as u64
}
