//! What can be asked of the metadata's writer, and what it answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Edit, Topic};
use crate::auth::Principal;
use crate::base::ids::{NodeId, TopicId};
use crate::base::position::Offset;
use crate::format::metadata::{self, MAX_NAME_BYTES};
use crate::quota::{Account, LimitReached};

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    /// `None` leaves it to the cluster.
    pub replication_factor: Option<u16>,
    /// For each partition its nodes, the preferred leader first. Empty leaves them to the cluster.
    pub replicas: Vec<Vec<NodeId>>,
    pub settings: BTreeMap<String, String>,
    pub owner: Option<Arc<Account>>,
}

#[derive(Clone, Debug)]
pub enum Command {
    Create(NewTopic),
    /// Says what `Create` would, and changes nothing.
    Validate(NewTopic),
    Alter {
        topic: TopicId,
        alteration: Alteration,
        only_validates: bool,
    },
    Delete(TopicId),
    /// The settings of one broker, or else of all. Its summary is empty.
    AlterBroker {
        node: Option<NodeId>,
        edits: Vec<(String, Edit)>,
        replaces: bool,
        only_validates: bool,
    },
    /// Moves partitions to other nodes. Without nodes, a partition's move is called off.
    Reassign(TopicId, BTreeMap<u32, Option<Vec<NodeId>>>),
    CreateInternal(super::Internal),
    /// Takes any name. The store sees to it that no two have the same.
    CreateContainer(NewTopic),
    /// For the share group of this name. Its summary is empty.
    ShareGroup(String, Box<GroupCommand>),
}

#[derive(Clone, Debug)]
pub enum GroupCommand {
    /// Unless it has a subscription. It reads a topic that `is_new` from the start.
    Subscribe { topic: TopicId, is_new: bool },
    /// Gives partitions another start offset, and discards their progress.
    Reset(TopicId, BTreeMap<u32, Offset>),
    /// Discards its progress in one topic, or in all.
    Unsubscribe(Option<TopicId>),
    /// If it `replaces` the settings, those that it leaves out return to their defaults.
    Alter { edits: Vec<(String, Edit)>, replaces: bool, by: Principal, only_validates: bool },
}

impl Command {
    pub fn of_group(group: &str, command: GroupCommand) -> Self {
        Self::ShareGroup(group.into(), command.into())
    }
}

#[derive(Clone, Debug)]
pub enum Alteration {
    /// Replaces all that were given.
    Settings(BTreeMap<String, String>),
    Edits(Vec<(String, Edit)>),
    /// The new count, and the added partitions' nodes as in [`NewTopic::replicas`].
    Partitions(i32, Vec<Vec<NodeId>>),
}

impl Alteration {
    /// The edits, and whether they replace all settings. `None` unless it is about settings.
    pub fn into_edits(self) -> Option<(Vec<(String, Edit)>, bool)> {
        match self {
            Self::Settings(given) => {
                Some((given.into_iter().map(|(name, it)| (name, Edit::Set(it))).collect(), true))
            }
            Self::Edits(edits) => Some((edits, false)),
            Self::Partitions(..) => None,
        }
    }
}

/// The topic that a command was about. Its size does not depend on the number of partitions.
#[derive(Debug)]
pub struct Summary {
    /// Nil for a topic that is only validated.
    pub id: TopicId,
    pub name: String,
    pub partitions: usize,
    pub replication_factor: usize,
    /// Empty in the answer to a change or a deletion.
    pub settings: BTreeMap<String, String>,
    /// The broker has a bucket.
    pub has_tier: bool,
}

impl Summary {
    pub(super) fn empty() -> Self {
        let (name, partitions, replication_factor, settings, has_tier) = Default::default();
        Self {
            id: TopicId(uuid::Uuid::nil()),
            name,
            partitions,
            replication_factor,
            settings,
            has_tier,
        }
    }

    pub(super) fn of(topic: &Topic) -> Self {
        let metadata::Topic { id, name, settings, .. } = &topic.stored;
        let partitions = topic.partition_count();
        let replication_factor = topic.stored.assignments.first().map_or(1, |it| it.wanted().len());
        Self {
            id: *id,
            name: name.clone(),
            partitions,
            replication_factor,
            settings: settings.clone(),
            has_tier: topic.settings.has_tier,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetaError {
    #[error(
        "a topic's name is 1 to {MAX_NAME_BYTES} letters, digits, '.', '_' or '-', and not '.' or '..'"
    )]
    InvalidName,
    #[error("tools take a topic of this name for Kafka's own, which keelmq does not have")]
    Reserved,
    #[error("the topic already exists")]
    Exists,
    #[error("the topic does not exist")]
    Unknown,
    #[error("a topic needs at least one partition")]
    NoPartitions,
    #[error("the topic has {0} partition(s), and can only get more")]
    NotMorePartitions(usize),
    #[error("the broker has room for {0} more partitions; raise its --memory")]
    TooManyPartitions(usize),
    #[error("the broker has no room for more topics or settings; raise its --memory")]
    NoRoom,
    #[error(transparent)]
    Limit(#[from] LimitReached),
    #[error("{0}")]
    InvalidSetting(String),
    #[error("the broker cannot store the change; its log says why")]
    Storage,
    #[error("the replication factor must be from 1 to {0}, since the cluster has no more nodes")]
    ReplicationFactor(usize),
    #[error("{0}")]
    InvalidAssignment(String),
    #[error("the partition is not being moved")]
    NotMoving,
    #[error(
        "too few of the cluster's nodes can be reached to change its metadata; the change may still be made once they can"
    )]
    NoQuorum,
}

pub fn check_name(name: &str) -> Result<(), MetaError> {
    metadata::is_topic_name(name).then_some(()).ok_or(MetaError::InvalidName)
}

/// An empty topic with the name of one of Kafka's own would tell a tool that no group lags, or that no transaction is open.
pub fn is_reserved(name: &str) -> bool {
    ["__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"]
        .contains(&name)
}
