//! Pages on their way from disk or from the bucket. Readers of one page share a load, and
//! neighbours share a read.

use rustc_hash::FxHashMap;

use super::{Cache, Origin, PageId};
use crate::base::ids::{FileId, LogId};
use crate::base::limits::{BLOCK_BYTES, PAGE_BYTES};
use crate::io::{DirectBuffer, ReadAt};

/// Short enough that a commit does not wait long behind one read.
const PAGES_PER_DISK_READ: usize = 16;
/// A longer request gains nothing more against its latency.
const MAX_PAGES_PER_REQUEST: usize = 512;

/// The start of a page, to be loaded.
#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    pub page: PageId,
    /// A file that has less of the page is damaged.
    pub min_bytes: usize,
    /// More is not worth reading, or may not have been written yet.
    max_bytes: usize,
    /// How many of the next pages are needed right after it.
    pub followers: u64,
}

impl PageRequest {
    /// The page's part of its file's first `needed` bytes, and if possible of its first `useful`.
    pub fn new(page: PageId, needed: u64, useful: u64) -> Self {
        let within = |bytes: u64| (bytes - page.at()).min(PAGE_BYTES as u64) as usize;
        let max_bytes = within(useful.max(needed)).next_multiple_of(BLOCK_BYTES);
        let followers = (needed - page.at()).saturating_sub(1) / PAGE_BYTES as u64;
        Self { page, min_bytes: within(needed), max_bytes, followers }
    }

    pub fn with_followers(self, followers: u64) -> Self {
        Self { followers, ..self }
    }
}

#[derive(Default)]
struct Load {
    bytes: usize,
    is_started: bool,
    /// Each with the bytes that it needs.
    waiters: Vec<(usize, usize)>,
}

pub struct Loader {
    loads: FxHashMap<PageId, Load>,
    /// Requested, and not yet made into reads.
    wanted: Vec<PageId>,
    limit_pages: usize,
    pages_per_read: usize,
}

impl Loader {
    pub fn for_disk(limit_bytes: usize) -> Self {
        let limit_pages = (limit_bytes / PAGE_BYTES).max(1);
        Self {
            loads: FxHashMap::default(),
            wanted: Vec::new(),
            limit_pages,
            pages_per_read: PAGES_PER_DISK_READ,
        }
    }

    pub fn for_bucket(limit_bytes: usize) -> Self {
        let pages_per_read = (limit_bytes / PAGE_BYTES / 3).clamp(1, MAX_PAGES_PER_REQUEST);
        Self { pages_per_read, ..Self::for_disk(limit_bytes) }
    }

    pub fn pages_per_read(&self) -> usize {
        self.pages_per_read
    }

    /// How many more it takes that are not needed yet.
    pub fn spare_pages(&self) -> usize {
        (self.limit_pages * 3 / 4).saturating_sub(self.loads.len())
    }

    pub fn is_loading(&self, page: PageId) -> bool {
        self.loads.contains_key(&page)
    }

    /// Loads a page along with one that has been demanded.
    #[must_use]
    pub fn follow(&mut self, want: PageRequest) -> bool {
        self.request(want, self.limit_pages).is_some()
    }

    /// Names every waiter and forgets it. The loads go on.
    pub fn take_waiters(&mut self) -> Vec<usize> {
        let waiters = self.loads.values_mut().flat_map(|load| load.waiters.drain(..));
        waiters.map(|(waiter, _)| waiter).collect()
    }

    /// Loads a page that `waiter` needs. False if too much is being loaded. If a shorter load of the
    /// page has started, the waiter is woken by that one, and has to ask again.
    #[must_use]
    pub fn demand(&mut self, want: PageRequest, waiter: usize) -> bool {
        let load = self.request(want, self.limit_pages);
        load.map(|load| load.waiters.push((waiter, want.min_bytes))).is_some()
    }

    /// Loads a page that may be needed soon, while leaving room for those that are needed now.
    #[must_use]
    pub fn prefetch(&mut self, want: PageRequest) -> bool {
        self.request(want, self.limit_pages * 3 / 4).is_some()
    }

