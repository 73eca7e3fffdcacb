//! The newest candidates of a query so far. The query takes them to every file and shard that it visits.

use std::collections::BTreeSet;

use crate::format::keys::Hit;

#[derive(Clone, Debug)]
pub struct Candidates {
    /// Candidates lie strictly between these.
    floor: Hit,
    pub ceiling: Hit,
    limit: usize,
    pub hits: BTreeSet<Hit>,
}

impl Candidates {
    pub fn new(floor: Hit, ceiling: Hit, limit: usize) -> Self {
        Self { floor, ceiling, limit, hits: BTreeSet::new() }
    }

    pub fn is_full(&self) -> bool {
        self.hits.len() >= self.limit
    }

    /// Nothing at or below it can be among the best. It only rises.
    pub fn floor(&self) -> Hit {
        self.floor
    }

    pub fn offer(&mut self, hit: Hit) {
        if self.floor < hit && hit < self.ceiling && self.hits.insert(hit) {
            if self.hits.len() > self.limit {
                self.hits.pop_first();
            }
            if let Some(&oldest) = self.hits.first().filter(|_| self.is_full()) {
                self.floor = oldest;
            }
        }
    }
}
