//! The memory for records on their way to consumers.
//!
//! A reply holds its share until the consumer has taken it, so slow consumers fill any budget that they
//! can reach. They have one to themselves, and another is kept for those at the tail.

use crate::base::budget::{Budget, Usage};
use crate::replica::Reader;

pub struct Replies {
    tail: Budget,
    backlog: Budget,
    slow: Budget,
}

impl Replies {
    pub fn new(bytes: usize) -> Self {
        let [tail, backlog, slow] = [1, 5, 2].map(|eighths| Budget::new(bytes / 8 * eighths));
        Self { tail, backlog, slow }
    }

    pub fn of(&self, reader: Reader) -> &Budget {
        match reader {
            Reader::Tail if self.tail.free_bytes() > self.backlog.free_bytes() => &self.tail,
            Reader::Tail | Reader::Backlog => &self.backlog,
            Reader::Slow => &self.slow,
        }
    }

    pub fn usage(&self) -> [(&'static str, Usage); 3] {
        [("replies", &self.backlog), ("tail_replies", &self.tail), ("slow_replies", &self.slow)]
            .map(|(name, budget)| (name, budget.usage()))
    }
}
