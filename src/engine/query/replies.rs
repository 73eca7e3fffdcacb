//! The memory for records on their way to consumers.
//!
//! A reply holds its share until the consumer has taken it, so slow consumers fill any budget that they
//! can reach. They have one to themselves, and another is kept for those at the tail.
//!
//! A consumer is slow if its next fetch comes later than 0.1 s, plus 0.1 s for each MB of its last
//! reply. A connection's first read of a backlog is smaller while other new consumers hold much.

use crate::base::budget::{Budget, Usage};
use crate::replica::Reader;

pub struct Replies {
    tail: Budget,
    backlog: Budget,
    /// The part of `backlog` for full replies to readers that may turn out to be slow.
    new: Budget,
    slow: Budget,
}

impl Replies {
    pub fn new(bytes: usize) -> Self {
        let [tail, backlog, slow] = [1, 5, 2].map(|eighths| Budget::new(bytes / 8 * eighths));
        Self { tail, new: backlog.inner(bytes / 16 * 5, 0), backlog, slow }
    }

    /// The budget for a read that asks for `bytes`, and how many it may have.
    pub fn grant(&self, reader: Reader, bytes: usize) -> (&Budget, usize) {
        // Clients that do not take their replies leave the others less, but never nothing.
        let share = |budget: &Budget| bytes.min(budget.free_bytes() / 5 * 2);
        let budget = match reader {
            Reader::Tail if self.tail.free_bytes() > self.backlog.free_bytes() => &self.tail,
            Reader::Tail | Reader::Backlog => &self.backlog,
            Reader::New { .. } if share(&self.backlog) < self.new.free_bytes() => {
                return (&self.new, share(&self.backlog));
            }
            Reader::New { divisor } => {
                return (&self.backlog, share(&self.backlog).min(bytes / usize::from(divisor)));
            }
            Reader::Slow => &self.slow,
        };
        (budget, share(budget))
    }

    pub fn usage(&self) -> [(&'static str, Usage); 3] {
        [("replies", &self.backlog), ("tail_replies", &self.tail), ("slow_replies", &self.slow)]
            .map(|(name, budget)| (name, budget.usage()))
    }
}
