//! The typed form of each [`Ask`]: its constructor says what it is answered with.

use bytes::Bytes;

use super::{
    Ask, Assigned, ConsumerHeartbeat, GroupError, Identity, Join, Joined, Members, Reply, ScanPage,
    ScanRange, ShareAssigned, ShareHeartbeat, Summary, Sync, TimingChange,
};
use crate::base::ids::TopicPartition;
use crate::base::typed::{Typed, Unpack, unpack};
use crate::format::group::{Committed, Partitions, Timing};

type Offsets = Vec<(TopicPartition, Committed)>;
/// The committed offsets, and the partitions for which an open transaction has staged another.
pub type FetchedOffsets = (Offsets, Partitions);
/// A result for each member or partition that the request has named.
pub type PerItem = Vec<Result<(), GroupError>>;

pub enum JoinReply {
    Joined(Joined),
    /// The client has to join again with this member id.
    MemberIdRequired(String),
}

pub struct SyncReply {
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

impl Ask {
    /// Is answered once the generation is complete.
    pub fn join(join: Join) -> Typed<Self, JoinReply> {
        Typed::new(Self::Join(join))
    }

    /// Is answered once the leader has assigned the partitions.
    pub fn sync(sync: Sync) -> Typed<Self, SyncReply> {
        Typed::new(Self::Sync(sync))
    }

    pub fn heartbeat(member: Identity) -> Typed<Self, ()> {
        Typed::new(Self::Heartbeat(member))
    }

    pub fn leave(members: Vec<Identity>) -> Typed<Self, PerItem> {
        Typed::new(Self::Leave(members))
    }

    pub fn consumer_heartbeat(heartbeat: ConsumerHeartbeat) -> Typed<Self, Assigned> {
        Typed::new(Self::ConsumerHeartbeat(heartbeat))
    }

    pub fn share_heartbeat(heartbeat: ShareHeartbeat) -> Typed<Self, ShareAssigned> {
        Typed::new(Self::ShareHeartbeat(heartbeat))
    }

    /// Succeeds if the group is a share group without members. One that does not exist becomes that if it `creates`.
    pub fn require_idle_share(creates: bool) -> Typed<Self, ()> {
        Typed::new(Self::RequireIdleShare { creates })
    }

    pub fn commit(member: Identity, offsets: Offsets) -> Typed<Self, ()> {
        Typed::new(Self::Commit(member, offsets))
    }

    /// Stores offsets that count only if the transaction of `producer_id` commits.
    pub fn stage(member: Identity, producer_id: i64, offsets: Offsets) -> Typed<Self, ()> {
        Typed::new(Self::Stage(member, producer_id, offsets))
    }

    /// Gives the offsets of these partitions, or of all.
    pub fn fetch(
        member: Identity,
        partitions: Option<Vec<TopicPartition>>,
    ) -> Typed<Self, FetchedOffsets> {
        Typed::new(Self::Fetch(member, partitions))
    }

    pub fn delete_offsets(partitions: Vec<TopicPartition>) -> Typed<Self, PerItem> {
        Typed::new(Self::DeleteOffsets(partitions))
    }

    pub fn delete() -> Typed<Self, ()> {
        Typed::new(Self::Delete)
    }

    pub fn describe() -> Typed<Self, (Summary, Members)> {
        Typed::new(Self::Describe)
    }

    /// Gives all the coordinator's groups, whichever the request names.
    pub fn list() -> Typed<Self, Vec<(String, Summary)>> {
        Typed::new(Self::List)
    }

    /// Gives the names of those with a timing of their own, whether they exist or not.
    pub fn list_timed() -> Typed<Self, Vec<String>> {
        Typed::new(Self::ListTimed)
    }

    pub fn scan(range: ScanRange) -> Typed<Self, ScanPage> {
        Typed::new(Self::Scan(range))
    }

    /// Gives the timing after the change, so an empty change reads it.
    pub fn alter_timing(change: TimingChange) -> Typed<Self, Timing> {
        Typed::new(Self::AlterTiming(change))
    }
}

unpack!(Reply {
    (): Reply::Done | Reply::Idle => (),
    ShareAssigned: Reply::ShareAssigned(assigned) => assigned,
    SyncReply: Reply::Synced { protocol_type, protocol, assignment } =>
        SyncReply { protocol_type, protocol, assignment },
    Assigned: Reply::Assigned(assigned) => assigned,
    PerItem: Reply::Each(results) => results,
    FetchedOffsets: Reply::Offsets(offsets, staged) => (offsets, staged),
    (Summary, Members): Reply::Described(summary, members) => (summary, members),
    Vec<(String, Summary)>: Reply::Listed(groups) => groups,
    Vec<String>: Reply::Timed(groups) => groups,
    ScanPage: Reply::ScanPage(scan) => scan,
    Timing: Reply::Timing(timing) => timing,
});

impl Unpack<Reply> for JoinReply {
    fn unpack(reply: Reply) -> Option<Self> {
        match reply {
            Reply::Joined(joined) => Some(Self::Joined(joined)),
            Reply::Named(member_id) => Some(Self::MemberIdRequired(member_id)),
            _ => None,
        }
    }
}
