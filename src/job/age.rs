//! How old a batch is, for retention, compaction and tiering alike: the time since it reached the broker.
//! Its records' timestamps play no part, since a producer can give them any.

use crate::format::index::Entry;
use crate::format::manifest::Manifest;
use crate::format::time::Arrival;
use crate::storage::{Cursor, Interrupt, View};

/// A batch that is dated this far ahead was stored while the broker's clock was wrong.
const MAX_LEAD_MS: i64 = 24 * 3_600_000;

#[derive(Clone, Copy)]
pub struct Ages {
    now_unix_ms: i64,
    /// For the batches of format 1.
    upgraded_unix_ms: i64,
}

impl Ages {
    pub fn new(manifest: &Manifest, now_unix_ms: i64) -> Self {
        Self { now_unix_ms, upgraded_unix_ms: manifest.upgraded_unix_ms.unwrap_or(now_unix_ms) }
    }

    pub fn arrival_unix_ms(self, entry: &Entry) -> i64 {
        entry.time.arrival().map_or(self.upgraded_unix_ms, Arrival::unix_ms)
    }

    pub fn has_reached(self, entry: &Entry, age_ms: i64) -> bool {
        self.arrival_unix_ms(entry) <= self.now_unix_ms.saturating_sub(age_ms)
    }

    pub fn is_misdated(self, entry: &Entry) -> bool {
        self.arrival_unix_ms(entry) > self.now_unix_ms.saturating_add(MAX_LEAD_MS)
    }

    /// Moves `cursor` to the first batch that is younger than `age_ms`, and returns when that one or a later
    /// one arrived. The broker's clock may have been set back, so it looks at each batch in turn.
    ///
    /// A batch with a wrong date holds nothing up: it is as old as any that came after it. `next` is how far
    /// it has looked, for when it is interrupted.
    pub fn pass_older(
        self,
        view: &mut View,
        (cursor, next): &mut (Cursor, Cursor),
        age_ms: i64,
    ) -> Result<Option<i64>, Interrupt> {
        while let Some(at) = view.onward(*next) {
            let entry = view.entry(at)?;
            if self.has_reached(&entry, age_ms) {
                *cursor = at.next();
            } else if !self.is_misdated(&entry) {
                return Ok(Some(self.arrival_unix_ms(&entry)));
            }
            *next = at.next();
        }
        Ok(None)
    }
}
