//! Tells the aborted batches of one `read_committed` read, as a consumer does.

use std::collections::BTreeMap;

use super::BatchHeader;
use crate::base::position::Offset;

pub struct AbortedBatches {
    /// The last to begin comes first.
    coming: Vec<(i64, Offset)>,
    aborting: BTreeMap<i64, Offset>,
}

impl AbortedBatches {
    /// Takes the producer id and the first offset of each aborted transaction, by that offset.
    pub fn new(aborted: &[(i64, Offset)]) -> Self {
        Self { coming: aborted.iter().rev().copied().collect(), aborting: BTreeMap::new() }
    }

    /// Takes the next batch. If that is aborted, returns the first offset of its transaction.
    pub fn follow(&mut self, header: &BatchHeader) -> Option<Offset> {
        while let Some((producer_id, first)) = self.coming.pop_if(|it| it.1.0 <= header.base_offset)
        {
            self.aborting.insert(producer_id, first);
        }
        if header.is_control() {
            self.aborting.remove(&header.producer_id);
        }
        self.aborting.get(&header.producer_id).filter(|_| header.is_transactional()).copied()
    }
}
