//! What the nodes of a cluster send each other.

use std::fmt::Debug;

use serde::Serialize;
use uuid::Uuid;

use super::parser::{Inputs, LOG, Parser};
use super::sealed::{body_of, read_whole, round_trip, seal};
use crate::base::ids::{Epoch, LeaderEpoch, NodeId, ReplicaId, Uploader};
use crate::base::position::{LogPosition, Offset};
use crate::format::chain::Link;
use crate::format::checkpoint::Totals;
use crate::format::checksum::{crc32c, crc32c_append};
use crate::format::cluster::{Node, Start};
use crate::format::consensus::{Control, Members, Trim, Vote};
use crate::format::metadata::{Change, Proposal};
use crate::format::peer::{
    self, Admission, Ballot, CallId, Channel, CopyPacket, CopyStep, Greeting, Head, Hello,
    LogPacket, MetadataPacket, NodeState, Packet, RaftBody, RaftMessage, Run,
};
use crate::format::transaction::{Participant, Producer, Verdict};
use crate::format::uploaded::{Uploaded, UploadedPack};
use crate::kafka::wire::nodes;
use crate::mail::remote::RemoteTask;
use crate::meta::{Operation, RecoveryPlan};

pub const PARSERS: &[Parser] = &[
    Parser { name: "packet", check: head::<Packet>, seeds: packets },
    Parser { name: "hello", check: hello, seeds: hellos },
    Parser {
        name: "admission",
        check: head::<Admission>,
        seeds: || encode_all([Admission::Welcome, Admission::Refused("no".into())]),
    },
    Parser { name: "control", check: control, seeds: controls },
    Parser { name: "proposal", check: proposal, seeds: proposals },
    Parser { name: "task", check: encoded::<RemoteTask>, seeds: tasks },
    Parser { name: "operation", check: encoded::<nodes::Request>, seeds: operations },
];

const REPLICAS: [ReplicaId; 2] =
    [ReplicaId { node: NodeId(1), incarnation: 0 }, ReplicaId { node: NodeId(2), incarnation: 3 }];
const EPOCH: LeaderEpoch = LeaderEpoch(5);

/// A head that is too large, and one that claims 2^35 runs.
pub fn bombs() -> Inputs {
    let mut claim = postcard::to_stdvec(&raft(
        RaftBody::Append { previous: (1, EPOCH), committed: 1 },
        Vec::new(),
    ))
    .unwrap();
    claim.splice(claim.len() - 1.., [0x80, 0x80, 0x80, 0x80, 0x80, 1]);
    vec![vec![0; peer::MAX_HEAD_BYTES + 1], claim]
}

fn encode_all<T: Serialize>(heads: impl IntoIterator<Item = T>) -> Inputs {
    heads.into_iter().map(|it| postcard::to_stdvec(&it).unwrap()).collect()
}

/// A packet without a payload.
fn framed(head: &[u8]) -> Vec<u8> {
    let lengths = [head.len() as u32, 0].map(u32::to_le_bytes).concat();
    [&lengths, &crc32c_append(crc32c(&lengths), head).to_le_bytes()[..], head].concat()
}

/// It is checked whole, is never taken before all of it has come, and can be sent on unchanged.
fn head<T: Head + Serialize + PartialEq + Debug>(input: &[u8]) -> Option<()> {
    let decode = |bytes: &[u8]| Some(peer::decode::<T>(bytes).ok()??.head);
    // Bytes that no checksum has been filled in for.
    decode(input);
    let (head, mut again) = (read_whole(&framed(input), decode)?, Vec::new());
    peer::encode(&head, 0, &mut again);
    assert_eq!(decode(&again), Some(head));
    Some(())
}

fn raft(body: RaftBody, runs: Vec<Run>) -> Packet {
    let [from, to] = REPLICAS;
    Packet::Log(LOG, LogPacket::Raft(RaftMessage { from, to, epoch: EPOCH, body }, runs))
}

