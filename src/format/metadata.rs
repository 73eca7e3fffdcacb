//! The metadata file: a snapshot, then records of changes, each padded to whole blocks.
//!
//! The snapshot arrives by a rename, so it is never torn. Each record is synced before the next is
//! written, so only the last can be.
//!
//! The snapshot is replaced at every start, and when the records have outgrown it. Its *epoch*
//! counts the directory's starts, and a journal's epoch overrules that of older metadata. Broker
//! settings are pairs of Kafka's name and a value in text, and a `Change::BrokerSettings` replaces
//! all that clients have set.

use std::collections::{BTreeMap, BTreeSet};

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use super::access;
use super::cluster::{Assignment, Membership, Node};
use super::envelope::{Envelope, FormatError, Seed};
use super::queue::{GroupSettings, TopicQueues};
use super::validation::{FAR, Validate};
use crate::base::ids::{Epoch, LogId, NodeId, TopicId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;

const SNAPSHOT: Envelope = Envelope(*b"KMQM");
const CHANGES: Envelope = Envelope(*b"KMQD");
const PROPOSAL: Envelope = Envelope(*b"KMQG");

pub const MAX_NAME_BYTES: usize = 249;

/// Whether a topic or a log of this name is one of the broker's own, whose offsets no client sees.
pub fn is_internal(name: &str) -> bool {
    name.starts_with('#')
}

/// Whether a client may give a topic this name.
pub fn is_topic_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(is_legal)
        && name != "."
        && name != ".."
}

/// Its two long lists may be anything that is stored as they are, so that writing it needs no copy of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SnapshotOf<Topics, Access> {
    pub cluster: Uuid,
    pub epoch: Epoch,
    /// Counts the snapshots.
    pub sequence: u64,
    /// How many journals may hold records.
    pub journals: u16,
    pub topics: Topics,
    /// Logs of deleted topics whose directories may still exist.
    pub deleted_logs: Vec<LogId>,
    /// Those that may still have objects in a bucket.
    pub deleted_in_bucket: Vec<LogId>,
    /// The users, the ACLs and the quotas, as the changes that make them.
    pub access: Access,
    pub share_groups: Vec<GroupSettings>,
    pub dynamic_settings: DynamicSettings,
    /// Those of the last `keelmq serve`. They hold for whatever else opens the directory, so that it deletes no more.
    /// In a cluster, the last that all members were started with.
    pub configured_settings: GivenSettings,
    /// `None` on a single node.
    pub membership: Option<Membership>,
    /// It was restored from a bucket that another broker goes on using.
    pub is_drill: bool,
    /// In a cluster's bucket: the last block of producer ids that any node has had.
    pub last_id_block: Option<Epoch>,
}

pub type GivenSettings = BTreeMap<String, String>;

/// The broker's settings that clients have made, for all brokers and for single ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DynamicSettings {
    pub cluster: GivenSettings,
    pub nodes: BTreeMap<NodeId, GivenSettings>,
}

pub type Snapshot = SnapshotOf<Vec<Topic>, Vec<access::Change>>;

/// A list whose items are made one at a time while it is stored.
pub struct Listed<F>(pub F);

impl<I: Iterator<Item: Serialize>, F: Fn() -> I> Serialize for Listed<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.0().count()))?;
        self.0().try_for_each(|item| list.serialize_element(&item))?;
        list.end()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Only those that were given.
    pub settings: BTreeMap<String, String>,
    /// A log for each partition group.
    pub logs: Vec<LogId>,
    /// The group of each partition.
    pub groups: Vec<u16>,
    /// Counts the restores and recoveries, each of which skips offsets.
    pub losses: u16,
    /// The user who created it, and whose limits it counts towards.
    pub owner: Option<String>,
    /// In a cluster, one for each log.
    pub assignments: Vec<Assignment>,
    /// `None` is three, or one on each node while there are fewer.
    pub replication_factor: Option<u16>,
    /// `None` until a share group reads it.
    pub queues: Option<Box<TopicQueues>>,
}

impl Topic {
    /// Whether it can be what has become of `before`.
    pub fn follows(&self, before: &Self) -> bool {
        self.name == before.name
            && self.logs.starts_with(&before.logs)
            && self.groups.starts_with(&before.groups)
            && self.anchors().starts_with(before.anchors())
    }

    /// See [`TopicQueues::anchors`]. Empty if the logs have no hidden partitions.
    pub fn anchors(&self) -> &[u32] {
        self.queues.as_ref().map_or(&[], |it| &it.anchors)
    }

