//! All that maintenance may do to a shard's logs.

use super::Engine;
use super::event::LogEvent;
use crate::base::ids::{FileId, LeaderEpoch, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::base::time::{Moment, Now};
use crate::format::consensus;
use crate::format::manifest::Manifest;
use crate::format::uploaded::Uploaded;
use crate::replica::Replica;
use crate::storage::obsolete;

impl Engine {
    /// What has happened to the logs since the last call, in order.
    pub fn take_events(&mut self) -> Vec<(LogId, LogEvent)> {
        self.replicas.take_events()
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter()
    }

    pub fn replica(&self, log: LogId) -> Option<&Replica> {
        self.replicas.get(log)
    }

    pub fn note_held_starts(&mut self, log: LogId, starts: &[(usize, Offset)]) {
        self.replicas.change(log).into_iter().for_each(|it| it.note_held_starts(starts));
    }

    /// For a replicated log, whose retention is its leader's to decide. It does nothing on a follower.
    pub fn propose_start(&mut self, log: LogId, slot: usize, before: Offset, now: Now) {
        self.step_group(log, now, |it, local, context| {
            let trim =
                consensus::Trim { partition: local.spec.partitions[slot], before, is_asked: false };
            if before > it.entries().start_of(trim.partition) && context.has_memory {
                _ = it.trim(trim, None, local, context);
            }
        });
    }

    /// For a replicated log. Returns false if the object will never be committed.
    pub fn propose_upload(
        &mut self,
        log: LogId,
        epoch: LeaderEpoch,
        uploaded: Uploaded,
        now: Now,
    ) -> bool {
        self.checkpointer.note_append(BLOCK_BYTES, now.moment);
        let proposed = self.step_group(log, now, |it, local, context| {
            it.propose_upload(epoch, uploaded, local, context)
        });
        proposed == Some(true)
    }

    /// Has maintenance and the key index take up the bucket, which only a log's leader changes.
    pub fn note_leading(&mut self, log: LogId) {
        if let Some(replica) = self.replicas.get(log).filter(|it| it.may_have_objects())
            && self.disk.layout().tier().is_some()
        {
            replica.announce(&mut self.index_events);
            self.replicas.notify(log, LogEvent::Leads);
        }
    }

    /// Has maintenance look at a log again, because its group has let go of some records.
    pub fn reconsider_retention(&mut self, log: LogId, is_urgent: bool) {
        self.replicas.notify(log, if is_urgent { LogEvent::Altered } else { LogEvent::Released });
    }

    /// Seals a log's last segment, unless memory is too short for appends. Returns whether it has.
    pub fn roll(&mut self, log: LogId, now: Moment) -> bool {
        let has_memory = self.memory.admits_appends(&self.cache);
        let Some(replica) = self.replicas.change(log).filter(|_| has_memory) else { return false };
        replica.roll(&mut self.cache);
        self.checkpointer.note_append(BLOCK_BYTES, now);
        true
    }

    /// Gives a log a manifest that is durable. If batches `have_moved` or gone, readers find their place again.
    pub fn set_manifest(&mut self, log: LogId, manifest: Manifest, have_moved: bool) {
        let Some(replica) = self.replicas.change(log) else { return };
        if manifest != *replica.log().manifest() {
            replica.announce(&mut self.index_events);
        }
        replica.set_manifest(manifest);
        if have_moved {
            self.queries.on_moved(log);
        }
    }

    /// Closes the files that a log's manifest has no use for. Returns false while one is being read.
    pub fn release_obsolete(&mut self, log: LogId) -> bool {
        self.replicas.get(log).is_none_or(|replica| {
            let index = |slot| replica.partition(slot).index();
            !replica.replication().is_some_and(|it| it.is_being_copied())
                && self.disk.release(log, obsolete(replica.spec(), replica.log().manifest(), index))
        })
    }

    pub(super) fn is_obsolete(&self, file: FileId) -> bool {
        self.replicas.get(file.log).is_none_or(|replica| {
            let index = |slot| replica.partition(slot).index();
            obsolete(replica.spec(), replica.log().manifest(), index)(file.file)
        })
    }

    /// Has a damaged file made again, where that is possible. Returns what the damage means to the operator.
    pub fn note_damage(&mut self, file: FileId) -> &'static str {
        self.replicas.note_damage(file)
    }
}
