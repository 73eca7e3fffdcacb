//! What the nodes of a cluster send each other.
//!
//! ```text
//! link     = magic [4] | version u32 | packet( Hello ) | packet( Packet )…
//! packet   = head length u32 | payload length u32 | CRC u32 | head | payload
//! ```
//!
//! The head is in the postcard encoding, and the CRC covers it with both lengths. A payload has checksums
//! of its own: it is frames as the sender stores them, part of a file, or an envelope.
//!
//! A link carries packets one way. Only the answer to the [`Hello`] comes back on it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::checksum::{crc32c, crc32c_append};
use super::cluster::{HostPort, Start};
use super::envelope::u32_at;
use super::time::Arrival;
use super::validation::{FAR, Validate};
use crate::base::ids::{LeaderEpoch, LogId, NodeId, ReplicaId};
use crate::base::limits::MAX_REQUEST_BYTES;
use crate::base::position::{LogPosition, Offset};

/// Read as the size of a Kafka request, it is over any limit.
const MAGIC: [u8; 4] = *b"KMQL";
pub const VERSION: u32 = 1;
pub const PREAMBLE_BYTES: usize = 8;
pub const PREFIX_BYTES: usize = 12;
pub const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_PAYLOAD_BYTES: usize = MAX_REQUEST_BYTES + (1 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerError {
    #[error(
        "it does not speak keelmq's protocol for peers; a client belongs on a port of --listen"
    )]
    NotAPeer,
    #[error(
        "it speaks version {0} of the protocol for peers, and this node speaks version {VERSION}"
    )]
    Version(u32),
    #[error("it has sent a packet that is too large")]
    TooLarge,
    #[error("it has sent a packet whose checksum is wrong")]
    Checksum,
    #[error("it has sent a packet that makes no sense")]
    Contents,
    #[error("it has sent entries that are damaged or out of order")]
    Entries,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hello {
    /// From an empty directory, with the address at which it waits for peers.
    Join(HostPort),
    Member(Greeting),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    pub cluster: Uuid,
    pub from: NodeId,
    pub to: NodeId,
    /// The sender's, for peers.
    pub address: HostPort,
    /// Of the sender's directory. The last is the present one.
    pub starts: Vec<Start>,
    /// The sender's shard, and how many it has.
    pub shard: u16,
    pub shards: u16,
    pub channel: Channel,
}

/// Each shard has two links to each node, so that no vote or heartbeat waits behind records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Channel {
    Control,
    Bulk,
}

/// The answer to a [`Hello`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Admission {
    Welcome,
    /// The payload is the new node's metadata.
    Joined,
    /// For now.
    Refused(String),
    /// Another process is connected as the sender's node.
    Duplicate,
    /// The sender's directory may never again act as its node.
    Expelled(String),
}

