//! What a leader decides on old records for all replicas: where a partition starts, and which objects there are.
//!
//! Retention and DeleteRecords are entries, so a partition's start never goes back. Each replica
//! seals and compacts by itself, which saves a round trip. Retention and compaction wait a minute
//! for a lagging follower.

use super::state::{Context, Local, Replication, Service};
use crate::base::ids::{LeaderEpoch, Ticket};
use crate::format::consensus::{RaftEntry, Trim};
use crate::format::uploaded::Uploaded;
use crate::partition::LogError;

impl Replication {
    /// Moves a partition's start on every replica, so that it never goes back with a change of leader. A client
    /// that has a `ticket` is answered when that is committed.
    pub fn trim(
        &mut self,
        trim: Trim,
        ticket: Option<Ticket>,
        local: &mut Local,
        context: &mut Context,
    ) -> Result<(), LogError> {
        if self.service() != Service::Here || self.delays_append(false) {
            return Err(LogError::NotLeader);
        }
        self.store_control(RaftEntry::Trim(self.group.epoch(), trim), local, context);
        let index = self.entries().last();
        self.leader.iter_mut().for_each(|it| it.trims.extend(ticket.map(|ticket| (index, ticket))));
        Ok(())
    }

    /// The epoch in which it leads and knows of all objects so far.
    pub fn serving_epoch(&self) -> Option<LeaderEpoch> {
        self.leader.as_ref().filter(|it| it.is_ready(self.entries())).map(|it| it.epoch)
    }

    /// Whether the fate of an object of its own is open.
    pub fn awaits_upload(&self) -> bool {
        self.leader.as_ref().is_some_and(|it| it.upload_entry > self.entries().applied())
    }

    /// For an object that has been uploaded in `epoch`. Returns false if it will never be committed.
    pub fn propose_upload(
        &mut self,
        epoch: LeaderEpoch,
        uploaded: Uploaded,
        local: &mut Local,
        context: &mut Context,
    ) -> bool {
        if self.serving_epoch() != Some(epoch) || self.group.is_handing_over() {
            return false;
        }
        self.store_control(RaftEntry::Uploaded(epoch, uploaded.into()), local, context);
        let index = self.entries().last();
        self.leader.iter_mut().for_each(|it| it.upload_entry = index);
        true
    }
}
