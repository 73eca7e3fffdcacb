//! Keeps the metadata group's log short.
//!
//! Each node has the whole metadata in a file of its own, and a node that joins is sent such a file. So a record is
//! needed only until every member has stored its effect. The nodes say how far that is from time to time, in the
//! metadata itself, and the leader trims the log to the least of them.

use super::leader::UNANSWERED;
use super::reader::ticket;
use crate::base::position::Offset;
use crate::base::time::Now;
use crate::engine::Engine;
use crate::meta::{ClusterView, NodeCommand};
use crate::replica::Request;

#[derive(Default)]
pub struct Trimmer {
    /// How far the metadata file goes. A void record advances the writer, but stores nothing.
    stored: Offset,
    reported: Offset,
}

impl Trimmer {
    /// The updates that are being stored end at this offset.
    pub fn note_updates(&mut self, end: Offset) {
        self.stored = end;
    }

    /// Call it while nothing is being stored. `applied` is the writer's, which goes back if storing has failed.
    pub fn report(
        &mut self,
        cluster: &ClusterView,
        applied: Offset,
        every_records: usize,
    ) -> Option<NodeCommand> {
        // The reports are records too, and must not cause each other.
        let step = every_records.max(2 * cluster.members().count()) as i64;
        let is_due = self.stored <= applied
            && self.stored.0 - cluster.own().applied.max(self.reported).0 >= step;
        is_due.then(|| {
            self.reported = self.stored;
            NodeCommand::ReportApplied(self.stored)
        })
    }
}

/// For the group's leader.
pub fn trim(cluster: &ClusterView, engine: &mut Engine, now: Now) {
    let needed = cluster.members().map(|it| it.applied).min();
    if engine.replica(cluster.log).is_some_and(|it| Some(it.start(0)) < needed && !it.has_waiting())
    {
        engine.submit(ticket(UNANSWERED), cluster.log, 0, Request::Trim(needed), now);
    }
}