    fn request(&mut self, want: PageRequest, limit_pages: usize) -> Option<&mut Load> {
        if self.loads.len() >= limit_pages && !self.loads.contains_key(&want.page) {
            return None;
        }
        let load = self.loads.entry(want.page).or_insert_with(|| {
            self.wanted.push(want.page);
            Load::default()
        });
        if !load.is_started {
            load.bytes = load.bytes.max(want.max_bytes);
        }
        Some(load)
    }

    /// Gives up the requests for a log's files that have not started, and names their waiters.
    pub fn withdraw(&mut self, log: LogId, mut wake: impl FnMut(usize)) {
        for page in self.wanted.extract_if(.., |page| page.file.log == log) {
            let load = self.loads.remove(&page).expect("it is wanted");
            load.waiters.into_iter().for_each(|(waiter, _)| wake(waiter));
        }
    }

    pub fn has_work(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Turns the oldest requests into reads, of at most `limit_bytes` in all.
    pub fn dispatch(
        &mut self,
        limit_bytes: usize,
        cache: &mut Cache,
        mut read: impl FnMut(FileId, ReadAt),
    ) {
        let count = self.wanted.len().min(limit_bytes / PAGE_BYTES);
        for page in &self.wanted[..count] {
            self.loads.get_mut(page).expect("it is wanted").is_started = true;
        }
        let bytes_of = |page: &PageId| self.loads[page].bytes;
        let runs = self.wanted[..count].chunk_by(|a, b| {
            a.file == b.file && a.number + 1 == b.number && bytes_of(a) == PAGE_BYTES
        });
        for pages in runs.flat_map(|run| run.chunks(self.pages_per_read)) {
            let (at, bytes) = (pages[0].at(), pages.iter().map(bytes_of).sum());
            if pages.len() >= PAGES_PER_DISK_READ {
                cache.expect_bulk();
            }
            cache.remote_loads += usize::from(pages[0].file.file.is_remote()) * pages.len();
            let into = pages.iter().map(|_| cache.take()).collect();
            read(pages[0].file, ReadAt { at, bytes, into });
        }
        self.wanted.drain(..count);
    }

    /// Caches what a read brought, and tells each waiter the page if that could not be read.
    pub fn complete(
        &mut self,
        first: PageId,
        buffers: Vec<DirectBuffer>,
        cache: &mut Cache,
        mut wake: impl FnMut(usize, Result<(), PageId>),
    ) {
        cache.remote_loads -= usize::from(first.file.file.is_remote()) * buffers.len();
        for (number, buffer) in (first.number..).zip(buffers) {
            let page = PageId { number, ..first };
            let load = self.loads.remove(&page).expect("the page was requested");
            for (waiter, min_bytes) in load.waiters {
                let is_short = buffer.len() < min_bytes.min(load.bytes);
                wake(waiter, if is_short { Err(page) } else { Ok(()) });
            }
            if buffer.is_empty() {
                cache.give_back(buffer);
            } else {
                cache.insert(page, buffer, Origin::Loaded);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::LogId;

    #[test]
    fn two_readers_and_a_neighbour_share_one_read() {
        let (mut cache, mut loader) =
            (Cache::new(8 * PAGE_BYTES, 1), Loader::for_disk(4 * PAGE_BYTES));
        let page = |number| PageId { file: LogId(uuid::Uuid::nil()).segment(0), number };
        let want = |number| PageRequest::new(page(number), u64::MAX, u64::MAX);
        assert!(loader.demand(want(3), 1) && loader.demand(want(3), 2));
        assert!(loader.demand(want(4), 3) && loader.prefetch(want(5)));
        assert!(!loader.prefetch(want(6)));
        let mut reads = Vec::new();
        loader.dispatch(usize::MAX, &mut cache, |_, op| reads.push(op));
        let Ok([ReadAt { mut into, .. }]) = <[_; 1]>::try_from(reads) else { panic!() };

        into[0].append(&[0; PAGE_BYTES]);
        let mut woken = Vec::new();
        loader.complete(page(3), into, &mut cache, |waiter, result| woken.push((waiter, result)));
        assert_eq!(woken, [(1, Ok(())), (2, Ok(())), (3, Err(page(4)))]);
        assert!(cache.holds(page(3), PAGE_BYTES) && cache.taken_bytes() == 0);
    }
}
