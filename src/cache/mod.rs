//! A shard's pool of pages, and the cache that keeps them useful while nobody needs them.
//!
//! A page is *taken* (by a log's tail, a load or a write), *cached* or free. A cached page holds the
//! start of its part of a file, which never changes. A [`Slice`] of a page pins it. The pool does
//! not wait or fail: those who take and pin pages each have a budget, and together they fit in it.
//!
//! The pool is also the shard's slack: under a lower *ceiling* it gives pages back to the system.

mod ahead;
mod eviction;
mod load;
mod page;
mod page_size;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub use self::ahead::ReadAhead;
use self::eviction::Eviction;
pub use self::load::{Loader, PageRequest};
pub use self::page::{Origin, PageId};
use self::page_size::PageSize;
use crate::base::budget::Usage;
use crate::base::ids::{FileId, LogId};
use crate::base::limits::PAGE_BYTES;
use crate::base::position::LogPosition;
use crate::base::time::Moment;
use crate::io::{DirectBuffer, Region, Slice};

const MANY_TAKEN: usize = 256;

struct Page {
    id: PageId,
    buffer: DirectBuffer,
    origin: Origin,
    /// The slot that the next page of its file has, or once had.
    next_slot: usize,
}

pub struct Cache {
    untouched: Region,
    /// Pages whose memory has gone back to the system.
    discarded: Vec<DirectBuffer>,
    /// How many pages take memory, and how many should at most.
    resident: usize,
    ceiling: usize,
    /// So many stay cached however many are taken. A reader needs several at once, and would otherwise
    /// load them in turn for ever.
    min_cached: usize,
    page_size: PageSize,
    free: Vec<DirectBuffer>,
    /// Given back while still pinned.
    draining: VecDeque<DirectBuffer>,
    taken: usize,
    /// Those of the taken pages that wait for the bucket, which must not hold up anything local.
    remote_loads: usize,
    pages: slab::Slab<Page>,
    slots: FxHashMap<PageId, usize>,
    /// The slot that was read last.
    last_slot: usize,
    eviction: Eviction,
}

impl Cache {
    pub fn new(pool_bytes: usize, far_weight: u64) -> Self {
        Self {
            untouched: Region::new(pool_bytes / PAGE_BYTES, PAGE_BYTES),
            discarded: Vec::new(),
            resident: 0,
            ceiling: pool_bytes / PAGE_BYTES,
            min_cached: (pool_bytes / PAGE_BYTES / 8).min(32),
            page_size: PageSize::default(),
            free: Vec::new(),
            draining: VecDeque::new(),
            taken: 0,
            remote_loads: 0,
            pages: slab::Slab::new(),
            slots: FxHashMap::default(),
            last_slot: 0,
            eviction: Eviction::new(pool_bytes, far_weight),
        }
    }

    pub fn expect_bulk(&mut self) {
        self.page_size.expect_bulk();
    }

    pub fn expect_small_commits(&mut self, now: Moment) {
        self.page_size.expect_small_commits(now);
    }

    pub fn choose_page_size(&mut self, now: Moment) {
        if let Some(are_huge) = self.page_size.choose(now) {
            self.untouched.use_huge_pages(are_huge);
        }
    }

    /// Lets the pool take this much memory, or as much as is taken and pinned if that is more. Each
    /// call gives back a few pages of any excess, and says whether another call would too.
    pub fn set_ceiling(&mut self, bytes: usize) -> bool {
        const MAX_DISCARDS: usize = 64;
        if bytes / PAGE_BYTES < self.ceiling {
            self.page_size.expect_discards();
            self.choose_page_size(Moment::default());
        }
        self.ceiling = bytes / PAGE_BYTES;
        self.eviction.resize(bytes);
        for _ in 0..self.resident.saturating_sub(self.ceiling).min(MAX_DISCARDS) {
            let Some(mut buffer) = self.free.pop().or_else(|| self.evict()) else { return false };
            buffer.discard();
            self.discarded.push(buffer);
            self.resident -= 1;
        }
        self.resident > self.ceiling
    }

    pub fn usage(&self) -> Usage {
        Usage { used_bytes: self.resident * PAGE_BYTES, limit_bytes: self.ceiling * PAGE_BYTES }
    }

    pub fn taken_bytes(&self) -> usize {
        (self.taken - self.remote_loads) * PAGE_BYTES
    }

    /// An empty page, to be handed back through [`Self::insert`] or [`Self::give_back`].
    pub fn take(&mut self) -> DirectBuffer {
        self.taken += 1;
        if self.taken == MANY_TAKEN {
            self.expect_bulk();
        }
        let mut buffer = (self.free.pop())
            .or_else(|| self.drain())
            .or_else(|| (self.resident >= self.ceiling).then(|| self.evict())?)
            .unwrap_or_else(|| self.grow());
        buffer.truncate(0);
        buffer
    }

