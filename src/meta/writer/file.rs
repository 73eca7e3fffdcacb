//! The writer's side of the metadata file: a snapshot, and the changes that are appended to it.

use std::sync::Arc;

use rand::rngs::StdRng;

use super::extent::{Extent, Persist};
use super::{Room, Writer};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::base::units::MIB;
use crate::format::cluster::{Membership, Node};
use crate::format::envelope::FormatError;
use crate::format::metadata::{self, Change, Listed, Proposal, Snapshot, SnapshotOf};
use crate::meta::{BrokerSettings, Catalog, ClusterView, Settings, ShareGroup, Topic, Update};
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
            share_groups,
            dynamic_settings,
            configured_settings,
            membership,
            is_drill,
            last_id_block: _,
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
            queue_bytes: 0,
            room,
            has_tier: has_tier && !is_drill,
            is_drill,
            starts: Vec::new(),
            is_founding: false,
            node_loads: Default::default(),
            started_with: configured_settings.clone(),
            extent: Extent::default(),
            random,
        };
        if let Some(Membership { node, starts, is_founding, log, founded, applied, nodes }) =
            membership
        {
            (writer.starts, writer.is_founding, writer.extent.applied) =
                (starts, is_founding, applied);
            writer.catalog.cluster = Some(ClusterView::new(node, log, founded, nodes));
        }
        let settings =
            BrokerSettings::new(writer.catalog.own_node(), configured_settings, dynamic_settings);
        writer.catalog.broker_settings = settings.map_err(|_| FormatError::Contents)?.into();
        let access = access
            .into_iter()
            .map(Change::Access)
            .chain(share_groups.into_iter().map(Change::ShareGroup));
        for change in topics.into_iter().map(Change::Create).chain(access).chain(changes) {
            match change {
                Change::Applied(offset) => writer.extent.applied = offset,
                change => writer.replay(change, &mut Vec::new()).ok_or(FormatError::Contents)?,
            }
        }
        writer.catalog.registry.publish(writer.catalog.access.quotas());
        Ok(writer)
    }

    /// Applies the metadata group's next record, which lies at `offset`. Returns false if that is void.
    pub fn apply_proposal(
        &mut self,
        offset: Offset,
        proposal: Option<Proposal>,
        updates: &mut Vec<Update>,
    ) -> bool {
        let (mut extent, first) = (self.extent, updates.len());
        let changes = proposal.filter(|it| it.at == offset).map(|it| it.changes);
        let is_valid =
            changes.is_some_and(|it| it.into_iter().all(|it| self.replay(it, updates).is_some()));
        extent.applied = offset + 1;
        self.undo(&updates.split_off(if is_valid { updates.len() } else { first }), extent);
        is_valid
    }

    /// Applies a change that has been decided before. `None`, and nothing changes, if it makes no sense.
    fn replay(&mut self, change: Change, updates: &mut Vec<Update>) -> Option<()> {
        let update = match change {
            Change::Create(stored)
                if self.catalog.stored_with_id(stored.id).is_some()
                    || self.catalog.named(&stored.name).is_some() =>
            {
                return None;
            }
            Change::Create(stored) => Update::Add(self.restore_topic(stored, None)?),
            Change::Alter(stored) => {
                let before = Arc::clone(self.catalog.stored_with_id(stored.id)?);
                Update::Alter { after: self.restore_topic(stored, Some(&before))?, before }
            }
            Change::Assign(id, changed) => {
                let mut stored = self.catalog.stored_with_id(id)?.stored.clone();
                for (group, assignment) in changed {
                    *stored.assignments.get_mut(usize::from(group))? = assignment;
                }
                return self.replay(Change::Alter(stored), updates);
            }
            Change::Delete(id) => Update::Remove(Arc::clone(self.catalog.with_id(id)?)),
            Change::Access(it) => Update::Access(self.catalog.access.restore_change(it)),
            Change::Node(node) => {
                let cluster = self
                    .catalog
                    .cluster
                    .as_ref()
                    .filter(|it| (1..=it.nodes.len() + 1).contains(&node.id.0.into()))?;
                if node.successor.is_some_and(|it| it <= node.id) {
                    return None;
                }
                // The cluster now has this start, so the ones before it prove nothing any more.
                let registered = node.registration.as_ref().filter(|_| node.id == cluster.node);
                self.starts.drain(
                    ..registered
                        .and_then(|it| self.starts.iter().position(|&own| own == it.start))
                        .unwrap_or(0),
                );
                self.set_node(node, updates);
                return Some(());
            }
            Change::ShareGroup(stored) => Update::ShareGroup {
                before: self.catalog.share_groups.current(&stored.group),
                after: ShareGroup::parse(stored).ok()?.into(),
            },
            Change::BrokerSettings(dynamic) => {
                let after = self.catalog.broker_settings.with_dynamic(dynamic).ok()?;
                self.set_broker_settings(after, updates);
                return Some(());
            }
            Change::Applied(_) => return None,
        };
        self.apply(updates.push_mut(update));
        Some(())
    }

    fn restore_topic(
        &self,
        mut stored: metadata::Topic,
        before: Option<&Topic>,
    ) -> Option<Arc<Topic>> {
        let cluster = self.catalog.cluster.as_ref();
        let mut new_logs = stored.logs.iter().skip(before.map_or(0, |it| it.stored.logs.len()));
        let is_valid = stored.is_whole()
            && !stored.groups.is_empty()
            && stored.assignments.is_empty() == cluster.is_none()
            && before.is_none_or(|it| stored.follows(&it.stored))
            && cluster.is_none_or(|it| new_logs.all(|&log| it.locate(log).is_none()));
        let settings = Settings::parse(&mut stored.settings).ok().filter(|_| is_valid)?;
        Some(self.place(stored, settings, before))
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
        let topics = Listed(|| self.catalog.stored_topics().map(|topic| &topic.stored));
        let bytes = self.snapshot_of(topics, Listed(|| self.catalog.access.stored())).encode();
        let file_bytes = bytes.len().next_multiple_of(BLOCK_BYTES);
        self.extent = Extent { snapshot_bytes: file_bytes, file_bytes, ..self.extent };
        bytes
    }

    pub(super) fn copy(&self) -> Snapshot {
        self.snapshot_of(
            self.catalog.stored_topics().map(|it| it.stored.clone()).collect(),
            self.catalog.access.stored().collect(),
        )
    }

    fn snapshot_of<Topics, Access>(
        &self,
        topics: Topics,
        access: Access,
    ) -> SnapshotOf<Topics, Access> {
        let membership = self.catalog.cluster.as_ref().map(|cluster| Membership {
            node: cluster.node,
            starts: self.starts.clone(),
            is_founding: self.is_founding,
            log: cluster.log,
            founded: cluster.founded,
            applied: self.extent.applied,
            nodes: cluster.nodes.iter().map(|it| Node::clone(it)).collect(),
        });
        SnapshotOf {
            cluster: self.cluster,
            epoch: self.epoch,
            sequence: self.sequence,
            journals: self.journals,
            topics,
            deleted_logs: self.deleted_logs.iter().copied().collect(),
            is_drill: self.is_drill,
            last_id_block: None,
            deleted_in_bucket: self.deleted_in_bucket.iter().copied().collect(),
            access,
            share_groups: self.catalog.share_groups.stored().collect(),
            dynamic_settings: self.catalog.broker_settings.dynamic().clone(),
            configured_settings: self.catalog.broker_settings.configured().clone(),
            membership,
        }
    }

    /// How to store `updates`, which are all those since the last call.
    pub fn persist(&mut self, updates: &[Update]) -> Persist {
        if self.extent.file_bytes > 2 * self.extent.snapshot_bytes + MIB {
            return Persist::Replace(self.snapshot());
        }
        let applied = self.catalog.cluster.as_ref().map(|_| Change::Applied(self.extent.applied));
        let (at, changes) = (
            self.extent.file_bytes as u64,
            updates.iter().filter_map(Update::stored).chain(applied),
        );
        let bytes =
            metadata::encode_changes(self.cluster, self.epoch, at, &Vec::from_iter(changes));
        self.extent.file_bytes += bytes.len().next_multiple_of(BLOCK_BYTES);
        Persist::Append { at, bytes }
    }
}
