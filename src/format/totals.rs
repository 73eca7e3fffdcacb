//! What a run of batches adds up to. Checkpoints, manifests and packs all store it.

use serde::{Deserialize, Serialize};

use super::index::{Entry, Shape};
use super::time::BatchTime;
use super::validation::{FAR, MAX_BLOCKS, Validate};
use crate::base::ids::Column;
use crate::base::position::{LogPosition, Offset};

/// What a partition holds up to some batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub next_offset: Offset,
    pub batches: u64,
    pub bytes: u64,
    pub max_timestamp: i64,
}

impl Totals {
    pub const NONE: Self = Self { next_offset: Offset(0), batches: 0, bytes: 0, max_timestamp: -1 };
}

impl Entry {
    /// What is known of the entry of the last batch that `totals` count.
    pub fn ending(Totals { next_offset, bytes, max_timestamp, .. }: Totals) -> Self {
        let (position, time) = (LogPosition::default(), BatchTime(0));
        Self { position, total_bytes: bytes, max_timestamp, time, next_offset }
    }
}

impl Default for Totals {
    fn default() -> Self {
        Self::NONE
    }
}

/// Those of a partition from its first offset on.
impl Validate for Totals {
    fn is_valid(&self) -> bool {
        self.next_offset.is_valid()
            && (self.next_offset.0.min(1)..=self.next_offset.0).contains(&(self.batches as i64))
            && self.batches < MAX_BLOCKS * Shape::of(Column::Batches).items_per_block() as u64
            && self.bytes < FAR
    }
}