fn packets() -> Inputs {
    let (entry, call) = ((9, EPOCH), CallId { shard: 1, number: 7 });
    let run = Run { position: LogPosition::start_of(1) + 4096, bytes: 100, clock: None };
    let write = CopyStep::Write { file: "0.segment".into(), at: 4096, crc: 1 };
    encode_all([
        Packet::Ping(NodeState::Running),
        raft(RaftBody::Append { previous: entry, committed: 8 }, vec![run]),
        raft(RaftBody::Appended { index: 9, committed: 8, refused: Some(entry) }, Vec::new()),
        raft(RaftBody::Heartbeat { committed: 8, round: 2 }, Vec::new()),
        raft(RaftBody::Ballot { kind: Ballot::Trial, last: entry, committed: entry }, Vec::new()),
        Packet::Log(LOG, LogPacket::Leads { epoch: EPOCH, in_sync: 7 }),
        Packet::Copy(LOG, CopyPacket { attempt: 3, number: 1, step: write }),
        Packet::Metadata(MetadataPacket::End(1, Offset(4))),
        Packet::Call(call),
    ])
}

/// The peer port's thread reads just as many bytes as each step asks for, so each has to ask for more.
fn hello(input: &[u8]) -> Option<()> {
    let link = [&Hello::Join(address()).encode()[..peer::PREAMBLE_BYTES], &framed(input)].concat();
    let mut read = 0;
    loop {
        match Hello::decode(&link[..read]).ok()? {
            Ok(hello) => {
                assert_eq!(Hello::decode(&hello.encode()), Ok(Ok(hello)));
                return Some(());
            }
            Err(needed) => assert!(std::mem::replace(&mut read, needed) < needed),
        }
    }
}

fn address() -> (String, u16) {
    ("node.example".into(), 9093)
}

fn hellos() -> Inputs {
    let greeting = Greeting {
        cluster: Uuid::from_u128(1),
        from: NodeId(1),
        to: NodeId(2),
        address: address(),
        starts: vec![Start { epoch: Epoch(3), token: 9 }],
        shard: 1,
        shards: 2,
        channel: Channel::Bulk,
    };
    encode_all([Hello::Join(address()), Hello::Member(greeting)])
}

fn control(body: &[u8]) -> Option<()> {
    let payload = [&crc32c(body).to_le_bytes(), body].concat();
    round_trip(&payload, |it| Control::decode(it).ok_or(()), Control::encode).map(drop)
}

fn controls() -> Inputs {
    encode_all([
        Control::Noop(EPOCH),
        Control::Members(EPOCH, Members { voters: REPLICAS.into(), ..Members::default() }),
        Control::State { vote: Vote { epoch: EPOCH, candidate: Some(REPLICAS[0]) }, committed: 9 },
        Control::Cut(9),
        Control::Uploaded(EPOCH, uploaded()),
        Control::Trim(EPOCH, Trim { partition: 1, before: Offset(7), is_asked: true }),
    ])
}

fn proposal(body: &[u8]) -> Option<()> {
    round_trip(&seal(b"KMQG", &[], body), Proposal::decode, Proposal::encode).map(drop)
}

fn proposals() -> Inputs {
    let node = Node::new(NodeId(2), address());
    vec![body_of(&Proposal { at: Offset(3), nonce: 9, changes: vec![Change::Node(node)] }.encode())]
}

fn encoded<T: serde::Serialize + serde::de::DeserializeOwned>(input: &[u8]) -> Option<()> {
    let encode = |it: T| postcard::to_stdvec(&it).unwrap();
    let again = encode(postcard::from_bytes(input).ok()?);
    assert_eq!(encode(postcard::from_bytes(&again).unwrap()), again);
    Some(())
}

fn tasks() -> Inputs {
    let (producer, to) = (Producer { id: 1 << 40, epoch: 3 }, Participant::Group("g".into()));
    encode_all([
        RemoteTask::Grant { id: "id".into(), producer, to: to.clone(), enlists: true },
        RemoteTask::Mark { to, producer, verdict: Verdict::Commit, number: 7 },
    ])
}

fn operations() -> Inputs {
    let drain = Operation::Drain { node: NodeId(2), removes: true, allows_fewer: false };
    let recover =
        Operation::Recover(RecoveryPlan { lost_nodes: vec![NodeId(2)], ..RecoveryPlan::default() });
    encode_all([drain, recover].map(|it| nodes::Request { operation: Some(it), is_dry_run: true }))
}

fn uploaded() -> Uploaded {
    let owner = Uploader { epoch: Epoch(3), leader_epoch: EPOCH };
    let end = Totals { next_offset: Offset(7), batches: 1, bytes: 100, max_timestamp: 1 };
    let (before, link) = (Totals::NONE, Link { number: 4, node_at: 1024, end });
    Uploaded {
        number: 4,
        owner,
        packs: vec![UploadedPack { partition: 1, before, link, restarts: false }],
    }
}
