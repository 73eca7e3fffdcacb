//! The rules for a share group's settings, and for its subscriptions to topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::RngExt;

use super::Writer;
use crate::auth::Principal;
use crate::base::ids::TopicId;
use crate::base::limits::{PARTITION_BYTES, QUEUE_BYTES};
use crate::format::metadata;
use crate::format::queue::{QueueId, Subscription, TopicQueues};
use crate::meta::settings::share::{DEAD_LETTER_TOPIC, ShareSettings};
use crate::meta::{Edit, GroupCommand, MetaError, ShareGroup, Topic, Update};

impl Writer {
    pub(super) fn execute_for_group(
        &mut self,
        group: &str,
        command: GroupCommand,
        updates: &mut Vec<Update>,
    ) -> Result<(), MetaError> {
        let changes = match command {
            GroupCommand::Subscribe { topic, is_new } => {
                Vec::from_iter(self.subscribe(group, topic, is_new, |_, _| {})?)
            }
            GroupCommand::Reset(topic, starts) => {
                let reset = |subscription: &mut Subscription, id| {
                    subscription
                        .resets
                        .extend(starts.into_iter().map(|(at, start)| (at, (id, start))))
                };
                Vec::from_iter(self.subscribe(group, topic, false, reset)?)
            }
            GroupCommand::Unsubscribe(only) => {
                let is_meant = |it: &&Arc<Topic>| {
                    only.is_none_or(|id| id == it.stored.id) && it.subscription(group).is_some()
                };
                let unsubscribe = |topic: &Arc<Topic>| {
                    let mut stored = topic.stored.clone();
                    stored.queues.iter_mut().for_each(|it| _ = it.groups.remove(group));
                    self.altered(topic, stored)
                };
                self.catalog.topics().filter(is_meant).map(unsubscribe).collect()
            }
            GroupCommand::Alter { edits, replaces, by, only_validates } => {
                let change = self.alter_group(group, &edits, replaces, &by)?;
                change.into_iter().filter(|_| !only_validates).collect()
            }
        };
        changes.into_iter().for_each(|it| self.apply(updates.push_mut(it)));
        Ok(())
    }

    /// `change` gets the subscription, and an id that none of the topic's queues has.
    fn subscribe(
        &mut self,
        group: &str,
        topic: TopicId,
        is_new: bool,
        change: impl FnOnce(&mut Subscription, QueueId),
    ) -> Result<Option<Update>, MetaError> {
        let before = Arc::clone(self.catalog.with_id(topic).ok_or(MetaError::Unknown)?);
        let mut stored = before.stored.clone();
        let queues = stored.queues.get_or_insert_default();
        if !queues.groups.contains_key(group) {
            let hidden = 2 * (stored.logs.len() - queues.anchors.len());
            if before.partition_count() * QUEUE_BYTES + hidden * PARTITION_BYTES > self.free_bytes()
            {
                return Err(MetaError::NoRoom);
            }
            let older_partitions = if is_new { 0 } else { before.partition_count() as u32 };
            let (id, resets) = (self.new_queue_id(queues), BTreeMap::new());
            queues.groups.insert(group.into(), Subscription { id, older_partitions, resets });
        }
        let id = self.new_queue_id(queues);
        change(queues.groups.get_mut(group).expect("the group has just subscribed"), id);
        anchor_new_logs(&mut stored);
        Ok((stored != before.stored).then(|| self.altered(&before, stored)))
    }

    fn new_queue_id(&mut self, queues: &TopicQueues) -> QueueId {
        loop {
            let id = QueueId(self.random.random());
            let has_it = |it: &Subscription| it.id == id || it.resets.values().any(|it| it.0 == id);
            if !queues.groups.values().any(has_it) {
                return id;
            }
        }
    }

    fn altered(&self, before: &Arc<Topic>, stored: metadata::Topic) -> Update {
        let after = self.place(stored, before.settings.clone(), Some(before));
        Update::Alter { before: Arc::clone(before), after }
    }

    fn alter_group(
        &self,
        group: &str,
        edits: &[(String, Edit)],
        replaces: bool,
        by: &Principal,
    ) -> Result<Option<Update>, MetaError> {
        let before = self.catalog.share_groups.current(group);
        let mut stored = before.stored.clone();
        stored.given.retain(|_, _| !replaces);
        ShareSettings::edit(&mut stored.given, edits).map_err(MetaError::InvalidSetting)?;
        let mut after = ShareGroup::parse(stored).map_err(MetaError::InvalidSetting)?;
        // Whoever has more copied than before answers for it too.
        let is_named = edits.iter().any(|it| it.0 == DEAD_LETTER_TOPIC)
            || (after.settings.copies_records && !before.settings.copies_records);
        let user = &mut after.stored.dead_letter_user;
        *user = is_named.then(|| (by.user.to_string(), by.host)).or(user.take());
        user.take_if(|_| after.settings.dead_letter_topic.is_none());
        if after.memory_bytes() > before.memory_bytes() && self.room.budget().is_spent() {
            return Err(MetaError::NoRoom);
        }
        Ok((after.stored != before.stored)
            .then(|| Update::ShareGroup { before, after: after.into() }))
    }
}

/// Gives hidden partitions to those logs of a topic with queues that lack them.
pub(super) fn anchor_new_logs(topic: &mut metadata::Topic) {
    let Some(queues) = &mut topic.queues else { return };
    let anchored = queues.anchors.len();
    queues.anchors.resize(topic.logs.len(), 0);
    for (partition, &log) in (0..).zip(&topic.groups).filter(|it| usize::from(*it.1) >= anchored) {
        queues.anchors[usize::from(log)] = partition;
    }
}
