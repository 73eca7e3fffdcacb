//! Loads pages from the bucket, which is slow to answer and may not answer at all.
//!
//! So its reads are few and long, and a query waits for them only briefly: it is better told to try
//! again than left holding up the local partitions of its fetch.
//!
//! A sequential reader has up to an eighth of its shard's memory in flight, at most 64 MiB, in
//! requests of up to 8 MiB.

use std::ops::Range;
use std::time::Duration;

use crate::base::ids::{FileId, LogFile};
use crate::base::limits::PAGE_BYTES;
use crate::base::time::Moment;
use crate::cache::{Cache, Loader, PageId, PageRequest, ReadAhead};
use crate::partition::LogError;
use crate::storage::{Cursor, Disk, Interrupt, Purpose, View};

/// The bucket has *stalled* when no read has ended for this long.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// Clients retry at once, so after an error nothing is asked for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// Each takes a search and a request of its own.
const MAX_PACKS_AHEAD: usize = 32;

pub struct Remote {
    pub loader: Loader,
    /// It knows a reader by offsets, which run on from one object into the next.
    ahead: ReadAhead,
    in_flight: usize,
    stalls_at: Moment,
    has_stalled: bool,
    paused_until: Moment,
    is_failing: bool,
    /// How many requests it has made, for messages and for keys.
    pub reads: u64,
    pub index_reads: u64,
}

impl Remote {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            loader: Loader::for_bucket(limit_bytes),
            // Half of the pool.
            ahead: ReadAhead::new(limit_bytes, 2),
            in_flight: 0,
            stalls_at: Moment::default(),
            has_stalled: false,
            paused_until: Moment::default(),
            is_failing: false,
            reads: 0,
            index_reads: 0,
        }
    }

    /// `Ok` if `waiter` will be woken. A stalled bucket is still asked, so that a slow one gets on.
    pub fn demand(
        &mut self,
        want: PageRequest,
        waiter: usize,
        cache: &Cache,
        now: Moment,
    ) -> Result<(), Interrupt> {
        let refusal = Interrupt::Refused(LogError::Remote);
        if now < self.paused_until {
            return Err(refusal);
        }
        let is_loading = if self.has_stalled {
            self.loader.follow(want)
        } else {
            self.loader.demand(want, waiter)
        };
        let first = want.page.number + 1;
        self.follow(whole_pages(want.page.file, first..first + want.followers), cache);
        match (self.has_stalled, is_loading) {
            (true, _) => Err(refusal),
            (false, true) => Ok(()),
            (false, false) => Err(Interrupt::NoMemory),
        }
    }

    /// Loads the `bytes` from a batch on, along with the page that a reader has just demanded.
    pub fn load_rest(&mut self, view: &mut View, from: Cursor, bytes: usize, disk: &mut Loader) {
        let pages = pages_from(view, from, bytes.div_ceil(PAGE_BYTES), disk);
        self.follow(pages, view.cache);
    }

    /// Notes a read of `bytes` that took `offsets` and stopped at `next`, and keeps the reader's
    /// window loading. It waits until a whole request fits, rather than making many short ones.
    pub fn load_ahead(
        &mut self,
        view: &mut View,
        offsets: Range<u64>,
        bytes: usize,
        next: Cursor,
        disk: &mut Loader,
        now: Moment,
    ) {
        let reader = self.ahead.advance(view.id, view.index.partition(), offsets, bytes);
        let window = reader.window_bytes / PAGE_BYTES;
        let step = self.loader.pages_per_read().min(window / 2).max(1);
        if self.has_stalled || now < self.paused_until {
            return;
        }
        let pages = pages_from(view, next, window, disk);
        let is_absent = |want: &PageRequest| is_absent(want, &self.loader, view.cache);
        let absent = Vec::from_iter(pages.skip_while(|want| !is_absent(want)));
        let count = absent.len().min(self.loader.spare_pages()) / step * step;
        self.follow(absent.into_iter().take(count), view.cache);
    }

    fn follow(&mut self, pages: impl Iterator<Item = PageRequest>, cache: &Cache) {
        for want in pages {
            if is_absent(&want, &self.loader, cache) && !self.loader.follow(want) {
                break;
            }
        }
    }

    pub fn dispatch(&mut self, cache: &mut Cache, disk: &mut Disk, now: Moment) {
        self.loader.dispatch(usize::MAX, cache, |file, read| {
            if self.in_flight == 0 {
                self.stalls_at = now + MAX_WAIT;
            }
            self.in_flight += 1;
            match file.file {
                LogFile::KeysObject(_) => self.index_reads += 1,
                _ => self.reads += 1,
            }
            disk.submit(file, Purpose::Load, read.into());
        });
    }

    /// Returns whether this is the first of a run of failures.
    pub fn note_loaded(&mut self, has_failed: bool, now: Moment) -> bool {
        self.in_flight -= 1;
        (self.stalls_at, self.has_stalled) = (now + MAX_WAIT, false);
        if has_failed {
            self.paused_until = now + PAUSE;
        }
        !std::mem::replace(&mut self.is_failing, has_failed) && has_failed
    }

    pub fn deadline(&self) -> Option<Moment> {
        (self.in_flight > 0 && !self.has_stalled).then_some(self.stalls_at)
    }

    /// Those who are not to wait any longer.
    pub fn give_up(&mut self, now: Moment) -> Vec<usize> {
        if self.deadline().is_none_or(|due| due > now) {
            return Vec::new();
        }
        self.has_stalled = true;
        self.loader.take_waiters()
    }
}

fn is_absent(want: &PageRequest, loader: &Loader, cache: &Cache) -> bool {
    !loader.is_loading(want.page) && !cache.holds(want.page, 1)
}

fn whole_pages(file: FileId, numbers: Range<u64>) -> impl Iterator<Item = PageRequest> {
    numbers
        .map(move |number| PageId { file, number })
        .map(|page| PageRequest::new(page, page.at() + 1, u64::MAX))
}

/// So many pages of a partition's frames from a batch on, as far as its packs are remote and their nodes are in memory.
/// It has `disk` load the node that is missing.
fn pages_from(
    view: &mut View,
    mut next: Cursor,
    count: usize,
    disk: &mut Loader,
) -> impl Iterator<Item = PageRequest> + use<> {
    let (mut runs, mut found) = (Vec::new(), 0);
    while found < count && runs.len() < MAX_PACKS_AHEAD {
        match rest_of_pack(view, &mut next) {
            Ok(Some((file, pages))) => {
                found += pages.clone().count();
                runs.push(whole_pages(file, pages));
            }
            Err(Interrupt::Missing(want)) => {
                _ = disk.prefetch(want);
                break;
            }
            _ => break,
        }
    }
    runs.into_iter().flatten().take(count)
}

/// The object and the pages that have the frames from `next` to the end of its pack. It moves `next` there.
fn rest_of_pack(
    view: &mut View,
    next: &mut Cursor,
) -> Result<Option<(FileId, Range<u64>)>, Interrupt> {
    let Some(cursor) = view.onward(*next).filter(|it| view.is_remote(it.section)) else {
        return Ok(None);
    };
    let Some(linked) = view.pack_at(cursor)? else { return Ok(None) };
    let skipped_bytes = view.before(cursor)?.0.saturating_sub(linked.before.bytes);
    let start = linked.pack.position_after(cursor.batch - linked.before.batches, skipped_bytes);
    *next = cursor.at(linked.batches().end);
    let pages = start.in_file() / PAGE_BYTES as u64
        ..linked.pack.end().in_file().div_ceil(PAGE_BYTES as u64);
    Ok(Some((view.id.file(linked.pack.frames_file()), pages)))
}
