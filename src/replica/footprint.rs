//! What a replica is charged for its memory.

use crate::base::budget::{Budget, Permit};

/// A shard's budgets for its replicas.
pub struct Budgets {
    pub logs: Budget,
    /// For the partial blocks of parked tails, which count in `logs` too.
    pub parked: Budget,
    /// For the terms of batches that are not visible yet.
    pub terms: Budget,
}

pub struct Footprint {
    pub partition_bytes: usize,
    pub manifest_bytes: usize,
    all: Permit,
    parked: Permit,
    terms: Budget,
}

impl Footprint {
    pub fn new(budgets: &Budgets) -> Self {
        Self {
            partition_bytes: 0,
            manifest_bytes: 0,
            all: budgets.logs.permit(),
            parked: budgets.parked.permit(),
            terms: budgets.terms.clone(),
        }
    }

    /// `other_bytes` is all that is not in the partitions, the manifest or a parked block.
    pub fn charge(&mut self, other_bytes: usize, parked_bytes: usize) {
        self.all.resize(other_bytes + parked_bytes + self.partition_bytes + self.manifest_bytes);
        self.parked.resize(parked_bytes);
    }

    pub fn terms(&self) -> &Budget {
        &self.terms
    }
}
