//! Decides whether the pool grows by the system's huge pages.
//!
//! They make large direct I/O and many tails faster, but the first touch of each stalls the shard for up
//! to milliseconds. So the pool uses them only once it has such work, and not while it has small commits.

use std::time::Duration;

use crate::base::time::Moment;

/// Small commits count for this long.
const RECENT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PageSize {
    is_huge: bool,
    has_bulk: bool,
    has_discarded: bool,
    small_until: Moment,
}

impl PageSize {
    pub fn expect_bulk(&mut self) {
        self.has_bulk = true;
    }

    pub fn expect_small_commits(&mut self, now: Moment) {
        self.small_until = now + RECENT;
    }

    /// The kernel would put huge pages together again, and fill in what was given back.
    pub fn expect_discards(&mut self) {
        self.has_discarded = true;
    }

    /// Whether pages are to be huge from now on, if that has changed.
    pub fn choose(&mut self, now: Moment) -> Option<bool> {
        let is_huge = self.has_bulk && !self.has_discarded && self.small_until <= now;
        (std::mem::replace(&mut self.is_huge, is_huge) != is_huge).then_some(is_huge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_huge_for_bulk_work_alone_and_never_after_the_pool_has_shrunk() {
        let (mut size, at) = (PageSize::default(), |s| Moment::default() + Duration::from_secs(s));
        assert_eq!(size.choose(at(0)), None);
        size.expect_bulk();
        assert_eq!(size.choose(at(1)), Some(true));
        size.expect_small_commits(at(2));
        assert_eq!([2, 3].map(|s| size.choose(at(s))), [Some(false), Some(true)]);
        size.expect_discards();
        assert_eq!([4, 99].map(|s| size.choose(at(s))), [Some(false), None]);
    }
}
