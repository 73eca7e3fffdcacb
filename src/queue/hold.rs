//! Keeps retention from a queue's delayed messages and dead letters, and from delayed messages that the group has not come
//! to yet, because its workers are behind or away.
//!
//! Retention stops where the group's unread messages begin, and says how far it wants to go. Only then are those messages
//! searched for delays. Nothing of this is stored: after a start, the search begins again at the group's position.

use std::ops::Range;

use super::batches;
use super::host::{Host, Key, Purpose, Step};
use super::partition::SharePartition;
use crate::base::position::Offset;
use crate::base::units::KIB;
use crate::format::batch::DeliverAt;
use crate::replica::{Isolation, Reader, Records, Request};

const READ_BYTES: usize = 256 * KIB;
/// A message that has come due is kept from retention for as long as a new one would be, or else for a week.
/// It has an hour in any case.
const GRACE_MS: i64 = 7 * 24 * 3_600_000;
const MIN_GRACE_MS: i64 = 3_600_000;

#[derive(Default)]
pub struct Hold {
    first: Option<Offset>,
    /// No unread message before this needs to stay.
    cleared: Offset,
    /// The batch there has to stay until this time.
    needed_until_unix_ms: i64,
    is_reading: bool,
}

impl Hold {
    /// The first offset that retention has to leave.
    pub fn first(&self) -> Option<Offset> {
        self.first
    }

    pub fn keep(&mut self, offset: Offset) {
        self.first = self.first.into_iter().chain([offset]).min();
    }

    /// Lets go of what is no longer needed. Returns whether a message that the group has read still is.
    pub fn review(&mut self, key: Key, state: &SharePartition, host: &mut Host) -> bool {
        let needed = state.first_needed(grace_ms(host), host.unix_ms());
        self.search(key, state.position(), host);
        self.first = needed.into_iter().chain([self.cleared]).min();
        needed.is_some()
    }

    /// Passes what the group has read and what has no headers, and searches on if retention waits.
    pub fn search(&mut self, key: Key, position: Offset, host: &mut Host) {
        let Range { start, end } = host.bounds(key.partition, Isolation::Uncommitted);
        let first = self.cleared.max(position).max(start);
        let first = if first < host.headers_end(key.partition) { first } else { end.max(first) };
        if std::mem::replace(&mut self.cleared, first) != first {
            self.needed_until_unix_ms = 0;
        }
        let is_awaited = host.wanted_start(key.partition).is_some_and(|it| first < it.min(end));
        if is_awaited && !self.is_reading && self.needed_until_unix_ms <= host.unix_ms() {
            self.is_reading = true;
            let read = Request::fetch(first, READ_BYTES, Isolation::Uncommitted, Reader::Backlog);
            host.ask(Purpose::Queue(key, Step::Search), key.partition, read);
        }
    }

    /// Returns whether the search has got further.
    pub fn on_read(&mut self, records: Option<Records>, host: &mut Host) -> bool {
        let (before, grace_ms) = (self.cleared, grace_ms(host));
        self.is_reading = false;
        for batch in records.into_iter().flat_map(|it| batches::split(it.slices)) {
            let mut until_unix_ms = 0;
            // The group too takes a batch that cannot be read for one without delays.
            _ = host.scanner().each_delay(&batch, |offset, it| {
                if let (true, DeliverAt::UnixMs(due_unix_ms)) = (offset >= self.cleared, it) {
                    until_unix_ms = until_unix_ms.max(due_unix_ms.saturating_add(grace_ms));
                }
            });
            if until_unix_ms > host.unix_ms() {
                self.needed_until_unix_ms = until_unix_ms;
                break;
            }
            self.cleared = self.cleared.max(batch.header.offsets().end);
        }
        self.cleared != before
    }
}

fn grace_ms(host: &Host) -> i64 {
    host.topic.settings.lifecycle().retention_ms.unwrap_or(GRACE_MS).max(MIN_GRACE_MS)
}
