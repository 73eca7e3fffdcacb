//! Which appends a leader takes. It judges each by its partition and by the entries that are proposed but not yet applied.

use super::state::{Replication, Service};
use crate::format::batch::BatchHeader;
use crate::partition::{LogEntry, LogError, Partition, Placeholder, Prepared, Stamp};
use crate::replica::Append;

/// Appends wait beyond so many entries that are not committed.
const MAX_PENDING: usize = 8192;

impl Replication {
    /// Whether an append has to wait, for a leader or for the followers. The broker's `own` writers have read
    /// the log in this leader's epoch, so theirs must not outlast that.
    #[inline]
    pub fn delays_append(&self, is_own: bool) -> bool {
        match (self.service(), &self.leader) {
            (Service::Here, Some(leader)) => {
                leader.handover.is_some()
                    || self.group.is_handing_over()
                    || self.entries().pending().len() >= MAX_PENDING
            }
            (Service::Soon, leader) => !is_own || leader.is_some(),
            _ => false,
        }
    }

    /// Decides on a batch as [`Partition::prepare`] does. `needs_all` for `acks=all`.
    #[inline]
    pub fn prepare(
        &mut self,
        slot: usize,
        partition: &mut Partition,
        append: &Append,
        stamp: Stamp,
        needs_all: bool,
    ) -> Result<Prepared, LogError> {
        let leader = self
            .leader
            .as_ref()
            .filter(|it| it.is_ready(self.group.entries()))
            .ok_or(LogError::NotLeader)?;
        let (header, proposed) = (append.header, &mut self.proposed[slot]);
        // Its earlier batches may be on their way to a former leader, and come here later.
        let overtakes = header.base_sequence > 0
            && !self.group.entries().may_have_forgotten(header.producer_id)
            && !partition.has_seen_producer(proposed, header.producer_id);
        #[cfg(test)]
        let overtakes = overtakes && !crate::base::planted::Bug::AnyFirstSequence.is_planted();
        if overtakes {
            // The place lapses, since those batches may have gone to a topic that has been deleted.
            let first = BatchHeader { base_sequence: 0, ..header };
            partition.hold_place_after(proposed, &first, Placeholder::Expiring, stamp.unix_ms);
            return Err(LogError::AwaitsFirstBatch);
        } else if needs_all && leader.lacks_replicas {
            partition.hold_place_after(proposed, &header, Placeholder::Lasting, stamp.unix_ms);
            return Err(LogError::TooFewReplicas);
        }
        let stamp = Stamp { leader_epoch: leader.epoch.0 as i32, ..stamp };
        let prepared = partition.prepare_after(
            Some(proposed),
            header,
            &append.body,
            append.terms.traits,
            stamp,
        )?;
        match prepared {
            Prepared::New(entry) if header.is_transactional() => {
                self.check_number(slot, partition, entry, append.grant)
            }
            prepared => Ok(prepared),
        }
    }

    /// Whether a batch of this producer may join its transaction without a grant.
    pub fn has_open_transaction(
        &self,
        slot: usize,
        partition: &Partition,
        producer_id: i64,
    ) -> bool {
        partition.has_open_transaction(&self.proposed[slot], producer_id)
    }

    /// A marker or a grant may arrive after any delay. It counts only if its transaction has not ended here.
    fn check_number(
        &self,
        slot: usize,
        partition: &Partition,
        entry: LogEntry,
        grant: u32,
    ) -> Result<Prepared, LogError> {
        let id = entry.header.producer_id;
        let ended = self.proposed[slot].ended(id).max(self.entries().ended(partition.number(), id));
        #[cfg(test)]
        let ended =
            if crate::base::planted::Bug::UnnumberedMarkers.is_planted() { 0 } else { ended };
        match entry.verdict {
            Some(_) if entry.number <= ended => Ok(Prepared::Unneeded),
            None if grant <= ended && !self.has_open_transaction(slot, partition, id) => {
                Err(LogError::TransactionEnded)
            }
            _ => Ok(Prepared::New(entry)),
        }
    }

    /// Keeps the place of a refused batch, if this is the leader and the batch could be the producer's next.
    pub fn hold_place(
        &mut self,
        slot: usize,
        partition: &mut Partition,
        header: &BatchHeader,
        kind: Placeholder,
        now_ms: i64,
    ) {
        let proposed = &mut self.proposed[slot];
        let is_known = self.group.entries().may_have_forgotten(header.producer_id)
            || partition.has_seen_producer(proposed, header.producer_id);
        if self.leader.as_ref().is_some_and(|it| it.is_ready(self.group.entries()))
            && (is_known || header.base_sequence == 0)
        {
            partition.hold_place_after(proposed, header, kind, now_ms);
        }
    }
}
