//! The one writer of metadata: the rules for creating, altering and deleting topics, and where logs go.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::StdRng;
use uuid::Uuid;

use super::catalog::Internal;
use super::settings::{self, Settings};
use super::{
    Alteration, Catalog, Command, MetaError, NewTopic, Summary, Topic, Update, check_name,
};
use crate::auth::{AccessError, Amendment};
use crate::base::ids::{Epoch, LogId, ShardId, TopicId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::MIB;
use crate::format::envelope::FormatError;
use crate::format::metadata::{self, Change, Snapshot};

const PARTITIONS_PER_GROUP: usize = 8;
/// How many coordinators there are of each kind, and so how many cores can serve that.
const COORDINATORS: usize = 8;
/// Small segments keep short what a start has to read.
const INTERNAL_SETTINGS: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "3600000"),
    ("partition.groups", "8"),
    ("segment.bytes", "4194304"),
];

/// What has to reach the metadata file before updates are published.
pub enum Persist {
    Append { at: u64, bytes: Vec<u8> },
    Replace(Vec<u8>),
}

/// How far the metadata file reaches, in whole blocks.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    snapshot_bytes: usize,
    file_bytes: usize,
}

pub struct Writer {
    catalog: Catalog,
    pub cluster: Uuid,
    pub epoch: Epoch,
    /// That of the last snapshot.
    sequence: u64,
    /// How many journals may hold records.
    pub journals: u16,
    /// Logs of deleted topics whose directories may still exist.
    pub doomed: BTreeSet<LogId>,
    /// How many logs each shard has.
    loads: Vec<usize>,
    partitions: usize,
    max_partitions: usize,
    extent: Extent,
    has_tier: bool,
    random: StdRng,
}

impl Writer {
    /// Takes over what the metadata file holds, and places every log on one of `shards`.
    pub fn restore(
        snapshot: Snapshot,
        changes: Vec<Change>,
        shards: usize,
        max_partitions: usize,
        has_tier: bool,
        random: StdRng,
    ) -> Result<Self, FormatError> {
        let Snapshot { cluster, epoch, sequence, journals, topics, doomed, access } = snapshot;
        let mut writer = Self {
            catalog: Catalog::default(),
            cluster,
            epoch,
            sequence,
            journals,
            doomed: doomed.into_iter().collect(),
            loads: vec![0; shards],
            partitions: 0,
            max_partitions,
            has_tier,
            extent: Extent::default(),
            random,
        };
        let access = access.into_iter().map(Change::Access);
        for change in topics.into_iter().map(Change::Create).chain(access).chain(changes) {
            let update = match change {
                Change::Create(stored) => writer.revive(stored, &[]).map(Update::Add),
                Change::Alter(stored) => writer.catalog.with_id(stored.id).and_then(|before| {
                    let after = writer.revive(stored, &before.shards)?;
                    Some(Update::Alter { before: Arc::clone(before), after })
                }),
                Change::Delete(id) => writer.catalog.with_id(id).cloned().map(Update::Remove),
                Change::Access(it) => Some(Update::Access(writer.catalog.access.revive(it))),
            };
            writer.apply(&update.ok_or(FormatError::Contents)?);
        }
        Ok(writer)
    }

