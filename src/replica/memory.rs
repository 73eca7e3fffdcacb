//! Counts a replica's memory, and gives back what the shard asks for.

use super::{Replica, Slot};
use crate::base::limits::{LOG_BYTES, PARTITION_BYTES};
use crate::cache::Cache;

// A log also has a name, open files, a schedule of maintenance, and places in maps and queues.
const _: () =
    assert!(2 * size_of::<Replica>() <= LOG_BYTES && size_of::<Slot>() <= PARTITION_BYTES);

impl Replica {
    /// Brings the footprint up to date, apart from the partitions and the manifest.
    pub fn count(&mut self) {
        let queue_bytes = self.commit.memory_bytes()
            + self.feed.memory_bytes()
            + self.replication().map_or(0, |it| it.memory_bytes());
        self.footprint.charge(LOG_BYTES + queue_bytes, self.log.parked_bytes());
    }

    pub(super) fn count_manifest(&mut self) {
        self.footprint.manifest_bytes = self.log.manifest().memory_bytes();
        self.count();
    }

    /// Counts a partition that has changed. If it `shrinks`, its index is encoded more tightly first.
    pub fn count_partition(&mut self, slot: usize, shrinks: bool) {
        let Slot { partition, counted_bytes, .. } = &mut self.slots[slot];
        if shrinks {
            partition.shrink();
        }
        let bytes = size_of::<Slot>() + partition.memory_bytes();
        self.footprint.partition_bytes += bytes;
        self.footprint.partition_bytes -= std::mem::replace(counted_bytes, bytes);
    }

    /// Shrinks and counts every partition.
    pub fn shrink(&mut self) {
        (0..self.slots.len()).for_each(|slot| self.count_partition(slot, true));
        self.count_manifest();
    }

    /// Has a partition's index written out, where it has at least `min_blocks` full blocks in memory.
    pub fn spill_index(&mut self, slot: usize, min_blocks: u64) {
        self.index_writer.spill(&mut self.slots[slot].partition, slot, min_blocks);
    }

    /// Forgets the producers that were last seen at or before `unix_ms`.
    pub fn forget_producers(&mut self, unix_ms: i64) {
        self.expire_producers(unix_ms);
        self.shrink();
    }

    pub(super) fn expire_producers(&mut self, unix_ms: i64) {
        for id in self.slots.iter_mut().flat_map(|slot| slot.partition.forget_producers(unix_ms)) {
            self.replication.iter_mut().for_each(|it| it.entries_mut().note_forgotten(id));
        }
    }

    /// Starts to write the tail out. Unless it `may_keep_block`, the partial block goes too.
    pub fn start_eviction(&mut self, may_keep_block: bool, cache: &mut Cache) {
        self.log.start_eviction(may_keep_block, cache);
    }

    /// Call it once the log is written back. The tail may have new pages by then, and keeps those.
    pub fn finish_eviction(&mut self, cache: &mut Cache) {
        self.log.park(cache);
        if !self.log.has_pages() {
            self.shrink_queues();
        }
        self.count();
    }

    pub(super) fn shrink_queues(&mut self) {
        self.commit.shrink();
        self.log.shrink_queues();
        self.feed.shrink();
    }
}
