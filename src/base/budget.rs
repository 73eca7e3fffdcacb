//! Memory budgets. Work reserves its bytes before it allocates them, and waits when it cannot.
//!
//! One shard reserves from a budget, unless all use [`Permit::try_overdraw`]. A [`Permit`] may be dropped on
//! any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    refusals: AtomicUsize,
    /// A budget that pays for this one too, and how much this one gets however little that has left.
    outer: Option<(Budget, usize)>,
}

/// How much of a budget is in use at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub used_bytes: usize,
    pub limit_bytes: usize,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self::with_outer(limit_bytes, None)
    }

    /// A budget whose use counts in this one too. Beyond `assured_bytes`, it has only what both have left.
    pub fn inner(&self, limit_bytes: usize, assured_bytes: usize) -> Self {
        Self::with_outer(limit_bytes, Some((self.clone(), assured_bytes)))
    }

    fn with_outer(limit_bytes: usize, outer: Option<(Self, usize)>) -> Self {
        Self(Arc::new(Account { limit_bytes, used_bytes: 0.into(), refusals: 0.into(), outer }))
    }

    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.load(Relaxed)
    }

    pub fn usage(&self) -> Usage {
        Usage { used_bytes: self.used_bytes(), limit_bytes: self.0.limit_bytes }
    }

    pub fn is_spent(&self) -> bool {
        self.used_bytes() >= self.0.limit_bytes
    }

    pub fn free_bytes(&self) -> usize {
        let left_of = |bytes: usize| bytes.saturating_sub(self.used_bytes());
        let free_bytes = left_of(self.0.limit_bytes);
        let Some((outer, assured_bytes)) = &self.0.outer else { return free_bytes };
        free_bytes.min(outer.free_bytes().max(left_of(*assured_bytes)))
    }

    /// Whether half of it would still be free with `bytes` more.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.used_bytes() + bytes <= self.0.limit_bytes / 2
    }

    /// A permit for nothing yet.
    pub fn permit(&self) -> Permit {
        Permit { budget: self.clone(), bytes: 0 }
    }

    /// A watch for refusals from now on.
    pub fn demand(&self) -> Demand {
        Demand { budget: self.clone(), refusals: self.0.refusals.load(Relaxed) }
    }
}

/// Tells the holder of a permit whether others have gone without.
#[derive(Debug)]
pub struct Demand {
    budget: Budget,
    refusals: usize,
}

impl Demand {
    pub fn is_unmet(&self) -> bool {
        self.budget.0.refusals.load(Relaxed) != self.refusals
    }
}

/// Bytes drawn from a [`Budget`], returned on drop.
#[derive(Debug)]
pub struct Permit {
    budget: Budget,
    bytes: usize,
}

impl Permit {
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Draws `bytes` more if they fit. An untouched budget grants any amount, so that one item
    /// larger than the budget runs alone instead of waiting for ever.
    #[must_use]
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let outermost = self.budget.0.outer.as_ref().map_or(&self.budget, |(outer, _)| outer);
        let fits = outermost.used_bytes() == 0 || bytes <= self.budget.free_bytes();
        if fits {
            self.resize(self.bytes + bytes);
        } else {
            self.budget.0.refusals.fetch_add(1, Relaxed);
        }
        fits
    }

    /// Draws `bytes` more unless the budget is spent. Of any number of threads, only one overdraws it.
    #[must_use]
    pub fn try_overdraw(&mut self, bytes: usize) -> bool {
        let Account { used_bytes, limit_bytes, .. } = &*self.budget.0;
        let draw = |used| (used < *limit_bytes).then(|| used + bytes);
        let is_drawn = used_bytes.fetch_update(Relaxed, Relaxed, draw).is_ok();
        self.bytes += if is_drawn { bytes } else { 0 };
        is_drawn
    }

    /// Whether the other permits together hold less than half of the budget.
    pub fn others_hold_little(&self) -> bool {
        self.budget.used_bytes() - self.bytes < self.budget.0.limit_bytes / 2
    }

    /// Records memory that is in use already. It may overdraw the budget, which stops new work.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let (account, change) = (&self.budget.0, bytes.wrapping_sub(self.bytes));
            account.used_bytes.fetch_add(change, Relaxed);
            if let Some((outer, _)) = &account.outer {
                outer.0.used_bytes.fetch_add(change, Relaxed);
            }
            self.bytes = bytes;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_refused_until_a_permit_returns_them() {
        let budget = Budget::new(100);
        let (mut first, mut second) = (budget.permit(), budget.permit());
        assert!(first.try_grow(60));
        assert!(!second.try_grow(41));
        assert!(second.try_grow(40));
        assert!(budget.is_spent());
        drop(first);
        assert!(second.try_grow(60));
    }

    #[test]
    fn an_inner_budget_has_what_the_outer_one_has_left_and_at_least_what_is_assured() {
        let outer = Budget::new(100);
        let (inner, mut others) = (outer.inner(40, 10), outer.permit());
        let mut own = inner.permit();
        own.resize(4);
        for (other_bytes, free_bytes) in [(0, 36), (80, 16), (200, 6)] {
            others.resize(other_bytes);
            assert_eq!(inner.free_bytes(), free_bytes);
        }
        drop(own);
        assert_eq!(outer.used_bytes(), 200);
    }

    #[test]
    fn an_item_larger_than_the_budget_runs_alone() {
        let budget = Budget::new(100);
        let mut large = budget.permit();
        assert!(large.try_grow(500));
        assert!(!budget.permit().try_grow(1));
        assert!(!budget.inner(50, 0).permit().try_grow(1));
    }
}
