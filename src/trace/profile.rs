//! Finds out whose work fills a shard's turns, by sampling.
//!
//! The kernel's coarse clock takes a few nanoseconds to read, and steps once in some milliseconds. Whoever was at work
//! when it stepped is charged with the step.

use std::time::Duration;

use crate::base::time::Moment;

const MAX_OWNERS: usize = 16;

pub struct Profile<T> {
    last: Moment,
    shares: Vec<(T, Duration)>,
}

impl<T> Default for Profile<T> {
    fn default() -> Self {
        Self { last: Moment::default(), shares: Vec::new() }
    }
}

impl<T: PartialEq> Profile<T> {
    /// The time until now is nobody's.
    #[inline]
    pub fn start(&mut self, coarse: Moment) {
        self.last = coarse;
    }

    /// The time since the last call is `owner`'s.
    #[inline]
    pub fn lap(&mut self, coarse: Moment, owner: impl FnOnce() -> T) {
        if coarse != self.last {
            let time = coarse - std::mem::replace(&mut self.last, coarse);
            self.charge(owner(), time);
        }
    }

    #[cold]
    pub fn charge(&mut self, owner: T, time: Duration) {
        if let Some((_, share)) = self.shares.iter_mut().find(|it| it.0 == owner) {
            return *share += time;
        }
        if self.shares.len() == MAX_OWNERS {
            self.shares.sort_by_key(|it| std::cmp::Reverse(it.1));
            self.shares.pop();
        }
        self.shares.push((owner, time));
    }

    /// Each owner with its time. The profile is then empty.
    pub fn drain(&mut self) -> impl Iterator<Item = (T, Duration)> {
        self.shares.drain(..)
    }
}
