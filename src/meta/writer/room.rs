//! How much state the broker's memory has room for.
//!
//! Topics, users, ACLs, quotas, groups and transactional ids draw on one budget for all shards. Once that is
//! spent, no more topics are made. Users, ACLs and quotas may take a tenth more, so that an operator can still
//! act. A fifth more is still within the memory, and a broker starts with up to that much stored. So it always
//! starts with the memory that it had before.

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
        is_overdrawn(budget, 5)
    }

    pub(super) fn admits_access(&self) -> bool {
        !is_overdrawn(self.budget(), 10)
    }

    /// If the room is exceeded, the shards' memory at which the state takes half of that.
    pub fn needed_bytes(&self) -> Option<usize> {
        Self::is_exceeded(self.budget()).then(|| 2 * self.budget().used_bytes())
    }

    pub(super) fn charge(&mut self, bytes: usize) {
        self.permit.resize(bytes);
    }
}

/// Whether it is overdrawn by more than one part in `parts`.
fn is_overdrawn(budget: &Budget, parts: usize) -> bool {
    let Usage { used_bytes, limit_bytes } = budget.usage();
    used_bytes > limit_bytes + limit_bytes / parts
}
