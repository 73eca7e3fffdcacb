//! A pause in a coordinator's commits, during which the backup notes where the partitions end.
//!
//! Once the commits that were under way are complete, each transaction has reached all of its participants or none.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::base::ids::Ticket;
use crate::base::time::Moment;

/// No commit waits longer for a backup.
const LIMIT: Duration = Duration::from_millis(250);

pub struct Hold {
    pub number: u64,
    pub until: Moment,
    /// It is answered when no commit is under way any more.
    pub waiter: Option<Ticket>,
    /// The ids whose commits are under way, and those whose commits wait.
    pub draining: BTreeSet<String>,
    pub deferred: BTreeSet<String>,
}

impl Hold {
    pub fn new(number: u64, ticket: Ticket, draining: BTreeSet<String>, now: Moment) -> Self {
        Self {
            number,
            until: now + LIMIT,
            waiter: Some(ticket),
            draining,
            deferred: BTreeSet::new(),
        }
    }

    pub fn take_ready_waiter(&mut self) -> Option<Ticket> {
        self.waiter.take_if(|_| self.draining.is_empty())
    }
}