    /// Whether each partition has a log, each log a partition, and in a cluster each log its replicas.
    pub fn is_whole(&self) -> bool {
        let used = BTreeSet::from_iter(self.groups.iter().map(|&group| usize::from(group)));
        used.into_iter().eq(0..self.logs.len())
            && [0, self.logs.len()].contains(&self.assignments.len())
            && self.assignments.iter().all(Validate::is_valid)
            && self.queues.as_ref().is_none_or(|queues| {
                let logs = queues
                    .anchors
                    .iter()
                    .map(|&it| self.groups.get(it as usize).map(|&it| it.into()));
                let mut resets = queues.groups.values().flat_map(|it| it.resets.values());
                logs.eq((0..self.logs.len()).map(Some)) && resets.all(|it| it.1.is_valid())
            })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Create(Topic),
    Delete(TopicId),
    /// As it is now. Its logs and partitions only grow.
    Alter(Topic),
    Access(access::Change),
    /// As it is now. It may be new.
    Node(Node),
    /// With the changes before it, the metadata has the metadata group's records up to this offset.
    Applied(Offset),
    /// Some of a topic's logs have other assignments, each given with its number. The rest is as it was.
    Assign(TopicId, Vec<(u16, Assignment)>),
    /// As they are now.
    ShareGroup(GroupSettings),
    /// Likewise.
    BrokerSettings(DynamicSettings),
}

/// A record of the metadata group's log.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    /// Its changes were decided on the metadata as it is before this offset. At any other offset it is void.
    pub at: Offset,
    /// By which the node that has proposed it knows it again.
    pub nonce: u64,
    pub changes: Vec<Change>,
}

