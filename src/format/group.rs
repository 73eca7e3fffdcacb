//! What the group coordinator stores: keys and values of a compacted log, in postcard's encoding.
//! What can be large is counted by reference, so that a reply shares it with the coordinator.
//! A later version adds variants, and a key without a value removes what it names.
//!
//! Format 1 stores no epochs since which a KIP-848 member has held its partitions. The member's own
//! epoch then stands for them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::envelope::FormatError;
use crate::base::ids::{TopicId, TopicPartition};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub item: Item,
    pub group: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Item {
    Group,
    Member(String),
    /// An offset in the open transaction of a producer id.
    Staged(TopicPartition, i64),
    Offset(TopicPartition),
    Timing,
    Owner,
    /// Of a producer id.
    Ended(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    ClassicGroup(ClassicGroup),
    ClassicMember(ClassicMember),
    ConsumerGroup(ConsumerGroup),
    /// Only format 1 writes a member without its assignment epochs.
    ConsumerMember(ConsumerMember),
    Offset(Committed),
    Timing(Timing),
    ConsumerMemberWithEpochs(ConsumerMember, AssignmentEpochs),
    /// The user who first used the group, and whose limit it counts towards.
    Owner(String),
    Ended(super::transaction::Ended),
    /// With its epoch.
    ShareGroup(i32),
    ShareMember(ShareMember),
}

/// What an operator has set for a group of the consumer protocol. `None` is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub heartbeat_ms: Option<u32>,
    pub session_ms: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassicGroup {
    pub generation: i32,
    /// Empty for a group that only stores offsets.
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub leader: String,
    pub is_stable: bool,
    pub emptied_unix_ms: i64,
}

/// A protocol's name, and the member's metadata for it.
pub type Protocol = (String, Bytes);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassicMember {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: Option<IpAddr>,
    pub session_ms: u32,
    pub rebalance_ms: u32,
    /// The one it likes best first.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerGroup {
    pub epoch: i32,
    pub emptied_unix_ms: i64,
}

pub type Partitions = BTreeSet<TopicPartition>;

/// For each partition that a member has or is revoking, the member epoch since which it has held it.
pub type AssignmentEpochs = BTreeMap<TopicPartition, i32>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerMember {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub host: Option<IpAddr>,
    pub rebalance_ms: u32,
    pub topics: BTreeSet<String>,
    /// Empty if there is none.
    pub pattern: String,
    pub assignor: Option<Assignor>,
    pub epoch: i32,
    pub previous_epoch: i32,
    pub assigned: Partitions,
    /// It has been told to give these up, and has not said that it has.
    pub revoking: Partitions,
    pub target: Partitions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareMember {
    pub rack_id: Option<String>,
    pub client_id: String,
    pub host: Option<IpAddr>,
    pub topics: BTreeSet<String>,
    pub epoch: i32,
    pub previous_epoch: i32,
    /// It has all partitions of these topics, and this is how many there are.
    pub assigned: BTreeMap<TopicId, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignor {
    Uniform,
    Range,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Arc<str>,
    pub unix_ms: i64,
    /// Old clients can ask for their own retention.
    pub expires_unix_ms: Option<i64>,
}

pub fn encode(key_or_value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(key_or_value).expect("plain data")
}

pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<(Key, Option<Value>), FormatError> {
    let value = value.map(postcard::from_bytes).transpose();
    postcard::from_bytes(key).and_then(|key| Ok((key, value?))).map_err(|_| FormatError::Contents)
}
