//! The end of a log, in memory. Its pages are both the buffers that are written to the segment and
//! what consumers read; once written, they pass to the cache without a copy.
//!
//! A tail starts on a block boundary, at or before the first byte that is not in the segment. A
//! quiet log's tail can be *parked*: it gives up its page and keeps just the bytes of its last block.

use std::collections::VecDeque;

use crate::base::ids::LogId;
use crate::base::limits::PAGE_BYTES;
use crate::base::position::LogPosition;
use crate::cache::{Cache, Origin, PageId};
use crate::io::{DirectBuffer, Slice};

/// Bytes of one page of a segment, from `start` on.
struct Page {
    start: LogPosition,
    buffer: DirectBuffer,
}

impl Page {
    fn end(&self) -> LogPosition {
        self.start + self.buffer.len()
    }
}

pub struct Tail {
    pages: VecDeque<Page>,
    /// The bytes before `end`, while there are no pages.
    parked: Option<Slice>,
    end: LogPosition,
}

impl Tail {
    pub fn new(end: LogPosition) -> Self {
        assert_eq!(end, end.block_start());
        Self { pages: VecDeque::new(), parked: None, end }
    }

    pub fn start(&self) -> LogPosition {
        match (self.pages.front(), &self.parked) {
            (Some(page), _) => page.start,
            (None, Some(_)) => self.end.block_start(),
            (None, None) => self.end,
        }
    }

    pub fn end(&self) -> LogPosition {
        self.end
    }

    pub fn has_pages(&self) -> bool {
        !self.pages.is_empty()
    }

    pub fn parked_bytes(&self) -> usize {
        self.parked.as_ref().map_or(0, |parked| parked.len())
    }

    pub fn shrink(&mut self) {
        self.pages.shrink_to_fit();
    }

    pub fn append(&mut self, mut bytes: &[u8], cache: &mut Cache) {
        if let Some(parked) = self.parked.take() {
            self.end = self.end.block_start();
            self.append(&parked, cache);
        }
        while !bytes.is_empty() {
            let within = self.end.within(PAGE_BYTES);
            let page = match self.pages.back_mut() {
                Some(page) if within != 0 => page,
                _ => self.pages.push_back_mut(Page { start: self.end, buffer: cache.take() }),
            };
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_BYTES - within));
            page.buffer.append(part);
            (self.end, bytes) = (page.end(), rest);
        }
    }

    pub fn start_next_segment(&mut self) {
        assert!(self.parked.is_none());
        self.end = self.end.next_segment();
    }

    /// The tail's bytes from `from` to `to`, a page at a time, each with its position.
    pub fn slices(
        &self,
        from: LogPosition,
        to: LogPosition,
    ) -> impl Iterator<Item = (LogPosition, Slice)> {
        let clip = move |start: LogPosition, bytes: usize| {
            (from.max(start), from.since(start)..to.since(start).min(bytes))
        };
        let parked = self.parked.iter().map(move |parked| {
            let (at, range) = clip(self.end.block_start(), parked.len());
            (at, parked.slice(range))
        });
        let first = self.pages.partition_point(|page| page.end() <= from);
        let pages =
            self.pages.range(first..).take_while(move |page| page.start < to).map(move |page| {
                let (at, range) = clip(page.start, page.buffer.len());
                (at, page.buffer.slice(range))
            });
        parked.chain(pages)
    }

    /// Passes the pages that are full and written to the cache.
    pub fn retire(&mut self, log: LogId, written: LogPosition, cache: &mut Cache) {
        let is_open = |page: &Page| page.end() == self.end && self.end.within(PAGE_BYTES) != 0;
        while let Some(page) =
            self.pages.pop_front_if(|page| page.end() <= written && !is_open(page))
        {
            Self::cache(log, page, cache);
        }
    }

    /// Gives up the last page, if all of its whole blocks are written.
    pub fn park(&mut self, log: LogId, written: LogPosition, cache: &mut Cache) {
        if written < self.end.block_start() {
            return;
        }
        self.retire(log, written, cache);
        let Some(page) = self.pages.pop_front() else { return };
        let (whole_blocks, rest) = page.buffer.split_at(written.since(page.start));
        self.parked = (!rest.is_empty()).then(|| Slice::copy_of(rest));
        cache.offer(log.segment(page.start.segment()), page.start.in_file(), whole_blocks);
        cache.give_back(page.buffer);
    }

    /// Drops everything, written or not.
    pub fn abandon(&mut self, cache: &mut Cache) {
        self.parked = None;
        self.pages.drain(..).for_each(|page| cache.give_back(page.buffer));
    }

    fn cache(log: LogId, Page { start, buffer }: Page, cache: &mut Cache) {
        let file = log.segment(start.segment());
        if start.within(PAGE_BYTES) == 0 {
            cache.insert(PageId::holding(file, start.in_file()), buffer, Origin::Written);
        } else {
            cache.offer(file, start.in_file(), &buffer);
            cache.give_back(buffer);
        }
    }
}
