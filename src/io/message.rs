//! What goes out on a socket: encoded bytes, with slices of pages spliced in between.

use super::Slice;
use crate::base::budget::{Demand, Permit};

#[derive(Debug, Default)]
pub struct Message {
    pub bytes: Vec<u8>,
    /// Each slice is sent before the byte of `bytes` at its position.
    splices: Vec<(usize, Slice)>,
    spliced_bytes: usize,
    /// The driver moves it on.
    pub(super) sent_bytes: usize,
    /// What the slices were drawn from; returned with them.
    permits: Vec<Permit>,
}

impl Message {
    /// Splices in `slices` at `position`, which is not before any earlier one.
    pub fn splice(&mut self, position: usize, slices: Vec<Slice>, permit: Permit) {
        for slice in slices {
            self.spliced_bytes += slice.len();
            self.splices.push((position, slice));
        }
        self.permits.push(permit);
    }

    /// Splices in a slice after all that it has so far.
    pub fn push(&mut self, slice: Slice) {
        self.spliced_bytes += slice.len();
        self.splices.push((self.bytes.len(), slice));
    }

    /// Keeps a permit until the message has been sent.
    pub fn hold(&mut self, permit: Permit) {
        self.permits.push(permit);
    }

    /// Watches the budgets that the slices were drawn from.
    pub fn demands(&self) -> Vec<Demand> {
        self.permits.iter().map(|permit| permit.budget().demand()).collect()
    }

    pub fn len(&self) -> usize {
        self.bytes.len() + self.spliced_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_sent(&self) -> bool {
        self.sent_bytes == self.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.splices.clear();
        (self.spliced_bytes, self.sent_bytes) = (0, 0);
        self.permits.clear();
    }

    /// The message's bytes in the order they are sent.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let last = self.splices.last().map_or(0, |&(position, _)| position);
        let mut from = 0;
        let spliced = self.splices.iter().flat_map(move |(position, slice)| {
            [&self.bytes[std::mem::replace(&mut from, *position)..*position], slice]
        });
        spliced.chain([&self.bytes[last..]]).filter(|part| !part.is_empty())
    }

    /// The parts that are left to send.
    pub(super) fn unsent(&self) -> impl Iterator<Item = &[u8]> {
        after(self.sent_bytes, self.parts())
    }
}

/// What is left of `parts` without their first `bytes`.
pub(super) fn after<'a>(
    mut bytes: usize,
    parts: impl Iterator<Item = &'a [u8]>,
) -> impl Iterator<Item = &'a [u8]> {
    parts.filter_map(move |part| {
        let skipped = bytes.min(part.len());
        bytes -= skipped;
        Some(&part[skipped..]).filter(|rest| !rest.is_empty())
    })
}
