//! Since when a queue's unfinished messages have been waiting, which tells the age of the oldest.

use std::collections::BTreeMap;

use super::partition::SharePartition;
use crate::base::position::Offset;

/// Each time holds for the messages from its offset up to the next one's.
#[derive(Default)]
pub struct Waits {
    since_unix_ms: BTreeMap<Offset, i64>,
    /// How many there were after the last pruning.
    kept: usize,
}

impl Waits {
    pub fn note(&mut self, offset: Offset, unix_ms: i64) {
        self.since_unix_ms.entry(offset).or_insert(unix_ms);
    }

    pub fn knows(&self, offset: Offset) -> bool {
        self.since_unix_ms.first_key_value().is_some_and(|it| *it.0 <= offset)
    }

    pub fn oldest_unix_ms(&self, state: &SharePartition) -> Option<i64> {
        self.current(state).map(|it| it.1).min()
    }

    /// Forgets those of finished messages, if that is worth the time.
    pub fn prune(&mut self, state: &SharePartition) {
        if self.since_unix_ms.len() > 2 * self.kept + 8 {
            self.since_unix_ms = self.current(state).collect();
            self.kept = self.since_unix_ms.len();
        }
    }

    pub fn memory_bytes(&self) -> usize {
        2 * self.since_unix_ms.len() * size_of::<(Offset, i64)>()
    }

    fn current(&self, state: &SharePartition) -> impl Iterator<Item = (Offset, i64)> {
        let ends = self.since_unix_ms.keys().skip(1).copied().chain([state.position()]);
        let spans = self.since_unix_ms.iter().zip(ends);
        spans
            .filter(|((start, _), end)| state.has_unfinished(**start..*end))
            .map(|((&at, &since), _)| (at, since))
    }
}