/// How a node is, by its own account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NodeState {
    /// It takes part only in the metadata group, until that has registered its start.
    Starting,
    /// It hands its logs over, and is about to stop.
    Leaving,
    Running,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Packet {
    /// It stands in for the heartbeats of all groups that sleep.
    Ping(NodeState),
    Log(LogId, LogPacket),
    Copy(LogId, CopyPacket),
    Metadata(MetadataPacket),
    /// The payload is a task for the receiver, and then its outcome.
    Call(CallId),
    Reply(CallId),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallId {
    /// The caller's.
    pub shard: u16,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogPacket {
    /// The payload has the runs' frames.
    Raft(RaftMessage, Vec<Run>),
    /// The sender has just learned of the log.
    WhoLeads,
    Leads {
        epoch: LeaderEpoch,
        in_sync: u16,
    },
    Resigned(LeaderEpoch),
    /// This replica has nothing that entries could be added to.
    NeedsCopy(ReplicaId),
}

/// Entries that lie back to back in the sender's log. Their checksums cover their position there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub position: LogPosition,
    pub bytes: u32,
    /// That of its batches.
    pub clock: Option<Arrival>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RaftMessage {
    pub from: ReplicaId,
    pub to: ReplicaId,
    pub epoch: LeaderEpoch,
    pub body: RaftBody,
}

/// An entry's number and its epoch.
pub type EntryId = (u64, LeaderEpoch);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RaftBody {
    Append {
        previous: EntryId,
        committed: u64,
    },
    /// If it is `refused`, `index` is the append's previous entry, and the follower suggests another.
    Appended {
        index: u64,
        committed: u64,
        refused: Option<EntryId>,
    },
    /// `round` is that of the reads that wait for a confirmation, or 0.
    Heartbeat {
        committed: u64,
        round: u64,
    },
    HeartbeatAnswer {
        committed: u64,
        round: u64,
    },
    /// The last heartbeat, until the group has work again. It is not answered.
    Sleep {
        committed: u64,
    },
    Ballot {
        kind: Ballot,
        last: EntryId,
        committed: EntryId,
    },
    BallotAnswer {
        is_trial: bool,
        is_granted: bool,
        committed: EntryId,
    },
    TakeOver,
}

/// A request for a vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ballot {
    /// Raft's pre-vote, which changes nothing.
    Trial,
    Election,
    /// The leader has asked for it.
    Handover,
}

/// The steps of a whole replacement. The sender takes each when the one before has been answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyPacket {
    /// Tells one attempt from another.
    pub attempt: u64,
    /// Counts the steps. An answer has the number of its step.
    pub number: u32,
    pub step: CopyStep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CopyStep {
    Begin(ReplicaId),
    /// The payload is whole blocks of a file.
    Write {
        file: String,
        at: u64,
        crc: u32,
    },
    /// The payload is the checkpoint, and then the manifest.
    Finish {
        checkpoint_bytes: u32,
    },
    Done,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MetadataPacket {
    /// To the metadata group's leader. The payload is a proposal that is valid at this offset.
    Propose(Offset),
    /// Asks the leader where the log ends. The answer repeats the nonce.
    AskEnd(u64),
    End(u64, Offset),
}

/// Appends a packet up to its payload.
pub fn encode(head: &impl Serialize, payload_bytes: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; PREFIX_BYTES]);
    postcard::to_io(head, &mut *out).expect("plain data");
    let (prefix, head) = out[start..].split_at_mut(PREFIX_BYTES);
    prefix[..4].copy_from_slice(&(head.len() as u32).to_le_bytes());
    prefix[4..8].copy_from_slice(&(payload_bytes as u32).to_le_bytes());
    let crc = crc32c_append(crc32c(&prefix[..8]), head);
    prefix[8..].copy_from_slice(&crc.to_le_bytes());
}

/// What a packet can have as its head.
pub trait Head: DeserializeOwned + Validate {}

impl<T: DeserializeOwned + Validate> Head for T {}

/// A packet's head, and where its payload lies.
#[derive(Debug)]
pub struct Decoded<T> {
    pub head: T,
    /// It may reach beyond the bytes that there are so far.
    pub payload: std::ops::Range<usize>,
}

/// The size of the prefix and the head that `bytes` start with, or just the prefix's while that is incomplete.
pub fn head_bytes(bytes: &[u8]) -> Result<usize, PeerError> {
    match bytes.get(..PREFIX_BYTES).map(|prefix| u32_at(prefix, 0) as usize) {
        None => Ok(PREFIX_BYTES),
        Some(bytes @ ..=MAX_HEAD_BYTES) => Ok(PREFIX_BYTES + bytes),
        Some(_) => Err(PeerError::TooLarge),
    }
}

/// `None` until the head has arrived. So no memory is reserved for a length that has not been verified.
pub fn decode<T: Head>(bytes: &[u8]) -> Result<Option<Decoded<T>>, PeerError> {
    let Some(whole) = bytes.get(..head_bytes(bytes)?) else { return Ok(None) };
    let (prefix, head) = whole.split_at(PREFIX_BYTES);
    if crc32c_append(crc32c(&prefix[..8]), head) != u32_at(prefix, 8) {
        return Err(PeerError::Checksum);
    }
    let payload_bytes @ ..=MAX_PAYLOAD_BYTES = u32_at(prefix, 4) as usize else {
        return Err(PeerError::TooLarge);
    };
    let head = postcard::from_bytes(head).ok().filter(T::is_valid).ok_or(PeerError::Contents)?;
    Ok(Some(Decoded { head, payload: whole.len()..whole.len() + payload_bytes }))
}