impl Proposal {
    pub fn encode(&self) -> Vec<u8> {
        PROPOSAL.encode(Seed::NONE, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        PROPOSAL.decode(Seed::NONE, bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    pub at: u64,
    pub cause: FormatError,
}

impl From<FormatError> for Damage {
    fn from(cause: FormatError) -> Self {
        Self { at: 0, cause }
    }
}

impl<Topics: Serialize, Access: Serialize> SnapshotOf<Topics, Access> {
    pub fn encode(&self) -> Vec<u8> {
        SNAPSHOT.encode(Seed::NONE, self)
    }
}

fn seed(cluster: Uuid, epoch: Epoch, at: u64) -> Seed {
    Seed::of(&[cluster.as_bytes(), &epoch.0.to_le_bytes(), &at.to_le_bytes()])
}

pub fn encode_changes(cluster: Uuid, epoch: Epoch, at: u64, changes: &[Change]) -> Vec<u8> {
    CHANGES.encode(seed(cluster, epoch, at), &changes)
}

/// Reads a whole metadata file, leaving out a torn last record.
pub fn decode(file: &[u8]) -> Result<(Snapshot, Vec<Change>), Damage> {
    let snapshot = SNAPSHOT.decode_or_upgrade::<Snapshot, v1::Snapshot>(Seed::NONE, file)?;
    let record = |at: usize| {
        let seed = seed(snapshot.cluster, snapshot.epoch, at as u64);
        let changes = CHANGES.decode_or_upgrade::<Vec<Change>, v1::Changes>(seed, &file[at..])?;
        Ok((changes, CHANGES.claimed_bytes(&file[at..])?))
    };
    let mut at = SNAPSHOT.claimed_bytes(file)?.next_multiple_of(BLOCK_BYTES);
    let mut all = Vec::new();
    while at < file.len() {
        match record(at) {
            Ok((changes, bytes)) => {
                all.extend(changes);
                at += bytes.next_multiple_of(BLOCK_BYTES);
            }
            // Its checksum is right, so it was not torn.
            Err(cause @ FormatError::Contents) => return Err(Damage { at: at as u64, cause }),
            Err(cause) if (at..file.len()).step_by(BLOCK_BYTES).any(|at| record(at).is_ok()) => {
                return Err(Damage { at: at as u64, cause });
            }
            Err(_) => break,
        }
    }
    (snapshot, all).checked().map_err(|cause| Damage { at: 0, cause })
}

/// No topic hides another, and no log has two owners. Either would have records removed.
impl Validate for (Snapshot, Vec<Change>) {
    fn is_valid(&self) -> bool {
        let (snapshot, changes) = self;
        // A member also deletes the logs that have moved to other nodes.
        let own = snapshot.membership.as_ref().map(|it| it.node);
        let logs = snapshot.topics.iter().flat_map(|it| it.logs.iter().zip(&it.assignments));
        let elsewhere = BTreeSet::from_iter(
            logs.filter(|it| own.is_some_and(|own| it.1.replica_on(own).is_none())).map(|it| it.0),
        );
        let deleted_logs = snapshot
            .deleted_logs
            .iter()
            .filter(|it| !elsewhere.contains(it))
            .chain(&snapshot.deleted_in_bucket);
        let mut known = Known { logs: deleted_logs.copied().collect(), ..Known::default() };
        snapshot.epoch.is_valid()
            && snapshot.sequence < FAR
            && snapshot.membership.as_ref().is_none_or(Validate::is_valid)
            && snapshot.topics.iter().all(|topic| known.create(topic))
            && changes.iter().all(|change| match change {
                Change::Create(topic) => known.create(topic),
                Change::Alter(topic) => known.alter(topic),
                Change::Delete(id) => {
                    known.topics.remove(id).is_none_or(|it| known.names.remove(&*it.name))
                }
                Change::Assign(id, _) => known.topics.contains_key(id),
                Change::Access(_)
                | Change::Node(_)
                | Change::Applied(_)
                | Change::BrokerSettings(_)
                | Change::ShareGroup(_) => true,
            })
    }
}

#[derive(Default)]
struct Known<'a> {
    topics: BTreeMap<TopicId, &'a Topic>,
    names: BTreeSet<&'a str>,
    /// Also those of deleted topics.
    logs: BTreeSet<LogId>,
}

impl<'a> Known<'a> {
    fn create(&mut self, topic: &'a Topic) -> bool {
        self.topics.insert(topic.id, topic).is_none()
            && self.names.insert(&topic.name)
            && self.add_logs(topic, 0)
    }

    fn alter(&mut self, topic: &'a Topic) -> bool {
        self.topics
            .insert(topic.id, topic)
            .is_some_and(|before| topic.follows(before) && self.add_logs(topic, before.logs.len()))
    }

    fn add_logs(&mut self, topic: &Topic, first_new: usize) -> bool {
        topic.is_whole() && topic.logs[first_new..].iter().all(|&log| self.logs.insert(log))
    }
}

/// What format 1 stored differently.
mod v1 {
    use std::collections::BTreeMap;

    use serde::Deserialize;
    use uuid::Uuid;

    use crate::base::ids::{Epoch, LogId, TopicId};
    use crate::format::access;

    #[derive(Deserialize)]
    pub struct Snapshot {
        cluster: Uuid,
        epoch: Epoch,
        sequence: u64,
        journals: u16,
        topics: Vec<Topic>,
        deleted_logs: Vec<LogId>,
        access: Vec<access::Change>,
    }

    impl From<Snapshot> for super::Snapshot {
        fn from(old: Snapshot) -> Self {
            let Snapshot { cluster, epoch, sequence, journals, topics, deleted_logs, access } = old;
            let (topics, deleted_in_bucket) =
                (topics.into_iter().map(Into::into).collect(), deleted_logs.clone());
            Self {
                cluster,
                epoch,
                sequence,
                journals,
                topics,
                deleted_logs,
                deleted_in_bucket,
                access,
                ..Self::default()
            }
        }
    }

    #[derive(Deserialize)]
    struct Topic {
        id: TopicId,
        name: String,
        settings: BTreeMap<String, String>,
        logs: Vec<LogId>,
        groups: Vec<u16>,
    }

    impl From<Topic> for super::Topic {
        fn from(Topic { id, name, settings, logs, groups }: Topic) -> Self {
            Self {
                id,
                name,
                settings,
                logs,
                groups,
                losses: 0,
                owner: None,
                assignments: Vec::new(),
                replication_factor: None,
                queues: None,
            }
        }
    }

    #[derive(Deserialize)]
    pub struct Changes(Vec<Change>);

    #[derive(Deserialize)]
    enum Change {
        Create(Topic),
        Delete(TopicId),
        Alter(Topic),
        Access(access::Change),
    }

    impl From<Changes> for Vec<super::Change> {
        fn from(Changes(old): Changes) -> Self {
            let upgrade = |change| match change {
                Change::Create(topic) => super::Change::Create(topic.into()),
                Change::Delete(id) => super::Change::Delete(id),
                Change::Alter(topic) => super::Change::Alter(topic.into()),
                Change::Access(change) => super::Change::Access(change),
            };
            old.into_iter().map(upgrade).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_record_is_torn_if_it_is_the_last_and_damage_otherwise() {
        let snapshot = Snapshot::default();
        let change = |n| Change::Delete(TopicId(Uuid::from_u128(n)));
        let mut file = snapshot.encode();
        for n in 1..=2 {
            file.resize(n * BLOCK_BYTES, 0);
            let at = file.len() as u64;
            file.extend(encode_changes(snapshot.cluster, snapshot.epoch, at, &[change(n as u128)]));
        }
        let flipped_at = |at: usize| {
            let mut file = file.clone();
            file[at + 20] ^= 1;
            decode(&file).map(|(_, changes)| changes)
        };
        assert_eq!(decode(&file), Ok((snapshot, vec![change(1), change(2)])));
        assert_eq!(flipped_at(2 * BLOCK_BYTES), Ok(vec![change(1)]));
        assert_eq!(flipped_at(BLOCK_BYTES), Err(Damage { at: 4096, cause: FormatError::Checksum }));
        assert_eq!(flipped_at(0), Err(Damage { at: 0, cause: FormatError::Checksum }));
    }
}
