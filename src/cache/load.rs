//! Pages on their way from disk. Readers of one page share a load, and neighbours share a read.

use rustc_hash::FxHashMap;

use super::{Cache, Origin, PageId};
use crate::base::ids::FileId;
use crate::base::limits::PAGE_BYTES;
use crate::io::{DirectBuffer, FileOp};

/// Short enough that a commit does not wait long behind one read.
const MAX_PAGES_PER_READ: usize = 16;

struct Load {
    valid_bytes: usize,
    waiters: Vec<usize>,
}

pub struct Loader {
    loads: FxHashMap<PageId, Load>,
    /// Requested, and not yet made into reads.
    wanted: Vec<PageId>,
    limit_pages: usize,
}

impl Loader {
    pub fn new(limit_bytes: usize) -> Self {
        let limit_pages = (limit_bytes / PAGE_BYTES).max(1);
        Self { loads: FxHashMap::default(), wanted: Vec::new(), limit_pages }
    }

    /// Loads a page that `waiter` needs, of a file with `file_bytes` written. False if too much is
    /// being loaded.
    #[must_use]
    pub fn demand(&mut self, page: PageId, file_bytes: u64, waiter: usize) -> bool {
        self.request(page, file_bytes, self.limit_pages)
            .map(|load| load.waiters.push(waiter))
            .is_some()
    }

    /// Loads a page that may be needed soon, while leaving room for those that are needed now.
    #[must_use]
    pub fn prefetch(&mut self, page: PageId, file_bytes: u64) -> bool {
        self.request(page, file_bytes, self.limit_pages * 3 / 4).is_some()
    }

    fn request(&mut self, page: PageId, file_bytes: u64, limit_pages: usize) -> Option<&mut Load> {
        if self.loads.len() >= limit_pages {
            return self.loads.get_mut(&page);
        }
        Some(self.loads.entry(page).or_insert_with(|| {
            self.wanted.push(page);
            let valid_bytes = (file_bytes - page.at()).min(PAGE_BYTES as u64) as usize;
            Load { valid_bytes, waiters: Vec::new() }
        }))
    }

    /// Turns the requests so far into reads.
    pub fn dispatch(&mut self, cache: &mut Cache, mut read: impl FnMut(FileId, FileOp)) {
        let runs = self.wanted.chunk_by(|a, b| a.file == b.file && a.number + 1 == b.number);
        for pages in runs.flat_map(|run| run.chunks(MAX_PAGES_PER_READ)) {
            let into = pages.iter().map(|_| cache.take()).collect();
            read(pages[0].file, FileOp::Read { at: pages[0].at(), into });
        }
        self.wanted.clear();
    }

    /// Caches what a read brought, and tells each waiter the page if that could not be read.
    pub fn complete(
        &mut self,
        first: PageId,
        buffers: Vec<DirectBuffer>,
        cache: &mut Cache,
        mut wake: impl FnMut(usize, Result<(), PageId>),
    ) {
        for (number, mut buffer) in (first.number..).zip(buffers) {
            let page = PageId { number, ..first };
            let load = self.loads.remove(&page).expect("the page was requested");
            let result = if buffer.len() < load.valid_bytes {
                cache.give_back(buffer);
                Err(page)
            } else {
                buffer.truncate(load.valid_bytes);
                cache.insert(page, buffer, Origin::Loaded);
                Ok(())
            };
            load.waiters.into_iter().for_each(|waiter| wake(waiter, result));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::LogId;

    #[test]
    fn two_readers_and_a_neighbour_share_one_read() {
        let (mut cache, mut loader) = (Cache::new(8 * PAGE_BYTES), Loader::new(4 * PAGE_BYTES));
        let page = |number| PageId { file: LogId(uuid::Uuid::nil()).segment(0), number };
        assert!(loader.demand(page(3), u64::MAX, 1) && loader.demand(page(3), u64::MAX, 2));
        assert!(loader.demand(page(4), u64::MAX, 3) && loader.prefetch(page(5), u64::MAX));
        assert!(!loader.prefetch(page(6), u64::MAX));
        let mut reads = Vec::new();
        loader.dispatch(&mut cache, |_, op| reads.push(op));
        let Ok([FileOp::Read { mut into, .. }]) = <[_; 1]>::try_from(reads) else { panic!() };

        into[0].append(&[0; PAGE_BYTES]);
        let mut woken = Vec::new();
        loader.complete(page(3), into, &mut cache, |waiter, result| woken.push((waiter, result)));
        assert_eq!(woken, [(1, Ok(())), (2, Ok(())), (3, Err(page(4)))]);
        assert!(cache.holds(page(3), PAGE_BYTES) && cache.taken_bytes() == 0);
    }
}
