//! How much state the broker's memory has room for.
//!
//! Topics, users, ACLs, quotas, groups and transactional ids draw on one budget for all shards. Once that is
//! spent, no more topics are made. A fifth more is still within the memory, so users, ACLs and quotas may go
//! on growing into it, and so may what a broker finds stored when it starts with less memory than before.

use crate::base::budget::{Budget, Permit, Usage};
use crate::base::limits::Limits;

pub struct Room {
    pub(super) partitions: usize,
    /// For all that the metadata holds, and for the topics' logs.
    permit: Permit,
}

impl Room {
    pub fn new(limits: &Limits, shards: usize) -> Self {
        let permit = Budget::new(shards * limits.state_bytes).permit();
        Self { partitions: shards * limits.partitions, permit }
    }

    /// For a writer that only reads what is stored.
    pub fn none() -> Self {
        Self { partitions: 0, permit: Budget::new(0).permit() }
    }

    pub fn budget(&self) -> &Budget {
        self.permit.budget()
    }

    /// Whether the state that draws on `budget` is more than the memory can hold.
    pub fn is_exceeded(budget: &Budget) -> bool {
        let Usage { used_bytes, limit_bytes } = budget.usage();
        used_bytes > limit_bytes + limit_bytes / 5
    }

    /// If the room is exceeded, the shards' memory at which the state takes half of that.
    pub fn needed_bytes(&self) -> Option<usize> {
        Self::is_exceeded(self.budget()).then(|| 2 * self.budget().used_bytes())
    }

    pub(super) fn charge(&mut self, bytes: usize) {
        self.permit.resize(bytes);
    }
}
