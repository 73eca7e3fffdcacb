//! A replica that goes on alone, because an operator has declared most of the others lost.
//!
//! It cannot know how far they had got. So it skips the epochs and the offsets that they may have used.
//!
//! This is the one step that Raft does not vouch for. The node that `keelmq cluster recover` asks
//! collects what every survivor holds, and for each log without a majority picks the replica that
//! would win an election. Then:
//!
//! - If the metadata has no majority, its best replica is told directly to go on as the only voter.
//!   The others follow it as learners.
//! - One record of the metadata removes the lost nodes, gives the survivors new blocks of producer
//!   ids, and leaves each such log to its best replica.
//! - That replica makes itself the only voter, 65,536 epochs later. It appends an empty batch that
//!   skips 2⁴⁴ offsets to each partition, and only then a frame with its new members. So a crash in
//!   between repeats the step, and gives no offset twice.
//!
//! Coordinators and partitions may each have lost their last records. So all earlier transactional
//! producers are fenced, and a transaction that is still open 30 s after all coordinators have had
//! a leader is aborted by its participant.

use serde::{Deserialize, Serialize};

use super::state::{Context, Local, Replication, Silence};
use crate::base::ids::{Epoch, LeaderEpoch, LogId, ReplicaId};
use crate::base::position::Offset;
use crate::format::batch::BatchHeader;
use crate::format::consensus::{Control, LogEntry, Members};
use crate::format::manifest::{SKIPPED_OFFSETS, offset_after_loss};
use crate::format::metadata::is_internal;
use crate::format::peer::EntryId;
use crate::format::segment;
use crate::format::time::Arrival;

/// The lost replicas may have held so many elections without this one.
const SKIPPED_EPOCHS: u32 = 1 << 16;
/// A log that starts empty knows no epoch. It takes one from the recovery's number, shifted by this.
const EPOCH_SHIFT: u32 = 10;

/// What one replica has of its log.
#[derive(Debug, Serialize, Deserialize)]
pub enum Holding {
    /// It waits for a copy.
    Nothing,
    /// It has files, but is damaged or has been replaced, or its disk has failed.
    Unusable,
    Entries {
        replica: ReplicaId,
        is_leader: bool,
        last: EntryId,
        members: Members,
        /// Of its partitions, with the entries that are pending.
        ends: Vec<Offset>,
    },
}

pub type Holdings = Vec<(LogId, Holding)>;

impl Replication {
    pub fn holding(&self) -> Holding {
        let last = self.entries().last();
        match self.silence {
            Some(Silence::Vacant) if !self.has_remains => Holding::Nothing,
            Some(_) => Holding::Unusable,
            None => Holding::Entries {
                replica: self.spec.id,
                is_leader: self.is_leader(),
                last: (last, self.entries().epoch_of(last).unwrap_or_default()),
                members: self.members().clone(),
                ends: self.proposed.iter().map(|it| it.end()).collect(),
            },
        }
    }

    /// For the metadata's log, which has no metadata above it to say so.
    pub fn order_recovery(&mut self) {
        self.ordered_recovery = Epoch(self.members().recovery.0 + 1);
    }

    #[inline]
    pub(super) fn due_recovery(&self) -> Option<Epoch> {
        let wanted = self.spec.assignment.recovery.map_or(self.ordered_recovery, |it| it.id_block);
        (wanted > self.members().recovery).then_some(wanted)
    }

    /// Call it at each tick while a recovery is due.
    pub(super) fn recover(&mut self, recovery: Epoch, local: &mut Local, context: &mut Context) {
        if self.spec.is_metadata && self.reaches_quorum(context.peers) {
            // The order has come late, or twice.
            self.ordered_recovery = Epoch(0);
            return;
        }
        self.group.step_down();
        self.follow_role(local, context);
        let is_settled = self.group.synced() == self.entries().last()
            && self.entries().applied() == self.group.committed();
        if !is_settled || !context.has_memory {
            return;
        }
        let members = Members {
            voters: vec![self.spec.id],
            version: self.spec.assignment.version,
            recovery,
            ..Members::default()
        };
        let floor = (u64::from(recovery.0) << EPOCH_SHIFT).min(1 << 30) as u32;
        let epoch = LeaderEpoch(self.group.epoch().0.max(floor) + SKIPPED_EPOCHS);
        self.group
            .take_over(members.clone(), epoch)
            .expect("a group can always be left to one voter");
        self.store(0, &[], local, context)
            .expect("only another node's entries can be out of order");
        self.follow_role(local, context);
        // No client sees the offsets of the broker's own logs.
        if !is_internal(&local.spec.topic) {
            (0..local.slots.len()).for_each(|slot| self.skip_offsets(slot, local, context));
        }
        let last = self.entries().last();
        self.leader.iter_mut().for_each(|it| it.noop = last);
        // It comes last, so that a restart which finds it has the gaps too. Any other recovers again.
        local.log.append_control(&Control::Recovered(members), context.cache);
        self.vote_end = local.log.end();
        local.log.request_sync();
    }

    fn skip_offsets(&mut self, slot: usize, local: &mut Local, context: &mut Context) {
        let (end, losses) = (self.proposed_end(slot), local.spec.losses);
        // A crash has interrupted this recovery after the gap, which is still pending.
        if end > local.slots[slot].partition.end() && end.0 / SKIPPED_OFFSETS >= losses.into() {
            return;
        }
        let next = offset_after_loss(end, losses);
        let header =
            BatchHeader { leader_epoch: self.group.epoch().0 as i32, ..segment::gap(next + -1, 1) };
        let entry =
            LogEntry::new(header, &[], Default::default(), Arrival::at(context.now.unix_ms));
        let partition = &local.slots[slot].partition;
        let start = local.log.append(partition.number(), &entry, &[], context.now, context.cache);
        self.store_own(slot, &entry, start..local.log.end(), partition);
    }
}