impl Hello {
    /// All that a link starts with.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, VERSION.to_le_bytes()].concat();
        encode(self, 0, &mut bytes);
        bytes
    }

    /// Decodes the start of a link, or else says how many of its bytes are needed to go on.
    pub fn decode(bytes: &[u8]) -> Result<Result<Self, usize>, PeerError> {
        let Some((preamble, packet)) = bytes.split_at_checked(PREAMBLE_BYTES) else {
            return Ok(Err(PREAMBLE_BYTES));
        };
        match (preamble[..4] == MAGIC, u32_at(preamble, 4)) {
            (false, _) => return Err(PeerError::NotAPeer),
            (true, VERSION) => {}
            (true, other) => return Err(PeerError::Version(other)),
        }
        match decode(packet)? {
            Some(Decoded { head, payload }) if payload.is_empty() => Ok(Ok(head)),
            Some(_) => Err(PeerError::Contents),
            None => Ok(Err(PREAMBLE_BYTES + head_bytes(packet)?)),
        }
    }
}

impl Admission {
    pub fn encode(&self, payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(self, payload.len(), &mut bytes);
        bytes.extend_from_slice(payload);
        bytes
    }
}

fn is_address((host, port): &HostPort) -> bool {
    (1..=255).contains(&host.len()) && host.bytes().all(|it| it.is_ascii_graphic()) && *port != 0
}

impl Validate for Hello {
    fn is_valid(&self) -> bool {
        match self {
            Self::Join(address) => is_address(address),
            Self::Member(Greeting { from, to, address, starts, shard, shards, .. }) => {
                from.0 != 0
                    && from != to
                    && is_address(address)
                    && !starts.is_empty()
                    && shard < shards
                    && *shards <= 1024
            }
        }
    }
}

impl Validate for Admission {
    fn is_valid(&self) -> bool {
        match self {
            Self::Welcome | Self::Joined | Self::Duplicate => true,
            // It goes into the log.
            Self::Refused(reason) | Self::Expelled(reason) => !reason.contains(char::is_control),
        }
    }
}

impl Validate for Packet {
    fn is_valid(&self) -> bool {
        match self {
            Self::Log(_, LogPacket::Raft(message, runs)) => {
                message.is_valid()
                    && (runs.is_empty() || matches!(message.body, RaftBody::Append { .. }))
                    && runs.iter().all(|run| run.position.pack().is_none())
            }
            Self::Log(_, LogPacket::Leads { epoch, .. } | LogPacket::Resigned(epoch)) => {
                epoch.is_valid()
            }
            Self::Copy(_, CopyPacket { step: CopyStep::Write { at, .. }, .. }) => {
                *at <= u32::MAX.into()
            }
            Self::Metadata(MetadataPacket::Propose(offset) | MetadataPacket::End(_, offset)) => {
                offset.is_valid()
            }
            _ => true,
        }
    }
}

impl Validate for RaftMessage {
    fn is_valid(&self) -> bool {
        let is_entry = |(index, epoch): EntryId| {
            (1..FAR).contains(&index) && epoch.is_valid() && epoch <= self.epoch
        };
        self.from.is_valid()
            && self.from != self.to
            && self.epoch.is_valid()
            && match self.body {
                RaftBody::Append { previous, .. } => is_entry(previous),
                RaftBody::Appended { index, refused, .. } => {
                    index < FAR && refused.is_none_or(|it| it.0 < FAR)
                }
                RaftBody::Ballot { last, .. } => is_entry(last),
                _ => true,
            }
    }
}
