//! Holds back requests that would miss a record that has been acknowledged.
//!
//! `acks=1` is answered when the write returns, and readers see the record only after the sync that
//! follows. A request that arrives in between waits for that sync, and never for a later one.

use super::Engine;
use crate::base::ids::{LogId, Ticket};
use crate::base::position::LogPosition;
use crate::base::time::Now;
use crate::log::{Question, Request, Seek};

pub struct Deferred {
    ticket: Ticket,
    log: LogId,
    partition: u32,
    request: Request,
    until: LogPosition,
}

/// Whether the answer depends on where the partition ends. A fetch decides for itself when to wait.
fn depends_on_end(request: &Request) -> bool {
    match request {
        Request::Barrier | Request::Trim(_) | Request::Query(Question::Placement) => true,
        Request::Query(Question::Seek(seek, _)) => {
            matches!(seek, Seek::Latest | Seek::Time { .. } | Seek::MaxTime)
        }
        _ => false,
    }
}

impl Engine {
    pub fn submit(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        request: Request,
        now: Now,
    ) {
        if depends_on_end(&request)
            && let Some(until) = self.logs.get(log).and_then(|it| it.commit.acknowledged_unsynced())
        {
            return self.deferred.push(Deferred { ticket, log, partition, request, until });
        }
        self.dispatch(ticket, log, partition, request, now);
    }

    /// Lets the requests go on whose sync has completed, or never will.
    pub(super) fn resume_deferred(&mut self, now: Now) {
        let is_due = |it: &mut Deferred| {
            self.logs
                .get(it.log)
                .is_none_or(|log| log.has_failed || log.commit.durable() >= it.until)
        };
        let due = Vec::from_iter(self.deferred.extract_if(.., is_due));
        for Deferred { ticket, log, partition, request, .. } in due {
            self.dispatch(ticket, log, partition, request, now);
        }
        if self.deferred.is_empty() {
            self.deferred = Vec::new();
        }
    }
}
