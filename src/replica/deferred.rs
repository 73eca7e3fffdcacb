//! Holds back requests that would miss a record that has been acknowledged.
//!
//! `acks=1` is answered when the write returns, and readers see the record only once it is committed.
//! A request that arrives in between waits for that commit, and never for a later one.

use std::collections::VecDeque;

use super::Replica;
use super::pending::Deferred;
use super::request::{ReadRequest, Request, Seek};
use crate::base::ids::Ticket;

impl Request {
    /// Whether the answer depends on where the partition ends. A fetch decides for itself when to wait.
    pub fn depends_on_end(&self) -> bool {
        match self {
            Self::Barrier | Self::Trim(_) | Self::Query(ReadRequest::Placement) => true,
            Self::Query(ReadRequest::Seek(seek, _)) => {
                matches!(seek, Seek::Latest | Seek::Time { .. } | Seek::MaxTime)
            }
            _ => false,
        }
    }

    /// Whether a client may get its answer only from the partition's leader. Appends see to that themselves.
    pub fn needs_leader(&self) -> bool {
        matches!(
            self,
            Self::Trim(_)
                | Self::Barrier
                | Self::Refuse(_)
                | Self::Watch(_)
                | Self::Query(ReadRequest::Probe(..) | ReadRequest::Seek(..))
        )
    }
}

impl Replica {
    /// Gives the request back if readers see every acknowledged record already.
    #[inline]
    pub fn defer(&mut self, ticket: Ticket, partition: u32, request: Request) -> Option<Request> {
        let Some(until) = self.commit.acknowledged_uncommitted() else { return Some(request) };
        self.deferred.push_back(Deferred { ticket, partition, request, until });
        None
    }

    /// The next request whose commit has come, or never will.
    pub fn resume(&mut self) -> Option<Deferred> {
        if let Some(replication) = &mut self.replication {
            return replication.resume_read();
        }
        let is_due =
            |it: &mut Deferred| self.log.has_failed() || self.commit.position() >= it.until;
        let deferred = self.deferred.pop_front_if(is_due)?;
        if self.deferred.is_empty() {
            self.deferred = VecDeque::new();
        }
        Some(deferred)
    }
}
