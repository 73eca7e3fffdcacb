//! Which page goes next: the one whose idleness, weighted by its distance from the tail, is greatest.
//!
//! Pages wait in two queues in order of use, those near their log's tail and those far from it, so
//! only the two oldest need comparing. Time is counted in admissions, which makes idleness mean the
//! same at any load. A page starts out near, so one that was read ahead is safe until it is read.
//!
//! A page from the bucket is dear to load again, and is read far ahead. So until it is read it waits in a third queue,
//! which loses it only after as many admissions as the pool has pages.
//!
//! By default the idleness of a far page counts 32 times over, so a scan of old data recycles its
//! own few pages.

use rustc_hash::FxHashMap;

use super::page::{Origin, PageId};
use crate::base::ids::{LogFile, LogId};
use crate::base::position::LogPosition;

/// The links of the queues' heads come first, then one for each slot.
const NEAR: usize = 0;
const FAR: usize = 1;
const AWAITED: usize = 2;
const HEADS: usize = 3;

#[derive(Clone, Copy, Default)]
struct Link {
    older: usize,
    newer: usize,
    used_at: u64,
}

#[derive(Clone, Copy)]
struct Tail {
    end: LogPosition,
    segment_bytes: u64,
    moved_at: u64,
}

pub struct Eviction {
    links: Vec<Link>,
    clock: u64,
    near_bytes: u64,
    /// A far page is as cold as a near one that has been idle this many times longer.
    far_weight: u64,
    tails: FxHashMap<LogId, Tail>,
}

impl Eviction {
    pub fn new(pool_bytes: usize, far_weight: u64) -> Self {
        Self {
            links: [NEAR, FAR, AWAITED]
                .map(|head| Link { older: head, newer: head, used_at: 0 })
                .into(),
            clock: 0,
            near_bytes: pool_bytes as u64 / 2,
            far_weight,
            tails: FxHashMap::default(),
        }
    }

    pub fn set_tail(&mut self, log: LogId, end: LogPosition, segment_bytes: u64) {
        self.tails.insert(log, Tail { end, segment_bytes, moved_at: self.clock });
    }

    /// Follows the pool as it shrinks and grows.
    pub fn resize(&mut self, pool_bytes: usize) {
        self.near_bytes = pool_bytes as u64 / 2;
    }

    pub fn forget(&mut self, log: LogId) {
        self.tails.remove(&log);
    }

    pub fn admit(&mut self, slot: usize, page: PageId) {
        self.clock += 1;
        if self.links.len() <= HEADS + slot {
            self.links.resize(HEADS + slot + 1, Link::default());
        }
        self.enqueue(if page.file.file.is_remote() { AWAITED } else { NEAR }, slot, self.clock);
    }

    pub fn touch(&mut self, slot: usize, page: PageId, origin: Origin) {
        self.remove(slot);
        let is_far = self.is_far(page) || (origin == Origin::Loaded && self.is_of_idle_log(page));
        self.enqueue(if is_far { FAR } else { NEAR }, slot, self.clock);
    }

    pub fn demote(&mut self, slot: usize) {
        self.remove(slot);
        self.enqueue(FAR, slot, self.clock);
    }

    pub fn remove(&mut self, slot: usize) {
        let Link { older, newer, .. } = self.links[HEADS + slot];
        self.links[older].newer = newer;
        self.links[newer].older = older;
    }

    pub fn victim(&mut self, page_in: impl Fn(usize) -> PageId) -> Option<usize> {
        let awaited = self.oldest(AWAITED);
        if awaited.is_some_and(|it| self.idle(it) >= self.lap()) {
            return awaited;
        }
        match (self.oldest(NEAR), self.oldest(FAR)) {
            (Some(near), Some(far)) if self.idle(far) * self.far_weight >= self.idle(near) => {
                Some(far)
            }
            (Some(near), _) => Some(self.spare_the_tails(near, page_in)),
            (None, far) => far.or(awaited),
        }
    }

    /// Tails move on while pages wait, so the near queue's oldest may have become far, or not. One
    /// that is still near goes round again, as long as a younger page would be the colder.
    fn spare_the_tails(&mut self, mut oldest: usize, page_in: impl Fn(usize) -> PageId) -> usize {
        const TRIES: usize = 8;
        for _ in 0..TRIES {
            if self.is_far(page_in(oldest))
                || self.idle(oldest) >= self.lap() * (self.far_weight - 1)
            {
                break;
            }
            let used_at = self.links[HEADS + oldest].used_at;
            self.remove(oldest);
            self.enqueue(NEAR, oldest, used_at);
            oldest = self.oldest(NEAR).expect("one was just queued");
        }
        oldest
    }

    fn is_far(&self, page: PageId) -> bool {
        let Some(&Tail { end, segment_bytes, .. }) = self.tails.get(&page.file.log) else {
            return true;
        };
        let segment = match page.file.file {
            LogFile::Segment(segment) => segment,
            // An index page is small change, and saves a disk read for hundreds of batches.
            LogFile::Index { .. }
            | LogFile::Footer(_)
            | LogFile::ChainFooter(_)
            | LogFile::Keys(..) => return false,
            _ => return true,
        };
        let end_bytes =
            u64::from(end.segment().saturating_sub(segment)) * segment_bytes + end.in_file();
        end_bytes.saturating_sub(page.at()) > self.near_bytes
    }

    /// Whether the page is of a log that has stopped growing. Whoever loads its end is finishing a
    /// scan, not following a tail.
    fn is_of_idle_log(&self, page: PageId) -> bool {
        let is_old = |tail: &Tail| self.clock - tail.moved_at > self.lap();
        matches!(page.file.file, LogFile::Segment(_))
            && self.tails.get(&page.file.log).is_none_or(is_old)
    }

    /// The admissions that replace every page.
    fn lap(&self) -> u64 {
        (self.links.len() - HEADS) as u64
    }

    fn oldest(&self, queue: usize) -> Option<usize> {
        self.links[queue].newer.checked_sub(HEADS)
    }

    fn idle(&self, slot: usize) -> u64 {
        self.clock - self.links[HEADS + slot].used_at
    }

    fn enqueue(&mut self, queue: usize, slot: usize, used_at: u64) {
        let newest = self.links[queue].older;
        self.links[HEADS + slot] = Link { older: newest, newer: queue, used_at };
        self.links[newest].newer = HEADS + slot;
        self.links[queue].older = HEADS + slot;
    }
}
