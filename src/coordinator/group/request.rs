//! What can be asked of a group, and what it answers.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;

use super::{GroupKind, ScanPage, ScanRange, TimingChange};
use crate::base::ids::{TopicId, TopicPartition};
use crate::format::group::{
    Assignor, ClassicMember, Committed, ConsumerMember, Partitions, ShareMember, Timing,
};
use crate::format::transaction::Verdict;
use crate::io::Slice;
use crate::quota::Account;

#[derive(Debug)]
pub struct Request {
    pub group: String,
    pub ask: Ask,
    /// Who comes to own the group, if this request creates it.
    pub user: Option<Arc<Account>>,
    /// In a cluster, the number of the transaction that it stages or settles. Otherwise 0.
    pub transaction: u32,
}

/// Each variant has a typed constructor, which describes it and names its reply.
#[derive(Debug)]
pub enum Ask {
    Join(Join),
    Sync(Sync),
    Heartbeat(Identity),
    Leave(Vec<Identity>),
    ConsumerHeartbeat(ConsumerHeartbeat),
    ShareHeartbeat(ShareHeartbeat),
    RequireIdleShare { creates: bool },
    Commit(Identity, Vec<(TopicPartition, Committed)>),
    Stage(Identity, i64, Vec<(TopicPartition, Committed)>),
    Settle(i64, Verdict),
    Fetch(Identity, Option<Vec<TopicPartition>>),
    DeleteOffsets(Vec<TopicPartition>),
    Delete,
    Describe,
    List,
    ListTimed,
    Scan(ScanRange),
    AlterTiming(TimingChange),
}

/// The sender of a request. A client that is not a member has no id and a negative generation.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// In the consumer protocol, the member's epoch.
    pub generation: i32,
}

impl Identity {
    pub fn non_member() -> Self {
        Self { generation: -1, ..Self::default() }
    }

    pub fn is_non_member(&self) -> bool {
        self.generation < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct Join {
    pub member_id: String,
    pub protocol_type: String,
    pub member: ClassicMember,
    /// The client can take an id first, and join with it. A lost reply then leaves no abandoned member.
    pub takes_id_first: bool,
    /// It can be told that it is the leader and need not assign.
    pub may_skip_assignment: bool,
    /// The request's buffer pays for it until the coordinator has taken it.
    pub _frame: Option<Slice>,
}

#[derive(Debug)]
pub struct Sync {
    pub identity: Identity,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub assignments: Vec<(String, Bytes)>,
    /// As in [`Join`].
    pub _frame: Option<Slice>,
}

/// A heartbeat of the consumer protocol. What is `None` has not changed.
#[derive(Clone, Debug, Default)]
pub struct ConsumerHeartbeat {
    pub identity: Identity,
    pub client_id: String,
    pub host: Option<IpAddr>,
    pub rack_id: Option<String>,
    pub rebalance_ms: Option<u32>,
    pub topics: Option<BTreeSet<String>>,
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
}

/// What is `None` has not changed.
#[derive(Clone, Debug, Default)]
pub struct ShareHeartbeat {
    pub member_id: String,
    pub epoch: i32,
    pub client_id: String,
    pub host: Option<IpAddr>,
    pub rack_id: Option<String>,
    pub topics: Option<BTreeSet<String>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    Named(String),
    Joined(Joined),
    Synced {
        protocol_type: String,
        protocol: Option<String>,
        assignment: Bytes,
    },
    Assigned(Assigned),
    ShareAssigned(ShareAssigned),
    /// The share group has no members.
    Idle,
    Each(Vec<Result<(), GroupError>>),
    /// And the partitions for which an open transaction has another.
    Offsets(Vec<(TopicPartition, Committed)>, Partitions),
    Described(Summary, Members),
    Listed(Vec<(String, Summary)>),
    Timed(Vec<String>),
    ScanPage(ScanPage),
    Timing(Timing),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skips_assignment: bool,
    /// For the leader: each member's id, instance id and metadata.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Assigned {
    pub member_id: String,
    pub epoch: i32,
    pub heartbeat_ms: i32,
    /// Unless the member is known to have it.
    pub partitions: Option<Partitions>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ShareAssigned {
    pub epoch: i32,
    pub heartbeat_ms: u32,
    /// Each with its number of partitions, and whether it has been created while the member was waiting for it.
    pub topics: Vec<(TopicId, u32, bool)>,
    /// The member may not know these yet.
    pub is_news: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    pub kind: GroupKind,
    pub protocol_type: String,
    /// By Kafka's name for it.
    pub state: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Members {
    /// With the protocol, if the group is stable.
    Classic(Option<String>, Vec<(String, ClassicMember)>),
    Consumer {
        epoch: i32,
        assignor: Assignor,
        members: Vec<(String, ConsumerMember)>,
    },
    Share {
        epoch: i32,
        members: Vec<(String, ShareMember)>,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
pub enum GroupError {
    #[error("the group's coordinator is not available")]
    Unavailable,
    #[error("the group's coordinator is still loading")]
    Loading,
    #[error("the group does not exist")]
    UnknownGroup,
    #[error("the group has members that speak the other group protocol")]
    OtherProtocol,
    #[error("the group is a share group")]
    IsShare,
    #[error("the group is not a share group")]
    NotShare,
    #[error("the group still has members")]
    NotEmpty,
    #[error("the group is subscribed to the topic")]
    Subscribed,
    #[error("the group has no such member")]
    UnknownMember,
    #[error("the generation is not the group's")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("the member shares no protocol with the group")]
    InconsistentProtocol,
    #[error("the session time-out must be from 6 s to 30 minutes")]
    InvalidSessionTimeout,
    #[error(
        "consumer.session.timeout.ms must be from 6000 to 1800000, and consumer.heartbeat.interval.ms from 250 to less than that"
    )]
    InvalidTiming,
    #[error("another member has taken over the instance id")]
    FencedInstance,
    #[error("another member still has the instance id")]
    UnreleasedInstance,
    #[error("the member's epoch is wrong; it has to join again")]
    FencedEpoch,
    #[error("the member's epoch is not its current one")]
    StaleEpoch,
    #[error("the subscription is not a regular expression, or is too large")]
    InvalidPattern,
    #[error("groups have used up their memory; raise the broker's --memory")]
    NoRoom,
    #[error("the user has reached its quota max_groups")]
    TooManyGroups,
}
