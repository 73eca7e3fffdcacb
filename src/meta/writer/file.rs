//! The writer's side of the metadata file: a snapshot, and the changes that are appended to it.

use std::sync::Arc;

use rand::rngs::StdRng;

use super::extent::{Extent, Persist};
use super::{Room, Writer};
use crate::base::ids::ShardId;
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::MIB;
use crate::format::envelope::FormatError;
use crate::format::metadata::{self, Change, Listed, Snapshot, SnapshotOf};
use crate::meta::{Catalog, Settings, Topic, Update};
use crate::storage::recovery::Start;

impl Writer {
    /// Takes over what the metadata file holds, and places every log on one of `shards`.
    pub fn restore(
        snapshot: Snapshot,
        changes: Vec<Change>,
        shards: usize,
        room: Room,
        has_tier: bool,
        random: StdRng,
    ) -> Result<Self, FormatError> {
        let Snapshot {
            cluster,
            epoch,
            sequence,
            journals,
            topics,
            deleted_logs,
            deleted_in_bucket,
            access,
        } = snapshot;
        let mut writer = Self {
            catalog: Catalog::new(shards),
            cluster,
            epoch,
            sequence,
            journals,
            deleted_logs: deleted_logs.into_iter().collect(),
            deleted_in_bucket: deleted_in_bucket.into_iter().collect(),
            may_have_objects: true,
            loads: vec![0; shards],
            partitions: 0,
            room,
            has_tier,
            extent: Extent::default(),
            random,
        };
        let access = access.into_iter().map(Change::Access);
        for change in topics.into_iter().map(Change::Create).chain(access).chain(changes) {
            let update = match change {
                Change::Create(stored) => writer.restore_change(stored, &[]).map(Update::Add),
                Change::Alter(stored) => writer.catalog.with_id(stored.id).and_then(|before| {
                    let after = writer.restore_change(stored, &before.shards)?;
                    Some(Update::Alter { before: Arc::clone(before), after })
                }),
                Change::Delete(id) => writer.catalog.with_id(id).cloned().map(Update::Remove),
                Change::Access(it) => {
                    Some(Update::Access(writer.catalog.access.restore_change(it)))
                }
            };
            writer.apply(&update.ok_or(FormatError::Contents)?);
        }
        writer.catalog.registry.publish(writer.catalog.access.quotas());
        Ok(writer)
    }

    /// `None` if it makes no sense.
    fn restore_change(
        &self,
        mut stored: metadata::Topic,
        placed: &[ShardId],
    ) -> Option<Arc<Topic>> {
        let has_logs = stored.groups.iter().all(|&group| usize::from(group) < stored.logs.len());
        let settings = Settings::parse(&mut stored.settings)
            .ok()
            .filter(|_| has_logs && !stored.groups.is_empty())?;
        Some(self.place(stored, settings, placed))
    }

    /// Metadata out of a backup knows nothing of the starts since. The journals do: without their epoch
    /// new frames would pass for stale, and without their number some would not be replayed.
    pub fn catch_up(&mut self, last: Option<Start>) {
        if let Some(Start { epoch, journals }) = last.filter(|it| it.epoch > self.epoch) {
            (self.epoch, self.journals) = (epoch, journals);
        }
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Takes back the latest `updates`, none of which has reached the file. `extent` is from before
    /// they were made.
    pub fn undo(&mut self, updates: &[Update], extent: Extent) {
        for update in updates.iter().rev() {
            self.apply(&update.inverse());
            if let Update::Add(topic) | Update::Remove(topic) = update {
                for log in &topic.stored.logs {
                    self.deleted_logs.remove(log);
                    self.deleted_in_bucket.remove(log);
                }
            }
        }
        self.extent = extent;
    }

    /// The whole metadata file, which the caller puts in place of the old one.
    pub fn snapshot(&mut self) -> Vec<u8> {
        self.sequence += 1;
        let bytes = SnapshotOf {
            cluster: self.cluster,
            epoch: self.epoch,
            sequence: self.sequence,
            journals: self.journals,
            topics: Listed(|| self.catalog.stored_topics().map(|topic| &topic.stored)),
            deleted_logs: self.deleted_logs.iter().copied().collect(),
            deleted_in_bucket: self.deleted_in_bucket.iter().copied().collect(),
            access: Listed(|| self.catalog.access.stored()),
        }
        .encode();
        let file_bytes = bytes.len().next_multiple_of(BLOCK_BYTES);
        self.extent = Extent { snapshot_bytes: file_bytes, file_bytes };
        bytes
    }

    /// How to store `updates`, which are all those since the last call.
    pub fn persist(&mut self, updates: &[Update]) -> Persist {
        if self.extent.file_bytes > 2 * self.extent.snapshot_bytes + MIB {
            return Persist::Replace(self.snapshot());
        }
        let change = |update: &Update| match update {
            Update::Add(topic) => Change::Create(topic.stored.clone()),
            Update::Alter { after, .. } => Change::Alter(after.stored.clone()),
            Update::Remove(topic) => Change::Delete(topic.stored.id),
            Update::Access(delta) => Change::Access(delta.stored()),
        };
        let at = self.extent.file_bytes as u64;
        let bytes = metadata::encode_changes(
            self.cluster,
            self.epoch,
            at,
            &updates.iter().map(change).collect::<Vec<_>>(),
        );
        self.extent.file_bytes += bytes.len().next_multiple_of(BLOCK_BYTES);
        Persist::Append { at, bytes }
    }
}
