//! A replica's queue of appends that cannot be taken yet. It holds up no other replica.

use std::collections::VecDeque;

use super::Replica;
use super::request::{Append, Durability};
use crate::base::ids::Ticket;
use crate::base::time::Moment;
use crate::format::batch::{BatchHeader, Terms};
use crate::io::Slice;

pub struct PendingAppend {
    pub ticket: Ticket,
    pub partition: u32,
    pub append: Append,
    /// It has been refused already, and has only its header.
    pub is_too_large: bool,
    pub arrived: Moment,
}

impl PendingAppend {
    pub fn new(ticket: Ticket, partition: u32, append: Append, arrived: Moment) -> Self {
        Self { ticket, partition, append, is_too_large: false, arrived }
    }

    pub fn too_large(ticket: Ticket, partition: u32, header: BatchHeader, arrived: Moment) -> Self {
        let (body, terms) = (Slice::copy_of(&[]), Terms::default());
        let append =
            Append { header, body, terms, durability: Durability::Written, uses_reserve: false };
        Self { is_too_large: true, ..Self::new(ticket, partition, append, arrived) }
    }
}

impl Replica {
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn wait_last(&mut self, pending: PendingAppend) {
        self.waiting.push_back(pending);
    }

    /// Puts back what [`Self::pop_waiting`] gave.
    pub fn wait_first(&mut self, pending: PendingAppend) {
        self.waiting.push_front(pending);
    }

    /// Once it has returned `None`, the queue holds no memory.
    pub fn pop_waiting(&mut self) -> Option<PendingAppend> {
        self.waiting.pop_front().or_else(|| {
            self.waiting = VecDeque::new();
            None
        })
    }
}
