//! What the engine tells maintenance of a log.

use crate::base::ids::Ticket;
use crate::base::position::Offset;
use crate::replica::RetainSet;

pub enum LogEvent {
    Opened {
        has_obsolete_files: bool,
    },
    /// Its settings have changed.
    Altered,
    /// Its group has moved a start, or needs fewer segments.
    Released,
    /// Its replica here has begun to lead.
    Leads,
    /// A checkpoint has been saved, so more segments may be removable.
    Checkpointed,
    /// The local footer of the object with this number is damaged.
    DamagedFooter(u32),
    Trim(Trim),
    Retain(RetainSet),
    Dropped,
}

/// A client's request to raise a partition's start. It is answered once the new start is durable.
pub struct Trim {
    pub ticket: Ticket,
    pub slot: usize,
    pub before: Offset,
}
