//! Converts between the library's messages and those that cross the links.

use std::ops::Range;

use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::{Message, MessageType as Type};

use super::store::{raft_id, replica_id};
use crate::base::ids::LeaderEpoch;
use crate::format::peer::{Ballot, RaftBody, RaftMessage};

pub struct Outgoing {
    pub message: RaftMessage,
    /// Those that go with an append.
    pub entries: Range<u64>,
}

/// `None` for a kind that is never sent, such as a forwarded proposal.
pub fn from_library(message: Message) -> Option<Outgoing> {
    let epoch = |term: u64| LeaderEpoch(term as u32);
    let (entry, commit) =
        ((message.index, epoch(message.log_term)), (message.commit, epoch(message.commit_term)));
    let (committed, round) = (message.commit, round_of(&message.context));
    let ballot = |kind| RaftBody::Ballot { kind, last: entry, committed: commit };
    let answer = |is_trial| RaftBody::BallotAnswer {
        is_trial,
        is_granted: !message.reject,
        committed: commit,
    };
    let body = match message.msg_type {
        Type::MsgAppend => RaftBody::Append { previous: entry, committed },
        Type::MsgAppendResponse => RaftBody::Appended {
            index: message.index,
            committed,
            refused: message.reject.then_some((message.reject_hint, entry.1)),
        },
        Type::MsgHeartbeat => RaftBody::Heartbeat { committed, round },
        Type::MsgHeartbeatResponse => RaftBody::HeartbeatAnswer { committed, round },
        Type::MsgRequestPreVote => ballot(Ballot::Trial),
        Type::MsgRequestVote if message.context == CAMPAIGN_TRANSFER => ballot(Ballot::Handover),
        Type::MsgRequestVote => ballot(Ballot::Election),
        Type::MsgRequestPreVoteResponse => answer(true),
        Type::MsgRequestVoteResponse => answer(false),
        Type::MsgTimeoutNow => RaftBody::TakeOver,
        _ => return None,
    };
    let (from, to, first) = (replica_id(message.from)?, replica_id(message.to)?, message.index + 1);
    Some(Outgoing {
        message: RaftMessage { from, to, epoch: epoch(message.term), body },
        entries: first..first + message.entries.len() as u64,
    })
}

pub fn to_library(RaftMessage { from, to, epoch, body }: RaftMessage) -> Message {
    let mut it = Message {
        from: raft_id(from),
        to: raft_id(to),
        term: epoch.0.into(),
        ..Message::default()
    };
    let plain = |(index, epoch): (u64, LeaderEpoch)| (index, u64::from(epoch.0));
    it.msg_type = match body {
        RaftBody::Append { previous, committed } => {
            ((it.index, it.log_term), it.commit) = (plain(previous), committed);
            Type::MsgAppend
        }
        RaftBody::Appended { index, committed, refused } => {
            (it.index, it.commit, it.reject) = (index, committed, refused.is_some());
            (it.reject_hint, it.log_term) = refused.map_or((0, 0), plain);
            Type::MsgAppendResponse
        }
        RaftBody::Heartbeat { committed, round } => {
            (it.commit, it.context) = (committed, context_of(round).into());
            Type::MsgHeartbeat
        }
        RaftBody::Sleep { committed } => {
            it.commit = committed;
            Type::MsgHeartbeat
        }
        RaftBody::HeartbeatAnswer { committed, round } => {
            (it.commit, it.context) = (committed, context_of(round).into());
            Type::MsgHeartbeatResponse
        }
        RaftBody::Ballot { kind, last, committed } => {
            ((it.index, it.log_term), (it.commit, it.commit_term)) =
                (plain(last), plain(committed));
            if kind == Ballot::Handover {
                it.context = CAMPAIGN_TRANSFER.into();
            }
            if kind == Ballot::Trial { Type::MsgRequestPreVote } else { Type::MsgRequestVote }
        }
        RaftBody::BallotAnswer { is_trial, is_granted, committed } => {
            (it.reject, (it.commit, it.commit_term)) = (!is_granted, plain(committed));
            if is_trial { Type::MsgRequestPreVoteResponse } else { Type::MsgRequestVoteResponse }
        }
        RaftBody::TakeOver => Type::MsgTimeoutNow,
    };
    it
}

pub fn context_of(round: u64) -> Vec<u8> {
    if round == 0 { Vec::new() } else { round.to_le_bytes().into() }
}

pub fn round_of(context: &[u8]) -> u64 {
    context.try_into().map_or(0, u64::from_le_bytes)
}
