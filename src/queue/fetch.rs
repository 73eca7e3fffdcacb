//! One request for messages, while the batches that it acquires are gathered.

use std::ops::Range;

use super::batches::Batch;
use super::host::Host;
use super::partition::{Claim, Rules, SharePartition};
use crate::base::budget::Permit;
use crate::base::ids::Ticket;
use crate::base::position::Offset;
use crate::mail::queue::{Acquire, Delivery};

/// Messages that lie scattered take a read each. A fetch is answered after so many.
const MAX_READS: usize = 64;

pub struct Fetch {
    pub ticket: Ticket,
    pub request: Box<Acquire>,
    claim: Claim,
    /// It takes nothing before this, since a reply's offsets ascend.
    pub next: Offset,
    reads: usize,
    /// Of what it has taken from the current read: whether any is sent from its pages, and the size of the copies.
    taken: (bool, usize),
    pub delivery: Delivery,
}

impl Fetch {
    pub fn new(ticket: Ticket, request: Box<Acquire>) -> Self {
        let claim = Claim {
            holder: request.worker.holder,
            room: request.max_messages as i64,
            is_empty: true,
        };
        Self {
            ticket,
            request,
            claim,
            next: Offset(0),
            reads: 0,
            taken: (false, 0),
            delivery: Delivery::default(),
        }
    }

    /// How many messages it still takes.
    pub fn room(&self) -> i64 {
        let is_over = self.reads >= MAX_READS || self.request.worker.session.strong_count() == 0;
        if is_over { 0 } else { self.claim.room }
    }

    pub fn room_bytes(&self) -> usize {
        self.request.max_bytes.saturating_sub(self.delivery.bytes)
    }

    pub fn end(&mut self) {
        self.claim.room = 0;
    }

    /// Acquires the batch's messages that are ready, as far as it has room.
    pub fn take(
        &mut self,
        batch: Batch,
        state: &mut SharePartition,
        rules: &Rules,
        host: &mut Host,
    ) {
        let (Range { start, end }, bytes) = (batch.header.offsets(), batch.header.total_bytes());
        let offsets = start.max(self.next)..end;
        let ready: i64 = state.ready(offsets.clone()).map(|it| it.end - it.start).sum();
        if self.room() == 0 || ready == 0 {
            return;
        } else if !self.claim.is_empty && bytes > self.room_bytes() {
            return self.end();
        } else if !self.request.is_strict {
            self.claim.room = self.claim.room.max(ready);
        }
        let acquired = state.acquire(offsets, &mut self.claim, rules, host.now());
        if acquired.is_empty() {
            return;
        }
        self.next = end;
        let is_whole = acquired[0].offsets == (start..end);
        let kept = || Vec::from_iter(acquired.iter().map(|it| it.offsets.clone()));
        let thinned = if is_whole { None } else { host.scanner().thin(&batch, &kept()) };
        let Delivery { acquired: all, slices, bytes: all_bytes, .. } = &mut self.delivery;
        *all_bytes += thinned.as_ref().map_or(bytes, |it| it.len());
        match thinned {
            Some(copy) => self.taken.1 += slices.push_mut(copy).len(),
            None => {
                self.taken.0 = true;
                slices.extend(batch.slices)
            }
        }
        for next in acquired {
            match all.last_mut() {
                Some(last)
                    if (last.offsets.end, last.deliveries)
                        == (next.offsets.start, next.deliveries) =>
                {
                    last.offsets.end = next.offsets.end
                }
                _ => all.push(next),
            }
        }
    }

    /// Ends a read, and keeps as much of its permit as is needed.
    pub fn on_read(&mut self, mut permit: Permit) {
        self.reads += 1;
        let (pins_pages, copied_bytes) = std::mem::take(&mut self.taken);
        if !pins_pages {
            permit.resize(copied_bytes);
        }
        self.delivery.permits.push(permit);
        if self.room_bytes() == 0 && !self.claim.is_empty {
            self.end();
        }
    }
}
