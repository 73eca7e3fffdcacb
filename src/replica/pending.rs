//! Requests that a replica has received and not yet acted on.

use super::request::{Append, Durability, Request};
use crate::base::ids::Ticket;
use crate::base::position::LogPosition;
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
        let append = Append {
            header,
            body,
            terms,
            durability: Durability::Written,
            uses_reserve: false,
            is_over_quota: false,
            grant: 0,
        };
        Self { is_too_large: true, ..Self::new(ticket, partition, append, arrived) }
    }
}

/// A request that waits until the commit point has reached `until`.
pub struct Deferred {
    pub ticket: Ticket,
    pub partition: u32,
    pub request: Request,
    pub(super) until: LogPosition,
}