    /// `None` if it makes no sense.
    fn revive(&self, mut stored: metadata::Topic, placed: &[ShardId]) -> Option<Arc<Topic>> {
        let has_logs = stored.groups.iter().all(|&group| usize::from(group) < stored.logs.len());
        let settings = Settings::parse(&mut stored.settings)
            .ok()
            .filter(|_| has_logs && !stored.groups.is_empty())?;
        Some(self.place(stored, settings, placed))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    pub fn new_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.random()).into_uuid()
    }

    /// If anything changes, that is added to `updates`.
    pub fn execute(
        &mut self,
        command: Command,
        updates: &mut Vec<Update>,
    ) -> Result<Summary, MetaError> {
        let update = match command {
            Command::Validate(new) => return Ok(self.check(self.check_name(new)?)?.0),
            Command::Create(new) => {
                let (summary, settings) = self.check(self.check_name(new)?)?;
                Update::Add(self.design(summary, settings))
            }
            Command::CreateContainer(new) => {
                let (summary, settings) = self.check(new)?;
                Update::Add(self.design(summary, settings))
            }
            Command::CreateInternal(kind) if self.catalog.coordinators(kind).next().is_some() => {
                return Err(MetaError::Exists);
            }
            Command::CreateInternal(kind) => {
                let mut given = BTreeMap::from(
                    INTERNAL_SETTINGS.map(|(name, value)| (name.into(), value.into())),
                );
                let settings = Settings::parse(&mut given).map_err(MetaError::InvalidSetting)?;
                let summary = Summary {
                    id: TopicId(Uuid::nil()),
                    name: Internal::NAMES[kind as usize].into(),
                    partitions: COORDINATORS,
                    settings: given,
                };
                Update::Add(self.design(summary, settings))
            }
            Command::Alter { topic, alteration, only_validates } => {
                let before = Arc::clone(self.catalog.with_id(topic).ok_or(MetaError::Unknown)?);
                let (summary, settings) = self.check_alteration(&before, alteration)?;
                if only_validates {
                    return Ok(summary);
                }
                let stored =
                    metadata::Topic { settings: summary.settings, ..before.stored.clone() };
                let stored = self.widen(stored, summary.partitions, &settings);
                Update::Alter { after: self.place(stored, settings, &before.shards), before }
            }
            Command::Delete(id) => {
                Update::Remove(Arc::clone(self.catalog.with_id(id).ok_or(MetaError::Unknown)?))
            }
        };
        self.apply(&update);
        let (before, after) = updates.push_mut(update).sides();
        Ok(Summary::of(after.or(before).expect("an update has a topic")))
    }

    /// Like [`Self::execute`], for users and ACLs.
    pub fn amend(
        &mut self,
        amendment: Amendment,
        updates: &mut Vec<Update>,
    ) -> Result<(), AccessError> {
        for delta in self.catalog.access.decide(amendment)? {
            self.apply(updates.push_mut(Update::Access(delta)));
        }
        Ok(())
    }

    fn check_alteration(
        &self,
        topic: &Topic,
        alteration: Alteration,
    ) -> Result<(Summary, Settings), MetaError> {
        let mut summary = Summary::of(topic);
        match alteration {
            Alteration::Settings(given) => summary.settings = given,
            Alteration::Edits(edits) => {
                settings::edit(&mut summary.settings, edits).map_err(MetaError::InvalidSetting)?
            }
            Alteration::Partitions(count) => {
                let added = usize::try_from(count).unwrap_or(0).saturating_sub(summary.partitions);
                if added == 0 {
                    return Err(MetaError::NotMorePartitions(summary.partitions));
                }
                self.check_room(added)?;
                summary.partitions += added;
            }
        }
        let settings = Settings::parse(&mut summary.settings).and_then(|it| {
            it.may_follow(&topic.settings)?.fit_tier(self.has_tier, Some(&topic.settings))
        });
        Ok((summary, settings.map_err(MetaError::InvalidSetting)?))
    }

    fn check_room(&self, partitions: usize) -> Result<(), MetaError> {
        let room = self.max_partitions.saturating_sub(self.partitions);
        if partitions > room { Err(MetaError::TooManyPartitions(room)) } else { Ok(()) }
    }

    fn check_name(&self, new: NewTopic) -> Result<NewTopic, MetaError> {
        check_name(&new.name)?;
        if self.catalog.named(&new.name).is_some() { Err(MetaError::Exists) } else { Ok(new) }
    }

    /// Builds nothing for each partition: a validated topic uses up no room, so nothing bounds how
    /// many one request asks about.
    fn check(&self, new: NewTopic) -> Result<(Summary, Settings), MetaError> {
        let NewTopic { name, partitions, settings: mut given } = new;
        let partitions = usize::try_from(partitions)
            .ok()
            .filter(|&count| count > 0)
            .ok_or(MetaError::NoPartitions)?;
        self.check_room(partitions)?;
        let settings = Settings::parse(&mut given)
            .and_then(|it| it.fit_tier(self.has_tier, None))
            .map_err(MetaError::InvalidSetting)?;
        Ok((Summary { id: TopicId(Uuid::nil()), name, partitions, settings: given }, settings))
    }

    fn design(&mut self, summary: Summary, settings: Settings) -> Arc<Topic> {
        let Summary { name, partitions, settings: given, .. } = summary;
        let id = TopicId(self.new_uuid());
        let empty =
            metadata::Topic { id, name, settings: given, logs: Vec::new(), groups: Vec::new() };
        let stored = self.widen(empty, partitions, &settings);
        self.place(stored, settings, &[])
    }

    /// Adds the logs that `partitions` call for, and deals each new partition to the log that has the
    /// fewest. Every log gets one, so the room for partitions bounds the broker's logs too.
    fn widen(
        &mut self,
        mut stored: metadata::Topic,
        partitions: usize,
        settings: &Settings,
    ) -> metadata::Topic {
        let added = partitions - stored.groups.len();
        let by_width = partitions.div_ceil(PARTITIONS_PER_GROUP).min(self.loads.len());
        let logs = settings.groups.map_or(by_width, usize::from).min(stored.logs.len() + added);
        stored.logs.extend((stored.logs.len()..logs).map(|_| LogId(self.new_uuid())));
        let mut sizes = vec![0; stored.logs.len()];
        stored.groups.iter().for_each(|&group| sizes[usize::from(group)] += 1);
        let mut smallest: BinaryHeap<_> = sizes.into_iter().zip(0_u16..).map(Reverse).collect();
        for _ in 0..added {
            let Reverse((size, group)) = &mut *smallest.peek_mut().expect("there is a log");
            *size += 1;
            stored.groups.push(*group);
        }
        stored
    }

    /// Spreads a topic's logs over the shards, those with the fewest logs first. `placed` are the
    /// shards of the logs that it had before.
    fn place(
        &self,
        stored: metadata::Topic,
        mut settings: Settings,
        placed: &[ShardId],
    ) -> Arc<Topic> {
        settings.has_tier = self.has_tier;
        let mut shards: Vec<_> = (0..self.loads.len() as u16).map(ShardId).collect();
        shards.sort_by_key(|shard| (placed.contains(shard), self.loads[shard.index()]));
        let shards =
            placed.iter().chain(shards.iter().cycle()).copied().take(stored.logs.len()).collect();
        Arc::new(Topic { stored, settings, shards })
    }

    fn apply(&mut self, update: &Update) {
        self.catalog.apply(update);
        let (before, after) = update.sides();
        if let Some(topic) = before {
            self.partitions -= topic.partition_count();
            topic.shards.iter().for_each(|shard| self.loads[shard.index()] -= 1);
        }
        if let Some(topic) = after {
            self.partitions += topic.partition_count();
            topic.shards.iter().for_each(|shard| self.loads[shard.index()] += 1);
        }
        if let Update::Remove(topic) = update {
            self.doomed.extend(&topic.stored.logs);
        }
    }

    /// Takes back the latest `updates`, none of which has reached the file. `extent` is from before
    /// they were made.
    pub fn undo(&mut self, updates: &[Update], extent: Extent) {
        for update in updates.iter().rev() {
            self.apply(&update.inverse());
            if let Update::Add(topic) | Update::Remove(topic) = update {
                topic.stored.logs.iter().for_each(|log| _ = self.doomed.remove(log));
            }
        }
        self.extent = extent;
    }

    /// The whole metadata file, which the caller puts in place of the old one.
    pub fn snapshot(&mut self) -> Vec<u8> {
        self.sequence += 1;
        let bytes = Snapshot {
            cluster: self.cluster,
            epoch: self.epoch,
            sequence: self.sequence,
            journals: self.journals,
            topics: self.catalog.stored_topics().map(|topic| topic.stored.clone()).collect(),
            doomed: self.doomed.iter().copied().collect(),
            access: self.catalog.access.stored(),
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

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn restore(file: &[u8], shards: usize) -> Writer {
        let (snapshot, changes) = metadata::decode(file).unwrap();
        Writer::restore(snapshot, changes, shards, 1000, false, StdRng::seed_from_u64(0)).unwrap()
    }

    fn create(name: &str, partitions: i32) -> Command {
        Command::Create(NewTopic { name: name.into(), partitions, settings: BTreeMap::new() })
    }

    #[test]
    fn a_wide_topic_spreads_over_the_shards_and_keeps_its_groups_when_they_change() {
        let mut writer = restore(&Snapshot::default().encode(), 4);
        let mut shards_of = |name, partitions| {
            writer.execute(create(name, partitions), &mut Vec::new()).unwrap();
            writer.catalog.named(name).unwrap().shards.iter().map(|s| s.0).collect::<Vec<_>>()
        };
        assert_eq!(shards_of("narrow", 8), [0]);
        assert_eq!(shards_of("wider", 9), [1, 2]);
        assert_eq!(shards_of("widest", 500), [3, 0, 1, 2]);

        let later = restore(&writer.snapshot(), 1);
        let [before, after] =
            [&writer, &later].map(|writer| writer.catalog.named("widest").unwrap());
        assert_eq!(before.stored, after.stored);
        assert_eq!(after.shards, [ShardId(0); 4]);
    }

    #[test]
    fn the_file_stays_small_and_true_however_many_topics_come_and_go() {
        let mut writer = restore(&Snapshot::default().encode(), 2);
        let mut file = writer.snapshot();
        for round in 0..600 {
            let mut updates = Vec::new();
            if let Some(id) = writer.catalog.named("t").map(|topic| topic.stored.id) {
                writer.execute(Command::Delete(id), &mut updates).unwrap();
            }
            writer.execute(create("t", round + 1), &mut updates).unwrap();
            match writer.persist(&updates) {
                Persist::Replace(bytes) => file = bytes,
                Persist::Append { at, bytes } => {
                    file.resize(at as usize, 0);
                    file.extend(bytes);
                }
            }
            assert!(file.len() < MIB + MIB / 8);
        }
        assert_eq!(restore(&file, 2).snapshot(), writer.snapshot());
    }

    #[test]
    fn there_are_never_more_logs_than_there_is_room_for_partitions() {
        let mut writer = restore(&Snapshot::default().encode(), 2);
        let mut create = |name: &str, partitions| {
            let settings = [("partition.groups".into(), "1024".into())].into();
            let new = NewTopic { name: name.into(), partitions, settings };
            writer.execute(Command::Create(new), &mut Vec::new()).err()
        };
        assert_eq!([create("a", 3), create("b", 997)], [None, None]);
        assert_eq!(create("c", 1), Some(MetaError::TooManyPartitions(0)));
        assert_eq!(writer.loads, [500, 500]);
    }

    #[test]
    fn undone_updates_leave_no_trace() {
        let mut writer = restore(&Snapshot::default().encode(), 2);
        let id = writer.execute(create("t", 20), &mut Vec::new()).unwrap().id;
        let state = |writer: &mut Writer| {
            writer.sequence = 0;
            (writer.extent.file_bytes, writer.partitions, writer.loads.clone(), writer.snapshot())
        };
        writer.snapshot();
        let (before, extent, mut updates) = (state(&mut writer), writer.extent(), Vec::new());
        for command in [Command::Delete(id), create("t", 3), create("u", 100)] {
            writer.execute(command, &mut updates).unwrap();
        }
        writer.persist(&updates);
        writer.undo(&updates, extent);
        assert_eq!(state(&mut writer), before);
        assert_eq!(writer.catalog.named("t").unwrap().stored.id, id);
    }
}
