//! What consumers may see of a replica's partitions, and the watches that wait for more.

use super::Replica;
use super::request::{Backlog, Isolation};
use crate::base::ids::{Requester, Ticket};
use crate::base::position::Offset;
use crate::base::time::Now;
use crate::cache::Cache;
use crate::format::checkpoint::Totals;
use crate::partition::LogError;
use crate::storage::View;

impl Replica {
    /// The first offset that is served.
    #[inline]
    pub fn start(&self, slot: usize) -> Offset {
        let saved = self.log.manifest().partition(slot).start;
        self.replication()
            .map_or(saved, |it| saved.max(it.entries().start_of(self.spec.partitions[slot])))
    }

    /// What consumers may see. Its end is Kafka's high watermark.
    pub fn visible(&self, slot: usize) -> Totals {
        let slot = &self.slots[slot];
        #[cfg(test)]
        if crate::base::planted::Bug::DirtyRead.is_planted() {
            return slot.partition.totals();
        }
        if self.spec.is_async() { slot.partition.totals() } else { slot.committed }
    }

    /// What consumers with `read_committed` may see. An open transaction may have begun in segments
    /// that are gone.
    pub fn stable(&self, slot: usize) -> Totals {
        #[cfg(test)]
        if crate::base::planted::Bug::UnstableRead.is_planted() {
            return self.visible(slot);
        }
        let stable = self.partition(slot).stable(self.visible(slot));
        let base = self.log.manifest().partition(slot).base;
        if stable.batches < base.batches { base } else { stable }
    }

    pub fn view<'a>(&'a self, slot: usize, isolation: Isolation, cache: &'a mut Cache) -> View<'a> {
        let visible = match isolation {
            Isolation::Uncommitted => self.visible(slot),
            Isolation::Committed => self.stable(slot),
        };
        let mut view = View::of(&self.log, slot, self.partition(slot).index(), visible, cache);
        view.start = self.start(slot);
        view
    }

    /// The partition's bounds, as a consumer at its end finds them.
    pub fn empty_backlog(&self, slot: usize) -> Backlog {
        let (start, end) = (self.start(slot), self.visible(slot).next_offset);
        Backlog {
            start,
            end,
            stable: self.stable(slot).next_offset.max(start),
            has_acknowledged_unsynced: end < self.partition(slot).end()
                && self.commit.acknowledged_uncommitted().is_some(),
            ..Backlog::default()
        }
    }

    /// Since when a record has been acknowledged that consumers do not see yet, at the earliest.
    pub fn acknowledged_unseen_since(&self) -> Option<Now> {
        self.commit.acknowledged_uncommitted().and(self.commit.oldest_uncommitted())
    }

    /// Returns true, and keeps no watch, if there are records at or after `offset` already.
    pub fn watch(&mut self, ticket: Ticket, slot: usize, offset: Offset) -> bool {
        let has_grown = self.visible(slot).next_offset > offset
            || (ticket.requester == Requester::SessionWatch
                && self.commit.acknowledged_uncommitted().is_some()
                && self.partition(slot).end() > offset);
        if !has_grown {
            self.slots[slot].watchers.insert(ticket);
        }
        has_grown
    }

    pub fn unwatch(&mut self, ticket: Ticket, slot: usize) {
        self.slots[slot].watchers.remove(&ticket);
    }

    /// Where a request to remove the records before an offset, or all records, would have the partition start.
    pub fn start_after_trim(
        &self,
        slot: usize,
        before: Option<Offset>,
    ) -> Result<Offset, LogError> {
        let end = self.visible(slot).next_offset;
        match before.unwrap_or(end) {
            _ if self.has_failed() => Err(LogError::Storage),
            before if !(Offset(0)..=end).contains(&before) => Err(LogError::OffsetOutOfRange),
            before => Ok(before.max(self.start(slot))),
        }
    }
}