    pub fn give_back(&mut self, buffer: DirectBuffer) {
        self.taken -= 1;
        self.release(buffer);
    }

    /// Caches a taken page, unless more of it is cached already.
    pub fn insert(&mut self, id: PageId, buffer: DirectBuffer, origin: Origin) {
        if self.holds(id, buffer.len()) {
            return self.give_back(buffer);
        }
        self.taken -= 1;
        if let Some(&slot) = self.slots.get(&id) {
            let shorter = self.remove(slot);
            self.release(shorter);
        }
        let slot = self.pages.insert(Page { id, buffer, origin, next_slot: 0 });
        if let Some(&before) = self.slots.get(&PageId { number: id.number.wrapping_sub(1), ..id }) {
            self.pages[before].next_slot = slot;
        }
        self.slots.insert(id, slot);
        self.eviction.admit(slot, id);
    }

    /// Caches a copy of bytes that were just written at `at`, as far as they start or continue a page.
    pub fn offer(&mut self, file: FileId, mut at: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (id, within) = (PageId::holding(file, at), at as usize % PAGE_BYTES);
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_BYTES - within));
            if within == 0 {
                let mut buffer = self.take();
                buffer.append(part);
                self.insert(id, buffer, Origin::Written);
            } else if let Some(&slot) = self.slots.get(&id)
                && self.pages[slot].buffer.len() == within
            {
                self.pages[slot].buffer.append(part);
            }
            (at, bytes) = (at + part.len() as u64, rest);
        }
    }

    /// Whether the first `bytes` of the page are cached.
    pub fn holds(&self, id: PageId, bytes: usize) -> bool {
        self.slots.get(&id).is_some_and(|&slot| self.pages[slot].buffer.len() >= bytes)
    }

    /// The cached bytes of `file` from `at`, up to `limit_bytes` or the end of their page.
    pub fn read(&mut self, file: FileId, at: u64, limit_bytes: usize) -> Option<(Slice, Origin)> {
        let id = PageId::holding(file, at);
        let slot = self.slot_near_last(id).or_else(|| self.slots.get(&id).copied())?;
        self.last_slot = slot;
        let Page { buffer, origin, .. } = &self.pages[slot];
        let start = at as usize % PAGE_BYTES;
        let range = start..buffer.len().min(start + limit_bytes);
        if range.is_empty() {
            return None;
        }
        self.eviction.touch(slot, id, *origin);
        Some((buffer.slice(range), *origin))
    }

    /// Readers mostly go on where they were. The map is seldom in the CPU's cache, since the bytes that
    /// they send push it out.
    fn slot_near_last(&self, id: PageId) -> Option<usize> {
        let last = self.pages.get(self.last_slot)?;
        let slot = if last.id.number == id.number { self.last_slot } else { last.next_slot };
        self.pages.get(slot).is_some_and(|page| page.id == id).then_some(slot)
    }

    /// Has a page that is cached evicted like one far from its log's tail.
    pub fn demote(&mut self, id: PageId) {
        self.eviction.demote(self.slots[&id]);
    }

    /// Tells eviction where a log ends.
    pub fn set_tail(&mut self, log: LogId, end: LogPosition, segment_bytes: u64) {
        self.eviction.set_tail(log, end, segment_bytes);
    }

    /// Makes a deleted log's pages the farthest from any tail.
    pub fn forget(&mut self, log: LogId) {
        self.eviction.forget(log);
    }

    /// Drops a log's pages, because other files are about to take the names of its own.
    pub fn purge(&mut self, log: LogId) {
        let slots = self.pages.iter().filter(|(_, page)| page.id.file.log == log);
        for slot in Vec::from_iter(slots.map(|(slot, _)| slot)) {
            let buffer = self.remove(slot);
            self.release(buffer);
        }
    }

    fn grow(&mut self) -> DirectBuffer {
        self.resident += 1;
        // Only an item larger than its whole budget outgrows the region.
        let fresh = self.discarded.pop().or_else(|| self.untouched.next());
        fresh.unwrap_or_else(|| DirectBuffer::new(PAGE_BYTES))
    }

    fn release(&mut self, buffer: DirectBuffer) {
        if buffer.is_pinned() { self.draining.push_back(buffer) } else { self.free.push(buffer) }
    }

    fn drain(&mut self) -> Option<DirectBuffer> {
        let buffer = self.draining.pop_front()?;
        if buffer.is_pinned() {
            self.draining.push_back(buffer);
            return None;
        }
        Some(buffer)
    }

    fn evict(&mut self) -> Option<DirectBuffer> {
        while self.pages.len() > self.min_cached
            && let Some(slot) = self.eviction.victim(|slot| self.pages[slot].id)
        {
            let buffer = self.remove(slot);
            if !buffer.is_pinned() {
                return Some(buffer);
            }
            self.draining.push_back(buffer);
        }
        (0..self.draining.len()).find_map(|_| self.drain())
    }

    fn remove(&mut self, slot: usize) -> DirectBuffer {
        let page = self.pages.remove(slot);
        self.slots.remove(&page.id);
        self.eviction.remove(slot);
        page.buffer
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const PAGES: u64 = 64;
    const PAGE: u64 = PAGE_BYTES as u64;
    const BUSY: LogId = LogId(Uuid::from_u128(1));
    const QUIET: LogId = LogId(Uuid::from_u128(2));

    fn put(cache: &mut Cache, log: LogId, page: u64, origin: Origin) {
        let mut buffer = cache.take();
        buffer.append(&page.to_le_bytes());
        if origin == Origin::Written {
            cache.set_tail(log, LogPosition((page + 1) * PAGE), 1 << 30);
        }
        cache.insert(PageId::holding(log.segment(0), page * PAGE), buffer, origin);
    }

    fn get(cache: &mut Cache, log: LogId, page: u64) -> Option<Slice> {
        cache.read(log.segment(0), page * PAGE, 8).map(|(slice, _)| slice)
    }

    #[test]
    fn a_scan_of_old_data_leaves_the_pages_near_the_tail() {
        let mut cache = Cache::new((PAGES * PAGE) as usize, 32);
        for step in 0..10 * PAGES {
            put(&mut cache, BUSY, 10_000 + step, Origin::Written);
            for old in 4 * step..4 * step + 4 {
                put(&mut cache, BUSY, old, Origin::Loaded);
                assert!(get(&mut cache, BUSY, old).is_some());
            }
            // Plain LRU would hold the last fifth.
            let behind = 10_000 + step.saturating_sub(PAGES * 2 / 5);
            assert!(get(&mut cache, BUSY, behind).is_some(), "step {step}");
        }
    }

    #[test]
    fn a_quiet_logs_tail_outlasts_a_busy_logs_past_but_not_for_ever() {
        let mut cache = Cache::new((PAGES * PAGE) as usize, 32);
        let quiet_page = PageId::holding(QUIET.segment(0), 0);
        put(&mut cache, QUIET, 0, Origin::Written);
        (0..4 * PAGES).for_each(|page| put(&mut cache, BUSY, page, Origin::Written));
        assert!(cache.holds(quiet_page, 1));
        (4 * PAGES..100 * PAGES).for_each(|page| put(&mut cache, BUSY, page, Origin::Written));
        assert!(!cache.holds(quiet_page, 1));
    }

    #[test]
    fn a_pinned_page_keeps_its_bytes_and_returns_to_the_pool() {
        let mut cache = Cache::new(2 * PAGE_BYTES, 32);
        put(&mut cache, BUSY, 7, Origin::Written);
        let pin = get(&mut cache, BUSY, 7).unwrap();
        (8..100).for_each(|page| put(&mut cache, BUSY, page, Origin::Written));
        assert_eq!(*pin, 7_u64.to_le_bytes());
        let address = pin.as_ptr();
        drop(pin);
        assert_eq!(cache.take().as_ptr(), address);
    }

    #[test]
    fn the_pool_shrinks_to_its_ceiling_and_grows_again() {
        let mut cache = Cache::new((PAGES * PAGE) as usize, 32);
        let mut next = 0..;
        for ceiling in [PAGES, 10, 30] {
            cache.set_ceiling((ceiling * PAGE) as usize);
            next.by_ref().take(100).for_each(|page| put(&mut cache, BUSY, page, Origin::Written));
            assert_eq!([cache.resident, cache.pages.len()], [ceiling as usize; 2]);
            assert_eq!(
                *get(&mut cache, BUSY, next.start - 1).unwrap(),
                (next.start - 1).to_le_bytes()
            );
        }
    }

    #[test]
    fn offered_bytes_are_kept_only_where_they_leave_no_hole() {
        let (mut cache, file) = (Cache::new(4 * PAGE_BYTES, 32), BUSY.segment(0));
        cache.offer(file, 0, b"ab");
        cache.offer(file, 2, b"cd");
        cache.offer(file, 5, b"f");
        assert_eq!(&*cache.read(file, 1, 100).unwrap().0, b"bcd");
        assert!(cache.read(file, 5, 1).is_none());
    }
}
