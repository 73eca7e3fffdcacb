//! The writes that are in a container's live set and have asked for a sync that has not ended.
//!
//! A call whose result could show such a write returns only after that sync, so that nobody acts on a
//! write that a crash then takes. Buffered writes ask for no sync, and are not listed.

use std::collections::VecDeque;

/// What the result of a call tells its caller.
#[derive(Clone, Copy)]
pub enum Shown {
    /// That the entry at this offset is live, or with `None` that some entry is not.
    Entry(Option<u64>),
    /// Which entries are live up to this offset.
    UpTo(u64),
}

struct Write {
    /// The log has to be synced up to this offset.
    end: u64,
    /// The lowest offset that it makes live, or `u64::MAX`.
    first_born: u64,
    removes: bool,
}

#[derive(Default)]
pub struct Unsynced(VecDeque<Write>);

impl Unsynced {
    /// `end` is not before that of any earlier call.
    pub fn add(&mut self, end: u64, first_born: Option<u64>, removes: bool) {
        let mut write = Write { end, first_born: first_born.unwrap_or(u64::MAX), removes };
        if let Some(same) = self.0.pop_back_if(|last| last.end == end) {
            write.first_born = write.first_born.min(same.first_born);
            write.removes |= same.removes;
        }
        self.0.push_back(write);
    }

    pub fn on_synced(&mut self, end: u64) {
        self.0.drain(..self.0.partition_point(|write| write.end <= end));
    }

    /// It may also say so of a write that does not show.
    pub fn may_show(&self, shown: Shown) -> bool {
        self.0.iter().any(|write| match shown {
            Shown::Entry(Some(offset)) => (write.first_born..write.end).contains(&offset),
            Shown::Entry(None) => write.removes,
            Shown::UpTo(offset) => write.removes || write.first_born <= offset,
        })
    }
}
